"""Scorers that wrap another, to steer the search. Their arrays have a row for each sentence."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.records import SpecialIds
from nmt_jax.search.scorer import Scorer

LogProbs = Float[Array, "batch beams vocab"]


@dataclasses.dataclass(frozen=True)
class _Wrapper:
    inner: Scorer
    special: SpecialIds

    def prefill(self, sentences: Array, beams: int, length: int) -> Any:
        return sentences, self.inner.prefill(sentences, beams, length)

    def step(self, state: Any, tokens: Array, position: Array) -> tuple[Array, Any]:
        log_probs, inner = self.inner.step(state[1], tokens, position)
        return self.steer(log_probs, state[0], jnp.broadcast_to(position, state[0].shape)), (state[0], inner)

    def reorder_cache(self, state: Any, parents: Array) -> Any:
        return state[0], self.inner.reorder_cache(state[1], parents)

    def steer(self, log_probs: LogProbs, sentences: Array, position: Int[Array, " batch"]) -> LogProbs:
        return log_probs

    def among_allowed(self, log_probs: LogProbs, may_end: Array) -> LogProbs:
        ids = jnp.arange(log_probs.shape[-1])
        barred = jnp.isin(ids, jnp.array(self.special.suppressed, int)) | (
            (ids == self.special.eos) & ~may_end[:, None]
        )
        return jnp.where(barred[:, None], -jnp.inf, log_probs)


@dataclasses.dataclass(frozen=True)
class PromptPrefill(_Wrapper):
    """The inner scorer reads a prompt first, which search does not see. Taking a step twice must not change it."""

    prompts: Int[Array, "sentences length"]
    lengths: Int[Array, " sentences"]

    def prefill(self, sentences: Array, beams: int, length: int) -> Any:
        def read(at: Array, state: Any) -> Any:
            position = jnp.clip(at, 0, jnp.maximum(self.lengths[sentences] - 1, 0))
            return self.inner.step(state, self._before(sentences, position).repeat(beams, 1), position)[1]

        state = self.inner.prefill(sentences, beams, length + self.prompts.shape[1])
        return sentences, lax.fori_loop(0, self.lengths[sentences].max(), read, state)

    def step(self, state: Any, tokens: Array, position: Array) -> tuple[Array, Any]:
        lengths = self.lengths[state[0]]
        tokens = jnp.where(position[:, None] == 0, self._before(state[0], lengths), tokens)
        return super().step(state, tokens, position + lengths)

    def _before(self, sentences: Array, position: Array) -> Int[Array, "batch 1"]:
        return jnp.where(position > 0, self.prompts[sentences, position - 1], self.special.bos)[:, None]


@dataclasses.dataclass(frozen=True)
class FixedLength(_Wrapper):
    """Each output has exactly its count of tokens, and the probabilities of those that are allowed sum to 1."""

    counts: Int[Array, " sentences"]

    def steer(self, log_probs: LogProbs, sentences: Array, position: Array) -> LogProbs:
        ends = position >= self.counts[sentences]
        only_end = jnp.where(jnp.arange(log_probs.shape[-1]) == self.special.eos, 0, -jnp.inf)
        return jnp.where(ends[:, None, None], only_end, jax.nn.log_softmax(self.among_allowed(log_probs, ends)))


@dataclasses.dataclass(frozen=True)
class Sampler(_Wrapper):
    """Leaves greedy search one token, drawn at random, which keeps the inner scorer's log-probability."""

    seeds: Int[Array, "sentences seeds"]  # A sentence's row and the position are all that its PRNG key comes from.
    limits: Int[Array, " sentences"]  # There, search takes the end token.
    shortest: int  # As search has it.
    temperature: float
    top_k: int  # 0 is all.
    top_p: float

    def steer(self, log_probs: LogProbs, sentences: Array, position: Array) -> LogProbs:
        may_end = position >= len(self.special.forced_prefix) + self.shortest
        logits = self.among_allowed(log_probs, may_end)[:, 0] / self.temperature
        if 0 < self.top_k < logits.shape[-1]:
            logits = jnp.where(logits < lax.top_k(logits, self.top_k)[0].min(-1, keepdims=True), -jnp.inf, logits)
        if self.top_p < 1:
            ranked = jnp.sort(logits, descending=True)
            before = jnp.cumsum(odds := jax.nn.softmax(ranked), axis=-1) - odds
            least = jnp.where(before < self.top_p, ranked, jnp.inf).min(-1, keepdims=True)
            logits = jnp.where(logits < least, -jnp.inf, logits)

        def draw(seeds: Array, position: Array, logits: Array) -> Array:
            key = functools.reduce(jax.random.fold_in, [*seeds[1:], position], jax.random.key(seeds[0]))
            return jax.random.categorical(key, logits)

        drawn = jax.vmap(draw)(self.seeds[sentences], position, logits)
        drawn = jnp.where(position + 1 >= self.limits[sentences], self.special.eos, drawn)
        return jnp.where(jnp.arange(logits.shape[-1]) == drawn[:, None, None], log_probs, -jnp.inf)


@dataclasses.dataclass(frozen=True)
class ForcedPrefix(_Wrapper):
    """Each output begins with its prefix, and pays for it. A negative id there stands for any of `openers`."""

    prefixes: Int[Array, "sentences length"]
    lengths: Int[Array, " sentences"]
    openers: Bool[Array, "#sentences vocab"]

    def steer(self, log_probs: LogProbs, sentences: Array, position: Array) -> LogProbs:
        wanted = self.prefixes.at[sentences, position].get(mode="clip")[:, None]
        openers = self.openers.at[sentences].get(mode="clip")
        allowed = jnp.where(wanted < 0, openers, jnp.arange(log_probs.shape[-1]) == wanted)
        return jnp.where((allowed | (position >= self.lengths[sentences])[:, None])[:, None], log_probs, -jnp.inf)


@dataclasses.dataclass(frozen=True)
class NoRepeatNgram:
    """No run of `size` tokens comes twice in an output, unless it ends among the `given` first tokens."""

    inner: Scorer
    size: int
    given: Int[Array, " sentences"]

    def prefill(self, sentences: Array, beams: int, length: int) -> Any:
        history = jnp.full((sentences.shape[0], beams, length), -1, jnp.int32)
        return self.given[sentences], history, self.inner.prefill(sentences, beams, length)

    def step(self, state: Any, tokens: Array, position: Array) -> tuple[Array, Any]:
        given, history, inner = state
        log_probs, inner = self.inner.step(inner, tokens, position)
        (rows, beams, length), now = history.shape, jnp.broadcast_to(position, given.shape)[:, None, None]
        places = jnp.arange(length)
        history = jnp.where(places == now - 1, tokens[..., None], history)
        repeats = (places >= self.size - 1) & (places < now) & (now >= given[:, None, None])  # Of the token there.
        for back in range(1, self.size):
            repeats &= jnp.roll(history, back, axis=2) == jnp.take_along_axis(history, now - back, axis=2, mode="clip")
        barred = jnp.where(repeats, history, log_probs.shape[-1])
        where = jnp.arange(rows)[:, None, None], jnp.arange(beams)[:, None], barred
        return log_probs.at[where].set(-jnp.inf, mode="drop"), (given, history, inner)

    def reorder_cache(self, state: Any, parents: Array) -> Any:
        return (
            state[0],
            jnp.take_along_axis(state[1], parents[..., None], axis=1),
            self.inner.reorder_cache(state[2], parents),
        )
