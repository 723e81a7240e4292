"""The layout of a run's folder."""

import os
from typing import Any

import numpy as np
from etils import epath

from nmt_jax import files
from nmt_jax.checksums import checksum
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
        self.lock = self.path / "train.lock"

    def holds_run(self) -> bool:
        return self._is_ours() and self.config.exists()

    def check_usable(self) -> None:
        """Refuses a place that cannot be written, and one where a run would replace files that are not a run's."""
        nearest = next(folder for folder in (self.path, *self.path.parents) if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise UserError(f"{nearest} is not a folder that can be written to. Give another --workdir.")
        for entry in () if self._is_ours() else self._written():
            if entry.exists() and (not entry.is_dir() or any(entry.iterdir())):
                raise UserError(
                    f"{self.path} is not the workdir of a run, and a run would replace its {entry.name}. "
                    "Give another --workdir."
                )

    def steps(self) -> list[int]:
        """The steps that have a whole checkpoint."""
        entries = self.checkpoints.iterdir() if self.checkpoints.is_dir() else ()
        return sorted(int(entry.name) for entry in entries if entry.name.isdecimal())

    def clear(self) -> None:
        """Removes what a run writes, and nothing else."""
        for entry in self._written():
            if entry.is_dir():
                entry.rmtree()
            else:
                entry.unlink(missing_ok=True)

    def weights_at(self, step: int, like: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The weights that were validated at `step`, which have the shapes of `like`."""
        import orbax.checkpoint.experimental.v1 as ocp

        if step not in self.steps():
            raise UserError(f"{self.path} has no checkpoint of step {step}. It has {self.steps() or 'none'}.")
        folder = (self.checkpoints / str(step)).resolve()
        try:
            weights = ocp.load_checkpointables(folder, {"average": like})["average"]
            about: Any = ocp.checkpointables_metadata(folder).custom_metadata
            if checksum([weights[name] for name in sorted(weights)]) != about["checksums"]["average"]:
                raise ValueError("its checksum is wrong")
            return weights
        except Exception as error:  # Orbax and TensorStore have no common type for a damaged file.
            raise UserError(f"{folder} is damaged ({str(error)[:200]}). Choose another --step.") from None

    def _written(self) -> tuple[epath.Path, ...]:
        """data.json marks the folder as a run's, so it is written first and removed last."""
        return self.config, self.checkpoints, self.model, self.tensorboard, self.metrics, self.vocab, self.data

    def _is_ours(self) -> bool:
        return files.is_json_with(self.data, "format_version", "fingerprint")
