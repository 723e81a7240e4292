import json
import sys
from pathlib import Path

import pytest

from nmt_jax import api
from nmt_jax.training.config_layers import user_layers
from tests import helpers

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["tatoeba", "multi30k", "wmt", "wmt:base", "wmt:big", ROOT / "configs/wmt.py"])
def test_a_shipped_config_resolves_offline_and_reads_back(cli, name, tmp_path, monkeypatch):
    monkeypatch.setattr("nmt_jax.io.reading.download", lambda url: pytest.fail(f"fetched {url}"))
    printed = cli("config", f"--config={name}").out
    (tmp_path / "config.json").write_text(printed)
    assert cli("config", f"--config={tmp_path / 'config.json'}").out == printed
    assert json.loads(printed)["data"]["train"][0].startswith(("https://", "tfds:", "problem:"))


def test_the_recipe_fills_in_what_is_left_out(cli, task):
    config = json.loads(cli("config", f"--train={helpers.corpus(task, 'train')}", "--config.model.width", "48").out)
    assert (config["model"]["width"], config["model"]["ffn_width"]) == (48, 144)
    assert config["train"]["steps"] or config["train"]["epochs"]


def test_the_command_line_replaces_a_configs_limits_and_data():
    settings = user_layers("multi30k", {"train.minutes": 2.0, "data.train": ("a.fr.gz,a.cs.gz",)}).merged()
    assert not {"train.epochs", "data.dev"} & set(settings)
    assert (settings["data.source_lang"], settings["data.target_lang"]) == ("fr", "cs")


def test_the_page_of_keys_is_current():
    printed = helpers.process(ROOT / "scripts/config_keys.py", command=[sys.executable]).out
    assert printed.splitlines() == (ROOT / "docs/config.md").read_text("utf-8").splitlines(), "Run `make docs`."


def test_with_no_data_the_recipes_keys_stay_open(cli):
    config = json.loads(cli("config", "--config.model.width=20").out)
    assert (config["model"]["width"], config["model"]["heads"], config["train"]["steps"]) == (20, None, None)


def test_a_runs_config_means_the_same_as_a_file_and_as_a_dict(tmp_path, monkeypatch):
    record = {"train": {"steps": 70, "minutes": 2}, "limits_asked": {"train.minutes": 2}}
    (tmp_path / "config.json").write_text(json.dumps(record))
    settings = []

    def record_settings(layers, workdir, *_, **__):
        settings.append(layers.merged())
        return api.TrainResult(workdir, 0, 0, {}, 0.0)

    monkeypatch.setattr(api, "train_from_layers", record_settings)
    api.train(record, workdir=tmp_path / "run")
    api.train(tmp_path / "config.json", workdir=tmp_path / "run")
    expected = {"train.steps": 70, "train.epochs": 0, "train.minutes": 0}
    assert settings == [expected, expected]
