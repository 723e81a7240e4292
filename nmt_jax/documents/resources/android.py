"""Android's string resources: `<string>`, `<string-array>` and `<plurals>`."""

import re
from collections.abc import Iterator

from lxml import etree

from nmt_jax.corpora import xml
from nmt_jax.documents.base import Segment
from nmt_jax.documents.resources.plurals import PluralForms
from nmt_jax.documents.resources.settings import is_setting
from nmt_jax.documents.slots import Filling, Slot, SlotDocument, text_slot
from nmt_jax.documents.tags import Code, Kind, Part, TaggedText
from nmt_jax.documents.text_editing import Edit, join_surrogates
from nmt_jax.documents.xml_editing import XmlFile, escape_text
from nmt_jax.errors import UserError
from nmt_jax.text.plural_categories import CATEGORIES

_REFERENCE = re.compile(r"\s*[@?][\w.:+*/-]+\s*")  # Such as @string/save.
_COUNT = re.compile(r"%(?:\d\$)?,?d")
_SYNTAX = re.compile(r'\\u[\dA-Fa-f]{4}|\\.|"|[ \t\r\n]+', re.DOTALL)
_UNESCAPED = {"n": "\n", "t": "\t"}
_ESCAPED = str.maketrans({"\\": "\\\\", "'": "\\'", '"': '\\"', "\n": "\\n", "\t": "\\t"})


class AndroidDocument(SlotDocument):
    """A `strings.xml`. A segment's context is its resource's name, and its note is the comment before that."""

    def __init__(self, name: str, content: bytes, encoding: str = "utf-8") -> None:
        self._xml = file = XmlFile(name, content)
        if xml.name_of(file.root) != "resources":
            raise UserError(f"{name}, line {file.root.sourceline}: Android's strings are in <resources>. Give those.")
        resources = (element for element in file.root.iterchildren(etree.Element) if _is_translatable(element))
        self._set_slots(file, (slot for resource in resources for slot in self._slots_of(resource)))

    def _slots_of(self, resource: xml.Element) -> Iterator[Slot]:
        previous, kind = resource.getprevious(), xml.name_of(resource)
        note = (previous.text or "").strip() if previous is not None and previous.tag is etree.Comment else ""
        place = Segment("", resource.sourceline, resource.get("name", ""), note)
        if kind == "string" or (kind == "item" and resource.get("type") == "string"):
            yield from self._string_slots(resource, place)
        elif kind in ("string-array", "array"):
            for index, item in enumerate(resource.iterchildren("item")):
                yield from self._string_slots(item, Segment("", item.sourceline, f"{place.context}.{index}", note))
        elif kind == "plurals":
            yield from self._plural_slots(resource, place)

    def _string_slots(self, element: xml.Element, place: Segment) -> list[Slot]:
        if not _is_translatable(element) or _is_reference(element) or _is_setting(element):
            return []
        extent, source = self._xml.extents[element], TaggedText(self._parts(element))
        return text_slot(
            extent.content_start, extent.content_end, source, place, lambda *given: self._content(element, *given)
        )

    def _plural_slots(self, resource: xml.Element, place: Segment) -> Iterator[Slot]:
        file, items = self._xml, list(resource.iterchildren("item"))
        by_category = {item.get("quantity"): item for item in items}
        if "other" not in by_category or len(by_category) < len(items) or not by_category.keys() <= set(CATEGORIES):
            raise UserError(
                f"{file.name}, line {place.line}: these plurals need one item for `other`, and at most one for each of "
                f"{', '.join(CATEGORIES[:-1])}. Correct their quantities."
            )
        if any(map(_is_reference, items)):
            for category, item in by_category.items():
                yield from self._string_slots(item, place._replace(context=f"{place.context}.{category}"))
            return
        other = by_category["other"]
        plural = PluralForms({category: self._parts(item) for category, item in by_category.items()}, _COUNT)

        def write(translation: str, filling: Filling) -> list[Edit]:
            written = [
                file.set_content(other, self._content(other, parts, filling), {"quantity": category}).markup
                for category, parts in plural.translated(translation, filling).items()
            ]
            removals = [file.remove(item) for item in items if item is not other]
            return [file.replace(other, file.indentation(other).join(written)), *removals]

        if plural.has_words:
            yield Slot(file.extents[resource].start, place._replace(text=plural.text), write)

    def _parts(self, element: xml.Element) -> list[Part]:
        """Returns a string as an app shows it: unescaped, and with its white space collapsed outside double quotes."""
        parts, is_quoted = list(self._raw_parts(element)), False

        def resolve(match: re.Match[str]) -> str:
            nonlocal is_quoted
            if match[0] == '"':
                is_quoted = not is_quoted
                return ""
            if not match[0].startswith("\\"):
                return match[0] if is_quoted else " "
            return chr(int(match[0][2:], 16)) if len(match[0]) > 2 else _UNESCAPED.get(match[0][1], match[0][1])

        if isinstance(parts[0], str):
            parts[0] = parts[0].lstrip(" \t\r\n")
        if isinstance(parts[-1], str):
            parts[-1] = re.sub(r"(?<![\\ \t\r\n])[ \t\r\n]+\Z", "", parts[-1]) if parts[-1].strip() else ""
        return [join_surrogates(_SYNTAX.sub(resolve, part)) if isinstance(part, str) else part for part in parts]

    def _raw_parts(self, element: xml.Element) -> Iterator[Part]:
        yield element.text or ""
        for child in element:
            if name := xml.name_of(child):
                extent = self._xml.extents[child]
                if extent.content_end == extent.end:
                    yield Code(Kind.MARK, extent.start, extent.end)
                elif name == "g" and not _COUNT.fullmatch(child.text or ""):  # <xliff:g> holds what must not change.
                    yield Code(Kind.WORD, extent.start, extent.end)
                else:
                    yield Code(Kind.OPENING, extent.start, extent.content_start, name)
                    yield from self._raw_parts(child)
                    yield Code(Kind.CLOSING, extent.content_end, extent.end, name)
            yield child.tail or ""

    def _content(self, source: xml.Element, parts: list[Part], filling: Filling) -> str:
        """Returns the content of a string. It is in a CDATA section if its source is."""
        written = self._xml.content(source).strip()
        is_cdata = written.startswith("<![CDATA[") and written.endswith("]]>") and not len(source)

        def escape(text: str) -> str:
            text = text.translate(_ESCAPED)
            return text.replace("]]>", "]]\\u003E") if is_cdata else escape_text(text)

        pieces = [re.sub(r"(?<= ) ", r"\\u0020", escape(p)) if isinstance(p, str) else filling.markup(p) for p in parts]
        content = re.sub(r"\A | \Z", r"\\u0020", "".join(pieces))  # Android would drop these spaces.
        content = f"\\{content}" if content.startswith(("@", "?")) else content
        return f"<![CDATA[{content}]]>" if is_cdata else content


def _is_translatable(element: xml.Element) -> bool:
    return element.get("translatable", "").lower() != "false"


def _is_reference(element: xml.Element) -> bool:
    return not len(element) and bool(_REFERENCE.fullmatch(element.text or ""))


def _is_setting(element: xml.Element) -> bool:
    return not len(element) and is_setting((element.text or "").strip().strip('"'))
