"""A scorer that makes search write given terms."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.records import CLOSES_WORD, SpecialIds
from nmt_jax.search.scorer import Scorer

_RIVAL_COST = 5.0  # While its term is missing.
_BARRED = -1e4  # Not -inf, so that a search which reaches its limit still has a result.


class _Progress(NamedTuple):
    sentences: Int[Array, " batch"]
    depth: Int[Array, "batch beams places"]  # How many tokens of its term end here, if they are the latest.
    done: Bool[Array, "batch beams places"]


@dataclasses.dataclass(frozen=True)
class LexicalConstraints:
    """A hypothesis owes a `pull` for each token of a term that it has still to write, and cannot end in debt.

    So the pull decides only which hypotheses stay in the beam. But for rivals, one that ends has its true total.
    """

    inner: Scorer
    special: SpecialIds
    terms: Int[Array, "sentences places"]
    rivals: Int[Array, "sentences places"]  # At a term's first place, a token whose probability it takes, or else -1.
    lengths: Int[Array, " sentences"]
    pulls: Float[Array, " sentences"]
    in_word: Bool[Array, " vocab"]  # Whether a token goes on with the word before it.

    def prefill(self, sentences: Array, beams: int, length: int) -> Any:
        shape = sentences.shape[0], beams, self.terms.shape[1]
        padding = jnp.arange(shape[2]) >= self.lengths[sentences][:, None, None]
        progress = _Progress(sentences, jnp.zeros(shape, jnp.int32), jnp.broadcast_to(padding, shape))
        return progress, self.inner.prefill(sentences, beams, length)

    def step(self, state: Any, tokens: Array, position: Array) -> tuple[Array, Any]:
        (sentences, depth, done), (log_probs, inner) = state[0], self.inner.step(state[1], tokens, position)
        terms, pull = self.terms[sentences][:, None], self.pulls[sentences][:, None, None]
        now, first = jnp.broadcast_to(position, sentences.shape)[:, None, None], len(self.special.forced_prefix)
        places, after = jnp.arange(terms.shape[2]), jnp.roll(terms, -1, axis=2)
        starts = (places == 0) | (jnp.roll(terms, 1, axis=2) < 0)
        term = lax.cummax(jnp.where(starts, places, 0), axis=2)  # Each is known by its first place.

        def reachable(depth: Array, done: Array) -> Array:
            """The depth that each place would have if its token came next, or 0."""
            before = jnp.roll(depth, 1, axis=2)
            return jnp.where(done | (terms < 0), 0, jnp.where(starts, 1, (before + 1) * (before > 0)))

        depth = jnp.where((terms == tokens[..., None]) & (now > first), reachable(depth, done), 0)
        ended = jnp.where(after < 0, depth, 0)
        any_ended, last = ended.max(2, keepdims=True) > 0, ended.argmax(2, keepdims=True)
        done |= any_ended & (term == jnp.take_along_axis(term, last, axis=2))
        closes_word = any_ended & (jnp.take_along_axis(after, last, axis=2) == CLOSES_WORD)
        depth = jnp.where(any_ended, 0, depth)

        rows, beams = (jnp.arange(size) for size in tokens.shape)
        each, size, rivals = (rows[:, None, None], beams[:, None]), log_probs.shape[2], self.rivals[sentences][:, None]
        takes = ~done & (rivals >= 0) & (rivals != terms)
        both = jnp.logaddexp(log_probs[*each, jnp.maximum(terms, 0)], log_probs[*each, jnp.maximum(rivals, 0)])
        log_probs = log_probs.at[*each, jnp.where(takes, rivals, size)].add(-_RIVAL_COST, mode="drop")
        log_probs = log_probs.at[*each, jnp.where(takes, terms, size)].max(both, mode="drop")
        gains = jnp.zeros_like(log_probs).at[*each, jnp.maximum(terms, 0)]
        owed = (~done & (terms >= 0)).sum(2, keepdims=True)
        change = gains.max(reachable(depth, done)) - depth.max(2, keepdims=True) - jnp.where(now == first, owed, 0)
        barred = (closes_word & self.in_word) | ((owed > 0) & (jnp.arange(size) == self.special.eos))
        return log_probs + pull * change + _BARRED * barred, (_Progress(sentences, depth, done), inner)

    def reorder_cache(self, state: Any, parents: Array) -> Any:
        sentences, *own = state[0]
        taken = (jnp.take_along_axis(array, parents[..., None], axis=1) for array in own)
        return _Progress(sentences, *taken), self.inner.reorder_cache(state[1], parents)
