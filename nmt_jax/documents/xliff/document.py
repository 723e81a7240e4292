"""Fills the gaps of an XLIFF file, and marks what it fills as a draft in the way of the tool that wrote the file."""

import dataclasses
import itertools
import logging
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence

from nmt_jax.corpora import xliff, xliff_segments, xliff_tools, xml
from nmt_jax.corpora.xliff_segments import (
    NEEDS_REVIEW,
    context_of,
    languages_of,
    no_units_error,
    segment_marks,
    segments_of,
)
from nmt_jax.corpora.xliff_tools import TRADOS_LOCKED_UNIT, Tool
from nmt_jax.documents import review
from nmt_jax.documents.base import BilingualDocument, Filled, MergeReport, Segment
from nmt_jax.documents.tags import TAGS_REORDERED
from nmt_jax.documents.text_editing import Edit
from nmt_jax.documents.xliff import notes
from nmt_jax.documents.xliff.inline_codes import TaggedSource
from nmt_jax.documents.xliff.merge import merge_files, units_of
from nmt_jax.documents.xml_editing import XmlFile, format_attributes, written_name
from nmt_jax.errors import UserError
from nmt_jax.inference.request import Translation
from nmt_jax.records import Direction, Issue
from nmt_jax.text import languages

log = logging.getLogger(__name__)

_LOCKED_CONTENT = re.compile(rf"""(<[^<>]*\sxid=["'])({TRADOS_LOCKED_UNIT}[^"']*)""")

XliffSegment = xliff_segments.Segment  # Any segment of a unit. Those that are gaps become the document's segments.


class XliffDocument(BilingualDocument):
    """An XLIFF 1.2 or 2 file. XML states its own encoding, so `encoding` is not used."""

    def __init__(self, name: str, content: bytes, encoding: str = "utf-8") -> None:
        self._load(XmlFile(name, content))

    def _load(self, file: XmlFile) -> None:
        """Makes `file` the one to fill, and finds its languages and its segments."""
        self._file = file
        self._units = {unit: segments_of(unit) for unit in units_of(file)}
        if not any(self._units.values()):
            raise no_units_error(file.name)
        self._gaps = {
            segment: TaggedSource(segment)
            for segments in self._units.values()
            for segment in segments
            if segment.is_gap
        }
        self.segments = [Segment(source.text, gap.line, *_context_and_note(gap)) for gap, source in self._gaps.items()]
        self.direction = self._direction()

    def _direction(self) -> Direction:
        """Returns the languages of the units to fill. Raises UserError if they are not all for the same."""
        units = [segment.parent for segment in self._gaps] or itertools.islice(self._units, 1)
        pairs = dict.fromkeys(map(languages_of, units))
        sides = [list(dict.fromkeys(filter(None, codes))) for codes in zip(*pairs, strict=True)]
        for codes in sides:
            if not xliff.is_one_language(codes):
                raise UserError(f"{self._file.name} is for both {' and '.join(codes)}. Give a file for each language.")
        return Direction(*(codes[0] if codes else "" for codes in sides))

    def merge(self, earlier: "XliffDocument") -> MergeReport:
        content, report = merge_files(self._file, earlier._file)
        self._load(XmlFile(self._file.name, content, quiet=True))
        return report

    def fill(self, translations: Sequence[Translation], target_lang: str) -> Filled:
        file, root = self._file, self._file.root
        contents: dict[XliffSegment, str] = {}  # The markup of each gap's target.
        gap_notes: dict[XliffSegment, list[str]] = {}
        issues: dict[int, Issue] = {}
        for index, ((gap, source), translation) in enumerate(zip(self._gaps.items(), translations, strict=True)):
            if not source.keeps_codes(translation.text):
                issues[index] = TAGS_REORDERED
                translation = dataclasses.replace(translation, issues=(*translation.issues, TAGS_REORDERED))
            gap_notes[gap] = review.notes(translation)
            contents[gap] = source.markup(translation.text, file)
        self._warn_of_unsegmented_units()
        edits = [edit for unit in self._units for edit in self._fill_unit(unit, contents)]
        for unit, segments in self._units.items():
            by_number = {number: gap_notes[gap] for number, gap in enumerate(segments, 1) if gap in gap_notes}
            edits += notes.set_notes(file, unit, by_number, is_segmented=len(segments) > 1)
        if edits and root.get("srcLang") and not root.get("trgLang") and target_lang:  # XLIFF 2 requires it then.
            edits.append(file.set_attributes(root, {"trgLang": languages.standardize(target_lang)}))
        return Filled(file.to_bytes(_copy_locked_content(file, edits)), issues)

    def _warn_of_unsegmented_units(self) -> None:
        lines = [gap.line for gap in self._gaps if gap.tool is Tool.TRADOS and xml.name_of(gap.source) != "mrk"]
        if lines:
            log.warning(
                "%s: %d unit(s), the first on line %d, have no segments, so Trados Studio may not show their "
                "translations. Open and save the file in Studio before you fill it.",
                self._file.name,
                len(lines),
                lines[0],
            )

    def _fill_unit(self, unit: xml.Element, contents: Mapping[XliffSegment, str]) -> Iterator[Edit]:
        """Yields the edits that give each gap of `unit` its markup from `contents`, and mark it as a draft."""
        gaps = [segment for segment in self._units[unit] if segment in contents]
        if not gaps:
            return
        yield from self._draft_marks(gaps)
        if xml.name_of(gaps[0].source) == "mrk":
            yield from self._fill_segmented_target(unit, contents)
            return
        for segment in gaps:
            yield self._set_target(segment.parent, contents[segment], _target_attributes(segment))
        # The source of an <ignorable> serves as its target, but a code that starts in a target must end in one.
        for ignorable in unit.iterchildren("{*}ignorable"):
            source = ignorable.find("{*}source")
            if source is not None and len(source) and ignorable.find("{*}target") is None:
                yield self._set_target(ignorable, self._file.content(source), _space_attribute(source))

    def _draft_marks(self, gaps: Sequence[XliffSegment]) -> Iterator[Edit]:
        """Returns the edits that mark `gaps` as drafts, but for the `state` of XLIFF 1.2, which is on the <target>."""
        changes: dict[xml.Element, dict[str, str]] = {}
        for gap in gaps:
            if xml.name_of(gap.parent) == "segment":
                changes[gap.parent] = {"state": "translated", "subState": NEEDS_REVIEW}
            elif gap.parent.get("approved") == "yes":
                changes[gap.parent] = {"approved": "no"}
            for element, attributes in xliff_tools.draft_attributes(gap.tool, gap.parent, gap.trados_definition):
                changes.setdefault(element, {}).update(attributes)
        return itertools.starmap(self._file.set_attributes, changes.items())

    def _fill_segmented_target(self, unit: xml.Element, contents: Mapping[XliffSegment, str]) -> Iterator[Edit]:
        """Yields the edits for a unit with a <seg-source>, whose <target> has a <mrk> for each segment."""
        file, segments, target = self._file, self._units[unit], unit.find("{*}target")
        attributes = _target_attributes(segments[0])
        if not segment_marks(target):  # It takes the layout of the <seg-source>, in which a locked segment stays empty.
            marks = (file.set_content(segment.source, contents.get(segment, "")) for segment in segments)
            yield self._set_target(unit, file.content(unit.find("{*}seg-source"), marks), attributes)
            return
        yield file.set_attributes(target, attributes)
        previous = None  # The child of the <target> that holds the last segment so far.
        for segment in segments:
            if segment.target is not None:
                previous = next(
                    element
                    for element in (segment.target, *segment.target.iterancestors())
                    if element.getparent() is target
                )
                if segment in contents:
                    yield file.set_content(segment.target, contents[segment])
            elif segment in contents:
                mark = file.set_content(segment.source, contents[segment]).markup
                start = file.extents[target].content_start
                if previous is None:
                    yield Edit(start, start, f"{mark} ")
                else:
                    yield file.insert_after(previous, f" {mark}")

    def _set_target(self, parent: xml.Element, content: str, attributes: Mapping[str, str]) -> Edit:
        """Returns the edit that fills the <target> of `parent`, or adds one after its source."""
        file, target = self._file, parent.find("{*}target")
        if target is not None:
            return file.set_content(target, content, attributes)
        sources, name = list(parent.iterchildren("{*}source", "{*}seg-source")), written_name(parent, "target")
        markup = f"<{name}{format_attributes(attributes)}>{content}</{name}>"
        return file.insert_after(sources[-1], file.indentation(sources[-1]) + markup)


