"""A user's callbacks watch and steer a run, from Python or from a config file."""

import json
import sys
import types

import pytest

import nmt_jax
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.training.callback import Control
from tests import helpers

SHORT = {**helpers.TINY, "train.steps": 20, "train.eval_every": 5, "train.log_every": 2}
CONFIG = """
import nmt_jax

@nmt_jax.register
class CountWeights(nmt_jax.Callback):
    name = "count_weights"

    def on_validate(self, trainer):
        return {"model/arrays": len(trainer.ema_weights())}

def get_config():
    return {"train.callbacks": "count_weights"}
"""


@pytest.fixture
def train(task, tmp_path):
    def run(callbacks=(), settings=SHORT):
        corpora = {"train": helpers.corpus(task, "train"), "dev": helpers.corpus(task, "dev")}
        return nmt_jax.train(settings, workdir=tmp_path, callbacks=callbacks, **corpora)

    return run


class Recorder(nmt_jax.Callback):
    def __init__(self):
        self.calls, self.records = [], []

    def on_train_begin(self, trainer):
        self.calls.append(("begin", trainer.step))

    def on_validate(self, trainer):
        self.calls.append(("validate", trainer.step))

    def on_log(self, trainer, record):
        self.records.append(record)

    def on_save(self, trainer):
        self.calls.append(("save", trainer.step))

    def on_train_end(self, trainer):
        self.calls.append(("end", trainer.step))


class StopAtRecord(nmt_jax.Callback):
    def __init__(self, step):
        self.step = step

    def on_log(self, trainer, record):
        if record["step"] == self.step:
            trainer.control.stop = True


def test_hooks_follow_the_run_and_the_history_is_what_was_logged(train, tmp_path):
    result = train(recorder := Recorder())
    at_validations = [(hook, step) for step in (5, 10, 15, 20) for hook in ("validate", "save")]
    assert recorder.calls == [("begin", 0), *at_validations, ("end", 20)]
    assert [record["step"] for record in recorder.records] == sorted({*range(2, 21, 2), 5, 15})
    assert result.history == recorder.records == helpers.metrics(tmp_path)


@pytest.mark.parametrize(("record_step", "last_step"), [(2, 3), (5, 5)])
@pytest.mark.full
def test_a_stopped_run_has_a_model_and_can_be_resumed(train, tmp_path, record_step, last_step):
    """A record without a validation is logged while the next step runs."""
    stopped = train([StopAtRecord(record_step)])
    assert (stopped.steps, stopped.best_step, Workdir(tmp_path).steps()) == (last_step, last_step, [last_step])
    resumed = train()
    assert (resumed.steps, resumed.history[: len(stopped.history)]) == (20, stopped.history)


def test_an_error_in_a_callback_reaches_the_caller_and_ends_the_others(train):
    class Failing(nmt_jax.Callback):
        def on_step_end(self, trainer):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        train([recorder := Recorder(), Failing()])
    assert recorder.calls == [("begin", 0), ("end", 1)]
    with pytest.raises(nmt_jax.UserError, match="Give instances"):
        train([Failing])


def test_a_config_file_registers_a_callback_whose_values_are_logged(cli, task, tmp_path):
    (tmp_path / "mine.py").write_text(CONFIG)
    flags = [*helpers.task_flags(task), *helpers.flags_of(SHORT), f"--workdir={tmp_path / 'run'}"]
    refusal = cli("train", *flags, "--config.train.callbacks=count_wieghts", status=2).err
    assert "no callback named count_wieghts" in refusal
    cli("train", f"--config={tmp_path / 'mine.py'}", *flags)
    assert helpers.metrics(tmp_path / "run")[-1]["model/arrays"] == len(nmt_jax.Translator(tmp_path / "run").weights)
    assert json.loads((tmp_path / "run/config.json").read_text())["train"]["callbacks"] == ["count_weights"]


def test_a_notebook_gets_a_progress_bar_although_it_is_no_terminal(train, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    train()
    assert "20/20" in capsys.readouterr().err


def test_mistakes_in_a_callback_are_named(train):
    with pytest.raises(nmt_jax.UserError, match="Did you mean on_validate"):
        type("Misspelt", (nmt_jax.Callback,), {"on_validation": lambda *_: None})
    with pytest.raises(nmt_jax.UserError, match=r"Scalar\.on_validate returned 0\.5"):
        train(type("Scalar", (nmt_jax.Callback,), {"on_validate": lambda *_: 0.5})())
    with pytest.raises(AttributeError):
        Control(1).should_stop = True
