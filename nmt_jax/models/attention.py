"""Multi-head attention."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from nmt_jax.config.schema import ModelConfig
from nmt_jax.models import ops
from nmt_jax.models.layers import Linear
from nmt_jax.parallel import mesh as meshes


class KeyValues(NamedTuple):
    """What attention looks at."""

    keys: Float[Array, "batch heads length head"]
    values: Float[Array, "batch heads length head"]


AttentionFn = Callable[[Array, Any, Array | None], Array]  # From queries, a memory and a bias to the mixed values.


class PositionEncoding(NamedTuple):
    """What tells self-attention of word order, if the embeddings do not."""

    waves: Float[Array, "batch length head"] | None = None  # They turn queries and keys.
    bias: Float[Array, "heads queries keys"] | None = None


UNORDERED = PositionEncoding()


def _rotate(x: Float[Array, "batch heads length head"], waves: Float[Array, "batch length head"] | None) -> Array:
    if waves is None:
        return x
    sin, cos = jnp.split(waves[:, None], 2, axis=-1)
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


class Attention(nnx.Module):
    """Attention in two halves, so that decoding can compute a memory once and query it at each step."""

    def __init__(self, config: ModelConfig, dtype: str) -> None:
        embed, heads = ("embed", config.width), ("heads", config.heads * config.head_width)
        self.heads = config.heads
        self.query = Linear(heads, embed, dtype=dtype, bias=config.biases)
        self.key = Linear(heads, embed, dtype=dtype, bias=config.biases)
        self.value = Linear(heads, embed, dtype=dtype, bias=config.biases)
        self.out = Linear(embed, heads, dtype=dtype, bias=config.biases, gain=ops.BRANCH_GAIN)

    def remember(self, x: Float[Array, "batch length embed"], order: PositionEncoding = UNORDERED) -> KeyValues:
        return KeyValues(_rotate(self._split(self.key(x)), order.waves), self._split(self.value(x)))

    def __call__(
        self,
        x: Float[Array, "batch queries embed"],
        memory: Any,
        look: AttentionFn,
        order: PositionEncoding = UNORDERED,
    ) -> Float[Array, "batch queries embed"]:
        queries = _rotate(self._split(self.query(x)), order.waves)
        mixed = look(queries * queries.shape[-1] ** -0.5, memory, order.bias)
        return self.out(mixed.swapaxes(1, 2).reshape(*x.shape[:2], mixed.shape[1] * mixed.shape[3]))

    def _split(self, x: Float[Array, "batch length embed"]) -> Float[Array, "batch heads length head"]:
        x = x.reshape(*x.shape[:2], self.heads, x.shape[2] // self.heads).swapaxes(1, 2)
        return meshes.constrain(x, "rows", "heads")
