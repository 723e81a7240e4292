"""The segments of an XLIFF 1.2 or 2 unit, and whether each is a pair to learn from or a gap to fill."""

import dataclasses
import re

from nmt_jax.corpora import inline, xliff_tools, xml
from nmt_jax.corpora.xliff_tools import Progress, Status, Tool
from nmt_jax.errors import UserError

UNITS = ("trans-unit", "unit", "segment")  # A <segment> counts as a unit only where it is in none.
NEEDS_REVIEW = "nmt-jax:needs-review"  # The subState of our drafts. XLIFF 2 has no state for them.
_UNSTARTED_STATES = ("new", "initial")  # Editors often leave these as they are, so other text is a translation.
_REVIEWED_STATES = ("signed-off", "reviewed", "final")
_DRAFT_MARK = re.compile(r"needs-|rejected|leveraged-mt|mt-suggestion")
_LINE_WRAP = re.compile(r"(?<=\S)[ \t]*+\n[ \t]++(?=\S)")


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Segment:
    """One source and its target, as elements and as parsed content, with the status that a CAT tool gave them."""

    parent: xml.Element  # The <trans-unit> or the <segment>.
    source: xml.Element | None  # A <source>, or a <mrk mtype="seg"> of the <seg-source>.
    target: xml.Element | None
    source_parts: list[inline.Part]
    target_parts: list[inline.Part]
    tool: Tool | None
    status: Status
    is_translatable: bool
    trados_definition: xml.Element | None = None

    @property
    def line(self) -> int:
        return int(self.parent.sourceline)

    @property
    def fault(self) -> str:
        """Why it is no pair to learn from, as a key of `tally.REASONS`, or "" if it is one."""
        if not self.is_translatable:
            return "not_translatable"
        progress, whole_target = self.status.progress, self.parent.find("{*}target")
        attributes = {} if whole_target is None else whole_target.attrib
        if attributes.get("equiv-trans") == "no":
            return "not_equivalent"
        state = attributes.get("state") or self.parent.get("state", "")
        source, target = inline.plain_text(self.source_parts).strip(), inline.plain_text(self.target_parts).strip()
        is_empty = not target and bool(source or all(isinstance(part, str) for part in self.target_parts))
        is_unstarted = (
            progress is Progress.NOT_STARTED if progress else state in (*_UNSTARTED_STATES, "needs-translation")
        )
        if is_empty or (target == source and (is_unstarted or self.status.is_locked)):
            return "not_translatable" if self.status.is_locked else "untranslated"
        if progress:
            return "" if progress is Progress.CONFIRMED else "fuzzy"
        qualifier = attributes.get("state-qualifier") or self.parent.get("subState", "")
        return "fuzzy" if self._is_draft(state, qualifier) else ""

    def _is_draft(self, state: str, qualifier: str) -> bool:
        if _DRAFT_MARK.search(state):
            return True
        if state in _REVIEWED_STATES or self.parent.get("approved") == "yes":
            return False
        return bool(_DRAFT_MARK.search(qualifier)) or (qualifier == "fuzzy-match" and state != "translated")

    @property
    def is_gap(self) -> bool:
        """Whether it lacks a translation that no person has chosen to leave out, by confirming or deleting it."""
        if self.fault != "untranslated" or self.status.progress is Progress.CONFIRMED:
            return False
        if self.target is not None and xliff_tools.has_review_marks(self.target):
            return False
        return any(isinstance(part, inline.Code) or part.strip() for part in self.source_parts)

    @property
    def preserves_space(self) -> bool:
        if self.tool:  # Trados does not say so, but none of the tools wraps a line.
            return True
        sides = (side for side in (self.source, self.target, self.parent.find("{*}source")) if side is not None)
        return any(inherited(side, xml.SPACE) == "preserve" for side in sides)

    def unwrap(self, text: str) -> str:
        """Takes out the line breaks that only lay the file out."""
        return _LINE_WRAP.sub(" ", text) if "\n" in text and not self.preserves_space else text


def segments_of(unit: xml.Element) -> list[Segment]:
    return _segments_v1(unit) if xml.name_of(unit) == "trans-unit" else _segments_v2(unit)


