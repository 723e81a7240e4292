"""Each decoder-only family gives what `transformers` gave. Only the tests marked `full` need that library itself."""

import json
import shutil

import numpy as np
import pytest

import nmt_jax
from nmt_jax.checkpoints.load import open_model, with_direction
from nmt_jax.errors import UserError
from nmt_jax.inference.backends.base import EncodedRequest, SearchOptions, encoded_requests
from nmt_jax.inference.load import load_model
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import Direction
from tests import helpers
from tests.checkpoints.pretrained.language_models import CONFIGS, GREEDY_TOKENS, STRIDE, prompt_ids
from tests.checkpoints.pretrained.references import SOURCES, TARGETS
from tests.checkpoints.pretrained.test_references import packed_logits

EN_ES = Direction("en", "es")
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Gemma 2 has the most options. The others' searches differ from it only as their logits do.
SEARCHED = [family if family == "gemma2" else pytest.param(family, marks=pytest.mark.full) for family in CONFIGS]


def expected_of(folder):
    return json.loads((folder / "expected.json").read_text())


def assert_searches_as_transformers(model, expected):
    backend, requests = (
        load_model(model, dtype="float32", direction=EN_ES, max_tokens=GREEDY_TOKENS).backend,
        encoded_requests(expected["prompts"]),
    )
    # More sentences than rows, so that rows are refilled.
    results = backend.search(requests * 2, SearchOptions(1, 1.0, batch_size=2))
    assert [best.ids for (best,) in results] == expected["greedy"] * 2
    np.testing.assert_allclose(backend.score(requests, expected["targets"]), expected["log_probs"], atol=2e-3)
    return backend


@pytest.mark.parametrize("family", CONFIGS)
def test_token_ids_and_logits_are_those_of_transformers(language_models, family):
    model, expected = (
        with_direction(open_model(f"hf:{language_models / family}"), EN_ES),
        expected_of(language_models / family),
    )
    assert (model.vocab.encode(SOURCES), model.vocab.encode(TARGETS, "target")) == (
        expected["prompts"],
        expected["targets"],
    )
    assert len(expected["prompts"][0]) > 2 * model.config.model.window
    logits = packed_logits(model, SOURCES, TARGETS)[:, ::STRIDE]
    np.testing.assert_allclose(logits, np.load(language_models / family / "logits.npy"), atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", SEARCHED)
def test_greedy_search_and_scores_are_those_of_transformers(language_models, family):
    assert_searches_as_transformers(f"hf:{language_models / family}", expected_of(language_models / family))


@pytest.mark.full
def test_a_model_too_large_for_one_device_stays_sharded_in_search(language_models, monkeypatch):
    monkeypatch.setattr(meshes, "device_memory", lambda device: 200_000)
    backend = assert_searches_as_transformers(
        f"hf:{language_models / 'gemma2'}", expected_of(language_models / "gemma2")
    )
    assert not backend.weights["decoder.layers.0.ffn.up.matrix"].is_fully_replicated


@pytest.mark.full
def test_a_beam_scores_truly_whatever_its_prompt_shares_with_the_shared_prefix(language_models):
    model = load_model(f"hf:{language_models / 'gemma2'}", dtype="float32", direction=EN_ES, max_tokens=20)
    (prompt,), special = model.vocab.encode(SOURCES[:1]), model.vocab.special._replace(other_eos=())
    requests = [EncodedRequest([*prompt[:shared], 50, *prompt[shared:]]) for shared in (0, 3, len(prompt))]
    results = model.backend.with_special_ids(special).search(requests, SearchOptions(3, 0.0, n_best=3))
    with_no_shared_prefix = model.backend.with_special_ids(special._replace(shared_prefix=()))
    for request, hypotheses in zip(requests, results, strict=True):
        scores = with_no_shared_prefix.score([request] * 3, [[*ids, special.eos] for ids, _ in hypotheses])
        np.testing.assert_allclose([score for _, score in hypotheses], scores, atol=1e-3)


@pytest.mark.parametrize("family", sorted(CONFIGS.keys() - {"qwen3-yarn", "hunyuan_v1_dense"}))
def test_a_ctranslate2_export_searches_as_transformers(language_models, family, tmp_path):
    nmt_jax.export(f"hf:{language_models / family}", tmp_path / "export", format="ctranslate2")
    assert_searches_as_transformers(str(tmp_path / "export"), expected_of(language_models / family))


@pytest.mark.parametrize(
    ("family", "export_format", "message"),
    [
        ("hunyuan_v1_dense", "ctranslate2", "qk_norm=after_rope"),
        ("qwen3-yarn", "ctranslate2", "rope_scaling=yarn"),
        ("llama", "jax", "tokenizer and prompt"),
    ],
)
def test_an_export_that_cannot_hold_the_model_is_refused(language_models, family, export_format, message, tmp_path):
    with pytest.raises(UserError, match=message):
        nmt_jax.export(f"hf:{language_models / family}", tmp_path / "export", format=export_format, target_lang="es")
    assert not (tmp_path / "export").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "qwen3_moe"}, "of type 'qwen3_moe'"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "RoPE scaling of the type longrope"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"quant_method": "fp8"}}, "quantization_config"),
        ({"layer_types": ["linear_attention", "full_attention"]}, "layers of the type linear_attention"),
        ({"hidden_act": "relu2"}, "model.activation"),
        ({"num_hidden_layers": 10**9}, "no model has more than 1,000 layers"),
        ({"num_hidden_layers": 1}, "has the weight model.layers.1"),
    ],
)
def test_what_we_cannot_express_is_refused_by_name(language_models, changes, message, tmp_path):
    config = shutil.copytree(language_models / "qwen3", tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(UserError, match=message):
        open_model(f"hf:{config.parent}")


@pytest.fixture(scope="module")
def smollm_tokenizer():
    """It is as published. `AutoTokenizer` of version 5 leaves out the step of tokenizer.json that splits digits."""
    try:
        return pytest.importorskip("transformers").PreTrainedTokenizerFast.from_pretrained(SMOLLM)
    except OSError:
        pytest.skip("The model hub cannot be reached.")


@pytest.mark.full
def test_smollm2_has_the_prompts_and_ids_of_transformers_on_ntrex(smollm_tokenizer):
    vocab, files = (
        with_direction(open_model(f"hf:{SMOLLM}"), EN_ES).vocab,
        sorted(helpers.shared("ntrex").glob("*.txt*")),
    )
    assert len(files) >= 5
    for file in files:
        with nmt_jax.io.reading.open_bytes(str(file)) as stream:
            lines = [line.strip() for line in stream.read().decode().split("\n") if line.strip()]
        expected = [prompt_ids(smollm_tokenizer, line) for line in lines]
        assert vocab.encode(lines) == expected
        assert [ids[:-1] for ids in vocab.encode(lines, "target")] == smollm_tokenizer(lines)["input_ids"]
        assert vocab.prompt.replace("{text}", lines[0]) == smollm_tokenizer.decode(expected[0])
