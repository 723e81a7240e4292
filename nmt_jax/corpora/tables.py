"""Makes sense of rows of cells, whether they come from CSV, TSV or Excel.

`PairTable` guesses which columns hold the source and the target. `FieldColumns` finds the fields that a task names.
"""

import collections
import dataclasses
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from nmt_jax.corpora import cell_kinds, conll
from nmt_jax.corpora.base import ReadOptions, Record, RecordLayout
from nmt_jax.corpora.columns import (
    by_name,
    by_number,
    find_sides,
    fit_width,
    is_numbering_title,
    language_columns,
    language_of,
    look_like_titles,
    provenance_titles,
)
from nmt_jax.corpora.language_codes import language_arguments
from nmt_jax.errors import OtherLanguage, UserError, argument
from nmt_jax.records import SOURCE, TARGET, Example
from nmt_jax.text import languages

log = logging.getLogger(__name__)

SAMPLE_ROWS = 200  # A table's layout is guessed from this many rows.
MAX_COLUMNS = 2**14  # As in a spreadsheet.
HEADER_SEARCH_ROWS = 10  # The header is among this many first rows that have several cells.
_IF_A_PAIR = "If this row is a pair and no header, put a row with the titles `source` and `target` above it."
Row = tuple[int, list[str]]  # The number of its first line, and its cells.
Sides = tuple[int, int]  # The index of the source's column, and of the target's.


class Header(NamedTuple):
    """A row of titles, and the columns that it gives to the source and the target."""

    line: int
    titles: list[str]
    sides: Sides


