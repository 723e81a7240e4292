"""The search that each task and option compiles, on a random model, against trying every output."""

import itertools

import jax
import numpy as np
import pytest

from nmt_jax.config.model import RnnConfig, TransformerConfig
from nmt_jax.config.schema import Config, DataConfig, DecodeConfig
from nmt_jax.inference.backends import jax_programs
from nmt_jax.inference.backends.base import SearchOptions
from nmt_jax.inference.backends.jax_programs import Prefixes, SearchInputs, WordBoundaries
from nmt_jax.search.scorer import Mixture
from tests.search.toys import SIZES, SPECIAL, all_outputs, batch_of, random_model, until_eos

SOURCES = np.array([[2, 0, 3, 4, 1], [1, 0, 0, 0, 0], [4, 3, 2, 1, 0]]), np.array([5, 1, 4])


def make_config(task, length_ratio, length_margin, **model_options):
    decode = DecodeConfig(length_ratio=length_ratio, length_margin=length_margin)
    return Config(data=DataConfig(task=task), model=TransformerConfig(**SIZES | model_options), decode=decode)


def log_probs(model, source, targets):
    """Returns the [target, position, token] log-probabilities of targets that have one length."""
    batch = batch_of(source=[source] * len(targets), target=targets)
    return np.asarray(jax.jit(lambda batch: jax.nn.log_softmax(model.logits(batch)))(batch))


def search(model, config, rows):
    tokens, scores = jax.jit(
        lambda source: jax_programs.search(
            [model], SPECIAL, config, SearchInputs(source), SearchOptions(27, 0), rows=rows
        )
    )(SOURCES)
    return list(map(until_eos, tokens[:, 0].tolist())), scores[:, 0]


def best_output(tables, outputs, index_of=lambda token: token):
    """Returns the highest total and its output. Each output has a [position, token] table of log-probabilities."""
    return max(
        (sum(table[position, index_of(token)] for position, token in enumerate(ids)), ids)
        for table, ids in zip(tables, outputs, strict=True)
    )


@pytest.mark.full
@pytest.mark.parametrize(
    ("task", "options", "rows"),
    [("language_model", {"encoder_layers": 0}, None), ("translation", {"prepend_input": True}, 2)],
)
def test_a_prompt_is_read_as_the_start_of_the_target(task, options, rows):
    config = make_config(task, 0, 3, **options)
    model, prepends = random_model(config.model, task), config.model.prepend_input
    best_ids, scores = search(model, config, rows)
    outputs = all_outputs(3, min_tokens=1 if prepends else 0)
    for row, (source, length) in enumerate(zip(*SOURCES, strict=True)):
        prompt = source[: length if prepends else length - 1].tolist()
        targets = [[*prompt, *ids, 1, 1][: len(prompt) + 3] for ids in outputs]
        total, ids = best_output(log_probs(model, source[:length], targets)[:, len(prompt) :], outputs)
        assert (scores[row], best_ids[row]) == (pytest.approx(total, abs=1e-4), ids)
    targets = np.array([ids + [0] * (5 - len(ids)) for ids in best_ids]), np.array(list(map(len, best_ids)))
    rescored = jax.jit(lambda *pair: jax_programs.token_scores([model], SPECIAL, config, *pair).sum(-1))(
        SOURCES, targets
    )
    np.testing.assert_allclose(rescored, scores, atol=1e-4)


@pytest.mark.parametrize(("task", "counts"), [("classification", (1, 1)), ("tagging", (2, 3))])
@pytest.mark.full
def test_labels_are_counted_and_the_best_of_all(task, counts):
    config = make_config(task, 1, 2)
    model = random_model(config.model, task)
    best_ids, scores = search(model, config, 2)
    for row, count in zip((0, 2), counts, strict=True):
        outputs = list(itertools.product([2, 3, 4], repeat=count))
        among_labels = jax.nn.log_softmax(log_probs(model, SOURCES[0][row, : SOURCES[1][row]], outputs)[..., 2:])
        total, ids = best_output(np.asarray(among_labels), outputs, lambda token: token - 2)
        assert (scores[row], best_ids[row]) == (pytest.approx(total, abs=1e-4), [*ids, 1])


@pytest.mark.full
def test_a_shortlist_narrows_an_ensemble_of_two_architectures():
    config, shortlists = make_config("translation", 0, 4, output_bias=True), [[1, 4, 2], [1, 3], [1, 2, 3]]
    models = [random_model(config.model), random_model(RnnConfig(name="rnn", **SIZES))]
    inputs = SearchInputs(
        SOURCES,
        prefixes=Prefixes(np.array([[2], [0], [0]]), np.array([1, 0, 0]), np.zeros(3, bool)),
        shortlists=(np.array([[*shortlist, 0][:3] for shortlist in shortlists]), np.array([3, 2, 3])),
    )
    options = {"rows": 2, "mixture": Mixture((0.5, 0.5)), "boundaries": WordBoundaries(*np.ones((2, 5), bool))}
    tokens, scores = jax.jit(
        lambda inputs: jax_programs.search(models, SPECIAL, config, inputs, SearchOptions(16, 1.0), **options)
    )(inputs)
    for row, (shortlist, prefix) in enumerate(zip(shortlists, ([2], [], []), strict=True)):
        endings = (
            ids for size in range(0 if prefix else 1, 4) for ids in itertools.product(shortlist[1:], repeat=size)
        )
        outputs, source = [[*prefix, *ids, 1] for ids in endings], SOURCES[0][row, : SOURCES[1][row]]
        padded = [[*ids, 1, 1, 1][:5] for ids in outputs]
        member_probs = [np.exp(log_probs(model, source, padded)[..., shortlist]) for model in models]
        mixed = np.log(sum(probs / probs.sum(-1, keepdims=True) for probs in member_probs) / 2)
        per_token = [table / len(ids) for table, ids in zip(mixed, outputs, strict=True)]
        score, best = best_output(per_token, outputs, shortlist.index)
        assert (scores[row, 0], tokens[row, 0, : len(best)].tolist()) == (pytest.approx(score, abs=1e-4), best)
