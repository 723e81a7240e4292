"""Word documents. A paragraph is a segment, however Word has cut it into runs."""

import collections
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import langcodes
from lxml import etree

from nmt_jax.corpora import memoq_zip, xml
from nmt_jax.documents.base import MAX_DOCUMENT_BYTES, Document, Filled, Segment
from nmt_jax.documents.markup import docx_direction
from nmt_jax.documents.slots import Filling, Slot, fill_slots, text_slot
from nmt_jax.documents.tags import Code, Kind, Part, TaggedText
from nmt_jax.documents.xml_editing import XmlFile, escape_text, quote_value, written_name
from nmt_jax.errors import UserError
from nmt_jax.inference.request import Translation
from nmt_jax.records import Issue
from nmt_jax.text import languages

_TEXT_PARTS = re.compile(r"word/(document|header|footer|footnotes|endnotes|comments)\d*\.xml")
_STYLES = "word/styles.xml"
_CHARACTERS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "\u2011", "softHyphen": ""}
_CONTAINERS = ("hyperlink", "ins", "moveTo", "smartTag", "customXml", "sdt", "sdtContent", "dir", "bdo")
_DISPOSABLE = ("proofErr", "lastRenderedPageBreak")  # Word works these out again.
_INVISIBLE_PROPERTIES = ("lang", "noProof", "webHidden")
_PICTURES = ("drawing", "pict", "object", "AlternateContent", "sym")
_FORMAT = "<format>"  # Begins the name of a pair that stands for a run's properties, which follow.
_PROOFING_LANGUAGE = re.compile(rb'(<w:lang\b[^<>]*?\bw:val=")[^"]*')
_RIGHT_TO_LEFT_PROOFING_LANGUAGE = re.compile(rb'(<w:lang\b[^<>]*?\bw:bidi=")[^"]*')
_FAILURE = "cannot be read as a Word document"
_REMEDY = "Open it in Word, and save it again as .docx."


class DocxDocument(Document):
    """A .docx file, with its tables, text boxes, headers, footers, notes and comments.

    A segment's `line` is the number of its paragraph in its part, which its `context` names.
    """

    def __init__(self, name: str, content: bytes, encoding: str = "utf-8") -> None:
        self._content = content
        self._parts: dict[str, tuple[XmlFile, list[Slot]]] = {}
        if content.startswith(b"\xd0\xcf"):
            raise UserError(f"{name} {_FAILURE} (it has a password, or is in the old format). {_REMEDY}")
        with memoq_zip.open_checked(name, io.BytesIO(content), _FAILURE, _REMEDY) as archive:
            texts = [entry for entry in archive.infolist() if _TEXT_PARTS.fullmatch(entry.filename)]
            if sum(entry.file_size for entry in texts) > MAX_DOCUMENT_BYTES:
                raise UserError(f"{name} has more than the limit of {MAX_DOCUMENT_BYTES >> 20} MB of XML. Split it.")
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} is damaged")
            for entry in sorted(texts, key=lambda entry: "document" not in entry.filename):
                file = XmlFile(f"{name}#{entry.filename}", archive.read(entry))
                self._parts[entry.filename] = file, _part_slots(file, entry.filename[len("word/") : -len(".xml")])
        if not any("document" in part for part in self._parts):
            raise UserError(f"{name} has no word/document.xml. {_REMEDY}")
        self.segments = [slot.segment for _, slots in self._parts.values() for slot in slots]

    def fill(self, translations: Sequence[Translation], target_lang: str) -> Filled:
        contents, issues, skipped, first = {}, dict[int, Issue](), set(), 0
        for part, (file, slots) in self._parts.items():
            filled = fill_slots(file, slots, translations[first : first + len(slots)], target_lang)
            if filled.edits:
                contents[part] = file.to_bytes(filled.edits)
            if filled.edits and languages.primary(target_lang):
                contents[part] = docx_direction.with_directions(
                    file.name, contents[part], is_right_to_left=languages.is_right_to_left(target_lang)
                )
            issues |= {first + index: issue for index, issue in filled.issues.items()}
            skipped |= {first + index for index in filled.skipped}
            first += len(slots)
        return Filled(self._zip(contents, target_lang) if contents else self._content, issues, frozenset(skipped))

    def _zip(self, contents: dict[str, bytes], target_lang: str) -> bytes:
        buffer = io.BytesIO()
        proofing = _RIGHT_TO_LEFT_PROOFING_LANGUAGE if languages.is_right_to_left(target_lang) else _PROOFING_LANGUAGE
        with zipfile.ZipFile(io.BytesIO(self._content)) as archive, zipfile.ZipFile(buffer, "w") as result:
            for entry in archive.infolist():
                content = contents.get(entry.filename) or archive.read(entry)
                if languages.primary(target_lang) and entry.filename in (*contents, _STYLES):
                    content = proofing.sub(rb"\g<1>" + _word_locale(target_lang).encode(), content)
                result.writestr(entry, content)
        return buffer.getvalue()


