"""CSV and TSV. This module finds the separator and the quoting, and `tables.py` makes sense of the rows.

A TSV cell is literal text, unless the file plainly quotes its cells.
"""

import collections
import csv
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence

from nmt_jax.corpora import columns, conll, tables
from nmt_jax.corpora.base import Format, ReadOptions, Record, RecordLayout
from nmt_jax.corpora.tables import MAX_COLUMNS, SAMPLE_ROWS, FieldColumns, PairTable, Row
from nmt_jax.errors import UserError
from nmt_jax.io import paths, pipes, reading
from nmt_jax.records import Example

log = logging.getLogger(__name__)

_SEPARATORS = "\t;|,"  # The least likely in text comes first.
_SAMPLED_CHARACTERS = 100_000  # Of each line from which the layout is guessed.
_CELL_WITH_DOUBLED_QUOTES = re.compile(r'(?:^|\t)"[^"\t]*+(?:""[^"\t]*+)++"(?:\t|$)')
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"[^"\t]*+"(?![^\t\n])')


class _DelimitedFile:
    """An open file, whose first lines can be inspected before its rows are read, once."""

    def __init__(self, name: str, encoding: str) -> None:
        self.name = name
        self._rest = reading.read_lines(name, encoding, _SEPARATORS)
        self.head = list(itertools.islice(self._rest, SAMPLE_ROWS))

    @property
    def is_blank(self) -> bool:
        return not any(line.strip() for line in self.head)

    @property
    def has_tabs(self) -> bool:
        return any("\t" in line for line in self.head)

    def rows(self, separator: str, *, quoted: bool, skip: int = 0) -> Iterator[Row]:
        """Yields the rows after the first `skip` lines. Unless `quoted`, quotes are ordinary characters."""
        return _split_rows(self.name, itertools.chain(self.head[skip:], self._rest), skip, separator, quoted)

    def commonest_layout(self, separators: str) -> tuple[str, int]:
        """Returns the separator that gives the most lines one width, and that width. In a tie, the first wins."""
        layouts = collections.Counter[tuple[str, int]]()
        for separator, line in itertools.product(separators, self.head):
            width = line.rstrip().count("\t") + 1 if separator == "\t" else len(_sample_cells(line, separator))
            if width > 1:
                layouts[separator, width] += 1
        return max(layouts, key=layouts.__getitem__, default=(separators[-1], 1))

    def has_spreadsheet_quotes(self) -> bool:
        """Whether tab-separated lines double their quotes, or else quote just the cells that a spreadsheet must."""
        if any(map(_CELL_WITH_DOUBLED_QUOTES.search, self.head)):
            return True
        text = "\n".join(self.head)
        quoted_cells, unquoted_text = _QUOTED_CELL.findall(text), _QUOTED_CELL.sub("", text)
        if not quoted_cells or '"' in unquoted_text:
            return False
        all_need_quotes = all(re.search("[,;\n]", cell) for cell in quoted_cells)
        has_line_breaks = any("\n" in cell for cell in quoted_cells)
        return all_need_quotes and (has_line_breaks or "," not in unquoted_text)


def _split_rows(name: str, lines: Iterable[str], lines_before: int, separator: str, quoted: bool) -> Iterator[Row]:
    rows: Iterable[Row]
    if quoted:
        rows = _parse_csv(name, lines, lines_before, separator)
    else:
        rows = enumerate((line.split(separator) for line in lines), lines_before + 1)
    for line, cells in rows:
        if len(cells) > MAX_COLUMNS + 1:  # A row may end in a separator.
            raise UserError(
                f"{name}, line {line}: this row has more than the limit of {MAX_COLUMNS:,} cells. "
                "Put each example on a row of its own."
            )
        yield line, cells


def _parse_csv(name: str, lines: Iterable[str], lines_before: int, separator: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), reading.MAX_LINE_CHARACTERS))
    reader = csv.reader(_with_line_ends(lines), delimiter=separator, skipinitialspace=True, strict=True)
    number = lines_before + 1
    try:
        for cells in reader:
            yield number, cells
            number = lines_before + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{name}, line {number}: this row is not CSV ({error}). "
            'Put a cell that begins with a quote in quotes, and write each quote inside it as "".'
        ) from None


