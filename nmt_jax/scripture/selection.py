"""Reads a corpus of the job, and selects its rows for training and for pretranslation."""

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
from nmt_jax.scripture.job import Corpus, CorpusFile, Selection
from nmt_jax.scripture.text_files import TextFileReader

log = logging.getLogger(__name__)


class RowToDraft(NamedTuple):
    """A row to pretranslate, with the names that Serval gives it."""

    text_id: str
    refs: list[str]
    row: Row


@dataclasses.dataclass(frozen=True)
class SelectedCorpus:
    """What a job takes from one of its corpora."""

    id: str
    train: Sequence[Row] = ()
    terms: Sequence[tuple[str, str]] = ()  # Pairs of proper names.
    to_draft: Sequence[RowToDraft] = ()
    bibles: tuple[Bible, Bible] | None = None  # The first source and the target, unless they are text files.
    rows: Sequence[Row] = ()  # All that were read of the first source and the target.


class _AlignedCorpus(NamedTuple):
    """The rows that pair each source with the target, and how their places are named."""

    rows_by_source: list[list[Row]]
    text_id: Callable[[Place], str]
    reference: Callable[[Place], str]
    bibles: tuple[Bible, Bible] | None


def select_rows(corpus: Corpus, use_key_terms: bool, rng: random.Random) -> SelectedCorpus:
    """Reads `corpus`, and applies its selections. `rng` chooses among its sources."""
    sources, targets = _group_files(corpus.sources), _group_files(corpus.targets)
    if not sources:
        log.warning("The corpus %s has no sourceFiles, so it is not used.", corpus.id)
        return SelectedCorpus(corpus.id)
    if len(targets) > 1:
        log.warning("Only a corpus's first target counts, so %s is not read.", targets[1][0].location)
    if corpus.sources[0].format == "text":
        aligned = _align_text_files(corpus, sources, targets[0] if targets else [])
    else:
        corpus = dataclasses.replace(
            corpus, train=_normalise_books(corpus.train), pretranslate=_normalise_books(corpus.pretranslate)
        )
        aligned = _align_scripture(corpus)
    first_rows = aligned.rows_by_source[0]
    _warn_of_missing_text(corpus.id, corpus.train, aligned, aligned.rows_by_source, "train on")
    _warn_of_missing_text(corpus.id, corpus.pretranslate, aligned, [first_rows], "draft")

    def is_in(selection: Selection, row: Row) -> bool:
        return any(selection.has(aligned.text_id(place), place.chapter) for place in _selectable_places(row))

    train = [
        row
        for row in mix_sources(aligned.rows_by_source, rng)
        if is_in(corpus.train, row) and (row.source or row.target)
    ]
    to_draft = []
    for row in first_rows:
        is_trained_on = row.target and is_in(corpus.train, row)
        if row.source and is_in(corpus.pretranslate, row) and not is_trained_on:
            path = row.sources[0].path if row.is_heading else ""
            refs = [aligned.reference(place) + path for place in row.places]
            to_draft.append(RowToDraft(aligned.text_id(row.places[0]), refs, row))
    terms = _key_terms(*aligned.bibles) if use_key_terms and aligned.bibles else ()
    return SelectedCorpus(corpus.id, train, terms, to_draft, aligned.bibles, first_rows)


def mix_sources(rows_by_source: Sequence[Sequence[Row]], rng: random.Random) -> Iterator[Row]:
    """Yields rows that cover each verse once, each from a random source that has text there."""
    by_place = [{place: row for row in rows if not row.is_heading for place in row.places} for rows in rows_by_source]
    target_only: dict[Place, Row] = {}  # For a verse whose sources all lie in ranges that overlap a row already taken.
    if len(rows_by_source) > 1:
        targets = {id(passage): passage for rows in by_place for row in rows.values() for passage in row.targets}
        target_only = {place: row for row in align((), targets.values()) for place in row.places}
    covered: set[Place] = set()
    for place in sorted(set().union(*by_place)):
        if place in covered:
            continue
        candidates = [rows[place] for rows in by_place if place in rows and covered.isdisjoint(rows[place].places)]
        with_text = [row for row in candidates if row.source]
        chosen = rng.choice(with_text) if with_text else target_only.get(place) or next(iter(candidates), None)
        if chosen:
            covered.update(chosen.places)
            yield chosen


