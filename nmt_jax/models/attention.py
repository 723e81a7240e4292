"""Multi-head attention, and the masks that keep the examples of a packed row apart."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from nmt_jax.config.model import TransformerConfig
from nmt_jax.models import ops
from nmt_jax.models.layers import Linear, Norm
from nmt_jax.models.positions import NO_POSITIONS, PositionEncoding, apply_rope
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import Stream


class KeyValues(NamedTuple):
    """The projected keys and values of a sequence."""

    keys: Float[Array, "batch heads length head"]
    values: Float[Array, "batch heads length head"]


# Maps scaled queries, `KeyValues` or a `KVCache`, and an optional bias to the weighted values. It holds the mask, and
# is what differs between plain attention, the fused kernel and cached decoding.
AttentionFn = Callable[[Array, Any, Array | None], Array]


def attention_mask(
    query_segments: ArrayLike, key_segments: ArrayLike, causal: bool = False
) -> Bool[Array, "rows queries keys"]:
    """Returns True where a query may attend to a key: in its own example and, if `causal`, not after itself."""
    mask = jnp.equal(jnp.asarray(query_segments)[:, :, None], jnp.asarray(key_segments)[:, None, :])
    return mask & jnp.tri(mask.shape[1], dtype=bool) if causal else mask


def count_attended_pairs(queries: Stream, keys: Stream, causal: bool = False) -> Float[Array, ""]:
    """Returns how many (query, key) pairs the mask allows, without padding."""
    mask = attention_mask(queries.segments, keys.segments, causal)
    return (mask & (jnp.asarray(queries.segments) > 0)[..., None]).sum(dtype=jnp.float32)


def attend_in_groups(attend: Callable[[Array, Array], Array], queries: Array, mask: Array, num_kv_heads: int) -> Array:
    """Grouped-query attention by `attend(queries, mask)`, which needs as many query heads as key heads.

    The heads that share keys become more queries of one head, so no key or value is copied.
    """
    rows, heads, length, head_width = queries.shape
    if heads == num_kv_heads:
        return attend(queries, mask)
    group = heads // num_kv_heads
    mask = jnp.tile(jnp.broadcast_to(mask, (mask.shape[0], length, mask.shape[2])), (1, group, 1))
    return attend(queries.reshape(rows, num_kv_heads, group * length, head_width), mask).reshape(queries.shape)


def masked_attention(mask: Bool[Array, "rows queries keys"], dtype: str, cap: float = 0.0) -> AttentionFn:
    """Returns plain attention to `KeyValues`. `cap` is a soft cap on its logits."""

    def attention_fn(queries: Array, kv: KeyValues, bias: Array | None) -> Array:
        def attend(queries: Array, mask: Array) -> Array:
            if cap:
                return ops.attend_with_cap(queries, kv.keys, kv.values, mask, cap, dtype)
            return ops.attend(queries, kv.keys, kv.values, mask, bias, dtype)

        return attend_in_groups(attend, queries, mask, kv.keys.shape[1])

    return attention_fn


class Attention(nnx.Module):
    """Multi-head attention. Keys and values are projected in a call of their own, so that decoding can cache them.

    To change it, subclass it and set `attention_class` in a subclass of `Transformer`. `rngs` is for the stock layers
    of a subclass.
    """

    def __init__(self, config: TransformerConfig, dtype: str, rngs: nnx.Rngs) -> None:
        embed, heads = ("embed", config.width), ("heads", config.heads * config.head_width)
        num_kv_heads, head = ("heads", config.num_kv_heads * config.head_width), ("head", config.head_width)
        qkv_bias, out_bias = (config.biases or config.attention_biases in kinds for kinds in (("qkv", "all"), ("all",)))
        self.heads, self.head_width, self.qk_norm = config.heads, config.head_width, config.qk_norm
        self.query = Linear(heads, embed, dtype=dtype, bias=qkv_bias)
        self.key = Linear(num_kv_heads, embed, dtype=dtype, bias=qkv_bias)
        self.value = Linear(num_kv_heads, embed, dtype=dtype, bias=qkv_bias)
        self.out = Linear(embed, heads, dtype=dtype, bias=out_bias, gain=ops.BRANCH_GAIN)
        self.query_norm = None if config.qk_norm == "none" else Norm(config, head)
        self.key_norm = None if config.qk_norm == "none" else Norm(config, head)

    def project_kv(
        self, x: Float[Array, "batch length embed"], positions: PositionEncoding = NO_POSITIONS
    ) -> KeyValues:
        """Returns the keys and values of `x`."""
        keys = self._norm_and_rotate(self._split_heads(self.key(x)), self.key_norm, positions)
        return KeyValues(keys, self._split_heads(self.value(x)))

    def attend(
        self, x: Float[Array, "batch queries embed"], kv: Any, attention_fn: AttentionFn, positions: PositionEncoding
    ) -> Float[Array, "batch queries all_heads"]:
        """Returns the outputs of all heads side by side, before the output projection."""
        queries = self._norm_and_rotate(self._split_heads(self.query(x)), self.query_norm, positions)
        heads = attention_fn(queries * queries.shape[-1] ** -0.5, kv, positions.bias)
        return heads.swapaxes(1, 2).reshape(*x.shape[:2], heads.shape[1] * heads.shape[3])

    def __call__(
        self,
        x: Float[Array, "batch queries embed"],
        kv: Any,
        attention_fn: AttentionFn,
        positions: PositionEncoding = NO_POSITIONS,
    ) -> Float[Array, "batch queries embed"]:
        return self.out(self.attend(x, kv, attention_fn, positions))

    def _norm_and_rotate(self, heads: Array, norm: Norm | None, positions: PositionEncoding) -> Array:
        if norm is None:
            return apply_rope(heads, positions.rope)
        if self.qk_norm == "after_rope":
            return norm(apply_rope(heads, positions.rope))
        return apply_rope(norm(heads), positions.rope)

    def _split_heads(self, x: Float[Array, "batch length all_heads"]) -> Float[Array, "batch heads length head"]:
        x = x.reshape(*x.shape[:2], x.shape[2] // self.head_width, self.head_width).swapaxes(1, 2)
        return meshes.constrain(x, "rows", "heads")
