"""A tagger's sentences in a table, which has a sentence or a word a row."""

import ast
import itertools
import re
from collections.abc import Iterator, Sequence

from nmt_jax.corpora.base import Record
from nmt_jax.corpora.fields import tables
from nmt_jax.errors import UserError

_SAMPLE = 1000
_NUMBERING = r"(?i)\s*sent(ence)?[\s_-]*(#|id|idx|no|num|number)?\s*"
_ITEM = r"""'(?:[^'\\\n]|\\[\\'nt]|\\x\w\w|\\u\w{4})*'|"(?:[^"\\\n]|\\[\\"nt]|\\x\w\w|\\u\w{4})*"|-?\d+"""
_LIST = re.compile(rf"\s*\[\s*(?:(?:{_ITEM})(?:[,\s]++|(?=\])))*+\]\s*")  # As pandas and NumPy write one.


def read(name: str, fields: Sequence[str], encoding: str) -> Iterator[Record]:
    """Rows of words are parted by a blank row, or by a column such as `Sentence #`."""
    rows = tables.read(name, fields, encoding, also=_NUMBERING)
    head = list(itertools.islice(rows, _SAMPLE))
    rows, full = itertools.chain(head, rows), [row for row in head if _has_text(row)]
    if len(full) < 2 or any(len(str(row.cells[-1]).split()) > 1 or _LIST.fullmatch(str(row.cells[-1])) for row in full):
        return (_with_lists(row._replace(cells=row.cells[1:])) for row in rows)
    if full[-1].line - full[0].line < len(full) and not any(row.cells[0] for row in full):
        raise UserError(
            f"{name} has a word a row, but nothing parts its sentences. "
            "Put a blank row after each, or number them in a column named sentence."
        )
    return _grouped(rows)


def _has_text(row: Record) -> bool:
    return any(str(cell).strip() for cell in row.cells[1:])


def _with_lists(row: Record) -> Record:
    cells = list(map(str, row.cells))
    if not all(map(_LIST.fullmatch, cells)):
        return row
    try:
        items = [
            [item if item[-1].isdigit() else ast.literal_eval(item) for item in re.findall(_ITEM, cell)]
            for cell in cells
        ]
        "".join(itertools.chain(*items)).encode()
    except (ValueError, SyntaxError):
        raise UserError(
            f"{row.file}, line {row.line}: a list in this row cannot be read. Save the data as JSON Lines."
        ) from None
    return row._replace(cells=items)


def _grouped(rows: Iterator[Record]) -> Iterator[Record]:
    sentence: list[Record] = []
    for row in itertools.chain(rows, [Record([""], "", 0)]):
        if sentence and (not _has_text(row) or row.cells[0] not in ("", sentence[0].cells[0])):
            columns = zip(*(word.cells[1:] for word in sentence), strict=True)
            fault = next((word.fault for word in sentence if word.fault), "")
            yield sentence[0]._replace(cells=[list(map(str, column)) for column in columns], fault=fault)
            sentence = []
        sentence += [row] * _has_text(row)
