"""Splits the lines of CSV and its kin into cells."""

import collections
import csv
import re
from collections.abc import Iterable, Iterator, Sequence

from nmt_jax.errors import UserError
from nmt_jax.io import reading

SAMPLE = 200  # The rows from which a table's layout is read.
SEPARATORS = "\t;|,"  # The least likely in text comes first.
MOST_COLUMNS = 2**14  # As in a spreadsheet.
Row = tuple[int, list[str]]  # The number of its first line, and its cells.

_ESCAPED = re.compile(r'(?:^|\t)"[^"\t]*+(?:""[^"\t]*+)++"(?:\t|$)')  # A quoted cell with doubled quotes in it.
_QUOTED = re.compile(r'(?<![^\t\n])"[^"\t]*+"(?![^\t\n])')
_SAMPLED_CHARACTERS = 100_000  # Of a line.


def cell_at(cells: Sequence[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def filled_width(cells: Sequence[str]) -> int:
    """The number of cells, without the empty ones that a spreadsheet adds at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def has_spreadsheet_quotes(head: list[str]) -> bool:
    """Whether tab-separated lines double their quotes, or else quote just the cells that a spreadsheet must."""
    if any(map(_ESCAPED.search, head)):
        return True
    quoted, plain = _QUOTED.findall(text := "\n".join(head)), _QUOTED.sub("", text)
    has_breaks = any("\n" in cell for cell in quoted)
    is_needed = all(re.search("[,;\n]", cell) for cell in quoted) and (has_breaks or "," not in plain)
    return bool(quoted) and is_needed and '"' not in plain


def sampled_cells(line: str, separator: str) -> list[str]:
    """The first cells of one line of CSV, to judge a layout by. It accepts any text."""
    text = line[:_SAMPLED_CHARACTERS].replace("\r", " ")
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])[:MOST_COLUMNS]
    return cells[: filled_width(cells)]


def commonest_layout(head: list[str], separators: str) -> tuple[str, int]:
    """The separator that gives the most rows one width, and that width. In a tie the first wins, as text lacks it."""
    layouts = collections.Counter(
        (separator, width)
        for separator in separators
        for line in head
        if (width := line.rstrip().count("\t") + 1 if separator == "\t" else len(sampled_cells(line, separator))) > 1
    )
    return max(layouts, key=layouts.__getitem__, default=(separators[-1], 1))


def rows(name: str, lines: Iterable[str], before: int, separator: str, quoted: bool = True) -> Iterator[Row]:
    """`before` is the number of lines that precede `lines`. Unless `quoted`, quotes are ordinary characters."""
    literal_rows = enumerate((line.split(separator) for line in lines), before + 1)
    for line, cells in _csv_rows(name, lines, before, separator) if quoted else literal_rows:
        if len(cells) > MOST_COLUMNS + 1:  # A row may end in a separator.
            raise UserError(
                f"{name}, line {line}: this row has more than the limit of {MOST_COLUMNS:,} cells. "
                "Put each example on a row of its own."
            )
        yield line, cells


def _csv_rows(name: str, lines: Iterable[str], before: int, separator: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), reading.MAX_LINE_CHARACTERS))
    ended = (line.replace("\r", " ") + "\n" for line in lines)
    reader, number = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True), before + 1
    try:
        for cells in reader:
            yield number, cells
            number = before + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{name}, line {number}: this row is not CSV ({error}). "
            'Put a cell that begins with a quote in quotes, and write each quote inside it as "".'
        ) from None
