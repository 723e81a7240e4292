"""Real runs on 8 virtual devices."""

import json
import os
import sys

import numpy as np

from tests import helpers

MESHES = {"one": (1, 1, 1), "data": (8, 1, 1), "fsdp": (1, 8, 1), "tensor": (1, 1, 8), "mixed": (2, 2, 2)}
SCRIPT = """
import json, sys, nmt_jax
for workdir, settings in json.loads(sys.argv[1]):
    nmt_jax.train(settings, workdir=workdir)
"""


def test_every_mesh_has_the_losses_of_one_device_and_resumes_on_another(task, tmp_path):
    def run(name, mesh, steps):
        settings = {"data.train": helpers.corpus(task, "train"), "data.dev": helpers.corpus(task, "dev")}
        settings |= {"train.steps": steps, "train.log_every": 1, "optimizer.learning_rate": 0.003}
        return str(tmp_path / name), {
            **helpers.TINY,
            **settings,
            "mesh": dict(zip(("data", "fsdp", "tensor"), MESHES[mesh], strict=True)),
        }

    runs = [*(run(name, name, 20) for name in MESHES), run("one", "one", 24), run("mixed", "fsdp", 24)]
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "8"}
    helpers.process(json.dumps(runs), command=[sys.executable, "-c", SCRIPT], env=environment)
    losses = {name: [record["train/loss"] for record in helpers.metrics(tmp_path / name)] for name in MESHES}
    for name, found in losses.items():
        assert len(found) == (24 if name in ("one", "mixed") else 20)
        np.testing.assert_allclose(found, losses["one"][: len(found)], atol=1e-4, rtol=0, err_msg=name)
