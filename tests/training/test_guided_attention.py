"""Attention that is guided by a learnt alignment: its loss, when a run has it, and what the model then aligns."""

import json

import jax
import numpy as np
import pytest

import nmt_jax
from nmt_jax.config.layers import PartialConfig
from nmt_jax.inference.backends.base import EncodedRequest
from nmt_jax.inference.load import load_model
from nmt_jax.models.ops import DropoutRng
from nmt_jax.training.loss import CrossEntropy
from nmt_jax.training.recipe import RecipeInputs, choose_recipe
from tests import helpers
from tests.training.test_step import BATCHES, CONFIG, network


def test_each_head_follows_the_links_of_its_own_token_within_the_pair():
    settings = {"train.guided_attention": True, "model.alignment_weight": 0.5, "model.decoder_layers": 3}
    config, plain = CONFIG.updated({**settings, "model.dropout": 0}), BATCHES.for_step(0)
    segments = plain.target.segments
    is_same_pair = (segments[..., None] == plain.source.segments[:, None]) & (segments[..., None] > 0)
    links = (np.random.default_rng(0).random(is_same_pair.shape) ** 4 * is_same_pair).astype("f4")

    @jax.jit
    def run(guided):
        net = network(config)
        model = net.bind(net.initial_weights(0))
        with_links, without = (CrossEntropy(config)(model, batch, DropoutRng(0)) for batch in (guided, plain))
        return with_links.objective - without.objective, model.forward(guided, align=True)

    actual, output = run(plain.with_streams({"alignment": plain.target._replace(tokens=links)}))
    heads = [(int(offset), np.asarray(attention)) for offset, attention in output.guided_heads]
    assert [offset for offset, _ in heads] == [0, -1, 1] * 2
    np.testing.assert_array_equal(output.attention, heads[0][1])
    expected = 0
    for offset, attention in heads:
        for row, position in np.argwhere(segments > 0):
            if (
                0 <= (other := position + offset) < segments.shape[1]
                and segments[row, other] == segments[row, position]
            ):
                weights = links[row, other] / max(1, links[row, other].sum())
                expected -= weights @ np.log(attention[row, position] + 1e-9)
    assert actual == pytest.approx(0.5 * expected, rel=1e-3)


@pytest.mark.parametrize(
    ("stated", "size", "device", "is_guided"),
    [
        ({}, 10**6, "cpu", True),
        ({}, 10**4, "cpu", False),
        ({}, 10**6, "gpu", False),
        ({"data.task": "language_model"}, 10**6, "cpu", False),
        ({"vocab.kind": "character"}, 10**6, "cpu", False),
        ({"model.name": "rnn"}, 10**6, "cpu", False),
        ({"model.prepend_input": True}, 10**6, "cpu", False),
        ({"model.alignment_weight": 0.0}, 10**6, "cpu", False),
    ],
    ids=str,
)
def test_the_recipe_guides_a_transformer_that_translates_subwords_on_a_cpu(stated, size, device, is_guided):
    recipe = choose_recipe(PartialConfig(stated), RecipeInputs(size, device, False))
    assert recipe["train.guided_attention"] == is_guided


@pytest.mark.parametrize(("flags", "is_guided"), [([], True), (["--config.model.prepend_input=true"], False)])
def test_a_shipped_config_leaves_the_choice_to_the_recipe(cli, flags, is_guided):
    assert json.loads(cli("config", "--config=multi30k", *flags).out)["train"]["guided_attention"] == is_guided


@pytest.fixture(scope="module")
def guided(task, tmp_path_factory):
    workdir, settings = tmp_path_factory.mktemp("guided"), {"train.guided_attention": True, "train.steps": 300}
    settings |= {"model.decoder_layers": 2, "train.eval_every": 300}
    helpers.process("train", *helpers.task_flags(task), *helpers.flags_of(settings), f"--workdir={workdir}")
    return workdir


def test_a_fine_tuned_model_keeps_its_parents_head_but_is_not_guided_further(cli, task, guided):
    def guidance(*flags):
        config = json.loads(cli("config", f"--train={helpers.corpus(task, 'train')}", *flags).out)
        return config["train"]["guided_attention"], config["model"]["alignment_weight"]

    assert guidance("--config.train.guided_attention=true") == (True, 0.3)
    assert guidance("--config.train.guided_attention=false") == (False, 0)
    assert guidance(f"--init={guided}") == (False, 0.3)
    assert guidance(f"--init={guided}", "--config.model.alignment_weight=0") == (False, 0)


@pytest.mark.parametrize("marked", ["{}", "<b>{}</b>"])
def test_a_guided_model_aligns_words_that_change_places(guided, marked):
    translator, request = (
        nmt_jax.Translator(guided),
        nmt_jax.Request(1, f"The red cat {marked.format('sees')} the dog."),
    )
    ((_, (best,)),) = translator.stream([request], translator.options(align=True))
    assert best.text == f"El gato rojo {marked.format('ve')} el perro."
    assert best.alignment == ((0, 0), (1, 2), (2, 1), (3, 3), (4, 4), (5, 5))


def test_ctranslate2_aligns_by_the_same_head(guided, tmp_path):
    export, attentions = nmt_jax.export(guided, tmp_path / "export", format="ctranslate2"), []
    for loaded in (load_model(str(model)) for model in (guided, export)):
        source, target = loaded.vocab.encode(["The red cat sees the old dog.", "El gato rojo ve el perro viejo."])
        ((attention, _),) = loaded.backend.attend([EncodedRequest(source)], [target])
        attentions.append(attention[: len(target) - 1, : len(source) - 1].argmax(1).tolist())
    assert attentions[0] == attentions[1]
