"""`export --format=hf` gives back the model that was imported. The tests marked `full` open it in `transformers`."""

import dataclasses
import shutil

import numpy as np
import pytest

import nmt_jax
from nmt_jax.checkpoints.load import open_model, with_direction
from nmt_jax.errors import UserError
from nmt_jax.exporters import write_export
from nmt_jax.io import paths
from nmt_jax.records import Direction
from nmt_jax.training.finetune import ParentModel
from tests.checkpoints.pretrained import language_models as decoders
from tests.checkpoints.pretrained import published, references
from tests.checkpoints.pretrained.references import SOURCES, TARGETS
from tests.checkpoints.pretrained.test_references import packed_logits

DIRECTIONS = references.DIRECTIONS | dict.fromkeys(decoders.CONFIGS, ("en", "es", None))


@pytest.fixture(scope="module")
def imported(tmp_path_factory, language_models):
    folder = shutil.copytree(language_models, tmp_path_factory.mktemp("imported") / "all")
    shutil.unpack_archive(references.ARCHIVE, folder, filter="data")
    return lambda family: with_direction(open_model(f"hf:{folder / family}"), Direction(*DIRECTIONS[family]))


def with_added_letter(model):
    """Returns the model as fine-tuning on a text with a new letter would begin it."""
    vocab, _ = model.vocab.extend(lambda: [("source", ["ɓ"]), ("target", ["ɓ"])])
    assert vocab.size > model.vocab.size
    return dataclasses.replace(model, vocab=vocab, weights=ParentModel("", model).weights(vocab))


@pytest.mark.parametrize("family", DIRECTIONS)
def test_importing_an_export_gives_the_same_model(imported, family, tmp_path):
    model = imported(family)
    write_export(model, paths.path(tmp_path / "renamed"), "hf")
    again = open_model(f"hf:{tmp_path / 'renamed'}")
    assert again.config.model == dataclasses.replace(
        model.config.model,
        dropout=again.config.model.dropout,
        **{
            name: pytest.approx(getattr(model.config.model, name))
            for name in ("query_gain",)
            if hasattr(model.config.model, name)
        },
    )
    assert again.config.origin.licence == model.config.origin.licence
    assert again.vocab.special == model.vocab.special
    assert all(again.vocab.encode(SOURCES, side) == model.vocab.encode(SOURCES, side) for side in ("source", "target"))
    assert again.weights.keys() == model.weights.keys()
    for name, weight in model.weights.items():
        np.testing.assert_allclose(again.weights[name], weight, atol=1e-6, err_msg=name)


def test_an_export_replaces_only_an_export_and_not_its_own_source(imported, trained, tmp_path):
    folder = tmp_path / "export"
    for family in ("marian", "llama"):
        write_export(imported(family), paths.path(folder), "hf", "bfloat16")
    assert not (folder / "source.spm").exists()
    with pytest.raises(UserError, match="would replace a model"):
        nmt_jax.export(f"hf:{folder}", folder, format="hf")
    with pytest.raises(UserError, match="weights would be lost"):
        nmt_jax.export(trained, folder, format="model")
    (folder / "README.md").write_text("Our own words.")
    with pytest.raises(UserError, match="has been edited"):
        write_export(imported("llama"), paths.path(folder), "hf")
    with pytest.raises(UserError, match="has no class for this one"):
        nmt_jax.export(trained, tmp_path / "ours", format="hf")


@pytest.mark.full
@pytest.mark.parametrize("family", references.DIRECTIONS)
def test_transformers_opens_an_encoder_decoder_with_its_added_tokens(imported, family, tmp_path):
    transformers, model = pytest.importorskip("transformers"), with_added_letter(imported(family))
    write_export(model, paths.path(tmp_path / "export"), "hf")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "export")
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "export")
    # MADLAD-400 goes on reading a new letter as bytes, and the export has one tokenizer for both sides.
    source, target = SOURCES[0] + (family != "madlad") * " ɓa", f"{TARGETS[0]} aɓ"
    inputs = tokenizer(published.SOURCE_PREFIXES.get(family, "") + source, text_target=target, return_tensors="pt")
    assert tokenizer.decode(inputs.labels[0], skip_special_tokens=True) == target
    (source_ids,), (target_ids,) = model.vocab.encode([source]), model.vocab.encode([target], "target")
    tokens = model.vocab.tokens
    assert tokenizer.convert_ids_to_tokens(inputs.input_ids[0]) == [tokens[index] for index in source_ids]
    assert tokenizer.convert_ids_to_tokens(inputs.labels[0]) == [tokens[index] for index in target_ids]
    their_scores = theirs(**inputs).logits[0].log_softmax(-1).detach().numpy()[range(len(target_ids)), inputs.labels[0]]
    logits = np.asarray(packed_logits(model, [source], [target]))
    ours = logits[range(len(target_ids)), target_ids] - np.logaddexp.reduce(logits, axis=1)
    np.testing.assert_allclose(their_scores, ours, atol=1e-4)
    start = theirs.generate(inputs.input_ids, max_new_tokens=2)[0].tolist()
    forced = [tokens[index] for index in model.vocab.special.forced_prefix]
    assert tokenizer.convert_ids_to_tokens(start[1 : 1 + len(forced)]) == forced


@pytest.mark.full
@pytest.mark.parametrize("family", decoders.CONFIGS)
def test_transformers_opens_a_decoder_only_model(imported, family, tmp_path):
    transformers, model = pytest.importorskip("transformers"), imported(family)
    write_export(model, paths.path(tmp_path / "export"), "hf")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "export", attn_implementation="eager")
    prompt = decoders.prompt_ids(transformers.AutoTokenizer.from_pretrained(tmp_path / "export"), SOURCES[0])
    logits = decoders.target_logits(theirs, prompt, model.vocab.encode(TARGETS[:1], "target")[0])
    np.testing.assert_allclose(logits, packed_logits(model, SOURCES[:1], TARGETS[:1]), atol=1e-4)


def test_a_tokenizer_json_is_replaced_only_where_an_export_wrote_it(imported, tmp_path):
    folder = tmp_path / "export"
    for family in ("llama", "marian"):
        write_export(imported(family), paths.path(folder), "ctranslate2")
    assert not (folder / "tokenizer.json").exists() and not (folder / "vocabulary.json").exists()
    (folder / "tokenizer.json").write_text("The user's own.")
    write_export(imported("marian"), paths.path(folder), "ctranslate2")
    assert (folder / "tokenizer.json").read_text() == "The user's own."


@pytest.mark.parametrize("export_format", ["hf", "ctranslate2"])
def test_exporting_again_keeps_a_users_file_that_is_named_as_another_familys_is(imported, export_format, tmp_path):
    folder, names = tmp_path / "export", ("vocab.json", "source.spm", "target_vocabulary.json")
    write_export(imported("llama"), paths.path(folder), export_format)
    for name in names:
        (folder / name).write_text("The user's own.")
    write_export(imported("llama"), paths.path(folder), export_format)
    with pytest.raises(UserError, match="is not from nmt-jax"):
        write_export(imported("marian"), paths.path(folder), export_format)
    assert {(folder / name).read_text() for name in names} == {"The user's own."}
