"""The base of the formats in which a translation replaces its source, such as HTML.

A format finds its slots, each of which is a segment and the way to write its translation. A slot may lie inside a code
of another, as an image's `alt` does in a paragraph. One whose translation is its source is left as it is written.
"""

import bisect
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from nmt_jax.documents.base import Document, Filled, Segment
from nmt_jax.documents.tags import PAIR_EMPTIED, TAGS_REORDERED, Code, Part, TaggedText
from nmt_jax.documents.text_editing import Edit, EditableFile
from nmt_jax.inference.request import Translation
from nmt_jax.records import Issue

_DOES_NOT_FIT = Issue("markup", "left untranslated, as its translation would break the markup.")


class DoesNotFitError(Exception):
    """A translation cannot be written without changing the structure of the file, so its source stays."""


class Filling:
    """What a slot needs to write its translation."""

    def __init__(self, file: EditableFile, target_lang: str) -> None:
        self.target_lang = target_lang
        self.issue: Issue | None = None  # Of the slot that is being written.
        self._file = file
        self._edits: list[Edit] = []  # From the end of the file to its start, which is how slots are written.

    def parts(self, source: TaggedText, translation: str) -> list[Part]:
        """Returns the text and codes of a translation, and notes an issue if it did not keep its tags."""
        parts, is_kept = source.parts_of(translation)
        if not is_kept:
            self.issue = TAGS_REORDERED
        elif source.has_emptied_pair(translation):
            self.issue = PAIR_EMPTIED
        return parts

    def markup(self, code: Code) -> str:
        """Returns a code as it is written, with the translations of the slots inside it."""
        first, last = (bisect.bisect_right(self._edits, -offset, key=_position) for offset in (code.end, code.start))
        return self._file.apply(code.start, code.end, _outermost(self._edits[first:last]))

    def join(self, parts: Iterable[Part], escape: Callable[[str], str]) -> str:
        return "".join(escape(part) if isinstance(part, str) else self.markup(part) for part in parts)

    def add(self, edits: Iterable[Edit]) -> None:
        for edit in edits:
            bisect.insort(self._edits, edit, key=_position)

    def edits(self) -> list[Edit]:
        return _outermost(self._edits)


class Slot(NamedTuple):
    """A segment of a file. `write` returns the edits for a translation, or raises DoesNotFitError."""

    start: int
    segment: Segment
    write: Callable[[str, Filling], Sequence[Edit]]


def text_slot(
    start: int, end: int, source: TaggedText, place: Segment, write: Callable[[list[Part], Filling], str]
) -> list[Slot]:
    """Returns the slot for a range of a file, or none if it has no words.

    `place` is the segment but for its text. `write` returns the range's markup, given the parts of a translation.
    """

    def edits(translation: str, filling: Filling) -> list[Edit]:
        return [Edit(start, end, write(filling.parts(source, translation), filling))]

    return [Slot(start, place._replace(text=source.text), edits)] if source.has_words else []


class FilledSlots(NamedTuple):
    edits: list[Edit]
    issues: dict[int, Issue]  # By the index of the slot.
    skipped: frozenset[int]


def fill_slots(
    file: EditableFile, slots: Sequence[Slot], translations: Sequence[Translation], target_lang: str
) -> FilledSlots:
    """Writes the slots of a file, which are in its order. Going backwards, each meets those inside it written."""
    filling, issues = Filling(file, target_lang), {}
    for index, (slot, translation) in reversed(list(enumerate(zip(slots, translations, strict=True)))):
        if translation.text == slot.segment.text:
            continue
        filling.issue = None
        try:
            filling.add(slot.write(translation.text, filling))
        except DoesNotFitError:
            filling.issue = _DOES_NOT_FIT
        if filling.issue:
            issues[index] = filling.issue
    skipped = frozenset(index for index, issue in issues.items() if issue == _DOES_NOT_FIT)
    return FilledSlots(filling.edits(), dict(sorted(issues.items())), skipped)


class SlotDocument(Document):
    """A document of one file. A subclass parses it, and calls `_set_slots`."""

    def _set_slots(self, file: EditableFile, slots: Iterable[Slot]) -> None:
        self._file, self._slots = file, sorted(slots, key=lambda slot: slot.start)
        self.segments = [slot.segment for slot in self._slots]

    def fill(self, translations: Sequence[Translation], target_lang: str) -> Filled:
        edits, issues, skipped = fill_slots(self._file, self._slots, translations, target_lang)
        if edits and target_lang:
            edits += self._language_edits(target_lang)
        return Filled(self._file.to_bytes(edits), issues, skipped)

    def _language_edits(self, target_lang: str) -> Iterable[Edit]:
        """Returns the edits, outside all slots, by which a translated file states its new language."""
        return ()


def _position(edit: Edit) -> int:
    return -edit.start


def _outermost(edits: Iterable[Edit]) -> list[Edit]:
    """Returns edits in order, without those that lie in another, whose markup has them already."""
    outermost: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end > edit.start, -edit.end)):
        if not outermost or edit.start >= outermost[-1].end:
            outermost.append(edit)
    return outermost
