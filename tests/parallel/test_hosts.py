"""Two real processes on loopback."""

import os
import shutil
import signal

import numpy as np
import pytest

from nmt_jax import UserError
from nmt_jax.checkpoints.load import open_model
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.parallel import hosts
from tests import helpers

SETTINGS = {"train.steps": 20, "train.log_every": 1, "train.eval_every": 10, "optimizer.learning_rate": 0.003}


def flags(task, workdir, **changes):
    return [*helpers.task_flags(task), *helpers.flags_of({**SETTINGS, **changes}), f"--workdir={workdir}"]


def column(workdir, name):
    return [record[name] for record in helpers.metrics(workdir) if name in record]


@pytest.fixture(scope="module")
def alone(task, tmp_path_factory):
    """A run on one device of 20 steps, which is then extended to 24, and a copy from before that."""
    from nmt_jax.main import main

    folder = tmp_path_factory.mktemp("alone")
    assert main(flags(task, folder / "24", **{"mesh.data": 1})) == 0
    shutil.copytree(folder / "24", folder / "20")
    assert main(flags(task, folder / "24", **{"train.steps": 24})) == 0
    return folder


@pytest.mark.full
@pytest.mark.parametrize("axis", ["data", "fsdp", "tensor"])
def test_two_hosts_have_the_losses_of_one_device_and_one_host_resumes_their_run(task, alone, tmp_path, cli, axis):
    run = tmp_path / "run"
    with helpers.hosts(*flags(task, run, **{f"mesh.{axis}": 2}), folder=tmp_path) as children:
        primary, other = helpers.finish(children, tmp_path)
    assert "on 2 host(s)" in primary.err
    assert primary.out.startswith("The best model")
    assert other.out == ""
    assert "Step" not in other.err
    cli(*flags(task, run, **{"train.steps": 24, f"mesh.{axis}": 1}))
    for name in ("train/loss", "dev/loss"):
        np.testing.assert_allclose(column(run, name), column(alone / "24", name), atol=1e-4, rtol=0)
    assert column(run, "dev/bleu") == pytest.approx(column(alone / "24", "dev/bleu"))


@pytest.mark.full
def test_two_hosts_resume_the_run_of_one_past_a_damaged_checkpoint(task, alone, tmp_path):
    run = shutil.copytree(alone / "24", tmp_path / "run")
    for file in (run / "checkpoints/24/weights/ocdbt.process_0/d").iterdir():
        file.write_bytes(b"")
    with helpers.hosts(*flags(task, run, **{"train.steps": 24, "mesh.data": 2}), folder=tmp_path) as children:
        assert "24 is damaged" in helpers.finish(children, tmp_path)[0].err
    np.testing.assert_allclose(column(run, "train/loss"), column(alone / "24", "train/loss"), atol=1e-4, rtol=0)


def logged(run):
    return (run / "metrics.jsonl").read_bytes().count(b"\n") if (run / "metrics.jsonl").exists() else 0


@pytest.mark.full
@pytest.mark.parametrize(("host", "number"), [(1, signal.SIGTERM), (0, signal.SIGINT)])
def test_a_signal_to_one_host_makes_both_save_one_step(task, tmp_path, host, number):
    run, endless = tmp_path / "run", {"train.steps": 10**6, "train.eval_every": 10**6}
    with helpers.hosts(*flags(task, run, **endless), folder=tmp_path) as children:
        helpers.wait_until(lambda: logged(run) > 40, children)
        children[host].send_signal(number)
        helpers.finish(children, tmp_path, status=130)
    assert Workdir(run).steps()[-1] == column(run, "step")[-1]


@pytest.mark.full
@pytest.mark.parametrize("victim", [1, 0])
def test_when_one_host_is_killed_the_other_exits_with_an_error(task, tmp_path, victim):
    run, endless = tmp_path / "run", {"train.steps": 10**6, "train.eval_every": 10**6}
    with helpers.hosts(*flags(task, run, **endless), folder=tmp_path) as children:
        helpers.wait_until(lambda: logged(run) > 3, children)
        children[victim].kill()
        assert children[1 - victim].wait(timeout=400) not in (0, 2, 130)


