"""The `Document` interface: a file that yields segments to translate, and takes their translations back."""

import abc
import codecs
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import webencodings

from nmt_jax.errors import UserError
from nmt_jax.inference.request import Translation
from nmt_jax.records import Direction, Issue

MAX_DOCUMENT_BYTES = 100 * 2**20


class Segment(NamedTuple):
    """A text of a document that needs a translation. Inline markup stands in it as tags, which a translation keeps."""

    text: str
    line: int  # In the input, counted from 1.
    context: str = ""  # What tells it from the same text elsewhere: a `msgctxt`, a unit's name, or a resource's key.
    note: str = ""  # What the file's author says about it to translators.


class Filled(NamedTuple):
    """A document with its translations in it. Segments are known by their indices in `Document.segments`."""

    content: bytes
    issues: Mapping[int, Issue] = {}  # What went wrong in putting a segment's translation in.
    skipped: frozenset[int] = frozenset()  # The segments that stay untranslated, as their translation would not fit.


class MergeReport(NamedTuple):
    """What `BilingualDocument.merge` took over from an earlier output."""

    kept: int  # Entries whose translation, status or notes came from the earlier output.
    obsolete: int = 0  # Entries whose source has gone, and which the result keeps in a form for unused entries.
    conflicts: Sequence[int] = ()  # Lines of the input whose own translation gave way to that of the earlier output.


class Document(abc.ABC):
    """A parsed file whose text can be translated without changing any other byte."""

    segments: Sequence[Segment]
    direction = Direction()  # The languages that the file states, with "" for one that it does not.

    @abc.abstractmethod
    def __init__(self, name: str, content: bytes, encoding: str = "utf-8") -> None:
        """Parses `content`, or raises UserError with `name` and the line.

        `encoding` is for a file that does not state its own.
        """

    @abc.abstractmethod
    def fill(self, translations: Sequence[Translation], target_lang: str) -> Filled:
        """Returns the file with a translation into `target_lang` for each of `segments`. `self` does not change."""


class BilingualDocument(Document):
    """A document that keeps each source beside its translation.

    Its segments are the entries that have no translation yet, and `fill` marks those that it fills for review.
    """

    @abc.abstractmethod
    def merge(self, earlier: Self) -> MergeReport:
        """Takes over all that a person may have written in an earlier output, and takes those entries off `segments`.

        That includes translations still marked for review, since they may have been edited. Raises UserError, with
        the line in `earlier`, if the result could not hold all of it.
        """


def decode_exactly(name: str, content: bytes, encoding: str) -> tuple[str, str]:
    """Returns the text of a file, with any byte order mark, and the codec that encodes it to the same bytes again."""
    try:
        _, detected = webencodings.decode(content[:4], webencodings.Encoding(encoding, codecs.lookup(encoding)))
        return content.decode(detected.codec_info.name), detected.codec_info.name
    except (UnicodeDecodeError, LookupError) as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UserError(f"{name}, line {line}: this is not {encoding} text. Save the file as UTF-8.") from None
