"""Parameter metadata. Sharding, optimizers, LoRA and FLOP counts read it, and never a parameter's name."""

import dataclasses
import enum
from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from flax import nnx

Weights: TypeAlias = dict[str, Any]  # Arrays by dotted parameter name, on the host or on devices.
Axes: TypeAlias = tuple[str | None, ...]  # Logical axis names, which `parallel.mesh` maps onto devices.


class ParamKind(enum.Enum):
    """What a parameter does, which decides how it is trained."""

    MATRIX = enum.auto()  # A layer's projection. It gets weight decay, Muon and LoRA adapters.
    EMBEDDING = enum.auto()  # A table with a row for each token or factor value. It gets weight decay.
    ADAPTER = enum.auto()  # One of the two low-rank factors of a LoRA adapter.
    OTHER = enum.auto()  # A bias, a norm's scale, and the like.


@dataclasses.dataclass(frozen=True)
class ParamSpec:
    """All that is known of a parameter before it exists."""

    shape: tuple[int, ...]
    axes: Axes
    kind: ParamKind = ParamKind.OTHER
    mean: float = 0.0  # Of the initial values.
    std: float | None = 0.0  # Likewise. With None, the layer's own initializer gives them.
    base: str | None = None  # The frozen parameter that this one is a trained change to.


def declare(spec: ParamSpec) -> nnx.Param:
    """Returns a placeholder for a parameter. Its array is created later, on the devices that will hold it."""
    return nnx.Param(jax.ShapeDtypeStruct(spec.shape, jnp.float32), spec=spec)


def param(
    sizes: dict[str, int], kind: ParamKind = ParamKind.OTHER, *, mean: float = 0.0, std: float = 0.0
) -> nnx.Param:
    """Declares a parameter by the size of each logical axis, as in `param({"embed": 512}, mean=1.0)`."""
    return declare(ParamSpec(tuple(sizes.values()), tuple(sizes), kind, mean, std))


def annotate_stock_params(modules: Iterable[nnx.Module], width: int, vocab_size: int) -> None:
    """Gives a `ParamSpec` to each parameter that `declare` did not make, from its layer's type and its shape.

    Logical axes that a parameter states as Flax's `out_sharding` are kept.
    """
    for module in modules:
        for variable in vars(module).values():
            if isinstance(variable, nnx.Param) and "spec" not in variable.get_metadata():
                shape, kind = variable.get_raw_value().shape, _stock_kind(module, variable)
                axes = variable.get_metadata().get("out_sharding") or _stock_axes(shape, kind, width, vocab_size)
                variable.set_metadata(spec=ParamSpec(shape, tuple(axes), kind, std=None))


def _stock_kind(module: nnx.Module, variable: nnx.Param) -> ParamKind:
    if isinstance(module, nnx.Embed):
        return ParamKind.EMBEDDING
    is_bias = isinstance(module, nnx.LinearGeneral | nnx.Einsum) and variable is module.bias  # It may have two axes.
    return ParamKind.OTHER if is_bias or variable.get_raw_value().ndim < 2 else ParamKind.MATRIX


def _stock_axes(shape: tuple[int, ...], kind: ParamKind, width: int, vocab_size: int) -> Axes:
    """Shards a kernel as a feed-forward block's: the axis of the model's width over fsdp, and another over tensor."""
    if kind is ParamKind.EMBEDDING:
        return "vocab" if shape[0] == vocab_size else None, "embed"
    axes: list[str | None] = [None] * len(shape)
    if kind is ParamKind.MATRIX:
        embed = shape.index(width) if width in shape else 0
        axes[embed] = "embed"
        axes[max(set(range(len(shape))) - {embed}, key=shape.__getitem__)] = "mlp"
    return tuple(axes)
