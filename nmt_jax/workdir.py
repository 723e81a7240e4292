"""The layout of a run's folder."""

import os

import numpy as np
from etils import epath

from nmt_jax import files
from nmt_jax.errors import UserError


class Workdir:
    def __init__(self, path: epath.PathLike) -> None:
        self.path = files.path(path)
        self.config = self.path / "config.json"
        self.data = self.path / "data.json"
        self.vocab = self.path / "vocab.model"
        self.checkpoints = self.path / "checkpoints"
        self.model = self.path / "model"
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.log = self.path / "train.log"

    def holds_run(self) -> bool:
        return self.config.exists() and self.data.exists()

    def check_usable(self, overwrite: bool) -> None:
        """Refuses a place that cannot be written, and one where a run would replace files that are not a run's."""
        nearest = next(folder for folder in (self.path, *self.path.parents) if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise UserError(f"{nearest} is not a folder that can be written to. Give another --workdir.")
        in_the_way = [
            entry for entry in (self.config, self.data, self.vocab, self.model, self.metrics) if entry.exists()
        ]
        if (in_the_way or self.steps()) and not self.holds_run() and not overwrite:
            raise UserError(
                f"{self.path} is not the workdir of a run, but holds {(*in_the_way, self.checkpoints)[0].name}. "
                "Give another --workdir, or add --overwrite to replace it."
            )

    def steps(self) -> list[int]:
        """The steps that have a whole checkpoint."""
        entries = self.checkpoints.iterdir() if self.checkpoints.is_dir() else ()
        return sorted(int(entry.name) for entry in entries if entry.name.isdecimal())

    def clear(self) -> None:
        """Removes what a run writes, and nothing else."""
        for folder in (self.checkpoints, self.model, self.tensorboard):
            folder.rmtree(missing_ok=True)
        for file in (self.metrics, self.vocab, self.config, self.data):
            file.unlink(missing_ok=True)

    def weights_at(self, step: int, like: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The weights that were validated at `step`, which have the shapes of `like`."""
        import orbax.checkpoint.experimental.v1 as ocp

        if step not in self.steps():
            raise UserError(f"{self.path} has no checkpoint of step {step}. It has {self.steps() or 'none'}.")
        folder = (self.checkpoints / str(step)).resolve()
        try:
            return ocp.load_checkpointables(folder, {"average": like})["average"]
        except Exception as error:  # Orbax and TensorStore have no common type for a damaged file.
            raise UserError(f"{folder} is damaged ({str(error)[:200]}). Choose another --step.") from None
