"""What every kind of catalogue offers."""

import codecs
from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import webencodings

from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.records import Direction

MAX_DOCUMENT_BYTES = 100 * 2**20  # Bytes of a file to fill.


class Merged(NamedTuple):
    """What `Catalogue.merge` took over from an earlier output."""

    kept: int  # Entries whose translation, status or notes came from the earlier output.
    obsolete: int = 0  # Entries whose source has gone, and which the result keeps in a form for unused entries.
    conflicts: Sequence[int] = ()  # Lines of the input whose own translation gave way to that of the earlier output.


class Document(Protocol):
    """A bilingual file whose missing translations can be filled in."""

    direction: Direction  # The languages that the file states, with "" for one that it does not.
    sources: list[tuple[int, str]]  # Each text to translate, after the number of its line.

    def merge(self, earlier: Self) -> Merged:
        """Takes over all that a person may have written in an earlier output, and takes those entries off `sources`.

        That includes translations still marked for review, since they may have been edited. Raises UserError, with
        the line in `earlier`, if the result could not hold all of it.
        """

    def filled(self, translations: Sequence[str], target_lang: str) -> bytes:
        """The whole file, given a translation of each of `sources`. Those are marked for review.

        An entry whose translation cannot be used stays empty, with a warning, and is taken off `sources`.
        """


def read(name: str) -> bytes:
    with reading.open_bytes(name) as stream:
        content = stream.read(MAX_DOCUMENT_BYTES + 1)
    if len(content) > MAX_DOCUMENT_BYTES:
        raise UserError(
            f"{name} is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MB for a file to fill. Split it."
        )
    return content


def decoded(name: str, content: bytes, label: str) -> tuple[str, str]:
    """The text with any byte order mark, and the codec that gives the same bytes again."""
    try:
        codec = webencodings.decode(content[:4], webencodings.Encoding(label, codecs.lookup(label)))[1].codec_info.name
        return content.decode(codec), codec
    except (UnicodeDecodeError, LookupError) as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UserError(f"{name}, line {line}: this is not {label} text. Save the file as UTF-8.") from None
