"""Finds the pairs in rows of cells, whatever kind of file they come from."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from nmt_jax.corpora import cell_kinds, naming
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.corpora.columns import find_columns, is_numbering_title, language_columns, language_of, provenance_titles
from nmt_jax.corpora.delimited import SAMPLE, Row, cell_at, filled_width
from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE, TARGET, Example
from nmt_jax.text import languages

log = logging.getLogger(__name__)

_HEADER_SEARCH = 10  # The header is among this many first rows that have several cells.
_IF_A_PAIR = "If this row is a pair and no header, put a row with the titles `source` and `target` above it."
Sides = tuple[int, int]  # The index of the source's column, and of the target's.


class Header(NamedTuple):
    line: int
    titles: list[str]
    sides: Sides


def full_rows(rows: Iterable[Row]) -> list[Row]:
    """The rows that have text in two cells or more."""
    return [(line, cells) for line, cells in rows if sum(1 for cell in filter(None, cells) if cell.strip()) > 1]


@dataclasses.dataclass(frozen=True)
class Table:
    """The layout is read from a `sample`, which is the `full_rows` among the first rows."""

    name: str
    options: ReadOptions

    def examples(self, rows: Iterator[Row], too_wide: str) -> Iterator[Example]:
        """`too_wide` is the fault of a row that has more cells than the others, or "" if it is a pair all the same."""
        head = list(itertools.islice(rows, SAMPLE))
        sample, titles = full_rows(head), None
        if header := self.find_header(sample) or self._find_other_titles(sample):
            self._report(header, sample)
            titles, sides = header.titles, header.sides
            head = [row for row in head if row[0] > header.line]
            width = max(filled_width(titles), max(sides) + 1)
        elif not sample:
            sides, width = (0, 1), 2
        elif self.options.columns:
            width = max(filled_width(cells) for _, cells in sample)
            sides = self._numbered_sides(width, sample[0][1])
        else:
            sides, width = self._text_sides(sample), _commonest(filled_width(cells) for _, cells in sample)
        if self.options.is_glossary and sample:  # A spreadsheet gives every row the cell that only some have a note in.
            width = max(width, _commonest(len(cells) for _, cells in sample))
        for line, cells in itertools.chain(head, rows):
            fault = too_wide if len(cells) > width and filled_width(cells) > width else ""
            if cells == titles:
                fault = "repeated_header"
            yield Example({SOURCE: cell_at(cells, sides[0]), TARGET: cell_at(cells, sides[1])}, self.name, line, fault)

    def find_header(self, sample: list[Row]) -> Header | None:
        """The first row whose titles name the sides. Below the top, it must be one that is no pair of words."""
        candidates = list(zip(sample, _possible_titles(sample), strict=False))
        if not candidates:
            return None
        if self.options.columns and naming.by_number(self.options.columns):
            for index, ((line, cells), titles) in enumerate(candidates):
                names_languages = _names_languages(titles) and _may_name_languages(sample, index)
                if names_languages or find_columns(titles, ReadOptions()):
                    return Header(line, cells, self._numbered_sides(max(map(len, (cells, sample[-1][1]))), cells))
            return None
        for index, ((line, cells), titles) in enumerate(candidates):
            if sides := find_columns(tuple(cells) if self.options.columns else titles, self.options):
                return Header(line, cells, sides)
            if not self.options.columns and _names_languages(titles) and _may_name_languages(sample, index):
                below = (find_columns(lower, self.options) for _, lower in candidates[index + 1 : index + 2])
                if not any(below):  # Otherwise it is the upper row of a header of two.
                    return Header(line, cells, self._language_sides(line, titles))
        return None

    def _find_other_titles(self, sample: list[Row]) -> Header | None:
        """A first row of short titles that name no side: a word above a column of numbers, or pandas' `0,1`."""
        if len(sample) < 3 or (self.options.columns and not naming.by_number(self.options.columns)):
            return None
        (line, titles), body = sample[0], sample[1:]
        if any(len(title.split()) > 3 or title.rstrip().endswith(("!", "?")) for title in titles):
            return None
        are_indexes = [title for title in titles if title] == [str(index) for index in range(sum(map(bool, titles)))]
        is_of_pandas = are_indexes and not cell_kinds.are_numbers([cells[-1] for _, cells in body])
        if not is_of_pandas and not any(
            not (cell_kinds.is_missing(titles[index]) or any(map(str.isdigit, titles[index])))
            and cell_kinds.share_of_numbers(column) == 1
            for index, column in _columns(body).items()
            if index < len(titles)
        ):
            return None
        sides = self._numbered_sides(len(titles), titles) if self.options.columns else self._text_sides(body)
        return Header(line, titles, sides)

    def _report(self, header: Header, sample: list[Row]) -> None:
        source, target = (cell_at(header.titles, index) for index in header.sides)
        log.info("%s, line %d is a header: reading %r into %r.", self.name, header.line, source, target)
        are_codes = all(len(title.strip()) <= 3 and language_of(title) for title in (source, target))
        if self.options.is_glossary and are_codes and not (self.options.source_lang or self.options.target_lang):
            log.warning("%s, line %d is taken for two languages' codes. %s", self.name, header.line, _IF_A_PAIR)
        if above := sum(line < header.line for line, _ in sample):
            log.warning("%s: the %d row(s) above the header on line %d are not read.", self.name, above, header.line)

    def _numbered_sides(self, width: int, first_row: list[str]) -> Sides:
        columns = naming.by_number(self.options.columns)
        if not columns or not naming.fit(columns, width):
            raise UserError(
                f"{self.name} has no columns {' and '.join(self.options.columns)}; its first row is "
                f"{', '.join(first_row)!r:.200}. "
                "Give --columns two of its titles, or their numbers, as in --columns=2,1."
            )
        return columns[0] % width, columns[1] % width

    def _language_sides(self, line: int, titles: tuple[str, ...]) -> Sides:
        """Two columns titled by language are read from left to right, unless other languages were asked for."""
        columns = language_columns(titles)
        if len(columns) == 2 and not (self.options.source_lang or self.options.target_lang):
            return columns[0], columns[1]
        if self.options.is_glossary:
            remedy = "Title the two that you want `source` and `target`."
        else:
            remedy = "Name two of them with --source_lang and --target_lang, or with --columns."
        raise UserError(
            f"{self.name}, line {line}: the columns are {', '.join(filter(None, titles)):.200}. {remedy} {_IF_A_PAIR}"
        )

    def _text_sides(self, sample: list[Row]) -> Sides:
        """The first two columns that hold text, in a table whose titles do not say."""
        width = _commonest(filled_width(cells) for _, cells in sample)
        columns = _columns([row for row in sample if filled_width(row[1]) == width])
        no_side: list[Callable[[Sequence[str]], bool]] = [cell_kinds.are_row_numbers, cell_kinds.are_numbers]
        if not self.options.is_glossary:  # Terms may be product codes.
            no_side += [cell_kinds.are_identifiers, cell_kinds.are_keys, cell_kinds.are_labels]
        candidates = list(columns)
        for is_no_side in [_is_one_language, *no_side]:
            remaining = [index for index in candidates if not is_no_side(columns[index])]
            candidates = remaining if len(remaining) > 1 else candidates
        source, target = candidates[:2]
        remedy = "title them `source` and `target`"
        if not self.options.is_glossary:
            remedy = f"give --columns, as in --columns={source + 1},{target + 1}"
        texts = [index for index in candidates if not cell_kinds.are_numbers(columns[index])]
        numbers = [index for index in (source, target) if cell_kinds.share_of_numbers(columns[index]) > 0.9]
        if texts and numbers and len(sample) > 1:
            raise UserError(
                f"{self.name}: column {numbers[0] + 1} holds numbers, such as {columns[numbers[0]][0]!r:.40}, so only "
                f"column {texts[0] + 1} has text. If numbers really are one of the two sides, {remedy}."
            )
        if len(columns) > 2:
            log.warning(
                "%s has %d columns: reading column %d into column %d. To choose others, %s.",
                *(self.name, width, source + 1, target + 1, remedy),
            )
        return source, target


