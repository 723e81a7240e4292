"""Distillation from the parent of a fine-tuning run, which keeps the model from forgetting what the parent knew.

Each batch gets further streams: rows of made-up sentences, with the parent's translations and its distribution at
each of their tokens. The loss then adds the KL divergence from those. `parent_outputs.py` computes them, once.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nmt_jax.data.batches import Batches, BatchShape
from nmt_jax.data.tokens import Sequences
from nmt_jax.models.base import Model
from nmt_jax.models.ops import DropoutRng
from nmt_jax.records import SOURCE, TARGET, Batch, Stream
from nmt_jax.training.loss import Loss, LossSums, apply_loss

TOP_K = 32  # The tokens of a distribution that are kept. All the others count as one.
_SHORTEST_ROW = 32
_SOURCE, _TARGET, _TOP_IDS, _TOP_PROBS = _STREAMS = tuple(
    f"parent.{name}" for name in (SOURCE, TARGET, "top_ids", "top_probs")
)


class ParentOutputs(NamedTuple):
    """Sources, and what the parent makes of them. The sequences of each side lie end to end."""

    source_tokens: Int[np.ndarray, " source_tokens"]
    source_lengths: Int[np.ndarray, " sentences"]
    target_tokens: Int[np.ndarray, " tokens"]
    target_lengths: Int[np.ndarray, " sentences"]
    top_ids: Int[np.ndarray, "tokens k"]  # The likeliest tokens in the place of each target token.
    top_probs: Float[np.ndarray, "tokens k"]


def row_lengths(batch_row_lengths: Sequence[int]) -> tuple[int, int]:
    """Returns the source and target lengths of the parent's rows. A batch has as many as of its own, half as long."""
    source, target = (max(_SHORTEST_ROW, length // 2) for length in batch_row_lengths)
    return source, target


class ParentRows:
    """Packs the parent's outputs into streams for each of `batches`. They are a pure function of the step too."""

    def __init__(self, outputs: ParentOutputs, batches: Batches, seed: int) -> None:
        self._outputs = outputs
        # What is packed for a target token is its index, by which its distribution is then found.
        pairs = {
            SOURCE: Sequences.end_to_end([outputs.source_tokens], outputs.source_lengths),
            TARGET: Sequences.end_to_end([np.arange(len(outputs.target_tokens))], outputs.target_lengths),
        }
        shape = BatchShape(batches.rows, row_lengths(batches.row_lengths))
        self._batches = Batches(pairs, 0, seed, batches.padded_rows, choose_shape=lambda *_: shape)

    def __call__(self, step: int, host_rows: np.ndarray | None) -> dict[str, Stream]:
        """Returns the streams for those rows of the batch of `step`."""
        packed, outputs = self._batches.for_step(step, host_rows), self._outputs
        target, indices = packed.target, np.asarray(packed.target.tokens)
        return {
            _SOURCE: packed.source,
            _TARGET: target._replace(tokens=outputs.target_tokens[indices] * (target.segments > 0)),
            _TOP_IDS: target._replace(tokens=outputs.top_ids[indices]),
            _TOP_PROBS: target._replace(tokens=outputs.top_probs[indices]),
        }


def abstract_streams(rows: int, batch_row_lengths: Sequence[int]) -> dict[str, Stream]:
    """Returns the shapes of what `ParentRows` adds to a batch."""

    def stream(length: int, *token_shape: int, dtype: Any = np.int32) -> Stream:
        plain: Any = jax.ShapeDtypeStruct((rows, length), np.int32)
        return Stream(plain.update(shape=(rows, length, *token_shape), dtype=dtype), plain, plain)

    source, target = row_lengths(batch_row_lengths)
    return {
        _SOURCE: stream(source),
        _TARGET: stream(target),
        _TOP_IDS: stream(target, TOP_K),
        _TOP_PROBS: stream(target, TOP_K, dtype=np.float32),
    }


class WithDistillation(Loss):
    """Adds to another loss the KL divergence from the parent on the parent's rows, times `init.distill`."""

    def __init__(self, inner: Loss) -> None:
        super().__init__(inner.config)
        self._inner = inner

    def __call__(self, model: Model, batch: Batch, rng: DropoutRng) -> LossSums:
        streams = batch.streams
        training_streams = {name: stream for name, stream in streams.items() if name not in _STREAMS}
        loss = apply_loss(self._inner, model, Batch(training_streams, batch.loss_mask), rng)
        # The parent had no dropout, so without it the divergence and its gradient start at zero.
        logits = model.logits(Batch({SOURCE: streams[_SOURCE], TARGET: streams[_TARGET]}))
        divergences = top_k_divergence(logits, streams[_TOP_IDS].tokens, streams[_TOP_PROBS].tokens)
        total = divergences.sum(where=streams[_TARGET].segments > 0)
        return loss._replace(objective=loss.objective + self.config.init.distill * total)


def top_k_divergence(logits: Float[Array, "*batch vocab"], top_ids: Any, top_probs: Any) -> Float[Array, "*batch"]:
    """Returns KL(teacher ‖ softmax(logits)) over k + 1 classes: the teacher's `top_ids`, and all other tokens."""
    log_probs = jnp.take_along_axis(logits, top_ids, axis=-1) - jax.nn.logsumexp(logits, axis=-1, keepdims=True)

    def rest(probs: Array) -> Array:
        return jnp.maximum(1 - probs.sum(-1, keepdims=True), 1e-6)

    teacher = jnp.concatenate([top_probs, rest(top_probs)], axis=-1)
    student = jnp.concatenate([log_probs, jnp.log(rest(jnp.exp(log_probs)))], axis=-1)
    return (jax.scipy.special.xlogy(teacher, teacher) - teacher * student).sum(-1)
