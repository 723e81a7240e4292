"""The one search loop. With a beam of 1 it is greedy search."""

from typing import Any, NamedTuple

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
    position: Int[Array, ""]
    latest: Int[Array, "batch beams"]
    alive: Hypotheses  # Scored by log-probability.
    finished: Hypotheses  # Scored by log-probability over length ** penalty.
    done: Bool[Array, " batch"]
    state: Any


def beam_search(
    scorer: Scorer,
    limits: Int[Array, " batch"],
    special: SpecialIds,
    *,
    length: int,
    beams: int,
    n_best: int = 1,
    length_penalty: float | Array = 1.0,
    length_offset: float = 0.0,
) -> Hypotheses:
    """Finds the `n_best` translations of each sentence.

    A translation has the forced tokens, which cost nothing, at least one more, and its end token. In all it has at most
    its sentence's entry of `limits`, none of which exceeds `length`. A limit of 0 marks a row of padding. A sentence
    stops changing as soon as it is done, so that the rest of its batch cannot affect it.
    """
    rows = limits.shape[0]

    def normalised(log_probs: Array, tokens: Array) -> Array:
        return log_probs / ((length_offset + tokens.astype(jnp.float32)) / (length_offset + 1)) ** length_penalty

    def advance(search: _Search) -> _Search:
        position, size = search.position, search.position + 1
        log_probs, state = scorer.step(search.state, search.latest, position)
        # Twice the beam is needed, and each hypothesis may favour its end and every token that is barred.
        totals, parents, tokens = _shortlist(log_probs, search.alive.scores, beams * (3 + len(special.never)))
        barred = (tokens[..., None] == jnp.array(special.never, int)).any(-1)
        barred |= (tokens == special.end) & (position <= len(special.forced))

        # A forced token, or the end at the limit, is a hypothesis's only candidate.
        is_forced = position < len(special.forced)
        dictated = (is_forced | (size >= limits))[:, None]
        only = jnp.array([*special.forced, special.end])[jnp.minimum(position, len(special.forced))]
        with_only = search.alive.scores + jnp.where(is_forced, 0, log_probs[..., special.end])
        totals = jnp.hstack([jnp.where(barred | dictated, -jnp.inf, totals), jnp.where(dictated, with_only, -jnp.inf)])
        parents = jnp.hstack([parents, jnp.broadcast_to(jnp.arange(beams), (rows, beams))])

        # At most one candidate a beam ends here, so twice the beam leaves a whole beam that goes on.
        totals, chosen = lax.top_k(totals, 2 * beams)
        parents = _take(parents, chosen)
        tokens = jnp.where(dictated, only, _take(tokens, jnp.minimum(chosen, tokens.shape[1] - 1)))
        ends = tokens == special.end

        # A hypothesis finishes only if its end token earns it a place in the beam.
        # This is a mask because XLA would merge a slice into `top_k`, fail to recognise it, and sort every value.
        finishes = ends & (jnp.arange(2 * beams) < beams) & ~search.done[:, None]
        ended = Hypotheses(_take(search.alive.tokens, parents), jnp.where(finishes, normalised(totals, size), -jnp.inf))
        scores, best = lax.top_k(jnp.concatenate([search.finished.scores, ended.scores], axis=1), beams)
        finished = Hypotheses(_take(jnp.concatenate([search.finished.tokens, ended.tokens], axis=1), best), scores)

        totals, kept = lax.top_k(jnp.where(ends, -jnp.inf, totals), beams)
        parents, tokens = _take(parents, kept), _take(tokens, kept)
        grown = jnp.where(jnp.arange(length) == position, tokens[..., None], _take(search.alive.tokens, parents))

        cannot_win = normalised(totals[:, 0], limits) <= scores[:, n_best - 1]
        behind_a_full_beam = normalised(totals[:, 0], size) <= scores[:, -1]
        done = search.done | cannot_win | behind_a_full_beam
        return _Search(size, tokens, Hypotheses(grown, totals), finished, done, scorer.follow(state, parents))

    nothing = Hypotheses(
        jnp.full((rows, beams, length), special.end, jnp.int32), jnp.full((rows, beams), -jnp.inf, jnp.float32)
    )
    start = _Search(
        position=jnp.int32(0),
        latest=jnp.full((rows, beams), special.start, jnp.int32),
        alive=nothing._replace(scores=nothing.scores.at[:, 0].set(0.0)),
        finished=nothing,
        done=limits == 0,
        state=scorer.start(beams, length),
    )
    end = lax.while_loop(lambda search: ~search.done.all() & (search.position < length), advance, start)
    return Hypotheses(end.finished.tokens[:, :n_best], end.finished.scores[:, :n_best])


def _shortlist(
    log_probs: Float[Array, "batch beams vocab"], scores: Float[Array, "batch beams"], k: int
) -> tuple[Array, Array, Array]:
    """The totals, parents and tokens of some continuations, among which are the k best.

    Those lie in the k blocks with the best maxima, and a maximum is far cheaper than a ranking.
    """
    rows, beams, vocab = log_probs.shape
    size = next((size for size in _BLOCKS if vocab % size == 0), _BLOCKS[0])
    count = -(-vocab // size)
    padded = jnp.pad(log_probs, ((0, 0), (0, 0), (0, count * size - vocab)), constant_values=-jnp.inf)
    maxima = padded.reshape(rows, beams, count, size).max(-1) + scores[..., None]
    k = min(k, beams * count)
    parents, blocks = jnp.divmod(lax.top_k(maxima.reshape(rows, beams * count), k)[1], count)
    parents, tokens = parents.repeat(size, 1), (blocks[..., None] * size + jnp.arange(size)).reshape(rows, k * size)
    inside = jnp.minimum(tokens, vocab - 1)
    totals = log_probs[jnp.arange(rows)[:, None], parents, inside] + _take(scores, parents)
    return jnp.where(tokens < vocab, totals, -jnp.inf), parents, inside


def _take(values: Array, indices: Int[Array, "batch count"]) -> Array:
    """values[b, indices[b, i]] for each b and i."""
    return jnp.take_along_axis(values, indices.reshape(indices.shape + (1,) * (values.ndim - 2)), axis=1)
