"""Edits an XML document and leaves every other byte as it is. lxml reads it, and expat tells where each element is."""

import io
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import escape

from lxml import etree

from nmt_jax.corpora import inline, memoq_zip, xml
from nmt_jax.documents import base
from nmt_jax.documents.text_editing import Edit
from nmt_jax.errors import UserError

_TAG = re.compile(rb"""<(?:[^>"']++|"[^"]*+"|'[^']*+')*+>""")
_ATTRIBUTE = re.compile(r"""\s([\w:.-]+)\s*=\s*("[^"]*"|'[^']*')""")
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class Extent(NamedTuple):
    """The offsets of an element. If it is written as one empty tag, the last three are equal."""

    start: int
    content_start: int
    content_end: int
    end: int


class XmlFile:
    """An XML file, or the document inside memoQ's zip, that knows where each of its elements is written.

    Its offsets count bytes of UTF-8.
    """

    def __init__(self, name: str, content: bytes, quiet: bool = False) -> None:
        self.name = name
        self._zip = content if content.startswith(b"PK\3\4") else None
        if self._zip:
            content = self._unzip(self._zip)
        self.root = xml.parse(name, content, quiet)
        if xml.declares_entities(self.root):
            raise UserError(f"{name} declares entities, so it cannot be changed in place. Export it without them.")
        text, self._codec = base.decode_exactly(name, content, self.root.getroottree().docinfo.encoding)
        self._utf8 = text.encode()
        self.line_end = "\r\n" if "\r\n" in text else "\n"
        self.extents = dict(zip(self.root.iter(etree.Element), _extents(self._utf8), strict=True))

    def to_bytes(self, edits: Iterable[Edit]) -> bytes:
        """Returns the whole file with edits that do not overlap, in the encoding that it had."""
        content = self.apply(0, len(self._utf8), edits).encode(self._codec, "xmlcharrefreplace")
        return memoq_zip.with_document(self.name, self._zip, content) if self._zip else content

    def apply(self, start: int, end: int, edits: Iterable[Edit] = ()) -> str:
        """Returns the markup between two offsets, with edits that lie between them."""
        pieces = []
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
            pieces += [self._utf8[start : edit.start].decode(), edit.markup]
            start = edit.end
        return "".join(pieces) + self._utf8[start:end].decode()

    def markup(self, element: xml.Element, role: inline.Role = "whole") -> str:
        """Returns the element as it is written, or its start tag or end tag."""
        extent = self.extents[element]
        start = extent.content_end if role == "end" else extent.start
        return self.apply(start, extent.content_start if role == "start" else extent.end)

    def content(self, element: xml.Element, edits: Iterable[Edit] = ()) -> str:
        return self.apply(self.extents[element].content_start, self.extents[element].content_end, edits)

    def indentation(self, element: xml.Element) -> str:
        """Returns the line end and the spaces before an element."""
        start = self.extents[element].start
        gap = self.apply(self._utf8.rfind(b">", 0, start) + 1, start)
        text = gap.rstrip(" \t")
        line_end = next((end for end in ("\r\n", "\n") if text.endswith(end)), "")
        return line_end + gap[len(text) :]

    def remove(self, element: xml.Element) -> Edit:
        """Returns an edit that deletes an element with its indentation, so that it leaves no empty line."""
        extent = self.extents[element]
        return Edit(extent.start - len(self.indentation(element)), extent.end, "")

    def set_attributes(self, element: xml.Element, attributes: Mapping[str, str]) -> Edit:
        """Returns an edit of the start tag. An attribute's name is as lxml spells it, or as it is to be written."""
        tag = self.markup(element, "start")
        for key, value in attributes.items():
            name = _attribute_name(element, key)
            existing = next((match for match in _ATTRIBUTE.finditer(tag) if match[1] == name), None)
            after_last = len(tag.rstrip("/> \t\r\n"))
            start, end = existing.span() if existing else (after_last, after_last)
            tag = tag[:start] + format_attributes({name: value}) + tag[end:]
        return Edit(self.extents[element].start, self.extents[element].content_start, tag)

    def value_range(self, element: xml.Element, name: str) -> tuple[int, int]:
        """Returns where the value of an attribute that has no prefix is written, with its quotes."""
        tag, start = self.markup(element, "start"), self.extents[element].start
        match = next(match for match in _ATTRIBUTE.finditer(tag) if match[1] == name)
        return start + len(tag[: match.start(2)].encode()), start + len(tag[: match.end(2)].encode())

    def set_content(self, element: xml.Element, content: str, attributes: Mapping[str, str] | None = None) -> Edit:
        start_tag = self.set_attributes(element, attributes or {}).markup.rstrip("/> ")
        return self.replace(element, f"{start_tag}>{content}</{written_name(element, xml.name_of(element))}>")

    def replace(self, element: xml.Element, markup: str) -> Edit:
        return Edit(self.extents[element].start, self.extents[element].end, markup)

    def insert_after(self, element: xml.Element, markup: str) -> Edit:
        return Edit(self.extents[element].end, self.extents[element].end, markup)

    def copy_of(self, element: xml.Element, attributes: Mapping[str, str]) -> str:
        """Returns the markup of an element, with these attributes set."""
        extent = self.extents[element]
        return self.apply(extent.start, extent.end, [self.set_attributes(element, attributes)])

    def _unzip(self, archive_bytes: bytes) -> bytes:
        with memoq_zip.open_zip(self.name, io.BytesIO(archive_bytes)) as (archive, document):
            if document.file_size > base.MAX_DOCUMENT_BYTES:
                raise UserError(
                    f"{self.name} unpacks to more than the limit of {base.MAX_DOCUMENT_BYTES >> 20} MB "
                    "for a file to fill. Split it."
                )
            return archive.read(document)