def _segments_v1(unit: xml.Element) -> list[Segment]:
    """Returns the segments of an XLIFF 1.2 unit. An unsegmented target makes one, however the source is segmented."""
    tool, target = xliff_tools.tool_of(unit), unit.find("{*}target")
    source_marks, target_marks = segment_marks(unit.find("{*}seg-source")), segment_marks(target)
    if source_marks and (target_marks or not inline.plain_text(inline.Reader().read(target)).strip()):
        definitions = xliff_tools.trados_definitions(unit)
        sides = [(source, target_marks.get(mid), definitions.get(mid)) for mid, source in source_marks.items()]
    else:
        sides = [(unit.find("{*}source"), target, None)]
    segments = []
    for source, target, definition in sides:
        status = xliff_tools.status_of(tool, unit, definition)
        source_parts, target_parts = (inline.Reader(tool).read(side) for side in (source, target))
        is_translatable = (
            (status.is_locked or inherited(unit, "translate") != "no")  # memoQ writes both for a lock.
            and unit.get("restype") != "x-gettext-domain-header"
            and not (tool is Tool.TRADOS and not source_marks and not _has_text(source_parts))  # It is only structure.
        )
        segments.append(
            Segment(unit, source, target, source_parts, target_parts, tool, status, is_translatable, definition)
        )
    return segments


def _segments_v2(unit: xml.Element) -> list[Segment]:
    """Returns the segments of an XLIFF 2 unit. An annotation with translate="yes" overrides an inherited "no"."""
    translate = inherited(unit, "translate") != "no"
    source_reader, target_reader = inline.Reader(translate=translate), inline.Reader(translate=translate)
    segments = []
    for element in [unit] if xml.name_of(unit) == "segment" else unit.iterchildren("{*}segment", "{*}ignorable"):
        source, target = element.find("{*}source"), element.find("{*}target")
        source_parts, target_parts = source_reader.read(source), target_reader.read(target)
        if xml.name_of(element) == "segment":
            is_translatable = translate or _has_text(source_parts)
            segments.append(
                Segment(element, source, target, source_parts, target_parts, None, Status(), is_translatable)
            )
        elif target is None:  # The source of an <ignorable> then serves for both sides.
            target_reader.read(source)
    return segments


def _has_text(parts: list[inline.Part]) -> bool:
    return any(isinstance(part, str) and part.strip() for part in parts)


def segment_marks(side: xml.Element | None) -> dict[str, xml.Element]:
    """The <mrk mtype="seg"> of a <seg-source> or a <target>, by `mid`, or by position if they have none."""
    marks = [] if side is None else [mark for mark in side.iter("{*}mrk") if mark.get("mtype") == "seg"]
    by_id = {mark.get("mid"): mark for mark in marks}
    return by_id if len(by_id) == len(marks) else {f"#{index}": mark for index, mark in enumerate(marks)}


def context_of(unit: xml.Element) -> str:
    """Returns what tells a unit from others with the same source: its name, or else its id."""
    return unit.get("resname") or unit.get("name") or unit.get("id", "")


def languages_of(unit: xml.Element) -> tuple[str, str]:
    """Returns a unit's languages: its file's, or else those of its <source> and <target>. One not stated is ""."""
    source = inherited(unit, "source-language", "srcLang") or _language_of_side(unit, "source")
    target = inherited(unit, "target-language", "trgLang") or _language_of_side(unit, "target")
    return source.strip(), target.strip()


def _language_of_side(unit: xml.Element, side: str) -> str:
    element = next(unit.iter(f"{{*}}{side}"), None)
    return "" if element is None else str(element.get(xml.LANG, ""))


def inherited(element: xml.Element, *attributes: str) -> str:
    """The value of any of the attributes on the element, or else on its nearest ancestor that has one."""
    while element is not None:
        for attribute in attributes:
            if value := element.get(attribute):
                return str(value)
        element = element.getparent()
    return ""


def no_units_error(name: str) -> UserError:
    return UserError(f"{name} has no <trans-unit> or <segment>. Check that it is XLIFF with some units.")
