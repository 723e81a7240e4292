"""CSV, TSV and Excel with an example a row. A TSV cell is literal text, unless the file plainly quotes its cells."""

import collections
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nmt_jax.corpora import delimited, naming, sheets
from nmt_jax.corpora.base import Record
from nmt_jax.corpora.delimited import SAMPLE, Row, cell_at
from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading

log = logging.getLogger(__name__)


class _Layout(NamedTuple):
    columns: list[int]  # The index of each field. A negative one counts from the right.
    width: int
    header_line: int = 0  # 0 if the fields are numbered.
    titles: Sequence[str] = ()


def read(name: str, fields: Sequence[str], encoding: str, also: str = "") -> Iterator[Record]:
    """With the pattern `also`, each record begins with the cell of a column so titled, or with "" if there is none."""
    if paths.plain_name(name).suffix in sheets.SUFFIXES:
        return _read_workbook(name, fields, also)
    return _read_text(name, fields, encoding, also)


def has_header(name: str, fields: Sequence[str], encoding: str) -> bool:
    """Whether the first line of a text file has the fields as titles, by any separator."""
    line = next(reading.read_lines(name, encoding, delimited.SEPARATORS), "")
    return any(naming.by_name(fields, delimited.sampled_cells(line, separator)) for separator in delimited.SEPARATORS)


def _read_text(name: str, fields: Sequence[str], encoding: str, also: str) -> Iterator[Record]:
    lines = reading.read_lines(name, encoding, delimited.SEPARATORS)
    head = list(itertools.islice(lines, SAMPLE))
    if not any(line.strip() for line in head):
        return iter(())
    is_csv = paths.plain_name(name).suffix == ".csv"
    separators = ";|\t," if is_csv else "\t" if any("\t" in line for line in head) else ";|,\t"
    if naming.by_number(fields):
        separator, width = delimited.commonest_layout(head, separators)
        layout = _numbered_layout(name, fields, width)
    else:
        separator, layout = _find_header(name, head, fields, separators)
    start = layout.header_line
    has_quoted_header = start > 0 and head[start - 1].startswith('"')
    is_quoted = is_csv or separator != "\t" or has_quoted_header or delimited.has_spreadsheet_quotes(head)
    rows = delimited.rows(name, itertools.chain(head[start:], lines), start, separator, is_quoted)
    return _records(name, rows, layout, also, too_wide="extra_cell")


def _read_workbook(name: str, fields: Sequence[str], also: str) -> Iterator[Record]:
    """Reads each visible sheet whose header has the fields, or, if they are numbered, the longest sheet."""
    with sheets.open_sheets(name) as all_sheets:
        heads = [(sheet, _first_rows(sheet)) for sheet in all_sheets if not sheet.is_hidden]
        if not any(head for _, head in heads):
            return
        longest, longest_head = max(heads, key=lambda sheet_and_head: len(sheet_and_head[1]))
        if naming.by_number(fields):
            width = collections.Counter(len(cells) for _, cells in longest_head).most_common(1)[0][0]
            layouts = {longest.name: _numbered_layout(name, fields, width)}
        else:
            layouts = {sheet.name: layout for sheet, head in heads if (layout := _titled_layout(head, fields))}
        if not layouts:
            raise _no_header(name, fields, longest_head[0][1])
        for sheet in all_sheets:
            if layout := layouts.get(sheet.name):
                rows = (row for row in sheet.rows() if row[0] > layout.header_line)
                yield from _records(sheet.name, rows, layout, also, too_wide="")
            elif next(sheet.rows(), None):
                log.warning("%s is not read, for it is hidden or lacks %s.", sheet.name, " and ".join(fields))


def _first_rows(sheet: sheets.Sheet) -> list[Row]:
    return [(number, cells) for number, cells in itertools.islice(sheet.rows(), SAMPLE) if cells]


def _numbered_layout(name: str, fields: Sequence[str], width: int) -> _Layout:
    columns = naming.by_number(fields)
    if not columns or not naming.fit(columns, width):
        raise UserError(
            f"{name} has {width} column(s), which does not fit data.fields={','.join(fields)}. Number others."
        )
    return _Layout(columns, width)


def _titled_layout(rows: Sequence[Row], fields: Sequence[str]) -> _Layout | None:
    for number, cells in rows:
        if columns := naming.by_name(fields, cells):
            return _Layout(columns, len(cells), number, cells)
    return None


def _find_header(name: str, head: list[str], fields: Sequence[str], separators: str) -> tuple[str, _Layout]:
    """The separator by which a line first has all the fields as titles, and the layout that this header gives."""
    for number, line in enumerate(head, 1):
        for separator in sorted(separators, key=lambda each: (-line.count(each), each != separators[-1])):
            if layout := _titled_layout([(number, delimited.sampled_cells(line, separator))], fields):
                return separator, layout
    separator, width = delimited.commonest_layout(head, separators)
    rows = (delimited.sampled_cells(line, separator) for line in head)
    raise _no_header(name, fields, next((cells for cells in rows if len(cells) == width), head[:1]))


def _no_header(name: str, fields: Sequence[str], first_row: Sequence[str]) -> UserError:
    return UserError(
        f"{name} has no header with {' and '.join(fields)}; its first row is {', '.join(first_row)!r:.200}. Name the "
        "columns, as in --config.data.fields=sentence,topic, or number them, as in --config.data.fields=2,1."
    )


def _records(name: str, rows: Iterator[Row], layout: _Layout, also: str, too_wide: str) -> Iterator[Record]:
    """`too_wide` is the fault of a row that has more cells than the layout, or "" if that does no harm."""
    columns = [column % layout.width for column in layout.columns]
    titled = (index for index, title in enumerate(layout.titles) if also and re.fullmatch(also, title))
    leading = next((index for index in titled if index not in columns), None)

    def record(number: int, cells: list[str]) -> Record:
        fault = too_wide if len(cells) > layout.width and delimited.filled_width(cells) > layout.width else ""
        texts = [cell_at(cells, column) for column in columns]
        if also:
            texts.insert(0, "" if leading is None else cell_at(cells, leading).strip())
        return Record(texts, name, number, fault)

    records = itertools.starmap(record, rows)
    return records if layout.header_line else _without_header(records, len(columns))


def _without_header(records: Iterator[Record], field_count: int) -> Iterator[Record]:
    """A table whose fields are numbered may still have one."""
    head = list(itertools.islice(records, SAMPLE))
    full = [(row, cells) for row in head if all(cells := [str(cell).strip() for cell in row.cells[-field_count:]])]
    labels = collections.Counter(cells[-1] for _, cells in full)
    for first, cells in full[:1]:
        if naming.are_titles(cells):
            log.info("%s, line %d is a header.", first.file, first.line)
            head.remove(first)
        elif field_count > 1 and labels[cells[-1]] == 1 and list(labels.values()).count(1) == 1 < len(labels):
            log.warning(
                "%s, line %d is read as an example, but no row near it has the label %.40s. If it is a header, "
                "give data.fields by name.",
                *(first.file, first.line, cells[-1]),
            )
    yield from itertools.chain(head, records)
