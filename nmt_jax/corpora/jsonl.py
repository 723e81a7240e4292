"""JSON Lines and JSON arrays. This module streams the objects, and `named_fields.py` makes sense of them."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from nmt_jax.corpora import named_fields
from nmt_jax.corpora.base import Format, ReadOptions, Record, RecordLayout
from nmt_jax.corpora.named_fields import NumberedObject
from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.records import Example

_MAX_VALUE_CHARACTERS = 2**24
_MAX_TOKEN_LENGTH = 16  # An error this near the end of the buffer may be a literal or an escape that is cut off.
_DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_float=str, parse_constant=lambda _: None)
_SPACE = re.compile(r"\s*")


def read_pairs(name: str, options: ReadOptions) -> Iterator[Example]:
    """Reads objects such as `{"source": …, "target": …}`, `{"en": …, "de": …}` or `{"translation": {…}}`."""
    objects = _read_objects(name, options.text_encoding, '{"source": "Hello", "target": "Hallo"}')
    return named_fields.to_pairs(name, objects, options, "line")


def read_records(name: str, options: ReadOptions, layout: RecordLayout) -> Iterator[Record]:
    return read_fields(name, layout.fields(options), options.encoding)


def read_fields(name: str, fields: Sequence[str], encoding: str) -> Iterator[Record]:
    objects = _read_objects(name, encoding, '{"text": "Hello", "label": "en"}')
    return named_fields.to_records(name, objects, fields, "line")


FORMAT = Format("JSON", (".jsonl", ".ndjson", ".json"), read_pairs, read_records)


def _read_objects(name: str, encoding: str, example: str) -> Iterator[NumberedObject]:
    """Yields each object with its first line. Numbers stay text. `example` is an object to show in messages."""
    with reading.open_bytes(name) as stream:
        scanner = _Scanner(reading.decode_text(stream, name, encoding), name, example)
        next_line = 1
        while character := scanner.peek():
            line = scanner.line
            if character == "[":
                yield from _read_array(scanner)
                next_line = scanner.line + 1
                continue
            record, last_line = scanner.take_object(), scanner.line
            if next_line == 1 and (wrapped := _unwrap(record)) and not scanner.peek():
                yield from enumerate(wrapped, 1)
                return
            yield from ((blank, None) for blank in range(next_line, line))
            yield line, record
            next_line = last_line + 1
        yield from ((blank, None) for blank in range(next_line, scanner.line))


def _unwrap(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns the records of a file such as `{"version": 1, "data": [{…}, {…}]}`, or [] if it wraps none."""
    values = document.values()
    lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) != 1 or not all(isinstance(record, dict) for record in lists[0]):
        return []
    # Two texts beside a list of one object are more likely a pair with its annotation.
    may_be_pair = len(lists[0]) == 1 and sum(isinstance(value, str) for value in values) >= 2
    return [] if may_be_pair else lists[0]


def _read_array(scanner: "_Scanner") -> Iterator[NumberedObject]:
    scanner.skip("[")
    while not scanner.skip("]"):
        if not scanner.peek():
            raise scanner.error("the file ends inside its array")
        yield scanner.line, scanner.take_object()
        if not scanner.skip(",") and scanner.peek() not in ("]", ""):
            raise scanner.error("not JSON (a comma is missing between two records)")


def _describe_syntax_error(error: json.JSONDecodeError) -> str:
    excerpt = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    return f"not JSON ({error.msg.removesuffix(' at')} at {repr(excerpt) if excerpt else 'the end'})"


class _Scanner:
    """Decodes one JSON value at a time from chunks of text, and holds little more than that value."""

    def __init__(self, chunks: Iterator[str], name: str, example: str) -> None:
        self._chunks, self._name, self._example = chunks, name, example
        self._text, self._position = "", 0
        self._line_feeds, self._returns = 0, 0

    @property
    def line(self) -> int:
        """The current line. CRs count only in a file that has had no LF."""
        return 1 + (self._line_feeds or self._returns)

    def peek(self) -> str:
        """Skips white space, and returns the next character, or "" at the end."""
        while True:
            space = _SPACE.match(self._text, self._position)
            assert space
            self._advance(space.end())
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def skip(self, character: str) -> bool:
        """Moves past `character`, if it comes next."""
        if is_next := self.peek() == character:
            self._position += 1
        return is_next

    def take_object(self) -> dict[str, Any]:
        """Decodes the next object, and reads more of the file for as long as it may be incomplete."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or len(self._text) - error.pos < _MAX_TOKEN_LENGTH
                if may_be_cut and len(self._text) - self._position > _MAX_VALUE_CHARACTERS:
                    raise self.error(
                        f"this record is larger than the limit of {_MAX_VALUE_CHARACTERS >> 20} MB"
                    ) from None
                if not (may_be_cut and self._read_more()):
                    raise self.error(_describe_syntax_error(error)) from None
            except RecursionError:
                raise self.error("it is nested too deeply") from None
            else:
                if not isinstance(value, dict):
                    raise self.error("not an object")
                self._advance(end)
                return value

    def error(self, cause: str) -> UserError:
        return UserError(
            f"{self._name}, line {self.line}: {cause}. "
            f"Give one object a line, or an array of objects, such as {self._example}."
        )

    def _advance(self, end: int) -> None:
        self._line_feeds += self._text.count("\n", self._position, end)
        if not self._line_feeds:
            self._returns += self._text.count("\r", self._position, end)
        self._position = end

    def _read_more(self) -> bool:
        """At least doubles the unread text, so that decoding a long value again and again stays linear."""
        unread, added, length = self._text[self._position :], [], 0
        for chunk in self._chunks:
            added.append(chunk)
            length += len(chunk)
            if length > len(unread):
                break
        self._text, self._position = "".join([unread, *added]), 0
        return length > 0
