"""float32 means float32 on every device: XLA's default would round a product's inputs to TF32 or bfloat16."""

import re

import jax
import pytest

from nmt_jax.exporters import jax_functions
from nmt_jax.inference.backends.base import SearchOptions
from nmt_jax.inference.backends.jax_backend import JaxBackend
from nmt_jax.parallel import mesh as meshes
from nmt_jax.training.step import TrainStep
from nmt_jax.training.trainable import TrainableParams
from tests.training.test_step import BATCHES, CONFIG, SPECIAL


def products(program):
    """Returns the type of the inputs of each product in a StableHLO text, and whether it has the highest precision."""
    lines = [line for line in program.splitlines() if re.search(r"stablehlo\.(dot|convolution)", line)]
    return {(re.search(r": \(tensor<(?:[\d?]+x)*(\w+)>", line)[1], "[HIGHEST, HIGHEST]" in line) for line in lines}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {("f32", True)}),
        ({"model.dtype": "bfloat16"}, {("bf16", False)}),
        pytest.param({"model.name": "rnn", "train.r_drop": 1.0}, {("f32", True)}, marks=pytest.mark.full),
    ],
    ids=["float32", "bfloat16", "rnn"],
)
def test_the_step_with_muon_and_the_search_keep_float32_products_whole(monkeypatch, settings, expected):
    monkeypatch.setattr(meshes, "platform", lambda: "gpu")
    config, mesh = CONFIG.updated(settings), meshes.make_mesh(1)
    trainable = TrainableParams(config, 41, SPECIAL)
    train_step, backend = TrainStep(config, trainable, mesh), JaxBackend(trainable.network, SPECIAL, config, mesh)
    backend.weights = train_step.abstract_weights
    assert products(train_step.trace(BATCHES.for_step(0)).lower(lowering_platforms=("cuda",)).as_text()) == expected
    assert products(backend.lower_search(16, SearchOptions(2, 1.0)).as_text()) == expected


@pytest.mark.full
def test_an_export_keeps_float32_products_whole(trained, tmp_path, cli):
    cli("export", f"--model={trained}", "--format=jax", f"--output={tmp_path / 'export'}")
    files = [tmp_path / "export" / name for name in jax_functions._FUNCTIONS.values()]
    for file in files:
        assert products(jax.export.deserialize(bytearray(file.read_bytes())).mlir_module()) == {("f32", True)}
