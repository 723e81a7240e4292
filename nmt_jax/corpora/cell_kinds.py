"""Tells columns of scores, dates, ids and addresses from columns of text."""

import re
from collections.abc import Sequence

_MAX_NUMBER_LENGTH = 64  # That of a SHA-256 hash.
_MONTHS = "jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz]"
_NUMBER = re.compile(
    rf"""(?ix)
    (?: [\W\d_]
      | (?<=\d) (?: e(?=[-+]?\d) | t(?=\d) | z$ )  # An exponent, and the letters of an ISO timestamp.
      | \b (?: [ap]m | utc | gmt | (?:{_MONTHS})[a-z]{{0,6}} (?=[-./\s]+\d) ) \b
    )+
    | [\da-f]{{8}} [\da-f-]{{8,}}  # A UUID or a hash.
    """
)
_MISSING = re.compile(r"(?i)[-+]?(?:nan|inf|infinity)|#?n/?a|null|none|#[a-z/0]+[!?]|-+")
_IDENTIFIER = re.compile(r"(?a)(?=\S*\d)[\w.:#/-]+|https?://\S+|(?:\d ?)?[A-Za-z]+\.? \d+[:.]\d+[a-z]?(?:-\d+)?")
_KEY = re.compile(r"(?a)[\w.:#/-]*\w")
_COMPOUND_KEY = re.compile(r"\w[._/:]\w|[a-z][A-Z]")


def is_number(cell: str) -> bool:
    """Whether a cell is a number, a date, a time or a hash, in any usual spelling."""
    cell = cell.strip()
    return len(cell) <= _MAX_NUMBER_LENGTH and any(map(str.isdigit, cell)) and bool(_NUMBER.fullmatch(cell))


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or is what programs write in place of a number, such as `NaN` or `#N/A`."""
    return not cell.strip() or bool(_MISSING.fullmatch(cell.strip()))


def share_of_numbers(column: Sequence[str]) -> float:
    values = [cell for cell in column if not is_missing(cell)]
    return sum(map(is_number, values)) / len(values) if values else 0.0


def are_numbers(column: Sequence[str]) -> bool:
    """Whether most cells are numbers. A column of scores may have a title or a remark in it."""
    return share_of_numbers(column) > 0.5


def are_row_numbers(column: Sequence[str]) -> bool:
    """Whether the cells are consecutive integers."""
    numbers = [int(cell) for cell in column if cell.strip().isdecimal() and len(cell) <= _MAX_NUMBER_LENGTH]
    return len(numbers) == len(column) > 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def are_identifiers(column: Sequence[str]) -> bool:
    """Whether the cells below the first, which may be a title, are all like `doc7-s12`, `GEN 1:1` or a web address."""
    cells = [cell.strip() for cell in column[1:] or column]
    return all(len(cell) < 2000 and _IDENTIFIER.fullmatch(cell) for cell in cells)


def are_keys(column: Sequence[str]) -> bool:
    """Whether the cells are the keys of a program's strings, such as `menu.open` and `saveButton`."""
    cells = [cell.strip() for cell in column]
    if not all(len(cell) < 200 and _KEY.fullmatch(cell) for cell in cells):
        return False
    return 2 * sum(bool(_COMPOUND_KEY.search(cell)) for cell in cells) > len(cells)


def are_labels(column: Sequence[str]) -> bool:
    """Whether the cells repeat one word, or a few short names, as those of a domain or a corpus do."""
    values = set(column)
    if len(values) == 1 and len(column) > 2 and len(column[0].split()) == 1:
        return True
    are_names = all(len(value.split()) <= 3 and value.strip()[-1:].isalnum() for value in values)
    return are_names and 10 * len(values) <= len(column)
