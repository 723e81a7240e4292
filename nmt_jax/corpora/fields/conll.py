"""CoNLL columns: a word a line, and a blank line after each sentence."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence

from nmt_jax.corpora import naming
from nmt_jax.corpora.base import Record
from nmt_jax.errors import UserError
from nmt_jax.io import reading

log = logging.getLogger(__name__)

_UNIVERSAL = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")  # CoNLL-U's columns.
_SAMPLE = 1000
_Line = tuple[int, list[str]]


def has_word_rows(name: str, encoding: str) -> bool:
    """Whether a tab-separated file has blank lines, and no row that has several words and as many tags."""
    lines = list(itertools.islice(reading.read_lines(name, encoding), _SAMPLE))
    counts = ([count for cell in line.split("\t") if (count := len(cell.split())) > 1] for line in lines)
    is_parted = any("\t" in line for line in lines) and any(not line.strip('" \t') for line in lines)
    return is_parted and all(len(set(own)) == len(own) for own in counts)


def read(name: str, fields: Sequence[str], encoding: str) -> Iterator[Record]:
    """With no `fields`, the word comes first and its tag last. In CoNLL-U they are `form` and `upos`."""
    rest = enumerate(reading.read_lines(name, encoding), 1)
    head = list(itertools.islice(rest, _SAMPLE))
    tabbed = 2 * sum("\t" in line.strip() for _, line in head) > sum(bool(line.strip()) for _, line in head)
    lines = ((number, _cells(line, tabbed)) for number, line in itertools.chain(head, rest))
    sample = [(number, cells) for number, line in head if len(cells := _cells(line, tabbed)) > 1 and line[0] != "#"]
    if not sample:
        if any(line.strip() for _, line in head):
            raise UserError(f"{name} has no columns. Put a word and its tag on each line, or give WORDS,TAGS files.")
        return
    widths = [len(cells) for _, cells in sample]
    width = max(set(widths), key=widths.count)
    universal = width == len(_UNIVERSAL) and all(re.fullmatch(r"[\d.-]+", cells[0]) for _, cells in sample[1:])
    start, columns = _columns(name, fields, next(line for line in sample if len(line[1]) == width), universal)
    tags = {cells[columns[-1]] for _, cells in sample if len(cells) == width} | {"#"}

    def is_heading(line: _Line) -> bool:
        """A comment before a sentence may have as many cells as a word."""
        cells = line[1]
        return not tabbed and cells[0] == "#" and (len(cells) != width or cells[columns[-1]] not in tags)

    for has_cells, group in itertools.groupby(itertools.islice(lines, start, None), lambda line: bool(line[1])):
        if has_cells and (
            words := [line for line in itertools.dropwhile(is_heading, group) if _is_word(line[1], width, universal)]
        ):
            yield _sentence(name, words, columns, width)


def _cells(line: str, tabbed: bool) -> list[str]:
    if not line.strip():
        return []
    if not tabbed:
        return re.split(r"[ \t]+", line.strip(" \t"))
    cells = [cell.strip() for cell in line.rstrip().split("\t")]
    if all(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells):  # No tag is in quotes of its own.
        cells = [cell[1:-1].replace('""', '"') for cell in cells]
    return cells if any(cells) else []


def _columns(name: str, fields: Sequence[str], first: _Line, universal: bool) -> tuple[int, list[int]]:
    """The lines to skip, and the indices of the word and the tag."""
    number, cells = first
    if columns := fields and naming.by_name(fields, cells):
        return number, columns
    usual = ("form", "upos") if universal else ("1", "-1")
    columns = naming.by_number(fields or usual) or (naming.by_name(fields or usual, _UNIVERSAL) if universal else None)
    if not columns or not naming.fit(columns, len(cells)):
        raise UserError(
            f"{name}, line {number} has the columns {', '.join(cells)!r:.200}, which do not fit data.fields="
            f"{','.join(fields)}. Number those of the word and the tag, as in --config.data.fields=1,-1."
        )
    if naming.are_titles([cells[at] for at in columns]):
        log.info("%s, line %d is a header.", name, number)
        return number, columns
    return 0, columns


def _is_word(cells: list[str], width: int, universal: bool) -> bool:
    """It is not if it is a comment, a document's start, or CoNLL-U's line for a contraction or an empty node."""
    if universal:
        return not re.fullmatch(r"#.*|\d+[.-]\d+", cells[0])
    return not (cells[0].startswith("#") and len(cells) != width) and cells[0] != "-DOCSTART-"


def _sentence(name: str, words: list[_Line], columns: list[int], width: int) -> Record:
    for number, cells in words:
        if len(cells) != width:
            return Record(["", ""], name, number, "extra_cell" if len(cells) > width else "missing_cell")
    return Record([[cells[at] for _, cells in words] for at in columns], name, words[0][0])
