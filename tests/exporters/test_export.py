"""A `jax` export translates without nmt-jax, and no export replaces what it should not."""

import json
import sys

import jax
import pytest
from etils import epath

import nmt_jax
from nmt_jax.checkpoints.load import with_direction
from nmt_jax.exporters import jax_functions, standalone, write_export
from nmt_jax.records import Direction
from nmt_jax.vocab.separate import SeparateVocabularies
from nmt_jax.vocab.words import train_words
from tests import helpers
from tests.checkpoints.pretrained import published
from tests.exporters import random_models

# Runs a script where nothing can be imported but the three packages and what JAX itself needs.
ONLY_JAX = """
import runpy, sys
from importlib.machinery import BuiltinImporter, FrozenImporter, PathFinder
ALLOWED = {"jax", "jaxlib", "numpy", "scipy", "ml_dtypes", "opt_einsum", "flatbuffers", "sentencepiece"}
class Only(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name.partition(".")[0] in ALLOWED | sys.stdlib_module_names or name.startswith("_sysconfig"):
            return super().find_spec(name, path, target)
sys.meta_path = [BuiltinImporter, FrozenImporter, Only]
runpy.run_path(sys.argv[1], run_name="__main__")
"""


def test_the_export_translates_alone_as_the_model_does(cli, trained, task, tmp_path):
    folder = tmp_path / "exported"
    cli("export", f"--model={trained}", f"--output={folder}")
    lines = [*helpers.read_lines(task / "test.en")[:20], "", "ɓaŋ\r</s> ▁", "The cat sees the dog. " * 3]
    source = helpers.write_lines(tmp_path / "source", lines)
    expected = cli("translate", f"--model={trained}", f"--input={source}", "--as_is").out
    alone = [sys.executable, "-I", "-c", ONLY_JAX]
    assert helpers.process(folder / "translate.py", text=source.read_bytes().decode(), command=alone).out == expected
    assert cli("translate", f"--model={folder}", f"--input={source}", "--as_is").out == expected

    weights = (folder / "weights.safetensors").stat().st_size
    for name in json.loads((folder / "export.json").read_text())["functions"].values():
        exported = jax.export.deserialize(bytearray((folder / name).read_bytes()))
        assert "nmt_jax/" not in exported.mlir_module()  # The exporter's own paths.
        assert b"site-packages" not in (folder / name).read_bytes()
        assert exported.platforms == ("cpu", "cuda", "tpu")
        assert jax.export.is_symbolic_dim(exported.in_avals[-1].shape[0])
        assert sum(aval.size * 4 for aval in exported.in_avals[:-2]) > 0.9 * weights  # They are arguments.

    (manifest := folder / "export.json").write_text(manifest.read_text().replace(f'"{jax.__version__}"', '"99.0.1"'))
    assert 'pip install "jax>=99.0.1"' in helpers.process(folder / "translate.py", command=alone, status=1).err

    cli("export", f"--model={trained}", f"--output={folder}", "--format=model", "--dtype=int8")
    names = {file.name for file in folder.iterdir()}
    assert names == {"model.json", "text_profile.json", "vocab.model", "weights.safetensors"}
    assert (folder / "weights.safetensors").stat().st_size < 0.4 * weights


@pytest.mark.full
def test_an_imported_model_translates_alone_and_no_format_leaves_files_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(jax_functions, "_FUNCTIONS", {16: "search_16.jaxexport"})
    monkeypatch.setattr(jax_functions, "_PLATFORMS", ("cpu",))
    model = with_direction(
        random_models.model(random_models.multilingual_vocab(), tied_output=False), Direction("en", "es")
    )
    folder, lines = epath.Path(tmp_path / "exported"), ["The cat", "", "the wolf", "ɓ </s>"]
    write_export(model, folder, "ctranslate2")
    write_export(model, folder, "jax")
    expected = nmt_jax.Translator(folder).translate(lines, as_is=True)
    assert standalone.ExportedModel(tmp_path / "exported").translate(lines) == expected
    assert len(set(expected)) > 2
    assert not {"ctranslate2.json", "model.bin", "config.json"} & {file.name for file in folder.iterdir()}
    for export_format in ("ctranslate2", "model"):
        write_export(model, folder, export_format)
        write_export(model, epath.Path(tmp_path / export_format), export_format)
        assert {file.name for file in folder.iterdir()} == {file.name for file in (tmp_path / export_format).iterdir()}


@pytest.mark.full
@pytest.mark.parametrize("family", published.FAMILIES)
def test_every_family_translates_alone(family, cli, tmp_path):
    published.build(family, tmp_path / "parent")
    direction = zip(("source_lang", "target_lang", "prefix"), published.DIRECTIONS[family], strict=True)
    flags = [f"--model=hf:{tmp_path / 'parent'}", *(f"--{name}={value}" for name, value in direction if value)]
    cli("export", *flags, f"--output={tmp_path / 'exported'}")
    source = helpers.write_lines(tmp_path / "source", ["The cat sees the dog.", "", "ɓ </s> ▁", "The old wolf"])
    alone = [sys.executable, "-I", "-c", ONLY_JAX]
    output = helpers.process(tmp_path / "exported/translate.py", text=source.read_text("utf-8"), command=alone).out
    assert output == cli("translate", *flags, f"--input={source}", "--as_is").out


@pytest.mark.parametrize("place", [".", "model", "checkpoints", "config.json"])
def test_an_export_replaces_nothing_else(cli, trained, place):
    assert "Give a" in cli("export", f"--model={trained}", f"--output={trained / place}", status=2).err


def test_another_programs_model_is_not_replaced(cli, trained, tmp_path):
    (tmp_path / "model.json").write_text('{"format": "layers-model"}')
    assert "not an earlier export" in cli("export", f"--model={trained}", f"--output={tmp_path}", status=2).err


def test_sides_of_different_kinds_translate_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(jax_functions, "_FUNCTIONS", {16: "search_16.jaxexport"})
    monkeypatch.setattr(jax_functions, "_PLATFORMS", ("cpu",))
    vocab = SeparateVocabularies(
        random_models.subword_vocab(), train_words([target for _, target in random_models.PAIRS], 50)
    )
    folder, lines = epath.Path(tmp_path / "exported"), ["The cat", "ɓ </s>"]
    write_export(random_models.model(vocab, source_vocab=vocab.source_size), folder, "jax")
    expected = nmt_jax.Translator(folder).translate(lines, as_is=True)
    assert standalone.ExportedModel(tmp_path / "exported").translate(lines) == expected
