"""Turns a run's limits into a number of steps, which the learning rate schedule needs in advance."""

import bisect
import functools
import logging
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from nmt_jax.config.schema import Config
from nmt_jax.errors import NoTimeToTrain
from nmt_jax.models.params import Weights
from nmt_jax.parallel import hosts
from nmt_jax.training.callback import Callback
from nmt_jax.training.loader import BatchLoader
from nmt_jax.training.schedules import share_before_decay
from nmt_jax.training.step import TrainStep
from nmt_jax.training.trainer import Trainer
from nmt_jax.training.validation import Validator

log = logging.getLogger(__name__)

_MOST_STEPS = 2**31 - 1
_FEWEST_TIMED_STEPS = 10
_MOST_VALIDATIONS = 40
_VALIDATION_SHARE = 0.04  # Of a run's time.
_REVISIONS = 50  # How often, in the length of a run, a time limit revises that length.
_SHARE_TO_REVISE_IN = 0.2  # If this much of a run comes before the rate decays, `TimeLimit` can correct a rough pace.
_CLOSING_SECONDS = 2.0  # To save the last checkpoint and exit.


class Pace(NamedTuple):
    """The seconds that a step and a validation take."""

    step: float
    validation: float


class TimeBudget(NamedTuple):
    """What is known of a run that has `train.minutes`."""

    deadline: float  # On the monotonic clock.
    pace: Pace
    most_steps: int  # By the run's other limits.

    def affordable_steps(self, done: int, count_validations: Callable[[int], int]) -> int:
        """Returns the step that the run will have reached at the deadline, if `done` are behind it now.

        `count_validations(total)` is how many validations are still to come in a run of `total` steps.
        """

        def seconds_until(total: int) -> float:
            return (total - done) * self.pace.step + count_validations(total) * self.pace.validation

        totals = range(done + 1, self.most_steps + 1)
        affordable = bisect.bisect_right(totals, self.deadline - time.monotonic(), key=seconds_until)
        return min(self.most_steps, done + max(1, affordable))


def plan_run(
    config: Config,
    train_step: TrainStep,
    loader: BatchLoader,
    validator: Validator,
    initial_weights: Weights,
    *,
    done: int,
    started: float,
) -> tuple[Config, TimeBudget | None]:
    """Returns `config` with the run's steps and validation interval, and the budget of a run that has a time limit.

    `done` steps are already behind the run. Its minutes count from `started`, on the monotonic clock.
    """
    train, optimizer = config.train, config.optimizer
    steps = min(train.steps or _MOST_STEPS, math.ceil(train.epochs * loader.steps_per_epoch) or _MOST_STEPS)
    # The loss and a greedy search together cost at most twice what training on the same tokens does.
    steps_a_validation = 2 * validator.tokens / config.data.batch_tokens
    budget, plan = None, {}
    if train.minutes:
        can_revise = share_before_decay(optimizer, steps) >= _SHARE_TO_REVISE_IN
        validates_parent = bool(config.init.model) and not done
        timing_seconds = float(np.clip(60 * train.minutes * (0.002 if can_revise else 0.01), 0.5, 20))
        # A trial search may cost as much as the parent's validation, whose time `TimeLimit` will have in any case.
        rough = steps_a_validation if validates_parent and can_revise else None
        pace = _measure_pace(train_step, loader, validator, initial_weights, timing_seconds, rough)
        budget = TimeBudget(started + 60 * train.minutes - _CLOSING_SECONDS, pace, most_steps=steps)
        steps_a_validation = pace.validation / pace.step

        def count_validations(total: int) -> int:
            if train.eval_every:
                return validates_parent + _validations_to_come(done, train.eval_every, total)
            return validates_parent + math.ceil(_validations_in_run(total, steps_a_validation) * (total - done) / total)

        steps = budget.affordable_steps(done, count_validations)
        hosts.from_primary(lambda: _check_time_left(train.minutes, budget, steps, done, started))
        plan["optimizer.warmup_steps"] = optimizer.warmup_steps or max(1, round(optimizer.warmup * steps))
    interval = math.ceil(steps / _validations_in_run(steps, steps_a_validation))
    if budget and interval == steps:  # If `TimeLimit` lengthens the run, its one validation is still at the end.
        interval = min(2 * steps, budget.most_steps)
    plan |= {"train.steps": steps, "train.eval_every": train.eval_every or max(interval, optimizer.sync_every)}
    return config.updated(hosts.from_primary(lambda: plan)), budget


