"""The layout of a run's folder."""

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
