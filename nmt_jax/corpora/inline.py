"""The inline codes of TMX and XLIFF, which stand for the formatting of a segment."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from nmt_jax import placeholders
from nmt_jax.corpora.xml import Element, name_of

_AROUND_TEXT = ("g", "pc", "hi")
_ANNOTATIONS = ("mrk", "sm", "em")  # They say something of the text, and are no part of it.
_CLOSING = {"ept": "i", "ex": "rid", "ec": "startRef"}  # The attribute that names what each closes.


class Code(NamedTuple):
    element: Element
    part: Literal["whole", "start", "end"]


def contents(element: Element | None) -> Iterator[str | Code]:
    if element is None:
        return
    yield element.text or ""
    for child in element:
        name, is_kept = name_of(child), child.get("mtype") == "protected" or child.get("translate") == "no"
        if name in _AROUND_TEXT:
            yield from (Code(child, "start"), *contents(child), Code(child, "end"))
        elif name in _ANNOTATIONS and not is_kept:
            yield from contents(child)
        elif name:
            yield Code(child, "whole")
        yield child.tail or ""


def with_placeholders(source: Element | None, target: Element | None) -> tuple[str, str]:
    """Each code becomes `{0}`, `{1}` and so on, and has the same number on both sides."""
    sides = [list(contents(side)) for side in (source, target)]
    if all(isinstance(part, str) for parts in sides for part in parts):
        return "".join(sides[0]), "".join(sides[1])  # type: ignore[arg-type]
    texts = (part for parts in sides for part in parts if isinstance(part, str))
    taken = {found[0] for text in texts for found in placeholders.MARKER.finditer(text)}
    free = (own for own in map(placeholders.marker, itertools.count()) if own not in taken)
    names: dict[object, str] = collections.defaultdict(free.__next__)
    first, second = (
        "".join(part if isinstance(part, str) else names[part] for part in _identified(parts)) for parts in sides
    )
    return first, second


def _identified(parts: Sequence[str | Code]) -> Iterator[str | tuple[object, ...]]:
    """Tools differ in what they keep the same on both sides: an id, or only the code's own text."""
    seen: collections.Counter[object] = collections.Counter()
    opened: dict[str | None, object] = {}
    for part in parts:
        if isinstance(part, str):
            yield part
            continue
        element, name = part.element, name_of(part.element)
        native = "".join(element.itertext()).strip("{}") * (part.part == "whole")  # memoQ writes {} in every code.
        own: object = element.get("x") or element.get("id") or native or element.get("type") or element.get("i")
        if name in _CLOSING:
            own = opened.get(element.get(_CLOSING[name]), own)
        else:
            opened |= {element.get(key): own for key in ("i", "rid", "id") if element.get(key)}
        seen[name, part.part, own] += 1
        yield name, part.part, own, seen[name, part.part, own]