def _word_locale(language: str) -> str:
    """Returns a tag such as `de-DE`, by which Word picks its spelling checker."""
    tag = langcodes.Language.get(languages.standardize(language))
    return str(tag.update_dict({"territory": tag.maximize().territory}))


class _Text(NamedTuple):
    """Text of a run, and the run's properties."""

    text: str
    look: bytes  # Equal for runs that a reader cannot tell apart.
    properties: str  # As they are written.


def _part_slots(file: XmlFile, part: str) -> list[Slot]:
    slots = []
    for number, paragraph in enumerate(file.root.iter(etree.QName(file.root, "p").text), 1):
        if children := [child for child in _children(paragraph) if xml.name_of(child) != "pPr"]:
            start, end = file.extents[children[0]].start, file.extents[children[-1]].end
            reader = _Paragraph(file, paragraph, children)
            slots += text_slot(start, end, TaggedText(reader.parts), Segment("", number, part), reader.write)
            slots += _description_slots(file, paragraph, Segment("", number, part))
    return sorted(slots, key=lambda slot: slot.start)


def _description_slots(file: XmlFile, paragraph: xml.Element, place: Segment) -> Iterator[Slot]:
    """Yields the slots of the titles and the alternative texts of a paragraph's own pictures and shapes."""

    def write(parts: list[Part], filling: Filling) -> str:
        return quote_value(filling.join(parts, str))

    for picture in paragraph.iter("{*}docPr"):
        for name in ("title", "descr"):
            if (text := picture.get(name)) and next(picture.iterancestors(paragraph.tag)) is paragraph:
                yield from text_slot(*file.value_range(picture, name), TaggedText([text]), place, write)


def _children(element: xml.Element) -> list[xml.Element]:
    return [child for child in element.iterchildren(etree.Element) if xml.name_of(child) not in _DISPOSABLE]


