"""The small parameters that fine-tuning trains in place of a frozen matrix, and how they merge into it.

There are two kinds. A LoRA adapter adds `up @ down` to a matrix. New rows replace the last rows of an embedding
table, those of the tokens that fine-tuning added. A checkpoint holds them with no metadata, so their names record
which matrix they change. Only this module makes or reads such a name.
"""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from nmt_jax.models import ops
from nmt_jax.models.layers import Linear
from nmt_jax.models.params import ParamKind, ParamSpec, Weights, declare

_DOWN, _UP, _NEW_ROWS = ".adapter.down", ".adapter.up", ".new_rows"
_OF_LINEAR = ".matrix"  # The changes to a `Linear` are stored under the layer's name, and not its matrix's.


class Adapter(nnx.Module):
    """The LoRA branch of a `Linear`. It is applied to the activations, so the frozen matrix needs no gradient."""

    def __init__(self, down: ParamSpec, up: ParamSpec, dtype: str) -> None:
        self.dtype = dtype
        self.down = declare(down)
        self.up = declare(up)

    def __call__(self, x: Float[Array, "tokens inputs"]) -> Float[Array, "tokens outputs"]:
        return ops.matmul(ops.matmul(x, self.down[...], self.dtype), self.up[...], self.dtype)


def add_adapters(
    ranks: Mapping[str, int], params: Mapping[str, nnx.Param], linears: Mapping[str, Linear]
) -> dict[str, ParamSpec]:
    """Gives an adapter to each matrix that `ranks` names. `linears` has the `Linear` layers by their matrix's name.

    A stock layer has no place for one. Its adapter's parameters are returned, for `fold_adapters` to apply.
    """
    detached: dict[str, ParamSpec] = {}
    for name, rank in ranks.items():
        rows, columns = params[name].spec.shape
        down = ParamSpec((rank, columns), ("rank", "inputs"), ParamKind.ADAPTER, std=rank**-0.5, base=name)
        up = ParamSpec((rows, rank), ("outputs", "rank"), ParamKind.ADAPTER, base=name)  # Zeros: no change at first.
        if name in linears:
            linears[name].adapter = Adapter(down, up, linears[name].dtype)
        else:
            detached |= {_stored_name(name, _DOWN): down, _stored_name(name, _UP): up}
    return detached


def fold_adapters(weights: Weights, detached: Mapping[str, ParamSpec]) -> Weights:
    """Returns `weights` with the adapters that `add_adapters` returned added to their matrices."""
    folded = dict(weights)
    for base in dict.fromkeys(spec.base for spec in detached.values() if spec.base):
        folded[base] = weights[base] + ops.dot(weights[_stored_name(base, _UP)], weights[_stored_name(base, _DOWN)], 0)
    return folded


def declare_new_rows(name: str, table: ParamSpec, count: int) -> dict[str, ParamSpec]:
    """Returns the parameter that stands for the last `count` rows of the frozen embedding table `name`."""
    return {_stored_name(name, _NEW_ROWS): ParamSpec((count, table.shape[1]), ("new_tokens", "embed"), base=name)}


def take_new_rows(weights: Weights, new_rows: Mapping[str, ParamSpec]) -> Weights:
    """Returns the values that the parameters `new_rows` have in the tables of a plain model."""
    return {name: weights[spec.base][-spec.shape[0] :] for name, spec in new_rows.items() if spec.base in weights}


def insert_new_rows(weights: Weights, new_rows: Mapping[str, ParamSpec]) -> Weights:
    """Returns `weights` with the parameters `new_rows` moved into their tables."""
    merged = dict(weights)
    for name, spec in new_rows.items():
        assert spec.base is not None
        merged[spec.base] = jnp.concatenate([weights[spec.base][: -spec.shape[0]], merged.pop(name)])
    return merged


def merge_adapters(frozen: Mapping[str, Any], trained: Mapping[str, np.ndarray]) -> Weights:
    """Returns the weights of a plain model: `frozen`, with all that was `trained` merged in. It runs on the host."""

    def base_of(name: str, suffix: str) -> str:
        stem = name.removesuffix(suffix)
        return stem if stem in frozen else stem + _OF_LINEAR

    weights = dict(frozen)
    for name, weight in trained.items():
        if name.endswith(_UP):
            base = base_of(name, _UP)
            merged = np.asarray(frozen[base], np.float32) + weight @ trained[_stored_name(base, _DOWN)]
            weights[base] = merged.astype(frozen[base].dtype, copy=False)
        elif name.endswith(_NEW_ROWS):
            base = base_of(name, _NEW_ROWS)
            weights[base] = np.concatenate([np.asarray(frozen[base])[: -len(weight)], weight])
        elif not name.endswith(_DOWN):
            weights[name] = weight
    return weights


def _stored_name(base: str, suffix: str) -> str:
    return base.removesuffix(_OF_LINEAR) + suffix
