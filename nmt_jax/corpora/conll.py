"""Tagged sentences: CoNLL columns, with a word on each line and a blank line after each sentence, and their tables."""

import ast
import itertools
import logging
import re
from collections.abc import Iterator, Sequence

from nmt_jax.corpora import columns
from nmt_jax.corpora.base import Record
from nmt_jax.errors import UserError, argument
from nmt_jax.io import reading

log = logging.getLogger(__name__)

SENTENCE_ID_TITLE = r"(?i)\s*sent(ence)?[\s_-]*(#|id|idx|no|num|number)?\s*"  # Matches `Sentence #` and `sent_id`.
_CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_SAMPLE_LINES = 1000
_LIST_ITEM = r"""'(?:[^'\\\n]|\\[\\'nt]|\\x\w\w|\\u\w{4})*'|"(?:[^"\\\n]|\\[\\"nt]|\\x\w\w|\\u\w{4})*"|-?\d+"""
_LIST = re.compile(rf"\s*\[\s*(?:(?:{_LIST_ITEM})(?:[,\s]++|(?=\])))*+\]\s*")  # As pandas and NumPy write one.

_Line = tuple[int, list[str]]  # Its number and its cells.


def looks_like_conll(name: str, encoding: str) -> bool:
    """Whether a tab-separated file has blank lines, and no row that has several words and as many tags."""
    lines = list(itertools.islice(reading.read_lines(name, encoding), _SAMPLE_LINES))
    has_tabs = any("\t" in line for line in lines)
    has_blank_lines = any(not line.strip('" \t') for line in lines)
    return has_tabs and has_blank_lines and not any(map(_is_whole_sentence, lines))


def _is_whole_sentence(line: str) -> bool:
    word_counts = [count for cell in line.split("\t") if (count := len(cell.split())) > 1]
    return len(set(word_counts)) < len(word_counts)


def read_sentences(name: str, fields: Sequence[str], encoding: str) -> Iterator[Record]:
    """Yields the words and the tags of each sentence.

    With no `fields`, the word is the first column and its tag the last. In CoNLL-U they are `form` and `upos`.
    """
    rest = enumerate(reading.read_lines(name, encoding), 1)
    head = list(itertools.islice(rest, _SAMPLE_LINES))
    text_lines = [line.strip() for _, line in head if line.strip()]
    is_tabbed = 2 * sum("\t" in line for line in text_lines) > len(text_lines)
    sample = [(number, cells) for number, line in head if len(cells := _split(line, is_tabbed)) > 1 and line[0] != "#"]
    if not sample:
        if text_lines:
            raise UserError(f"{name} has no columns. Put a word and its tag on each line, or give WORDS,TAGS files.")
        return

    widths = [len(cells) for _, cells in sample]
    width = max(set(widths), key=widths.count)
    is_conllu = width == len(_CONLLU_COLUMNS) and all(re.fullmatch(r"[\d.-]+", cells[0]) for _, cells in sample[1:])
    full_lines = [(number, cells) for number, cells in sample if len(cells) == width]
    header_line, indices = _find_columns(name, fields, full_lines[0], is_conllu)
    known_tags = {cells[indices[-1]] for _, cells in full_lines} | {"#"}

    def is_leading_comment(line: _Line) -> bool:
        """A comment before a sentence may have as many cells as the word `#`, but it lacks a known tag."""
        cells = line[1]
        return not is_tabbed and cells[0] == "#" and (len(cells) != width or cells[indices[-1]] not in known_tags)

    lines = ((number, _split(line, is_tabbed)) for number, line in itertools.chain(head[header_line:], rest))
    for has_cells, block in itertools.groupby(lines, key=lambda line: bool(line[1])):
        if has_cells:
            body = itertools.dropwhile(is_leading_comment, block)
            if words := [(number, cells) for number, cells in body if _is_word(cells, width, is_conllu)]:
                yield _make_sentence(name, words, indices, width)


def _split(line: str, is_tabbed: bool) -> list[str]:
    if not line.strip():
        return []
    if not is_tabbed:
        return re.split(r"[ \t]+", line.strip(" \t"))
    cells = [cell.strip() for cell in line.rstrip().split("\t")]
    if all(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells):  # No tag is in quotes of its own.
        cells = [cell[1:-1].replace('""', '"') for cell in cells]
    return cells if any(cells) else []


