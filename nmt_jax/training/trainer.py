"""The training loop."""

import contextlib
import dataclasses
import functools
import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from nmt_jax.config.schema import Config
from nmt_jax.errors import UserError, argument
from nmt_jax.models.params import Weights
from nmt_jax.parallel import hosts
from nmt_jax.records import Batch
from nmt_jax.training.callback import Callback, Control, Record
from nmt_jax.training.loader import BatchLoader
from nmt_jax.training.loss import CrossEntropy
from nmt_jax.training.progress import Progress
from nmt_jax.training.schedules import learning_rate
from nmt_jax.training.step import StepMetrics, TrainState, TrainStep

log = logging.getLogger(__name__)

_MOST_SKIPPED_IN_A_ROW = 10
_TRAINING_VALUES = [  # Every record has these, so that a callback can rely on them.
    f"train/{name}" for name in ("loss", "gradient_norm", "learning_rate", "target_tokens_per_s", "flops_per_s")
]


class Diverged(UserError):
    """The loss or the weights are no longer finite."""

    def __init__(self, step: int, evidence: str) -> None:
        super().__init__(
            f"Training has diverged: at step {step}, {evidence}. These weights were not saved. "
            f"Lower optimizer.learning_rate, and add {argument('overwrite', True)} to start afresh."
        )


