"""The sheets of an Excel workbook, as rows of text.

openpyxl's public rows include every absent row and cell up to the last one, which may be billions. So this uses the
private parser beneath them, which gives only what the file holds. No other module touches openpyxl.
"""

import contextlib
import dataclasses
import datetime
import functools
import os
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

from nmt_jax.corpora.tables import MAX_COLUMNS, Row
from nmt_jax.errors import UserError
from nmt_jax.io import reading

_MAX_UNPACKED_BYTES = 2**30
_MAX_HELD_BYTES = 2**27  # Everything but the sheets, such as the shared strings, is held in memory.
_MAX_GAP = 10  # At most this many empty rows are yielded before a row of text.
_REMEDY = "Save it as CSV."
# zipfile raises RuntimeError for a part that claims a password or an unknown compression.
_DAMAGE_ERRORS = (LookupError, ValueError, TypeError, SyntaxError, OverflowError, RuntimeError)


@dataclasses.dataclass(frozen=True)
class Sheet:
    name: str  # The workbook's, with the sheet's title if there are several.
    is_hidden: bool
    rows: Callable[[], Iterator[Row]]  # Each call starts from the top.


@contextlib.contextmanager
def open_sheets(name: str) -> Iterator[list[Sheet]]:
    """Opens a workbook, and yields its sheets of cells."""
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.styles.stylesheet import apply_stylesheet

    with reading.open_bytes(name) as stream:
        size = stream.seek(0, os.SEEK_END)
        # openpyxl warns about styles and the like, which are not read.
        with _reporting_damage(name), warnings.catch_warnings(action="ignore"):
            _check_size(name, zipfile.ZipFile(stream).infolist(), size)
            book = ExcelReader(stream, read_only=True, data_only=True, keep_links=False)
            book.read_manifest()
            book.read_strings()
            book.read_workbook()
            apply_stylesheet(book.archive, book.wb)
            parts = {link.target: sheet for sheet, link in book.parser.find_sheets() if "chartsheet" not in link.Type}
        reader = _CellReader(name, book, size)
        yield [
            Sheet(
                f"{name}[{sheet.name}]" if len(parts) > 1 else name,
                sheet.state != "visible",
                functools.partial(reader.rows, part),
            )
            for part, sheet in parts.items()
        ]


class _CellReader:
    """Reads the rows of sheets. It counts their text, since one shared string may fill any number of cells."""

    def __init__(self, name: str, book: Any, size: int) -> None:
        self._name, self._book, self._size = name, book, size
        self._characters = 0

    def rows(self, part: str) -> Iterator[Row]:
        from openpyxl.worksheet._reader import WorkSheetParser

        workbook, previous = self._book.wb, 0
        with _reporting_damage(self._name), self._book.archive.open(part) as source:
            parser = WorkSheetParser(
                source,
                self._book.shared_strings,
                data_only=True,
                epoch=workbook.epoch,
                date_formats=workbook._date_formats,
                timedelta_formats=workbook._timedelta_formats,
            )
            for number, cells in parser.parse():
                parser.row_dimensions.clear()  # It would keep the height of every row.
                texts = {cell["column"] - 1: text for cell in cells if (text := _cell_text(cell))}
                if texts:
                    yield from ((blank, []) for blank in range(max(previous + 1, number - _MAX_GAP), number))
                    yield number, self._to_cells(texts, number)
                    previous = number

    def _to_cells(self, texts: dict[int, str], number: int) -> list[str]:
        """A row's cells, from the texts by column."""
        if max(texts) >= MAX_COLUMNS or max(map(len, texts.values())) > reading.MAX_LINE_CHARACTERS:
            raise UserError(
                f"{self._name}, row {number} is past the limit of {MAX_COLUMNS:,} columns, or of "
                f"{reading.MAX_LINE_CHARACTERS:,} characters in a cell. Put one sentence or paragraph in each cell."
            )
        self._characters += sum(map(len, texts.values()))
        reading.check_unpacked(self._name, self._characters, self._size, _REMEDY)
        cells = [""] * (max(texts) + 1)
        for column, text in texts.items():
            cells[column] = text
        return cells


def _cell_text(cell: dict[str, Any]) -> str:
    """The text of a cell. An error such as #N/A has none."""
    from openpyxl.utils.escape import unescape

    value = cell["value"]
    if value is None or cell["data_type"] == "e":
        return ""
    if isinstance(value, str):
        return unescape(value) if "_x" in value else value
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value).upper() if isinstance(value, bool) else str(value)


def _check_size(name: str, parts: list[zipfile.ZipInfo], size: int) -> None:
    texts = [part for part in parts if part.filename.endswith((".xml", ".rels"))]
    unpacked = sum(part.file_size for part in texts)
    held = sum(part.file_size for part in texts if "worksheets/" not in part.filename)
    if unpacked > _MAX_UNPACKED_BYTES or held > _MAX_HELD_BYTES:
        raise UserError(
            f"{name} unpacks past the limit of {_MAX_UNPACKED_BYTES >> 30} GB, "
            f"or {_MAX_HELD_BYTES >> 20} MB of text. {_REMEDY}"
        )
    reading.check_unpacked(name, unpacked, size, _REMEDY)


@contextlib.contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE_ERRORS as error:
        raise UserError(f"{name} is no workbook that can be read ({error}). Save it again as .xlsx.") from None
