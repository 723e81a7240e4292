"""The content of a TMX or XLIFF segment: text, and the inline codes that stand for its formatting."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

from nmt_jax.corpora import xliff_tools
from nmt_jax.corpora.xliff_tools import Tool
from nmt_jax.corpora.xml import Element, name_of
from nmt_jax.text import placeholders

Role = Literal["whole", "start", "end"]

_AROUND_TEXT = ("g", "pc", "hi")
_PAIRED: dict[str, tuple[str, Role]] = {  # Elements that are half of a pair: the name of its start, and which half.
    **{start: (start, "start") for start in ("bpt", "bx", "sc")},
    **{"ept": ("bpt", "end"), "ex": ("bx", "end"), "ec": ("sc", "end")},
}
_LINK_ATTRIBUTES = ("startRef", "rid", "i", "id")  # The first that an element has links it with its other half.
_MAX_PROTECTED_DEPTH = 16  # Spans around this many others remain separate codes, so that the cost is linear.
_ANGULAR_TAG = re.compile(r"(START|CLOSE)_(\w+?)(?:_\d+)?")  # The id of an <x/> that is an HTML tag.
_PHRASE_TAG = re.compile(r"(\{(?:\d{1,9}|j)\}|\{(?:\d{1,9}|[A-Za-z^_]{1,6})>|<(?:\d{1,9}|[A-Za-z^_]{1,6})\})")


class Markup(NamedTuple):
    """An element as it is written in the file, or only its start tag or its end tag."""

    element: Element
    role: Role


@dataclasses.dataclass(frozen=True, slots=True)
class Code:
    """Something in a segment that is copied, and not translated."""

    pieces: tuple[Markup | str, ...]  # What to write for it in a translation. A string is literal text.
    key: Hashable = None  # Equal for its counterpart on the other side. An annotation, such as a term's, has none.
    role: Role = "whole"
    link: Hashable = None  # Equal for the start and the end of a pair.
    text: str = ""  # What a reader sees of it: protected text, or the space where Phrase has joined two segments.


Part = str | Code


class Reader:
    """Reads the segments of one side of a unit in turn, since a span from <sm/> to <em/> may cover several.

    Tracked changes are accepted, and a tool's comments and bookmarks are left out.
    """

    def __init__(self, tool: Tool | None = None, translate: bool = True) -> None:
        self._tool = tool
        self._translate: dict[Hashable, bool] = {None: translate}  # By open annotation. The innermost one applies.
        self._start_identities: dict[Hashable, str | None] = {}
        self._parts: list[Part] = []

    def read(self, element: Element | None) -> list[Part]:
        self._parts = []
        if element is None:
            return []
        self._add_content(element)
        return _join_protected_spans(self._parts) if len(self._parts) > 2 else self._parts

    def _add_content(self, element: Element) -> None:
        self._add_text(element.text)
        for child in element:
            if name := name_of(child):
                self._add_element(name, child)
            self._add_text(child.tail)

    def _add_text(self, text: str | None) -> None:
        if not text:
            return
        if not next(reversed(self._translate.values())):
            self._parts.append(Code((text,), ("protected", text), text=text))
        elif self._tool is Tool.PHRASE:
            self._parts += _split_phrase_tags(text)
        else:
            self._parts.append(text)

    def _add_element(self, name: str, element: Element) -> None:
        if name in _AROUND_TEXT:
            self._add_half(name, element, "start")
            self._add_content(element)
            self._add_half(name, element, "end")
        elif name == "mrk" and xliff_tools.is_editing_mark(element):
            if not xliff_tools.is_deletion(element):
                self._add_content(element)
        elif name == "mrk":
            self._open_annotation(element, element, Markup(element, "start"))
            self._add_content(element)
            self._close_annotation(element, Markup(element, "end"))
        elif name == "sm":
            self._open_annotation(element, ("sm", element.get("id")), Markup(element, "whole"))
        elif name == "em":
            self._close_annotation(("sm", element.get("startRef")), Markup(element, "whole"))
        else:
            self._parts.append(self._make_code(name, element))

    def _add_half(self, name: str, element: Element, role: Role) -> None:
        key = None if xliff_tools.is_ghost_tag(element, role) else (name, self._identity(element, native=""))
        self._parts.append(Code((Markup(element, role),), key, role, element))

    def _open_annotation(self, element: Element, link: Hashable, markup: Markup) -> None:
        if translate := "no" if element.get("mtype") == "protected" else element.get("translate"):
            self._translate[link] = translate != "no"
        self._parts.append(Code((markup,), None, "start", link))

    def _close_annotation(self, link: Hashable, markup: Markup) -> None:
        self._translate.pop(link, None)
        self._parts.append(Code((markup,), None, "end", link))

    def _make_code(self, name: str, element: Element) -> Code:
        """Returns the code for an element whose content, if it has any, is not text to translate."""
        pieces = (Markup(element, "whole"),)
        native = "".join(element.itertext()).strip("{}")  # memoQ writes {} in each code for formatting.
        identity = self._identity(element, native)
        if name not in _PAIRED:
            if tag := _ANGULAR_TAG.fullmatch(element.get("id", "")):
                return Code(pieces, (name, identity), "start" if tag[1] == "START" else "end", tag[2])
            return Code(pieces, (name, identity))
        start_name, role = _PAIRED[name]
        link = start_name, next(filter(None, map(element.get, _LINK_ATTRIBUTES)), None)
        if role == "start":
            self._start_identities[link] = identity
        elif not (self._tool is Tool.MEMOQ and native):
            identity = self._start_identities.get(link, identity)
        return Code(pieces, (name, identity), role, link)

    def _identity(self, element: Element, native: str) -> str | None:
        """Returns what a code shares with its counterpart on the other side: an id or, in some tools, its content."""
        if xliff_tools.refers_to_locked_content(element):
            return xliff_tools.TRADOS_LOCKED_UNIT  # Each use of locked content has an id of its own.
        if self._tool is Tool.MEMOQ:  # Its ids count the codes of each side from left to right.
            return native or element.get("ctype") or element.get("id")
        content = native or element.get("hex") or element.get("type") or element.get("i")
        return element.get("x") or element.get("id") or content


def _split_phrase_tags(text: str) -> list[Part]:
    """Phrase writes its tags as text: `{1}`, `{1>` with `<1}`, `{b>` with `<b}`, and `{j}` between joined segments."""
    pieces, parts = _PHRASE_TAG.split(text), list[Part]()
    for index, piece in enumerate(pieces):
        if index % 2 == 0:
            parts.append(piece)
        elif piece == "{j}":
            has_space = pieces[index - 1][-1:].isspace() or pieces[index + 1][:1].isspace()
            parts.append(Code((piece,), text="" if has_space else " "))
        else:
            role: Role = "start" if piece.endswith(">") else "end" if piece.startswith("<") else "whole"
            parts.append(Code((piece,), piece, role, piece[1:-1]))
    return [part for part in parts if part]


def _join_protected_spans(parts: Sequence[Part]) -> list[Part]:
    """Makes one code of an annotation and its content if none of that is translated, so that it cannot come apart."""
    joined: list[Part] = []
    # The link and the index of each start since the last text.
    open_codes: collections.deque[tuple[Hashable, int]] = collections.deque(maxlen=_MAX_PROTECTED_DEPTH)
    for part in parts:
        joined.append(part)
        if isinstance(part, str):
            open_codes.clear()
        elif part.role == "start":
            open_codes.append((part.link, len(joined) - 1))
        elif part.role == "end":
            if not open_codes or open_codes[-1][0] != part.link:
                open_codes.clear()
                continue
            start = open_codes.pop()[1]
            if part.key is None and (text := plain_text(joined[start:])):
                pieces = tuple(piece for code in joined[start:] if isinstance(code, Code) for piece in code.pieces)
                joined[start:] = [Code(pieces, ("protected", text), text=text)]
    return joined


def plain_text(parts: Sequence[Part]) -> str:
    """Returns the text that a reader would see, without the codes."""
    return "".join([part if isinstance(part, str) else part.text for part in parts])


def with_placeholders(source: Sequence[Part], target: Sequence[Part]) -> tuple[str, str]:
    """Returns the two texts, in which each code is `{0}`, `{1}` and so on, with the same number on both sides.

    Annotations are left out. Protected text stays text unless both sides protect it.
    """
    texts = plain_text(source), plain_text(target)
    if all(isinstance(part, str) for parts in (source, target) for part in parts):
        return texts
    taken = {match[0] for text in texts for match in placeholders.MARKER.finditer(text)}
    free_markers = (marker for marker in map(placeholders.marker, itertools.count()) if marker not in taken)
    markers: dict[Hashable, str] = collections.defaultdict(free_markers.__next__)
    source_keys, target_keys = ({part.key for part in parts if isinstance(part, Code)} for parts in (source, target))

    def render(parts: Sequence[Part], other_keys: set[Hashable]) -> str:
        rendered, uses = [], collections.Counter[Hashable]()
        for part in parts:
            if isinstance(part, str):
                rendered.append(part)
            elif part.key is None or (part.text and part.key not in other_keys):
                rendered.append(part.text)
            else:
                uses[part.key, part.role] += 1
                rendered.append(markers[part.key, part.role, uses[part.key, part.role]])
        return "".join(rendered)

    return render(source, target_keys), render(target, source_keys)
