"""Text with a pair on each row.

A TSV cell is literal, unless the file plainly quotes its cells and either has a header or is a glossary.
"""

import csv
import dataclasses
import itertools
import logging
import re
from collections.abc import Iterator

from nmt_jax.corpora import delimited
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.corpora.delimited import SAMPLE, SEPARATORS, Row
from nmt_jax.corpora.table import Table, full_rows
from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.records import Example

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Csv:
    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        return self.of_lines(reading.read_lines(self.name, self.options.text_encoding, SEPARATORS))

    def of_lines(self, lines: Iterator[str], may_be_prose: bool = False) -> Iterator[Example]:
        """If the file `may_be_prose`, as its suffix is not .csv, it needs a header or rows that are plainly cells."""
        head, table = list(itertools.islice(lines, SAMPLE)), Table(self.name, self.options)
        stated = re.fullmatch(r'"?sep=(.)"?', head[0]) if head else None  # Excel's own note.
        skipped = 1 if stated else 0
        samples = {
            separator: full_rows(enumerate((delimited.sampled_cells(line, separator) for line in head), 1))
            for separator in (stated[1] if stated else SEPARATORS)
        }
        separator = next((separator for separator, sample in samples.items() if table.find_header(sample)), "")
        if not separator:
            separator = delimited.commonest_layout(head, "".join(samples))[0]
            is_parted = _are_cells(head, separator) if may_be_prose else _parts_most_rows(head, separator)
            is_table = samples[separator] and (stated or is_parted)
            if any(map(str.strip, head)) and not is_table:
                raise UserError(
                    f"{self.name}: no {'tab' if may_be_prose else 'comma, semicolon or tab'} separates a source from a "
                    f"target in its first {len(head)} lines. Save it as .csv or as tab-separated text, with a header "
                    "such as `source,target`, or give two line-aligned files as SOURCE,TARGET."
                )
        rows = delimited.rows(self.name, itertools.chain(head[skipped:], lines), skipped, separator)
        return table.examples(rows, "extra_cell")


@dataclasses.dataclass(frozen=True)
class Tsv:
    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        lines = reading.read_lines(self.name, self.options.text_encoding, SEPARATORS)
        head, table = list(itertools.islice(lines, SAMPLE)), Table(self.name, self.options)
        lines = itertools.chain(head, lines)
        if not any("\t" in line for line in head):
            yield from Csv(self.name, self.options).of_lines(lines, may_be_prose=True)
            return
        rows = delimited.rows(self.name, lines, 0, "\t", quoted=False)
        sample = full_rows(delimited.rows(self.name, head, 0, "\t", quoted=False))
        if sample and all(_is_quoted(cell) for _, cells in sample for cell in cells if cell):
            if self.options.is_glossary or table.find_header(list(map(_unquoted, sample))):
                rows = map(_unquoted, rows)
            else:
                log.warning(
                    "%s: every cell is in quotes, and they are read as part of its text. "
                    "If they are not, give it the suffix .csv.",
                    self.name,
                )
        elif delimited.has_spreadsheet_quotes(head):
            if self.options.is_glossary or table.find_header(sample):
                rows = delimited.rows(self.name, lines, 0, "\t")
            else:
                log.warning(
                    "%s has cells in quotes as a spreadsheet writes them. To read them so, give it the suffix .csv.",
                    self.name,
                )
        yield from table.examples(rows, "" if self.options.is_glossary else "extra_tab")


def _parts_most_rows(head: list[str], separator: str) -> bool:
    """A single column of sentences has a comma or a semicolon in only some."""
    rows = csv.reader((line.replace("\r", " ") + "\n" for line in head), delimiter=separator, skipinitialspace=True)
    try:
        widths = [len(cells) for cells in rows if any(cells)]
    except csv.Error:  # A cell past the limit of length, which is reported when its row is read.
        return True
    return 2 * sum(width > 1 for width in widths) >= len(widths)


def _are_cells(head: list[str], separator: str) -> bool:
    """Whether several lines are rows of one width. In prose, a space would follow the comma or the semicolon."""
    lines = [line for line in head if line.strip(separator + " ")]
    widths = {len(delimited.sampled_cells(line, separator)) for line in lines}
    is_spaced = any(separator + " " in re.sub(r'"[^"]*"', '""', line) for line in lines if separator != "|")
    return len(lines) > 2 and len(widths) == 1 and not is_spaced


def _is_quoted(cell: str) -> bool:
    return len(cell) > 1 and cell[0] == cell[-1] == '"'


def _unquoted(row: Row) -> Row:
    return row[0], [cell[1:-1].replace('""', '"') if _is_quoted(cell) else cell for cell in row[1]]
