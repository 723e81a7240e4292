"""Compiles the train step and the search with XLA's GPU compiler, which needs no GPU. `make test-gpu` installs it."""

import functools
import itertools
import json
import math

import jax
import numpy as np
import pytest

from nmt_jax import tasks
from nmt_jax.checkpoints import quantization
from nmt_jax.config.layers import Layers, resolve
from nmt_jax.config.model import MODEL_CONFIGS
from nmt_jax.inference.backends.base import SearchOptions
from nmt_jax.inference.backends.jax_backend import JaxBackend
from nmt_jax.models.network import Network
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import SHARED_PREFIX, SpecialIds, Stream
from nmt_jax.training import compile_report, gpu_kernels, topologies
from nmt_jax.training.local_steps import make_train_step
from nmt_jax.training.trainable import TrainableParams
from tests import helpers

pytestmark = [pytest.mark.full, pytest.mark.skipif(not topologies.has_gpu_compiler(), reason="needs `make test-gpu`")]

SPECIAL, VOCAB, ROWS, LENGTH = SpecialIds(1, 1, (0,)), 1000, 16, 48  # No other size is the vocabulary's.
SMALL = {"model.width": 128, "model.ffn_width": 256, "model.encoder_layers": 1, "model.decoder_layers": 1}
SMALL |= {"model.heads": 2, "model.dropout": 0.1, "model.dtype": "bfloat16", "vocab.size": VOCAB}
RUNS = {
    **{name: {"data.task": name, **tasks.get(name).required_settings} for name in tasks.TASKS},
    **{name: {"model.name": name} for name in MODEL_CONFIGS if name not in ("transformer", "prompted")},
    "prompted": {"model.name": "prompted", "model.encoder_layers": 0},
    "fused": {"model.attention": "fused"},
    "local steps": {"optimizer.sync_every": 4, "optimizer.drop_rate": 0.99},
    "lora": {"init.model": "parent", "init.lora_rank": 8},
}
SHARDED_RUNS = {"fsdp": {"mesh.fsdp": 8}, "tensor": {"mesh.fsdp": 2, "mesh.tensor": 2}}
SHARDED_RUNS["fused tensor"] = SHARDED_RUNS["tensor"] | RUNS["fused"]


def kernels_of(lowered):
    kernels = gpu_kernels.read_kernels(lowered.compile().as_text())
    assert any(kernel.op in ("matmul", "fusion") for kernel in kernels)
    assert not [kernel for kernel in kernels if kernel.is_host_transfer]
    return kernels


def gathered(kernels):
    return [array for kernel in kernels if kernel.op == "all-gather" for array in kernel.outputs * kernel.launches]


@functools.cache
def compile_step(run, count):
    """Returns the kernels of a step, and the number of weights that it trains."""
    config = resolve(Layers(recipe=SMALL, flags={**RUNS, **SHARDED_RUNS}[run]))
    trainable = TrainableParams(config, VOCAB, SPECIAL)
    step = make_train_step(config, trainable, trainable.make_mesh(config, topologies.devices(f"h100-{count}")))
    return kernels_of(compile_report.lower_step(step, config.model, ROWS, (LENGTH, LENGTH))), trainable.num_parameters


def test_lora_computes_no_gradient_of_a_frozen_matrix():
    def has_ffn_gradient(run):
        outputs = [kernel.outputs[0] for kernel in compile_step(run, 1)[0] if kernel.op == "matmul"]
        return any(sorted(output.shape) == [128, 256] for output in outputs)

    assert has_ffn_gradient("translation")
    assert not has_ffn_gradient("lora")


def test_fused_attention_stores_no_scores():
    def stores_scores(run):
        outputs = [array for kernel in compile_step(run, 1)[0] for array in kernel.outputs if array.dtype != "pred"]
        return any(array.shape[-2:] == (LENGTH, LENGTH) for array in outputs)

    assert stores_scores("translation")
    assert not stores_scores("fused")


@pytest.mark.parametrize(("run", "count"), [*itertools.product(RUNS, (1, 8)), *itertools.product(SHARDED_RUNS, [8])])
def test_a_train_step_gathers_no_logits_and_no_more_weights_than_it_must(run, count):
    kernels, weights = compile_step(run, count)
    arrays = gathered(kernels)
    assert max((math.prod(array.shape) for array in arrays), default=0) < ROWS * LENGTH * VOCAB / 2
    if run in SHARDED_RUNS:  # For the forward and the backward pass, and Muon's updates.
        assert sum(math.prod(array.shape) for array in arrays) < 4 * weights
    else:
        assert sum(array.nbytes for array in arrays) <= 2 * weights * (count > 1)


@pytest.mark.parametrize("sharding", ["fsdp", "tensor"])
def test_a_shared_prefix_makes_no_device_gather_the_rows_of_others(sharding):
    config = resolve(Layers(recipe=SMALL, flags=RUNS["prompted"] | SHARDED_RUNS[sharding] | {"model.remat": True}))
    trainable = TrainableParams(config, VOCAB, SPECIAL)
    step = make_train_step(config, trainable, trainable.make_mesh(config, topologies.devices("h100-8")))
    batch = compile_report._abstract_batch(config.model, ROWS, (LENGTH, LENGTH))
    prefix = jax.ShapeDtypeStruct((ROWS, 21), np.int32)
    kernels = kernels_of(step.trace(batch.with_streams({SHARED_PREFIX: Stream(prefix, prefix, prefix)})).lower())
    shapes = [array.shape for array in gathered(kernels)]
    row_lengths = {2 * LENGTH, 2 * LENGTH + 2, 2 * LENGTH + 21}  # Alone, with a row's part of the prefix, and with all.
    assert shapes
    assert not [shape for shape in shapes if row_lengths & set(shape) or ROWS * (2 * LENGTH + 2) in shape]


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_search_stays_on_its_device(dtype, count):
    config, mesh = resolve(Layers(flags=SMALL)), meshes.make_mesh(devices=topologies.devices(f"h100-{count}"))
    plain = Network(config.model, VOCAB, SPECIAL, "float32")
    ones = {name: np.ones(shape, np.float32) for name, shape in plain.shapes.items()}
    backend = JaxBackend(Network(config.model, VOCAB, SPECIAL, dtype), SPECIAL, config, mesh)
    backend.weights = {
        name: jax.ShapeDtypeStruct(weight.shape, weight.dtype, sharding=meshes.replicated(mesh))
        for name, weight in quantization.convert_weights(plain, ones, dtype).items()
    }
    kernels = kernels_of(backend.lower_search(32, SearchOptions(4, 1.0, batch_size=4 * count)))
    assert any(kernel.is_in_loop for kernel in kernels)
    assert not any(kernel.link_bytes(8) for kernel in kernels)


def test_the_command_estimates_a_step_and_writes_its_hlo(tmp_path):
    settings = {**SMALL, "data.batch_tokens": 1024, "data.max_length": 64, "optimizer.name": "adamw"}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    flags += ["--topology=a100-16", f"--hlo={tmp_path / 'step.hlo'}", "--json"]
    report = json.loads(helpers.process("compile", *flags).out)
    assert (report["mesh"]["data"], report["fits"]) == (16, True)
    assert 0 < report["utilisation"] < report["flops_per_step"] / report["step_seconds"] / (16 * 312e12)
    kernels = gpu_kernels.read_kernels((tmp_path / "step.hlo").read_text())
    assert 0.7 < 16 * sum(kernel.flops * kernel.launches for kernel in kernels) / report["flops_per_step"] <= 1.05
