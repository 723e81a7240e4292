"""Finds the verses of one versification in another."""

import collections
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

_MOST_VERSES = 999
_PSALMS = book_id_to_number("PSA")


class Renumbering:
    """It maps verse by verse, for a range may cross a chapter's end in the other versification."""

    def __init__(self, source: Versification, target: Versification) -> None:
        self._source, self._target, self.is_same = source, target, source == target
        self._origins: dict[int, dict[Place, list[Place]]] = {}

    def __call__(self, places: Iterable[Place]) -> tuple[Place, ...]:
        if self.is_same:
            return tuple(places)
        found = (self._heading(place) if place.heading else self._verses(place) for place in places)
        return tuple(dict.fromkeys(place for own in found for place in own))

    def gap(self, place: Place) -> Place:
        """Where the room after a verse lies. A heading belongs with the verse that follows it."""
        if self.is_same:
            return place
        if place.verse >= self._source.get_last_verse(place.book, place.chapter):
            return self._verses(place._replace(heading=""))[-1]._replace(heading=place.heading)
        book, chapter, verse, _ = self._verses(Place(place.book, place.chapter, place.verse + 1))[0]
        above_title = book == _PSALMS and not place.verse and verse <= 3  # Some count a psalm's title as verses.
        return Place(book, chapter, 0 if above_title else max(0, verse - 1), place.heading)

    def books_behind(self, books: Collection[int], offered: Iterable[int]) -> list[int]:
        """Those of the source's books that may have verses of the target's `books`, as Daniel has Susanna's."""
        return [own for own in offered if own in books or not self.reach(own).isdisjoint(books)]

    def reach(self, book: int) -> set[int]:
        """The target's books that have the verses of the source's `book`."""
        return {self._last(Place.of(verse)).book for verse in _every_verse(book, self._source) if not self.is_same}

    def _heading(self, place: Place) -> list[Place]:
        """The title of a psalm may be a verse in the target."""
        is_title = (place.book, place.verse, place.heading) == (_PSALMS, 0, "d 1")
        verses = self._verses(place._replace(heading="")) if is_title else []
        return [verse for verse in verses if verse.verse] or [self.gap(place)]

    def _verses(self, place: Place) -> list[Place]:
        """The library gives only the last, where the target has several verses for one."""
        last = self._last(place)
        return sorted({last, *(own for own in self._origins_of(last.book).get(place, ()) if own[:2] == last[:2])})

    def _last(self, place: Place) -> Place:
        """A verse stays in its book if it can. The Vulgate has Daniel twice, and the Septuagint only in Greek."""
        own = VerseRef(*place[:3], self._source)
        found = Place.of(own.to_versification(self._target))
        if found.book != place.book and _has_book(self._target, place.book):
            return self._origins_of(place.book).get(place, [found])[-1]
        if (
            found == place
            and self._target.mappings.get_standard(plain := VerseRef(*place[:3], NULL_VERSIFICATION)) is None
        ):
            # The library keeps a number that the target has, even if the target says that the verse is elsewhere.
            other = self._target.mappings.get_versification(plain)
            if other is not None and self._source.mappings.get_standard(plain) is None:
                is_here = _has_book(self._target, place.book)
                if not is_here or (other.book_num == place.book == _PSALMS and other.chapter_num != place.chapter):
                    return Place.of(other)
        return found

    def _origins_of(self, book: int) -> dict[Place, list[Place]]:
        if book not in self._origins:
            found = self._origins[book] = collections.defaultdict(list)
            for own in _every_verse(book, self._target):
                if self._is_same_verse(other := own.to_versification(self._source), own):
                    found[Place.of(other)].append(Place.of(own))
        return self._origins[book]

    def _is_same_verse(self, other: VerseRef, own: VerseRef) -> bool:
        """A verse that the source lacks keeps its number there, which may be another verse's."""
        original = Place.of(own.to_versification(ORIGINAL_VERSIFICATION))
        if self._source.mappings.get_versification(VerseRef(*original[:3], NULL_VERSIFICATION)) is not None:
            return True
        return Place.of(other.to_versification(ORIGINAL_VERSIFICATION)) == original


def _has_book(versification: Versification, book: int) -> bool:
    return versification.get_last_chapter(book) > 1 or versification.get_last_verse(book, 1) > 1


def _every_verse(book: int, versification: Versification) -> Iterator[VerseRef]:
    for chapter in range(1, versification.get_last_chapter(book) + 1) if is_canonical(book) else ():
        for verse in range(1, min(_MOST_VERSES, versification.get_last_verse(book, chapter)) + 1):
            yield VerseRef(book, chapter, verse, versification)


def is_beyond(place: Place, versification: Versification) -> bool:
    return place.verse > versification.get_last_verse(place.book, place.chapter) or (
        place.chapter > versification.get_last_chapter(place.book)
    )
