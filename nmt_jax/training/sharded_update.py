"""Data parallelism in which each device updates only its shard of the weights, as in ZeRO (Rajbhandari et al., 2020).

Otherwise every replica repeats the whole update, which on eight GPUs takes a third of a step. The weights and the
optimizer's state are stored in shards. A step gathers the weights once, and scatters the sum of their gradients.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from nmt_jax.models.params import Weights
from nmt_jax.parallel import mesh as meshes


def applies_to(mesh: Mesh) -> bool:
    """Returns whether updates are sharded on `mesh`. A CPU's devices gain nothing, and a TPU's compiler is untried."""
    return mesh.size > 1 and not meshes.shards_weights(mesh) and mesh.devices.flat[0].platform == "gpu"


def weight_shardings(mesh: Mesh, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, NamedSharding]:
    """Splits each matrix over `data` along its first axis that divides evenly. Vectors are too small to be worth it."""

    def sharding(shape: tuple[int, ...]) -> NamedSharding:
        axes = [axis for axis, size in enumerate(shape) if len(shape) > 1 and size % mesh.size == 0]
        return NamedSharding(mesh, PartitionSpec(*[None] * axes[0], "data") if axes else PartitionSpec())

    return {name: sharding(shape) for name, shape in shapes.items()}


def sum_gradients(
    function: Callable[[Weights, Any, Any, Array], tuple[Weights, Any]],
    shardings: Mapping[str, NamedSharding],
    dtype: str,
) -> Callable[[Weights, Any, Any], tuple[Weights, Any]]:
    """Turns `function(weights, replicated, rows, shard)` into a function of sharded weights and of a global batch.

    `function` returns gradients and other sums over its rows. The split arrays cross the links in `dtype`.
    """
    specs = {name: sharding.spec for name, sharding in shardings.items()}
    split_axes = {name: len(spec) - 1 for name, spec in specs.items() if spec}

    def gather(name: str, weight: Array) -> Array:
        if name not in split_axes:
            return weight
        return lax.all_gather(weight.astype(dtype), "data", axis=split_axes[name], tiled=True).astype(jnp.float32)

    def scatter(name: str, gradient: Array) -> Array:
        if name not in split_axes:
            return lax.psum(gradient, "data")
        shard = lax.psum_scatter(gradient.astype(dtype), "data", scatter_dimension=split_axes[name], tiled=True)
        return shard.astype(jnp.float32)

    def per_device(shards: Weights, replicated: Any, rows: Any) -> tuple[Weights, Any]:
        weights = {name: gather(name, shard) for name, shard in shards.items()}
        gradients, sums = function(weights, replicated, rows, lax.axis_index("data"))
        return {name: scatter(name, gradient) for name, gradient in gradients.items()}, lax.psum(sums, "data")

    mesh, whole = next(iter(shardings.values())).mesh, PartitionSpec()
    in_specs = specs, whole, PartitionSpec("data")
    return jax.shard_map(per_device, mesh=mesh, in_specs=in_specs, out_specs=(specs, whole), check_vma=False)
