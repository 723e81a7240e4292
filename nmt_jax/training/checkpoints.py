"""Saves a run's state in the background, and keeps the newest checkpoints and the best."""

import contextlib
import dataclasses
import functools
import json
import logging
import math
import shutil
import time
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from etils import epath
from orbax.checkpoint.experimental.v1 import training

from nmt_jax.checkpoints import failures, restore
from nmt_jax.checkpoints.checksums import checksum
from nmt_jax.checkpoints.damage import DamagedCheckpoint
from nmt_jax.checkpoints.restore import CHECKPOINT_FORMAT_VERSION
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.schema import TrainConfig
from nmt_jax.errors import UserError
from nmt_jax.io import paths
from nmt_jax.parallel import hosts
from nmt_jax.training.progress import Progress
from nmt_jax.training.step import TrainState

log = logging.getLogger(__name__)

_COMMIT_MARKER = "commit_success.txt"  # In a bucket, only a checkpoint with this file counts as whole.


@dataclasses.dataclass
class _NewestAndBest:
    """An Orbax preservation policy."""

    newest: int
    best_step: int = 0

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        kept = {*sorted(checkpoint.step for checkpoint in checkpoints)[-self.newest :], self.best_step}
        return [checkpoint.step in kept for checkpoint in checkpoints]


@jax.jit
def inspect(state: TrainState) -> tuple[dict[str, jax.Array], jax.Array]:
    """The checksum of each part, and whether every value is finite."""
    finite = jnp.stack([jnp.isfinite(array).all() for array in jax.tree.leaves(state)]).all()
    return {name: checksum(jax.tree.leaves(part)) for name, part in state._asdict().items()}, finite


def restore_newest(workdir: Workdir, like: TrainState) -> tuple[TrainState | None, Progress]:
    """Falls back past damaged checkpoints, which are set aside only once an earlier one has loaded.

    A failure that is not damage ends the run with an error, and changes nothing.
    """
    damaged: dict[int, str] = {}
    for step in reversed(hosts.from_primary(workdir.steps)):
        state, about, cause = hosts.on_each_host(functools.partial(_read, workdir, step, like))
        cause = max(hosts.all_gather(cause))
        if (
            state
            and not cause
            and _all_checksums(inspect(state)[0], about.get("progress", {})) == about.get("checksums")
        ):
            hosts.from_primary(functools.partial(_set_aside, workdir, damaged, step))
            return state, Progress(**about["progress"])
        damaged[step] = cause or str(DamagedCheckpoint(workdir.checkpoint(step), "its checksum is wrong"))
        del state  # The devices may not have room for two.
    if damaged:
        raise UserError(f"{' '.join(damaged.values())} Restore one from a copy, or add --overwrite to start afresh.")
    return None, Progress()


def _read(workdir: Workdir, step: int, like: TrainState) -> tuple[TrainState | None, dict[str, Any], str]:
    """The state and the record that is saved with it, or else the message about its damage."""

    def load() -> tuple[TrainState, dict[str, Any], str]:
        about = restore.checkpoint_metadata(workdir, step)
        return TrainState(**restore.read_checkpoint(workdir, step, like._asdict())), about, ""

    try:
        return restore.load_or_diagnose(workdir, step, load)
    except DamagedCheckpoint as error:
        return None, {}, str(error)


def _set_aside(workdir: Workdir, damaged: dict[int, str], good: int) -> None:
    for step, cause in damaged.items():
        aside = workdir.checkpoints / f"damaged-{step}.bak"
        folder = workdir.checkpoint(step)
        aside.rmtree(missing_ok=True)
        if workdir.in_bucket:
            _copy_objects(folder, aside)
            (folder / _COMMIT_MARKER).unlink()
            folder.rmtree()
        else:
            folder.rename(aside)
        log.warning("%s It is now %s, and the run goes on from step %d.", cause, aside.name, good)


def _copy_objects(source: epath.Path, destination: epath.Path) -> None:
    """Copies a folder within a bucket, which cannot rename one."""
    for entry in source.iterdir():
        if entry.name == source.name:  # The listing includes the empty object by which Orbax marks a folder.
            continue
        if entry.is_dir():
            _copy_objects(entry, destination / entry.name)
        else:
            with entry.open("rb") as original, (destination / entry.name).open("wb") as copy:
                shutil.copyfileobj(original, copy)


def _all_checksums(of_state: dict[str, jax.Array], progress: dict[str, Any]) -> dict[str, int]:
    of_arrays = {name: int(value) for name, value in of_state.items()}
    return {**of_arrays, "progress": zlib.crc32(json.dumps(progress, sort_keys=True).encode())}


class Checkpoints:
    def __init__(self, workdir: Workdir, config: TrainConfig) -> None:
        self._folder, self._policy = paths.absolute(workdir.checkpoints), _NewestAndBest(config.keep_checkpoints)
        self._config = config
        self._opened = self._saved = time.monotonic()
        with self._saving():
            self._checkpointer = training.Checkpointer(
                self._folder,
                save_decision_policy=training.save_decision_policies.FixedIntervalPolicy(1),
                preservation_policy=self._policy,
                cleanup_tmp_directories=True,
            )
        self._until_closed = contextlib.ExitStack()  # A save fails in the background, at any time until then.
        self._until_closed.enter_context(failures.without_error_logs())

    def overdue(self) -> bool:
        """Whether the clock asks for one. With no interval set: whether a crash would cost a tenth of the run."""
        automatic = math.inf if self._config.checkpoint_every else min(max(30, (self._saved - self._opened) / 10), 600)
        return time.monotonic() - self._saved > (60 * self._config.checkpoint_minutes or automatic)

    def save(self, state: TrainState, progress: Progress) -> None:
        """Raises FloatingPointError, and saves nothing, if an update has overflowed."""
        self._saved = time.monotonic()
        checksums, finite = inspect(state)
        if not finite:
            raise FloatingPointError
        with self._saving():
            self._checkpointer.wait()
            self._policy.best_step = progress.best_step
            counts = dataclasses.asdict(progress)
            about: dict[str, Any] = {"progress": counts, "checksums": _all_checksums(checksums, counts)}
            about["format_version"] = CHECKPOINT_FORMAT_VERSION
            self._checkpointer.save_checkpointables_async(progress.step, state._asdict(), custom_metadata=about)

    def close(self) -> None:
        with self._until_closed, self._saving():
            self._checkpointer.wait()
            self._checkpointer.close()

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax, TensorStore and the clients of a bucket have no common type.
            if hosts.is_lost_peer(error):
                raise
            raise failures.save_failure(self._folder, error) from error
