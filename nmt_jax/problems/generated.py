"""Tasks that need no data, to check a model or a machine."""

import functools
import random
from collections.abc import Iterator

from nmt_jax.problems.registry import Problem

_LONGEST = 10


def _digits(seed: int, count: int, step: int) -> Iterator[tuple[str, str]]:
    rng = random.Random(seed)
    for _ in range(count):
        digits = rng.choices("0123456789", k=rng.randint(4, _LONGEST))
        yield " ".join(digits), " ".join(digits[::step])


PROBLEMS = [
    Problem(
        name,
        train=functools.partial(_digits, 0, 20_000, step),
        dev=functools.partial(_digits, 1, 200, step),
        test=functools.partial(_digits, 2, 200, step),
        metrics=["accuracy"],
        settings={"vocab.kind": "word", "data.exclude": [f"problem:{name}:test"]},
        description=f"{verb} up to {_LONGEST} digits. Generated.",
    )
    for name, verb, step in (("copy", "Copy", 1), ("reverse", "Reverse", -1))
]
