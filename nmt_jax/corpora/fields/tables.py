"""CSV and TSV with an example a row. A TSV cell is literal text, unless the file quotes its header."""

import collections
import csv
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence

from nmt_jax import files
from nmt_jax.corpora.base import Record
from nmt_jax.corpora.fields import naming
from nmt_jax.errors import UserError

log = logging.getLogger(__name__)

_SAMPLE = 50  # The lines from which the layout is read.
_Row = tuple[int, list[str]]  # The number of its first line, and its cells.


def read(name: str, fields: Sequence[str], encoding: str) -> Iterator[Record]:
    lines = files.read_lines(name, encoding)
    head = list(itertools.islice(lines, _SAMPLE))
    if not any(line.strip() for line in head):
        return
    is_csv = files.plain_name(name).suffix == ".csv"
    separators = ",;\t|" if is_csv else "\t,;|"
    if columns := naming.by_number(fields):
        separator, width = _commonest_layout(head, separators)
        if not naming.fit(columns, width):
            raise UserError(f"{name} has {width} column(s), which does not fit data.fields={','.join(fields)}.")
        start, quoted = 0, separator != "\t"
    else:
        start, separator, columns, width = _header(name, head, fields, separators)
        quoted = separator != "\t" or head[start - 1].startswith('"')
    rows = _rows(name, itertools.chain(head[start:], lines), start, separator, quoted or is_csv)
    may_be_header = not start
    for number, cells in rows:
        fault = "extra_cell" if any(cell.strip() for cell in cells[width:]) else ""
        cells = (cells + [""] * width)[:width]
        chosen = [cells[at] for at in columns]
        if may_be_header and all(map(str.strip, chosen)):
            may_be_header = False
            if naming.are_titles(chosen):
                log.info("%s, line %d is a header.", name, number)
                continue
        yield Record(chosen, name, number, fault)


def _cells(line: str, separator: str) -> list[str]:
    """Without the empty ones that a spreadsheet adds at the end."""
    cells = next(csv.reader([line.replace("\r", " ")[:100_000]], delimiter=separator, skipinitialspace=True), [])
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _commonest_layout(head: list[str], separators: str) -> tuple[str, int]:
    """The separator that gives the most rows one width, and that width."""
    layouts = collections.Counter(
        (separator, width)
        for separator in separators
        for line in head
        if (width := len(line.rstrip().split("\t") if separator == "\t" else _cells(line, separator))) > 1
    )
    return max(layouts, key=layouts.__getitem__, default=(separators[0], 1))


def _header(name: str, head: list[str], fields: Sequence[str], separators: str) -> tuple[int, str, list[int], int]:
    """Its line, its separator, the index of each field, and its width."""
    for (number, line), separator in itertools.product(enumerate(head, 1), separators):
        if columns := naming.by_name(fields, cells := _cells(line, separator)):
            return number, separator, columns, len(cells)
    separator, width = _commonest_layout(head, separators)
    first = next((cells for line in head if len(cells := _cells(line, separator)) == width), head[:1])
    raise UserError(
        f"{name} has no header with {' and '.join(fields)}; its first row is {', '.join(first)!r:.200}. Name the "
        "columns, as in --config.data.fields=sentence,topic, or number them, as in --config.data.fields=2,1."
    )


def _rows(name: str, lines: Iterable[str], before: int, separator: str, quoted: bool) -> Iterator[_Row]:
    if not quoted:
        yield from enumerate((line.split(separator) for line in lines), before + 1)
        return
    csv.field_size_limit(max(csv.field_size_limit(), files.LONGEST_LINE))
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
