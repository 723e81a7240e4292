"""The parts of a network. Each weight declares its shape, its logical axes and how it starts."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from nmt_jax.config.schema import ModelConfig
from nmt_jax.models import ops
from nmt_jax.parallel import mesh as meshes

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "gelu_tanh": jax.nn.gelu,
    "swish": jax.nn.silu,
}


def weight(axes: dict[str, int], *, mean: float = 0.0, deviation: float = 0.0, dtype: str = "float32") -> nnx.Param:
    """Declares a weight without making it, so that it can be created on the devices that will hold it."""
    shape = jax.ShapeDtypeStruct(tuple(axes.values()), dtype)
    return nnx.Param(shape, axes=tuple(axes), mean=mean, deviation=deviation)


def is_embedding_table(axes: tuple[str, ...]) -> bool:
    """Whether a matrix has a row for each token, or for each value of a factor."""
    return axes[0] in ("vocab", "values")


class Adapter(nnx.Module):
    """LoRA: a change `up @ down` to a matrix, which starts as no change."""

    def __init__(self, outputs: int, inputs: int, rank: int) -> None:
        self.down = weight({"rank": rank, "inputs": inputs}, deviation=rank**-0.5)
        self.up = weight({"outputs": outputs, "rank": rank})

    def __call__(self, x: Float[Array, "tokens inputs"], dtype: str) -> Float[Array, "tokens outputs"]:
        return ops.matmul(ops.matmul(x, self.down[...], dtype), self.up[...], dtype)


class Linear(nnx.Module):
    """A matrix, stored as [outputs, inputs]. In int8 it has a scale for each output."""

    def __init__(
        self, outputs: tuple[str, int], inputs: tuple[str, int], *, dtype: str, bias: bool = False, gain: float = 1.0
    ) -> None:
        self.dtype = dtype
        self.matrix = weight(dict([outputs, inputs]), deviation=gain / inputs[1] ** 0.5)
        self.row_scale = weight(dict([outputs])) if dtype == "int8" else None
        self.bias = weight(dict([outputs])) if bias else None
        self.adapter: Adapter | None = nnx.data(None)

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        outputs, inputs = self.matrix.axes
        flat = meshes.constrain(x.reshape(-1, x.shape[-1]), "rows", inputs)
        if self.row_scale is None:
            y = ops.matmul(flat, self.matrix[...], self.dtype)
        else:
            y = ops.int8_matmul(flat, self.matrix[...], self.row_scale[...])
        if self.adapter is not None:
            y += self.adapter(flat, self.dtype)
        y = meshes.constrain(y, "rows", outputs).reshape(*x.shape[:-1], y.shape[-1])
        return y if self.bias is None else y + self.bias[...]

    def table(self) -> Float[Array, "outputs inputs"]:
        """The matrix with each of its rows whole on a device."""
        return meshes.gather_over_fsdp(self.matrix[...], self.matrix.axes)

    def rows(self, ids: Int[Array, "*batch"]) -> Float[Array, "*batch inputs"]:
        """Uses the matrix as an embedding table."""
        table = self.table()
        if table.dtype == jnp.bfloat16:  # Or a CPU would widen all of it ahead of the search's loop.
            table, ids = jax.lax.optimization_barrier((table, ids))
        rows = meshes.constrain(table[ids], "rows").astype(jnp.float32)
        return rows if self.row_scale is None else rows * self.row_scale[...][ids][..., None]


class Norm(nnx.Module):
    """RMS normalisation, or layer normalisation, which also centres and shifts."""

    def __init__(self, config: ModelConfig) -> None:
        self.epsilon = config.norm_epsilon
        self.scale = weight({"embed": config.width}, mean=1.0)
        self.bias = weight({"embed": config.width}) if config.norm == "layer" else None

    def __call__(self, x: Float[Array, "*batch embed"]) -> Float[Array, "*batch embed"]:
        if self.bias is None:
            return ops.unit_rms(x, self.epsilon) * self.scale[...]
        return ops.unit_rms(x - x.mean(axis=-1, keepdims=True), self.epsilon) * self.scale[...] + self.bias[...]


class FeedForward(nnx.Module):
    """Widens each position, applies the activation and narrows it again."""

    def __init__(self, config: ModelConfig, dtype: str) -> None:
        embed, mlp = ("embed", config.width), ("mlp", config.ffn_width)
        self.activation = config.activation
        self.up = Linear(mlp, embed, dtype=dtype, bias=config.biases)
        self.gate = Linear(mlp, embed, dtype=dtype, bias=config.biases) if config.gated else None
        self.down = Linear(embed, mlp, dtype=dtype, bias=config.biases, gain=ops.BRANCH_GAIN)

    def __call__(self, x: Float[Array, "*batch embed"]) -> Float[Array, "*batch embed"]:
        activate = _ACTIVATIONS[self.activation]
        return self.down(activate(self.up(x)) if self.gate is None else activate(self.gate(x)) * self.up(x))
