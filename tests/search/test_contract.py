"""A wide beam finds what trying every translation finds."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nmt_jax.records import SpecialIds
from nmt_jax.search.beam import beam_search

SPECIAL = SpecialIds(bos=1, eos=1, suppressed=(0,))


@dataclasses.dataclass
class Trigrams:
    """A scorer whose state is the token before the latest."""

    table: jax.Array  # [sentence, token before, latest token, next token], with tokens taken modulo the axis.

    def prefill(self, sentences, beams, length):
        return sentences, jnp.ones((len(sentences), beams), jnp.int32)

    def step(self, state, tokens, position):
        (sentences, before), size = state, self.table.shape[1]
        return self.table[sentences[:, None], before % size, tokens % size], (sentences, tokens)

    def reorder_cache(self, state, parents):
        return state[0], jnp.take_along_axis(state[1], parents, axis=1)


def make_table(sentences, vocab):
    return np.asarray(jax.nn.log_softmax(np.random.default_rng(0).normal(0, 2, (sentences, 5, 5, vocab))))


def log_prob(table, ids):
    padded = [1, 1, *ids]
    return sum(table[padded[i] % 5, padded[i + 1] % 5, token] for i, token in enumerate(ids))


def search(table, limits, special=SPECIAL, **options):
    run = jax.jit(lambda table, limits: beam_search(Trigrams(table), limits, special, length=6, **options))
    tokens, scores = run(table, np.array(limits))
    return [[ids[: ids.index(1) + 1] for ids in row] for row in tokens.tolist()], np.asarray(scores)


@pytest.mark.parametrize(("penalty", "offset", "rows"), [(0.0, 0, None), (0.6, 5, 4), (1.5, 0, None), (1.5, 0, 1)])
def test_equals_exhaustive_search(penalty, offset, rows):
    limits = [5, 4, 3, 5, 2, 5]
    table = make_table(len(limits), 5)
    found, scores = search(table, limits, beams=128, rows=rows, n_best=3, length_penalty=penalty, length_offset=offset)
    for row, limit in enumerate(limits):
        every = [[*ids, 1] for size in range(1, limit) for ids in itertools.product([2, 3, 4], repeat=size)]
        scored = ((log_prob(table[row], ids) / ((offset + len(ids)) / (offset + 1)) ** penalty, ids) for ids in every)
        ranked = sorted(scored, reverse=True)[:3]
        assert found[row] == [ids for _, ids in ranked]
        np.testing.assert_allclose(scores[row], [score for score, _ in ranked], rtol=1e-5)


def test_forced_tokens_come_first_and_cost_nothing():
    table = make_table(1, 5)
    (found,), (scores,) = search(table, [5], SPECIAL._replace(forced_prefix=(3,)), beams=64, length_penalty=0.0)
    every = [[3, *ids, 1] for size in range(1, 4) for ids in itertools.product([2, 3, 4], repeat=size)]
    assert found == [max(every, key=lambda ids: log_prob(table[0], ids))]
    assert scores[0] == pytest.approx(log_prob(table[0], found[0]) - log_prob(table[0], [3]))


@pytest.mark.parametrize("vocab", [5, 1013])
def test_a_beam_of_one_is_greedy(vocab):
    table = make_table(8, vocab)
    found, _ = search(table, [6] * 8, beams=1)
    for row in range(8):
        ids = [1, 1]
        while len(ids) == 2 or ids[-1] != 1:
            first = 2 if len(ids) == 2 else 1
            ids.append(1 if len(ids) == 7 else first + int(table[row, ids[-2] % 5, ids[-1] % 5, first:].argmax()))
        assert found[row] == [ids[2:]]


def test_ranking_by_blocks_finds_the_best_of_a_large_vocabulary():
    table = make_table(4, 1013).copy()
    table[..., 1] = -50  # Each translation is one token and the end.
    found, _ = search(table, [2] * 4, beams=4, n_best=4)
    assert found == [[[int(token) + 2, 1] for token in np.argsort(-row[1, 1, 2:])[:4]] for row in table]


def test_barred_tokens_that_lead_their_blocks_hide_no_better_one():
    table, never = make_table(4, 4096).copy(), tuple(range(64, 640, 64))
    table[..., never] = 0
    found, _ = search(table, [2] * 4, SPECIAL._replace(suppressed=(0, *never)), beams=1)
    table[..., (0, 1, *never)] = -np.inf
    assert found == [[[row[1, 1].argmax(), 1]] for row in table]


def test_a_sentence_does_not_depend_on_its_batch():
    table = make_table(6, 5)
    together, _ = search(table, [3, 6, 0, 6, 6, 6], beams=2)
    assert together[:1] == search(table[:1], [3], beams=2)[0]
