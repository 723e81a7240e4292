"""The interface of a training loss, and the built-in one: cross-entropy with label smoothing."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.config.schema import Config
from nmt_jax.errors import UserError
from nmt_jax.models import ops
from nmt_jax.models.base import GuidedHead, Model, shift_right
from nmt_jax.models.layers import Linear
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import NO_FACTOR, TARGET, Batch
from nmt_jax.registry import Registry
from nmt_jax.streams import ALIGNMENT

_SECOND_PASS = 2000  # The branch of the dropout RNG for R-Drop's second pass. No model takes it.


class LossSums(NamedTuple):
    """Sums over the tokens that a batch's loss mask counts. They are added up over devices and microbatches."""

    objective: Float[Array, ""]  # What training minimises, once divided by `tokens`.
    cross_entropy: Float[Array, ""]  # Without smoothing or further terms. It is logged as `train/loss`.
    tokens: Float[Array, ""]


class Loss:
    """What training minimises. `train.loss` selects a registered subclass by its `name`.

    A subclass implements `token_losses`, and keeps the losses of target factors, guided alignment and R-Drop. To
    replace those too, it overrides `__call__` instead. Both run under `jax.jit`, on a part of the batch's rows.
    """

    name: ClassVar[str]

    def __init__(self, config: Config) -> None:
        self.config = config

    def token_losses(self, logits: Float[Array, "rows length vocab"], batch: Batch) -> Float[Array, "rows length"]:
        """Returns the loss of each of `batch.target.tokens`. Those outside the loss mask are then left out."""
        raise UserError(f"The loss {type(self).__name__} must implement token_losses. See docs/extending.md.")

    def __call__(self, model: Model, batch: Batch, rng: ops.DropoutRng) -> LossSums:
        """Runs the model on `batch` with dropout, and returns the loss with all of its terms."""
        loss, features = self._forward(model, batch, rng)
        alpha = self.config.train.r_drop
        if not alpha:
            return loss
        # R-Drop (Liang and others, 2021): the mean of two passes, plus their KL divergence in both directions.
        second_loss, second_features = self._forward(model, batch, rng.branch(_SECOND_PASS))
        first, second = model.output(features), model.output(second_features)
        symmetric_kl = ((jax.nn.softmax(first) - jax.nn.softmax(second)) * (first - second)).sum(-1)
        mean = jax.tree.map(lambda a, b: (a + b) / 2, loss, second_loss)
        return mean._replace(objective=mean.objective + alpha / 4 * (symmetric_kl * jnp.asarray(batch.loss_mask)).sum())

    def _forward(self, model: Model, batch: Batch, rng: ops.DropoutRng) -> tuple[LossSums, Array]:
        """Returns the loss of one forward pass, and the decoder's features."""
        output = model.forward(batch, rng, align=ALIGNMENT in batch.streams)
        loss = self._sum_token_losses(model, batch, output.features)
        auxiliary = self.config.train.factor_weight * _factor_loss(model, batch, output.features)
        if output.attention is not None:
            guided = output.guided_heads if self.config.train.guided_attention else ()
            heads = guided or [GuidedHead(0, output.attention)]
            auxiliary += model.config.alignment_weight * sum(_alignment_loss(batch, head) for head in heads)
        return loss._replace(objective=loss.objective + auxiliary), output.features

    def _sum_token_losses(self, model: Model, batch: Batch, features: Float[Array, "rows length embed"]) -> LossSums:
        labels, mask = jnp.asarray(batch.target.tokens), jnp.asarray(batch.loss_mask)
        logits = model.output(features)
        losses = self.token_losses(logits, batch)
        if getattr(losses, "shape", None) != labels.shape:
            raise UserError(
                f"{type(self).__name__}.token_losses must return a loss for each token, of shape {labels.shape}, "
                f"and its result has the shape {getattr(losses, 'shape', None)}. Take no sum or mean."
            )
        nll = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return LossSums(losses.sum(where=mask), nll.sum(where=mask), mask.sum(dtype=jnp.float32))


class CrossEntropy(Loss):
    """Cross-entropy with `train.label_smoothing`. It is fused with the output projection, so it needs no logits."""

    name = "cross_entropy"

    def _sum_token_losses(self, model: Model, batch: Batch, features: Float[Array, "rows length embed"]) -> LossSums:
        labels, mask = jnp.asarray(batch.target.tokens), jnp.asarray(batch.loss_mask)
        return cross_entropy(features, model.output, labels, mask, self.config.train.label_smoothing)


