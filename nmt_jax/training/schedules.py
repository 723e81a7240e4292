"""Learning rate schedules: a linear warm-up, and then one of the decays of `optimizer.schedule`."""

import math

from nmt_jax.config.schema import OptimizerConfig


def learning_rate(config: OptimizerConfig, step: int, total_steps: int, plateaus: int = 0) -> float:
    """Returns the rate of `step`, counted from 0. A linear or cosine decay reaches zero just after the last step."""
    warmup_steps = _warmup_steps(config, total_steps)
    warmup = (step + 1) / warmup_steps
    decays = {
        "linear": (total_steps - step) / max(1, config.decay * total_steps),
        "cosine": (1 + math.cos(math.pi * max(0, step - warmup_steps) / max(1, total_steps - warmup_steps))) / 2,
        "inverse_sqrt": warmup**-0.5,
        "plateau": config.plateau_factor**plateaus,
    }
    return config.learning_rate * min(1, warmup, decays[config.schedule])


def share_before_decay(config: OptimizerConfig, total_steps: int) -> float:
    """Returns the share of a run in which the rate does not depend on the run's length, once `warmup_steps` is set."""
    if config.schedule == "linear":
        return 1 - config.decay
    if config.schedule == "cosine":
        return min(1, _warmup_steps(config, total_steps) / total_steps)
    return 1


def _warmup_steps(config: OptimizerConfig, total_steps: int) -> float:
    return max(1, config.warmup_steps or config.warmup * total_steps)
