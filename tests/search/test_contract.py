"""What every scorer promises: a wide beam finds what trying every output finds, alone or in a continuous batch.

Each `Scorer` in `nmt_jax.search` joins by itself. It is built from its fields, with the values of `example_fields`.
"""

import dataclasses
import importlib
import inspect
import pkgutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nmt_jax import search
from nmt_jax.search.beam import BeamSearch
from nmt_jax.search.constraints import TermTable
from nmt_jax.search.scorer import Mixture, Scorer
from tests.search.toys import SPECIAL, Trigrams, all_outputs, batch_of, make_table, random_model, until_eos

LIMIT, BEAMS = 4, 40  # The beam holds all 39 outputs.
SENTENCES = 3
MODULES = [importlib.import_module(f"{search.__name__}.{info.name}") for info in pkgutil.iter_modules(search.__path__)]
SCORERS = {
    name: scorer_class
    for module in MODULES
    for name, scorer_class in inspect.getmembers(module, inspect.isclass)
    if issubclass(scorer_class, Scorer) and not inspect.isabstract(scorer_class) and not name.startswith("_")
}


@pytest.fixture(scope="module")
def example_fields():
    table, lengths = make_table(SENTENCES, 5), jnp.array([2, 0, 1])
    tokens, last = jnp.array([[2, 3], [0, 0], [4, 0]]), jnp.array([[False, True], [False, False], [True, False]])
    return {
        "inner": Trigrams(table),
        "special": SPECIAL._replace(other_eos=(4,)),
        "model": random_model(),
        "batch": batch_of(source=[[2, 3, 1], [4, 4, 1], [3, 2, 1]]),
        "shortlists": jnp.array([[0, 1, 4, 2, 3], [0, 1, 3, 2, 0], [0, 1, 2, 3, 4]]),
        "sizes": jnp.array([5, 4, 5]),
        "members": [Trigrams(table), Trigrams(table[::-1])],
        "mixture": Mixture((0.75, 0.25)),
        "terms": TermTable(tokens, last, last, jnp.array([[4, -1], [-1, -1], [-1, -1]]), lengths, jnp.full(3, 2.0)),
        "continues_word": jnp.arange(5) == 3,
        "prompts": tokens,
        "prefixes": tokens,
        "lengths": lengths,
        "prefix_lengths": lengths,
        "ends_word": jnp.array([False, False, True]),
        "may_follow_word": jnp.array([[False, True, True, False, True]]),
        "counts": jnp.array([1, 3, 2]),
        "seeds": jnp.array([[0, 1], [0, 2], [7, 2]]),
        "limits": jnp.full(SENTENCES, LIMIT),
        "min_tokens": 1,
        "temperature": 2.0,
        "top_k": 3,
        "top_p": 0.9,
        "size": 2,
    }


def score_every_output(scorer, outputs):
    """Returns [sentence, output] log-probabilities. Each output is forced in a row of its own, so none is reordered."""
    targets = jnp.tile(jnp.array([ids + [0] * (LIMIT - len(ids)) for ids in outputs]), (SENTENCES, 1))
    previous = jnp.hstack([jnp.ones_like(targets[:, :1]), targets[:, :-1]])

    def step(state, position):
        log_probs, state = scorer.step(state, previous[:, position, None], position[None])
        chosen = jnp.take_along_axis(log_probs[:, 0], targets[:, position, None], axis=1)[:, 0]
        return state, jnp.where(targets[:, position] > 0, chosen, 0)

    state = scorer.prefill(jnp.arange(SENTENCES).repeat(len(outputs)), 1, LIMIT)
    return jax.lax.scan(step, state, jnp.arange(LIMIT))[1].sum(0).reshape(SENTENCES, -1)


@pytest.mark.parametrize("name", SCORERS)
def test_beam_search_equals_exhaustive_search(name, example_fields):
    fields = [field.name for field in dataclasses.fields(SCORERS[name]) if field.init]
    assert set(fields) <= example_fields.keys(), f"Give example_fields a value for each field of {name}."
    scorer, outputs = SCORERS[name](**{field: example_fields[field] for field in fields}), all_outputs(LIMIT)
    beam_search = BeamSearch(
        scorer, jnp.full(SENTENCES, LIMIT), SPECIAL, max_length=LIMIT, beams=BEAMS, n_best=BEAMS, length_penalty=0.0
    )
    all_totals, (tokens, scores) = jax.device_get(
        jax.jit(lambda: (score_every_output(scorer, outputs), beam_search.run(rows=2)))()
    )
    for sentence, totals in enumerate(all_totals):
        expected = {tuple(ids): total for ids, total in zip(outputs, totals, strict=True) if total > -np.inf}
        hypotheses = zip(tokens[sentence].tolist(), scores[sentence], strict=True)
        searched = {tuple(until_eos(ids)): score for ids, score in hypotheses if score > -np.inf}
        assert expected
        assert searched == pytest.approx(expected, rel=1e-5, abs=1e-4)
        assert list(searched.values()) == sorted(searched.values(), reverse=True)
