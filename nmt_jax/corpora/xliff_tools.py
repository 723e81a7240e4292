"""What Trados Studio, memoQ and Phrase add to XLIFF 1.2: statuses, locks, tracked changes and comments."""

import enum
from collections.abc import Iterator
from typing import NamedTuple

from nmt_jax.corpora.xml import Element


class Tool(enum.Enum):
    """A CAT tool, whose value is the namespace of its extensions."""

    TRADOS = "http://sdl.com/FileTypes/SdlXliff/1.0"
    MEMOQ = "MQXliff"
    PHRASE = "http://www.memsource.com/mxlf/2.0"

    def attribute(self, name: str) -> str:
        return f"{{{self.value}}}{name}"


class Progress(enum.Enum):
    """How far a segment's translation has come, in terms common to the tools."""

    NOT_STARTED = enum.auto()  # A target that copies the source is no translation, and any other is a draft.
    DRAFT = enum.auto()  # Unconfirmed, pre-translated or rejected.
    CONFIRMED = enum.auto()


class Status(NamedTuple):
    """What a tool says of a segment."""

    progress: Progress | None = None
    is_locked: bool = False


TRADOS_DRAFTS = ("Draft", "RejectedTranslation", "RejectedSignOff")
TRADOS_LOCKED_UNIT = "lockTU_"  # Begins the id of a unit that holds a locked stretch of another unit's text.
_TRADOS_CONFIRMED = ("Translated", "ApprovedTranslation", "ApprovedSignOff")
_TRADOS_DELETIONS = ("x-sdl-deleted", "x-sdl-feedback-deleted")
_MEMOQ_CONFIRMED = ("ManuallyConfirmed", "Reviewer1Confirmed", "Reviewer2Confirmed", "Proofread")
_MEMOQ_STATUS, _PHRASE_CONFIRMED = Tool.MEMOQ.attribute("status"), Tool.PHRASE.attribute("confirmed")
_PHRASE_ORIGIN = Tool.PHRASE.attribute("trans-origin")
_TOOLS = {tool.value: tool for tool in Tool}


def tool_of(unit: Element) -> Tool | None:
    """The tool whose namespace is declared. The file's suffix does not tell, since memoQ also writes .xlf."""
    return next((_TOOLS[namespace] for namespace in unit.nsmap.values() if namespace in _TOOLS), None)


def trados_definitions(unit: Element) -> dict[str, Element]:
    """The <sdl:seg> with the status of each segment, by `mid`. That of a split segment has `_x0020_` for a space."""
    definitions = unit.iterfind("{*}seg-defs/{*}seg")
    return {
        spelling: definition
        for definition in definitions
        for spelling in (definition.get("id", ""), definition.get("id", "").replace(" ", "_x0020_"))
    }


def status_of(tool: Tool | None, unit: Element, trados_definition: Element | None) -> Status:
    if trados_definition is not None:
        return Status(_trados_progress(trados_definition), trados_definition.get("locked") in ("true", "1"))
    if tool is Tool.MEMOQ:
        return Status(_memoq_progress(unit), unit.get(tool.attribute("locked")) in ("locked", "true"))
    if tool is Tool.PHRASE:
        return Status(_phrase_progress(unit), unit.get(tool.attribute("locked")) in ("true", "1"))
    return Status()


def _trados_progress(definition: Element) -> Progress:
    level = definition.get("conf")
    if level in _TRADOS_CONFIRMED:
        return Progress.CONFIRMED
    is_copied_source = level == "Draft" and definition.get("origin") == "source"
    return Progress.DRAFT if level in TRADOS_DRAFTS and not is_copied_source else Progress.NOT_STARTED


def _memoq_progress(unit: Element) -> Progress | None:
    if not (status := unit.get(_MEMOQ_STATUS)):
        return None
    if status in _MEMOQ_CONFIRMED:
        return Progress.CONFIRMED
    return Progress.NOT_STARTED if status == "NotStarted" else Progress.DRAFT


def _phrase_progress(unit: Element) -> Progress | None:
    """Reads Phrase's `m:confirmed`: the workflow step at which the segment was confirmed, or 0."""
    if not (step := unit.get(_PHRASE_CONFIRMED)):
        return None
    if step not in ("0", "false"):
        return Progress.CONFIRMED
    is_edited = unit.get(Tool.PHRASE.attribute("level-edited")) == "true"
    return Progress.DRAFT if is_edited or unit.get(_PHRASE_ORIGIN, "null") != "null" else Progress.NOT_STARTED


def draft_attributes(
    tool: Tool | None, unit: Element, trados_definition: Element | None
) -> Iterator[tuple[Element, dict[str, str]]]:
    """The attributes, with their element, that make the tool show a segment as unconfirmed machine translation."""
    if trados_definition is not None:
        yield trados_definition, {"conf": "Draft", "origin": "mt"}
    if tool is Tool.MEMOQ:
        yield unit, {_MEMOQ_STATUS: "MachineTranslated"}
    if tool is Tool.PHRASE:
        yield unit, {_PHRASE_CONFIRMED: "0", _PHRASE_ORIGIN: "mt"}


def is_editing_mark(mark: Element) -> bool:
    """Whether a <mrk> is a tracked change, a comment or a bookmark of Trados or memoQ."""
    return bool(mark.get("mtype", "").startswith(("x-sdl-", "x-mq-")))


def is_deletion(mark: Element) -> bool:
    return mark.get("mtype") in _TRADOS_DELETIONS or mark.get(Tool.MEMOQ.attribute("tctype")) == "del"


def has_review_marks(target: Element) -> bool:
    """Whether a person has left a tracked change or a comment in it."""
    return any(is_editing_mark(mark) and mark.get("mtype") != "x-sdl-location" for mark in target.iter("{*}mrk"))


def is_ghost_tag(element: Element, half: str) -> bool:
    """Whether the "start" or the "end" of a <g> is there only to keep the XML well-formed."""
    return bool(element.get(Tool.TRADOS.attribute(half)) == "false")


def refers_to_locked_content(element: Element) -> bool:
    return bool(element.get("xid", "").startswith(TRADOS_LOCKED_UNIT))
