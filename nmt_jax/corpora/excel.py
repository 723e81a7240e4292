"""Excel workbooks. `sheets.py` gives their rows, and `tables.py` makes sense of them."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nmt_jax.corpora import columns, tables
from nmt_jax.corpora.base import Format, ReadOptions, Record, RecordLayout
from nmt_jax.corpora.sheets import Sheet, open_sheets
from nmt_jax.corpora.tables import SAMPLE_ROWS, FieldColumns, PairTable, Row
from nmt_jax.errors import UserError
from nmt_jax.records import Example

log = logging.getLogger(__name__)


class _Candidate(NamedTuple):
    """A visible sheet that has two columns of text."""

    sheet: Sheet
    table: PairTable
    has_header: bool
    sampled_rows: int


def read_pairs(name: str, options: ReadOptions) -> Iterator[Example]:
    """Reads each sheet that has a header, in the direction of the first. If none has one, it reads the longest."""
    with open_sheets(name) as sheets:
        candidates = list(_find_candidates(sheets, options))
        if not candidates:
            raise UserError(
                f"{name} has no sheet with two columns of text. Put the source and the target side by side."
            )
        longest = max(candidates, key=lambda candidate: candidate.sampled_rows)
        any_header = any(candidate.has_header for candidate in candidates)
        for candidate in candidates:
            if candidate.has_header or (candidate is longest and not any_header):
                # No stray separator can shift a sheet's cells, so an extra cell is only a note.
                yield from candidate.table.examples(candidate.sheet.rows(), too_wide_fault="")
            else:
                log.warning(
                    "%s is not read, for it has no header that names the source and the target.", candidate.sheet.name
                )


def _find_candidates(sheets: list[Sheet], options: ReadOptions) -> Iterator[_Candidate]:
    for sheet in sheets:
        sample = tables.full_rows(itertools.islice(sheet.rows(), SAMPLE_ROWS))
        if not sample:
            continue
        if sheet.is_hidden:
            log.warning("%s is not read, for it is hidden.", sheet.name)
            continue
        table = PairTable(sheet.name, options)
        header = table.find_header(sample)
        yield _Candidate(sheet, table, bool(header), len(sample))
        if header and not (options.source_lang or options.target_lang):  # Later sheets must keep this direction.
            source, target = (columns.language_of(tables.cell_at(header.titles, index)) for index in header.sides)
            if source and target:
                options = dataclasses.replace(options, source_lang=source, target_lang=target)


def read_records(name: str, options: ReadOptions, layout: RecordLayout) -> Iterator[Record]:
    return tables.read_records(_read_fields, name, options, layout)


def _read_fields(name: str, fields: Sequence[str], encoding: str, key_title: str) -> Iterator[Record]:
    """Reads each visible sheet whose header has `fields`, or, if they are numbers, the longest sheet."""
    with open_sheets(name) as sheets:
        heads = {sheet.name: _first_rows(sheet) for sheet in sheets if not sheet.is_hidden}
        if not any(heads.values()):
            return
        longest = max(heads, key=lambda sheet_name: len(heads[sheet_name]))
        columns_by_sheet: dict[str, FieldColumns | None]
        if columns.by_number(fields):
            width = collections.Counter(len(cells) for _, cells in heads[longest]).most_common(1)[0][0]
            columns_by_sheet = {longest: FieldColumns.from_numbers(name, fields, width)}
        else:
            columns_by_sheet = {sheet: FieldColumns.from_header(head, fields) for sheet, head in heads.items()}
        if not any(columns_by_sheet.values()):
            raise tables.no_header_error(name, fields, first_row=heads[longest][0][1])
        for sheet in sheets:
            if field_columns := columns_by_sheet.get(sheet.name):
                rows = ((line, cells) for line, cells in sheet.rows() if line > field_columns.header_line)
                yield from field_columns.records(sheet.name, rows, key_title, too_wide_fault="")
            elif next(sheet.rows(), None):
                log.warning("%s is not read, for it is hidden or lacks %s.", sheet.name, " and ".join(fields))


def _first_rows(sheet: Sheet) -> list[Row]:
    return [(line, cells) for line, cells in itertools.islice(sheet.rows(), SAMPLE_ROWS) if cells]


FORMAT = Format("Excel", (".xlsx", ".xlsm"), read_pairs, read_records)
