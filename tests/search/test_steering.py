"""Each scorer that steers the search, against trying everything or against a formula."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nmt_jax.config.schema import DecodeConfig, ModelConfig
from nmt_jax.inference.backends import jax_programs
from nmt_jax.models.network import Network
from nmt_jax.records import Stream
from nmt_jax.search.beam import beam_search
from nmt_jax.search.processors import Sampler
from tests.models.test_contract import SIZES
from tests.search.test_contract import SPECIAL, Trigrams, make_table

SOURCES = np.array([[2, 0, 3, 4, 1], [1, 0, 0, 0, 0], [4, 3, 2, 1, 0]]), np.array([5, 1, 4])


def random_model(**options):
    network, rng = Network(ModelConfig(**{**SIZES, **options}), 5, SPECIAL, "float32"), np.random.default_rng(0)
    return network.bind({name: jnp.asarray(rng.normal(0, 0.5, shape), "f4") for name, shape in network.shapes.items()})


def log_probs(model, source, targets):
    """Of each next token, for targets of one length."""

    def stream(rows):
        rows = np.array(rows)
        return Stream(rows, np.ones_like(rows), np.indices(rows.shape)[1])

    batch = {"source": stream([source] * len(targets)), "target": stream(targets)}
    return np.asarray(jax.jit(lambda batch: jax.nn.log_softmax(model.output(model.features(batch))))(batch))


def search(model, config, rows):
    options = {"beam": 27, "n_best": 1, "length_penalty": 0.0, "rows": rows}
    tokens, scores = jax.jit(lambda source: jax_programs.search(model, SPECIAL, config, source, **options))(SOURCES)
    return [ids[: ids.index(1) + 1] for ids in tokens[:, 0].tolist()], scores[:, 0]


@pytest.mark.parametrize(("options", "rows"), [({"encoder_layers": 0}, None), ({"prepend_input": True}, 2)])
def test_a_prompt_is_read_as_the_start_of_the_target(options, rows):
    model = random_model(**options)
    found, scores = search(model, DecodeConfig(length_ratio=0, length_margin=3), rows)
    every = [
        [*ids, 1] for size in range(model.config.prepend_input, 3) for ids in itertools.product([2, 3, 4], repeat=size)
    ]
    for row, (source, length) in enumerate(zip(*SOURCES, strict=True)):
        prompt = source[: length - (not model.config.prepend_input)].tolist()
        table = log_probs(model, source[:length], [[*prompt, *ids, 1, 1][: len(prompt) + 3] for ids in every])[
            :, len(prompt) :
        ]
        best = max(
            (sum(own[at, token] for at, token in enumerate(ids)), ids) for own, ids in zip(table, every, strict=True)
        )
        assert (scores[row], found[row]) == (pytest.approx(best[0], abs=1e-4), best[1])
    targets = np.array([ids + [0] * (5 - len(ids)) for ids in found]), np.array(list(map(len, found)))
    np.testing.assert_allclose(
        jax.jit(lambda *pair: jax_programs.score(model, SPECIAL, *pair))(SOURCES, targets), scores, atol=1e-4
    )


@pytest.mark.parametrize(("writes", "counts"), [("label", (1, 1)), ("tags", (2, 3))])
def test_labels_are_counted_and_the_best_of_all(writes, counts):
    model = random_model(writes=writes)
    found, scores = search(model, DecodeConfig(length_ratio=1, length_margin=2), 2)
    for row, count in zip((0, 2), counts, strict=True):
        every = list(itertools.product([2, 3, 4], repeat=count))
        table = jax.nn.log_softmax(log_probs(model, SOURCES[0][row, : SOURCES[1][row]], every)[..., 2:])
        best = max(
            (sum(own[at, token - 2] for at, token in enumerate(ids)), ids)
            for own, ids in zip(np.asarray(table), every, strict=True)
        )
        assert (scores[row], found[row]) == (pytest.approx(best[0], abs=1e-4), [*best[1], 1])


@pytest.mark.parametrize(("temperature", "top_k", "top_p", "kept"), [(1, 0, 1, 4), (2, 3, 1, 3), (1, 0, 0.6, 2)])
def test_samples_have_the_stated_distribution(temperature, top_k, top_p, kept):
    count, odds = 4000, np.array([0.4, 0.3, 0.2, 0.1])
    table = make_table(count, 6).copy()
    table[:, 1, 1] = np.log([0.25, 0.25, *odds / 2])  # The first two tokens cannot come first.
    seeds, limits = jnp.stack([jnp.zeros(count, int), jnp.arange(count)], 1), jnp.full(count, 2)
    scorer = Sampler(Trigrams(jnp.asarray(table)), SPECIAL, seeds, limits, 1, temperature, top_k, top_p)
    tokens, scores = jax.jit(lambda: beam_search(scorer, limits, SPECIAL, length=2, beams=1, length_penalty=0.0))()
    first, wanted = np.asarray(tokens)[:, 0, 0], odds ** (1 / temperature) * (np.arange(4) < kept)
    np.testing.assert_allclose(np.bincount(first, minlength=6) / count, [0, 0, *wanted / wanted.sum()], atol=0.025)
    rows = np.arange(count)
    np.testing.assert_allclose(scores[:, 0], table[rows, 1, 1, first] + table[rows, 1, first % 5, 1], rtol=1e-5)
