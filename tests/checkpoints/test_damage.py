"""Only what is wrong in a checkpoint's files is damage. The state here is a few small arrays, with no model."""

import contextlib
import os
import shutil
import sys
import tempfile
import urllib.parse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nmt_jax.checkpoints import restore
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.errors import Outage, UserError
from nmt_jax.training.checkpoints import CheckpointWriter, restore_newest
from nmt_jax.training.optimizers import OptimizerState
from nmt_jax.training.progress import Progress
from nmt_jax.training.step import TrainState
from tests import helpers
from tests.bucket import Bucket

# When Orbax meets a bad file, it abandons its other reads.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore:coroutine")
ARRAY_DATA = "weights/ocdbt.process_0/d/*"
FILES = ["_CHECKPOINT_METADATA", "weights/_METADATA", "weights/manifest.ocdbt", "weights/d/*", ARRAY_DATA]


def state(rows=64):
    weights = {"layer.matrix": jnp.asarray(np.random.default_rng(0).normal(size=(rows, 64)), jnp.float32)}
    return TrainState(weights, weights, OptimizerState(weights, {}, jnp.float32(1), jnp.ones(1)))


def resume(folder, rows=64):
    like = jax.tree.map(
        lambda array: jax.ShapeDtypeStruct(array.shape, "float32", sharding=array.sharding), state(rows)
    )
    return restore_newest(Workdir(folder), like)[1].step


def save(folder, *steps):
    with contextlib.closing(CheckpointWriter(Workdir(folder), keep=3)) as checkpoints:
        for step in steps:
            checkpoints.save(state(), Progress(step=step))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    save(folder := tmp_path_factory.mktemp("saved"), 1, 2)
    return folder


@pytest.fixture
def run(saved):
    """A copy in a folder that another user can enter, which pytest's are not."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(shutil.copytree(saved, folder, dirs_exist_ok=True))


def assert_not_called_damage(error, run):
    assert "damaged" not in str(error)
    assert "--overwrite" not in str(error)
    assert sorted(entry.name for entry in (run / "checkpoints").iterdir()) == ["1", "2"]


@pytest.mark.parametrize("pattern", FILES)
@pytest.mark.parametrize("harm", ["removed", "cut", "overwritten"])
def test_a_harmed_file_is_damage_and_its_checkpoint_is_kept_aside(run, pattern, harm, caplog):
    for file in (run / "checkpoints/2").glob(pattern):
        content = file.read_bytes()
        file.unlink()
        if harm != "removed":
            file.write_bytes(content[:40] + b"\xff" * (len(content) - 40 if harm == "overwritten" else 0))
    assert resume(run) == 1
    assert [record.name for record in caplog.records if record.levelname == "ERROR"] == []
    assert "2 is damaged" in caplog.text
    assert sorted(entry.name for entry in (run / "checkpoints").iterdir()) == ["1", "damaged-2.bak"]


@pytest.mark.parametrize(
    ("error", "kind", "advice"),
    [
        (TypeError("a bug of ours"), UserError, "report"),
        (ValueError("Attempted to create a barrier across a subset of processes"), UserError, "report"),
        (FileNotFoundError("Orbax takes a file that it cannot reach for missing"), UserError, "Check the disk"),
        (MemoryError(), UserError, "out of memory"),
        (jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Error allocating device buffer"), UserError, "mesh.fsdp"),
        (ConnectionResetError(104, "Connection reset by peer"), Outage, "again"),
        (ValueError("UNAVAILABLE: Error reading: HTTP response code: 503"), Outage, "again"),
    ],
    ids=repr,
)
def test_a_failure_on_intact_files_is_not_damage(run, monkeypatch, error, kind, advice):
    read = restore.read_checkpoint

    def fail_on_newest(workdir, step, like):
        if step == 2:
            raise error
        return read(workdir, step, like)

    monkeypatch.setattr(restore, "read_checkpoint", fail_on_newest)
    for load in (lambda: resume(run), lambda: restore.weights_at(Workdir(run), 2)):
        with pytest.raises(UserError, match=advice) as failure:
            load()
        assert failure.type is kind
        assert_not_called_damage(failure.value, run)


def test_a_checkpoint_of_another_shape_is_not_damage(run):
    with pytest.raises(UserError, match=r"config\.json") as failure:
        resume(run, rows=32)
    assert_not_called_damage(failure.value, run)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
@pytest.mark.parametrize("pattern", [*FILES, "weights", "weights/d", "."])
def test_a_file_that_may_not_be_read_is_not_damage(run, pattern):
    assert resume(run) == 2  # All is imported and compiled before this process gives up its rights.
    entries = [run / "checkpoints/2"] if pattern == "." else list((run / "checkpoints/2").glob(pattern))
    for entry in (run, *run.rglob("*")):
        entry.chmod(0o755)
    for entry in entries:
        entry.chmod(0)
    user = os.geteuid()
    os.seteuid(user or 65534)  # Root may read anything.
    try:
        with pytest.raises(UserError, match="permission denied") as failure:
            resume(run)
    finally:
        os.seteuid(user)
        for entry in entries:
            entry.chmod(0o755)
    assert_not_called_damage(failure.value, run)


def test_a_bug_in_a_save_is_not_taken_for_a_full_disk(run, monkeypatch):
    monkeypatch.setattr("nmt_jax.training.checkpoints._all_checksums", lambda *_: int("ours"))
    with pytest.raises(UserError, match=r"could not be saved.*report"):
        save(run, 3)


def in_subprocess(code, **options):
    """The clients of a bucket read their address from the environment once."""
    return helpers.process(command=[sys.executable, "-c", f"from {__name__} import *\n{code}"], **options)


@pytest.mark.full
def test_in_a_bucket_only_damage_sets_a_checkpoint_aside_and_all_of_it_is_kept(monkeypatch):
    def fail_requests(name, status):
        def route(handler, path):
            return (
                (status, "Not now") if f"checkpoints/2/{name}" in urllib.parse.unquote(path) else serve(handler, path)
            )

        monkeypatch.setattr(bucket.RequestHandlerClass, "route", route)

    def files(folder):
        prefix = f"run/checkpoints/{folder}/"
        named = ((name, content) for name, content in bucket.objects.items() if name.startswith(prefix))
        return {name.removeprefix(prefix): content for name, content in named if not name.endswith("/")}

    with Bucket() as bucket:
        options = {"env": os.environ | bucket.environment(), "cwd": Path(__file__).parents[2]}
        in_subprocess("save('gs://bucket/run', 1, 2)", **options)
        serve, before = bucket.RequestHandlerClass.route, dict(bucket.objects)
        for name, status, raised in [("weights/d/", 403, "UserError"), ("_CHECKPOINT_METADATA", 503, "Outage")]:
            fail_requests(name, status)
            no_backoff = "import asyncio; sleep = asyncio.sleep; asyncio.sleep = lambda _: sleep(0.01)\n"
            err = in_subprocess(no_backoff + "resume('gs://bucket/run')", status=1, **options).err
            assert f"{raised}: gs://bucket/run/checkpoints/2 could not be loaded" in err
            assert bucket.objects == before
        monkeypatch.undo()
        bucket.objects["run/checkpoints/2/weights/manifest.ocdbt"] = b"cut"
        damaged = files(2)
        in_subprocess("assert resume('gs://bucket/run') == 1; save('gs://bucket/run', 2)", **options)
        in_subprocess("assert resume('gs://bucket/run') == 2", **options)
        bucket.shutdown()
    assert files("damaged-2.bak") == damaged
    assert bucket.refused == []
