"""The `--input` of `translate`: a catalogue to fill, lines to translate, or a structured file to refuse."""

import argparse
import contextlib
import functools
import io
import json
import logging
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nmt_jax import streams
from nmt_jax.cli import flags as shared
from nmt_jax.corpora import ReadOptions, files, wmt
from nmt_jax.corpora.aligned import Aligned
from nmt_jax.corpora.fields import read_records
from nmt_jax.documents import file_formats
from nmt_jax.documents.file_formats import FORMATS, HEAD_BYTES, FileFormat
from nmt_jax.errors import UserError
from nmt_jax.inference.windows import as_they_come, in_windows
from nmt_jax.io import paths, pipes, reading
from nmt_jax.parallel import hosts
from nmt_jax.problems.word_tokenizers import whole_words
from nmt_jax.records import SOURCE

if TYPE_CHECKING:
    from nmt_jax.documents import Document
    from nmt_jax.inference.engine import Engine

log = logging.getLogger(__name__)

INPUT_FORMATS = ("text", "jsonl")
_WINDOWS_WATCHED = 100  # Of a pipe, for a format that its first bytes did not show.


class TranslateInput:
    """Reads what the flags name. With several hosts, all call the public methods and only the lead reads lines."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self._flags, self._encoding = flags, flags.encoding or "utf-8"
        self._names, self._further_streams = files.split_files(flags.input)
        self._name = self._names[0]
        self._label = "standard input" if self._name == "-" else self._name
        self._is_stated = flags.input_format is not None or "data.fields" in flags.overrides

    def catalogue_reader(self, may_wait: bool) -> "Callable[[str, str], Document] | None":
        """What opens the input if it is a PO or XLIFF file. Refuses any other structured file but a table.

        Unless `may_wait`, a pipe is judged by its name alone. Whether a table will do depends on the model.
        """
        from nmt_jax import documents

        if self._is_stated or files.is_several_files(self._flags.input):
            return None
        if reader := documents.document_class_for(self._name):
            return reader

        def recognise() -> int | None:
            file_format = self._format_of(self._name, may_wait)
            return FORMATS.index(file_format) if file_format else None

        if (index := hosts.from_primary(recognise)) is None or FORMATS[index].is_table:
            return None
        readers: dict[FileFormat, Callable[..., Document]] = {
            file_formats.PO: documents.PoDocument,
            file_formats.XLIFF: documents.XliffDocument,
        }
        if FORMATS[index] not in readers:
            raise _refusal(self._label, FORMATS[index])
        catalogue = readers[FORMATS[index]]
        return lambda name, encoding: (
            catalogue(self._label, encoding, self._all_of_stdin()) if name == "-" else catalogue(name, encoding)
        )

    def windows(self, engine: "Engine") -> Iterator[list[Any]]:
        """Windows of lines, each a string or a dict of streams."""
        return hosts.stream_from_primary(lambda: self._windows(engine))

    def _windows(self, engine: "Engine") -> Iterator[list[Any]]:
        if "data.fields" in self._flags.overrides:
            return in_windows(self._table_rows(engine))
        if files.is_several_files(self._flags.input):
            self._check_several_files()
        if not self._is_stated:
            sources = [name for stream, name in self._further_streams.items() if streams.role_of(stream) == SOURCE]
            for name in (self._name, *sources):
                _refuse_structured(self._label if name == "-" else name, self._format_of(name, may_wait=True), engine)

        lines: Iterable[Any] = self._lines()
        if self._flags.input_format == "jsonl":
            lines = (_json_object(line, number, self._label) for number, line in enumerate(lines, 1))
        if self._name != "-" and Path(self._name).is_file():
            return in_windows(lines)
        if self._is_stated or self._further_streams or not self._is_pipe(self._name):
            return as_they_come(lines)
        return self._watched(as_they_come(lines), engine)

    def _lines(self) -> Iterator[Any]:
        if self._further_streams:
            rows = Aligned([self._name], ReadOptions(encoding=self._encoding), self._further_streams)
            yield from (example.streams for example in rows)
        elif self._name == "-":
            if sys.stdin.isatty():
                log.info("Type a line and press Enter. End with %s.", "Ctrl-Z" if os.name == "nt" else "Ctrl-D")
            yield from reading.decode_lines(self._stdin, self._label, self._encoding)
        elif _is_sgml(self._name) and not self._is_stated:
            yield from wmt.lines(self._name, self._encoding)
        else:
            with reading.open_bytes(self._name) as stream:
                yield from reading.decode_lines(stream, self._name, self._encoding)

    def _table_rows(self, engine: "Engine") -> Iterator[str]:
        """With `--config.data.fields`, each row of a table is a line."""
        data = engine.config.data
        if data.task == "translation" or self._name == "-":
            raise UserError("data.fields picks the columns of an --input file, in a task other than translation.")
        for row in read_records(self._flags.input, shared.read_options(self._flags, data)):
            yield "\t".join(map(_on_one_line, row.cells))

    def _check_several_files(self) -> None:
        if self._further_streams and (self._name == "-" or self._flags.input_format == "jsonl"):
            stream = min(self._further_streams)
            raise UserError(f"{stream}=FILE goes with a file of plain lines. In JSON Lines, make it a key.")
        files.check_parts(self._flags.input)
        if len(self._names) > 1:
            raise UserError(
                f"--input={self._flags.input} is several files. Give each later one its role, as in ,source2=FILE."
            )

    def _watched(self, windows: Iterator[list[str]], engine: "Engine") -> Iterator[list[str]]:
        """A pipe's first line is answered at once, so its format may show only in a later one. It is refused then."""
        head = b""
        for count, window in enumerate(windows):
            if count < _WINDOWS_WATCHED and len(head) < HEAD_BYTES:
                head += "".join(f"{line}\n" for line in window).encode()[:HEAD_BYTES]
                if not _is_sgml(self._name):
                    _refuse_structured(self._label, file_formats.recognise(self._name, head), engine)
            yield window

    def _format_of(self, name: str, may_wait: bool) -> FileFormat | None:
        if _is_sgml(name):
            return None
        if self._is_pipe(name) and not may_wait:
            return file_formats.recognise(name, b"")
        if name == "-":
            head = b"" if sys.stdin.isatty() else self._stdin.peek()
            return file_formats.recognise(name, head, self._encoding)
        name = reading.with_only_member(name)
        if Path(name).is_char_device():  # What is read from a terminal cannot be read again.
            return None
        with pipes.previewing(), reading.open_bytes(name) as stream:
            head = stream.read1(HEAD_BYTES) if pipes.is_pipe(name) else stream.read(HEAD_BYTES)
        return file_formats.recognise(name, head, self._encoding)

    @staticmethod
    def _is_pipe(name: str) -> bool:
        """Whether reading it may have to wait for a writer."""
        if name != "-":
            return pipes.is_pipe(name)
        with contextlib.suppress(OSError):
            return not stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode)
        return True

    @functools.cached_property
    def _stdin(self) -> io.BufferedReader:
        """Never closed, because a thread may still be reading it at exit. One `peek` can fill its buffer."""
        return io.BufferedReader(io.FileIO(sys.stdin.fileno(), closefd=False), HEAD_BYTES)

    def _all_of_stdin(self) -> bytes:
        from nmt_jax.documents.base import MAX_DOCUMENT_BYTES

        content = self._stdin.read(MAX_DOCUMENT_BYTES + 1)
        if len(content) > MAX_DOCUMENT_BYTES:
            raise UserError(
                f"{self._label} is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MB for a file to fill. Split it."
            )
        return content


def _is_sgml(name: str) -> bool:
    return paths.plain_name(name).suffix in (".sgm", ".sgml")


def _refuse_structured(label: str, file_format: FileFormat | None, engine: "Engine") -> None:
    if file_format is None or (file_format is file_formats.TSV and engine.takes_pairs):
        return
    if file_format.is_table and engine.config.data.task != "translation":
        raise _refusal(label, file_format, "To read a column, give --input=FILE and --config.data.fields=NAME.")
    raise _refusal(label, file_format)


def _refusal(label: str, file_format: FileFormat, remedy: str = "") -> UserError:
    override = "" if file_format.magic else " To take each line as it stands, add --input_format=text."
    return UserError(f"{label} is {file_format.name}, not plain text. {remedy or file_format.remedy}{override}")


def _on_one_line(cell: str | list[str]) -> str:
    return re.sub(r"[\t\r\n]", " ", cell) if isinstance(cell, str) else " ".join(whole_words(cell))


def _json_object(line: str, number: int, label: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(line.strip() or "{}"), dict):
            return value
    raise UserError(f'{label}, line {number}: this is no JSON object. Write each line as {{"source": "Text."}}.')
