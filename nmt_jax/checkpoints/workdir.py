"""The layout of a run's folder."""

import contextlib
import io
import time
import uuid
import zipfile
from collections.abc import Callable

import numpy as np
from etils import epath

from nmt_jax import hosts
from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading, writing

_WHOLE = "commit_success.txt"
_SHARING_SECONDS = 65  # NFS may show a folder as it was a minute ago.


class Workdir:
    def __init__(self, path: epath.PathLike) -> None:
        self.path = paths.path(path)
        self.in_bucket = paths.in_bucket(self.path)
        self.config = self.path / "config.json"
        self.data = self.path / "data.json"
        self.prepared = self.path / "prepared"
        self.packing = self.prepared / "packing"
        self.checkpoints = self.path / "checkpoints"
        self.model = self.path / "model"
        self.best = self.path / "best"  # A model folder for each metric but the first.
        self.start = self.path / "start"  # A parent of which some is frozen, or the tables made of word vectors.
        self.metrics = self.path / "metrics.jsonl"
        self.samples = self.path / "samples.jsonl"
        self.report = self.path / "report.html"
        self.test = self.path / "held_out_test.jsonl"  # Held out from a translation memory.
        self.tensorboard = self.path / "tensorboard"
        self.log = self.path / "train.log"
        self.lock = self.path / "train.lock"

    def models(self) -> list[epath.Path]:
        """The folder of the best model by each metric."""
        return [self.model, *(sorted(self.best.iterdir()) if self.best.is_dir() else ())]

    def holds_run(self) -> bool:
        return self._is_ours() and self.config.exists()

    def check_usable(self) -> None:
        """Refuses a place that cannot be written, and one where a run would replace files that are not a run's."""
        writing.check_writable(self.path, "--workdir")
        for entry in () if self._is_ours() else (*self._results(), self.prepared, self.data):
            if entry.exists() and (not entry.is_dir() or any(entry.iterdir())):
                raise UserError(
                    f"{self.path} is not the workdir of a run, and a run would replace its {entry.name}. "
                    "Give another --workdir."
                )

    def check_shared(self) -> None:
        """Every host calls it. The lead leaves a file with a new name, which the others must come to see."""

        def leave() -> str:
            (self.prepared / (name := f".shared-{uuid.uuid4()}")).write_bytes(b"")
            return name

        def look() -> None:
            deadline = time.monotonic() + _SHARING_SECONDS
            while not mark.exists():
                if time.monotonic() > deadline:
                    raise UserError(f"{self.path} is not shared by all hosts. Give a bucket, or a disk that all share.")
                time.sleep(0.5)

        if hosts.count() > 1:
            mark = self.prepared / hosts.from_lead(leave)
            try:
                hosts.on_each(look)
            finally:
                if hosts.leads():
                    mark.unlink()

    def steps(self) -> list[int]:
        """The steps that have a whole checkpoint. In a bucket, which cannot rename, Orbax marks those with a file."""
        entries = self.checkpoints.iterdir() if self.checkpoints.is_dir() else ()
        numbered = (entry for entry in entries if entry.name.isdecimal())
        return sorted(int(entry.name) for entry in numbered if not self.in_bucket or (entry / _WHOLE).exists())

    def checkpoint(self, step: int) -> epath.Path:
        return paths.absolute(self.checkpoints / str(step))

    def remembered(self, name: str, make: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
        """Keeps a plan of packing, which takes many seconds to find for a large corpus. The archive has checksums."""
        file = self.packing / f"{name}.npz"
        with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
            return list(np.load(io.BytesIO(file.read_bytes())).values())
        arrays = make()
        if hosts.leads():
            np.savez(archive := io.BytesIO(), *arrays)
            self.packing.mkdir(parents=True, exist_ok=True)
            writing.write_bytes(file, archive.getvalue())
        return arrays

    def clear(self) -> None:
        """Removes a run's results. Its data stays, for the next run to use or replace."""
        for entry in self._results():
            if entry.is_dir():
                entry.rmtree()
            else:
                entry.unlink(missing_ok=True)

    def _results(self) -> tuple[epath.Path, ...]:
        models = self.model, self.best, self.start
        records = self.tensorboard, self.metrics, self.samples, self.report
        return self.config, self.checkpoints, *models, *records, self.test, self.packing

    def _is_ours(self) -> bool:
        """data.json marks the folder as a run's, so it is written first. A prepared folder has one too."""
        marked = reading.is_json_with(self.data, "format_version", "fingerprint")
        marked = marked or (self.prepared.is_dir() and reading.is_json_with(self.config, "limits_asked"))
        return marked and not (self.path / "prepared.json").exists()
