"""Projections, embeddings, normalisation and the feed-forward block."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from nmt_jax.config.model import ModelConfig, TransformerConfig
from nmt_jax.models import ops
from nmt_jax.models.params import ParamKind, param
from nmt_jax.parallel import mesh as meshes

Axis = tuple[str, int]  # A logical axis and its size.

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "gelu_tanh": jax.nn.gelu,
    "swish": jax.nn.silu,
}
_TABLE_AXES = ("vocab", "values")  # A row for each token, or for each value of a factor.


class Linear(nnx.Module):
    """A projection or an embedding table, stored as [outputs, inputs].

    Unlike `nnx.Linear`, it multiplies in the model's dtype, which may be int8 with a scale for each output.
    """

    def __init__(self, outputs: Axis, inputs: Axis, *, dtype: str, bias: bool = False, gain: float = 1.0) -> None:
        kind = ParamKind.EMBEDDING if outputs[0] in _TABLE_AXES else ParamKind.MATRIX
        self.dtype = dtype
        self.matrix = param(dict([outputs, inputs]), kind, std=gain / inputs[1] ** 0.5)
        self.row_scale = param(dict([outputs])) if dtype == "int8" else None
        self.bias = param(dict([outputs])) if bias else None
        self.cap = 0.0  # A soft cap on the outputs, which only a projection onto the vocabulary may have.
        self.adapter: Callable[[Array], Array] | None = nnx.data(None)  # Set by `lora.add_adapters`.

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        output_axis, input_axis = self.matrix.spec.axes
        flat = meshes.constrain(x.reshape(-1, x.shape[-1]), "rows", input_axis)
        if self.row_scale is None:
            y = ops.matmul(flat, self.matrix[...], self.dtype)
        else:
            y = ops.int8_matmul(flat, self.matrix[...], self.row_scale[...])
        if self.adapter is not None:
            y += self.adapter(flat)
        y = meshes.constrain(y, "rows", output_axis).reshape(*x.shape[:-1], y.shape[-1])
        return ops.soft_cap(y if self.bias is None else y + self.bias[...], self.cap)

    def table(self) -> Float[Array, "outputs inputs"]:
        """Returns the matrix, resharded so that each row is whole on a device."""
        return meshes.gather_over_fsdp(self.matrix[...], self.matrix.spec.axes)

    def rows(self, ids: Int[Array, "*batch"]) -> Float[Array, "*batch inputs"]:
        """Looks up `ids` in the matrix as an embedding table, and returns float32."""
        table = self.table()
        if table.dtype == jnp.bfloat16:  # Otherwise a CPU converts the whole table ahead of the search loop.
            table, ids = jax.lax.optimization_barrier((table, ids))
        rows = meshes.constrain(table[ids], "rows").astype(jnp.float32)
        return rows if self.row_scale is None else rows * self.row_scale[...][ids][..., None]


class Norm(nnx.Module):
    """RMSNorm or LayerNorm, as `model.norm` says."""

    def __init__(self, config: ModelConfig, axis: Axis | None = None) -> None:
        """`axis` is the one to normalise, if it is not the model's width."""
        sizes = dict([axis or ("embed", config.width)])
        self.epsilon = config.norm_epsilon
        self.scale = param(sizes, mean=1.0)
        self.bias = param(sizes) if config.norm == "layer" else None

    def __call__(self, x: Float[Array, "*batch embed"]) -> Float[Array, "*batch embed"]:
        """Computes in float32, and returns the dtype of `x`."""
        y = x.astype(jnp.float32)
        if self.bias is None:
            y = ops.unit_rms(y, self.epsilon) * self.scale[...]
        else:
            y = ops.unit_rms(y - y.mean(axis=-1, keepdims=True), self.epsilon) * self.scale[...] + self.bias[...]
        return y.astype(x.dtype)


class FeedForward(nnx.Module):
    """The position-wise feed-forward block, with a gate as in SwiGLU if `model.gated` is set."""

    def __init__(self, config: TransformerConfig, dtype: str) -> None:
        embed, mlp = ("embed", config.width), ("mlp", config.ffn_width)
        self.activation = config.activation
        self.up = Linear(mlp, embed, dtype=dtype, bias=config.biases)
        self.gate = Linear(mlp, embed, dtype=dtype, bias=config.biases) if config.gated else None
        self.down = Linear(embed, mlp, dtype=dtype, bias=config.biases, gain=ops.BRANCH_GAIN)

    def __call__(self, x: Float[Array, "*batch embed"]) -> Float[Array, "*batch embed"]:
        activate = _ACTIVATIONS[self.activation]
        hidden = activate(self.up(x)) if self.gate is None else activate(self.gate(x)) * self.up(x)
        return self.down(hidden)
