"""Layers resolve in their order, and each key's life cycle is what stored runs and models depend on."""

import dataclasses
import json
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax.config.keys import flatten
from nmt_jax.config.layers import Layers, resolve
from nmt_jax.config.schema import KEYS, Config
from nmt_jax.errors import UserError

ORDER = ["recipe", "task", "parent", "saved", "prepared", "problem", "file", "corpora", "flags", "derived"]


@given(st.dictionaries(st.sampled_from(ORDER), st.integers(1, 100)))
def test_the_last_layer_that_states_a_key_wins(seeds):
    config = resolve(Layers(**{layer: {"seed": seed} for layer, seed in seeds.items()}))
    assert config.seed == (seeds[max(seeds, key=ORDER.index)] if seeds else 0)


@pytest.mark.parametrize(
    ("layers", "limits"),
    [
        (Layers(file={"train.steps": 9, "train.epochs": 2}), (9, 2, 0)),
        (Layers(file={"train.steps": 9, "train.epochs": 2}, flags={"train.minutes": 5}), (0, 0, 5)),
        (Layers(problem={"train.epochs": 2}, file={"seed": 1}), (0, 2, 0)),
        (Layers(recipe={"train.steps": 600}, file={"train.epochs": 2}, flags={"train.steps": 0}), (600, 0, 0)),
    ],
)
def test_a_limit_replaces_all_limits_below_it(layers, limits):
    train = resolve(layers).train
    assert (train.steps, train.epochs, train.minutes) == limits


def test_a_partial_config_is_typed_although_its_model_is_not_valid_yet():
    layers = Layers(flags={"model.width": 20, "data.source_lang": "en"})  # The default 8 heads do not divide 20.
    assert (layers.partial().data.source_lang, layers.partial().stated("model.heads")) == ("en", None)
    with pytest.raises(UserError, match="does not divide"):
        resolve(layers)


def test_each_architecture_has_only_its_own_keys():
    rnn = resolve(Layers(flags={"model.name": "rnn", "model.gated": KEYS["model.gated"].default})).model
    assert {"cell", "gated"} & {field.name for field in dataclasses.fields(rnn)} == {"cell"}
    with pytest.raises(UserError, match=r"model\.cell is for model\.name=rnn"):
        resolve(Layers(flags={"model.cell": "lstm"}))


def test_a_model_folder_stores_the_keys_that_format_version_1_did():
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored/0.1.0.zip") as archive:
        manifests = [json.loads(archive.read(name)) for name in archive.namelist() if name.endswith("/model.json")]
    stored = {name for manifest in manifests for name in flatten(manifest["config"])}
    rnn = Config().updated({"model.name": "rnn"})
    assert stored == Config().stored_settings().keys() | rnn.stored_settings().keys()
