"""Ensembles, shortlists, prefixes and blocked repeats, against trying every translation."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from nmt_jax.search.ensemble import Ensemble, Mixing

from nmt_jax.config.schema import DecodeConfig
from nmt_jax.inference.backends import jax_programs
from nmt_jax.search.beam import beam_search
from nmt_jax.search.processors import ForcedPrefix, NoRepeatNgram
from tests.search.test_contract import SPECIAL, Trigrams, log_prob, make_table
from tests.search.test_steering import SOURCES, log_probs, random_model

TABLE = make_table(3, 5)
EVERY = [[*ids, 1] for size in range(1, 6) for ids in itertools.product([2, 3, 4], repeat=size)]


def assert_finds_the_best(scorer, table, allowed=lambda row, ids: True):
    options = {"length": 6, "beams": 243, "n_best": 5, "rows": 2, "length_penalty": 2.0}
    tokens, scores = jax.jit(lambda: beam_search(scorer, jnp.full(3, 6), SPECIAL, **options))()
    for row in range(3):
        ranked = sorted((log_prob(table[row], ids) / len(ids) ** 2, ids) for ids in EVERY if allowed(row, ids))[::-1]
        assert [ids[: ids.index(1) + 1] for ids in tokens[row].tolist()] == [ids for _, ids in ranked[:5]]
        np.testing.assert_allclose(scores[row], [score for score, _ in ranked[:5]], rtol=1e-4)


@pytest.mark.parametrize("geometric", [False, True])
def test_an_ensemble_mixes_its_members(geometric):
    other = np.roll(TABLE, 1, axis=0)
    odds = np.exp(0.75 * TABLE + 0.25 * other) if geometric else 0.75 * np.exp(TABLE) + 0.25 * np.exp(other)
    members = [Trigrams(jnp.asarray(table)) for table in (TABLE, other)]
    assert_finds_the_best(
        Ensemble(members, Mixing((0.75, 0.25), geometric)), np.log(odds / odds.sum(-1, keepdims=True))
    )


def test_a_prefix_is_forced_and_may_close_its_word():
    prefixes, openers = jnp.array([[4, 4, 0], [0, 0, 0], [2, -1, 0]]), jnp.array([[False, True, False, True, False]])
    scorer = ForcedPrefix(Trigrams(jnp.asarray(TABLE)), SPECIAL, prefixes, jnp.array([2, 0, 2]), openers)
    assert_finds_the_best(scorer, TABLE, lambda row, ids: [ids[:2] == [4, 4], True, ids[:2] in ([2, 1], [2, 3])][row])


@pytest.mark.parametrize("size", [1, 2])
def test_no_run_of_tokens_comes_twice(size):
    def allowed(row, ids):
        runs = [tuple(ids[end - size : end]) for end in range(size, len(ids))]
        return all(run not in runs[:at] for at, run in enumerate(runs) if at + size > 3 * (row == 2))

    assert_finds_the_best(NoRepeatNgram(Trigrams(jnp.asarray(TABLE)), size, jnp.array([0, 0, 3])), TABLE, allowed)


@pytest.mark.full
def test_a_shortlist_narrows_an_ensemble_of_two_architectures():
    models, lists = [random_model(output_bias=True), random_model(name="rnn")], [[1, 4, 2], [1, 3], [1, 2, 3]]
    others = {
        jax_programs.SHORTLIST: (np.array([[*own, 0][:3] for own in lists]), np.array([3, 2, 3])),
        "target_prefix": (np.array([[2], [0], [0]]), np.array([1, 0, 0])),
    }
    team, config = jax_programs.ModelEnsemble(models, Mixing((0.5, 0.5))), DecodeConfig(length_ratio=0, length_margin=4)
    options = {"beam": 16, "n_best": 1, "length_penalty": 1.0, "rows": 2, "openers": np.ones(5, bool)}
    tokens, scores = jax.jit(lambda *given: jax_programs.search(team, SPECIAL, config, *given, **options))(
        SOURCES, others
    )
    for row, (own, first) in enumerate(zip(lists, ([2], [], []), strict=True)):
        rests = (ids for size in range(not first, 4) for ids in itertools.product(own[1:], repeat=size))
        every, source = [[*first, *ids, 1] for ids in rests], SOURCES[0][row, : SOURCES[1][row]]
        each = (np.exp(log_probs(model, source, [[*ids, 1, 1, 1][:5] for ids in every])[..., own]) for model in models)
        mixed = np.log(sum(odds / odds.sum(-1, keepdims=True) for odds in each) / 2)
        totals = (
            np.mean([table[at, own.index(token)] for at, token in enumerate(ids)])
            for table, ids in zip(mixed, every, strict=True)
        )
        score, best = max(zip(totals, every, strict=True))
        assert (scores[row, 0], tokens[row, 0, : len(best)].tolist()) == (pytest.approx(score, abs=1e-4), best)
