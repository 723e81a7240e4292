"""Real runs on 8 virtual devices."""

import json
import os
import sys

import numpy as np
import pytest

from tests import helpers

MESHES = {"one": (1, 1, 1), "data": (8, 1, 1), "fsdp": (1, 8, 1), "tensor": (1, 1, 8), "mixed": (2, 2, 2)}
SCRIPT = """
import json, sys, nmt_jax
for workdir, settings in json.loads(sys.argv[1]):
    nmt_jax.train(settings, workdir=workdir)
"""
MUON = """
import jax, numpy as np
from nmt_jax.parallel.mesh import make_mesh, weight_shardings
from nmt_jax.training.muon import orthogonalise
shapes = {"a": (8, 24), "b": (24, 8), "c": (8, 8)}
axes = {"a": ("embed", "mlp"), "b": ("mlp", "embed"), "c": ("heads", "embed")}
gradients = {name: np.random.default_rng(0).normal(size=shape).astype("f4") for name, shape in shapes.items()}
def updates(*mesh):
    shardings = weight_shardings(make_mesh(*mesh), axes, shapes)
    updates = jax.jit(lambda matrices: orthogonalise(matrices, shardings, "float32"))(gradients)
    return np.concatenate([np.ravel(matrix) for matrix in updates.values()])
np.testing.assert_allclose(updates(8, 1, 1), updates(1, 1, 1), atol=1e-4)
"""
EIGHT = {"JAX_NUM_CPU_DEVICES": "8"}


def test_muon_is_the_same_with_more_devices_than_matrices():
    helpers.process(command=[sys.executable, "-c", MUON], env={**os.environ, **EIGHT})


@pytest.mark.full
def test_every_mesh_has_the_losses_of_one_device_and_resumes_on_another(task, tmp_path):
    def run(name, mesh, steps):
        settings = {"data.train": helpers.corpus(task, "train"), "data.dev": helpers.corpus(task, "dev")}
        settings |= {"train.steps": steps, "train.log_every": 1, "optimizer.learning_rate": 0.003}
        settings |= {"model.heads": 8, "vocab.size": 451}  # No mesh divides that vocabulary.
        return str(tmp_path / name), {
            **helpers.TINY,
            **settings,
            "mesh": dict(zip(("data", "fsdp", "tensor"), MESHES[mesh], strict=True)),
        }

    runs = [*(run(name, name, 20) for name in MESHES), run("one", "one", 24), run("mixed", "fsdp", 24)]
    helpers.process(json.dumps(runs), command=[sys.executable, "-c", SCRIPT], env={**os.environ, **EIGHT})
    losses = {name: [record["train/loss"] for record in helpers.metrics(tmp_path / name)] for name in MESHES}
    for name, run_losses in losses.items():
        assert len(run_losses) == (24 if name in ("one", "mixed") else 20)
        np.testing.assert_allclose(run_losses, losses["one"][: len(run_losses)], atol=1e-4, rtol=0, err_msg=name)
