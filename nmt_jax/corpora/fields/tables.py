"""CSV and TSV with an example a row. A TSV cell is literal text, unless the file plainly quotes its cells."""

import collections
import itertools
import logging
import re
from collections.abc import Iterator, Sequence

from nmt_jax.corpora import delimited, naming
from nmt_jax.corpora.base import Record
from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading

log = logging.getLogger(__name__)

_SAMPLE = 200  # The lines from which the layout is read.


def read(name: str, fields: Sequence[str], encoding: str, also: str = "") -> Iterator[Record]:
    """With `also`, the first cell is that of a column whose header matches it, or is empty if there is none."""
    lines = reading.read_lines(name, encoding)
    head = list(itertools.islice(lines, _SAMPLE))
    if not any(line.strip() for line in head):
        return iter(())
    is_csv = paths.plain_name(name).suffix == ".csv"
    separators = "\t" if not is_csv and any("\t" in line for line in head) else ";|\t," if is_csv else ";|,\t"
    if columns := naming.by_number(fields):
        start, header, (separator, width) = 0, list[str](), delimited.commonest_layout(head, separators)
        if not naming.fit(columns, width):
            raise UserError(f"{name} has {width} column(s), which does not fit data.fields={','.join(fields)}.")
    else:
        start, separator, columns, header = _header(name, head, fields, separators)
        width = len(header)
    quoted = (
        is_csv or separator != "\t" or (start and head[start - 1][0] == '"') or delimited.has_spreadsheet_quotes(head)
    )
    rows = delimited.rows(name, itertools.chain(head[start:], lines), start, separator, bool(quoted))
    extra = [at for at, title in enumerate(header) if also and re.fullmatch(also, title) and at not in columns]

    def record(number: int, cells: list[str]) -> Record:
        fault = "extra_cell" if any(cell.strip() for cell in cells[width:]) else ""
        cells = (cells + [""] * width)[:width]
        lead = [cells[extra[0]].strip() if extra else ""] if also else []
        return Record([*lead, *(cells[at] for at in columns)], name, number, fault)

    records = itertools.starmap(record, rows)
    return records if start else _without_header(records, len(columns))


def _without_header(records: Iterator[Record], fields: int) -> Iterator[Record]:
    """A table whose fields are numbered may still have one."""
    head = list(itertools.islice(records, _SAMPLE))
    full = [(row, cells) for row in head if all(cells := [str(cell).strip() for cell in row.cells[-fields:]])]
    labels = collections.Counter(cells[-1] for _, cells in full)
    for first, cells in full[:1]:
        if naming.are_titles(cells):
            log.info("%s, line %d is a header.", first.file, first.line)
            head.remove(first)
        elif fields > 1 and labels[cells[-1]] == 1 and list(labels.values()).count(1) == 1 < len(labels):
            log.warning(
                "%s, line %d is read as an example, but no row near it has the label %.40s. If it is a header, "
                "give data.fields by name.",
                *(first.file, first.line, cells[-1]),
            )
    yield from itertools.chain(head, records)


def _header(
    name: str, head: list[str], fields: Sequence[str], separators: str
) -> tuple[int, str, list[int], list[str]]:
    """Its line, its separator, the index of each field, and its cells."""
    for number, line in enumerate(head, 1):
        for separator in sorted(separators, key=lambda one: (-line.count(one), one != separators[-1])):
            if columns := naming.by_name(fields, cells := delimited.cells(line, separator)):
                return number, separator, columns, cells
    separator, width = delimited.commonest_layout(head, separators)
    first = next((cells for line in head if len(cells := delimited.cells(line, separator)) == width), head[:1])
    raise UserError(
        f"{name} has no header with {' and '.join(fields)}; its first row is {', '.join(first)!r:.200}. Name the "
        "columns, as in --config.data.fields=sentence,topic, or number them, as in --config.data.fields=2,1."
    )
