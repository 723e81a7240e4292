"""Turns a run's limits into a number of steps, which the schedule of the learning rate needs in advance."""

import logging
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from nmt_jax.config.schema import Config
from nmt_jax.errors import UserError
from nmt_jax.models.network import Weights
from nmt_jax.parallel import hosts
from nmt_jax.training.loader import BatchLoader
from nmt_jax.training.schedules import share_before_falling
from nmt_jax.training.step import TrainStep
from nmt_jax.training.validation import Validator

log = logging.getLogger(__name__)

_MOST_STEPS = 2**31 - 1
_FEWEST_TIMED_STEPS = 10
_MOST_VALIDATIONS = 40
_VALIDATION_SHARE = 0.04  # Of a run's time.
_REVIEWS = 50  # In the length of a run.
_CLOSING_SECONDS = 2.0  # To save the last checkpoint and exit.


class Pace(NamedTuple):
    step: float  # Seconds.
    validation: float


class Plan:
    """Holds the config that the loop follows, and calls `record` whenever it changes.

    A machine's speed drifts, so a timed run corrects its length for as long as the learning rate has not begun to
    fall. No step taken until then depends on the length, so the last config repeats the whole run exactly.
    """

    def __init__(self, config: Config, validator: Validator, record: Callable[[Config], None]) -> None:
        self.config, self._validator, self._record = config, validator, record
        self._deadline = self._most = math.inf
        self._pace = Pace(0, 0)
        self._first: tuple[int, float] | None = None  # A step, and the training clock after it.

    def make(self, stepper: TrainStep, parent: Weights, feed: BatchLoader, done: int, started: float) -> None:
        """`done` steps are behind the run, and the command began at `started` on the monotonic clock."""
        train, optimizer = self.config.train, self.config.optimizer
        self._most = min(train.steps or _MOST_STEPS, math.ceil(train.epochs * feed.steps_per_epoch) or _MOST_STEPS)
        steps, timed = int(self._most), {}
        # The loss and a greedy search together cost at most twice what training on the same tokens does.
        apart = 2 * self._validator.tokens / self.config.data.batch_tokens / _VALIDATION_SHARE
        if train.minutes:
            self._deadline = started + 60 * train.minutes - _CLOSING_SECONDS
            self._pace = _measure(stepper, parent, feed, self._validator, float(np.clip(0.6 * train.minutes, 1, 20)))
            apart = self._pace.validation / self._pace.step / _VALIDATION_SHARE
            steps = self._affordable(done, train.eval_every or apart)
            hosts.from_primary(lambda: self._check_time_left(steps, done, started))
            timed = {"optimizer.warmup_steps": optimizer.warmup_steps or max(1, round(optimizer.warmup * steps))}
        validations = int(np.clip(steps // apart, 1, _MOST_VALIDATIONS))
        every = train.eval_every or math.ceil(steps / validations)
        planned = hosts.from_primary(lambda: {"train.steps": steps, "train.eval_every": every, **timed})
        self.config = self.config.updated(planned)

    def review(self, done: int) -> int:
        """The steps that the run should now have. The lead calls this after each step."""
        train = self.config.train
        held = share_before_falling(self.config.optimizer, train.steps)
        if self._deadline == math.inf or done > held * train.steps - 1:
            return train.steps
        clock = time.monotonic() - sum(self._validator.seconds)
        self._first = self._first or (done, clock)
        taken = done - self._first[0]
        if taken < 5 or taken % max(1, train.steps // _REVIEWS):
            return train.steps
        validation = self._validator.seconds[-1] if self._validator.seconds else self._pace.validation
        self._pace = Pace((clock - self._first[1]) / taken, validation)
        return min(max(self._affordable(done, train.eval_every), math.ceil(done / held)), int(self._most))

    def follow(self, steps: int) -> None:
        if steps != self.config.train.steps:
            self.config = self.config.updated({"train.steps": steps})
            self._record(self.config)

    def _check_time_left(self, steps: int, done: int, started: float) -> None:
        """A run of a few steps would end as if it had succeeded, with a model that has learnt nothing."""
        minutes, spent = self.config.train.minutes, (time.monotonic() - started) / 60
        account = f"Setting up took {spent:.2g} of train.minutes={minutes:g}"
        if steps < min(self._most, done + _FEWEST_TIMED_STEPS):
            raise UserError(
                f"{account}, and a step takes {self._pace.step:.2g} s, so there is no time to train. "
                "Raise train.minutes, or run this again when the machine is less busy: setting up is then quicker."
            )
        if spent > minutes / 2:
            log.warning(
                "%s, which leaves %d steps. More minutes would give a much better model.", account, steps - done
            )

    def _affordable(self, done: int, validate_every: float) -> int:
        left = self._deadline - time.monotonic() - self._pace.validation
        steps = left / (self._pace.step + self._pace.validation / validate_every)
        return int(min(self._most, done + max(1, steps)))


def _measure(stepper: TrainStep, parent: Weights, feed: BatchLoader, validator: Validator, seconds: float) -> Pace:
    """Times steps on a state that is then thrown away."""
    state, times = stepper.start(parent), [time.monotonic()]
    while hosts.from_primary(lambda: len(times) < 4 or times[-1] < times[1] + seconds):
        step = len(times) - 1
        state, outcome = stepper.step(state, feed.at(step), np.int32(step), np.float32(0))
        jax.block_until_ready(outcome)
        times.append(time.monotonic())
    return Pace(float(np.median(np.diff(times)[1:])), validator.estimate_seconds(stepper.whole(state.average)))
