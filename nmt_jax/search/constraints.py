"""Lexically constrained search, which makes an output contain given terms."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.records import SpecialIds
from nmt_jax.search.scorer import LogProbs, Scorer

_RIVAL_PENALTY = 5.0  # What a rival token costs while its term is missing.
_MASK_VALUE = -1e4  # Not -inf, so that a search which reaches its limit still has a result.


class TermTable(NamedTuple):
    """Each sentence's terms, end to end. Every array but the last two has a slot for each of their tokens."""

    tokens: Int[Array, "sentences slots"]
    is_last: Bool[Array, "sentences slots"]  # Whether the token ends its term.
    ends_word: Bool[Array, "sentences slots"]  # At a term's last token, whether the word must end there too.
    rivals: Int[Array, "sentences slots"]  # At a term's first token, a token whose probability it takes, or -1.
    lengths: Int[Array, " sentences"]
    penalties: Float[Array, " sentences"]


class _Progress(NamedTuple):
    sentences: Int[Array, " batch"]
    matched: Int[Array, "batch beams slots"]  # How many tokens of the slot's term the hypothesis ends with, up to it.
    written: Bool[Array, "batch beams slots"]  # Whether the slot's whole term has been written.


@dataclasses.dataclass(frozen=True)
class LexicalConstraints(Scorer):
    """Each term token not yet written costs a penalty, and EOS is masked until none is left.

    The penalty is refunded token by token, so it decides only which hypotheses stay in the beam. Rivals aside, a
    finished hypothesis has its true log-probability.
    """

    inner: Scorer
    special: SpecialIds
    terms: TermTable
    continues_word: Bool[Array, " vocab"]  # Whether a token would lengthen the word before it.

    def prefill(self, sentences: Array, beams: int, length: int) -> Any:
        shape = sentences.shape[0], beams, self.terms.tokens.shape[1]
        is_padding = jnp.arange(shape[2]) >= self.terms.lengths[sentences][:, None, None]
        progress = _Progress(sentences, jnp.zeros(shape, jnp.int32), jnp.broadcast_to(is_padding, shape))
        return progress, self.inner.prefill(sentences, beams, length)

    def step(self, state: Any, tokens: Array, position: Array) -> tuple[LogProbs, Any]:
        (sentences, matched, written), inner_state = state
        log_probs, inner_state = self.inner.step(inner_state, tokens, position)
        terms = TermTable(*(column[sentences][:, None] for column in self.terms))
        position, start = jnp.broadcast_to(position, sentences.shape)[:, None, None], len(self.special.forced_prefix)
        slots = jnp.arange(terms.tokens.shape[2])
        is_first = (slots == 0) | jnp.roll(terms.is_last, 1, axis=2)
        term_of = lax.cummax(jnp.where(is_first, slots, 0), axis=2)  # A term is known by its first slot.

        def matched_next(matched: Array, written: Array) -> Array:
            """Returns what `matched` would be in each slot if that slot's token came next."""
            before = jnp.roll(matched, 1, axis=2)
            return jnp.where(written, 0, jnp.where(is_first, 1, jnp.where(before > 0, before + 1, 0)))

        # Account for the last token. If it completes several terms, the longest counts.
        matched = jnp.where((terms.tokens == tokens[..., None]) & (position > start), matched_next(matched, written), 0)
        completed = jnp.where(terms.is_last, matched, 0)
        has_completed, last_slot = completed.max(2, keepdims=True) > 0, completed.argmax(2, keepdims=True)
        written |= has_completed & (term_of == jnp.take_along_axis(term_of, last_slot, axis=2))
        must_end_word = has_completed & jnp.take_along_axis(terms.ends_word, last_slot, axis=2)
        matched = jnp.where(has_completed, 0, matched)

        # A missing term's first token takes the probability of its rival.
        rows, beams, vocab = log_probs.shape
        hypothesis = jnp.arange(rows)[:, None, None], jnp.arange(beams)[:, None]
        has_rival = ~written & (terms.rivals >= 0) & (terms.rivals != terms.tokens)
        rival_log_probs = log_probs[*hypothesis, jnp.maximum(terms.rivals, 0)]
        combined = jnp.logaddexp(log_probs[*hypothesis, terms.tokens], rival_log_probs)
        log_probs = log_probs.at[*hypothesis, jnp.where(has_rival, terms.rivals, vocab)].add(
            -_RIVAL_PENALTY, mode="drop"
        )
        log_probs = log_probs.at[*hypothesis, jnp.where(has_rival, terms.tokens, vocab)].max(combined, mode="drop")

        # The first step charges for all term tokens. Each later one refunds those that it gains, or charges for a
        # partial match that it gives up.
        missing = (~written).sum(2, keepdims=True)
        progress = jnp.zeros_like(log_probs).at[*hypothesis, terms.tokens].max(matched_next(matched, written))
        refund = progress - matched.max(2, keepdims=True) - jnp.where(position == start, missing, 0)
        masked = (must_end_word & self.continues_word) | ((missing > 0) & (jnp.arange(vocab) == self.special.eos))
        log_probs = log_probs + terms.penalties[..., None] * refund + jnp.where(masked, _MASK_VALUE, 0)
        return log_probs, (_Progress(sentences, matched, written), inner_state)

    def reorder_cache(self, state: Any, parents: Array) -> Any:
        (sentences, matched, written), inner_state = state
        matched, written = (jnp.take_along_axis(array, parents[..., None], axis=1) for array in (matched, written))
        return _Progress(sentences, matched, written), self.inner.reorder_cache(inner_state, parents)
