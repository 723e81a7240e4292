"""Pairs the passages of two texts by verse reference."""

import collections
import dataclasses
import logging
from collections.abc import Collection, Iterable, Sequence

from nmt_jax.corpora.verses.numbering import Renumbering, is_beyond
from nmt_jax.corpora.verses.passages import Bible, Passage, Place

log = logging.getLogger(__name__)

_Renumbered = tuple[Sequence[Place], Passage]  # A source passage, after its places in the target's versification.


@dataclasses.dataclass(frozen=True, slots=True)
class Row:
    """The fewest passages of both sides that cover the same places."""

    places: Sequence[Place]
    sources: Sequence[Passage]
    targets: Sequence[Passage]

    @property
    def source(self) -> str:
        return " ".join(passage.text for passage in self.sources if passage.text)

    @property
    def target(self) -> str:
        return " ".join(passage.text for passage in self.targets if passage.text)

    @property
    def is_heading(self) -> bool:
        return bool(self.places[0].heading)

    @property
    def untranslated_places(self) -> list[Place]:
        """If the source has a range, and the target only some of its verses, those that the target lacks."""
        if not (self.source and self.target and any(len(passage.places) > 1 for passage in self.sources)):
            return []
        translated = {place for passage in self.targets if passage.text for place in passage.places}
        return [place for place in self.places if place not in translated]

    def by_segment(self) -> list["Row"]:
        """Returns a row for each part, such as `7a` and `7b`, if both sides are divided alike. Else it is this one."""
        sources, targets = ({passage.segments: passage for passage in side} for side in (self.sources, self.targets))
        is_one_to_one = (len(sources), len(targets)) == (len(self.sources), len(self.targets))
        is_one_verse = len(self.places) == 1  # Of which the target may lack a part.
        is_alike = targets.keys() <= sources.keys() if is_one_verse else list(targets) == list(sources)
        if not (is_one_to_one and is_alike and targets and len(sources) > 1 and all(sources)):
            return [self]
        return [
            Row(targets[segments].places, [source], [targets[segments]])
            if segments in targets
            else Row(self.places, [source], [])
            for segments, source in sources.items()
        ]

    def segment_at(self, place: Place) -> str:
        """Returns the letter of the part that this row has of the verse at `place`, or "" if it has it whole."""
        if len(self.sources) != 1 or len(self.sources[0].segments) != len(self.places):
            return ""
        return self.sources[0].segments[self.places.index(place)]


def align(sources: Iterable[_Renumbered], targets: Iterable[Passage]) -> list[Row]:
    """Groups passages that share a place into rows, in canonical order. Verse ranges that overlap form one row."""
    sources, targets = list(sources), list(targets)
    parents: dict[Place, Place] = {}  # A union-find forest.

    def find_root(place: Place) -> Place:
        while (parent := parents.setdefault(place, place)) != place:
            parents[place] = place = parents[parent]
        return place

    for places in (*(places for places, _ in sources), *(passage.places for passage in targets)):
        for place in places:
            parents[find_root(place)] = find_root(places[0])
    groups: dict[Place, tuple[list[Place], list[Passage], list[Passage]]] = collections.defaultdict(
        lambda: ([], [], [])
    )
    for place in sorted(parents):
        groups[find_root(place)][0].append(place)
    for places, passage in sources:
        groups[find_root(places[0])][1].append(passage)
    for passage in targets:
        groups[find_root(passage.places[0])][2].append(passage)
    return sorted((Row(*group) for group in groups.values()), key=_sort_key)


def _sort_key(row: Row) -> tuple[object, ...]:
    return row.places[0][:3], row.is_heading, (row.sources or row.targets)[0].number


def align_books(source: Bible, target: Bible, books: Collection[int] | None = None) -> list[Row]:
    """Returns the rows that are in one of `books` on either side, or all. No other book is read."""
    renumber = Renumbering(source.versification, target.versification)
    if books:
        reached = (renumber.reach(book) for book in books if book in source.books)
        books = sorted(set(books).union(*reached))
    source_books = source.books if books is None else renumber.books_behind(books, source.books)
    sources = [passage for book in source_books for passage in source.passages(book)]
    targets = [passage for book in (target.books if books is None else books) for passage in target.passages(book)]
    if source.versification != target.versification:
        _check_versification(source, sources)
        _check_versification(target, targets)
    rows = align(((renumber(passage.places), passage) for passage in sources), targets)
    return [row for row in rows if books is None or any(place.book in books for place in row.places)]


def _check_versification(bible: Bible, passages: Sequence[Passage]) -> None:
    """Warns of verses that the text's declared versification lacks."""
    verses = (passage for passage in passages if passage.text and not passage.places[0].heading)
    if beyond := [place for passage in verses for place in passage.places if is_beyond(place, bible.versification)]:
        log.warning(
            "%s has %d verse(s) that its versification (%s) lacks, first %s. If it is numbered in another way, "
            "the verses around them are paired wrongly: correct the versification in the project's settings.",
            *(bible.name, len(beyond), bible.versification.name.partition("-")[0], beyond[0]),
        )
