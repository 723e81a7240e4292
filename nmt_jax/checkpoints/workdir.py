"""The layout of a run's folder."""

import contextlib
import io
import re
import time
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from etils import epath

from nmt_jax.checkpoints import inventory, model_folder
from nmt_jax.config.schema import TrainConfig
from nmt_jax.errors import UserError, argument
from nmt_jax.io import folders, paths, reading, writing
from nmt_jax.metrics import METRICS
from nmt_jax.parallel import hosts

COMMIT_MARKER = "commit_success.txt"  # A bucket cannot rename, so there Orbax marks a whole checkpoint with this file.
_SHARING_SECONDS = 65  # NFS may show a folder as it was a minute ago.


_MODEL_FILES = (
    model_folder.MANIFEST,
    model_folder.VOCAB,
    model_folder.WEIGHTS,
    model_folder.TEXT_PROFILE,
    model_folder.SHORTLIST,
)
_DEEPEST_FILE = 8  # Folders between a workdir and a file of one of its checkpoints.
_EVENTS = re.compile(r"events\.out\.tfevents\.[^/]+")
_CHECKPOINT_NAME = re.compile(r"\d+(\.orbax-checkpoint-tmp.*)?|damaged-\d+\.bak")


class Workdir:
    """Names each file of a run, and knows them from the files that a user keeps beside them."""

    REVERSE = "reverse"  # In `stages`: the workdir of back-translation's reverse model.
    STAGE_FILE = re.compile(r"stages\.json|(text|dev|part-[\d-]+|swapped-\w+-\d+|translated-[\da-f]{8})\.jsonl")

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
        self.stages = self.path / "stages"  # What a job made before its run: see `workflows/stages.py`.
        self.stage_record = self.stages / "stages.json"
        self.stage_lock = self.path / "stages.lock"
        self.superseded = self.path / ".nmt-jax-superseded"  # Exists while an overwritten run is being removed.

    @classmethod
    def is_stage_file(cls, name: str) -> bool:
        """Returns whether `name` is that of a file which the stages of some workdir make."""
        return Path(name).parent.name == "stages" and bool(cls.STAGE_FILE.fullmatch(Path(name).name))

    def staging(self) -> "Workdir":
        """Returns where a run that overwrites this one is set up."""
        return Workdir(self.path / ".nmt-jax-staged-run")

    def models(self) -> list[epath.Path]:
        """Returns the folder of the best model by each metric. Anything else in `best` is the user's."""
        by_metric = (entry for entry in folders.entries_of(self.best) if self._is_metric(entry.name))
        return [self.model, *sorted(folder for folder in by_metric if not inventory.is_export(folder))]

    def owns(self, file: epath.Path) -> bool:
        """Returns whether `file` is, or is within, a place that a run here writes to."""
        file, best = writing.destination(file), writing.destination(self.best)
        metrics = {*METRICS, *(path.name for path in (file, file.parent) if path.parent == best)}
        models = self.model, self.start, *(self.best / name for name in metrics if self._is_metric(name))
        if any(file.parent == writing.destination(folder) for folder in models):
            return file.name in _MODEL_FILES
        if file.parent == writing.destination(self.stages):
            return self.is_stage_file(str(file))
        files = self.config, self.data, *self._logs(), self.test, self.log, self.lock
        trees = self.checkpoints, self.prepared, self.tensorboard, self.staging().path
        return file in map(writing.destination, (*files, *models, self.best)) or any(
            file.is_relative_to(writing.destination(tree)) for tree in trees
        )

    def holds_run(self) -> bool:
        """Returns whether a run has been set up here."""
        return self._is_ours() and self.config.exists()

    def check_usable(self) -> None:
        """Refuses a place that cannot be written, and one where a run would replace files that are not a run's."""
        writing.check_writable(self.path, "workdir")
        if self._is_ours():
            return
        if inventory.format_of(self.path) or run_that_owns(self.path):
            raise UserError(f"{self.path} is a model, or a part of another run. Give another {argument('workdir')}.")
        subfolders = self.checkpoints, self.model, self.best, self.start, self.tensorboard, self.prepared
        for entry in (self.config, *subfolders, *self._logs(), self.test, self.data):
            if not folders.is_vacant(entry):
                raise UserError(
                    f"{self.path} is not the workdir of a run, and a run would replace its {entry.name}. "
                    f"Give another {argument('workdir')}."
                )

    def check_shared(self) -> None:
        """Raises UserError unless all hosts come to see a new file of the primary host's. Every host calls it."""

        def write_marker() -> str:
            (self.prepared / (name := f".shared-{uuid.uuid4()}")).write_bytes(b"")
            return name

        def wait_for_marker() -> None:
            deadline = time.monotonic() + _SHARING_SECONDS
            while not marker.exists():
                if time.monotonic() > deadline:
                    raise UserError(f"{self.path} is not shared by all hosts. Give a bucket, or a disk that all share.")
                time.sleep(0.5)

        if hosts.count() > 1:
            marker = self.prepared / hosts.from_primary(write_marker)
            try:
                hosts.on_each_host(wait_for_marker)
            finally:
                if hosts.is_primary():
                    marker.unlink()

    def steps(self) -> list[int]:
        """Returns the steps that have a whole checkpoint."""
        entries = folders.entries_of(self.checkpoints)
        numbered = (entry for entry in entries if entry.name.isdecimal())
        return sorted(
            int(entry.name)
            for entry in numbered
            if not self.in_bucket or entry / COMMIT_MARKER in folders.entries_of(entry)
        )

    def checkpoint(self, step: int) -> epath.Path:
        return paths.absolute(self.checkpoints / str(step))

    def cached_arrays(self, name: str, make: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
        """Returns arrays that follow from the run's data, such as a plan of packing. They are made once, and kept."""
        file = self.packing / f"{name}.npz"
        with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
            return list(np.load(io.BytesIO(file.read_bytes())).values())
        arrays = make()
        if hosts.is_primary():
            np.savez(archive := io.BytesIO(), *arrays)
            writing.write_bytes(file, archive.getvalue())
        return arrays

    def clear(self) -> None:
        """Removes what a run has written, and no other file. Its data and log stay for the next run."""
        files = [self.config, *self._logs(), self.test]
        files += [folder / name for folder in (*self.models(), self.start) for name in _MODEL_FILES]
        files += [self.packing / name for name in folders.files_in(self.packing) if name.endswith(".npz")]
        files += [self.tensorboard / name for name in folders.files_in(self.tensorboard) if _EVENTS.fullmatch(name)]
        if not self.in_bucket:
            for folder in {file.parent for file in files}:
                writing.remove_orphans(Path(folder))
        folders.remove_files(self.path, [file.relative_to(self.path).as_posix() for file in files])
        for entry in folders.entries_of(self.checkpoints):
            if _CHECKPOINT_NAME.fullmatch(entry.name) and entry.is_dir():
                entry.rmtree()
        self.superseded.unlink(missing_ok=True)

    def _logs(self) -> tuple[epath.Path, ...]:
        return self.metrics, self.samples, self.report

    def _is_metric(self, name: str) -> bool:
        """Returns whether `name` is a known metric, or one of this run's that is not registered now."""
        if name in METRICS:
            return True
        with contextlib.suppress(UserError, OSError, KeyError, TypeError):
            return name in TrainConfig(metrics=reading.read_json(self.config)["train"]["metrics"]).metric_names
        return False

    def _is_ours(self) -> bool:
        """Returns whether the folder is marked as a run's, by its data.json. Prepared data has that file too."""
        marked = reading.is_json_with(self.data, "format_version", "fingerprint")
        marked = marked or (
            bool(folders.entries_of(self.prepared)) and reading.is_json_with(self.config, "limits_asked")
        )
        return marked and not (self.path / "prepared.json").exists()


def run_that_owns(file: epath.Path) -> Workdir | None:
    """Returns the run that writes to `file`, which may be a folder and need not exist."""
    if paths.in_bucket(file):
        nearby = file.parents[: min(_DEEPEST_FILE, len(file.parts) - 3)]  # The first three parts name the bucket.
    else:  # A link may lead into a run's folder, or out of it.
        nearby = (*writing.destination(file).parents[:_DEEPEST_FILE], *paths.absolute(file).parents[:_DEEPEST_FILE])
    return next((run for run in map(Workdir, nearby) if run.owns(file) and run.holds_run()), None)
