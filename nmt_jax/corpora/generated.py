"""Rows that a user's function yields."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from nmt_jax.corpora.base import Record
from nmt_jax.errors import UserError
from nmt_jax.records import is_text

Generator = Callable[[], Iterable[Any]]
_WANTED = {
    "translation": ((2,), "two strings"),
    "language_model": ((1,), "one string"),
    "classification": ((2, 3), "one or two strings and a label"),
    "tagging": ((2,), "a list of words and a list of tags"),
}


def generated(function: Generator, name: str, task: str) -> Iterator[Record]:
    counts, wanted = _WANTED[task]
    for number, row in enumerate(_rows(function, name), 1):
        alone = not isinstance(row, list | tuple) or (task == "language_model" and len(row) != 1)
        cells = [_cell(cell.tolist() if hasattr(cell, "tolist") else cell, task) for cell in ([row] if alone else row)]
        if len(cells) not in counts or None in cells:
            raise UserError(f"{name}, example {number}: it is {row!r:.80}. Yield {wanted} at a time.")
        yield Record([cell or "" for cell in cells], name, number)


def _cell(value: Any, task: str) -> str | list[str] | None:
    if isinstance(value, Sequence) and not isinstance(value, str) and task != "translation":
        return list(map(str, value)) if all(is_text(item) or isinstance(item, int) for item in value) else None
    if isinstance(value, int) and task == "classification":
        return str(value)
    return value.rstrip("\r\n") if is_text(value) else None  # So that the lines of an open file will do.


def _rows(function: Generator, name: str) -> Iterator[Any]:
    try:
        yield from function()
    except Exception as error:
        place = "".join(f"{at.filename}, line {at.lineno}: " for at in traceback.extract_tb(error.__traceback__)[1:2])
        raise UserError(f"{place}{type(error).__name__}: {error}. Correct the generator of {name}.") from None
