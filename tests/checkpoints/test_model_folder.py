"""A model folder can be saved, moved and opened, and damage to it is noticed."""

import json
import shutil

import numpy as np
import pytest

from nmt_jax import Translator, UserError
from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.load import open_model
from nmt_jax.io import paths
from tests import helpers


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_save_move_open(trained, task, tmp_path, dtype):
    model = open_model(trained, dtype=dtype)
    model_folder.save(paths.path(tmp_path / "here"), model)
    moved = (tmp_path / "here").rename(tmp_path / "då there")
    opened = open_model(moved)
    assert (opened.config, opened.step) == (model.config, model.step)
    assert opened.profiles == model.profiles
    assert opened.profiles[""].source.count("the") > 100
    np.testing.assert_equal(opened.weights, model.weights)
    translations = Translator(moved).translate(helpers.read_lines(task / "test.en"))
    assert np.mean(np.array(translations) == helpers.read_lines(task / "test.es")) >= 0.9


@pytest.mark.parametrize("name", ["model.json", "vocab.model", "weights.safetensors", "text_profile.json"])
@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:-2] + bytes([b[-2] ^ 1]) + b[-1:]])
def test_damage_is_named(trained, tmp_path, name, damage):
    folder = shutil.copytree(trained / "model", tmp_path / "model")
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(UserError, match=name):
        open_model(folder)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format_version": model_folder.FORMAT_VERSION + 1}))
    with pytest.raises(UserError, match="Upgrade"):
        open_model(tmp_path)
