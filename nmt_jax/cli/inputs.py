"""The `--input` of `translate`: a document to fill, lines to translate, or a structured file to refuse."""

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
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nmt_jax import streams, tasks
from nmt_jax.cli import flags as shared
from nmt_jax.corpora import CorpusSpec, ReadOptions, read_records, wmt
from nmt_jax.corpora.aligned import read_aligned
from nmt_jax.documents import formats
from nmt_jax.documents.formats import DOCUMENT_FORMATS, FORMATS, HEAD_BYTES, DocumentFormat, FileFormat
from nmt_jax.errors import UserError
from nmt_jax.inference.request import Request, requests_from
from nmt_jax.inference.windows import in_live_windows, in_windows
from nmt_jax.io import paths, pipes, reading
from nmt_jax.parallel import hosts
from nmt_jax.records import SOURCE
from nmt_jax.tasks.word_tokenizers import whole_words

if TYPE_CHECKING:
    from nmt_jax.inference.translator import Translator

log = logging.getLogger(__name__)

INPUT_FORMATS = ("text", "jsonl", *DOCUMENT_FORMATS)
_WINDOWS_WATCHED = 100  # Of a pipe, for a format that its first bytes did not show.


class TranslateInput:
    """Reads what the flags name. With several hosts, all call the public methods and only the primary reads lines."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self._flags, self._encoding = flags, flags.encoding or "utf-8"
        self._spec = CorpusSpec.parse(flags.input)
        self._name, self._further_streams = (self._spec.files or [flags.input])[0], self._spec.stream_files
        self._label = "standard input" if self._name == "-" else self._name
        self._is_format_stated = flags.input_format is not None or "data.fields" in flags.overrides

    def document_format(self, may_wait: bool) -> DocumentFormat | None:
        """Returns the input's format if it is a document to fill. Refuses any other structured file but a table.

        Unless `may_wait`, a pipe is judged by its name alone. Whether a table will do depends on the model.
        """
        if self._is_format_stated or self._spec.is_several_files:
            return DOCUMENT_FORMATS.get(self._flags.input_format)
        if document_format := formats.format_for_name(self._name):
            return document_format

        def recognise() -> int | None:
            file_format = self._format_of(self._name, may_wait)
            return FORMATS.index(file_format) if file_format else None

        if (index := hosts.from_primary(recognise)) is None or (file_format := FORMATS[index]).is_table:
            return None
        if not isinstance(file_format, DocumentFormat):
            raise _refusal(self._label, file_format)
        if paths.plain_name(self._name).suffix not in file_format.suffixes:
            log.info(
                "%s is %s. To take each line as it stands, add --input_format=text.", self._label, file_format.name
            )
        return file_format

    def requests(self, translator: "Translator", seed: int) -> Iterator[list[Request]]:
        """Yields batches of requests, one for each line, on every host."""
        start = 1
        for lines in hosts.stream_from_primary(lambda: self._windows(translator)):
            yield list(requests_from(lines, start=start, seed=seed, prefix=self._flags.target_prefix or ""))
            start += len(lines)

    def _windows(self, translator: "Translator") -> Iterator[list[Any]]:
        if "data.fields" in self._flags.overrides:
            return in_windows(self._table_rows(translator))
        if self._spec.is_several_files:
            self._check_several_files()
        if not self._is_format_stated:
            sources = [name for stream, name in self._further_streams.items() if streams.role_of(stream) == SOURCE]
            for name in (self._name, *sources):
                _refuse_structured(
                    self._label if name == "-" else name, self._format_of(name, may_wait=True), translator
                )

        lines: Iterable[Any] = self._lines()
        if self._flags.input_format == "jsonl":
            lines = (_json_object(line, number, self._label) for number, line in enumerate(lines, 1))
        if self._name != "-" and Path(self._name).is_file():
            return in_windows(lines)
        if self._is_format_stated or self._further_streams or not self._is_pipe(self._name):
            return in_live_windows(lines)
        return self._watch_format(in_live_windows(lines), translator)

    def _lines(self) -> Iterator[Any]:
        if self._further_streams:
            rows = read_aligned([self._name], ReadOptions(encoding=self._encoding), self._further_streams)
            yield from (example.streams for example in rows)
        elif self._name == "-":
            if sys.stdin.isatty():
                log.info("Type a line and press Enter. End with %s.", "Ctrl-Z" if os.name == "nt" else "Ctrl-D")
            yield from reading.decode_lines(self.stdin, self._label, self._encoding)
        elif _is_sgml(self._name) and not self._is_format_stated:
            yield from wmt.lines(self._name, self._encoding)
        else:
            with reading.open_bytes(self._name) as stream:
                yield from reading.decode_lines(stream, self._name, self._encoding)

    def _table_rows(self, translator: "Translator") -> Iterator[str]:
        """Yields each row of a table as a line, with the columns that `--config.data.fields` names."""
        data = translator.config.data
        task = tasks.get(data.task)
        if not task.reads_fields or self._name == "-":
            raise UserError("data.fields picks the columns of an --input file, in a task other than translation.")
        spec = CorpusSpec.parse(self._flags.input, shared.read_options(self._flags, data))
        for row in read_records(spec, task.record_layout):
            yield "\t".join(map(_on_one_line, row.cells))

    def _check_several_files(self) -> None:
        if self._further_streams and (self._name == "-" or self._flags.input_format == "jsonl"):
            stream = min(self._further_streams)
            raise UserError(f"{stream}=FILE goes with a file of plain lines. In JSON Lines, make it a key.")
        self._spec.check_files_exist()
        if len(self._spec.files) > 1:
            raise UserError(
                f"--input={self._flags.input} is several files. Give each later one its role, as in ,source2=FILE."
            )

    def _watch_format(self, windows: Iterator[list[str]], translator: "Translator") -> Iterator[list[str]]:
        """Refuses a pipe whose structured format shows only in later lines, since its first is answered at once."""
        head = b""
        for count, window in enumerate(windows):
            if count < _WINDOWS_WATCHED and len(head) < HEAD_BYTES:
                head += "".join(f"{line}\n" for line in window).encode()[:HEAD_BYTES]
                if not _is_sgml(self._name):
                    _refuse_structured(self._label, formats.recognise(self._name, head), translator)
            yield window

    def _format_of(self, name: str, may_wait: bool) -> FileFormat | None:
        if _is_sgml(name):
            return None
        if self._is_pipe(name) and not may_wait:
            return formats.recognise(name, b"")
        if name == "-":
            head = b"" if sys.stdin.isatty() else self.stdin.peek()
            return formats.recognise(name, head, self._encoding)
        name = reading.with_only_member(name)
        if Path(name).is_char_device():  # What is read from a terminal cannot be read again.
            return None
        with pipes.previewing(), reading.open_bytes(name) as stream:
            head = stream.read1(HEAD_BYTES) if pipes.is_pipe(name) else stream.read(HEAD_BYTES)
        return formats.recognise(name, head, self._encoding)

    @staticmethod
    def _is_pipe(name: str) -> bool:
        """Returns whether reading the file may have to wait for a writer."""
        if name != "-":
            return pipes.is_pipe(name)
        with contextlib.suppress(OSError):
            return not stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode)
        return True

    @functools.cached_property
    def stdin(self) -> io.BufferedReader:
        """Standard input, with a buffer that one `peek` fills. It is never closed: a thread may read it at exit."""
        return io.BufferedReader(io.FileIO(sys.stdin.fileno(), closefd=False), HEAD_BYTES)


def _is_sgml(name: str) -> bool:
    return paths.plain_name(name).suffix in (".sgm", ".sgml")


def _refuse_structured(label: str, file_format: FileFormat | None, translator: "Translator") -> None:
    if file_format is None or (file_format is formats.TSV and translator.takes_pairs):
        return
    if file_format.is_table and tasks.get(translator.config.data.task).reads_fields:
        raise _refusal(label, file_format, "To read a column, give --input=FILE and --config.data.fields=NAME.")
    raise _refusal(label, file_format)


def _refusal(label: str, file_format: FileFormat, remedy: str = "") -> UserError:
    override = "" if file_format.is_binary else " To take each line as it stands, add --input_format=text."
    return UserError(f"{label} is {file_format.name}, not plain text. {remedy or file_format.remedy}{override}")


def _on_one_line(cell: str | list[str]) -> str:
    return re.sub(r"[\t\r\n]", " ", cell) if isinstance(cell, str) else " ".join(whole_words(cell))


def _json_object(line: str, number: int, label: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(line.strip() or "{}"), dict):
            return value
    raise UserError(f'{label}, line {number}: this is no JSON object. Write each line as {{"source": "Text."}}.')
