"""Text with a pair on each row. A TSV cell is literal, unless the file has a header and plainly quotes its cells."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Iterator

from nmt_jax.corpora import delimited
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.corpora.table import SAMPLE, Row, Table
from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.records import Example

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Csv:
    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        return self.of_lines(reading.read_lines(self.name, self.options.encoding))

    def of_lines(self, lines: Iterator[str], needs_header: bool = False) -> Iterator[Example]:
        head, table = list(itertools.islice(lines, SAMPLE)), Table(self.name, self.options)
        stated = re.fullmatch(r'"?sep=(.)"?', head[0]) if head else None  # Excel's own note.
        samples = {
            own: table.full([(number, delimited.cells(line, own)) for number, line in enumerate(head, 1)])
            for own in (stated[1] if stated else "\t;|,")
        }
        headed = [own for own, full in samples.items() if full and table.has_header(full)]
        separator = headed[0] if headed else delimited.commonest_layout(head, "".join(samples))[0]
        if any(map(str.strip, head)) and not (headed or (samples[separator] and not needs_header)):
            raise UserError(
                f"{self.name}: no {'tab' if needs_header else 'comma, semicolon or tab'} separates a source from a "
                f"target in its first {len(head)} lines. Save it as .csv or as tab-separated text, with a header such "
                "as `source,target`, or give two line-aligned files as SOURCE,TARGET."
            )
        return table.examples(delimited.rows(self.name, itertools.chain(head, lines), 0, separator), "extra_cell")


@dataclasses.dataclass(frozen=True)
class Tsv:
    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        lines, table = reading.read_lines(self.name, self.options.encoding), Table(self.name, self.options)
        head = list(itertools.islice(lines, SAMPLE))
        if not any("\t" in line for line in head):
            yield from Csv(self.name, self.options).of_lines(itertools.chain(head, lines), needs_header=True)
            return
        rows = delimited.rows(self.name, itertools.chain(head, lines), 0, "\t", quoted=False)
        full = table.full([(number, line.split("\t")) for number, line in enumerate(head, 1)])
        if full and all(_is_quoted(cell) for _, cells in full for cell in cells if cell):
            if table.has_header(list(map(_unquoted, full))):
                rows = map(_unquoted, rows)
            else:
                log.warning(
                    "%s: every cell is in quotes, and they are read as part of its text. "
                    "If they are not, give it the suffix .csv.",
                    self.name,
                )
        elif (quotes := delimited.has_spreadsheet_quotes(head)) and full and table.has_header(full):
            rows = delimited.rows(self.name, itertools.chain(head, lines), 0, "\t")
        elif quotes:
            log.warning(
                "%s has cells in quotes as a spreadsheet writes them. To read them so, give it the suffix .csv.",
                self.name,
            )
        yield from table.examples(rows, "" if self.options.is_glossary else "extra_tab")


def _is_quoted(cell: str) -> bool:
    return len(cell) > 1 and cell[0] == cell[-1] == '"'


def _unquoted(row: Row) -> Row:
    return row[0], [cell[1:-1].replace('""', '"') if _is_quoted(cell) else cell for cell in row[1]]
