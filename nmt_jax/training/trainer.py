"""The training loop."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Sequence

import jax
import numpy as np

from nmt_jax.errors import UserError
from nmt_jax.models.network import Weights
from nmt_jax.parallel import hosts
from nmt_jax.training.checkpoints import Checkpoints
from nmt_jax.training.interrupts import Interrupts
from nmt_jax.training.loader import BatchLoader
from nmt_jax.training.planning import Plan
from nmt_jax.training.progress import Progress
from nmt_jax.training.reports import Reports, Silence
from nmt_jax.training.schedules import learning_rate
from nmt_jax.training.step import StepMetrics, TrainState, TrainStep
from nmt_jax.training.validation import Validator

log = logging.getLogger(__name__)

_MOST_SKIPPED_IN_A_ROW = 10


@dataclasses.dataclass
class Trainer:
    plan: Plan
    stepper: TrainStep
    feed: BatchLoader
    validate: Validator
    checkpoints: Checkpoints
    reports: Reports | Silence
    save_best: Callable[[Weights, int, Sequence[str]], None]  # With the metrics by which it is the best.
    progress: Progress
    interrupts: Interrupts

    def run(self, state: TrainState) -> None:
        """Takes steps until the last, or until validation stops improving."""
        progress = self.progress
        outcomes: list[StepMetrics] = []
        since = time.monotonic()
        with contextlib.closing(self.feed.from_step(progress.step)) as batches:
            while progress.step < self.plan.config.train.steps:
                planned = self.plan.config
                rate = learning_rate(planned.optimizer, progress.step, planned.train.steps, progress.plateaus)
                state, outcome = self.stepper.step(state, next(batches), np.int32(progress.step), np.float32(rate))
                jax.block_until_ready(outcomes[-1:])  # The host stays one step ahead of the devices, and no more.
                if outcomes and self._due(self.plan.config.train.log_every):  # Told late, so that no device waits.
                    seconds, since = time.monotonic() - since, time.monotonic()
                    self.reports.record(progress.step, self._summary(jax.device_get(outcomes), seconds))
                    outcomes = []
                outcomes.append(outcome)
                progress.step += 1
                self.interrupts.pass_on()
                steps, overdue, interrupted = hosts.from_primary(self._orders)
                self.plan.follow(steps)
                config = self.plan.config.train
                self.reports.advance(config.steps)
                validates = self._due(config.eval_every) or progress.step == config.steps
                saves = self._due(config.checkpoint_every or config.eval_every) or progress.step == config.steps
                if validates or saves or interrupted or (overdue and self._due(config.log_every)):
                    values = self._summary(jax.device_get(outcomes), time.monotonic() - since)
                    values |= self._validation(state) if validates else {}
                    self.reports.record(progress.step, values)
                    stops = progress.out_of_patience(config.patience)
                    if saves or overdue or stops or interrupted or progress.best_step == progress.step:
                        self._save(state)
                    if stops:
                        log.info("Stopping early: %d validations brought no better model.", progress.stale)
                        return
                    if interrupted:
                        log.info("Saving step %d. The same command goes on from there.", progress.step)
                        self.interrupts.obeyed = True
                        return
                    outcomes, since = [], time.monotonic()

    def _orders(self) -> tuple[int, bool, bool]:
        """What depends on a clock or a signal. The lead decides it, so that all hosts act at one step."""
        return self.plan.review(self.progress.step), self.checkpoints.overdue(), self.interrupts.anywhere()

    def _save(self, state: TrainState) -> None:
        self.reports.flush()  # A resumed run does not write these records again.
        try:
            self.checkpoints.save(state, self.progress)
        except FloatingPointError:
            raise self._diverged("the weights are not finite") from None

    def _due(self, every: int) -> bool:
        return self.progress.step % every == 0

    def _summary(self, outcomes: list[StepMetrics], seconds: float) -> dict[str, float]:
        self._count_skipped(outcomes)
        applied = [outcome for outcome in outcomes if outcome.applied]
        tokens = sum(float(outcome.losses.tokens) for outcome in applied) or math.nan
        flops, peak = sum(float(outcome.flops) for outcome in outcomes) / seconds, self.stepper.peak_flops
        return {
            "epoch": self.progress.step / self.feed.steps_per_epoch,
            "train/loss": sum(float(outcome.losses.plain) for outcome in applied) / tokens,
            "train/gradient_norm": float(outcomes[-1].gradient_norm),
            "train/learning_rate": float(outcomes[-1].learning_rate),
            "train/target_tokens_per_s": sum(float(outcome.losses.tokens) for outcome in outcomes) / seconds,
            "train/flops_per_s": flops,
            **({"train/utilisation": flops / peak} if peak else {}),
            "train/skipped_steps": self.progress.skipped,
        }

    def _count_skipped(self, outcomes: list[StepMetrics]) -> None:
        progress = self.progress
        for outcome in outcomes:
            progress.skipped_in_a_row = 0 if outcome.applied else progress.skipped_in_a_row + 1
        if skipped := sum(not outcome.applied for outcome in outcomes):
            progress.skipped += skipped
            log.warning(
                "By step %d, %d steps were skipped: their loss was not finite.", progress.step, progress.skipped
            )
        if progress.skipped_in_a_row >= _MOST_SKIPPED_IN_A_ROW:
            raise self._diverged(f"the last {progress.skipped_in_a_row} steps had no finite loss")

    def _validation(self, state: TrainState) -> dict[str, float]:
        found = self.validate(self.stepper.whole(state.average))
        if not math.isfinite(found.loss):
            raise self._diverged("the validation loss is not finite")
        names, plateau = self.plan.config.train.metric_names, self.plan.config.optimizer.plateau_patience
        if improved := self.progress.consider(names, found.scores, found.loss, plateau):
            self.save_best(state.average, self.progress.step, improved)
        return {"dev/loss": found.loss, **{f"dev/{name}": score for name, score in found.scores.items()}}

    def _diverged(self, sign: str) -> UserError:
        return UserError(
            f"Training has diverged: at step {self.progress.step}, {sign}. These weights were not saved. "
            "Lower optimizer.learning_rate, and add --overwrite to start afresh."
        )
