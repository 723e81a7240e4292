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
    settings = {"model.guided_attention": True, "model.alignment_weight": 0.5, "model.decoder_layers": 3}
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
    np.testing.assert_array_equal(output.attention, heads[3][1])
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
    assert recipe["model.guided_attention"] == is_guided


def test_a_fine_tuned_model_keeps_its_parents_heads_but_is_not_guided_further(cli, task, trained):
    def guidance(*flags):
        model = json.loads(cli("config", f"--train={helpers.corpus(task, 'train')}", *flags).out)["model"]
        return model["guided_attention"], model["alignment_weight"]

    assert guidance() == (True, 0.3)
    assert guidance("--config.model.guided_attention=false") == (False, 0)
    assert guidance(f"--init={trained}") == (True, 0)
    assert guidance(f"--init={trained}", "--config.model.alignment_weight=0.2") == (True, 0.2)


def test_a_guided_model_aligns_words_that_change_places(trained):
    (best,) = nmt_jax.Translator(trained).n_best(["The red cat sees the old dog."], 1, align=True)[0]
    assert best.text == "El gato rojo ve el perro viejo."
    assert best.alignment == ((0, 0), (1, 2), (2, 1), (3, 3), (4, 4), (5, 6), (6, 5))


def test_ctranslate2_aligns_by_the_same_head(trained, tmp_path):
    export, attentions = nmt_jax.export(trained, tmp_path / "export", format="ctranslate2"), []
    for loaded in (load_model(str(model)) for model in (trained, export)):
        source, target = loaded.vocab.encode(["The red cat sees the old dog.", "El gato rojo ve el perro viejo."])
        ((attention, _),) = loaded.backend.align([EncodedRequest(source)], [target])
        attentions.append(attention[: len(target) - 1, : len(source) - 1].argmax(1).tolist())
    assert attentions[0] == attentions[1]
