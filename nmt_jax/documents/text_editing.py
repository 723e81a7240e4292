"""Edits a text file by offsets, and leaves every other byte as it is."""

import bisect
import functools
import logging
import re
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from nmt_jax.documents.base import decode_exactly
from nmt_jax.errors import UserError

log = logging.getLogger(__name__)

LINE_END = re.compile(r"\r\n?|\n")


class Edit(NamedTuple):
    """Puts `markup` in place of a range of a file. The file defines the unit of its offsets."""

    start: int
    end: int
    markup: str


def apply_edits(text: str, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
    """Returns a range of `text` after edits that do not overlap. Insertions at one place keep their order."""
    pieces = []
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        pieces += [text[start : edit.start], edit.markup]
        start = edit.end
    return "".join(pieces) + text[start:end]


def join_surrogates(text: str) -> str:
    """Makes one character of the two `\\u` escapes of an emoji. A half that is alone becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class EditableFile(Protocol):
    """A file that can be written again with edits, which must not overlap."""

    def apply(self, start: int, end: int, edits: Iterable[Edit] = ()) -> str:
        """Returns the markup between two offsets, with edits that lie between them."""

    def to_bytes(self, edits: Iterable[Edit]) -> bytes:
        """Returns the whole file with edits."""


class TextFile:
    """A decoded file, whose offsets count characters.

    Attributes:
        start: The offset after any byte order mark.
    """

    def __init__(self, name: str, content: bytes, encoding: str, *, has_character_references: bool = False) -> None:
        """A format that `has_character_references`, such as `&#228;`, can write any text in any encoding."""
        self.name, self._errors = name, "xmlcharrefreplace" if has_character_references else "strict"
        self.text, self._codec = decode_exactly(name, content, encoding)
        self.start = int(self.text.startswith("\ufeff"))
        if (offset := self.text.find("\0")) >= 0:
            raise self.error(offset, "it has a NUL, as UTF-16 has without its byte order mark. Save it as UTF-8.")

    @functools.cached_property
    def line_starts(self) -> list[int]:
        """The offset of each line, and then the end of the file."""
        return [self.start, *(match.end() for match in LINE_END.finditer(self.text)), len(self.text)]

    def line_of(self, offset: int) -> int:
        """Returns the number of the line that holds an offset, from 1."""
        return max(1, bisect.bisect_right(self.line_starts, offset, hi=len(self.line_starts) - 1))

    def error(self, offset: int, message: str) -> UserError:
        return UserError(f"{self.name}, line {self.line_of(offset)}: {message}")

    def apply(self, start: int, end: int, edits: Iterable[Edit] = ()) -> str:
        return apply_edits(self.text, edits, start, end)

    def to_bytes(self, edits: Iterable[Edit]) -> bytes:
        """Returns the whole file with edits, in the encoding that it had, or in UTF-8 if that lacks a character."""
        text = self.apply(0, len(self.text), edits)
        try:
            return text.encode(self._codec, self._errors)
        except UnicodeEncodeError:
            log.info("%s is in %s, and its translation is in UTF-8.", self.name, self._codec)
            return text.encode()
