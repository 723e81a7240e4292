"""The one search loop: beam search over fixed shapes, as `init`, `insert` and `step`. A beam of 1 is greedy search."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.records import SpecialIds
from nmt_jax.search.scorer import LogProbs, Scorer

_BLOCK_SIZES = range(64, 15, -1)  # A size that divides the vocabulary spares a padded copy of all its scores.
_PREFILL_BATCH_SIZE = 4  # In continuous batching. The encoder's products for one sentence are too small to be fast.


class Hypotheses(NamedTuple):
    """Token sequences, best first and padded with EOS. An empty slot has the score -inf."""

    tokens: Int[Array, "batch beams length"]
    scores: Float[Array, "batch beams"]


class SearchState(NamedTuple):
    """A batch of searches in progress. Each row works on one sentence."""

    sentence: Int[Array, " batch"]  # The index of the row's sentence.
    position: Int[Array, " #batch"]  # Rows that began together share one position.
    last_tokens: Int[Array, "batch beams"]
    alive: Hypotheses  # Scored by log-probability.
    finished: Hypotheses  # Scored by log-probability over the length penalty.
    done: Bool[Array, " batch"]  # Whether `finished` is final, so that the row is free.
    scorer_state: Any


class _Progress(NamedTuple):
    """How far continuous batching has come."""

    state: SearchState
    results: Hypotheses  # With a row for each sentence.


@dataclasses.dataclass(frozen=True)
class BeamSearch:
    """Finds the `n_best` outputs for each sentence that `scorer` holds. Every method can be traced by `jax.jit`.

    An output has the forced prefix, which costs nothing, at least `min_tokens` more tokens, and EOS. A row's result
    stops changing as soon as it is done, so the rest of its batch cannot affect it.

    `run` searches all sentences. A caller with a loop of its own uses `init`, `insert` and `step`.
    """

    scorer: Scorer
    limits: Int[Array, " sentences"]  # The most tokens in each output, with EOS. Trailing limits of 0 mark padding.
    special: SpecialIds
    _: dataclasses.KW_ONLY
    max_length: int  # No limit exceeds it.
    beams: int
    n_best: int = 1
    length_penalty: float | Array = 1.0
    length_offset: float = 0.0
    min_tokens: int = 1

    def init(self, rows: int) -> SearchState:
        """Returns a state of `rows` free rows."""
        return self._free_rows(rows, like=jax.eval_shape(self.prefill, jnp.zeros(1, jnp.int32)))

    def prefill(self, sentences: Int[Array, " batch"]) -> SearchState:
        """Returns a state with a row for each of `sentences`, before its first step."""
        shape = sentences.shape[0], self.beams
        empty = Hypotheses(
            jnp.full((*shape, self.max_length), self.special.eos, jnp.int32), jnp.full(shape, -jnp.inf, jnp.float32)
        )
        return SearchState(
            sentence=sentences,
            position=jnp.zeros(1, jnp.int32),
            last_tokens=jnp.full(shape, self.special.bos, jnp.int32),
            alive=empty._replace(scores=empty.scores.at[:, 0].set(0.0)),
            finished=empty,
            done=self.limits[sentences] == 0,
            scorer_state=self.scorer.prefill(sentences, self.beams, self.max_length),
        )

    def insert(self, state: SearchState, row: Int[Array, ""] | int, sentence: Int[Array, ""] | int) -> SearchState:
        """Starts `sentence` in a free row of a state that came from `init`. The other rows are not affected."""
        return _copy_row(self.prefill(jnp.asarray(sentence, jnp.int32)[None]), 0, state, row)

    def step(self, state: SearchState) -> SearchState:
        """Extends every hypothesis by one token."""
        beams, position, length = self.beams, state.position[:, None], state.position + 1
        limits = self.limits[state.sentence]
        log_probs, scorer_state = self.scorer.step(state.scorer_state, state.last_tokens, state.position)
        # At most one candidate of each hypothesis is EOS, so twice the beam leaves a whole beam that goes on.
        totals, parents, tokens = self._candidates(log_probs, state.alive.scores, position, must_end=length >= limits)
        is_eos = tokens == self.special.eos

        # A hypothesis finishes only if its EOS ranks within the beam.
        # This is a mask because XLA would merge a slice into `top_k`, fail to recognise it, and sort every value.
        finishes = is_eos & (jnp.arange(2 * beams) < beams) & ~state.done[:, None]
        new_scores = jnp.where(finishes, self._normalise(totals, position + 1), -jnp.inf)
        scores, best = lax.top_k(jnp.concatenate([state.finished.scores, new_scores], axis=1), beams)
        ended = jnp.concatenate([state.finished.tokens, _gather(state.alive.tokens, parents)], axis=1)
        finished = Hypotheses(_gather(ended, best), scores)

        totals, kept = lax.top_k(jnp.where(is_eos, -jnp.inf, totals), beams)
        parents, tokens = _gather(parents, kept), _gather(tokens, kept)
        is_current = jnp.arange(self.max_length) == position[..., None]
        alive = Hypotheses(jnp.where(is_current, tokens[..., None], _gather(state.alive.tokens, parents)), totals)

        cannot_win = self._normalise(totals[:, 0], limits) <= scores[:, self.n_best - 1]
        behind_a_full_beam = self._normalise(totals[:, 0], length) <= scores[:, -1]
        done = state.done | cannot_win | behind_a_full_beam | (length >= limits)
        if length.shape == done.shape:  # Attention reads a row's KV cache up to its position, so a free row rewinds.
            length = jnp.where(done, 0, length)
        scorer_state = self.scorer.reorder_cache(scorer_state, parents)
        return SearchState(state.sentence, length, tokens, alive, finished, done, scorer_state)

    def run(self, rows: int | None = None) -> Hypotheses:
        """Searches every sentence: all at once, or `rows` at a time with continuous batching."""
        if rows is None:
            start = self.prefill(jnp.arange(self.limits.shape[0]))
            results = lax.while_loop(lambda state: ~state.done.all(), self.step, start).finished
        else:
            results = self._run_continuously(rows)
        return Hypotheses(results.tokens[:, : self.n_best], results.scores[:, : self.n_best])

    def _free_rows(self, rows: int, like: SearchState) -> SearchState:
        state = _zeros(rows, like)
        return state._replace(sentence=jnp.full(rows, len(self.limits), jnp.int32), done=jnp.ones(rows, bool))

    def _run_continuously(self, rows: int) -> Hypotheses:
        """Refills each row when it is done. Waiting for a batch's longest output would be a third of all the work."""
        count, group_size = (self.limits > 0).sum(), min(rows, _PREFILL_BATCH_SIZE)
        prefill = jax.jit(self.prefill)  # So that it is traced once, for its shapes and for its use.

        def step_and_record(progress: _Progress) -> _Progress:
            state = self.step(progress.state)
            results = jax.tree.map(
                lambda table, by_row: table.at[state.sentence].set(by_row, mode="drop"),
                progress.results,
                state.finished,
            )
            return _Progress(state, results)

        def run_group(group: Array, progress: _Progress) -> _Progress:
            first = group * group_size
            waiting = prefill(first + jnp.arange(group_size))

            def admit(sentence: Array, progress: _Progress) -> _Progress:
                """Steps until a row is free for `sentence`. Index `count` is a sentinel, which drains all rows."""
                needed = jnp.where(sentence < count, 1, rows)
                state, results = lax.while_loop(lambda now: now.state.done.sum() < needed, step_and_record, progress)
                return _Progress(_copy_row(waiting, sentence - first, state, state.done.argmax()), results)

            return lax.fori_loop(first, jnp.minimum(first + group_size, count + 1), admit, progress)

        state = self._free_rows(rows, like=prefill.eval_shape(jnp.arange(group_size)))
        results = _zeros(len(self.limits), like=state.finished)
        start = _Progress(state, results._replace(scores=results.scores - jnp.inf))
        return lax.fori_loop(0, count // group_size + 1, run_group, start).results

    def _normalise(self, log_probs: Array, lengths: Array) -> Array:
        """Divides log-probabilities by the length penalty."""
        offset = self.length_offset
        return log_probs / ((offset + lengths.astype(jnp.float32)) / (offset + 1)) ** self.length_penalty

    def _candidates(
        self,
        log_probs: LogProbs,
        scores: Float[Array, "batch beams"],
        position: Int[Array, "#batch 1"],
        must_end: Bool[Array, " batch"],
    ) -> tuple[Array, Array, Array]:
        """Returns the totals, parents and tokens of the best `2 * beams` continuations that are allowed."""
        special, (rows, beams) = self.special, scores.shape
        forced_length = len(special.forced_prefix)
        totals, parents, tokens = _top_blocks(log_probs, scores, 2 * beams, maskable=(special.eos, *special.suppressed))
        masked = (tokens[..., None] == jnp.array(special.suppressed, int)).any(-1)
        masked |= (tokens == special.eos) & (position < forced_length + self.min_tokens)

        # A token of the forced prefix, or EOS at the limit, is a hypothesis's only candidate.
        in_prefix = position < forced_length
        is_forced = in_prefix | must_end[:, None]
        forced_token = jnp.array([*special.forced_prefix, special.eos])[jnp.minimum(position, forced_length)]
        forced_totals = scores + jnp.where(in_prefix, 0, log_probs[..., special.eos])
        totals = jnp.hstack(
            [jnp.where(masked | is_forced, -jnp.inf, totals), jnp.where(is_forced, forced_totals, -jnp.inf)]
        )
        parents = jnp.hstack([parents, jnp.broadcast_to(jnp.arange(beams), (rows, beams))])

        totals, chosen = lax.top_k(totals, 2 * beams)
        tokens = jnp.where(is_forced, forced_token, _gather(tokens, jnp.minimum(chosen, tokens.shape[1] - 1)))
        return totals, _gather(parents, chosen), tokens


def _top_blocks(
    log_probs: LogProbs, scores: Float[Array, "batch beams"], k: int, maskable: Sequence[int]
) -> tuple[Array, Array, Array]:
    """Returns the totals, parents and tokens of a set of continuations that includes the k best.

    Those lie in the k blocks of the vocabulary with the highest maxima, and a maximum is far cheaper than a ranking.
    The set still has the k best after the caller masks any of the tokens in `maskable`.
    """
    rows, beams, vocab = log_probs.shape
    size = next((size for size in _BLOCK_SIZES if vocab % size == 0), _BLOCK_SIZES[0])
    count = -(-vocab // size)
    log_probs = log_probs.transpose(2, 0, 1)  # The layout in which `ModelScorer` computes them.
    padded = jnp.pad(log_probs, ((0, count * size - vocab), (0, 0), (0, 0)), constant_values=-jnp.inf)
    maxima = padded.reshape(count, size, rows, beams).max(1).transpose(1, 2, 0) + scores[..., None]
    # A block's maximum may be a maskable token's, so each hypothesis gets a spare for each block that has one.
    k = min(k + beams * len({token // size for token in maskable}), beams * count)
    parents, blocks = jnp.divmod(lax.top_k(maxima.reshape(rows, beams * count), k)[1], count)
    parents = parents.repeat(size, 1)
    tokens = (blocks[..., None] * size + jnp.arange(size)).reshape(rows, k * size)
    clipped = jnp.minimum(tokens, vocab - 1)
    totals = log_probs[clipped, jnp.arange(rows)[:, None], parents] + _gather(scores, parents)
    return jnp.where(tokens < vocab, totals, -jnp.inf), parents, clipped


def _gather(values: Array, indices: Int[Array, "batch count"]) -> Array:
    """Returns values[b, indices[b, i]] for each b and i."""
    return jnp.take_along_axis(values, indices.reshape(indices.shape + (1,) * (values.ndim - 2)), axis=1)


def _copy_row(source: SearchState, source_row: Array | int, state: SearchState, row: Array | int) -> SearchState:
    """Returns `state` with one row replaced by a row of `source`."""

    def copy(old: Array, new: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(old, lax.dynamic_slice_in_dim(new, source_row, 1), row, 0)

    return jax.tree.map(copy, state, source)


def _zeros(rows: int, like: Any) -> Any:
    """Returns a pytree of zeros with the shapes of `like`, but for the number of rows."""
    return jax.tree.map(lambda leaf: jnp.zeros((rows, *leaf.shape[1:]), leaf.dtype), like)