def _context_and_note(segment: XliffSegment) -> tuple[str, str]:
    """Returns the name of a segment's unit, or else its id, and the text of the unit's notes."""
    unit = next(segment.parent.iterancestors("{*}unit"), segment.parent)
    texts = ("".join(note.itertext()).strip() for note in notes.notes_of(unit) if not notes.is_our_note(note))
    return context_of(unit), "\n".join(texts)


def _target_attributes(segment: XliffSegment) -> dict[str, str]:
    """Returns the attributes of a new <target>. memoQ and Phrase get no `state`, as they would never clear it."""
    attributes = _space_attribute(segment.parent.find("{*}source"))
    if xml.name_of(segment.parent) == "trans-unit" and segment.tool not in (Tool.MEMOQ, Tool.PHRASE):
        attributes["state"] = "needs-review-translation"
    return attributes


def _space_attribute(source: xml.Element | None) -> dict[str, str]:
    """Returns the attribute that makes a target keep its white space, if its source does."""
    return {"xml:space": "preserve"} if source is not None and source.get(xml.SPACE) == "preserve" else {}


def _copy_locked_content(file: XmlFile, edits: Sequence[Edit]) -> list[Edit]:
    """Returns `edits`, changed to refer to copies of the units of locked content, and the edits that add the copies.

    Trados keeps a locked stretch of a segment in a unit of its own, which the source and the target do not share.
    """
    units = {unit.get("id"): unit for unit in file.root.iter("{*}trans-unit")}
    copies: dict[str, Edit] = {}

    def refer_to_copy(match: re.Match[str]) -> str:
        if (unit := units.get(match[2])) is None:
            return match[0]
        copy_id = f"{TRADOS_LOCKED_UNIT}{uuid.uuid5(uuid.NAMESPACE_OID, match[2])}"
        if copy_id not in units:
            markup = file.indentation(unit) + file.copy_of(unit, {"id": copy_id})
            copies[copy_id] = file.insert_after(unit, markup)
        return match[1] + copy_id

    edits = [edit._replace(markup=_LOCKED_CONTENT.sub(refer_to_copy, edit.markup)) for edit in edits]
    return [*edits, *copies.values()]
