"""Muon's orthogonalisation of updates, distributed over the devices."""

import collections
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from nmt_jax.models import ops
from nmt_jax.models.params import Weights

# Each odd quintic is the nearest to 1 on the range that the one before leaves, as in Polar Express (Amsel and others,
# 2025). Together they take singular values from 0.008 to 1 into 0.63 to 1.38.
_NEWTON_SCHULZ = ((7.218, -19.547, 13.731), (4.057, -3.525, 0.797), (2.84, -2.069, 0.442))
_ADAM_RMS = 0.2  # The typical size of an AdamW update, to which Muon's are scaled.


def orthogonalise(matrices: Weights, shardings: Mapping[str, NamedSharding] | None, dtype: str) -> Weights:
    """Returns each matrix nearly orthogonalised, and scaled to the size of an AdamW update.

    Matrices of one shape and sharding are stacked, so that each stack compiles once and devices share its work. With
    no `shardings`, they are one device's own.
    """
    groups, results = collections.defaultdict(list), {}
    for name, matrix in matrices.items():
        spec = (*(shardings[name].spec if shardings else ()), None, None)[:2]
        groups[tuple(sorted(matrix.shape)), spec[::-1] if _is_tall(matrix) else spec].append(name)
    for (shape, spec), names in groups.items():
        wide = [matrices[name].T if _is_tall(matrices[name]) else matrices[name] for name in names]
        if shardings:
            stack = _distributed_newton_schulz(wide, shardings[names[0]].mesh, spec, dtype)
        else:
            stack = _newton_schulz(jnp.stack(wide), dtype)
        stack *= _ADAM_RMS * shape[1] ** 0.5
        for name, matrix in zip(names, stack, strict=False):  # The stack may end in padding.
            results[name] = matrix.T if _is_tall(matrices[name]) else matrix
    return results


def _is_tall(matrix: Array) -> bool:
    return matrix.shape[0] > matrix.shape[1]


def _distributed_newton_schulz(
    matrices: list[Array], mesh: Any, spec: tuple[Any, ...], dtype: str
) -> Float[Array, "stack short long"]:
    """Runs `_newton_schulz` on sharded matrices, each of them whole on some device.

    Devices exchange their shards of all matrices for the whole of a few, and exchange the results back. Replicas, which
    hold the same shards, divide the stack within groups that are no larger than there is work for: a pod may have more
    devices than a model has matrices, and the padding for all of them would outweigh the model.
    """
    sharded_dims = [(dim, mesh_axes) for dim, mesh_axes in enumerate(spec, 1) if mesh_axes]
    replica_axes = tuple(axis for axis in mesh.axis_names if axis not in jax.tree.leaves(spec))
    replicas = math.prod(mesh.shape[axis] for axis in replica_axes)
    shards = mesh.size // replicas
    sufficient = (size for size in range(1, replicas) if replicas % size == 0 and size * shards >= len(matrices))
    group_size = next(sufficient, replicas)
    groups = [list(range(first, first + group_size)) for first in range(0, replicas, group_size)]
    stack_spec = PartitionSpec(None, *spec)

    @functools.partial(jax.shard_map, mesh=mesh, in_specs=stack_spec, out_specs=stack_spec, check_vma=False)
    def run(stack: Array) -> Array:
        if group_size > 1:
            share, member = len(stack) // group_size, lax.axis_index(replica_axes).astype(jnp.uint32) % group_size
            stack = lax.dynamic_slice_in_dim(stack, member * share, share)
        for dim, mesh_axes in sharded_dims:
            stack = lax.all_to_all(stack, mesh_axes, 0, dim, tiled=True)
        stack = _newton_schulz(stack, dtype)
        for dim, mesh_axes in reversed(sharded_dims):
            stack = lax.all_to_all(stack, mesh_axes, dim, 0, tiled=True)
        return lax.all_gather(stack, replica_axes, axis_index_groups=groups, tiled=True) if group_size > 1 else stack

    padding = [jnp.zeros(matrices[0].shape)] * (-len(matrices) % (group_size * shards))
    return run(jnp.stack(matrices + padding))


def _newton_schulz(x: Float[Array, "stack short long"], dtype: str) -> Float[Array, "stack short long"]:
    """Brings every singular value of each matrix near 1."""
    x = ops.materialize(x * lax.rsqrt((x * x).sum((1, 2), keepdims=True) + 1e-20))
    identity = jnp.eye(x.shape[1])
    for iteration, (a, b, c) in enumerate(_NEWTON_SCHULZ):
        x = x.astype(dtype)
        gram = ops.dot(x, x, 1)
        # The first Gram matrix bounds the largest singular value more tightly than the norm of `x` does.
        scale = 1 if iteration else lax.rsqrt((gram * gram).sum((1, 2), keepdims=True) + 1e-20)
        gram *= scale
        rounded = gram.astype(dtype)
        polynomial = (a * identity + b * gram + c * ops.dot(rounded, rounded, 0)) * scale**0.5
        x = ops.dot(polynomial.astype(dtype), x, 0)
    return ops.materialize(x)
