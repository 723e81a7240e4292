"""Saves a run's state with Orbax, keeps the newest checkpoints and the best, and restores the newest whole one."""

import contextlib
import dataclasses
import functools
import json
import logging
import math
import shutil
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from etils import epath
from orbax.checkpoint.experimental.v1 import training

from nmt_jax.checkpoints import checksums, failures, restore
from nmt_jax.checkpoints.damage import DamagedCheckpoint
from nmt_jax.checkpoints.restore import CHECKPOINT_FORMAT_VERSION
from nmt_jax.checkpoints.workdir import COMMIT_MARKER, Workdir
from nmt_jax.config.schema import TrainConfig
from nmt_jax.errors import UserError, argument
from nmt_jax.io import paths
from nmt_jax.parallel import hosts
from nmt_jax.training.callback import Callback
from nmt_jax.training.progress import Progress
from nmt_jax.training.step import TrainState
from nmt_jax.training.trainer import Diverged, Trainer

log = logging.getLogger(__name__)


@dataclasses.dataclass
class _NewestAndBest:
    """An Orbax preservation policy."""

    newest: int
    best_step: int = 0

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        kept = {*sorted(checkpoint.step for checkpoint in checkpoints)[-self.newest :], self.best_step}
        return [checkpoint.step in kept for checkpoint in checkpoints]


def verify_state(state: TrainState) -> tuple[dict[str, int], bool]:
    """Returns the checksum of each part of `state`, and whether every value in it is finite."""
    # Each result is awaited, because CPU devices can deadlock when many programs with collectives are in flight.
    parts = {
        name: [jax.device_get(_verify(array)) for array in jax.tree.leaves(part)]
        for name, part in state._asdict().items()
    }
    sums = {name: checksums.combine([checksum for checksum, _ in part]) for name, part in parts.items()}
    return sums, all(is_finite for part in parts.values() for _, is_finite in part)


@jax.jit  # A state has few shapes, so a program for each compiles far sooner than one for the whole.
def _verify(array: jax.Array) -> tuple[jax.Array, jax.Array]:
    return checksums.array_checksum(array), jnp.isfinite(array).all()


def restore_newest(workdir: Workdir, abstract_state: TrainState) -> tuple[TrainState | None, Progress]:
    """Returns the newest checkpoint that is whole, or None and a fresh `Progress` if there are no checkpoints.

    Damaged ones are set aside only once an earlier one has loaded. A failure that is not damage ends the run with an
    error, and changes nothing.
    """
    damage_by_step: dict[int, str] = {}
    for step in reversed(hosts.from_primary(workdir.steps)):
        state, metadata, damage = hosts.on_each_host(functools.partial(_read, workdir, step, abstract_state))
        damage = max(hosts.all_gather(damage))  # That of any host.
        if state and not damage:
            if _all_checksums(verify_state(state)[0], metadata.get("progress", {})) == metadata.get("checksums"):
                hosts.from_primary(functools.partial(_set_aside, workdir, damage_by_step, step))
                return state, Progress(**metadata["progress"])
            damage = str(DamagedCheckpoint(workdir.checkpoint(step), "its checksum is wrong"))
        damage_by_step[step] = damage
        del state  # The devices may not have room for two.
    if damage_by_step:
        remedy = f"Restore one from a copy, or add {argument('overwrite', True)} to start afresh."
        raise UserError(" ".join([*damage_by_step.values(), remedy]))
    return None, Progress()


def _read(workdir: Workdir, step: int, abstract_state: TrainState) -> tuple[TrainState | None, dict[str, Any], str]:
    """Returns a checkpoint's state and metadata, or else None and a message about its damage."""

    def load() -> tuple[TrainState, dict[str, Any], str]:
        metadata = restore.checkpoint_metadata(workdir, step)
        return TrainState(**restore.read_checkpoint(workdir, step, abstract_state._asdict())), metadata, ""

    try:
        return restore.load_or_diagnose(workdir, step, load)
    except DamagedCheckpoint as error:
        return None, {}, str(error)