def cell_at(cells: Sequence[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def filled_width(cells: Sequence[str]) -> int:
    """The number of cells, without the empty ones that a spreadsheet adds at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def full_rows(rows: Iterable[Row]) -> list[Row]:
    """The rows that have text in two cells or more."""
    return [(line, cells) for line, cells in rows if sum(1 for cell in filter(None, cells) if cell.strip()) > 1]


@dataclasses.dataclass(frozen=True)
class PairTable:
    """A table of sentence pairs. Its layout is guessed from a `sample`: the `full_rows` among its first rows."""

    name: str
    options: ReadOptions

    def examples(self, rows: Iterator[Row], too_wide_fault: str) -> Iterator[Example]:
        """Yields an example for each row below the header. One with more cells than the rest gets `too_wide_fault`."""
        head = list(itertools.islice(rows, SAMPLE_ROWS))
        sample, titles = full_rows(head), None
        if header := self.find_header(sample) or self._find_unnamed_header(sample):
            self._log_header(header, sample)
            titles, sides = header.titles, header.sides
            head = [row for row in head if row[0] > header.line]
            width = max(filled_width(titles), max(sides) + 1)
        elif not sample:
            sides, width = (0, 1), 2
        elif self.options.columns:
            width = max(filled_width(cells) for _, cells in sample)
            sides = self._numbered_sides(width, sample[0][1])
        else:
            sides, width = self._guess_text_sides(sample), _commonest(filled_width(cells) for _, cells in sample)
        if self.options.is_glossary and sample:  # A spreadsheet gives every row the cell that only some have a note in.
            width = max(width, _commonest(len(cells) for _, cells in sample))
        for line, cells in itertools.chain(head, rows):
            fault = too_wide_fault if len(cells) > width and filled_width(cells) > width else ""
            if cells == titles:
                fault = "repeated_header"
            yield Example({SOURCE: cell_at(cells, sides[0]), TARGET: cell_at(cells, sides[1])}, self.name, line, fault)

    def find_header(self, sample: list[Row]) -> Header | None:
        """Returns the first row whose titles name the sides by role, by language or as `options.columns` does."""
        candidates = list(zip(sample, _possible_titles(sample), strict=False))
        if not candidates:
            return None
        if self.options.columns and by_number(self.options.columns):
            for index, ((line, cells), titles) in enumerate(candidates):
                names_languages = _names_languages(titles) and _may_name_languages(sample, index)
                if names_languages or find_sides(titles, ReadOptions()):
                    width = max(len(cells), len(sample[-1][1]))
                    return Header(line, cells, self._numbered_sides(width, cells))
            return None
        for index, ((line, cells), titles) in enumerate(candidates):
            if sides := find_sides(tuple(cells) if self.options.columns else titles, self.options):
                return Header(line, cells, sides)
            if not self.options.columns and _names_languages(titles) and _may_name_languages(sample, index):
                is_above_header = index + 1 < len(candidates) and find_sides(candidates[index + 1][1], self.options)
                if not is_above_header:
                    return Header(line, cells, self._language_sides(line, titles))
        return None

    def _find_unnamed_header(self, sample: list[Row]) -> Header | None:
        """Returns a first row of short titles that name no side: a word above a column of numbers, or pandas' `0,1`."""
        if len(sample) < 3 or (self.options.columns and not by_number(self.options.columns)):
            return None
        (line, titles), body = sample[0], sample[1:]
        if any(len(title.split()) > 3 or title.rstrip().endswith(("!", "?")) for title in titles):
            return None
        if not (_is_pandas_header(titles, body) or _has_word_above_numbers(titles, body)):
            return None
        sides = self._numbered_sides(len(titles), titles) if self.options.columns else self._guess_text_sides(body)
        return Header(line, titles, sides)

    def _log_header(self, header: Header, sample: list[Row]) -> None:
        source, target = (cell_at(header.titles, index) for index in header.sides)
        log.info("%s, line %d is a header: reading %r into %r.", self.name, header.line, source, target)
        are_codes = all(len(title.strip()) <= 3 and language_of(title) for title in (source, target))
        if self.options.is_glossary and are_codes and not (self.options.source_lang or self.options.target_lang):
            log.warning("%s, line %d is taken for two languages' codes. %s", self.name, header.line, _IF_A_PAIR)
        if above := sum(line < header.line for line, _ in sample):
            log.warning("%s: the %d row(s) above the header on line %d are not read.", self.name, above, header.line)

    def _numbered_sides(self, width: int, first_row: list[str]) -> Sides:
        columns = by_number(self.options.columns)
        if not columns or not fit_width(columns, width):
            raise UserError(
                f"{self.name} has no columns {' and '.join(self.options.columns)}; its first row is "
                f"{', '.join(first_row)!r:.200}. "
                f"Give {argument('columns')} two of its titles, or their numbers, as in {argument('columns', '2,1')}."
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
            remedy = f"Name two of them with {language_arguments()}, or with {argument('columns')}."
        is_for_others = len(columns) >= 2 and self.options.source_lang and self.options.target_lang
        raise (OtherLanguage if is_for_others else UserError)(
            f"{self.name}, line {line}: the columns are {', '.join(filter(None, titles)):.200}. {remedy} {_IF_A_PAIR}"
        )

    def _guess_text_sides(self, sample: list[Row]) -> Sides:
        """Returns the first two columns that hold text, in a table whose titles do not say."""
        width = _commonest(filled_width(cells) for _, cells in sample)
        columns = _transpose([row for row in sample if filled_width(row[1]) == width])
        metadata_tests: list[Callable[[Sequence[str]], bool]] = [cell_kinds.are_row_numbers, cell_kinds.are_numbers]
        if not self.options.is_glossary:  # Terms may be product codes.
            metadata_tests += [cell_kinds.are_identifiers, cell_kinds.are_keys, cell_kinds.are_labels]
        candidates = list(columns)
        for is_metadata in [_repeats_one_language, *metadata_tests]:
            remaining = [index for index in candidates if not is_metadata(columns[index])]
            if len(remaining) > 1:  # Two columns must be left, whatever they hold.
                candidates = remaining
        source, target = candidates[:2]
        remedy = "title them `source` and `target`"
        if not self.options.is_glossary:
            remedy = f"give {argument('columns')}, as in " + argument("columns", f"{source + 1},{target + 1}")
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


def _is_pandas_header(titles: list[str], body: list[Row]) -> bool:
    """Whether the titles are 0, 1, … above text, as pandas writes for columns that have no names."""
    filled = [title for title in titles if title]
    are_indices = filled == [str(index) for index in range(len(filled))]
    return are_indices and not cell_kinds.are_numbers([cells[-1] for _, cells in body])


def _has_word_above_numbers(titles: list[str], body: list[Row]) -> bool:
    for index, column in _transpose(body).items():
        title = cell_at(titles, index)
        is_word = not cell_kinds.is_missing(title) and not any(map(str.isdigit, title))
        if is_word and cell_kinds.share_of_numbers(column) == 1:
            return True
    return False


def _transpose(rows: Sequence[Row]) -> dict[int, Sequence[str]]:
    """The cells of each column that has any text, by its index."""
    columns = enumerate(itertools.zip_longest(*(cells for _, cells in rows), fillvalue=""))
    return {index: column for index, column in columns if any(column) and any(map(str.strip, column))}


def _possible_titles(sample: list[Row]) -> list[tuple[str, ...]]:
    """Returns the rows that may be a header, with each cell emptied that only looks like a title.

    Such cells are an `id` or `no` above numbers, a language's code that fills its column, and a `source` above names of
    corpora.
    """
    columns = _transpose(sample)
    metadata = {index for index, column in columns.items() if _repeats_one_language(column)}

    metadata |= _provenance_columns(columns)

    def title(row: int, index: int, cell: str) -> str:
        is_numbering = is_numbering_title(cell) and cell_kinds.are_numbers(columns[index][row + 1 :])
        return "" if index in metadata or is_numbering else cell

    return [
        tuple(title(row, index, cell) if cell else "" for index, cell in enumerate(cells))
        for row, (_, cells) in enumerate(sample[:HEADER_SEARCH_ROWS])
    ]


def _provenance_columns(columns: dict[int, Sequence[str]]) -> set[int]:
    titles = provenance_titles({column[0]: column[1:] for column in columns.values()})
    return {index for index, column in columns.items() if column[0] in titles}


def _names_languages(titles: tuple[str, ...]) -> bool:
    return len({language_of(titles[index]).lower() for index in language_columns(titles)}) > 1


def _may_name_languages(sample: list[Row], index: int) -> bool:
    """Whether a row of language codes may be a header.

    Below the top, `it` and `es` may be a pair of words. A header there follows a gap, or has full names or more cells.
    """
    if index == 0:
        return True
    line, cells = sample[index]
    is_wider = all(filled_width(above) < filled_width(cells) for _, above in sample[:index])
    has_names = all(len(cells[column].strip()) > 3 for column in language_columns(tuple(cells)))
    is_first_gap = line - sample[0][0] > index and sample[index - 1][0] - sample[0][0] == index - 1
    return is_wider or has_names or is_first_gap


def _repeats_one_language(column: Sequence[str]) -> bool:
    """Whether every cell is the same language's code or name, as in the rows `en, de, Hello, Hallo`."""
    return len(column) > 1 and len(set(column)) == 1 and bool(languages.primary(column[0]) or language_of(column[0]))


def _commonest(widths: Iterable[int]) -> int:
    """Returns the most frequent width, and in a tie the smallest."""
    counts = collections.Counter(widths)
    return max(sorted(counts), key=counts.__getitem__)


class FieldColumns(NamedTuple):
    """The columns that hold a task's fields."""

    indices: list[int]  # One for each field. A negative one counts from the right.
    width: int
    header_line: int = 0  # It is 0 if the fields are numbered.
    titles: Sequence[str] = ()

    @classmethod
    def from_numbers(cls, name: str, fields: Sequence[str], width: int) -> "FieldColumns":
        indices = by_number(fields)
        if not indices or not fit_width(indices, width):
            raise UserError(
                f"{name} has {width} column(s), which does not fit data.fields={','.join(fields)}. Number others."
            )
        return cls(indices, width)

    @classmethod
    def from_header(cls, rows: Sequence[Row], fields: Sequence[str]) -> "FieldColumns | None":
        """Returns the columns by the first of `rows` that has all of `fields` as titles."""
        for line, cells in rows:
            if indices := by_name(fields, cells):
                return cls(indices, len(cells), line, cells)
        return None

    def records(self, name: str, rows: Iterator[Row], key_title: str, too_wide_fault: str) -> Iterator[Record]:
        """Returns a record for each row. One with more cells than the layout gets `too_wide_fault`.

        With a pattern as `key_title`, each record begins with the cell of the column so titled, or with "".
        """
        indices = [index % self.width for index in self.indices]
        keys = (index for index, title in enumerate(self.titles) if key_title and re.fullmatch(key_title, title))
        key_index = next((index for index in keys if index not in indices), None)

        def make_record(line: int, cells: list[str]) -> Record:
            fault = too_wide_fault if len(cells) > self.width and filled_width(cells) > self.width else ""
            texts = [cell_at(cells, index) for index in indices]
            if key_title:
                texts.insert(0, "" if key_index is None else cell_at(cells, key_index).strip())
            return Record(texts, name, line, fault)

        records = itertools.starmap(make_record, rows)
        return records if self.header_line else _skip_header(records, len(indices))


# Takes a file's name, the fields, the encoding, and the `key_title` of `FieldColumns.records`.
FieldReader = Callable[[str, Sequence[str], str, str], Iterator[Record]]


def read_records(read_fields: FieldReader, name: str, options: ReadOptions, layout: RecordLayout) -> Iterator[Record]:
    """Reads a table's records: its rows, or the sentences that they make if `layout` is that of CoNLL."""
    fields = layout.fields(options)
    if layout.plain_file == "conll":
        return conll.sentences_of_table(name, read_fields(name, fields, options.encoding, conll.SENTENCE_ID_TITLE))
    return read_fields(name, fields, options.encoding, "")


def no_header_error(name: str, fields: Sequence[str], first_row: Sequence[str]) -> UserError:
    return UserError(
        f"{name} has no header with {' and '.join(fields)}; its first row is {', '.join(first_row)!r:.200}. "
        f"Name the columns, as in {argument('config.data.fields', 'sentence,topic')}, "
        f"or number them, as in {argument('config.data.fields', '2,1')}."
    )


def _skip_header(records: Iterator[Record], field_count: int) -> Iterator[Record]:
    """Skips the header that a table may have although its fields are numbered, and warns of a doubtful first row."""
    head = list(itertools.islice(records, SAMPLE_ROWS))
    stripped = ((record, [str(cell).strip() for cell in record.cells[-field_count:]]) for record in head)
    complete = [(record, cells) for record, cells in stripped if all(cells)]
    if complete:
        first, first_cells = complete[0]
        label_counts = collections.Counter(cells[-1] for _, cells in complete)
        unique_labels = [label for label, count in label_counts.items() if count == 1]
        if look_like_titles(first_cells):
            log.info("%s, line %d is a header.", first.file, first.line)
            head.remove(first)
        elif field_count > 1 and len(label_counts) > 1 and unique_labels == [first_cells[-1]]:
            log.warning(
                "%s, line %d is read as an example, but no row near it has the label %.40s. If it is a header, "
                "give data.fields by name.",
                first.file,
                first.line,
                first_cells[-1],
            )
    yield from itertools.chain(head, records)
