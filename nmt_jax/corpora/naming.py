"""Finds declared fields among the columns of a file."""

import re
from collections.abc import Sequence

_TITLES = {"text", "sentence", "label", "class", "category", "word", "token", "tag", "sentiment", "topic"}


def by_number(fields: Sequence[str]) -> list[int] | None:
    """The index of each field, if all are column numbers. 1 is the first, and -1 the last."""
    if all(re.fullmatch(r"-?[1-9]\d{0,5}", field) for field in fields):
        return [int(field) - (int(field) > 0) for field in fields]
    return None


def by_name(fields: Sequence[str], header: Sequence[str]) -> list[int] | None:
    """The index of each field, if `header` has them all, in any letter case."""
    found = []
    for field in fields:
        same = [at for at, name in enumerate(header) if name.strip() == field]
        same = same or [at for at, name in enumerate(header) if _plain(name) == _plain(field)]
        if not same:
            return None
        found.append(same[0])
    return found


def are_titles(cells: Sequence[str]) -> bool:
    """Whether the cells of numbered fields are plainly a header."""
    return bool({_plain(cells[-1]), _plain(cells[-1]).removesuffix("s")} & _TITLES) and all(
        len(cell.split()) < 3 for cell in cells
    )


def fit(columns: Sequence[int], width: int) -> bool:
    """Whether a row of `width` cells has a different one for each column."""
    return all(-width <= at < width for at in columns) and len({at % width for at in columns}) == len(columns)


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name.strip().casefold())
