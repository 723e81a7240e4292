"""Apple's `.strings` files, whose entries are `"key" = "value";`."""

import itertools
import re
from collections.abc import Iterator

from nmt_jax.documents.base import Segment
from nmt_jax.documents.resources.settings import is_setting
from nmt_jax.documents.slots import Filling, Slot, SlotDocument, text_slot
from nmt_jax.documents.tags import Code, Kind, Part, TaggedText
from nmt_jax.documents.text_editing import TextFile, join_surrogates
from nmt_jax.errors import UserError

_COMMENT = r"//[^\r\n]*+|/\*(?:[^*]|\*(?!/))*+\*/"
_GAP = rf"(?:\s++|{_COMMENT})*+"
_STRING = r'"(?:[^"\\]++|\\.)*+"|[\w$/:.-]++'
_ENTRY = re.compile(rf"(?P<key>{_STRING}){_GAP}(?:={_GAP}(?P<value>{_STRING}){_GAP})?;", re.DOTALL)
_BETWEEN_ENTRIES = re.compile(rf"(?:\s++|(?P<comment>{_COMMENT}))*+")
_ESCAPE = re.compile(r"\\(?:[Uu]([\dA-Fa-f]{4})|([0-7]{1,3})|(.))", re.DOTALL)
_ATTRIBUTED = re.compile(r"(\^\[)([^\[\]]*+)(\]\([^()]*+\))")  # As in `^[%lld file](inflect: true)`.
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_ESCAPED = str.maketrans({"\\": "\\\\", '"': '\\"'} | {value: f"\\{letter}" for letter, value in _CONTROLS.items()})


class AppleStringsDocument(SlotDocument):
    """A `.strings` file. A segment's context is its key, and its note is the comment before that."""

    def __init__(self, name: str, content: bytes, encoding: str = "utf-8") -> None:
        if content.startswith(b"bplist"):
            raise UserError(f"{name} has been compiled for an app's bundle. Give the file from the app's project.")
        file = TextFile(name, content, encoding)
        self._set_slots(file, _slots_of(file))


def _slots_of(file: TextFile) -> Iterator[Slot]:
    position = file.start
    while (gap := _BETWEEN_ENTRIES.match(file.text, position)) and gap.end() < len(file.text):
        if not (entry := _ENTRY.match(file.text, gap.end())):
            message = 'this is no entry like "key" = "value";. Check its quotes, its semicolon and any comment.'
            raise file.error(gap.end(), message)
        position, key = entry.end(), _unquote(entry["key"])
        place = Segment("", file.line_of(entry.start()), key, (gap["comment"] or "").strip("/* \t\r\n"))
        if entry["value"]:
            yield from text_slot(*entry.span("value"), _tagged(_unquote(entry["value"])), place, _quote)
        else:  # The key is its own value.
            end = entry.end("key")
            yield from text_slot(end, end, _tagged(key), place, lambda *given: f" = {_quote(*given)}")


def _tagged(value: str) -> TaggedText:
    """Returns what there is to translate of a value."""
    pieces = [] if is_setting(value) else _ATTRIBUTED.split(value)
    kinds = itertools.cycle([None, Kind.OPENING, None, Kind.CLOSING])
    return TaggedText(Code(kind, text=piece) if kind else piece for piece, kind in zip(pieces, kinds, strict=False))


def _unquote(string: str) -> str:
    def resolve(match: re.Match[str]) -> str:
        if match[3]:
            return _CONTROLS.get(match[3], match[3])
        return chr(int(match[1], 16) if match[1] else int(match[2], 8))

    return join_surrogates(_ESCAPE.sub(resolve, string[1:-1])) if string.startswith('"') else string


def _quote(parts: list[Part], filling: Filling) -> str:
    return f'"{filling.join(parts, str).translate(_ESCAPED)}"'