def _group_files(files: Sequence[CorpusFile]) -> list[list[CorpusFile]]:
    """Returns the files of each source, or of each target. Text files form one until a `textId` comes again."""
    groups: list[list[CorpusFile]] = []
    for file in files:
        if not groups or file.format != "text" or any(file.text_id == earlier.text_id for earlier in groups[-1]):
            groups.append([])
        groups[-1].append(file)
    return groups


def _selectable_places(row: Row) -> list[Place]:
    """Returns the places that select `row`: the target's, and the source's too if those are in another book."""
    moved = (place for passage in row.sources for place in passage.places if place.book != row.places[0].book)
    return [*row.places, *moved]


def _align_text_files(
    corpus: Corpus, sources: Sequence[Sequence[CorpusFile]], target: Sequence[CorpusFile]
) -> _AlignedCorpus:
    for text_id, chapters in (*corpus.train.texts.items(), *corpus.pretranslate.texts.items()):
        if chapters:
            raise UserError(
                f"The corpus {corpus.id} picks chapters of {text_id}, but text files have none. Use its id."
            )
    reader = TextFileReader()
    passages_by_source = [reader.read(files) for files in sources]
    targets = reader.read(target)
    rows = [align(((passage.places, passage) for passage in passages), targets) for passages in passages_by_source]
    return _AlignedCorpus(rows, reader.text_id, reader.reference, None)


def _align_scripture(corpus: Corpus) -> _AlignedCorpus:
    first_source, *further_sources = map(_open_bible, corpus.sources)
    target = _open_bible(corpus.targets[0]) if corpus.targets else _EmptyBible(first_source)
    rows = [align_books(first_source, target, _book_numbers(corpus.train, corpus.pretranslate))]
    rows += [align_books(source, target, _book_numbers(corpus.train)) for source in further_sources]
    return _AlignedCorpus(rows, lambda place: book_number_to_id(place.book), str, (first_source, target))


def _book_numbers(*selections: Selection) -> list[int] | None:
    """Returns the books that any of `selections` has text of, or None for all."""
    if any(selection.everything for selection in selections):
        return None
    return sorted({book_id_to_number(book_id) for selection in selections for book_id in selection.texts})


def _open_bible(file: CorpusFile) -> Bible:
    return Paratext(file.location) if file.format == "paratext" else Extract(file.location, file.vref)


class _EmptyBible(Extract):
    """The target of a corpus that has none."""

    def __init__(self, source: Bible) -> None:
        self.name = ""
        self.versification = source.versification
        self._books: dict[int, list[Passage]] = {}


def _normalise_books(selection: Selection) -> Selection:
    """Returns `selection` with its texts as USFM's book codes. Raises UserError for one that is no book."""
    for name in selection.texts:
        if not book_id_to_number(name.upper()):
            hint = suggest(name.upper()[:3], ALL_BOOK_IDS)
            raise UserError(f"The job selects {name!r}, which is no book.{hint} Use USFM's codes, such as GEN or 1JN.")
    return Selection(selection.everything, {name.upper(): chapters for name, chapters in selection.texts.items()})


def _warn_of_missing_text(
    corpus_id: str, selection: Selection, aligned: _AlignedCorpus, sources: Sequence[Sequence[Row]], purpose: str
) -> None:
    """Warns of the texts and chapters of `selection` in which none of `sources` has text."""
    rows = [row for row in itertools.chain.from_iterable(sources) if row.source]
    present = {(aligned.text_id(place), place.chapter) for row in rows for place in _selectable_places(row)}
    present_ids = {text_id for text_id, _ in present}
    missing = [text_id for text_id in selection.texts if text_id not in present_ids]
    for text_id, chapters in selection.texts.items():
        if text_id in present_ids:
            missing += [f"{text_id} {chapter}" for chapter in sorted(chapters) if (text_id, chapter) not in present]
    if missing:
        log.warning("The corpus %s has no source text to %s in %s.", corpus_id, purpose, ", ".join(missing))


def _key_terms(source: Bible, target: Bible) -> list[tuple[str, str]]:
    """Pairs each of the source's renderings of a proper name with each of the target's."""
    target_names = target.names()
    source_names = source.names() if target_names else {}
    pairs = (
        pair
        for name, renderings in source_names.items()
        for pair in itertools.product(renderings, target_names.get(name, ()))
    )
    return list(dict.fromkeys(pair for pair in pairs if all(map(str.strip, pair))))
