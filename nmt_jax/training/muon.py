"""Muon's step, shared out among the devices."""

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
from nmt_jax.models.network import Weights

# Each odd quintic is the nearest to 1 on the range that the one before leaves, as in Polar Express (Amsel and others,
# 2025). Together they take singular values from 0.008 to 1 into 0.63 to 1.38.
_NEWTON_SCHULZ = ((7.218, -19.547, 13.731), (4.057, -3.525, 0.797), (2.84, -2.069, 0.442))
_ADAM_RMS = 0.2  # The typical size of an AdamW update, to which Muon's are scaled.


def orthogonalised(matrices: Weights, shardings: Mapping[str, NamedSharding], dtype: str) -> Weights:
    """Matrices of one shape and sharding are stacked, so that it compiles once for each and devices share the work."""
    groups, done = collections.defaultdict(list), {}
    for name, matrix in matrices.items():
        spec = (*shardings[name].spec, None, None)[:2]
        groups[tuple(sorted(matrix.shape)), spec[::-1] if _is_tall(matrix) else spec].append(name)
    for (shape, spec), names in groups.items():
        wide = [matrices[name].T if _is_tall(matrices[name]) else matrices[name] for name in names]
        stack = _shared_out(wide, shardings[names[0]].mesh, spec, dtype) * (_ADAM_RMS * shape[1] ** 0.5)
        for name, matrix in zip(names, stack, strict=False):
            done[name] = matrix.T if _is_tall(matrices[name]) else matrix
    return done


def _is_tall(matrix: Array) -> bool:
    return matrix.shape[0] > matrix.shape[1]


def _shared_out(
    matrices: list[Array], mesh: Any, spec: tuple[Any, ...], dtype: str
) -> Float[Array, "stack short long"]:
    """Devices swap their parts of all matrices for the whole of a few, and swap the results back.

    Those that hold the same parts take turns in teams, each no larger than there is work for: a pod may have more
    devices than a model has matrices, and the padding for all of them would outweigh the model.
    """
    cuts = [(axis, on) for axis, on in enumerate(spec, 1) if on]
    alike = tuple(axis for axis in mesh.axis_names if axis not in jax.tree.leaves(spec))
    copies = math.prod(mesh.shape[axis] for axis in alike)
    parts = mesh.size // copies
    team = next((size for size in range(1, copies) if copies % size == 0 and size * parts >= len(matrices)), copies)
    teams = [list(range(first, first + team)) for first in range(0, copies, team)]

    @functools.partial(
        jax.shard_map,
        mesh=mesh,
        in_specs=PartitionSpec(None, *spec),
        out_specs=PartitionSpec(None, *spec),
        check_vma=False,
    )
    def run(stack: Array) -> Array:
        if team > 1:
            share, member = len(stack) // team, lax.axis_index(alike).astype(jnp.uint32) % team
            stack = lax.dynamic_slice_in_dim(stack, member * share, share)
        for axis, on in cuts:
            stack = lax.all_to_all(stack, on, 0, axis, tiled=True)
        stack = _newton_schulz(stack, dtype)
        for axis, on in reversed(cuts):
            stack = lax.all_to_all(stack, on, axis, 0, tiled=True)
        return lax.all_gather(stack, alike, axis_index_groups=teams, tiled=True) if team > 1 else stack

    return run(jnp.stack(matrices + [jnp.zeros(matrices[0].shape)] * (-len(matrices) % (team * parts))))


def _newton_schulz(x: Float[Array, "stack short long"], dtype: str) -> Float[Array, "stack short long"]:
    """Brings every singular value near 1."""
    x = ops.materialize(x * jax.lax.rsqrt((x * x).sum((1, 2), keepdims=True) + 1e-20))
    identity = jnp.eye(x.shape[1])
    for place, (a, b, c) in enumerate(_NEWTON_SCHULZ):
        x = x.astype(dtype)
        gram = ops.dot(x, x, 1)
        # The first Gram matrix bounds the largest singular value more tightly than the norm of `x` does.
        scale = 1 if place else jax.lax.rsqrt((gram * gram).sum((1, 2), keepdims=True) + 1e-20)
        gram *= scale
        rounded = gram.astype(dtype)
        factor = (a * identity + b * gram + c * ops.dot(rounded, rounded, 0)) * scale**0.5
        x = ops.dot(factor.astype(dtype), x, 0)
    return ops.materialize(x)
