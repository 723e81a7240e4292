"""The one search loop. With a beam of 1 it is greedy search."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.records import SpecialIds
from nmt_jax.search.scorer import Scorer

_BLOCKS = range(64, 15, -1)  # A size that divides the vocabulary spares a padded copy of all its scores.


class Hypotheses(NamedTuple):
    """Translations, best first. Each is followed by end tokens; a place that holds none has the score -inf."""

    tokens: Int[Array, "batch beams length"]
    scores: Float[Array, "batch beams"]


class _Search(NamedTuple):
    """Every array has a row for each sentence that is being translated."""

    sentence: Int[Array, " batch"]
    position: Int[Array, " #batch"]  # One serves all rows, if they began together.
    latest: Int[Array, "batch beams"]
    alive: Hypotheses  # Scored by log-probability.
    finished: Hypotheses  # Scored by log-probability over length ** penalty.
    done: Bool[Array, " batch"]
    state: Any


def beam_search(
    scorer: Scorer,
    all_limits: Int[Array, " sentences"],
    special: SpecialIds,
    *,
    length: int,
    beams: int,
    rows: int | None = None,
    n_best: int = 1,
    length_penalty: float | Array = 1.0,
    length_offset: float = 0.0,
    shortest: int = 1,
) -> Hypotheses:
    """Finds the `n_best` translations of each sentence.

    A translation has the forced tokens, which cost nothing, at least `shortest` more, and its end token. In all it has
    at most its sentence's entry of `all_limits`, none of which exceeds `length`. Limits of 0, at the end, mark padding.
    A sentence stops changing as soon as it is done, so that the rest of its batch cannot affect it.

    With `rows`, only that many are translated at a time, and the next takes the row of one that is done.
    """

    def normalised(log_probs: Array, tokens: Array) -> Array:
        return log_probs / ((length_offset + tokens.astype(jnp.float32)) / (length_offset + 1)) ** length_penalty

    def begin(sentences: Int[Array, " batch"]) -> _Search:
        shape = sentences.shape[0], beams
        nothing = Hypotheses(jnp.full((*shape, length), special.eos, jnp.int32), jnp.full(shape, -jnp.inf, jnp.float32))
        return _Search(
            sentence=sentences,
            position=jnp.zeros(1, jnp.int32),
            latest=jnp.full(shape, special.bos, jnp.int32),
            alive=nothing._replace(scores=nothing.scores.at[:, 0].set(0.0)),
            finished=nothing,
            done=all_limits[sentences] == 0,
            state=scorer.prefill(sentences, beams, length),
        )

    def advance(search: _Search) -> _Search:
        position, size, limits = search.position[:, None], search.position + 1, all_limits[search.sentence]
        log_probs, state = scorer.step(search.state, search.latest, search.position)
        # At most one candidate a beam ends here, so twice the beam leaves a whole beam that goes on.
        totals, parents, tokens = _candidates(
            log_probs, search.alive.scores, special, position, size >= limits, shortest
        )
        ends = tokens == special.eos

        # A hypothesis finishes only if its end token earns it a place in the beam.
        # This is a mask because XLA would merge a slice into `top_k`, fail to recognise it, and sort every value.
        finishes = ends & (jnp.arange(2 * beams) < beams) & ~search.done[:, None]
        final = jnp.where(finishes, normalised(totals, position + 1), -jnp.inf)
        scores, best = lax.top_k(jnp.concatenate([search.finished.scores, final], axis=1), beams)
        ended = jnp.concatenate([search.finished.tokens, _take(search.alive.tokens, parents)], axis=1)
        finished = Hypotheses(_take(ended, best), scores)

        totals, kept = lax.top_k(jnp.where(ends, -jnp.inf, totals), beams)
        parents, tokens = _take(parents, kept), _take(tokens, kept)
        is_new = jnp.arange(length) == position[..., None]
        alive = Hypotheses(jnp.where(is_new, tokens[..., None], _take(search.alive.tokens, parents)), totals)

        cannot_win = normalised(totals[:, 0], limits) <= scores[:, n_best - 1]
        behind_a_full_beam = normalised(totals[:, 0], size) <= scores[:, -1]
        done = search.done | cannot_win | behind_a_full_beam | (size >= limits)
        return _Search(search.sentence, size, tokens, alive, finished, done, scorer.reorder_cache(state, parents))

    if rows is None:
        start = begin(jnp.arange(all_limits.shape[0]))
        found = lax.while_loop(lambda search: ~search.done.all(), advance, start).finished
    else:
        found = _in_turn(begin, advance, all_limits, rows)
    return Hypotheses(found.tokens[:, :n_best], found.scores[:, :n_best])


def _in_turn(
    begin: Callable[[Array], _Search], advance: Callable[[_Search], _Search], limits: Array, rows: int
) -> Hypotheses:
    """No row waits for the longest translation of a batch, which would take a third of all the work."""
    count, one = (limits > 0).sum(), jax.eval_shape(begin, jnp.zeros(1, jnp.int32))

    def admit(carried: tuple[_Search, Array]) -> tuple[_Search, Array]:
        search, begun = carried
        row = search.done.argmax()
        place = functools.partial(lax.dynamic_update_slice_in_dim, start_index=row, axis=0)
        return jax.tree.map(place, search, begin(begun[None])), begun + 1

    def step(carried: tuple[_Search, Array, Hypotheses]) -> tuple[_Search, Array, Hypotheses]:
        search, begun = lax.while_loop(lambda now: now[0].done.any() & (now[1] < count), admit, carried[:2])
        search = advance(search)
        found = jax.tree.map(
            lambda all, own: all.at[search.sentence].set(own, mode="drop"), carried[2], search.finished
        )
        return search._replace(position=jnp.where(search.done, 0, search.position)), begun, found

    def zeros(count: int, like: Any) -> Any:
        return jax.tree.map(lambda x: jnp.zeros((count, *x.shape[1:]), x.dtype), like)

    idle = zeros(rows, one)._replace(sentence=jnp.full(rows, len(limits), jnp.int32), done=jnp.ones(rows, bool))
    found = zeros(len(limits), one.finished)
    start = idle, jnp.int32(0), found._replace(scores=found.scores - jnp.inf)
    return lax.while_loop(lambda now: ~now[0].done.all() | (now[1] < count), step, start)[2]


def _candidates(
    log_probs: Float[Array, "batch beams vocab"],
    scores: Float[Array, "batch beams"],
    special: SpecialIds,
    position: Int[Array, "#batch 1"],
    must_end: Bool[Array, " batch"],
    shortest: int,
) -> tuple[Array, Array, Array]:
    """The totals, parents and tokens of the best continuations that are allowed, two for each beam."""
    rows, beams = scores.shape
    # Each hypothesis may favour its end and every token that is barred.
    totals, parents, tokens = _shortlist(log_probs, scores, beams * (3 + len(special.suppressed)))
    barred = (tokens[..., None] == jnp.array(special.suppressed, int)).any(-1)
    barred |= (tokens == special.eos) & (position < len(special.forced_prefix) + shortest)

    # A forced token, or the end at the limit, is a hypothesis's only candidate.
    is_forced = position < len(special.forced_prefix)
    dictated = is_forced | must_end[:, None]
    only = jnp.array([*special.forced_prefix, special.eos])[jnp.minimum(position, len(special.forced_prefix))]
    with_only = scores + jnp.where(is_forced, 0, log_probs[..., special.eos])
    totals = jnp.hstack([jnp.where(barred | dictated, -jnp.inf, totals), jnp.where(dictated, with_only, -jnp.inf)])
    parents = jnp.hstack([parents, jnp.broadcast_to(jnp.arange(beams), (rows, beams))])

    totals, chosen = lax.top_k(totals, 2 * beams)
    tokens = jnp.where(dictated, only, _take(tokens, jnp.minimum(chosen, tokens.shape[1] - 1)))
    return totals, _take(parents, chosen), tokens


def _shortlist(
    log_probs: Float[Array, "batch beams vocab"], scores: Float[Array, "batch beams"], k: int
) -> tuple[Array, Array, Array]:
    """The totals, parents and tokens of some continuations, among which are the k best.

    Those lie in the k blocks with the best maxima, and a maximum is far cheaper than a ranking.
    """
    rows, beams, vocab = log_probs.shape
    size = next((size for size in _BLOCKS if vocab % size == 0), _BLOCKS[0])
    count = -(-vocab // size)
    log_probs = log_probs.transpose(2, 0, 1)  # As `ModelScorer` has them.
    padded = jnp.pad(log_probs, ((0, count * size - vocab), (0, 0), (0, 0)), constant_values=-jnp.inf)
    maxima = padded.reshape(count, size, rows, beams).max(1).transpose(1, 2, 0) + scores[..., None]
    k = min(k, beams * count)
    parents, blocks = jnp.divmod(lax.top_k(maxima.reshape(rows, beams * count), k)[1], count)
    parents, tokens = parents.repeat(size, 1), (blocks[..., None] * size + jnp.arange(size)).reshape(rows, k * size)
    inside = jnp.minimum(tokens, vocab - 1)
    totals = log_probs[inside, jnp.arange(rows)[:, None], parents] + _take(scores, parents)
    return jnp.where(tokens < vocab, totals, -jnp.inf), parents, inside


def _take(values: Array, indices: Int[Array, "batch count"]) -> Array:
    """values[b, indices[b, i]] for each b and i."""
    return jnp.take_along_axis(values, indices.reshape(indices.shape + (1,) * (values.ndim - 2)), axis=1)
