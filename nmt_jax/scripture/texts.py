"""The `text` format: a row on each line, which a reference and a tab may lead."""

import logging
import re
from collections.abc import Sequence

from nmt_jax.corpora.verses.passages import Passage, Place
from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.scripture.job import File

log = logging.getLogger(__name__)

_REFERENCE_ALONE = re.compile(r"(?:\S+ )?\S*\d\S*\t\s*")
_FLAGS = re.compile(r"\t(?:(?:ss|ir|rs),?)+\s*$")  # Serval's third column, which says where sentences begin.


class Texts:
    """Gives the rows of one corpus their places. A text stands for a book, and its references for verses."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self._places: dict[tuple[str, str], Place] = {}
        self._references: dict[Place, str] = {}
        self._first: dict[str, tuple[str, bool, int]] = {}

    def reference(self, place: Place) -> str:
        return self._references[place]

    def read(self, given: Sequence[File]) -> list[Passage]:
        return [passage for file in given for passage in self._read(file)]

    def _read(self, file: File) -> list[Passage]:
        lines = list(reading.read_lines(file.location))
        full = {number: line for number, line in enumerate(lines, 1) if line.strip()}
        plain = [number for number, line in full.items() if "\t" not in line.rstrip("\t") and len(line.split()) > 1]
        tabbed = [line for line in full.values() if "\t" in line.strip() or _REFERENCE_ALONE.fullmatch(line)]
        is_keyed = 2 * len(tabbed) >= max(1, len(full))
        if is_keyed and plain:
            log.warning(
                "%s: %d line(s) have no reference and tab, first line %d. Each is known by its number.",
                *(file.location, len(plain), plain[0]),
            )
        self._compare(file, is_keyed, len(lines))
        found: dict[Place, Passage] = {}
        unkeyed = set(plain)
        for number, line in full.items() if is_keyed else enumerate(lines, 1):
            reference, _, text = line.partition("\t") if is_keyed and number not in unkeyed else ("", "", line)
            place = self._place(file.text_id, reference.strip() or str(number))
            if place in found:
                raise UserError(
                    f"{file.location}, line {number}: the reference {self.reference(place)} is that of line "
                    f"{found[place].line} too. Give each row its own."
                )
            found[place] = Passage((place,), _FLAGS.sub("", text).strip(), file.location, number, number)
        return list(found.values())

    def _compare(self, file: File, is_keyed: bool, count: int) -> None:
        first, was_keyed, was_count = self._first.setdefault(file.text_id, (file.location, is_keyed, count))
        if count and is_keyed != was_keyed:
            log.warning("Only one of %s and %s has references, so their rows may not be paired.", first, file.location)
        elif count and not is_keyed and count != was_count:
            log.warning(
                "%s has %d lines and %s has %d. They are paired from the top: check that none is missing between.",
                *(first, was_count, file.location, count),
            )

    def _place(self, text_id: str, reference: str) -> Place:
        if (text_id, reference) not in self._places:
            self.ids += [text_id] * (text_id not in self.ids)
            place = self._places[text_id, reference] = Place(self.ids.index(text_id), 1, len(self._places))
            self._references[place] = f"{text_id}:{reference}"
        return self._places[text_id, reference]


def grouped(given: Sequence[File]) -> list[list[File]]:
    """The files of each source. One ends where a `textId` comes again."""
    groups: list[list[File]] = []
    for file in given:
        if not groups or file.format != "text" or any(file.text_id == other.text_id for other in groups[-1]):
            groups.append([])
        groups[-1].append(file)
    return groups
