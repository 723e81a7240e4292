"""Whole runs, stopped, resumed and made to fail."""

import gc
import json
import logging
import random
import shutil
import signal
import subprocess
import time
import types

import jax
import numpy as np
import orbax.checkpoint.experimental.v1 as ocp
import pytest

import nmt_jax
from nmt_jax.checkpoints import restore
from nmt_jax.checkpoints.load import open_model
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.training import checkpoints, planning, validation
from nmt_jax.training.step import TrainState
from tests import helpers

SHORT = {"train.steps": 20, "train.eval_every": 5, "train.log_every": 2, "train.keep_checkpoints": 2}


class AfterEachStep(nmt_jax.Callback):
    def __init__(self, action):
        self.action = action

    def on_step_end(self, trainer):
        self.action(trainer.step)


@pytest.fixture(scope="module")
def train(task):
    def run(workdir, settings=SHORT, **options):
        corpora = {"train": helpers.corpus(task, "train"), "dev": helpers.corpus(task, "dev")}
        return nmt_jax.train({**helpers.TINY, **settings}, workdir=workdir, **{**corpora, **options})

    return run


@pytest.fixture(scope="module")
def unbroken(train, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    train(workdir)
    return workdir


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "run")


def untimed(workdir):
    return [{**row, "train/target_tokens_per_s": None, "train/flops_per_s": None} for row in helpers.metrics(workdir)]


def assert_same_run(first, second):
    assert untimed(first) == untimed(second)
    last = Workdir(first).steps()[-1]
    np.testing.assert_equal(open_model(first, last).weights, open_model(second, last).weights)


def fail_at(monkeypatch, step, error):
    save = checkpoints.training.Checkpointer.save_checkpointables_async

    def failing(self, saved_step, *arguments, **options):
        if saved_step == step:
            raise error
        return save(self, saved_step, *arguments, **options)

    monkeypatch.setattr(checkpoints.training.Checkpointer, "save_checkpointables_async", failing)


def test_a_run_resumes_exactly_after_a_failed_save(train, unbroken, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        fail_at(patch, 15, OSError(28, "No space left on device"))
        with pytest.raises(nmt_jax.UserError, match="No space left"):
            train(tmp_path)
    (tmp_path / "checkpoints" / "15.orbax-checkpoint-tmp").mkdir()
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 1')
    assert Workdir(tmp_path).steps()[-1] == 10
    train(tmp_path)
    assert_same_run(tmp_path, unbroken)


@pytest.mark.parametrize("seconds_a_step", [pytest.param(700, marks=pytest.mark.full), 1400])
def test_a_timed_run_ends_on_time_and_its_config_repeats_it(train, tmp_path, monkeypatch, seconds_a_step):
    """The clock is a fake one, on which the machine turns out faster or slower than it was measured to be."""
    clock = types.SimpleNamespace(passed=0, monotonic=lambda: time.monotonic() + clock.passed)
    with monkeypatch.context() as patch:
        patch.setattr(planning, "time", clock)
        patch.setattr(planning, "_measure_pace", lambda *_: planning.Pace(step=1000, validation=1000))
        tick = AfterEachStep(lambda _: setattr(clock, "passed", clock.passed + seconds_a_step))
        result = train(tmp_path / "first", {"train.minutes": 1000}, callbacks=tick)
    assert clock.passed == pytest.approx(60_000, rel=0.1)
    assert result.steps == json.loads((tmp_path / "first/config.json").read_text())["train"]["steps"]
    nmt_jax.train(tmp_path / "first/config.json", workdir=tmp_path / "second")
    assert_same_run(tmp_path / "first", tmp_path / "second")


def test_early_stopping_keeps_the_best_and_counts_across_a_resume(train, tmp_path, monkeypatch):
    scores = iter([9, 5, 5, 5, 5, 5, 5])
    monkeypatch.setattr(validation.Validator, "__call__", lambda *_: validation.Validation(1.0, {"bleu": next(scores)}))
    settings = {**SHORT, "train.steps": 100, "train.patience": 4}
    with monkeypatch.context() as patch:
        fail_at(patch, 20, KeyboardInterrupt())
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path, settings)
    result = train(tmp_path, settings)
    assert (result.steps, result.best_step, result.dev_bleu) == (25, 5, 9)
    assert Workdir(tmp_path).steps() == [5, 20, 25]
    assert open_model(tmp_path).step == 5


def test_an_ended_run_is_left_alone_and_a_higher_limit_extends_it(train, copy, unbroken, caplog):
    assert train(copy).steps == 20
    assert helpers.metrics(copy) == helpers.metrics(unbroken)
    assert nmt_jax.train({"train.steps": 24}, workdir=copy).steps == 24
    last, first_new = (row["train/learning_rate"] for row in helpers.metrics(copy) if row["step"] in (20, 22))
    assert first_new > 2 * last
    assert f"The learning rate had fallen to {last:.2g}" in caplog.text
    assert helpers.metrics(copy)[: len(helpers.metrics(unbroken))] == helpers.metrics(unbroken)