@pytest.mark.full
def test_a_timed_run_on_two_hosts_is_repeated_exactly_by_its_config(task, tmp_path):
    timed = [*helpers.task_flags(task), "--config.train.minutes=1.2", "--config.train.patience=0"]
    for name, arguments in {"timed": timed, "again": [f"--config={tmp_path}/timed/config.json"]}.items():
        with helpers.hosts(*arguments, f"--workdir={tmp_path / name}", folder=tmp_path) as children:
            helpers.finish(children, tmp_path)
    last = Workdir(tmp_path / "timed").steps()[-1]
    np.testing.assert_equal(*(open_model(tmp_path / name, last).weights for name in ("timed", "again")))


@pytest.mark.full
def test_two_hosts_translate_each_line_once_and_only_the_primary_host_has_the_text(task, trained, tmp_path, cli):
    lines = helpers.write_lines(tmp_path / "input", ["", *helpers.read_lines(task / "dev.en"), "..."])
    arguments = "translate", f"--model={trained}", f"--input={lines}"
    with helpers.hosts(*arguments, folder=tmp_path) as children:
        primary, other = helpers.finish(children, tmp_path)
    assert (primary.out, other.out) == (cli(*arguments).out, "")


def test_a_mistake_that_the_primary_host_finds_is_told_on_every_host(tmp_path):
    with helpers.hosts("--train=missing.tsv", f"--workdir={tmp_path / 'run'}", folder=tmp_path) as children:
        for output in helpers.finish(children, tmp_path, status=2):
            assert "missing.tsv: no such file" in output.err


@pytest.mark.full
def test_hosts_with_different_commands_are_refused(tmp_path):
    with helpers.hosts(
        "translate", "--model=a", flags_of_host=lambda host: [f"--input={host}"], folder=tmp_path
    ) as children:
        assert "input is '0' on host 0 and '1' on host 1" in helpers.finish(children, tmp_path, status=2)[1].err


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, None),
        ({"SLURM_NTASKS": "8"}, None),  # A batch script, outside srun.
        ({"SLURM_STEP_NUM_TASKS": "1"}, None),
        ({"SLURM_STEP_NUM_TASKS": "8"}, {"cluster_detection_method": "slurm"}),
        ({"TPU_ML_PLATFORM": "JAX"}, {}),
        ({"TPU_ML_PLATFORM": "JAX", "TPU_WORKER_HOSTNAMES": "a,b"}, {}),
        ({"TPU_ML_PLATFORM": "JAX", "TPU_WORKER_HOSTNAMES": "localhost"}, None),
        ({"TPU_ML_PLATFORM": "JAX", "JAX_PLATFORMS": "cpu"}, None),
    ],
)
def test_a_cluster_is_told_from_the_environment_alone(monkeypatch, environment, expected):
    calls = []
    with monkeypatch.context() as patch:
        patch.setattr("jax.distributed.initialize", lambda heartbeat_timeout_seconds, **options: calls.append(options))
        patch.setattr(os, "environ", environment)
        hosts.initialize()
        hosts.initialize(processes=1)
    assert calls == ([] if expected is None else [expected])


def slurm_gpus(monkeypatch, layout, local_id, visible, **variables):
    """What JAX is told to use, by a task on the last of three nodes."""
    environment = {"SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_TASKS_PER_NODE": layout, "SLURM_NODEID": "2"}
    environment |= {"SLURM_LOCALID": str(local_id), "CUDA_VISIBLE_DEVICES": visible, **variables}
    calls = []
    with monkeypatch.context() as patch:
        patch.setattr("jax.distributed.initialize", lambda **options: calls.append(options))
        patch.setattr(os, "environ", environment)
        hosts.initialize()
    return calls[0].get("local_device_ids")


