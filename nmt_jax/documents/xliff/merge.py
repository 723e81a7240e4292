"""Merges an XLIFF file to fill with the output of an earlier fill, on which a reviewer may have worked since."""

import collections
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from lxml import etree

from nmt_jax.corpora import inline, xliff_tools, xml
from nmt_jax.corpora.xliff_segments import UNITS, segments_of
from nmt_jax.documents.base import MergeReport
from nmt_jax.documents.text_editing import Edit
from nmt_jax.documents.xliff.notes import is_our_note
from nmt_jax.documents.xml_editing import XmlFile
from nmt_jax.errors import UserError

_OBSOLETE = "Obsolete, kept by nmt-jax:"  # Begins a comment that holds a unit or a note which the input no longer has.


class _Unit(NamedTuple):
    """A <trans-unit> or a <unit>, with what is needed to find it in the other file and to compare the two."""

    element: xml.Element
    file: str
    source: Hashable
    translations: list[str]  # The target of each segment that is no gap.
    notes: set[str]

    @property
    def line(self) -> int:
        return int(self.element.sourceline)


def units_of(xml_file: XmlFile) -> list[xml.Element]:
    """Returns the units of a file. A <segment> counts as one only if it is in no <unit>."""
    elements = xml_file.root.iter(*(f"{{*}}{name}" for name in UNITS))
    return [
        element for element in elements if element is not xml_file.root and xml.name_of(element.getparent()) != "unit"
    ]


def merge_files(current: XmlFile, earlier: XmlFile) -> tuple[bytes, MergeReport]:
    """Returns the file that is then to be filled, and what it took from `earlier`."""
    current_units, earlier_units = _read_units(current), _read_units(earlier)
    pairs = _match(current_units, earlier_units)
    matched = {old.element for _, old in pairs}
    unmatched = [old for old in earlier_units if old.element not in matched]
    conflicts = [
        new.line for new, old in pairs if old.translations and not set(new.translations) <= set(old.translations)
    ]
    is_from_tool = any(xliff_tools.tool_of(unit.element) for unit in earlier_units[:1])
    if is_from_tool and not unmatched and len(pairs) == len(current_units):
        content, kept = _update_earlier(current, earlier, pairs)
        return content, MergeReport(kept, 0, conflicts)
    obsolete = [old for old in unmatched if old.translations or old.notes]
    if is_from_tool or (obsolete and not pairs):
        # A tool's units refer to comments, revisions and tags in its header, so they cannot move to another file.
        line = (obsolete or unmatched or earlier_units)[0].line
        raise UserError(
            f"{earlier.name}, line {line}: its units are not those of {current.name}. "
            "To fill its gaps, give it as the input."
        )
    kept_pairs = [(new, old) for new, old in pairs if old.translations or old.notes - new.notes]
    edits = [current.replace(new.element, _transplant(earlier, old.element, new.element)) for new, old in kept_pairs]
    edits += _obsolete_comments(current, earlier, [old.element for old in obsolete])
    if (language := earlier.root.get("trgLang")) and not current.root.get("trgLang"):
        edits.append(current.set_attributes(current.root, {"trgLang": language}))
    return current.to_bytes(edits), MergeReport(_count_changed(current, earlier, kept_pairs), len(obsolete), conflicts)


def _update_earlier(current: XmlFile, earlier: XmlFile, pairs: Sequence[tuple[_Unit, _Unit]]) -> tuple[bytes, int]:
    """Keeps a tool's earlier output whole, with its header. Only its gaps take translations from the input."""
    edits, kept_pairs = [], []
    for new, old in pairs:
        is_gap = all(segment.is_gap for segment in segments_of(old.element)) and not old.notes - new.notes
        if is_gap and new.translations and not _refers_outside(new.element):
            edits.append(earlier.replace(old.element, _transplant(current, new.element, old.element)))
        else:
            kept_pairs.append((new, old))
    return earlier.to_bytes(edits), _count_changed(current, earlier, kept_pairs)


def _refers_outside(unit: xml.Element) -> bool:
    """Whether `unit` refers to comments, revisions or locked content elsewhere in its file."""
    return xliff_tools.has_review_marks(unit) or any(map(xliff_tools.refers_to_locked_content, unit.iter("{*}x")))


def _count_changed(current: XmlFile, earlier: XmlFile, pairs: Iterable[tuple[_Unit, _Unit]]) -> int:
    return sum(current.markup(new.element) != earlier.markup(old.element) for new, old in pairs)