def _with_line_ends(lines: Iterable[str]) -> Iterator[str]:
    """Prepares lines for `csv`, which needs their ends for cells that span lines, and would end a row at a stray CR."""
    return (line.replace("\r", " ") + "\n" for line in lines)


def _sample_cells(line: str, separator: str) -> list[str]:
    """Splits the start of one line as CSV, to guess a layout from. It accepts any text."""
    text = line[:_SAMPLED_CHARACTERS].replace("\r", " ")
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])[:MAX_COLUMNS]
    return cells[: tables.filled_width(cells)]


# Sentence pairs.


def read_csv_pairs(name: str, options: ReadOptions) -> Iterator[Example]:
    return _csv_pairs(_DelimitedFile(name, options.text_encoding), options, may_be_prose=False)


def read_tsv_pairs(name: str, options: ReadOptions) -> Iterator[Example]:
    """Reads tab-separated pairs. A file with no tab is tried as CSV."""
    file, table = _DelimitedFile(name, options.text_encoding), PairTable(name, options)
    if not file.has_tabs:
        return _csv_pairs(file, options, may_be_prose=True)
    return table.examples(_tsv_rows(file, table), too_wide_fault="" if options.is_glossary else "extra_tab")


def _tsv_rows(file: _DelimitedFile, table: PairTable) -> Iterator[Row]:
    """Removes quotes only in a glossary or below a header. Elsewhere they may well be part of the sentences."""
    sample = tables.full_rows(_split_rows(file.name, file.head, 0, "\t", quoted=False))
    is_glossary = table.options.is_glossary
    if sample and all(_is_quoted(cell) for _, cells in sample for cell in cells if cell):
        if is_glossary or table.find_header(list(map(_unquote, sample))):
            return map(_unquote, file.rows("\t", quoted=False))
        log.warning(
            "%s: every cell is in quotes, and they are read as part of its text. "
            "If they are not, give it the suffix .csv.",
            file.name,
        )
    elif file.has_spreadsheet_quotes():
        if is_glossary or table.find_header(sample):
            return file.rows("\t", quoted=True)
        log.warning(
            "%s has cells in quotes as a spreadsheet writes them. To read them so, give it the suffix .csv.", file.name
        )
    return file.rows("\t", quoted=False)


def _is_quoted(cell: str) -> bool:
    return len(cell) > 1 and cell[0] == cell[-1] == '"'


def _unquote(row: Row) -> Row:
    line, cells = row
    return line, [cell[1:-1].replace('""', '"') if _is_quoted(cell) else cell for cell in cells]


def _csv_pairs(file: _DelimitedFile, options: ReadOptions, may_be_prose: bool) -> Iterator[Example]:
    """Reads pairs as CSV. A file that `may_be_prose` needs a header, or rows that are plainly made of cells."""
    head, table = file.head, PairTable(file.name, options)
    excel_note = re.fullmatch(r'"?sep=(.)"?', head[0]) if head else None  # Excel may state the separator on line 1.
    separators = excel_note[1] if excel_note else _SEPARATORS
    samples = {
        separator: tables.full_rows(enumerate((_sample_cells(line, separator) for line in head), 1))
        for separator in separators
    }
    separator = next((separator for separator, sample in samples.items() if table.find_header(sample)), "")
    if not separator:
        separator = file.commonest_layout(separators)[0]
        is_separated = _is_plainly_table(head, separator) if may_be_prose else _separates_most_rows(head, separator)
        is_table = samples[separator] and (excel_note or is_separated)
        if not is_table and not file.is_blank:
            expected = "tab" if may_be_prose else "comma, semicolon or tab"
            raise UserError(
                f"{file.name}: no {expected} separates a source from a target in its first {len(head)} lines. "
                "Save it as .csv or as tab-separated text, with a header such as `source,target`, "
                "or give two line-aligned files as SOURCE,TARGET."
            )
    return table.examples(file.rows(separator, quoted=True, skip=1 if excel_note else 0), too_wide_fault="extra_cell")