class TimeLimit(Callback):
    """Revises the length of a timed run as the machine's speed drifts, and passes each new config to `save_config`.

    It does so only until the learning rate begins to decay, or a first phase ends. No step before then depends on the
    run's length, so the last config repeats the whole run exactly.
    """

    def __init__(self, budget: TimeBudget, validator: Validator, save_config: Callable[[Config], None]) -> None:
        self._budget, self._validator, self._save_config = budget, validator, save_config
        self._first_reading: tuple[int, float] | None = None  # A step, and the training clock after it.

    def on_step_end(self, trainer: Trainer) -> None:
        done, total = trainer.step, trainer.control.total_steps
        constant_share = min(share_before_decay(trainer.config.optimizer, total), trainer.first_phase or 1)
        if done > constant_share * total - 1:
            return
        validation_times = self._validator.durations
        training_clock = time.monotonic() - sum(validation_times)
        self._first_reading = self._first_reading or (done, training_clock)
        first_step, first_clock = self._first_reading
        timed_steps = done - first_step
        if timed_steps < 5 or timed_steps % max(1, total // _REVISIONS):
            return
        validation_seconds = validation_times[-1] if validation_times else self._budget.pace.validation
        budget = self._budget._replace(pace=Pace((training_clock - first_clock) / timed_steps, validation_seconds))
        every = trainer.config.train.eval_every  # This step's validation, if it has one, is still to come.
        affordable = budget.affordable_steps(done, functools.partial(_validations_to_come, done - 1, every))
        revised = min(max(affordable, math.ceil(done / constant_share)), budget.most_steps)
        if revised != total:
            trainer.control.total_steps = revised
            self._save_config(trainer.config.updated({"train.steps": revised}))


def _validations_in_run(steps: int, steps_a_validation: float) -> int:
    """Returns how many validations a run can afford, if each takes as long as that many steps."""
    return int(np.clip(steps * _VALIDATION_SHARE // steps_a_validation, 1, _MOST_VALIDATIONS))


def _validations_to_come(done: int, every: int, total: int) -> int:
    """Counts the multiples of `every` after step `done`, and the last step, which is always validated."""
    return max(1, math.ceil(total / every) - done // every)


def _check_time_left(minutes: float, budget: TimeBudget, steps: int, done: int, started: float) -> None:
    """Refuses a run of a few steps, which would end as if it had succeeded, with a model that has learnt nothing."""
    spent = (time.monotonic() - started) / 60
    account = f"Setting up took {spent:.2g} of train.minutes={minutes:g}"
    if steps < min(budget.most_steps, done + _FEWEST_TIMED_STEPS):
        raise NoTimeToTrain(
            f"{account}, and a step takes {budget.pace.step:.2g} s, so there is no time to train. "
            "Raise train.minutes, or run this again when the machine is less busy: setting up is then quicker."
        )
    if spent > minutes / 2:
        log.warning("%s, which leaves %d steps. More minutes would give a much better model.", account, steps - done)


def _measure_pace(
    train_step: TrainStep,
    loader: BatchLoader,
    validator: Validator,
    initial_weights: Weights,
    seconds: float,
    steps_a_validation: float | None,
) -> Pace:
    """Times train steps for about `seconds`, on a state that is then thrown away.

    It also times a part of a validation, unless the cost of one is given as `steps_a_validation`.
    """
    state, times = train_step.init_state(initial_weights), [time.monotonic()]
    while hosts.from_primary(lambda: len(times) < 4 or times[-1] < times[1] + seconds):
        step = len(times) - 1
        state, metrics = train_step(state, loader.for_step(step), np.int32(step), np.float32(0))
        jax.block_until_ready(metrics)
        times.append(time.monotonic())
    step_seconds = float(np.median(np.diff(times)[1:]))  # The first step is a warm-up.
    if steps_a_validation:
        return Pace(step_seconds, steps_a_validation * step_seconds)
    return Pace(step_seconds, validator.estimate_seconds(train_step.network_weights(state.average)))