class _Paragraph:
    """Reads a paragraph as text in its commonest format, with a pair of codes around text in any other."""

    def __init__(self, file: XmlFile, element: xml.Element, children: Sequence[xml.Element]) -> None:
        self._file, self._element = file, element
        self._run_properties: dict[Code, str] = {}  # Of the codes that are a child of a run.
        items = list(self._read(children))
        texts = [item for item in items if isinstance(item, _Text)]
        lengths = collections.Counter[bytes]()
        for text in texts:
            lengths[text.look] += len(text.text.strip())
        # Text with no format of its own is the background, even where a bold phrase is longer.
        usual = b"" if lengths[b""] else max(lengths, key=lengths.__getitem__, default=b"")
        self._properties = next((text.properties for text in texts if text.look == usual), "")

        self.parts: list[Part] = []
        current, closing = usual, None
        for item in [*items, None]:
            look = item.look if isinstance(item, _Text) else usual
            if closing and look != current:
                self.parts.append(closing)
                closing = None
            if isinstance(item, _Text) and look not in (current, usual):
                self.parts.append(Code(Kind.OPENING, name=_FORMAT + item.properties))
                closing = Code(Kind.CLOSING, name=_FORMAT + item.properties)
            current = look
            if item:
                self.parts.append(item.text if isinstance(item, _Text) else item)

    def write(self, parts: list[Part], filling: Filling) -> str:
        pieces, properties = list[str](), [self._properties]
        is_right_to_left = languages.is_right_to_left(filling.target_lang)
        for part in parts:
            if isinstance(part, str):
                texts = docx_direction.LATIN_PHRASE.split(part) if is_right_to_left else [part]
                pieces += [self._run(properties[-1], self._text_elements(text)) for text in texts if text]
            elif part in self._run_properties:
                pieces.append(self._run(self._run_properties[part], filling.markup(part)))
            elif not part.name.startswith(_FORMAT):
                pieces.append(filling.markup(part))
            elif part.kind is Kind.OPENING:
                properties.append(part.name.removeprefix(_FORMAT))
            else:
                properties.pop()
        return "".join(pieces)

    def _run(self, properties: str, content: str) -> str:
        name = written_name(self._element, "r")
        return f"<{name}>{properties}{content}</{name}>"

    def _text_elements(self, text: str) -> str:
        names = {character: name for name, character in reversed(_CHARACTERS.items())}
        tag = written_name(self._element, "t")
        return "".join(
            f"<{written_name(self._element, names[piece])}/>"
            if piece in names
            else f'<{tag} xml:space="preserve">{escape_text(piece)}</{tag}>'
            for piece in filter(None, re.split("([\t\n\u2011])", text))
        )

    def _read(self, elements: Sequence[xml.Element]) -> Iterator[_Text | Code]:
        fields, index = _fields(elements), 0
        while index < len(elements):
            element, extent = elements[index], self._file.extents[elements[index]]
            name, last = xml.name_of(element), index
            if field := fields.get(index):
                last, end = field.end, self._file.extents[elements[field.end]].end
                if field.is_link and field.separator is not None:
                    yield Code(Kind.OPENING, extent.start, self._file.extents[elements[field.separator]].end, "field")
                    yield from self._read(elements[field.separator + 1 : last])
                    yield Code(Kind.CLOSING, self._file.extents[elements[last]].start, end, "field")
                else:  # Word computes its text, as of a page number or a cross-reference.
                    yield Code(Kind.WORD, extent.start, end)
            elif name == "r":
                yield from self._read_run(element)
            elif name in _CONTAINERS and (children := [c for c in _children(element) if not _is_properties(c)]):
                yield Code(Kind.OPENING, extent.start, self._file.extents[children[0]].start, name)
                yield from self._read(children)
                yield Code(Kind.CLOSING, self._file.extents[children[-1]].end, extent.end, name)
            else:
                yield Code(Kind.WORD if name in ("fldSimple", "oMath") else Kind.MARK, extent.start, extent.end)
            index = last + 1

    def _read_run(self, run: xml.Element) -> Iterator[_Text | Code]:
        element = run.find("{*}rPr")
        properties = "" if element is None else self._file.markup(element)
        look = b"".join(map(_look_of, () if element is None else _children(element)))
        for child in _children(run):
            name, extent = xml.name_of(child), self._file.extents[child]
            if name == "t" or (name in _CHARACTERS and not child.attrib):  # A break with a type is of a page.
                text = (child.text or "").replace("\n", " ") if name == "t" else _CHARACTERS[name]
                if text:
                    yield _Text(text, look, properties)
            elif name != "rPr":
                code = Code(Kind.PICTURE if name in _PICTURES else Kind.MARK, extent.start, extent.end)
                self._run_properties[code] = properties
                yield code


def _is_properties(element: xml.Element) -> bool:
    return xml.name_of(element).endswith("Pr")


def _look_of(run_property: xml.Element) -> bytes:
    """Returns what a reader sees of a run's property. A hint of which font to take shows nothing."""
    attributes = sorted((name, value) for name, value in run_property.attrib.items() if not name.endswith("}hint"))
    name = xml.name_of(run_property)
    if name in _INVISIBLE_PROPERTIES or (name == "rFonts" and not attributes):
        return b""
    return etree.tostring(run_property) if len(run_property) else repr((name, attributes)).encode()


class _Field(NamedTuple):
    """The runs that end a field's instruction and its text, by their indices."""

    separator: int | None
    end: int
    is_link: bool


def _fields(elements: Sequence[xml.Element]) -> dict[int, _Field]:
    """Returns the fields that begin and end among `elements`, in runs with no text, by the index of their first run."""
    fields: dict[int, _Field] = {}
    opened: list[tuple[int, int | None, str]] = []  # The first run, the separator and the instruction.
    for index, element in enumerate(elements):
        if xml.name_of(element) != "r" or element.find("{*}t") is not None:
            continue
        for child in element.iterchildren("{*}fldChar", "{*}instrText"):
            kind = child.get(etree.QName(child, "fldCharType").text)
            if kind == "begin":
                opened.append((index, None, ""))
            elif opened:
                first, separator, instruction = opened.pop()
                if kind == "end":
                    is_link = instruction.upper().split()[:1] == ["HYPERLINK"] and separator != index
                    fields[first] = _Field(separator, index, is_link)
                else:
                    opened.append((first, index if kind else separator, instruction + (child.text or "")))
    return fields
