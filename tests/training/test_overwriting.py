"""`--overwrite` keeps the old run until the new one has taken a step, and removes only what a run wrote."""

import json
import shutil

import pytest
from etils import epath

from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.io import folders
from nmt_jax.training import planning, step
from tests import helpers

USERS_FILES = (
    "notes.txt",
    "model/README.md",
    "checkpoints/300-copy/a",
    "tensorboard/plot.png",
    "prepared/shards/notes",
)


@pytest.fixture
def run(trained, tmp_path, cli):
    """A finished run, among whose files the user has put some, and an export."""
    run = shutil.copytree(trained, tmp_path / "run")
    for name in USERS_FILES:
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_text("mine")
    cli("export", f"--model={run}", "--format=model", f"--output={run / 'best' / 'v1'}")
    return run


@pytest.fixture
def train(run, task, cli):
    def train(*flags, status=0):
        return cli("train", *helpers.task_flags(task), f"--workdir={run}", *flags, status=status)

    return train


def users_files(run):
    return {name: content for name, content in helpers.snapshot(run).items() if name in USERS_FILES or "/v1/" in name}


def out_of_memory(*_):
    raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 99999999999 bytes.")


@pytest.mark.parametrize("fault", ["command", "memory", "time"])
def test_a_new_run_that_cannot_take_a_step_changes_nothing(run, train, monkeypatch, fault):
    before = helpers.snapshot(run)
    if fault == "command":
        flags = ["--config.train.metrics=command", "--config.train.validation_command=no-such-scorer"]
        message = "no-such-scorer"
    elif fault == "memory":
        monkeypatch.setattr(step.TrainStep, "init_state", out_of_memory)
        flags, message = ["--config.train.steps=5"], "Lower data.batch_tokens"
    else:
        monkeypatch.setattr(planning, "_measure_pace", lambda *_: planning.Pace(step=100, validation=1))
        flags, message = ["--config.train.minutes=3"], "no time to train"
    assert message in train("--overwrite", *flags, status=2).err
    assert helpers.snapshot(run) == before


def test_only_the_old_runs_files_go(run, train):
    before = users_files(run)
    train("--overwrite", "--config.train.steps=3", "--config.data.max_ratio=9")
    assert users_files(run) == before
    assert len(before) == len(USERS_FILES) + 4  # Those of the export.
    assert Workdir(run).steps() == [3]
    assert [record["step"] for record in helpers.metrics(run)] == [3]
    assert model_folder.load(epath.Path(run / "model")).step == 3
    assert json.loads((run / "config.json").read_text())["data"]["max_ratio"] == 9
    assert len(list(run.glob("tensorboard/events*"))) == 1
    assert not list(run.glob(".*"))
    train("--config.train.steps=3", "--config.data.max_ratio=9", "--config.decode.beam=7")
    assert users_files(run) == before


def test_a_run_that_died_while_replacing_another_starts_again(run, train, monkeypatch):
    remove_files = folders.remove_files

    def die_halfway(folder, names):
        remove_files(folder, list(names)[:2])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(folders, "remove_files", die_halfway)
        train("--overwrite", "--config.train.steps=3", status=130)
    train("--config.train.steps=3")
    assert Workdir(run).steps() == [3]


def test_a_run_does_not_remove_its_own_corpus(run, train):
    test = helpers.write_lines(run / "held_out_test.jsonl", ['{"source": "a", "target": "b"}'])
    assert "would remove its own corpus" in train("--overwrite", f"--test={test}", status=2).err