class Trainer:
    """Takes train steps, and leaves all else to its callbacks. They may read these attributes:

    config: the run's config.
    step: the number of steps taken, with those before a resume.
    state: the weights, their EMA and the optimizer's state. The next step reuses these arrays, so copy what you keep.
    progress: the best scores so far, and the other counts that a checkpoint saves.
    control: the `Control` through which a callback asks to validate, save or stop.
    """

    def __init__(
        self,
        config: Config,
        train_step: TrainStep,
        loader: BatchLoader,
        state: TrainState,
        progress: Progress,
        callbacks: Sequence[Callback],
    ) -> None:
        self.config, self.state, self.progress = config, state, progress
        self.control = Control(total_steps=config.train.steps)
        self._train_step, self._loader, self._callbacks = train_step, loader, callbacks
        self._unlogged: list[StepMetrics] = []  # Of the steps since the last record. They are still on the devices.
        self._last_record_time = time.monotonic()

    @property
    def step(self) -> int:
        return self.progress.step

    @property
    def first_phase(self) -> float:
        """The share of the steps that are in the first phase, or 0 if the run has none."""
        return self._loader.first_phase

    def ema_weights(self) -> Weights:
        """Returns the weights that are validated and saved as the model, by name, with any that are frozen."""
        return self._train_step.network_weights(self.state.average)

    def is_due(self, every: int) -> bool:
        """Returns whether this step is a multiple of `every`."""
        return self.step % every == 0

    def run(self) -> None:
        """Trains until `control.total_steps`, or until a callback stops the run."""
        with contextlib.ExitStack() as stack:
            for callback in self._callbacks:
                callback.on_train_begin(self)
                stack.callback(callback.on_train_end, self)
            if self.step == 0 and self.control.validate:
                self._validate_initial_weights()
            batches = self._loader.from_step(self.step, lambda: self.control.total_steps)
            stack.enter_context(contextlib.closing(batches))
            self._last_record_time = time.monotonic()
            while True:
                for callback in self._callbacks:
                    callback.on_step_begin(self)
                self._take_step(next(batches))
                self._run_on_primary(self._end_step)
                validates = self.control.validate
                if validates or self.control.save:
                    self._validate_and_save()
                if self.control.interrupt or (self.control.stop and validates):
                    break
                # A run ends with a validation, so a stop that was asked for after this step's chance takes one more.
                self.control = Control(self.control.total_steps, stop=self.control.stop)
        if self.control.interrupt:
            raise KeyboardInterrupt

    def _take_step(self, batch: Batch) -> None:
        """Starts a step on the devices, and then waits for the one before it, so the host stays one step ahead."""
        rate = learning_rate(self.config.optimizer, self.step, self.control.total_steps, self.progress.plateaus)
        self.state, metrics = self._train_step(self.state, batch, np.int32(self.step), np.float32(rate))
        jax.block_until_ready(self._unlogged[-1:])
        if self._unlogged and self.is_due(self.config.train.log_every):  # Logged a step late, so no device waits.
            record = self._take_record()
            if hosts.is_primary():
                self._log(record)
        self._unlogged.append(metrics)
        self.progress.step += 1

    def _run_on_primary(self, function: Callable[[], None]) -> None:
        """Calls `function` on the primary host, and gives every host the `control` that it leaves.

        That host alone reads clocks and signals, so that all hosts act at the same step.
        """

        def call() -> dict[str, Any]:
            function()
            return dataclasses.asdict(self.control)

        self.control = Control(**hosts.from_primary(call))

    def _end_step(self) -> None:
        for callback in self._callbacks:
            callback.on_step_end(self)
        control = self.control
        control.stop |= self.step >= control.total_steps
        control.validate |= control.stop
        control.save |= control.interrupt

    def _validate_and_save(self) -> None:
        """Waits for the devices, and validates, logs and saves as `control` says."""
        record = self._take_record()
        if self.control.validate:
            record |= self._validate()
        self._run_on_primary(functools.partial(self._log, record))
        if self.control.save or self.control.stop or self.control.interrupt:
            for callback in self._callbacks:
                callback.on_save(self)
        self._last_record_time = time.monotonic()  # The next rate of tokens is that of training alone.

    def _validate_initial_weights(self) -> None:
        """Validates and logs step 0. Nothing has been trained, so there is no checkpoint, and no `train/` value."""
        record = {"step": 0, "epoch": 0.0, **dict.fromkeys(_TRAINING_VALUES, math.nan), "train/skipped_steps": 0}
        self._run_on_primary(functools.partial(self._log, record | self._validate()))
        self.control = dataclasses.replace(self.control, validate=False, save=False)

    def _validate(self) -> dict[str, float]:
        values: dict[str, float] = {}
        for callback in self._callbacks:
            values |= _as_record(callback.on_validate(self), callback)
        return values

    def _log(self, record: Record) -> None:
        for callback in self._callbacks:
            callback.on_log(self, record)

    def _take_record(self) -> dict[str, float]:
        """Returns the record of the steps since the last one."""
        steps, self._unlogged = jax.device_get(self._unlogged), []
        now = time.monotonic()
        seconds, self._last_record_time = now - self._last_record_time, now
        self._count_skipped(steps)
        applied = [metrics.loss for metrics in steps if metrics.applied]
        applied_tokens = sum(float(loss.tokens) for loss in applied) or math.nan
        flops_per_second = sum(float(metrics.flops) for metrics in steps) / seconds
        record = {
            "step": self.step,
            "epoch": self.step / self._loader.steps_per_epoch,
            "train/loss": sum(float(loss.cross_entropy) for loss in applied) / applied_tokens,
            "train/gradient_norm": float(steps[-1].gradient_norm),
            "train/learning_rate": float(steps[-1].learning_rate),
            "train/target_tokens_per_s": sum(float(metrics.loss.tokens) for metrics in steps) / seconds,
            "train/flops_per_s": flops_per_second,
        }
        if self.config.train.loss != CrossEntropy.name:
            record["train/objective"] = sum(float(loss.objective) for loss in applied) / applied_tokens
        if self._train_step.peak_flops:
            record["train/utilisation"] = flops_per_second / self._train_step.peak_flops
        record["train/skipped_steps"] = self.progress.skipped
        return record

    def _count_skipped(self, steps: Sequence[StepMetrics]) -> None:
        progress = self.progress
        for metrics in steps:
            progress.skipped_in_a_row = 0 if metrics.applied else progress.skipped_in_a_row + 1
        if skipped := sum(not metrics.applied for metrics in steps):
            progress.skipped += skipped
            log.warning("By step %d, %d steps were skipped: their loss was not finite.", self.step, progress.skipped)
        if progress.skipped_in_a_row >= _MOST_SKIPPED_IN_A_ROW:
            raise Diverged(self.step, f"the last {progress.skipped_in_a_row} steps had no finite loss")


def _as_record(values: Any, callback: Callback) -> dict[str, float]:
    """Returns what a callback's `on_validate` gave as plain floats, by name."""
    try:
        return {} if values is None else {str(name): float(value) for name, value in values.items()}
    except (AttributeError, TypeError, ValueError):
        raise UserError(
            f"{type(callback).__name__}.on_validate returned {values!r:.80}. Return None, or a dict of numbers."
        ) from None
