"""`optimizer.sync_every` and `optimizer.drop_rate`, against the same rule written out in NumPy."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from nmt_jax.errors import UserError
from nmt_jax.parallel.mesh import make_mesh
from nmt_jax.training.local_steps import LocalStep, check_plan, make_train_step
from nmt_jax.training.trainable import TrainableParams
from tests import helpers
from tests.training.test_step import BATCHES, CONFIG, SPECIAL

PLAIN_SGD = {"optimizer.name": "sgd", "optimizer.momentum": 0.0, "optimizer.weight_decay": 0.0}
PLAIN_SGD |= {"optimizer.clip_norm": 0.0, "model.dropout": 0.0}
SLOW_LINKS = {"optimizer.sync_every": 2, "optimizer.drop_rate": 0.99}
RATE = np.float32(0.1)


def make_step(settings, devices):
    config = CONFIG.updated(settings)
    return make_train_step(config, TrainableParams(config, 41, SPECIAL), make_mesh(devices))


def flat(weights):
    return np.array(ravel_pytree(jax.device_get(weights))[0])


def largest_in_bfloat16(drift, drop_rate):
    sent = np.zeros_like(drift)
    for start in range(0, len(drift), 4096):
        places = start + np.argsort(-abs(drift[start : start + 4096]))[: int(np.ceil((1 - drop_rate) * 4096))]
        sent[places] = (drift[places].view(np.uint32) >> 16 << 16).view(np.float32)
    return sent


@pytest.mark.parametrize("drop_rate", [0.99, pytest.param(0.0, marks=pytest.mark.full)])
def test_devices_step_alone_and_send_their_largest_changes(drop_rate):
    alone = make_step(PLAIN_SGD, 1)
    together = make_step(PLAIN_SGD | {"optimizer.sync_every": 2, "optimizer.drop_rate": drop_rate}, 2)
    state = together.init_state()
    shared, unravel = ravel_pytree(jax.device_get(state.weights))
    shared, drifts = np.array(shared), np.zeros((2, shared.size), np.float32)
    for step in range(5):
        batch = BATCHES.for_step(step)
        state, metrics = together(state, batch, np.int32(step), RATE)
        for device, drift in enumerate(drifts):
            rows = jax.tree.map(lambda array, device=device: np.split(array, 2)[device], batch)
            share = rows.loss_mask.sum() / (batch.loss_mask.sum() / 2)
            start = alone.init_state(jax.device_get(unravel(shared + drift)))
            drift += flat(alone(start, rows, np.int32(step), np.float32(RATE * share))[0].weights) - (shared + drift)
        if step % 2:
            sent = np.stack([largest_in_bfloat16(drift, drop_rate) if drop_rate else drift for drift in drifts])
            shared, drifts = shared + sent.mean(0), drifts - sent
        assert metrics.loss.tokens == batch.loss_mask.sum()
        np.testing.assert_allclose(flat(state.weights), shared, atol=2e-4)
    kept = [flat({name: both[device] for name, both in state.optimizer.drift.items()}) for device in range(2)]
    np.testing.assert_allclose(kept, drifts, atol=2e-4)
    assert abs(drifts).max() > 0.005


@pytest.mark.parametrize(("settings", "devices"), [({}, 2), (SLOW_LINKS, 1)])
def test_the_step_is_the_ordinary_one_unless_there_is_something_to_save(settings, devices):
    assert not isinstance(make_step(settings, devices), LocalStep)


def test_sharded_weights_are_refused(cli, task, tmp_path):
    flags = helpers.flags_of(SLOW_LINKS | {"mesh.fsdp": 2})
    err = cli("train", *helpers.task_flags(task), *flags, f"--workdir={tmp_path / 'run'}", status=2).err
    assert "need the whole model on each device" in err


@pytest.mark.parametrize(("steps", "eval_every", "name"), [(12, 0, "train.steps"), (300, 5, "train.eval_every")])
def test_a_plan_in_which_the_model_would_not_move_is_refused(steps, eval_every, name):
    config = CONFIG.updated({"optimizer.sync_every": 50, "train.steps": steps, "train.eval_every": eval_every})
    with pytest.raises(UserError, match=f"raise {name}"):
        check_plan(config, make_mesh(2))
    check_plan(config, make_mesh(1))


@pytest.mark.full
def test_a_run_learns_and_resumes_exactly_but_only_on_its_mesh(cli, task, tmp_path):
    settings = SLOW_LINKS | {"optimizer.schedule": "inverse_sqrt", "optimizer.warmup_steps": 30}

    def train(name, steps, *flags, status=0):
        flags = [*helpers.task_flags(task), *helpers.flags_of(settings | {"train.steps": steps}), *flags]
        return cli("train", *flags, "--config.train.eval_every=1000", f"--workdir={tmp_path / name}", status=status)

    train("whole", 500)
    train("resumed", 101)  # Between two exchanges.
    before = helpers.snapshot(tmp_path / "resumed" / "checkpoints")
    for flag in ("--config.mesh.data=1", "--config.mesh.fsdp=2", "--devices=0"):
        assert "only with mesh.data=2" in train("resumed", 500, flag, status=2).err
    flags = *helpers.task_flags(task), "--config.optimizer.sync_every=50", "--config.train.steps=12"
    assert "Lower optimizer.sync_every" in cli("train", *flags, f"--workdir={tmp_path / 'short'}", status=2).err
    assert helpers.snapshot(tmp_path / "resumed" / "checkpoints") == before
    train("resumed", 500)
    whole, resumed = (helpers.metrics(tmp_path / name)[-1] for name in ("whole", "resumed"))
    assert whole["dev/loss"] == resumed["dev/loss"]
    assert whole["dev/bleu"] > 80
    assert (
        "BLEU"
        in cli("evaluate", f"--model={tmp_path / 'whole'}", f"--test={helpers.corpus(task, 'test')}", "--step=500").out
    )