def _set_aside(workdir: Workdir, damage_by_step: Mapping[int, str], restored_step: int) -> None:
    for step, damage in damage_by_step.items():
        aside = workdir.checkpoints / f"damaged-{step}.bak"
        folder = workdir.checkpoint(step)
        aside.rmtree(missing_ok=True)
        if workdir.in_bucket:
            _copy_objects(folder, aside)
            (folder / COMMIT_MARKER).unlink()
            folder.rmtree()
        else:
            folder.rename(aside)
        log.warning("%s It is now %s, and the run goes on from step %d.", damage, aside.name, restored_step)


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


def _all_checksums(state_checksums: dict[str, int], progress: dict[str, Any]) -> dict[str, int]:
    return {**state_checksums, "progress": zlib.crc32(json.dumps(progress, sort_keys=True).encode())}


class CheckpointWriter:
    """Saves checkpoints in the background, and deletes all but the `keep` newest and that of the best model."""

    def __init__(self, workdir: Workdir, keep: int) -> None:
        self._folder, self._policy = paths.absolute(workdir.checkpoints), _NewestAndBest(keep)
        with self._explaining_failures():
            self._checkpointer = training.Checkpointer(
                self._folder,
                save_decision_policy=training.save_decision_policies.FixedIntervalPolicy(1),
                preservation_policy=self._policy,
                cleanup_tmp_directories=True,
            )
        self._until_closed = contextlib.ExitStack()  # A save fails in the background, at any time until then.
        self._until_closed.enter_context(failures.without_error_logs())

    def save(self, state: TrainState, progress: Progress) -> None:
        """Starts to save `state`. Raises Diverged, and saves nothing, if an update has overflowed."""
        state_checksums, is_finite = verify_state(state)
        if not is_finite:
            raise Diverged(progress.step, "the weights are not finite")
        with self._explaining_failures():
            self._checkpointer.wait()
            self._policy.best_step = progress.best_step
            counts = dataclasses.asdict(progress)
            metadata: dict[str, Any] = {
                "progress": counts,
                "checksums": _all_checksums(state_checksums, counts),
                "format_version": CHECKPOINT_FORMAT_VERSION,
            }
            self._checkpointer.save_checkpointables_async(progress.step, state._asdict(), custom_metadata=metadata)

    def close(self) -> None:
        """Waits for the last save."""
        with self._until_closed, self._explaining_failures():
            self._checkpointer.wait()
            self._checkpointer.close()

    @contextlib.contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax, TensorStore and the clients of a bucket have no common type.
            if hosts.is_lost_peer(error):
                raise
            raise failures.save_failure(self._folder, error) from error


class SaveCheckpoints(Callback):
    """Saves a checkpoint by steps and by the clock, and whenever another callback asks for one."""

    def __init__(self, workdir: Workdir) -> None:
        self._workdir = workdir

    def on_train_begin(self, trainer: Trainer) -> None:
        self._writer = CheckpointWriter(self._workdir, trainer.config.train.keep_checkpoints)
        self._start_time = self._last_save_time = time.monotonic()

    def on_step_end(self, trainer: Trainer) -> None:
        config = trainer.config.train
        is_logged = trainer.is_due(config.log_every) or trainer.is_due(config.eval_every)
        is_overdue = time.monotonic() - self._last_save_time > self._seconds_between_saves(config)
        if trainer.is_due(config.checkpoint_every or config.eval_every) or (is_overdue and is_logged):
            trainer.control.save = True

    def on_save(self, trainer: Trainer) -> None:
        self._last_save_time = time.monotonic()
        self._writer.save(trainer.state, trainer.progress)

    def on_train_end(self, trainer: Trainer) -> None:
        self._writer.close()

    def _seconds_between_saves(self, config: TrainConfig) -> float:
        """With no interval set, a crash costs about a tenth of the time so far, from 30 seconds to 10 minutes."""
        if config.checkpoint_minutes:
            return 60 * config.checkpoint_minutes
        if config.checkpoint_every:
            return math.inf
        return min(max(30, (self._last_save_time - self._start_time) / 10), 600)