LOSSES: Registry[type[Loss]] = Registry("loss")
LOSSES.add(CrossEntropy.name, CrossEntropy, built_in=True)


def apply_loss(loss: Loss, model: Model, batch: Batch, rng: ops.DropoutRng) -> LossSums:
    """Returns `loss(model, batch, rng)`. Raises UserError if a user's loss returns something else."""
    sums = loss(model, batch, rng)
    if not isinstance(sums, LossSums):
        raise UserError(f"{type(loss).__name__}.__call__ must return a LossSums. See docs/extending.md.")
    return sums


def cross_entropy(
    features: Float[Array, "rows length embed"],
    projection: Linear,
    labels: Int[Array, "rows length"],
    mask: Bool[Array, "rows length"],
    smoothing: float = 0.0,
) -> LossSums:
    """Returns the cross-entropy of the logits `projection(features)`, without ever holding all of them.

    Only the softmax's denominator needs every logit, and it takes them in chunks. The label's logit and the mean logit
    are each one dot product.
    """
    features, mask = features.reshape(-1, features.shape[-1]), jnp.ravel(mask)
    if projection.cap:
        return _cross_entropy_in_chunks(features, projection, jnp.ravel(labels), mask, smoothing)
    table = projection.table().astype(jnp.float32)
    if projection.bias is not None:  # It acts as one more column of the table.
        table = jnp.concatenate([table, projection.bias[...][:, None]], axis=1)
        features = jnp.pad(features, ((0, 0), (0, 1)), constant_values=1)
    log_partition = ops.log_partition(features, table, mask, projection.dtype)
    features *= mask[:, None]
    nll = log_partition - (features * meshes.constrain(table[jnp.ravel(labels)], "rows")).sum()
    uniform_nll = log_partition - (features.sum(0) * table.mean(0)).sum()
    return LossSums((1 - smoothing) * nll + smoothing * uniform_nll, nll, mask.sum(dtype=jnp.float32))


def _cross_entropy_in_chunks(
    features: Float[Array, "tokens embed"], projection: Linear, labels: Array, mask: Array, smoothing: float
) -> LossSums:
    """Returns the cross-entropy of logits that are not linear in `features`. The backward pass computes them again."""

    @jax.checkpoint
    def of_chunk(chunk: tuple[Array, ...]) -> tuple[Array, Array]:
        features, labels, mask = chunk
        log_probs = jax.nn.log_softmax(projection(features))
        nll = -jnp.take_along_axis(log_probs, labels[:, None], axis=1)[:, 0]
        return nll.sum(where=mask), -log_probs.mean(1).sum(where=mask)

    count = ops.logit_chunk_count(len(features), projection.matrix.shape[0])
    chunks = tuple(ops.in_chunks(x, count) for x in (features, labels, mask))
    nll, uniform_nll = (sums.sum() for sums in jax.lax.map(of_chunk, chunks))
    return LossSums((1 - smoothing) * nll + smoothing * uniform_nll, nll, mask.sum(dtype=jnp.float32))


def _factor_loss(model: Model, batch: Batch, features: Array) -> Array | float:
    """Returns the cross-entropy of the target factors. A token's factors are predicted one step after the token."""
    total: Array | float = 0.0
    heads = model.factor_outputs(features)
    for name, (factor_features, projection) in zip(model.config.factor_streams(TARGET), heads, strict=True):
        labels = shift_right(batch.streams[name], 1, NO_FACTOR)
        total += cross_entropy(factor_features, projection, labels, labels != NO_FACTOR).cross_entropy
    return total


def _alignment_loss(batch: Batch, head: GuidedHead) -> Array:
    """Returns the cross-entropy of a head's attention to the links, whose weights for a token add up to 1 at most."""
    links, segments = jnp.asarray(batch.streams[ALIGNMENT].tokens, jnp.float32), jnp.asarray(batch.target.segments)
    links /= jnp.maximum(1, links.sum(-1, keepdims=True))
    if head.offset:
        guiding = jnp.arange(segments.shape[1]) + head.offset
        is_same_pair = (jnp.roll(segments, -head.offset, 1) == segments) & (guiding >= 0) & (guiding < len(guiding))
        links = jnp.roll(links, -head.offset, 1) * is_same_pair[..., None]
    return -(links * jnp.log(head.attention + 1e-9)).sum()
