"""Logits processors: scorers that wrap another and change its log-probabilities. Their arrays have a row a sentence."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from nmt_jax.records import SpecialIds
from nmt_jax.search.scorer import LogProbs, Scorer


@dataclasses.dataclass(frozen=True)
class _Processor(Scorer):
    """The base of processors that depend only on the sentence and the position."""

    inner: Scorer
    special: SpecialIds

    def process(self, log_probs: LogProbs, sentences: Int[Array, " batch"], position: Int[Array, " batch"]) -> LogProbs:
        return log_probs

    def prefill(self, sentences: Array, beams: int, length: int) -> Any:
        return sentences, self.inner.prefill(sentences, beams, length)

    def step(self, state: Any, tokens: Array, position: Array) -> tuple[LogProbs, Any]:
        sentences, inner_state = state
        log_probs, inner_state = self.inner.step(inner_state, tokens, position)
        return self.process(log_probs, sentences, jnp.broadcast_to(position, sentences.shape)), (sentences, inner_state)

    def reorder_cache(self, state: Any, parents: Array) -> Any:
        sentences, inner_state = state
        return sentences, self.inner.reorder_cache(inner_state, parents)

    def _mask_special(self, log_probs: LogProbs, may_end: Bool[Array, " batch"]) -> LogProbs:
        """Masks the suppressed tokens, and EOS in the rows that may not end."""
        ids = jnp.arange(log_probs.shape[-1])
        is_suppressed = jnp.isin(ids, jnp.array(self.special.suppressed, int))
        masked = is_suppressed | ((ids == self.special.eos) & ~may_end[:, None])
        return jnp.where(masked[:, None], -jnp.inf, log_probs)


@dataclasses.dataclass(frozen=True)
class PromptPrefill(_Processor):
    """Feeds a prompt to the inner scorer during prefill, so that search sees only what follows it.

    Rows with shorter prompts repeat their last step, so repeating a step must not change the inner scorer's state.
    """

    prompts: Int[Array, "sentences length"]
    lengths: Int[Array, " sentences"]

    def prefill(self, sentences: Array, beams: int, length: int) -> Any:
        def read_token(index: Array, state: Any) -> Any:
            position = jnp.clip(index, 0, jnp.maximum(self.lengths[sentences] - 1, 0))
            return self.inner.step(state, self._previous_token(sentences, position).repeat(beams, 1), position)[1]

        state = self.inner.prefill(sentences, beams, length + self.prompts.shape[1])
        return sentences, lax.fori_loop(0, self.lengths[sentences].max(), read_token, state)

    def step(self, state: Any, tokens: Array, position: Array) -> tuple[LogProbs, Any]:
        sentences, _ = state
        lengths = self.lengths[sentences]
        tokens = jnp.where(position[:, None] == 0, self._previous_token(sentences, lengths), tokens)
        return super().step(state, tokens, position + lengths)

    def _previous_token(self, sentences: Array, position: Array) -> Int[Array, "batch 1"]:
        return jnp.where(position > 0, self.prompts[sentences, position - 1], self.special.bos)[:, None]


@dataclasses.dataclass(frozen=True)
class SeveralEos(_Processor):
    """Gives EOS the log-probability of the likeliest token that ends an output, and masks the others."""

    def process(self, log_probs: LogProbs, sentences: Array, position: Array) -> LogProbs:
        ids, others = jnp.arange(log_probs.shape[-1]), jnp.array(self.special.other_eos)
        ending = jnp.maximum(log_probs[..., self.special.eos], log_probs[..., others].max(-1))
        log_probs = jnp.where(jnp.isin(ids, others), -jnp.inf, log_probs)
        return jnp.where(ids == self.special.eos, ending[..., None], log_probs)


@dataclasses.dataclass(frozen=True)
class FixedLength(_Processor):
    """Gives each output exactly its count of tokens, and renormalises over the tokens that are allowed."""

    counts: Int[Array, " sentences"]

    def process(self, log_probs: LogProbs, sentences: Array, position: Array) -> LogProbs:
        ends = position >= self.counts[sentences]
        only_eos = jnp.where(jnp.arange(log_probs.shape[-1]) == self.special.eos, 0, -jnp.inf)
        return jnp.where(ends[:, None, None], only_eos, jax.nn.log_softmax(self._mask_special(log_probs, ends)))


@dataclasses.dataclass(frozen=True)
class Sampler(_Processor):
    """Turns greedy search into sampling: it masks all but one random token, which keeps its log-probability."""

    seeds: Int[Array, "sentences seeds"]  # The PRNG key depends only on a sentence's seeds and the position.
    limits: Int[Array, " sentences"]  # As `BeamSearch` has them.
    min_tokens: int  # Likewise.
    temperature: float
    top_k: int  # 0 keeps all tokens.
    top_p: float

    def process(self, log_probs: LogProbs, sentences: Array, position: Array) -> LogProbs:
        may_end = position >= len(self.special.forced_prefix) + self.min_tokens
        logits = self._mask_special(log_probs, may_end)[:, 0] / self.temperature
        if 0 < self.top_k < logits.shape[-1]:
            logits = jnp.where(logits < lax.top_k(logits, self.top_k)[0].min(-1, keepdims=True), -jnp.inf, logits)
        if self.top_p < 1:
            ranked = jnp.sort(logits, descending=True)
            probs = jax.nn.softmax(ranked)
            mass_before = jnp.cumsum(probs, axis=-1) - probs
            threshold = jnp.where(mass_before < self.top_p, ranked, jnp.inf).min(-1, keepdims=True)
            logits = jnp.where(logits < threshold, -jnp.inf, logits)

        def draw(seeds: Array, position: Array, logits: Array) -> Array:
            key = functools.reduce(jax.random.fold_in, [*seeds[1:], position], jax.random.key(seeds[0]))
            return jax.random.categorical(key, logits)

        drawn = jax.vmap(draw)(self.seeds[sentences], position, logits)
        drawn = jnp.where(position + 1 >= self.limits[sentences], self.special.eos, drawn)
        return jnp.where(jnp.arange(logits.shape[-1]) == drawn[:, None, None], log_probs, -jnp.inf)


@dataclasses.dataclass(frozen=True)
class ForcedPrefix(_Processor):
    """Makes each output begin with its prefix, which counts in the score."""

    prefixes: Int[Array, "sentences length"]
    lengths: Int[Array, " sentences"]
    ends_word: Bool[Array, " sentences"]  # Whether the token after the prefix must be one of `may_follow_word`.
    may_follow_word: Bool[Array, "#sentences vocab"]  # EOS, and the tokens that begin a word.

    def process(self, log_probs: LogProbs, sentences: Array, position: Array) -> LogProbs:
        lengths = self.lengths[sentences]
        next_token = self.prefixes.at[sentences, position].get(mode="clip")[:, None]
        needs_boundary = (position == lengths) & self.ends_word[sentences]
        after_prefix = ~needs_boundary[:, None] | self.may_follow_word.at[sentences].get(mode="clip")
        allowed = jnp.where((position < lengths)[:, None], jnp.arange(log_probs.shape[-1]) == next_token, after_prefix)
        return jnp.where(allowed[:, None], log_probs, -jnp.inf)


@dataclasses.dataclass(frozen=True)
class NoRepeatNgram(Scorer):
    """Masks each token that would repeat an n-gram of the output, except within the output's forced prefix."""

    inner: Scorer
    size: int
    prefix_lengths: Int[Array, " sentences"]

    def prefill(self, sentences: Array, beams: int, length: int) -> Any:
        history = jnp.full((sentences.shape[0], beams, length), -1, jnp.int32)
        return self.prefix_lengths[sentences], history, self.inner.prefill(sentences, beams, length)

    def step(self, state: Any, tokens: Array, position: Array) -> tuple[LogProbs, Any]:
        prefix_lengths, history, inner_state = state
        log_probs, inner_state = self.inner.step(inner_state, tokens, position)
        rows, beams, length = history.shape
        position, earlier = jnp.broadcast_to(position, prefix_lengths.shape)[:, None, None], jnp.arange(length)
        history = jnp.where(earlier == position - 1, tokens[..., None], history)
        # Whether writing the token at each earlier position again would repeat the n-gram that ends there.
        repeats = (earlier >= self.size - 1) & (earlier < position) & (position >= prefix_lengths[:, None, None])
        for back in range(1, self.size):
            recent = jnp.take_along_axis(history, position - back, axis=2, mode="clip")
            repeats &= jnp.roll(history, back, axis=2) == recent
        masked = jnp.where(repeats, history, log_probs.shape[-1])
        indices = jnp.arange(rows)[:, None, None], jnp.arange(beams)[:, None], masked
        return log_probs.at[indices].set(-jnp.inf, mode="drop"), (prefix_lengths, history, inner_state)

    def reorder_cache(self, state: Any, parents: Array) -> Any:
        prefix_lengths, history, inner_state = state
        history = jnp.take_along_axis(history, parents[..., None], axis=1)
        return prefix_lengths, history, self.inner.reorder_cache(inner_state, parents)
