"""Splits the lines of CSV and its kin into cells."""

import collections
import csv
import re
from collections.abc import Iterable, Iterator

from nmt_jax.errors import UserError
from nmt_jax.io import reading

_ESCAPED = re.compile(r'(?:^|\t)"[^"\t]*+(?:""[^"\t]*+)++"(?:\t|$)')  # A quoted cell with doubled quotes in it.
_QUOTED = re.compile(r'(?<![^\t\n])"[^"\t]*+"(?![^\t\n])')
Row = tuple[int, list[str]]  # The number of its first line, and its cells.


def has_spreadsheet_quotes(head: list[str]) -> bool:
    """Whether tab-separated lines double their quotes, or else quote just the cells that a spreadsheet must."""
    if any(map(_ESCAPED.search, head)):
        return True
    quoted, plain = _QUOTED.findall(text := "\n".join(head)), _QUOTED.sub("", text)
    has_breaks = any("\n" in cell for cell in quoted)
    is_needed = all(re.search("[,;\n]", cell) for cell in quoted) and (has_breaks or "," not in plain)
    return bool(quoted) and is_needed and '"' not in plain


def cells(line: str, separator: str) -> list[str]:
    """Without the empty ones that a spreadsheet adds at the end."""
    found = next(csv.reader([line.replace("\r", " ")[:100_000]], delimiter=separator, skipinitialspace=True), [])
    while found and not found[-1].strip():
        found.pop()
    return found


def commonest_layout(head: list[str], separators: str) -> tuple[str, int]:
    """The separator that gives the most rows one width, and that width. In a tie the first wins, as text lacks it."""
    layouts = collections.Counter(
        (separator, width)
        for separator in separators
        for line in head
        if (width := len(line.rstrip().split("\t") if separator == "\t" else cells(line, separator))) > 1
    )
    return max(layouts, key=layouts.__getitem__, default=(separators[-1], 1))


def rows(name: str, lines: Iterable[str], before: int, separator: str, quoted: bool = True) -> Iterator[Row]:
    if not quoted:
        yield from enumerate((line.split(separator) for line in lines), before + 1)
        return
    csv.field_size_limit(max(csv.field_size_limit(), reading.LONGEST_LINE))
    ended = (line.replace("\r", " ") + "\n" for line in lines)
    reader, number = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True), before + 1
    try:
        for found in reader:
            yield number, found
            number = before + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{name}, line {number}: this row is not CSV ({error}). "
            'Put a cell that begins with a quote in quotes, and write each quote inside it as "".'
        ) from None
