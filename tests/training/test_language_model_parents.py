"""Fine-tuning a decoder-only parent, and using the result."""

import dataclasses
import json

import jax
import ml_dtypes
import numpy as np
import pytest

import nmt_jax
from nmt_jax.checkpoints.load import network_of, open_model, with_direction
from nmt_jax.data.batches import Batches
from nmt_jax.data.tokens import Sequences
from nmt_jax.inference.backends.base import Hypothesis
from nmt_jax.inference.backends.jax_backend import JaxBackend
from nmt_jax.models.ops import DropoutRng
from nmt_jax.records import Direction
from nmt_jax.training.loss import cross_entropy
from tests import helpers
from tests.checkpoints.pretrained.references import SOURCES, TARGETS

GEMMA3_12B = {"hidden_size": 3840, "intermediate_size": 15360, "num_hidden_layers": 48, "sliding_window": 1024}
GEMMA3_12B |= {
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "rope_scaling": {"rope_type": "linear", "factor": 8},
}


@pytest.mark.parametrize("family", ["gemma2", pytest.param("qwen2", marks=pytest.mark.full)])
def test_a_packed_batch_with_one_shared_prefix_has_the_loss_of_transformers_on_its_targets(language_models, family):
    model = with_direction(open_model(f"hf:{language_models / family}"), Direction("en", "es"))
    shared_prefix = model.vocab.special.shared_prefix
    pairs = {
        "source": Sequences.of(model.vocab.encode(SOURCES)).without_first(len(shared_prefix)),
        "target": Sequences.of(model.vocab.encode(TARGETS, "target")),
    }
    (batch,) = Batches(pairs, 1000, 0, shared_prefix=shared_prefix).one_epoch()

    @jax.jit
    def loss(weights, batch):
        bound = network_of(model).bind(weights)
        return cross_entropy(bound.features(batch), bound.output, batch.target.tokens, batch.loss_mask).cross_entropy

    expected = json.loads((language_models / family / "expected.json").read_text())["log_probs"]
    assert len(shared_prefix) > 10
    assert loss(jax.tree.map(np.asarray, model.weights), batch) == pytest.approx(-sum(expected), rel=1e-5)


def test_dropout_in_the_shared_prefix_is_the_same_however_the_rows_are_shared_out(language_models):
    model = with_direction(open_model(f"hf:{language_models / 'llama'}"), Direction("en", "es"))
    model = dataclasses.replace(model, config=model.config.updated({"model.dropout": 0.3}))
    shared_prefix = model.vocab.special.shared_prefix
    pairs = {
        "source": Sequences.of(model.vocab.encode(SOURCES)).without_first(len(shared_prefix)),
        "target": Sequences.of(model.vocab.encode(TARGETS, "target")),
    }
    batch = Batches(pairs, 0, 0, sentences=2, shared_prefix=shared_prefix).for_step(0)
    weights = {name: jax.numpy.asarray(np.asarray(weight)) for name, weight in model.weights.items()}

    @jax.jit
    def features(rows, seed, shard):
        bound = network_of(model).bind(weights)
        return bound.forward(rows, DropoutRng(seed, shard=shard)).features

    together = features(batch, 0, 0)
    apart = [features(jax.tree.map(lambda rows, row=row: rows[row : row + 1], batch), 0, row) for row in range(2)]
    np.testing.assert_allclose(np.concatenate(apart)[batch.loss_mask], together[batch.loss_mask], atol=1e-4)
    assert not np.allclose(features(batch, 1, 0), together, atol=0.01)


def test_terms_and_a_close_match_are_in_the_prompt_and_commentary_is_reported(language_models, tmp_path, monkeypatch):
    glossary = helpers.write_lines(tmp_path / "glossary.tsv", ["wolf\tlobo", "horse\tcaballo"])
    memory = helpers.write_lines(
        tmp_path / "memory.tsv", ["The old wolf sees the small cat.\tEl lobo viejo ve el gato."]
    )
    translator = nmt_jax.Translator(
        f"hf:{language_models / 'llama'}", target_lang="es", glossary=glossary, memory=memory
    )
    vocab, prompts = translator.tokenizer._vocab, []

    def search(self, requests, options):
        prompts.extend(vocab.tokenizer.decode(request.source) for request in requests)
        answer = vocab.encode(["El lobo viejo ve el perro.\n\nNote: none."], "target")[0][:-1]
        return [[Hypothesis(answer, -1.0)] for _ in requests]

    monkeypatch.setattr(JaxBackend, "_search", search)
    ((_, (translation,)),) = translator.stream([nmt_jax.Request(1, "The old wolf sees the small dog.")])
    examples = "wolf translates to lobo\nThe old wolf sees the small cat. translates to El lobo viejo ve el gato.\n\n"
    assert len(prompts) == 1 and examples in prompts[0]
    assert translation.text == "El lobo viejo ve el perro."
    assert [issue.kind for issue in translation.issues] == ["commentary"]


@pytest.mark.full
@pytest.mark.parametrize(
    "settings",
    [{"init.lora_rank": 8, "model.dtype": "bfloat16", "model.remat": True}, {"mesh.fsdp": 2}],
    ids=["lora", "fsdp"],
)
def test_a_parent_learns_a_task_resumes_and_ships(language_models, task, settings, tmp_path, cli):
    workdir, test = tmp_path / "run", f"--input={task / 'test.en'}"
    flags = [
        f"--init=hf:{language_models / 'gemma3'}",
        f"--train={helpers.corpus(task, 'train')}",
        f"--workdir={workdir}",
    ]
    flags += [f"--dev={helpers.corpus(task, 'dev')}", *helpers.flags_of(settings | {"optimizer.learning_rate": 0.05})]
    cli("train", *flags, "--config.train.steps=300")
    cli("train", *flags, "--config.train.steps=600")
    translations = cli("translate", f"--model={workdir}", "--dtype=float32", test).out
    assert sum(map(str.__eq__, translations.splitlines(), helpers.read_lines(task / "test.es"))) >= 30
    if "init.lora_rank" in settings:
        assert open_model(workdir / "start").weights["embedding.matrix"].dtype == ml_dtypes.bfloat16
    for export_format, prefix in (("hf", "hf:"), ("ctranslate2", "")):
        folder = tmp_path / export_format
        cli("export", f"--model={workdir}", f"--format={export_format}", f"--output={folder}")
        assert cli("translate", f"--model={prefix}{folder}", "--dtype=float32", test).out == translations


def test_compile_needs_only_the_config_of_a_language_model(tmp_path):
    from nmt_jax.config.layers import Layers
    from nmt_jax.training.compile_report import config_without_data
    from nmt_jax.training.trainable import TrainableParams

    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": GEMMA3_12B}))
    config = config_without_data(Layers(flags={"init.model": f"hf:{tmp_path}", "data.batch_tokens": 4096}))
    network = TrainableParams(config, config.vocab.size, nmt_jax.records.SpecialIds(1, 1, ())).network
    assert network.num_parameters == 11_766_034_176  # The publisher's count for the text model.
    assert config.model.remat and len(config.model.window_layers) == 40
