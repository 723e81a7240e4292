"""Writes pairs as TSV, or as JSON Lines. A TSV has a header only if one of its pairs could be taken for one."""

import contextlib
import json
import logging
import re
from collections.abc import Iterator
from typing import IO

from nmt_jax.corpora import ReadOptions, columns
from nmt_jax.corpora.tables import HEADER_SEARCH_ROWS
from nmt_jax.io import paths, writing
from nmt_jax.workflows.cleaning.spool import Row

log = logging.getLogger(__name__)

_NOT_IN_CELL = re.compile(r"\r?\n|[\t\r]")


class Table:
    """An open file. It counts the pairs that it cannot write exactly."""

    def __init__(self, stream: IO[str], is_json: bool) -> None:
        self._stream, self._is_json = stream, is_json
        self.changed, self.first_changed = 0, ""
        self._head: list[str] | None = []  # The first lines wait here until it is known whether they need a header.

    def write(self, row: Row, **further: object) -> None:
        fields = {"source": row.source, "target": row.target, **further}
        if self._is_json:
            line = json.dumps(fields, ensure_ascii=False)
        else:
            line = "\t".join(map(str, fields.values()))
            if line.count("\t") >= len(fields) or "\n" in line or "\r" in line:
                line = "\t".join(_NOT_IN_CELL.sub(" ", str(cell)) for cell in fields.values())
                self.changed, self.first_changed = self.changed + 1, self.first_changed or row.place
        # A file's name that is not UTF-8 has lone surrogates.
        line = line.encode(errors="backslashreplace").decode() + "\n"
        if self._head is None:
            self._stream.write(line)
            return
        self._head.append(line)
        if not (self._is_json or further) and _looks_like_header(row):
            self._head.insert(0, "source\ttarget\n")
            self.flush()
        elif len(self._head) == HEADER_SEARCH_ROWS:
            self.flush()

    def flush(self) -> None:
        self._stream.writelines(self._head or ())
        self._head = None


def _looks_like_header(row: Row) -> bool:
    return all(columns.is_side_title(side, ReadOptions()) for side in (row.source, row.target))


@contextlib.contextmanager
def open_table(name: str) -> Iterator[Table]:
    """Yields a table in the format of the suffix of `name`. It replaces that file if the block ends normally."""
    with writing.open_for_lines(name) as stream:
        yield (table := Table(stream, is_json=paths.plain_name(name).suffix == ".jsonl"))
        table.flush()
    if table.changed:
        log.warning(
            "%s: %d pair(s) have a space for a tab or a line break, which a cell cannot hold; the first is from %s. "
            "A .jsonl file would keep them.",
            *(name, table.changed, table.first_changed),
        )
