"""A checkpoint that contradicts its config is read rightly, and a refusal names the true cause."""

import copy
import json

import numpy as np
import pytest
import safetensors.numpy

from nmt_jax import UserError
from nmt_jax.checkpoints import pretrained
from nmt_jax.checkpoints.pretrained import bart, tensors
from tests.checkpoints.pretrained import handmade

WRITERS = {
    "marian": lambda folder: handmade.write_with_vocab_json(folder, "marian"),
    "m2m100": lambda folder: handmade.write_with_vocab_json(folder, "m2m_100"),
    "nllb": handmade.write_nllb,
    "t5": lambda folder: handmade.write_tokenizer_json(handmade.write_madlad(folder)),
}


def weights_of(folder):
    return {name: np.asarray(weight) for name, weight in pretrained.load(f"hf:{folder}").weights.items()}


def add_head(folder, changed_rows):
    weights = safetensors.numpy.load((folder / "model.safetensors").read_bytes())
    head = weights["model.shared.weight"].copy()
    head[changed_rows] += 1
    safetensors.numpy.save_file({**weights, "lm_head.weight": head}, folder / "model.safetensors")
    return head


@pytest.mark.parametrize("config", [{}, {"tie_word_embeddings": True}])
@pytest.mark.parametrize("family", ["marian", "m2m100", "nllb"])
def test_a_stale_head_under_a_tied_config_is_not_used(family, config, tmp_path, caplog):
    handmade.update_json(WRITERS[family](tmp_path) / "config.json", **config)
    expected = weights_of(tmp_path)
    add_head(tmp_path, slice(0))
    np.testing.assert_equal(weights_of(tmp_path), expected)
    assert not caplog.text
    add_head(tmp_path, slice(None))
    np.testing.assert_equal(weights_of(tmp_path), expected)
    assert "lm_head.weight in its weights is not used" in caplog.text


def test_an_untied_head_is_kept_though_only_its_last_row_differs(tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "_ROWS_PER_BLOCK", 16)
    handmade.update_json(WRITERS["marian"](tmp_path) / "config.json", tie_word_embeddings=False)
    with pytest.raises(UserError, match=r"lacks the weight lm_head\.weight"):
        weights_of(tmp_path)
    head = add_head(tmp_path, -1)
    np.testing.assert_array_equal(weights_of(tmp_path)["untied.matrix"], head)


def test_a_t5_keeps_its_head_under_the_tied_config_that_transformers_5_saves(tmp_path):
    expected = weights_of(handmade.write_madlad(tmp_path))
    handmade.update_json(tmp_path / "config.json", tie_word_embeddings=True, scale_decoder_outputs=False)
    assert "untied.matrix" in expected
    np.testing.assert_equal(weights_of(tmp_path), expected)


@pytest.mark.parametrize("file", ["config.json", "tokenizer_config.json"])
@pytest.mark.parametrize(
    ("name", "cause"), [("ByT5Tokenizer", "ByT5 model, which reads bytes"), ("RobertaTokenizer", "RobertaTokenizer")]
)
def test_a_t5_with_another_tokenizer_is_refused_before_its_weights_are_sought(file, name, cause, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "t5"}')
    (tmp_path / "tokenizer_config.json").write_text("{}")
    handmade.update_json(tmp_path / file, tokenizer_class=name)
    with pytest.raises(UserError, match=f"{cause}.* SentencePiece"):
        pretrained.load(f"hf:{tmp_path}")


@pytest.mark.parametrize(("part", "kind"), [("pre_tokenizer", "ByteLevel"), ("model", "WordPiece")])
def test_a_tokenizer_json_that_is_not_sentencepiece_is_refused(part, kind, tmp_path):
    handmade.update_json(WRITERS["t5"](tmp_path) / "tokenizer.json", **{part: {"type": kind}})
    with pytest.raises(UserError, match=f"of the kind {kind}"):
        pretrained.load(f"hf:{tmp_path}")


@pytest.mark.parametrize("error", [TypeError, KeyError, AttributeError, ValueError])
def test_a_bug_of_ours_is_not_called_damage(error, nllb, monkeypatch):
    def fail(_):
        raise error("a bug")

    monkeypatch.setattr(bart, "activation", fail)
    with pytest.raises(error, match="a bug"):
        pretrained.load(f"hf:{nllb}")


def key_paths(value):
    """The path of each value in a JSON document, but only the first few of a list or a vocabulary."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    for key in keys[:3] if len(keys) > 40 else keys:
        yield (key,)
        yield from ((key, *path) for path in key_paths(value[key]))


def replaced(document, path, value):
    document = parent = copy.deepcopy(document)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return document


@pytest.mark.full
@pytest.mark.parametrize("family", WRITERS)
def test_any_wrong_value_in_any_json_file_is_accepted_or_refused_without_a_traceback(family, tmp_path):
    WRITERS[family](tmp_path)
    generation = {"num_beams": 4, "length_penalty": 0.6, "bad_words_ids": [[1]], "eos_token_id": [2]}
    (tmp_path / "generation_config.json").write_text(json.dumps(generation))
    if family != "nllb":
        added = {"5": {"content": "<added>", "special": False}}
        handmade.update_json(tmp_path / "tokenizer_config.json", added_tokens_decoder=added)
    for file in tmp_path.glob("*.json"):
        document = json.loads(file.read_text())
        for path in key_paths(document):
            for value in (None, "text", "", -1, 0, 0.5, [], [[]], {}, {"a": 1}):
                file.write_text(json.dumps(replaced(document, path, value)))
                try:
                    pretrained.load(f"hf:{tmp_path}").vocab.encode(["A cat."])
                except UserError as error:
                    assert str(tmp_path) in str(error)
        file.write_text(json.dumps(document))


def test_a_wrong_value_is_refused_by_file_and_key(tmp_path):
    handmade.update_json(handmade.write_madlad(tmp_path) / "config.json", d_kv="wide")
    with pytest.raises(UserError, match=r'its config\.json is incomplete or damaged: d_kv is "wide"'):
        pretrained.load(f"hf:{tmp_path}")


def test_a_length_penalty_of_zero_is_kept(tmp_path):
    handmade.update_json(handmade.write_madlad(tmp_path) / "config.json", length_penalty=0)
    assert pretrained.load(f"hf:{tmp_path}").config.decode.length_penalty == 0
