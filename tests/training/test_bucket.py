"""A gs:// workdir, through the real client libraries and a fake bucket."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.numpy

from tests import helpers
from tests.bucket import Bucket

SETTINGS = {"train.steps": 20, "train.eval_every": 5, "train.log_every": 1, "train.keep_checkpoints": 2}
WORKDIR = "--workdir=gs://bucket/run"


@pytest.fixture
def bucket():
    with Bucket() as server:
        yield server
        server.shutdown()
    assert server.refused == []


def on_a_new_machine(bucket, disk):
    disk.mkdir(exist_ok=True)
    return {**os.environ, **bucket.environment(), "TMPDIR": str(disk), "NMT_JAX_CACHE": str(disk / "cache")} | {
        "JAX_COMPILATION_CACHE_DIR": f"{os.environ['NMT_JAX_CACHE']}/compiled"
    }


def losses(records):
    return [(record["step"], record["train/loss"], record.get("dev/loss")) for record in records]


def records_in(bucket):
    return map(json.loads, bucket.objects["run/metrics.jsonl"].splitlines())


@pytest.mark.full
def test_a_run_survives_a_kill_in_a_save_and_the_loss_of_every_disk(task, bucket, tmp_path, cli):
    disk = shutil.copytree(task, tmp_path / "disk")
    flags = [*helpers.task_flags(disk), *helpers.flags_of(SETTINGS)]
    cli(*flags, f"--workdir={tmp_path / 'local'}")
    with subprocess.Popen([*helpers.COMMAND, *flags, WORKDIR], env=on_a_new_machine(bucket, disk)) as child:
        try:
            helpers.wait_until(lambda: any("checkpoints/15/" in name for name in list(bucket.objects)), [child])
        finally:
            child.kill()
    shutil.rmtree(disk)
    again = helpers.process(*flags, WORKDIR, env=on_a_new_machine(bucket, tmp_path / "other"))
    assert "Resuming at step 10" in again.err
    assert losses(records_in(bucket)) == losses(helpers.metrics(tmp_path / "local"))
    weights = safetensors.numpy.load(bucket.objects["run/model/weights.safetensors"])
    np.testing.assert_equal(weights, safetensors.numpy.load_file(tmp_path / "local/model/weights.safetensors"))
    assert bucket.objects["run/train.log"].count(b"Training data: read") == 2
    assert {name.split("/")[2] for name in bucket.objects if "/checkpoints/" in name} == {"15", "20"}


@pytest.mark.full
def test_two_hosts_share_a_bucket_from_prepared_data_to_a_translation(task, bucket, tmp_path):
    environment = on_a_new_machine(bucket, tmp_path / "disk") | {"JAX_NUM_CPU_DEVICES": "1"}
    helpers.process("prepare", *helpers.task_flags(task), "--output=gs://bucket/data", env=environment)
    flags = ["--train=gs://bucket/data", *helpers.flags_of({**helpers.TINY, **SETTINGS, "mesh.fsdp": 2}), WORKDIR]
    for _ in range(2):
        with helpers.hosts(*flags, folder=tmp_path, environment=environment) as children:
            primary, _ = helpers.finish(children, tmp_path)
        first = [*records_in(bucket)]
        bucket.objects["run/checkpoints/20/_CHECKPOINT_METADATA"] = b"{"
    assert "20 is damaged" in primary.err
    assert bucket.objects["run/checkpoints/damaged-20.bak/_CHECKPOINT_METADATA"] == b"{"
    assert any(name.startswith("run/checkpoints/damaged-20.bak/weights/ocdbt.process_1/d/") for name in bucket.objects)
    assert [record["step"] for record in first] == list(range(1, 21))
    output = "--output=gs://bucket/output.txt"
    helpers.process("translate", "--model=gs://bucket/run", "--step=15", output, text="a\n\nb\n", env=environment)
    assert bucket.objects["output.txt"].count(b"\n") == 3
    refusal = helpers.process(*flags[:-1], "--workdir=gs://other/run", status=2, env=environment)
    assert "Check that the bucket exists" in refusal.err
