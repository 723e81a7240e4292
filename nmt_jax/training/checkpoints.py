"""Saves a run's state in the background, and keeps the newest checkpoints and the best."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import Any

from orbax.checkpoint.experimental.v1 import training

from nmt_jax.errors import UserError
from nmt_jax.training.progress import Progress
from nmt_jax.training.step import State
from nmt_jax.workdir import Workdir

FORMAT_VERSION = 1


@dataclasses.dataclass
class _NewestAndBest:
    """An Orbax preservation policy."""

    newest: int
    best_step: int = 0

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        kept = {*sorted(checkpoint.step for checkpoint in checkpoints)[-self.newest :], self.best_step}
        return [checkpoint.step in kept for checkpoint in checkpoints]


class Checkpoints:
    def __init__(self, workdir: Workdir, keep: int) -> None:
        self._folder, self._policy = workdir.checkpoints.resolve(), _NewestAndBest(keep)
        self._opened = self._saved = time.monotonic()
        self._checkpointer = training.Checkpointer(
            self._folder,
            save_decision_policy=training.save_decision_policies.FixedIntervalPolicy(1),
            preservation_policy=self._policy,
            cleanup_tmp_directories=True,
        )

    def overdue(self) -> bool:
        """Whether a crash would now cost a tenth of the time so far, within 30 seconds to 10 minutes."""
        return time.monotonic() - self._saved > min(max(30, (self._saved - self._opened) / 10), 600)

    def save(self, state: State, progress: Progress) -> None:
        self._saved = time.monotonic()
        with self._saving():
            self._checkpointer.wait()
            self._policy.best_step = progress.best_step
            about = {"format_version": FORMAT_VERSION, **dataclasses.asdict(progress)}
            self._checkpointer.save_checkpointables_async(progress.step, state._asdict(), custom_metadata=about)

    def restore(self, step: int, like: State) -> tuple[State, Progress]:
        try:
            about = dict(self._checkpointer.metadata(step).custom_metadata)
            if (version := about.pop("format_version")) != FORMAT_VERSION:
                raise UserError(
                    f"{self._folder / str(step)} has format version {version}, and this nmt-jax reads "
                    f"{FORMAT_VERSION}. Upgrade nmt-jax."
                )
            return State(**self._checkpointer.load_checkpointables(step, like._asdict())), Progress(**about)
        except UserError:
            raise
        except Exception as error:  # Orbax and TensorStore have no common type for a damaged file.
            raise UserError(
                f"{self._folder / str(step)} is damaged ({str(error)[:200]}). "
                "Remove that folder to go on from the checkpoint before it."
            ) from None

    def close(self) -> None:
        with self._saving():
            self._checkpointer.wait()
            self._checkpointer.close()

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            raise UserError(
                f"A checkpoint could not be saved in {self._folder} ({str(error)[:200]}). The earlier ones are whole. "
                "Make room, and run the same command to go on."
            ) from None
