"""Turns a run's limits into a number of steps, which the schedule of the learning rate needs from the start."""

import logging
import math
import time
from typing import NamedTuple

import jax
import numpy as np

from nmt_jax.config.schema import Config, Settings
from nmt_jax.data.batches import Batches
from nmt_jax.training.step import Stepper
from nmt_jax.training.validation import Validator

log = logging.getLogger(__name__)

_MOST_VALIDATIONS = 40
_VALIDATION_SHARE = 0.04  # Of a timed run.
_CLOSING_SECONDS = 1.5  # To save the last checkpoint and exit.


class Pace(NamedTuple):
    step: float  # Seconds.
    validation: float


def plan(
    config: Config, stepper: Stepper, batches: Batches, validator: Validator, done: int, started: float
) -> Settings:
    """`done` steps are behind the run, and the command began at `started` on the monotonic clock."""
    train = config.train
    steps = min(train.steps or math.inf, math.ceil(train.epochs * batches.steps_per_epoch) or math.inf)
    # Greedy search and the loss cost about as much for a token as a training step does.
    every = train.eval_every or max(
        steps / _MOST_VALIDATIONS, 2 * validator.tokens / config.data.batch_tokens / _VALIDATION_SHARE
    )
    if train.minutes:
        budget = 60 * train.minutes
        pace = _measure(stepper, batches, validator, float(np.clip(0.015 * budget, 1.5, 20)))
        left = started + budget - time.monotonic() - _CLOSING_SECONDS
        if train.eval_every:
            affordable = (left - pace.validation) / (pace.step + pace.validation / train.eval_every)
        else:
            validations = int(np.clip(_VALIDATION_SHARE * budget / pace.validation, 1, _MOST_VALIDATIONS))
            affordable = (left - validations * pace.validation) / pace.step
        if affordable < 1:
            log.warning("Setting up took all of train.minutes=%g, so the run has one step.", train.minutes)
        if done + affordable < steps:
            steps = done + max(1, int(affordable))
            every = train.eval_every or steps / validations
    steps = min(int(steps), 2**31 - 1)
    if not train.eval_every:
        every = steps / max(1, steps // every)  # Even, so that the last two are not close together.
    return {"train.steps": steps, "train.eval_every": max(1, math.ceil(every))}


def _measure(stepper: Stepper, batches: Batches, validator: Validator, seconds: float) -> Pace:
    """Times steps on a state that is then thrown away."""
    state, times = stepper.start(), [time.monotonic()]
    while len(times) < 4 or times[-1] < times[1] + seconds:
        step = len(times) - 1
        state, outcome = stepper.step(state, batches.at(step), np.int32(step), np.int32(10**6))
        jax.block_until_ready(outcome)
        times.append(time.monotonic())
    settled = np.diff(times)[max(1, len(times) // 5) :]
    return Pace(float(settled.mean()), validator.estimate_seconds(state.average))
