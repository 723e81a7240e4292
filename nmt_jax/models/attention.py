"""Multi-head attention, and the masks that keep the examples of a packed row apart."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from nmt_jax.config.model import TransformerConfig
from nmt_jax.models import ops
from nmt_jax.models.layers import Linear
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


class Attention(nnx.Module):
    """Multi-head attention. Keys and values are projected in a call of their own, so that decoding can cache them.

    To change it, subclass it and set `attention_class` in a subclass of `Transformer`. `rngs` is for the stock layers
    of a subclass.
    """

    def __init__(self, config: TransformerConfig, dtype: str, rngs: nnx.Rngs) -> None:
        embed, heads = ("embed", config.width), ("heads", config.heads * config.head_width)
        self.heads = config.heads
        self.query = Linear(heads, embed, dtype=dtype, bias=config.biases)
        self.key = Linear(heads, embed, dtype=dtype, bias=config.biases)
        self.value = Linear(heads, embed, dtype=dtype, bias=config.biases)
        self.out = Linear(embed, heads, dtype=dtype, bias=config.biases, gain=ops.BRANCH_GAIN)

    def project_kv(
        self, x: Float[Array, "batch length embed"], positions: PositionEncoding = NO_POSITIONS
    ) -> KeyValues:
        """Returns the keys and values of `x`."""
        return KeyValues(apply_rope(self._split_heads(self.key(x)), positions.rope), self._split_heads(self.value(x)))

    def attend(
        self, x: Float[Array, "batch queries embed"], kv: Any, attention_fn: AttentionFn, positions: PositionEncoding
    ) -> Float[Array, "batch queries all_heads"]:
        """Returns the outputs of all heads side by side, before the output projection."""
        queries = apply_rope(self._split_heads(self.query(x)), positions.rope)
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

    def _split_heads(self, x: Float[Array, "batch length all_heads"]) -> Float[Array, "batch heads length head"]:
        x = x.reshape(*x.shape[:2], self.heads, x.shape[2] // self.heads).swapaxes(1, 2)
        return meshes.constrain(x, "rows", "heads")
