"""Maps verse references from one versification to another."""

import collections
import itertools
from collections.abc import Collection, Iterable, Iterator

from machine.scripture import (
    NULL_VERSIFICATION,
    ORIGINAL_VERSIFICATION,
    VerseRef,
    Versification,
    book_id_to_number,
    is_canonical,
)

from nmt_jax.corpora.verses.passages import Place

_MAX_VERSES = 999
_PSALMS = book_id_to_number("PSA")


class Renumbering:
    """Maps places from a source versification to a target one.

    It works verse by verse, since a range may cross a chapter's end in the other versification.
    """

    def __init__(self, source: Versification, target: Versification) -> None:
        self._source, self._target, self.is_same = source, target, source == target
        self._inverse_maps: dict[int, dict[Place, list[Place]]] = {}

    def __call__(self, places: Iterable[Place]) -> tuple[Place, ...]:
        if self.is_same:
            return tuple(places)
        mapped = (self._heading(place) if place.heading else self._verses(place) for place in places)
        return tuple(dict.fromkeys(itertools.chain.from_iterable(mapped)))

    def gap(self, place: Place) -> Place:
        """Maps the position after a verse, where a heading may stand. It stays before the verse that follows it."""
        if self.is_same:
            return place
        if place.verse >= self._source.get_last_verse(place.book, place.chapter):
            return self._verses(place._replace(heading=""))[-1]._replace(heading=place.heading)
        book, chapter, verse, _ = self._verses(Place(place.book, place.chapter, place.verse + 1))[0]
        above_title = book == _PSALMS and not place.verse and verse <= 3  # Some count a psalm's title as verses.
        return Place(book, chapter, 0 if above_title else max(0, verse - 1), place.heading)

    def books_behind(self, books: Collection[int], available: Iterable[int]) -> list[int]:
        """Returns the source's books that may have verses of the target's `books`, as Daniel has Susanna's."""
        return [book for book in available if book in books or not self.reach(book).isdisjoint(books)]

    def reach(self, book: int) -> set[int]:
        """Returns the target's books that hold verses of the source's `book`, or none if the versifications agree."""
        return {
            self._last_verse(Place.of(verse)).book for verse in _every_verse(book, self._source) if not self.is_same
        }

    def _heading(self, place: Place) -> list[Place]:
        """Maps a heading. The title of a psalm may be a verse in the target."""
        is_title = (place.book, place.verse, place.heading) == (_PSALMS, 0, "d 1")
        verses = self._verses(place._replace(heading="")) if is_title else []
        return [verse for verse in verses if verse.verse] or [self.gap(place)]

    def _verses(self, place: Place) -> list[Place]:
        """Maps a verse to all its verses in the target, of which sil-machine gives only the last."""
        last = self._last_verse(place)
        verses = self._inverse_map(last.book).get(place, ())
        return sorted({last, *(verse for verse in verses if verse[:2] == last[:2])})

    def _last_verse(self, place: Place) -> Place:
        """Maps a verse to its last verse in the target, in the same book if the target has that book.

        The Vulgate has Daniel twice, and the Septuagint has it only in Greek.
        """
        mapped = Place.of(VerseRef(*place[:3], self._source).to_versification(self._target))
        target_has_book = _has_book(self._target, place.book)
        if mapped.book != place.book and target_has_book:
            return self._inverse_map(place.book).get(place, [mapped])[-1]
        plain = VerseRef(*place[:3], NULL_VERSIFICATION)
        if mapped == place and self._target.mappings.get_standard(plain) is None:
            # sil-machine keeps a number that the target has, even if the target says that the verse is elsewhere.
            moved = self._target.mappings.get_versification(plain)
            if moved is not None and self._source.mappings.get_standard(plain) is None:
                is_another_psalm = moved.book_num == place.book == _PSALMS and moved.chapter_num != place.chapter
                if is_another_psalm or not target_has_book:
                    return Place.of(moved)
        return mapped

    def _inverse_map(self, book: int) -> dict[Place, list[Place]]:
        """Returns the verses of the target's `book`, by the source verse to which each maps back."""
        if book not in self._inverse_maps:
            by_source = self._inverse_maps[book] = collections.defaultdict(list)
            for target_verse in _every_verse(book, self._target):
                source_verse = target_verse.to_versification(self._source)
                if self._is_same_verse(source_verse, target_verse):
                    by_source[Place.of(source_verse)].append(Place.of(target_verse))
        return self._inverse_maps[book]

    def _is_same_verse(self, source_verse: VerseRef, target_verse: VerseRef) -> bool:
        """Whether the mapping is real. A verse that the source lacks keeps its number, which may be another verse's."""
        original = Place.of(target_verse.to_versification(ORIGINAL_VERSIFICATION))
        if self._source.mappings.get_versification(VerseRef(*original[:3], NULL_VERSIFICATION)) is not None:
            return True
        return Place.of(source_verse.to_versification(ORIGINAL_VERSIFICATION)) == original


def _has_book(versification: Versification, book: int) -> bool:
    return versification.get_last_chapter(book) > 1 or versification.get_last_verse(book, 1) > 1


def _every_verse(book: int, versification: Versification) -> Iterator[VerseRef]:
    for chapter in range(1, versification.get_last_chapter(book) + 1) if is_canonical(book) else ():
        for verse in range(1, min(_MAX_VERSES, versification.get_last_verse(book, chapter)) + 1):
            yield VerseRef(book, chapter, verse, versification)


def is_beyond(place: Place, versification: Versification) -> bool:
    """Whether a place is past the last verse of its chapter, or the last chapter of its book."""
    return place.verse > versification.get_last_verse(place.book, place.chapter) or (
        place.chapter > versification.get_last_chapter(place.book)
    )
