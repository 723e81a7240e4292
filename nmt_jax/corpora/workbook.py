"""An Excel workbook as a corpus."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple

from nmt_jax.corpora.base import ReadOptions
from nmt_jax.corpora.columns import language_of
from nmt_jax.corpora.delimited import SAMPLE, cell_at
from nmt_jax.corpora.sheets import Sheet, open_sheets
from nmt_jax.corpora.table import Table, full_rows
from nmt_jax.errors import UserError
from nmt_jax.records import Example

log = logging.getLogger(__name__)


class _Candidate(NamedTuple):
    """A visible sheet that has two columns of text."""

    sheet: Sheet
    table: Table
    has_header: bool
    sampled_rows: int


@dataclasses.dataclass(frozen=True)
class Workbook:
    """Each sheet that has a header is read, in the direction of the first. If none has, the longest is."""

    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        with open_sheets(self.name) as sheets:
            candidates = list(self._candidates(sheets))
            if not candidates:
                raise UserError(
                    f"{self.name} has no sheet with two columns of text. Put the source and the target side by side."
                )
            longest = max(candidates, key=lambda candidate: candidate.sampled_rows)
            any_header = any(candidate.has_header for candidate in candidates)
            for candidate in candidates:
                if candidate.has_header or (candidate is longest and not any_header):
                    # No separator can shift a sheet's cells, so one beside a row is only a note.
                    yield from candidate.table.examples(candidate.sheet.rows(), too_wide="")
                else:
                    log.warning(
                        "%s is not read, for it has no header that names the source and the target.",
                        candidate.sheet.name,
                    )

    def _candidates(self, sheets: list[Sheet]) -> Iterator[_Candidate]:
        options = self.options
        for sheet in sheets:
            if not (sample := full_rows(itertools.islice(sheet.rows(), SAMPLE))):
                continue
            if sheet.is_hidden:
                log.warning("%s is not read, for it is hidden.", sheet.name)
                continue
            table = Table(sheet.name, options)
            header = table.find_header(sample)
            yield _Candidate(sheet, table, bool(header), len(sample))
            if header and not (options.source_lang or options.target_lang):
                source, target = (language_of(cell_at(header.titles, index)) for index in header.sides)
                if source and target:
                    options = dataclasses.replace(options, source_lang=source, target_lang=target)
