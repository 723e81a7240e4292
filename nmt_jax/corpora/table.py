"""Finds the pairs in rows of cells, whatever kind of file they come from."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Iterator

from nmt_jax import languages
from nmt_jax.corpora import naming
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.corpora.columns import find_columns, language_columns, language_of
from nmt_jax.corpora.delimited import Row
from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE, TARGET, Example

log = logging.getLogger(__name__)

SAMPLE = 200  # The rows from which the layout is read.
_ABOVE_A_HEADER = 10  # The most rows of titles that have several cells.


@dataclasses.dataclass(frozen=True)
class Table:
    name: str
    options: ReadOptions

    @staticmethod
    def full(rows: list[Row]) -> list[Row]:
        return [(number, cells) for number, cells in rows if sum(bool(cell.strip()) for cell in cells) > 1]

    def has_header(self, full: list[Row]) -> bool:
        return bool(self._find_header(full))

    def languages(self, full: list[Row]) -> tuple[str, ...]:
        """Those that its header names for the source and the target."""
        header = self._find_header(full)
        return tuple(language_of(header[0][1][at]) for at in header[1]) if header else ("", "")

    def examples(self, rows: Iterator[Row], too_wide: str) -> Iterator[Example]:
        """`too_wide` is the fault of a row that has more cells than the others."""
        head = list(itertools.islice(rows, SAMPLE))
        full, titles = self.full(head) or [(0, [SOURCE, TARGET])], None
        widths = collections.Counter(_width(cells) for _, cells in full)
        width = max(sorted(widths), key=widths.__getitem__)
        if header := self._find_header(full):
            (number, titles), columns = header
            if number:
                log.info(
                    "%s, line %d is a header: reading %r into %r.", self.name, number, *(titles[i] for i in columns)
                )
            head, width = [row for row in head if row[0] > number], max(_width(titles), max(columns) + 1)
        elif self.options.columns:
            columns = self._numbered(width := max(widths), full[0][1])
        else:
            columns = self._text_columns([cells for _, cells in full if _width(cells) == width], width)
        for number, cells in itertools.chain(head, rows):
            fault = too_wide if len(cells) > width and _width(cells) > width else ""
            if cells == titles:
                fault = "repeated_header"
            cells = cells + [""] * (width - len(cells))
            yield Example({SOURCE: cells[columns[0]], TARGET: cells[columns[1]]}, self.name, number, fault)

    def _find_header(self, full: list[Row]) -> tuple[Row, tuple[int, int]] | None:
        """It is the first row with two cells, or else a row near the top whose titles leave no doubt."""
        labels = _constant_columns([cells for _, cells in full])
        plain = [
            tuple("" if i in labels else cell for i, cell in enumerate(cells)) for _, cells in full[:_ABOVE_A_HEADER]
        ]
        if self.options.columns and naming.by_number(self.options.columns):
            is_header = find_columns(plain[0], ReadOptions()) or len(language_columns(plain[0])) > 1
            return (full[0], self._numbered(_width(full[0][1]), full[0][1])) if is_header else None
        if not self.options.columns and (columns := self._header(full[0][0], plain[0])):
            return full[0], columns
        for at, cells in enumerate(plain):
            is_wider = all(_width(own) < _width(full[at][1]) for _, own in full[:at])
            if (columns := find_columns(cells, self.options)) and (self.options.columns or is_wider):
                return full[at], columns
        return None

    def _numbered(self, width: int, first: list[str]) -> tuple[int, int]:
        columns = naming.by_number(self.options.columns)
        if not columns or not naming.fit(columns, width):
            raise UserError(
                f"{self.name} has no columns {' and '.join(self.options.columns)}; its first row is "
                f"{', '.join(first)!r:.200}. Give --columns two of its titles, or their numbers, as in --columns=2,1."
            )
        return columns[0] % width, columns[1] % width

    def _header(self, number: int, cells: tuple[str, ...]) -> tuple[int, int] | None:
        if columns := find_columns(cells, self.options):
            return columns
        named = language_columns(cells)
        codes = {language_of(cells[index]).lower() for index in named}
        if len(codes) < 2:
            return None
        if len(named) > 2 or self.options.source_lang or self.options.target_lang:
            raise UserError(
                f"{self.name}, line {number}: the columns are {', '.join(cells)}. "
                "Name two of them with --source_lang and --target_lang, or with --columns."
            )
        return named[0], named[1]

    def _text_columns(self, sample: list[list[str]], width: int) -> tuple[int, int]:
        """The first two columns that are not a running number or a label."""
        if width == 2:
            return 0, 1
        texts = [i for i in range(width) if not all(cells[i].strip().isdecimal() or not cells[i] for cells in sample)]
        varied = sorted(set(texts) - _constant_columns(sample))
        texts = varied if len(varied) > 1 else texts
        source, target = texts[:2] if len(texts) > 1 else (0, 1)
        log.warning(
            "%s has %d columns: reading column %d into column %d. To choose others, %s.",
            *(self.name, width, source + 1, target + 1),
            "head them `source` and `target`" if self.options.is_glossary else "give --columns",
        )
        return source, target


def _constant_columns(sample: list[list[str]]) -> set[int]:
    """The columns that hold one language's code in every row, as in `en, de, Hello, Hallo`."""
    columns = enumerate(zip(*sample, strict=False)) if len(sample) > 1 else ()
    return {index for index, cells in columns if len(set(cells)) == 1 and languages.primary(cells[0])}


def _width(cells: list[str]) -> int:
    """The number of cells, without the empty ones that a spreadsheet adds at the end."""
    return max((index for index, cell in enumerate(cells, 1) if cell.strip()), default=0)
