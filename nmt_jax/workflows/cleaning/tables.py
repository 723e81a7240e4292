"""Writes pairs as TSV with no header, or as JSON Lines."""

import contextlib
import json
import logging
import re
from collections.abc import Iterator
from typing import IO

from nmt_jax.io import paths, writing
from nmt_jax.workflows.cleaning.spool import Row

log = logging.getLogger(__name__)

_NOT_IN_CELL = re.compile(r"\r?\n|[\t\r]")


class Table:
    """An open file. It counts the pairs that it cannot write exactly."""

    def __init__(self, stream: IO[str], is_json: bool) -> None:
        self._stream, self._is_json = stream, is_json
        self.changed, self.first_changed = 0, ""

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
        self._stream.write(line.encode(errors="backslashreplace").decode() + "\n")


@contextlib.contextmanager
def open_table(name: str) -> Iterator[Table]:
    """Yields a table in the format of the suffix of `name`. It replaces that file if the block ends normally."""
    with writing.open_for_lines(name) as stream:
        yield (table := Table(stream, is_json=paths.plain_name(name).suffix == ".jsonl"))
    if table.changed:
        log.warning(
            "%s: %d pair(s) have a space for a tab or a line break, which a cell cannot hold; the first is from %s. "
            "A .jsonl file would keep them.",
            *(name, table.changed, table.first_changed),
        )
