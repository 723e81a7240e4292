"""Built-in problems that need no data, for checking a model or a machine."""

import functools
import random
from collections.abc import Iterator

from nmt_jax.problems.registry import Problem

_MAX_DIGITS = 10


def _digits(split: slice, step: int) -> Iterator[tuple[str, str]]:
    """Yields a slice of a fixed list of distinct digit sequences, each with its copy (`step` 1) or reverse (-1)."""
    rng = random.Random(0)
    sequences = dict.fromkeys(" ".join(rng.choices("0123456789", k=rng.randint(4, _MAX_DIGITS))) for _ in range(20_000))
    return ((text, text[::step]) for text in list(sequences)[split])


PROBLEMS = [
    Problem(
        name,
        train=functools.partial(_digits, slice(400, None), step),
        dev=functools.partial(_digits, slice(200), step),
        test=functools.partial(_digits, slice(200, 400), step),
        metrics=["accuracy"],
        settings={"vocab.kind": "word"},
        description=f"{verb} up to {_MAX_DIGITS} digits. Generated.",
    )
    for name, verb, step in (("copy", "Copy", 1), ("reverse", "Reverse", -1))
]