def escape_text(text: str) -> str:
    return escape(_NOT_XML.sub("", text), {"\r": "&#13;"})


def quote_value(value: str) -> str:
    """Returns the value of an attribute as it is to be written."""
    entities = {'"': "&quot;", "\n": "&#10;", "\r": "&#13;", "\t": "&#9;"}
    return f'"{escape(_NOT_XML.sub("", value), entities)}"'


def format_attributes(attributes: Mapping[str, str]) -> str:
    return "".join(f" {name}={quote_value(value)}" for name, value in attributes.items())


def written_name(neighbour: xml.Element, name: str) -> str:
    """Returns the prefixed name of an element in the namespace of `neighbour`."""
    return f"{neighbour.prefix}:{name}" if neighbour.prefix else name


def _attribute_name(element: xml.Element, key: str) -> str:
    if not key.startswith("{"):
        return key
    namespace, _, name = key[1:].partition("}")
    prefixes = (prefix for prefix, declared in element.nsmap.items() if prefix and declared == namespace)
    return f"{next(prefixes)}:{name}"


def _extents(content: bytes) -> list[Extent]:
    """Returns the extent of each element, in document order."""
    parser = expat.ParserCreate("utf-8")
    extents: list[Extent] = []
    open_indices: list[int] = []

    def end_of_tag() -> int:
        tag = _TAG.match(content, parser.CurrentByteIndex)
        assert tag
        return tag.end()

    def on_start(*_: object) -> None:
        open_indices.append(len(extents))
        end = end_of_tag()
        extents.append(Extent(parser.CurrentByteIndex, end, end, end))

    def on_end(_: object) -> None:
        index = open_indices.pop()
        start, content_start = extents[index][:2]
        if not content.endswith(b"/>", start, content_start):
            extents[index] = Extent(start, content_start, parser.CurrentByteIndex, end_of_tag())

    parser.StartElementHandler, parser.EndElementHandler = on_start, on_end
    parser.Parse(xml.CONTROL_REFERENCE.sub(lambda reference: b" " * len(reference[0]), content), True)
    return extents
