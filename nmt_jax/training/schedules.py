"""The learning rate at each step."""

import math

from nmt_jax.config.schema import OptimizerConfig


def learning_rate(config: OptimizerConfig, step: int, steps: int, plateaus: int = 0) -> float:
    """A rate that ends reaches zero just after the last step. `step` counts from 0."""
    warmup = _warmup(config, steps)
    rise = (step + 1) / warmup
    falls = {
        "linear": (steps - step) / max(1, config.decay * steps),
        "cosine": (1 + math.cos(math.pi * max(0, step - warmup) / max(1, steps - warmup))) / 2,
        "inverse_sqrt": rise**-0.5,
        "plateau": config.plateau_factor**plateaus,
    }
    return config.learning_rate * min(1, rise, falls[config.schedule])


def share_before_falling(config: OptimizerConfig, steps: int) -> float:
    """The share of a run in which its length has no effect on the rate, given `warmup_steps`."""
    return {"linear": 1 - config.decay, "cosine": min(1, _warmup(config, steps) / steps)}.get(config.schedule, 1)


def _warmup(config: OptimizerConfig, steps: int) -> float:
    return max(1, config.warmup_steps or config.warmup * steps)
