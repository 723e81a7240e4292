"""An Excel workbook."""

import dataclasses
import datetime
import itertools
import logging
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from nmt_jax.corpora.base import ReadOptions
from nmt_jax.corpora.table import SAMPLE, Row, Table
from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.records import Example

log = logging.getLogger(__name__)

_LARGEST, _LARGEST_HELD = 2**30, 2**27  # Unpacked. All but the sheets is held in memory.


@dataclasses.dataclass(frozen=True)
class Workbook:
    """It reads each sheet that has a header, in the direction of the first. If none has, it reads the first."""

    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        import openpyxl

        with reading.open_bytes(self.name) as stream:
            self._check_size(zipfile.ZipFile(stream).infolist())
            try:
                with warnings.catch_warnings(action="ignore"):  # Of styles and the like, which are not read.
                    book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
                yield from self._sheets(book.worksheets)
            except (KeyError, ValueError, TypeError, SyntaxError) as error:
                raise UserError(
                    f"{self.name} is no workbook that can be read ({error}). Save it again as .xlsx."
                ) from None

    def _sheets(self, sheets: list[Any]) -> Iterator[Example]:
        found, options = [], self.options
        for sheet in sheets:
            table = Table(f"{self.name}[{sheet.title}]" if sheets[1:] else self.name, options)
            if not (full := table.full(list(itertools.islice(_rows(sheet), SAMPLE)))):
                continue
            if sheet.sheet_state != "visible":
                log.warning("%s is not read, for it is hidden.", table.name)
                continue
            found.append((sheet, table, table.has_header(full)))
            if all(own := table.languages(full)) and not (options.source_lang or options.target_lang):
                options = dataclasses.replace(options, source_lang=own[0], target_lang=own[1])
        if not found:
            raise UserError(
                f"{self.name} has no sheet with two columns of text. Put the source and the target side by side."
            )
        chosen = [own for own in found if own[2]] or found[:1]
        for _, table, _ in (own for own in found if own not in chosen):
            log.warning("%s is not read, for it has no header that names the source and the target.", table.name)
        for sheet, table, _ in chosen:
            yield from table.examples(_rows(sheet), "extra_cell")

    def _check_size(self, parts: list[zipfile.ZipInfo]) -> None:
        texts = [part for part in parts if part.filename.endswith((".xml", ".rels"))]
        held = sum(part.file_size for part in texts if "worksheets/" not in part.filename)
        if sum(part.file_size for part in texts) > _LARGEST or held > _LARGEST_HELD:
            raise UserError(
                f"{self.name} unpacks past the limit of {_LARGEST >> 30} GB, or {_LARGEST_HELD >> 20} MB of text. "
                "Save it as CSV."
            )
        for part in texts:
            reading.check_unpacked(self.name, part.file_size, part.compress_size)


def _rows(sheet: Any) -> Iterator[Row]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # Some programs state them wrongly.
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = (None if cell.data_type == "e" else cell.value for cell in row)  # An error such as #N/A is no text.
        yield number, [unescape(cell) if isinstance(cell, str) else _shown(cell) for cell in cells]


def _shown(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value).upper() if isinstance(value, bool) else str(value)