@pytest.mark.parametrize(
    ("layout", "local_id", "visible", "variables", "expected"),
    [
        pytest.param("1(x3)", 0, "0,1,2,3", {}, [0, 1, 2, 3], id="a task a node"),
        pytest.param("4(x2),1", 0, "2,5", {}, [0, 1], id="alone on a part of a node"),
        pytest.param("1(x3)", 0, "", {}, [], id="a task a node, and Slurm lists no GPU"),
        pytest.param("4(x3)", 3, "0,1,2,3", {"SLURM_GPUS_ON_NODE": "4"}, [3], id="a task a GPU"),
        pytest.param("4(x3)", 3, "", {}, None, id="a task a GPU, and Slurm lists none"),
        pytest.param("2(x3)", 1, "0,1,2,3", {}, [2, 3], id="two tasks share four"),
        pytest.param("4(x3)", 3, "0", {"SLURM_GPUS_PER_TASK": "1"}, [0], id="gpus-per-task=1"),
        pytest.param("4(x3)", 3, "0,1,2,3", {"SLURM_GPUS_PER_TASK": "a100:1"}, [3], id="the same with gpu-bind=none"),
        pytest.param("2(x3)", 1, "2,3", {"SLURM_GPUS_PER_TASK": "2"}, [0, 1], id="gpus-per-task=2"),
        pytest.param("2(x3)", 1, "0,1", {"SLURM_TRES_PER_TASK": "cpu=4,gres/gpu:h100=2"}, [0, 1], id="tres-per-task"),
        pytest.param("1(x3)", 0, "0,1", {"JAX_LOCAL_DEVICE_IDS": "1"}, None, id="the user has chosen"),
    ],
)
def test_a_slurm_task_takes_its_share_of_the_gpus(monkeypatch, layout, local_id, visible, variables, expected):
    assert slurm_gpus(monkeypatch, layout, local_id, visible, **variables) == expected


def test_slurm_tasks_that_do_not_divide_the_gpus_are_reported(monkeypatch, caplog):
    assert slurm_gpus(monkeypatch, "3(x3)", 0, "0,1,2,3") == [0]
    assert "3 tasks use 3 of this node's 4 GPUs" in caplog.text
    with pytest.raises(UserError, match="8 tasks on a node with 4 GPUs"):
        slurm_gpus(monkeypatch, "8(x3)", 0, "0,1,2,3")


@pytest.mark.parametrize("arguments", [("a:1", 2, None), ("a:1", 2, 2), ("a", 2, 0), ("1234", 2, 0), (None, 2, 0)])
def test_an_incomplete_address_is_refused(arguments):
    with pytest.raises(UserError, match="HOST:PORT"):
        hosts.initialize(*arguments)


@pytest.mark.full
def test_two_hosts_score_and_evaluate_the_text_of_the_primary_host(task, trained, tmp_path, cli):
    for command, flag in (("score", "--input"), ("evaluate", "--test")):
        arguments = command, f"--model={trained}", f"{flag}={helpers.corpus(task, 'dev')}"
        with helpers.hosts(*arguments, folder=tmp_path) as children:
            primary, other = helpers.finish(children, tmp_path)
        assert (primary.out, other.out) == (cli(*arguments).out, "")


@pytest.mark.full
def test_a_host_that_is_killed_in_a_save_is_no_mistake_of_the_user(task, tmp_path):
    run, keys = tmp_path / "run", {"train.steps": 10**6, "train.eval_every": 10**6, "train.checkpoint_every": 1}
    with helpers.hosts(*flags(task, run, **keys), folder=tmp_path) as children:
        helpers.wait_until(lambda: logged(run) > 3, children)
        children[1].kill()
        assert children[0].wait(timeout=400) not in (0, 2, 130)


def test_one_process_trains_apart_from_the_others_of_its_slurm_step(monkeypatch, tmp_path, cli):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    monkeypatch.setattr("jax.distributed.initialize", lambda **_: pytest.fail("It joined the others."))
    assert "no such file" in cli("--train=missing.tsv", "--num_processes=1", f"--workdir={tmp_path}", status=2).err
