"""Recurrent cells, and their passage along packed rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Float

from nmt_jax.config.schema import ModelConfig
from nmt_jax.models import ops
from nmt_jax.models.layers import Linear, weight
from nmt_jax.models.ops import DropoutRng
from nmt_jax.records import Stream

Hidden = tuple[Float[Array, "*batch embed"], ...]  # The output, and then an LSTM's memory.
_FORGET_BIAS = 1.0  # An LSTM starts by keeping its memory.


class Gates(nnx.Module):
    """A projection onto all of a cell's gates, normalised if the config says so."""

    def __init__(self, config: ModelConfig, inputs: int, outputs: int, dtype: str) -> None:
        self.epsilon = config.norm_epsilon
        self.projection = Linear(("mlp", outputs), ("embed", inputs), dtype=dtype)
        self.scale = weight({"mlp": outputs}, mean=1.0) if config.cell_norm else None
        self.bias = weight({"mlp": outputs})

    def __call__(self, x: Array) -> Array:
        y = self.projection(x)
        if self.scale is not None:
            y = ops.unit_rms(y - y.mean(-1, keepdims=True), max(self.epsilon, 1e-5)) * self.scale[...]
        return y + self.bias[...]


class Cell(nnx.Module):
    """A GRU or an LSTM. Its input goes through `inputs` first, which can take all positions at once."""

    def __init__(self, config: ModelConfig, inputs: int, width: int, dtype: str) -> None:
        self.is_lstm, self.width, self.rate = config.cell == "lstm", width, config.recurrent_dropout
        gates = (4 if self.is_lstm else 3) * width
        self.inputs, self.recurrent = Gates(config, inputs, gates, dtype), Gates(config, width, gates, dtype)

    def empty(self, *shape: int) -> Hidden:
        return (jnp.zeros((*shape, self.width)),) * (1 + self.is_lstm)

    def masks(self, rows: Stream, noise: DropoutRng | None) -> Float[Array, "rows length embed"] | None:
        """Recurrent dropout: an example loses the same units at each of its steps."""
        if noise is None or not self.rate:
            return None
        drawn = ops.dropout(jnp.ones((*rows.tokens.shape, self.width)), self.rate, noise)
        return jnp.take_along_axis(drawn, (jnp.arange(drawn.shape[1]) - rows.positions)[..., None], axis=1)

    def __call__(self, hidden: Hidden, projected: Array, mask: Array | None = None) -> Hidden:
        own = self.recurrent(hidden[0] if mask is None else hidden[0] * mask)
        if self.is_lstm:
            enter, forget, new, leave = jnp.split(projected + own, 4, axis=-1)
            memory = jax.nn.sigmoid(forget + _FORGET_BIAS) * hidden[1] + jax.nn.sigmoid(enter) * jnp.tanh(new)
            return jax.nn.sigmoid(leave) * jnp.tanh(memory), memory
        reset, keep = jnp.split(jax.nn.sigmoid(projected[..., : -self.width] + own[..., : -self.width]), 2, axis=-1)
        new = jnp.tanh(projected[..., -self.width :] + reset * own[..., -self.width :])
        return (keep * hidden[0] + (1 - keep) * new,)

    def over(self, x: Array, rows: Stream, noise: DropoutRng | None, *, backwards: bool = False) -> Array:
        """The output at each place of `rows`."""

        def step(hidden: Hidden, given: Any) -> tuple[Hidden, Array]:
            hidden = self(hidden, *given)
            return hidden, hidden[0]

        return along(step, self.empty(x.shape[0]), (self.inputs(x), self.masks(rows, noise)), rows, backwards)


def along(step: Callable[..., Any], empty: Hidden, inputs: Any, rows: Stream, backwards: bool = False) -> Any:
    """`lax.scan` over the second axis, in which each example starts from a state of zeros."""
    segments = jnp.asarray(rows.segments)
    continues = (segments == jnp.roll(segments, -1 if backwards else 1, axis=1)).astype(jnp.float32)

    def afresh(hidden: Hidden, given: Any) -> Any:
        return step(tuple(part * given[0][:, None] for part in hidden), given[1])

    def turned(tree: Any) -> Any:
        return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)

    return turned(lax.scan(afresh, empty, turned((continues, inputs)), reverse=backwards)[1])
