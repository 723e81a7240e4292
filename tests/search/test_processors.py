"""Ensembles, prefixes, blocked repeats and sampling, against trying every output or against a formula."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nmt_jax.search.beam import BeamSearch
from nmt_jax.search.processors import ForcedPrefix, NoRepeatNgram, Sampler
from nmt_jax.search.scorer import Ensemble, Mixture
from tests.search.toys import SPECIAL, Trigrams, all_outputs, log_prob, make_table, until_eos

TABLE = make_table(3, 5)


def assert_finds_the_best(scorer, table, is_allowed=lambda row, ids: True):
    search = BeamSearch(scorer, jnp.full(3, 6), SPECIAL, max_length=6, beams=243, n_best=5, length_penalty=2.0)
    tokens, scores = jax.jit(lambda: search.run(rows=2))()
    for row in range(3):
        outputs = [ids for ids in all_outputs(6) if is_allowed(row, ids)]
        best = sorted(((log_prob(table[row], ids) / len(ids) ** 2, ids) for ids in outputs), reverse=True)[:5]
        assert list(map(until_eos, tokens[row].tolist())) == [ids for _, ids in best]
        np.testing.assert_allclose(scores[row], [score for score, _ in best], rtol=1e-4)


@pytest.mark.parametrize("log_linear", [False, True])
def test_an_ensemble_mixes_its_members(log_linear):
    second = np.roll(TABLE, 1, axis=0)
    mixed = np.exp(0.75 * TABLE + 0.25 * second) if log_linear else 0.75 * np.exp(TABLE) + 0.25 * np.exp(second)
    ensemble = Ensemble([Trigrams(TABLE), Trigrams(second)], Mixture((0.75, 0.25), log_linear))
    assert_finds_the_best(ensemble, np.log(mixed / mixed.sum(-1, keepdims=True)))


def test_a_prefix_is_forced_and_may_close_its_word():
    prefixes, lengths = jnp.array([[4, 4], [0, 0], [2, 0]]), jnp.array([2, 0, 1])
    ends_word, may_follow_word = jnp.array([False, False, True]), jnp.array([[False, True, False, True, False]])
    scorer = ForcedPrefix(Trigrams(TABLE), SPECIAL, prefixes, lengths, ends_word, may_follow_word)
    assert_finds_the_best(scorer, TABLE, lambda row, ids: [ids[:2] == [4, 4], True, ids[:2] in ([2, 1], [2, 3])][row])


@pytest.mark.parametrize("size", [1, 2])
def test_no_ngram_comes_twice_after_the_prefix(size):
    prefix_lengths = [0, 0, 3]

    def is_allowed(row, ids):
        ngrams = [tuple(ids[end - size : end]) for end in range(size, len(ids))]
        return all(
            ngram not in ngrams[:start] for start, ngram in enumerate(ngrams) if start + size > prefix_lengths[row]
        )

    assert_finds_the_best(NoRepeatNgram(Trigrams(TABLE), size, jnp.array(prefix_lengths)), TABLE, is_allowed)


@pytest.mark.parametrize(("temperature", "top_k", "top_p", "kept"), [(1, 0, 1, 4), (2, 3, 1, 3), (1, 0, 0.6, 2)])
def test_samples_have_the_stated_distribution(temperature, top_k, top_p, kept):
    count, probs = 4000, np.array([0.4, 0.3, 0.2, 0.1])
    table = make_table(count, 6).copy()
    table[:, 1, 1] = np.log([0.25, 0.25, *probs / 2])  # The first two tokens cannot come first.
    seeds, limits = jnp.stack([jnp.zeros(count, int), jnp.arange(count)], 1), jnp.full(count, 2)
    scorer = Sampler(Trigrams(table), SPECIAL, seeds, limits, 1, temperature, top_k, top_p)
    tokens, scores = jax.jit(
        lambda: BeamSearch(scorer, limits, SPECIAL, max_length=2, beams=1, length_penalty=0).run()
    )()
    first, expected = np.asarray(tokens)[:, 0, 0], np.where(np.arange(4) < kept, probs ** (1 / temperature), 0)
    np.testing.assert_allclose(np.bincount(first, minlength=6) / count, [0, 0, *expected / expected.sum()], atol=0.025)
    rows = np.arange(count)
    np.testing.assert_allclose(scores[:, 0], table[rows, 1, 1, first] + table[rows, 1, first % 5, 1], rtol=1e-5)