def test_other_settings_or_text_are_refused(train, copy, unbroken, task):
    with pytest.raises(nmt_jax.UserError, match=r"run holds .*model.width was 32 and is now 64.*overwrite=True"):
        train(copy, {"model.width": 64})
    with pytest.raises(
        nmt_jax.UserError, match=r"training text was .*train.en.*pairs.* and is now .*test.en.*40 pairs.*init="
    ):
        train(copy, train=helpers.corpus(task, "test"))
    with pytest.raises(nmt_jax.UserError, match="no such file"):
        train(copy, train="missing.tsv", overwrite=True)
    assert_same_run(copy, unbroken)


@pytest.mark.parametrize("name", ["config.json", "data.json", "checkpoints/epoch3.pt", "tensorboard/events"])
def test_a_folder_of_other_files_is_not_taken_over(train, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(nmt_jax.UserError, match="not the workdir of a run"):
        train(tmp_path, overwrite=True)
    assert (tmp_path / name).read_text() == "{}"


def test_a_model_whose_checkpoints_were_removed_is_not_replaced(train, copy):
    shutil.rmtree(copy / "checkpoints")
    with pytest.raises(nmt_jax.UserError, match="no checkpoint to go on from"):
        train(copy)


@pytest.mark.parametrize("name", ["config.json", "prepared/prepared.json", "model/model.json"])
def test_what_a_later_release_wrote_is_not_made_again(train, copy, name):
    newer = json.dumps({**json.loads((copy / name).read_text()), "format_version": 99})
    (copy / name).write_text(newer)
    with pytest.raises(nmt_jax.UserError, match=r"format version 99.*Upgrade"):
        train(copy, {**SHORT, "train.steps": 25})
    assert (copy / name).read_text() == newer


def test_new_decode_settings_reach_the_model_of_an_ended_run(train, copy):
    train(copy, {**SHORT, "decode.beam": 7})
    assert open_model(copy).config.decode.beam == 7


def test_ctrl_c_saves_the_step_that_it_interrupts(train, unbroken, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, callbacks=AfterEachStep(lambda step: step == 7 and signal.raise_signal(signal.SIGINT)))
    assert Workdir(tmp_path).steps() == [5, 8]
    train(tmp_path)
    assert_same_run(tmp_path, unbroken)


@pytest.mark.parametrize("damage", ["a value", "a cut file", "the counts"])
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(train, copy, unbroken, damage, caplog):
    newest = copy / "checkpoints" / "20"
    if damage == "a value":
        metadata = ocp.checkpointables_metadata(newest).custom_metadata
        parts = ocp.load_checkpointables(newest, dict.fromkeys(TrainState._fields))
        parts["average"]["embedding.matrix"] = parts["average"]["embedding.matrix"].at[3, 3].multiply(-1)
        ocp.save_checkpointables(newest, parts, overwrite=True, custom_metadata=metadata)
    elif damage == "a cut file":
        file = max((file for file in (newest / "average").rglob("*") if file.is_file()), key=lambda f: f.stat().st_size)
        file.write_bytes(file.read_bytes()[:1000])
    else:
        file = newest / "_CHECKPOINT_METADATA"
        file.write_text(file.read_text().replace('"skipped": 0', '"skipped": 1'))
    if damage != "the counts":
        with pytest.raises(nmt_jax.UserError, match="20 is damaged"):
            restore.weights_at(Workdir(copy), 20)
    train(copy)
    assert "20 is damaged" in caplog.text
    assert "from step 15" in caplog.text
    gc.collect()
    assert "never retrieved" not in caplog.text
    assert_same_run(copy, unbroken)


@pytest.mark.full
def test_a_killed_run_frees_its_workdir_and_resumes_to_the_same_weights(train, task, tmp_path):
    settings = {**SHORT, "train.steps": 60, "train.eval_every": 30, "train.checkpoint_every": 2}
    flags = [*helpers.task_flags(task), *(f"--config.{key}={value}" for key, value in settings.items())]
    killed, rng = tmp_path / "killed", random.Random(0)
    for step in (4, 26):
        with subprocess.Popen([*helpers.COMMAND, *flags, f"--workdir={killed}"]) as child:
            try:
                while child.poll() is None and max(Workdir(killed).steps(), default=0) < step:
                    time.sleep(0.01)
                with pytest.raises(nmt_jax.UserError, match="Another run is using"):
                    train(killed, settings, overwrite=True)
                time.sleep(rng.uniform(0, 0.3))  # Nearly all of this run's time goes to saves.
            finally:
                child.kill()
    train(killed, settings)
    train(tmp_path / "whole", settings)
    assert_same_run(killed, tmp_path / "whole")


@pytest.mark.parametrize(
    "keys", [{"optimizer.learning_rate": 1e9}, {"optimizer.learning_rate": 3e38, "train.checkpoint_every": 1}]
)
def test_a_diverging_run_stops_and_saves_nothing_broken(train, tmp_path, keys):
    with pytest.raises(nmt_jax.UserError, match=r"diverged.*learning_rate"):
        train(tmp_path, {**SHORT, **keys})
    for step in Workdir(tmp_path).steps():
        saved = ocp.load_checkpointables(tmp_path / f"checkpoints/{step}", {"weights": None})["weights"]
        assert all(np.isfinite(weight).all() for weight in saved.values())


@pytest.mark.full
def test_kills_at_any_moment_from_the_start_change_nothing(train, task, tmp_path):
    """Each kill comes a random time after a random line of the log, from reading the text onwards."""
    settings = {**SHORT, "train.steps": 120, "train.eval_every": 10, "train.checkpoint_every": 3}
    command = [*helpers.COMMAND, *helpers.task_flags(task), *helpers.flags_of(settings), f"--workdir={tmp_path / 'a'}"]
    rng = random.Random(1)
    for lines in sorted(rng.randrange(1, 12) for _ in range(8)):
        with subprocess.Popen(command, stderr=subprocess.PIPE) as child:
            log_lines = [child.stderr.readline() for _ in range(lines)]
            time.sleep(rng.uniform(0, 0.5))
            child.kill()
        assert child.returncode in (0, -signal.SIGKILL), log_lines
    train(tmp_path / "a", settings)
    train(tmp_path / "whole", settings)
    assert_same_run(tmp_path / "a", tmp_path / "whole")


def test_nothing_compiles_after_the_first_step(train, tmp_path, caplog):
    try:
        with caplog.at_level(logging.WARNING):
            train(tmp_path, callbacks=AfterEachStep(lambda _: jax.config.update("jax_log_compiles", True)))
    finally:
        jax.config.update("jax_log_compiles", False)
    assert [message[:80] for message in caplog.messages if "XLA compilation" in message] == []


def test_validation_counts_each_pair_once(unbroken, task):
    translator, last = nmt_jax.Translator(unbroken, step=20), helpers.metrics(unbroken)[-1]
    sources, targets = (helpers.read_lines(task / name) for name in ("dev.en", "dev.es"))
    tokens = sum(map(len, open_model(unbroken).vocab.encode(targets)))
    assert last["dev/loss"] == pytest.approx(-sum(translator.score(sources, targets)) / tokens, rel=1e-4)


def test_prepared_data_gives_the_same_run_and_a_resume_is_tied_to_its_vocabulary(unbroken, task, tmp_path, cli):
    cli("prepare", *helpers.task_flags(task), f"--output={tmp_path / 'data'}")
    nmt_jax.train({**helpers.TINY, **SHORT}, train=tmp_path / "data", workdir=tmp_path / "run")
    assert_same_run(tmp_path / "run", unbroken)
    cli("prepare", *helpers.task_flags(task), f"--dev={helpers.corpus(task, 'test')}", f"--output={tmp_path / 'data'}")
    with pytest.raises(nmt_jax.UserError, match="the validation text was"):
        nmt_jax.train(workdir=tmp_path / "run")
    cli("prepare", *helpers.task_flags(task), "--config.vocab.size=400", f"--output={tmp_path / 'data'}")
    with pytest.raises(nmt_jax.UserError, match=r"the vocabulary was \w{16} and is now \w{16}"):
        nmt_jax.train(workdir=tmp_path / "run")


def test_a_resume_takes_moved_corpora_and_makes_its_own_data_again(train, copy, unbroken, task, tmp_path):
    moved = shutil.copytree(task, tmp_path / "moved")
    shutil.rmtree(copy / "checkpoints/20")
    next(copy.glob("prepared/shards/*.target.*")).write_bytes(b"")
    with pytest.raises(nmt_jax.UserError, match="dev_fingerprint"):
        train(copy, dev=helpers.corpus(task, "test"))
    with pytest.raises(nmt_jax.UserError, match=r"validation text was .*dev.en.*41 pairs.*test.en.*40 pairs"):
        train(shutil.copytree(unbroken, tmp_path / "other"), dev=helpers.corpus(task, "test"))
    train(copy, train=helpers.corpus(moved, "train"), dev=helpers.corpus(moved, "dev"))
    assert_same_run(copy, unbroken)


def test_the_clock_brings_checkpoints_between_those_of_the_steps(train, tmp_path):
    train(tmp_path, {**SHORT, "train.checkpoint_minutes": 1e-9, "train.keep_checkpoints": 20})
    assert Workdir(tmp_path).steps() == sorted([*range(2, 21, 2), 5, 15])


def test_a_lost_model_is_made_again_and_a_lost_config_wipes_nothing(train, copy, unbroken):
    (copy / "model/weights.safetensors").write_bytes(b"")
    (copy / "data.json").write_bytes(b"")
    train(copy)
    np.testing.assert_equal(open_model(copy).weights, open_model(unbroken).weights)
    shutil.copy(unbroken / "data.json", copy)
    (copy / "config.json").unlink()
    with pytest.raises(nmt_jax.UserError, match="cannot go on"):
        train(copy)
    assert Workdir(copy).steps() == Workdir(unbroken).steps()
