import json
import sys

import jax
import pytest

from tests import helpers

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
        assert exported.platforms == ("cpu", "cuda", "tpu")
        assert jax.export.is_symbolic_dim(exported.in_avals[-1].shape[0])
        assert sum(aval.size * 4 for aval in exported.in_avals[:-2]) > 0.9 * weights  # They are arguments.

    cli("export", f"--model={trained}", f"--output={folder}", "--format=model", "--dtype=int8")
    assert sorted(file.name for file in folder.iterdir()) == ["model.json", "vocab.model", "weights.safetensors"]
    assert (folder / "weights.safetensors").stat().st_size < 0.4 * weights


@pytest.mark.parametrize("place", [".", "model", "checkpoints", "config.json"])
def test_an_export_replaces_nothing_else(cli, trained, place):
    assert "Give a" in cli("export", f"--model={trained}", f"--output={trained / place}", status=2).err


def test_another_programs_model_is_not_replaced(cli, trained, tmp_path):
    (tmp_path / "model.json").write_text('{"format": "layers-model"}')
    assert "not an earlier export" in cli("export", f"--model={trained}", f"--output={tmp_path}", status=2).err
