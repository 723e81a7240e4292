"""Reads a corpus of the job, and picks its rows for training and for pretranslation."""

import dataclasses
import itertools
import logging
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from machine.scripture import ALL_BOOK_IDS, book_id_to_number, book_number_to_id

from nmt_jax.corpora.verses.aligning import Row, align, align_books
from nmt_jax.corpora.verses.ebible import Extract
from nmt_jax.corpora.verses.paratext import Paratext
from nmt_jax.corpora.verses.passages import Bible, Passage, Place
from nmt_jax.errors import UserError, suggest
from nmt_jax.scripture import texts
from nmt_jax.scripture.job import Corpus, File, Selection

log = logging.getLogger(__name__)


class Wanted(NamedTuple):
    """A row to pretranslate."""

    text_id: str
    refs: list[str]
    row: Row


@dataclasses.dataclass(frozen=True)
class Selected:
    id: str
    train: Sequence[Row] = ()
    terms: Sequence[tuple[str, str]] = ()
    wanted: Sequence[Wanted] = ()
    bibles: tuple[Bible, Bible] | None = None  # The first source and the target.
    rows: Sequence[Row] = ()  # All that were read of those two.


class _Aligned(NamedTuple):
    each: list[list[Row]]  # For each source.
    text_id: Callable[[Place], str]
    reference: Callable[[Place], str]
    bibles: tuple[Bible, Bible] | None


def select(corpus: Corpus, use_key_terms: bool, rng: random.Random) -> Selected:
    sources, targets = texts.grouped(corpus.sources), texts.grouped(corpus.targets)
    if not sources:
        log.warning("The corpus %s has no sourceFiles, so it is not used.", corpus.id)
        return Selected(corpus.id)
    if targets[1:]:
        log.warning("Only a corpus's first target counts, so %s is not read.", targets[1][0].location)
    if corpus.sources[0].format == "text":
        found = _of_texts(corpus, sources, targets[0] if targets else [])
    else:
        corpus = dataclasses.replace(corpus, train=_of_books(corpus.train), pretranslate=_of_books(corpus.pretranslate))
        found = _of_scripture(corpus)
    _check_names(corpus, found)

    def has(selection: Selection, row: Row) -> bool:
        return any(selection.has(found.text_id(place), place.chapter) for place in _selectable(row))

    def wanted(row: Row) -> Wanted:
        refs = [found.reference(place) + row.sources[0].path * row.is_heading for place in row.places]
        return Wanted(found.text_id(row.places[0]), refs, row)

    to_draft = (row for row in found.each[0] if row.source and has(corpus.pretranslate, row))
    return Selected(
        corpus.id,
        [row for row in mixed(found.each, rng) if has(corpus.train, row) and (row.source or row.target)],
        _terms(*found.bibles) if use_key_terms and found.bibles else (),
        [wanted(row) for row in to_draft if not (row.target and has(corpus.train, row))],
        found.bibles,
        found.each[0],
    )


def mixed(each: Sequence[Sequence[Row]], rng: random.Random) -> Iterator[Row]:
    """Each verse once, from a source that has text there. A row can be taken only while all its places are free."""
    by_place = [{place: row for row in rows if not row.is_heading for place in row.places} for rows in each]
    targets = {id(passage): passage for rows in by_place for row in rows.values() for passage in row.targets}
    alone = {place: row for row in align((), targets.values()) for place in row.places} if each[1:] else {}
    used: set[Place] = set()
    for place in sorted(set().union(*by_place)):
        if place not in used:
            free = [rows[place] for rows in by_place if place in rows and used.isdisjoint(rows[place].places)]
            with_text = [row for row in free if row.source]
            if row := rng.choice(with_text) if with_text else alone.get(place, free[0] if free else None):
                used.update(row.places)
                yield row


def _selectable(row: Row) -> list[Place]:
    """Those in the target. A verse that moves to another book can be selected by the source's too."""
    moved = (place for passage in row.sources for place in passage.places if place.book != row.places[0].book)
    return [*row.places, *moved]


def _of_texts(corpus: Corpus, sources: Sequence[Sequence[File]], target: Sequence[File]) -> _Aligned:
    if chapters := [name for own in (corpus.train, corpus.pretranslate) for name in own.texts if own.texts[name]]:
        raise UserError(
            f"The corpus {corpus.id} picks chapters of {chapters[0]}, but text files have none. Use its id."
        )
    reader = texts.Texts()
    *each, targets = map(reader.read, (*sources, target))
    rows = [align(((passage.places, passage) for passage in passages), targets) for passages in each]
    return _Aligned(rows, lambda place: reader.ids[place.book], reader.reference, None)


def _of_scripture(corpus: Corpus) -> _Aligned:
    first, *others = map(_open, corpus.sources)
    target = _open(corpus.targets[0]) if corpus.targets else _Blank(first)

    def books(*selections: Selection) -> list[int] | None:
        named = {book_id_to_number(name) for selection in selections for name in selection.texts}
        return None if any(selection.everything for selection in selections) else sorted(named)

    each = [align_books(first, target, books(corpus.train, corpus.pretranslate))]
    each += [align_books(source, target, books(corpus.train)) for source in others]
    return _Aligned(each, lambda place: book_number_to_id(place.book), str, (first, target))


def _open(file: File) -> Bible:
    return Paratext(file.location) if file.format == "paratext" else Extract(file.location, file.vref)


class _Blank(Extract):
    """The target of a corpus that has none."""

    def __init__(self, source: Bible) -> None:
        self.name, self.versification, self._books = "", source.versification, dict[int, list[Passage]]()


def _of_books(selection: Selection) -> Selection:
    for name in selection.texts:
        if not book_id_to_number(name.upper()):
            hint = suggest(name.upper()[:3], ALL_BOOK_IDS)
            raise UserError(f"The job selects {name!r}, which is no book.{hint} Use USFM's codes, such as GEN or 1JN.")
    return Selection(selection.everything, {name.upper(): own for name, own in selection.texts.items()})


def _check_names(corpus: Corpus, found: _Aligned) -> None:
    for selection, each, use in (
        (corpus.train, found.each, "train on"),
        (corpus.pretranslate, found.each[:1], "draft"),
    ):
        known = {
            (found.text_id(place), place.chapter)
            for rows in each
            for row in rows
            if row.source
            for place in _selectable(row)
        }
        names = {name for name, _ in known}
        missing = [name for name in selection.texts if name not in names]
        for name in names & selection.texts.keys():
            missing += [
                f"{name} {chapter}" for chapter in sorted(selection.texts[name]) if (name, chapter) not in known
            ]
        if missing:
            log.warning("The corpus %s has no source text to %s in %s.", corpus.id, use, ", ".join(missing))


def _terms(source: Bible, target: Bible) -> list[tuple[str, str]]:
    """Each rendering with each of the other side's."""
    targets = target.names()
    sources = source.names() if targets else {}
    pairs = (itertools.product(own, targets[name]) for name, own in sources.items() if name in targets)
    return list(dict.fromkeys(pair for own in pairs for pair in own if all(map(str.strip, pair))))