def _separates_most_rows(head: list[str], separator: str) -> bool:
    """Whether at least half of the rows have `separator`. A single column of sentences has it in only some."""
    rows = csv.reader(_with_line_ends(head), delimiter=separator, skipinitialspace=True)
    try:
        widths = [len(cells) for cells in rows if any(cells)]
    except csv.Error:  # A cell is past the limit of length, which is reported when its row is read.
        return True
    return 2 * sum(width > 1 for width in widths) >= len(widths)


def _is_plainly_table(head: list[str], separator: str) -> bool:
    """Whether several lines are rows of one width. In prose, a space would follow the comma or the semicolon."""
    lines = [line for line in head if line.strip(separator + " ")]
    widths = {len(_sample_cells(line, separator)) for line in lines}
    is_spaced = separator != "|" and any(separator + " " in re.sub(r'"[^"]*"', '""', line) for line in lines)
    return len(lines) > 2 and len(widths) == 1 and not is_spaced


# Records of named or numbered fields.


def read_records(name: str, options: ReadOptions, layout: RecordLayout) -> Iterator[Record]:
    return tables.read_records(_read_fields, name, options, layout)


def _read_tsv_records(name: str, options: ReadOptions, layout: RecordLayout) -> Iterator[Record]:
    """Reads a TSV file as a table, or as CoNLL, which is often saved under that suffix."""
    with pipes.previewing():
        is_conll = layout.plain_file == "conll" and conll.looks_like_conll(name, options.encoding)
    if is_conll:
        return conll.read_sentences(name, options.fields, options.encoding)
    return read_records(name, options, layout)


def has_header(name: str, fields: Sequence[str], encoding: str) -> bool:
    """Whether the first line of a file has `fields` as titles, by any separator."""
    line = next(reading.read_lines(name, encoding, _SEPARATORS), "")
    return any(columns.by_name(fields, _sample_cells(line, separator)) for separator in _SEPARATORS)


def _read_fields(name: str, fields: Sequence[str], encoding: str, key_title: str) -> Iterator[Record]:
    file = _DelimitedFile(name, encoding)
    if file.is_blank:
        return iter(())
    is_csv = paths.plain_name(name).suffix in CSV.suffixes
    # The suffix's own separator comes last, as the default.
    if is_csv:
        separators = ";|\t,"
    elif file.has_tabs:
        separators = "\t"
    else:
        separators = ";|,\t"
    if columns.by_number(fields):
        separator, width = file.commonest_layout(separators)
        field_columns = FieldColumns.from_numbers(name, fields, width)
    else:
        separator, field_columns = _find_header(file, fields, separators)
    header_line = field_columns.header_line
    has_quoted_header = header_line > 0 and file.head[header_line - 1].startswith('"')
    quoted = is_csv or separator != "\t" or has_quoted_header or file.has_spreadsheet_quotes()
    rows = file.rows(separator, quoted=quoted, skip=header_line)
    return field_columns.records(name, rows, key_title, too_wide_fault="extra_cell")


def _find_header(file: _DelimitedFile, fields: Sequence[str], separators: str) -> tuple[str, FieldColumns]:
    """Finds the first line that has all of `fields` as titles. Returns its separator and the fields' columns."""
    for number, line in enumerate(file.head, 1):
        likeliest_first = sorted(
            separators, key=lambda candidate: (-line.count(candidate), candidate != separators[-1])
        )
        for separator in likeliest_first:
            if field_columns := FieldColumns.from_header([(number, _sample_cells(line, separator))], fields):
                return separator, field_columns
    separator, width = file.commonest_layout(separators)
    rows = (_sample_cells(line, separator) for line in file.head)
    first_row = next((cells for cells in rows if len(cells) == width), file.head[:1])
    raise tables.no_header_error(file.name, fields, first_row)


CSV = Format("CSV", (".csv",), read_csv_pairs, read_records)
TSV = Format("TSV", (".tsv", ".tab"), read_tsv_pairs, _read_tsv_records)
