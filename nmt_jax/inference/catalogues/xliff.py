"""Fills XLIFF, and marks what it fills for review. lxml reads it, and expat tells where each element lies."""

import collections
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import escape

from lxml import etree

from nmt_jax import languages
from nmt_jax.corpora import inline, xliff, xml
from nmt_jax.errors import UserError
from nmt_jax.inference.catalogues import base
from nmt_jax.records import Direction

_TAG = re.compile(rb"""<(?:[^>"']|"[^"]*"|'[^']*')*>""")
_CODE = re.compile(r"(</?xliff-code-\d+/?>)")  # As the translator gets them, so that it keeps their nesting.
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_Edit = tuple[int, int, str]


class _Extent(NamedTuple):
    start: int
    content: int
    closing: int
    end: int


class XliffCatalogue:
    """Implements `Catalogue`."""

    def __init__(self, name: str, encoding: str) -> None:
        content = base.read(name)
        with xml.blaming(name):
            self._root = etree.fromstring(content, etree.XMLParser(**xml.SAFE))
        text, self._codec = base.decoded(name, content, self._root.getroottree().docinfo.encoding)
        if "<!ENTITY" in text[: text.find("<file")]:
            raise UserError(
                f"{name} declares entities, so it cannot be changed in place. Export it again without them."
            )
        self._bytes = text.encode()
        self._extents = dict(zip(self._root.iter(etree.Element), _extents(self._bytes), strict=True))
        elements = self._root.iter(*(f"{{*}}{tag}" for tag in xliff.UNITS))
        units = [unit for element in elements for unit in xliff.units(element)]
        if not units:
            raise xliff.no_units(name)
        untranslated = {unit: self._source(unit) for unit in units if unit.fault == "untranslated"}
        self._units = {unit: (text, codes) for unit, (text, codes) in untranslated.items() if text.strip()}
        self.direction = Direction(*next(iter(self._units or units)).languages)
        if others := {unit.languages[1] for unit in self._units if not xliff.fits(unit.languages, self.direction[:2])}:
            raise UserError(f"{name} is for both {self.direction[1]} and {min(others)}. Give a file for each language.")
        self.sources = [(unit.element.sourceline, text) for unit, (text, _) in self._units.items()]

    def filled(self, translations: Sequence[str], target_lang: str) -> bytes:
        contents: dict[xml.Element, dict[xliff.Unit, str]] = collections.defaultdict(dict)
        for (unit, (_, codes)), text in zip(self._units.items(), translations, strict=True):
            parts = _CODE.split(_NOT_XML.sub("", text))
            contents[unit.element][unit] = "".join(codes.get(part, escape(part, {"\r": "&#13;"})) for part in parts)
        edits = [edit for own in contents.items() for edit in (*self._marks(*own), *self._targets(*own))]
        if edits and self._root.get("srcLang") and not self._root.get("trgLang") and target_lang:  # XLIFF 2 needs it.
            edits.append(self._with(self._root, trgLang=languages.standard(target_lang)))
        return self._edited(0, len(self._bytes), edits).encode(self._codec, "xmlcharrefreplace")

    def _edited(self, done: int, last: int, edits: Iterable[_Edit]) -> str:
        parts = []
        for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
            parts += [self._bytes[done:start].decode(), text]
            done = end
        return "".join(parts) + self._bytes[done:last].decode()

    def _source(self, unit: xliff.Unit) -> tuple[str, dict[str, str]]:
        """Its text, and the XML that each code in it stands for."""
        parts, codes, numbers = [], {}, dict[xml.Element, int]()
        for part in inline.contents(unit.source):
            if not isinstance(part, str):
                start, content, closing, end = self._extents[part.element]
                form, *extent = {
                    "whole": ("<{}/>", start, end),
                    "start": ("<{}>", start, content),
                    "end": ("</{}>", closing, end),
                }[part.part]
                part = form.format(f"xliff-code-{numbers.setdefault(part.element, len(numbers))}")
                codes[part] = self._bytes[slice(*extent)].decode()
            parts.append(part)
        return unit.unwrapped("".join(parts)), codes

    def _marks(self, element: xml.Element, units: Iterable[xliff.Unit]) -> Iterator[_Edit]:
        """Those for review, but for the state of XLIFF 1.2, which is the target's."""
        if xml.name_of(element) == "segment":
            yield self._with(element, state="translated", subState=xliff.TO_REVIEW)
        if element.get("approved") == "yes":
            yield self._with(element, approved="no")
        yield from (self._with(unit.status, conf="Draft", origin="mt") for unit in units if unit.status is not None)

    def _targets(self, element: xml.Element, contents: Mapping[xliff.Unit, str]) -> Iterator[_Edit]:
        target, parted = element.find("{*}target"), element.find("{*}seg-source")
        state = {} if xml.name_of(element) == "segment" else {"state": "needs-review-translation"}
        first, content = next(iter(contents.items()))
        if xml.name_of(first.source) == "mrk" and xliff.segments(target):
            yield self._with(target, **state)
            for unit, text in contents.items():
                if unit.target is None:
                    yield (end := self._extents[target].closing), end, f" {self._holding(unit.source, text)[2]}"
                else:
                    yield self._holding(unit.target, text)
            return
        if xml.name_of(first.source) == "mrk":
            filled = (self._holding(unit.source, text) for unit, text in contents.items())
            content = self._edited(*self._extents[parted][1:3], filled)
        yield self._new_target(element, content, state) if target is None else self._holding(target, content, **state)

    def _holding(self, element: xml.Element, content: str, **attributes: str) -> _Edit:
        start, _, opening = self._with(element, **attributes)
        name = ":".join(filter(None, [element.prefix, xml.name_of(element)]))
        return start, self._extents[element].end, f"{opening.rstrip('/> ')}>{content}</{name}>"

    def _new_target(self, element: xml.Element, content: str, state: Mapping[str, str]) -> _Edit:
        name = ":".join(filter(None, [element.prefix, "target"]))
        before = self._extents[[*element.iterchildren("{*}source", "{*}seg-source")][-1]]
        start = self._extents[element].content
        indent = re.findall(r"(?:\r?\n)?[ \t]*\Z", self._bytes[start : before.start].decode())[0]
        opening = "".join(f' {key}="{value}"' for key, value in state.items())
        return before.end, before.end, f"{indent}<{name}{opening}>{content}</{name}>"

    def _with(self, element: xml.Element, **attributes: str) -> _Edit:
        """Sets them in its opening tag."""
        start, end = self._extents[element][:2]
        tag = self._bytes[start:end].decode()
        for key, value in attributes.items():
            own = (found for found in re.finditer(r"""\s([\w:.-]+)\s*=\s*("[^"]*"|'[^']*')""", tag) if found[1] == key)
            first, last = found.span() if (found := next(own, None)) else (len(tag.rstrip("/> ")),) * 2
            tag = f'{tag[:first]} {key}="{escape(value)}"{tag[last:]}'
        return start, end, tag


def _extents(content: bytes) -> list[_Extent]:
    """Of each element, in the order of the document."""
    parser, found, opened = expat.ParserCreate("utf-8"), list[_Extent](), list[int]()

    def past_tag() -> int:
        tag = _TAG.match(content, parser.CurrentByteIndex)
        assert tag
        return tag.end()

    def start(*_: object) -> None:
        opened.append(len(found))
        found.append(_Extent(parser.CurrentByteIndex, *[past_tag()] * 3))

    def end(_: object) -> None:
        own = found[at := opened.pop()]
        if content[own.content - 2 : own.content] != b"/>":
            found[at] = own._replace(closing=parser.CurrentByteIndex, end=past_tag())

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.Parse(content, True)
    return found
