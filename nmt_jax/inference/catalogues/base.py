"""What every kind of catalogue offers."""

import codecs
from collections.abc import Sequence
from typing import Protocol

import webencodings

from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.records import Direction

_LARGEST = 100 * 2**20


class Catalogue(Protocol):
    direction: Direction
    sources: list[tuple[int, str]]  # Each text to translate, after the number of its line.

    def filled(self, translations: Sequence[str], target_lang: str) -> bytes: ...


def read(name: str) -> bytes:
    with reading.open_bytes(name) as stream:
        content = stream.read(_LARGEST + 1)
    if len(content) > _LARGEST:
        raise UserError(f"{name} is larger than the limit of {_LARGEST >> 20} MB for a file to fill. Split it.")
    return content


def decoded(name: str, content: bytes, label: str) -> tuple[str, str]:
    """The text with any byte order mark, and the codec that gives the same bytes again."""
    try:
        codec = webencodings.decode(content[:4], webencodings.Encoding(label, codecs.lookup(label)))[1].codec_info.name
        return content.decode(codec), codec
    except (UnicodeDecodeError, LookupError) as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UserError(f"{name}, line {line}: this is not {label} text. Save the file as UTF-8.") from None
