"""Two processes on loopback that differ as the hosts of a pod or a cluster do."""

import shutil
import subprocess
import sys

import pytest

from nmt_jax.checkpoints.workdir import Workdir
from tests import helpers

pytestmark = pytest.mark.full

# On a TPU, jax.process_index() follows the place of a host's chips, and not its id at the coordinator.
SWAPPED = """
import jax
from jax._src import distributed

def swapped(*arguments, initialize=jax.distributed.initialize, **options):
    initialize(*arguments, **options)
    jax.devices()
    distributed.global_state.process_id = 1 - distributed.global_state.process_id
    assert jax.process_index() != distributed.global_state.process_id

jax.distributed.initialize = swapped
"""
# Each host has a disk of its own, and prints each program of several hosts that it compiles rather than loads.
APART = """
import os, sys
from jax._src import compiler

os.environ["NMT_JAX_CACHE"] += "/" + sys.argv[-1].rpartition("=")[2]

def noted(backend, module, devices, *rest, compile=compiler.backend_compile_and_load, **named):
    if len({device.process_index for device in devices}) > 1:
        os.write(2, f"\\ncompiles {module.operation.attributes['sym_name']}\\n".encode())
    return compile(backend, module, devices, *rest, **named)

compiler.backend_compile_and_load = noted
"""


def command(prelude):
    return [sys.executable, "-c", f"{prelude}\nimport nmt_jax.main\nnmt_jax.main.run()"]


def flags(task, workdir, settings):
    return [*helpers.task_flags(task), *helpers.flags_of(settings), f"--workdir={workdir}"]


def on_two_hosts(folder, *arguments, **options):
    with helpers.hosts(*arguments, folder=folder, **options) as children:
        return helpers.finish(children, folder)


def test_a_pod_saves_resumes_and_is_led_by_worker_0(task, tmp_path, monkeypatch):
    monkeypatch.setattr(helpers, "COMMAND", command(SWAPPED))
    run, settings = tmp_path / "run", {"train.steps": 10, "train.eval_every": 5, "train.log_every": 1, "mesh.fsdp": 2}
    other, worker_0 = on_two_hosts(tmp_path, *flags(task, run, settings))
    assert (worker_0.out.startswith("The best model"), other.out) == (True, "")
    losses = [record["train/loss"] for record in helpers.metrics(run)]
    shutil.rmtree(run / "checkpoints/10")
    _, worker_0 = on_two_hosts(tmp_path, *flags(task, run, settings))
    assert "Resuming at step 5" in worker_0.err
    assert "damaged" not in worker_0.err
    assert [record["train/loss"] for record in helpers.metrics(run)] == losses
    assert sorted(entry.name for entry in (run / "checkpoints").iterdir()) == ["10", "5"]
    _, worker_0 = on_two_hosts(tmp_path, "translate", f"--model={run}", "--step=10", f"--input={task / 'dev.en'}")
    assert worker_0.out.count("\n") == len(helpers.read_lines(task / "dev.en"))


def test_hosts_without_a_shared_home_compile_the_same_programs_at_each_start(task, tmp_path, monkeypatch):
    """A GPU host that compiled a program of the whole mesh alone would wait a day for the others' autotuning."""
    monkeypatch.setattr(helpers, "COMMAND", command(APART))
    environment = {"NMT_JAX_CACHE": str(tmp_path / "home")}
    for steps in (2, 4):
        arguments = flags(task, tmp_path / "run", {"train.steps": steps, "data.fit_memory": 0.5})
        arguments[0] = f"--train={helpers.corpus(task, 'test')}"  # So small an epoch leaves few batch sizes to try.
        outputs = on_two_hosts(tmp_path, *arguments, environment=environment)
        primary, other = (
            sorted(line for line in err.splitlines() if line.startswith("compiles")) for _, err in outputs
        )
        assert primary == other
        assert sum("train_step" in line for line in primary) >= (2 if steps == 2 else 1)


def test_a_full_disk_at_a_checkpoint_gives_one_message_and_the_run_goes_on_with_room(task, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = 'mount -t tmpfs -o size=2m tmpfs "$0"'
    if not shutil.which("unshare") or subprocess.run([*private, mount, disk], capture_output=True).returncode:
        pytest.skip("a small file system cannot be mounted here")
    settings = {"train.steps": 20, "train.eval_every": 20, "train.checkpoint_every": 2, "train.keep_checkpoints": 20}
    script = f'{mount} && "$@"; status=$?; cp -a "$0/run" "$0/../run"; exit $status'
    arguments = flags(task, disk / "run", settings)
    err = helpers.process(*arguments, command=[*private, script, str(disk), *helpers.COMMAND], status=2).err
    assert [line for line in err.splitlines() if "Error" in line or "Traceback" in line] == [err.splitlines()[-1]]
    assert "A checkpoint could not be saved" in err
    assert "(No space left on device). The earlier ones are whole. Make room" in err
    last = Workdir(tmp_path / "run").steps()[-1]
    assert f"Resuming at step {last}" in helpers.process(*flags(task, tmp_path / "run", settings)).err
