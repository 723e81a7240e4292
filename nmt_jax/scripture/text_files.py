"""Reads a job's `text` format: a row on each line, which may begin with a reference and a tab."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from machine.scripture import VerseRef, Versification

from nmt_jax.corpora.verses.ebible import Extract
from nmt_jax.corpora.verses.passages import Passage, Place
from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.scripture.job import CorpusFile

log = logging.getLogger(__name__)

_REFERENCE_ALONE = re.compile(r"(?:\S+ )?\S*\d\S*\t\s*")
_FLAGS_COLUMN = re.compile(r"\t(?:(?:ss|ir|rs),?)+\s*$")  # Serval's third column, which says where sentences begin.


class _Layout(NamedTuple):
    location: str
    has_references: bool
    line_count: int


class TextFileReader:
    """Reads the text files of one corpus as passages. A text stands for a book, and its references for verses."""

    def __init__(self) -> None:
        self._text_ids: list[str] = []
        self._places: dict[tuple[str, str], Place] = {}
        self._references: dict[Place, str] = {}
        self._first_layouts: dict[str, _Layout] = {}  # That of the first file of each text.

    def text_id(self, place: Place) -> str:
        return self._text_ids[place.book]

    def reference(self, place: Place) -> str:
        return self._references[place]

    def read(self, files: Sequence[CorpusFile]) -> list[Passage]:
        return [passage for file in files for passage in self._read_file(file)]

    def _read_file(self, file: CorpusFile) -> list[Passage]:
        lines = dict(enumerate(reading.read_lines(file.location), 1))
        filled = {number: line for number, line in lines.items() if line.strip()}
        with_reference = sum("\t" in line.strip() or bool(_REFERENCE_ALONE.fullmatch(line)) for line in filled.values())
        has_references = 2 * with_reference >= max(1, len(filled))
        bare = {number for number, line in filled.items() if "\t" not in line.rstrip("\t") and len(line.split()) > 1}
        if has_references and bare:
            log.warning(
                "%s: %d line(s) have no reference and tab, first line %d. Each is known by its number.",
                file.location,
                len(bare),
                min(bare),
            )
        self._check_layout(file.text_id, _Layout(file.location, has_references, len(lines)))

        passages: dict[Place, Passage] = {}
        for number, line in (filled if has_references else lines).items():
            reference, text = "", line
            if has_references and number not in bare:
                reference, _, text = line.partition("\t")
            place = self._place(file.text_id, reference.strip() or str(number))
            if place in passages:
                raise UserError(
                    f"{file.location}, line {number}: the reference {self.reference(place)} is that of line "
                    f"{passages[place].line} too. Give each row its own."
                )
            passages[place] = Passage((place,), _FLAGS_COLUMN.sub("", text).strip(), file.location, number, number)
        return list(passages.values())

    def _check_layout(self, text_id: str, layout: _Layout) -> None:
        """Warns if the rows of a file may not pair with those of the first file of the same text."""
        first = self._first_layouts.setdefault(text_id, layout)
        if not layout.line_count:
            return
        if layout.has_references != first.has_references:
            log.warning(
                "Only one of %s and %s has references, so their rows may not be paired.",
                first.location,
                layout.location,
            )
        elif not layout.has_references and layout.line_count != first.line_count:
            log.warning(
                "%s has %d lines and %s has %d. They are paired from the top: check that none is missing between.",
                first.location,
                first.line_count,
                layout.location,
                layout.line_count,
            )

    def _place(self, text_id: str, reference: str) -> Place:
        if (text_id, reference) not in self._places:
            if text_id not in self._text_ids:
                self._text_ids.append(text_id)
            place = Place(book=self._text_ids.index(text_id), chapter=1, verse=len(self._places))
            self._places[text_id, reference] = place
            self._references[place] = f"{text_id}:{reference}"
        return self._places[text_id, reference]


class VerseTable(Extract):
    """Text files as scripture. Each row begins with a verse: `MAT 1:1`, or `1:1` if the text's id is a book."""

    def __init__(self, files: Sequence[CorpusFile], versification: Versification) -> None:
        self.name, self.title, self.versification = files[0].location, files[0].text_id, versification
        self._books: dict[int, list[Passage]] = {}
        reader = TextFileReader()
        for row in reader.read(files):
            text_id = reader.text_id(row.places[0])
            label = reader.reference(row.places[0]).removeprefix(f"{text_id}:")
            words = (label if " " in label else f"{text_id} {label}").upper().split()
            verse = VerseRef.try_from_string(" ".join(words))
            if verse is None or verse.verse_num < 0 or verse.book_num < 1:
                raise UserError(
                    f"{row.file}, line {row.line}: this text is paired with scripture, so each row needs its verse. "
                    "Begin each with one such as MAT 1:1 and a tab, or give text files on both sides."
                )
            passages = self._books.setdefault(verse.book_num, [])
            places = tuple(dict.fromkeys(map(Place.of, verse.all_verses())))
            passages.append(dataclasses.replace(row, places=places, number=len(passages)))
