"""Tasks that need no data, to check a model or a machine."""

import functools
import random
from collections.abc import Iterator

from nmt_jax.problems.registry import Problem

_LONGEST = 10


def _digits(part: slice, step: int) -> Iterator[tuple[str, str]]:
    """The splits are parts of one list, in which no sequence comes twice."""
    rng = random.Random(0)
    drawn = dict.fromkeys(" ".join(rng.choices("0123456789", k=rng.randint(4, _LONGEST))) for _ in range(20_000))
    return ((text, text[::step]) for text in list(drawn)[part])


PROBLEMS = [
    Problem(
        name,
        train=functools.partial(_digits, slice(400, None), step),
        dev=functools.partial(_digits, slice(200), step),
        test=functools.partial(_digits, slice(200, 400), step),
        metrics=["accuracy"],
        settings={"vocab.kind": "word"},
        description=f"{verb} up to {_LONGEST} digits. Generated.",
    )
    for name, verb, step in (("copy", "Copy", 1), ("reverse", "Reverse", -1))
]
