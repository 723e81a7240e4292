"""Cross-entropy with label smoothing."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from nmt_jax import mesh as meshes
from nmt_jax.models import ops
from nmt_jax.models.network import Model
from nmt_jax.records import TARGET, Batch


class Losses(NamedTuple):
    """Sums over a batch's target tokens."""

    smoothed: Float[Array, ""]
    plain: Float[Array, ""]
    tokens: Float[Array, ""]


def batch_losses(model: Model, batch: Batch, smoothing: float = 0.0, noise: ops.Noise | None = None) -> Losses:
    """Only the softmax's denominator needs every logit: the right token's and the mean are each one dot product."""
    features = model.features(batch, noise)
    features = features.reshape(-1, features.shape[-1])
    table = model.output.table()
    if model.output.bias is not None:  # It acts as one more column of the table.
        table = jnp.concatenate([table, model.output.bias[...][:, None]], axis=1)
        features = jnp.pad(features, ((0, 0), (0, 1)), constant_values=1)
    real = jnp.ravel(batch[TARGET].segments) > 0
    log_total = ops.log_partition(features, table, real, model.output.dtype)
    features *= real[:, None]
    plain = log_total - (features * meshes.split(table[jnp.ravel(batch[TARGET].tokens)], "rows")).sum()
    uniform = log_total - (features.sum(0) * table.mean(0)).sum()
    return Losses((1 - smoothing) * plain + smoothing * uniform, plain, real.sum(dtype=jnp.float32))
