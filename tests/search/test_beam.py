"""The search loop, on a table of trigrams whose best outputs are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nmt_jax.search.beam import BeamSearch
from tests.search.toys import SPECIAL, Trigrams, all_outputs, log_prob, make_table, until_eos


def search(table, limits, special=SPECIAL, rows=None, **options):
    run = jax.jit(lambda table, limits: BeamSearch(Trigrams(table), limits, special, max_length=6, **options).run(rows))
    tokens, scores = run(table, np.array(limits))
    return [list(map(until_eos, row)) for row in tokens.tolist()], np.asarray(scores)


@pytest.mark.parametrize(("penalty", "offset", "rows"), [(0.0, 0, None), (0.6, 5, 4), (1.5, 0, None), (1.5, 0, 1)])
def test_equals_exhaustive_search(penalty, offset, rows):
    limits = [5, 4, 3, 5, 2, 5]
    table = make_table(len(limits), 5)
    best, scores = search(table, limits, beams=128, rows=rows, n_best=3, length_penalty=penalty, length_offset=offset)
    for row, limit in enumerate(limits):
        outputs = all_outputs(limit)
        scored = ((log_prob(table[row], ids) / ((offset + len(ids)) / (offset + 1)) ** penalty, ids) for ids in outputs)
        ranked = sorted(scored, reverse=True)[:3]
        assert best[row] == [ids for _, ids in ranked]
        np.testing.assert_allclose(scores[row], [score for score, _ in ranked], rtol=1e-5)


def test_forced_tokens_come_first_and_cost_nothing():
    table = make_table(1, 5)
    (best,), (scores,) = search(table, [5], SPECIAL._replace(forced_prefix=(3,)), beams=64, length_penalty=0.0)
    outputs = [[3, *ids] for ids in all_outputs(4)]
    assert best == [max(outputs, key=lambda ids: log_prob(table[0], ids))]
    assert scores[0] == pytest.approx(log_prob(table[0], best[0]) - log_prob(table[0], [3]))


@pytest.mark.parametrize("vocab", [5, 1013])
def test_a_beam_of_one_is_greedy(vocab):
    table = make_table(8, vocab)
    best, _ = search(table, [6] * 8, beams=1)
    for row in range(8):
        ids = [1, 1]
        while len(ids) == 2 or ids[-1] != 1:
            first = 2 if len(ids) == 2 else 1
            ids.append(1 if len(ids) == 7 else first + int(table[row, ids[-2] % 5, ids[-1] % 5, first:].argmax()))
        assert best[row] == [ids[2:]]


def test_ranking_by_blocks_finds_the_best_of_a_large_vocabulary():
    table = make_table(4, 1013).copy()
    table[..., 1] = -50  # Each translation is one token and the end.
    best, _ = search(table, [2] * 4, beams=4, n_best=4)
    assert best == [[[int(token) + 2, 1] for token in np.argsort(-row[1, 1, 2:])[:4]] for row in table]


def test_suppressed_tokens_that_lead_their_blocks_hide_no_better_one():
    table, suppressed = make_table(4, 4096).copy(), tuple(range(64, 640, 64))
    table[..., suppressed] = 0
    best, _ = search(table, [2] * 4, SPECIAL._replace(suppressed=(0, *suppressed)), beams=1)
    table[..., (0, 1, *suppressed)] = -np.inf
    assert best == [[[row[1, 1].argmax(), 1]] for row in table]


def test_a_sentence_does_not_depend_on_its_batch():
    table = make_table(6, 5)
    together, _ = search(table, [3, 6, 0, 6, 6, 6], beams=2)
    assert together[:1] == search(table[:1], [3], beams=2)[0]


def test_a_caller_may_insert_sentences_between_steps():
    table, limits = make_table(3, 5), [6, 6, 5]
    beam_search = BeamSearch(Trigrams(table), jnp.array(limits), SPECIAL, max_length=6, beams=2)
    insert, step = jax.jit(beam_search.insert), jax.jit(beam_search.step)
    state, waiting, best = beam_search.init(rows=2), [2, 0, 1], {}
    while waiting or not state.done.all():
        if waiting and state.done.any():  # One at a time, so that the rows are at different positions.
            state = insert(state, state.done.argmax(), waiting.pop())
        state = step(state)
        for row in np.flatnonzero(state.done & (state.sentence < len(limits))):
            best[int(state.sentence[row])] = [until_eos(state.finished.tokens[row, 0].tolist())]
    assert [best[sentence] for sentence in range(3)] == search(table, limits, beams=2)[0]


def test_continuous_batching_finishes_any_count_of_sentences():
    table = make_table(8, 5)
    run = jax.jit(
        lambda limits, rows: BeamSearch(Trigrams(table), limits, SPECIAL, max_length=6, beams=2).run(rows),
        static_argnums=1,
    )
    for count in range(9):  # Sentences are prefilled in groups, and the last may be full, partly full or empty.
        limits = np.array([6, 2, 5, 6, 3, 6, 2, 4]) * (np.arange(8) < count)
        continuous, at_once = run(limits, 5), run(limits, None)
        assert continuous.tokens[:count].tolist() == at_once.tokens[:count].tolist()
        np.testing.assert_allclose(continuous.scores, at_once.scores, rtol=1e-6)
