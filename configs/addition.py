"""A custom problem whose examples come from a generator: adding two numbers.

nmt-jax train --config=addition
"""

import random
from collections.abc import Iterator

import ml_collections

from nmt_jax import Problem, default_config, register


def sums(start: int, stop: int) -> Iterator[tuple[str, str]]:
    """Yields a slice of all the sums in a fixed random order, so that the splits share none."""
    numbers = [(first, second) for first in range(100) for second in range(100)]
    random.Random(0).shuffle(numbers)
    for first, second in numbers[start:stop]:
        yield f"{first}+{second}", str(first + second)


register(
    Problem(
        "addition",
        train=lambda: sums(0, 9500),
        test=lambda: sums(9500, 10_000),
        metrics=["accuracy"],
        settings={"vocab.kind": "character"},
        description="Add two numbers below 100.",
    )
)


def get_config() -> ml_collections.ConfigDict:
    config = default_config()
    config.problem.name = "addition"
    config.model.update(encoder_layers=2, decoder_layers=1, width=64, ffn_width=192, heads=4, dropout=0.0)
    config.train.steps = 800
    return config
