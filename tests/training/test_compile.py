"""`compile`. The default tests put the CPU's devices in place of a slice; the full ones need the TPU compiler."""

import importlib.util
import json
import re
import sys

import jax
import pytest

from nmt_jax.parallel import mesh as meshes
from nmt_jax.training import topologies
from tests import helpers

SMALL = {**helpers.TINY, "data.max_length": 16, "data.batch_tokens": 128, "optimizer.name": "adamw", "vocab.size": 451}
FLAGS = ["--topology=v5e-8", *(f"--config.{key}={value}" for key, value in SMALL.items())]


@pytest.fixture
def on_cpu(monkeypatch):
    monkeypatch.setattr(topologies, "devices", lambda name: jax.devices())


@pytest.mark.full
def test_it_reports_the_mesh_the_padding_the_memory_and_the_work(cli, on_cpu):
    report = json.loads(cli("compile", *FLAGS, "--config.mesh.fsdp=2", "--config.train.accumulate=2", "--json").out)
    assert report["mesh"] == {"data": 1, "fsdp": 2, "tensor": 1}
    assert (report["rows"], report["padding_rows"], report["row_lengths"]) == (2, 2, [64, 64])
    assert "data.batch_tokens=256" in report["advice"][0]
    assert report["fits"]
    assert report["bytes_per_device"] > 16 * report["weights"] / 2  # Weights, average and two moments.
    # At this size, attention and the operations between the products are a large part.
    assert 1 < report["flops_per_step"] / (6 * report["weights"] * 128) < 2


def test_every_chunk_of_a_large_output_layer_counts(cli, on_cpu):
    flags = "--config.vocab.size=32000", "--config.data.batch_tokens=8192", "--json"
    report = json.loads(cli("compile", *FLAGS, *flags).out)
    assert 1 < report["flops_per_step"] / (6 * report["weights"] * 8192) < 2


def test_the_hlo_never_replaces_a_corpus(cli, tmp_path):
    source, target = (helpers.write_lines(tmp_path / name, ["A line."]) for name in ("a.en", "a.de"))
    assert "is the input" in cli("compile", *FLAGS, f"--train={source},{target}", f"--hlo={target}", status=2).err
    assert helpers.read_lines(target) == ["A line."]


@pytest.mark.parametrize(
    ("message", "expected"),
    [("Ran out of memory in memory space hbm. Used 21.95G of 15.75G hbm.", "21.95 GiB"), ("No HBM left.", "unknown")],
)
def test_a_program_that_the_compiler_refuses_gets_advice(cli, on_cpu, monkeypatch, message, expected):
    def refuse(program):
        raise jax.errors.JaxRuntimeError(f"RESOURCE_EXHAUSTED: {message}")

    monkeypatch.setattr(jax.stages.Lowered, "compile", refuse)
    monkeypatch.setattr(meshes, "device_memory", lambda device: 16 * 2**30)
    out = cli("compile", *FLAGS).out
    assert re.search(rf"bytes_per_device +{expected} of 16.00 GiB.*\nfits +no\n", out)
    assert "model.remat=true" in out
    assert "decode.beam" in out


def test_mistakes_name_their_remedy(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "libtpu", None)
    assert 'pip install "nmt-jax[tpu]"' in cli("compile", *FLAGS, status=2).err
    monkeypatch.setattr(topologies, "has_gpu_compiler", lambda: False)
    assert 'pip install "nmt-jax[gpu-compiler]"' in cli("compile", *FLAGS, "--topology=H100-8", status=2).err
    assert "v5e-4, -8, -16" in cli("compile", *FLAGS, "--topology=v5e-7", status=2).err
    assert "vocab.size" in cli("compile", "--topology=v5e-8", "--config.model.width=64", status=2).err


@pytest.mark.full
@pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason='needs the TPU compiler: pip install ".[tpu]"')
@pytest.mark.parametrize(
    ("config", "topology", "tokens"),
    [("wmt:big", "v5e-8", 32768), ("wmt:big", "v5e-256", 32768), ("wmt:3b", "v5e-64", 131072)],
)
def test_the_wmt_models_fit_their_slices(config, topology, tokens):
    report = json.loads(helpers.process("compile", f"--config={config}", f"--topology={topology}", "--json").out)
    assert report["fits"]
    assert 1 < report["flops_per_step"] / (6 * report["weights"] * tokens) < 1.7  # Remat adds a third.
