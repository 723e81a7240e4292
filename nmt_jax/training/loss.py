"""Cross-entropy with label smoothing, and what training may add to it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.config.schema import TrainConfig
from nmt_jax.models import ops
from nmt_jax.models.base import DecoderOutput, shift_right
from nmt_jax.models.layers import Linear
from nmt_jax.models.network import Model
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import NO_FACTOR, TARGET, Batch
from nmt_jax.streams import ALIGNMENT

_SECOND_PASS = 2000  # A branch of the noise that no model takes.


class Losses(NamedTuple):
    """Sums over a batch's target tokens."""

    smoothed: Float[Array, ""]  # With all that is added to it, this is what training lowers.
    plain: Float[Array, ""]
    tokens: Float[Array, ""]


def batch_losses(model: Model, batch: Batch, smoothing: float = 0.0, noise: ops.DropoutRng | None = None) -> Losses:
    return _of_tokens(model, batch, model.features(batch, noise), smoothing)


def training_losses(model: Model, batch: Batch, config: TrainConfig, noise: ops.DropoutRng) -> Losses:
    """R-Drop (Liang and others, 2021) takes the mean of two passes, and adds their divergence from each other."""

    def one_pass(noise: ops.DropoutRng) -> tuple[Losses, Array]:
        reading = model.read(batch, noise, aligns=ALIGNMENT in batch.streams)
        losses = _of_tokens(model, batch, reading.features, config.label_smoothing)
        added = config.factor_weight * _of_factors(model, batch, reading.features)
        added += model.config.alignment_weight * _of_alignment(batch, reading)
        return losses._replace(smoothed=losses.smoothed + added), reading.features

    losses, features = one_pass(noise)
    if not config.r_drop:
        return losses
    others, other_features = one_pass(noise.branch(_SECOND_PASS))
    first, second = model.output(features), model.output(other_features)
    both_ways = ((jax.nn.softmax(first) - jax.nn.softmax(second)) * (first - second)).sum(-1)
    mean = jax.tree.map(lambda one, other: (one + other) / 2, losses, others)
    return mean._replace(smoothed=mean.smoothed + config.r_drop / 4 * (both_ways * jnp.asarray(batch.loss_mask)).sum())


def validation_sums(
    model: Model, batch: Batch, eos: int, count_hits: bool
) -> tuple[Float[Array, ""], Int[Array, " 2"]]:
    """The targets' total cross-entropy, and how many of their tokens the model ranks first, and among its first five.

    A source that `model.prepend_input` puts before its target counts for neither.
    """
    tokens, is_target = jnp.asarray(batch.target.tokens), jnp.asarray(batch.target.segments) > 0
    if model.config.prepend_input:  # Sources and targets then alternate in a row, and EOS closes each.
        is_eos = tokens == eos
        is_target &= (jnp.cumsum(is_eos, axis=1) - is_eos) % 2 == 1
    features = model.features(batch)
    loss = _cross_entropy(features, model.output, tokens, is_target, 0.0).plain
    if not count_hits:
        return loss, jnp.zeros(2, jnp.int32)
    logits = model.output(features)
    # A comparison with NaN is false, so counting the logits above the gold one would rank a diverged model first.
    rank = logits.shape[-1] - (logits <= jnp.take_along_axis(logits, tokens[..., None], axis=-1)).sum(-1)
    return loss, jnp.stack([((rank < top) & is_target).sum() for top in (1, 5)])


def _of_tokens(model: Model, batch: Batch, features: Array, smoothing: float) -> Losses:
    return _cross_entropy(
        features, model.output, jnp.asarray(batch.target.tokens), jnp.asarray(batch.loss_mask), smoothing
    )


def _of_factors(model: Model, batch: Batch, features: Array) -> Array | float:
    total: Array | float = 0.0
    for name, (own, output) in zip(model.config.factor_streams(TARGET), model.factor_outputs(features), strict=True):
        values = shift_right(batch.streams[name], 1, NO_FACTOR)
        total += _cross_entropy(own, output, values, values != NO_FACTOR, 0.0).plain
    return total


def _of_alignment(batch: Batch, reading: DecoderOutput) -> Array | float:
    """The cross-entropy of each aligned token's attention, with equal shares for its links."""
    if reading.attention is None:
        return 0.0
    links = jnp.asarray(batch.streams[ALIGNMENT].tokens, jnp.float32)
    return -(links / jnp.maximum(1, links.sum(-1, keepdims=True)) * jnp.log(reading.attention + 1e-9)).sum()


def _cross_entropy(
    features: Float[Array, "rows length embed"],
    output: Linear,
    wanted: Int[Array, "rows length"],
    counts: Bool[Array, "rows length"],
    smoothing: float,
) -> Losses:
    """Only the softmax's denominator needs every logit: the right token's and the mean are each one dot product."""
    features, table, real = features.reshape(-1, features.shape[-1]), output.table(), jnp.ravel(counts)
    if output.bias is not None:  # It acts as one more column of the table.
        table = jnp.concatenate([table, output.bias[...][:, None]], axis=1)
        features = jnp.pad(features, ((0, 0), (0, 1)), constant_values=1)
    log_total = ops.log_partition(features, table, real, output.dtype)
    features *= real[:, None]
    plain = log_total - (features * meshes.constrain(table[jnp.ravel(wanted)], "rows")).sum()
    uniform = log_total - (features.sum(0) * table.mean(0)).sum()
    return Losses((1 - smoothing) * plain + smoothing * uniform, plain, real.sum(dtype=jnp.float32))
