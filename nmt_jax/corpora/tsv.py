"""Tab-separated pairs. A cell is literal text, unless a quoted header shows that the file quotes every cell."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Iterator

from nmt_jax import files, languages
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.corpora.columns import find_columns, language_columns
from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE, TARGET, Example

log = logging.getLogger(__name__)

_SAMPLE = 200  # The lines from which the layout is read.
_Row = tuple[int, list[str]]  # A line's number and cells.


@dataclasses.dataclass(frozen=True)
class Tsv:
    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        rows: Iterator[_Row] = enumerate(
            (line.split("\t") for line in files.read_lines(self.name, self.options.encoding)), 1
        )
        head = list(itertools.islice(rows, _SAMPLE))
        full = [(number, cells) for number, cells in head if sum(bool(cell.strip()) for cell in cells) > 1]
        if not full:
            if any(len(cells) == 1 and cells[0].strip() for _, cells in head):
                raise UserError(
                    f"{self.name}: no tab separates a source from a target in its first {len(head)} lines. "
                    "Save it as tab-separated text, or give two line-aligned files as SOURCE,TARGET."
                )
            full = [(0, [SOURCE, TARGET])]
        number, first = full[0]
        if all(_is_quoted(cell) for _, cells in full for cell in cells if cell):
            if self._header(number, tuple(map(_unquoted, first))):
                first, head = list(map(_unquoted, first)), list(map(_unquoted_row, head))
                rows = map(_unquoted_row, rows)
            else:
                log.warning(
                    "%s: every cell is in quotes, and they are read as part of its text. "
                    'If they are not, save it without them, or add the quoted header "source", tab, "target".',
                    self.name,
                )
        labels = _constant_columns([cells for _, cells in full])
        if columns := self._header(number, tuple("" if i in labels else cell for i, cell in enumerate(first))):
            if number:
                log.info(
                    "%s, line %d is a header: reading %r into %r.", self.name, number, *(first[i] for i in columns)
                )
            head, width = head[number:], _width(first)
        else:
            widths = collections.Counter(_width(cells) for _, cells in full)
            width = max(sorted(widths), key=widths.__getitem__)
            columns = self._text_columns([cells for _, cells in full if _width(cells) == width], width)
        for number, cells in itertools.chain(head, rows):
            fault = "extra_tab" if len(cells) > width and _width(cells) > width else ""
            cells += [""] * (width - len(cells))
            yield Example({SOURCE: cells[columns[0]], TARGET: cells[columns[1]]}, self.name, number, fault)

    def _header(self, number: int, cells: tuple[str, ...]) -> tuple[int, int] | None:
        if columns := find_columns(cells, self.options):
            return columns
        named = language_columns(cells)
        codes = {languages.named_by(cells[index].strip()).lower() for index in named}
        if len(codes) < 2:
            return None
        if len(named) > 2 or self.options.source_lang or self.options.target_lang:
            raise UserError(
                f"{self.name}, line {number}: the columns are {', '.join(cells)}. "
                "Name two of them with --source_lang and --target_lang."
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
            "%s has %d columns: reading column %d into column %d. To choose others, head them `source` and `target`.",
            *(self.name, width, source + 1, target + 1),
        )
        return source, target


def _constant_columns(sample: list[list[str]]) -> set[int]:
    """The columns that hold one language's code in every row, as in `en, de, Hello, Hallo`."""
    columns = enumerate(zip(*sample, strict=False)) if len(sample) > 1 else ()
    return {index for index, cells in columns if len(set(cells)) == 1 and languages.primary(cells[0])}


def _width(cells: list[str]) -> int:
    """The number of cells, without the empty ones that a spreadsheet adds at the end."""
    return max((index for index, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _is_quoted(cell: str) -> bool:
    return len(cell) > 1 and cell[0] == cell[-1] == '"'


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _is_quoted(cell) else cell


def _unquoted_row(row: _Row) -> _Row:
    return row[0], [_unquoted(cell) for cell in row[1]]