def _read_units(xml_file: XmlFile) -> list[_Unit]:
    units = []
    for element in units_of(xml_file):
        if element.get("id", "").startswith(xliff_tools.TRADOS_LOCKED_UNIT):
            continue
        file = next((file.get("original") or file.get("id", "") for file in element.iterancestors("{*}file")), "")
        # The whole source, since a reviewer may split and join its segments.
        holders = [element, *element.iterchildren("{*}segment", "{*}ignorable")]
        reader = inline.Reader(xliff_tools.tool_of(element))
        source = _fingerprint([part for holder in holders for part in reader.read(holder.find("{*}source"))])
        translations = [
            _fingerprint(segment.target_parts)
            for segment in segments_of(element)
            if not segment.is_gap and segment.target is not None and segment.source_parts
        ]
        all_notes = element.iter("{*}note", "{*}comment", "{*}alt-trans", etree.Comment)
        notes = {_note_text(note) for note in all_notes if not is_our_note(note)}
        units.append(_Unit(element, file, (xml.name_of(element), source), translations, notes - {""}))
    return units


def _fingerprint(parts: Sequence[inline.Part]) -> str:
    """Returns a string that is equal for equal text and codes, whatever their layout and annotations."""
    pieces = []
    for part in parts:
        if isinstance(part, str):
            pieces.append(part)
        elif part.text or part.key:
            pieces.append(part.text or f"\0{part.key}\0")
    return " ".join("".join(pieces).split())


def _note_text(note: xml.Element) -> str:
    return " ".join(("".join(note.itertext()) if xml.name_of(note) else note.text or "").split())


def _match(current: Sequence[_Unit], earlier: Sequence[_Unit]) -> list[tuple[_Unit, _Unit]]:
    """Pairs the units that have the same file, id and source. An id that is a running number may have shifted."""

    def by_id(unit: _Unit) -> Hashable:
        return unit.file, unit.element.get("id"), unit.source

    def by_source(unit: _Unit) -> Hashable:
        if not unit.element.get("id", "").lstrip("tu").isdigit():
            return unit.element
        return unit.file, unit.element.get("resname") or unit.element.get("name"), unit.source

    pairs: list[tuple[_Unit, _Unit]] = []
    keys: tuple[Callable[[_Unit], Hashable], ...] = by_id, by_source
    for key in keys:
        matched = {unit.element for pair in pairs for unit in pair}
        waiting: dict[Hashable, collections.deque[_Unit]] = collections.defaultdict(collections.deque)
        for old in earlier:
            if old.element not in matched:
                waiting[key(old)].append(old)
        for new in current:
            if new.element not in matched and waiting[key(new)]:
                pairs.append((new, waiting[key(new)].popleft()))
    return pairs


def _transplant(xml_file: XmlFile, unit: xml.Element, replaced: xml.Element) -> str:
    """Returns the markup of `unit` for the place of `replaced` in another file, with the id and limits of that."""
    attributes = {
        name: value
        for name, value in replaced.attrib.items()
        if not name.startswith("{") and name not in ("approved", "state", "subState") and unit.get(name) != value
    }
    in_scope = replaced.getparent().nsmap
    for prefix, namespace in unit.nsmap.items():
        if in_scope.get(prefix) != namespace:
            attributes[f"xmlns:{prefix}" if prefix else "xmlns"] = namespace
    return xml_file.copy_of(unit, attributes)


def _obsolete_comments(current: XmlFile, earlier: XmlFile, units: Sequence[xml.Element]) -> list[Edit]:
    """Returns edits that append unused units, and notes on a file or a group, as comments. XLIFF has no other way."""
    current_notes = {_note_text(note) for note in current.root.iter("{*}note")}
    notes = [
        note
        for note in earlier.root.iter("{*}note")
        if next(note.iterancestors("{*}trans-unit", "{*}unit"), None) is None and _note_text(note) not in current_notes
    ]
    current_comments = {comment.text for comment in current.root.iterchildren(etree.Comment)}
    comments = [
        comment.text
        for comment in earlier.root.iterchildren(etree.Comment)
        if comment.text.lstrip().startswith(_OBSOLETE) and comment.text not in current_comments
    ]
    comments += [f" {_OBSOLETE} {earlier.markup(element).replace('--', '&#45;&#45;')} " for element in (*units, *notes)]
    end = current.extents[current.root].content_end
    return [Edit(end, end, f"<!--{comment}-->{current.line_end}") for comment in comments]
