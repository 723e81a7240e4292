"""An extract of the eBible corpus: a verse on each line, in the Original versification."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

from machine.corpora import create_versification_ref_corpus
from machine.scripture import ORIGINAL_VERSIFICATION, VerseRef, book_number_to_id

from nmt_jax.corpora.aligned import RANGE
from nmt_jax.corpora.verses.passages import Book, KeyTerm, Passage, Piece, Place
from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading


class Extract:
    """An eBible extract as a `Bible`. `vref` is a file or a list with the reference of each line, if not eBible's."""

    versification, normalisation, language = ORIGINAL_VERSIFICATION, "", ""

    def __init__(self, name: str, vref: str | Sequence[str] = "", encoding: str = "") -> None:
        self.name, self.title = name, paths.file_name(name).name.partition(".")[0]
        lines = list(reading.read_lines(name, encoding))
        if not vref:
            places, listing = _standard_places(), "eBible's list"
        else:
            listing = vref if isinstance(vref, str) else f"The vref list of {name}"
            places = list(_parse_references(reading.read_lines(vref) if isinstance(vref, str) else vref, listing))
        if len(lines) < len(places) or any(line.strip() for line in lines[len(places) :]):
            raise UserError(
                f"{name} has {len(lines)} lines, but {listing} has {len(places)} verses. Keep the empty line of "
                "each missing verse, and give the list of verses that the extract was made with."
            )
        self._books: dict[int, list[Passage]] = collections.defaultdict(list)
        for number, (place, line) in enumerate(zip(places, lines, strict=False), 1):
            passages, text = self._books[place.book], line.strip()
            if text == RANGE and passages:
                passages[-1] = dataclasses.replace(passages[-1], places=(*passages[-1].places, place))
            else:
                passages.append(Passage((place,), "" if text == RANGE else text, name, number, len(passages)))
        self._books = {
            book: passages for book, passages in self._books.items() if any(passage.text for passage in passages)
        }

    @property
    def books(self) -> list[int]:
        return sorted(self._books)

    def passages(self, book: int) -> Sequence[Passage]:
        return self._books.get(book, ())

    def read(self, book: int) -> Book:
        """Returns a book with one paragraph a chapter. Its pieces have no `raw`, and its verse markers no numbers."""
        pieces = [Piece("book", f"\\id {book_number_to_id(book)} ", "id")] if self.passages(book) else []
        for chapter, passages in itertools.groupby(self.passages(book), lambda passage: passage.places[0].chapter):
            pieces += [Piece("chapter", f"\\c {chapter} ", str(chapter)), Piece("paragraph", "\\p ", "p")]
            for passage in passages:
                pieces += [Piece("verse", "", "v", passage.number), Piece("text", passage.text, "", passage.number)]
        return Book(self.passages(book), pieces)

    def key_terms(self) -> dict[str, KeyTerm]:
        return {}

    def has_renderings(self) -> bool:
        return False

    def file_name(self, book: int) -> str:
        return f"{book_number_to_id(book)}.SFM"


def _standard_places() -> list[Place]:
    """Returns eBible's list of verses. It differs from the Original versification in six verses of Greek Esther."""
    differing = _parse_references([f"ESG {verse}" for verse in ("4:6", "8:40", "8:41", "9:5", "9:30", "10:14")], "")
    return sorted({Place.of(row.ref.verse_ref) for row in create_versification_ref_corpus()} ^ set(differing))


def _parse_references(references: Iterable[str], name: str) -> Iterator[Place]:
    seen: set[Place] = set()
    for number, text in enumerate(references, 1):
        if text.strip():
            reference = VerseRef.try_from_string(" ".join(text.upper().split()))
            if reference is None or reference.has_multiple or reference.verse_num < 0:
                raise UserError(f"{name}, line {number}: {text!r:.40} is no verse. Write one a line, as in GEN 1:1.")
            if (place := Place.of(reference)) in seen and not reference.segment():
                raise UserError(f"{name}, line {number}: {place} is listed twice. Correct the list.")
            seen.add(place)
            yield place