def _find_columns(name: str, fields: Sequence[str], first_line: _Line, is_conllu: bool) -> tuple[int, list[int]]:
    """Returns the number of the header's line, or 0 if there is none, and the indices of the word and the tag."""
    number, cells = first_line
    if fields and (indices := columns.by_name(fields, cells)):
        return number, indices
    wanted = fields or (("form", "upos") if is_conllu else ("1", "-1"))
    indices = columns.by_number(wanted)
    if not indices and is_conllu:
        indices = columns.by_name(wanted, _CONLLU_COLUMNS)
    if not indices or not columns.fit_width(indices, len(cells)):
        raise UserError(
            f"{name}, line {number} has the columns {', '.join(cells)!r:.200}, which do not fit data.fields="
            f"{','.join(fields)}. Number those of the word and the tag, as in {argument('config.data.fields', '1,-1')}."
        )
    if columns.look_like_titles([cells[index] for index in indices]):
        log.info("%s, line %d is a header.", name, number)
        return number, indices
    return 0, indices


def _is_word(cells: list[str], width: int, is_conllu: bool) -> bool:
    """Whether a line is a word, and not a comment, a document's start, a contraction or an empty node."""
    if is_conllu:
        return not re.fullmatch(r"#.*|\d+[.-]\d+", cells[0])
    is_comment = cells[0].startswith("#") and len(cells) != width
    return not is_comment and cells[0] != "-DOCSTART-"


def _make_sentence(name: str, words: list[_Line], indices: list[int], width: int) -> Record:
    for number, cells in words:
        if len(cells) != width:
            return Record(["", ""], name, number, "extra_cell" if len(cells) > width else "missing_cell")
    return Record([[cells[index] for _, cells in words] for index in indices], name, words[0][0])


def sentences_of_table(name: str, rows: Iterator[Record]) -> Iterator[Record]:
    """Returns the sentences of a table that has a sentence, or else a word, on each row.

    Each row's first cell is its sentence's id, or "". A new id or a blank row starts a new sentence.
    """
    head = list(itertools.islice(rows, _SAMPLE_LINES))
    rows, sample = itertools.chain(head, rows), [row for row in head if _has_text(row)]
    tag_cells = [str(row.cells[-1]) for row in sample]
    if len(sample) < 2 or any(len(tags.split()) > 1 or _LIST.fullmatch(tags) for tags in tag_cells):
        return (_parse_lists(row._replace(cells=row.cells[1:])) for row in rows)
    has_blank_rows = sample[-1].line - sample[0].line >= len(sample)
    if not has_blank_rows and not any(row.cells[0] for row in sample):
        raise UserError(
            f"{name} has a word a row, but nothing parts its sentences. "
            "Put a blank row after each, or number them in a column named sentence."
        )
    return _group_words(rows)


def _has_text(row: Record) -> bool:
    return any(str(cell).strip() for cell in row.cells[1:])


def _parse_lists(row: Record) -> Record:
    """Parses the cells of a row if all of them are lists such as `['EU', 'rejects']`."""
    cells = list(map(str, row.cells))
    if not all(map(_LIST.fullmatch, cells)):
        return row
    try:
        lists = [
            [item if item[-1].isdigit() else ast.literal_eval(item) for item in re.findall(_LIST_ITEM, cell)]
            for cell in cells
        ]
        "".join(itertools.chain(*lists)).encode()  # This raises if an escape has given a lone surrogate.
    except (ValueError, SyntaxError):
        raise UserError(
            f"{row.file}, line {row.line}: a list in this row cannot be read. Save the data as JSON Lines."
        ) from None
    return row._replace(cells=lists)


def _group_words(rows: Iterator[Record]) -> Iterator[Record]:
    words: list[Record] = []
    for row in rows:
        if words and (not _has_text(row) or row.cells[0] not in ("", words[0].cells[0])):
            yield _join_words(words)
            words = []
        if _has_text(row):
            words.append(row)
    if words:
        yield _join_words(words)


def _join_words(words: list[Record]) -> Record:
    fields = zip(*(word.cells[1:] for word in words), strict=True)
    fault = next((word.fault for word in words if word.fault), "")
    return words[0]._replace(cells=[list(map(str, field)) for field in fields], fault=fault)