def _columns(rows: Sequence[Row]) -> dict[int, Sequence[str]]:
    """The cells of each column that has any text, by its index."""
    columns = enumerate(itertools.zip_longest(*(cells for _, cells in rows), fillvalue=""))
    return {index: column for index, column in columns if any(column) and any(map(str.strip, column))}


def _possible_titles(sample: list[Row]) -> list[tuple[str, ...]]:
    """The rows that may be a header, with those cells emptied that look like a language's code and name no column."""
    columns = _columns(sample)
    labels = {index for index, column in columns.items() if _is_one_language(column)}

    labels |= _provenance_columns(columns)

    def title(row: int, index: int, cell: str) -> str:
        is_numbering = is_numbering_title(cell) and cell_kinds.are_numbers(columns[index][row + 1 :])
        return "" if index in labels or is_numbering else cell

    return [
        tuple(title(row, index, cell) if cell else "" for index, cell in enumerate(cells))
        for row, (_, cells) in enumerate(sample[:_HEADER_SEARCH])
    ]


def _provenance_columns(columns: dict[int, Sequence[str]]) -> set[int]:
    titles = provenance_titles({column[0]: column[1:] for column in columns.values()})
    return {index for index, column in columns.items() if column[0] in titles}


def _names_languages(titles: tuple[str, ...]) -> bool:
    return len({language_of(titles[index]).lower() for index in language_columns(titles)}) > 1


def _may_name_languages(sample: list[Row], index: int) -> bool:
    """Below the top, `it` and `es` may be a pair of words. A header stands apart, or has full names or more cells."""
    if index == 0:
        return True
    line, cells = sample[index]
    is_wider = all(filled_width(above) < filled_width(cells) for _, above in sample[:index])
    has_names = all(len(cells[column].strip()) > 3 for column in language_columns(tuple(cells)))
    is_first_gap = line - sample[0][0] > index and sample[index - 1][0] - sample[0][0] == index - 1
    return is_wider or has_names or is_first_gap


def _is_one_language(column: Sequence[str]) -> bool:
    """Whether every cell is the same language's code or name, as in the rows `en, de, Hello, Hallo`."""
    return len(column) > 1 and len(set(column)) == 1 and bool(languages.primary(column[0]) or language_of(column[0]))


def _commonest(widths: Iterable[int]) -> int:
    """In a tie, the smallest."""
    counts = collections.Counter(widths)
    return max(sorted(counts), key=counts.__getitem__)
