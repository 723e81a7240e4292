"""Reads a corpus of the job, and selects its rows for training and for pretranslation."""

import dataclasses
import itertools
import logging
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from machine.scripture import book_id_to_number, book_number_to_id

from nmt_jax.corpora.verses.aligning import Row, align, align_books
from nmt_jax.corpora.verses.ebible import Extract
from nmt_jax.corpora.verses.paratext import Paratext
from nmt_jax.corpora.verses.passages import Bible, Passage, Place
from nmt_jax.errors import UserError
from nmt_jax.scripture.book_names import book_code
from nmt_jax.scripture.job import Corpus, CorpusFile, Selection
from nmt_jax.scripture.key_terms import name_pairs
from nmt_jax.scripture.text_files import TextFileReader, VerseTable

log = logging.getLogger(__name__)


class NamedRow(NamedTuple):
    """A row, with the names that Serval gives it."""

    text_id: str
    refs: list[str]  # In the target's versification.
    source_refs: list[str]
    row: Row

    @property
    def label(self) -> str:
        """Names it for people, as in `MAT 1:2-3`, or `MAT 1:4 \\s` for a heading after that verse."""
        if self.row.is_heading:
            return f"{self.row.places[0]} \\{self.row.places[0].heading.split()[0]}"
        return reference_range(self.refs[0], self.refs[-1])

    @property
    def chapter(self) -> int:
        return self.row.places[0].chapter


def reference_range(first: str, last: str) -> str:
    """Returns `MAT 1:2-5` or `MAT 1:2-2:5`."""
    if first == last:
        return first
    (chapter, _, _), (last_chapter, _, last_verse) = first.rpartition(":"), last.rpartition(":")
    if chapter == last_chapter:
        return f"{first}-{last_verse}"
    return f"{first}-{last[4:]}" if first[:4] == last[:4] and first[3:4] == " " else f"{first} to {last}"


@dataclasses.dataclass(frozen=True)
class SelectedCorpus:
    """What a job takes from the scripture of one of its corpora, or from its text files."""

    id: str
    train: Sequence[NamedRow]
    to_draft: Sequence[NamedRow]
    trial: Sequence[NamedRow]
    terms: Sequence[tuple[str, str]]  # Pairs of proper names.
    bibles: tuple[Bible, Bible] | None  # The first source and the target, unless they are text files.
    rows: Sequence[Row]  # All that were read of the first source and the target.


class _AlignedCorpus(NamedTuple):
    """The rows that pair each source with the target, and how their places are named."""

    rows_by_source: list[list[Row]]
    text_id: Callable[[Place], str]
    reference: Callable[[Place], str]
    bibles: tuple[Bible, Bible] | None

    def named(self, row: Row) -> NamedRow:
        path = row.sources[0].path if row.is_heading else ""
        refs = [self.reference(place) + row.segment_at(place) + path for place in row.places]
        source_refs = [
            self.reference(place) + segment + path
            for passage in row.sources
            for place, segment in zip(passage.places, passage.segments or itertools.repeat(""), strict=False)
        ]
        return NamedRow(self.text_id(row.places[0]), refs, source_refs, row)


def select_rows(corpus: Corpus, use_key_terms: bool, rng: random.Random) -> list[SelectedCorpus]:
    """Reads the scripture and the text files of `corpus`, and applies its selections. `rng` chooses among sources."""
    if not corpus.sources:
        log.warning("The corpus %s has no sourceFiles, so it is not used.", corpus.id)
        return []
    selected = []
    for part in _scripture_and_texts(corpus):
        sources, targets = _group_files(part.sources), _group_files(part.targets)
        if len(targets) > 1:
            log.warning("Only a corpus's first target counts, so %s is not read.", targets[1][0].location)
        target = targets[0] if targets else []
        if all(file.format == "text" for file in (*part.sources, *target)):
            aligned = _align_text_files(part, sources, target)
        else:
            part = _with_selections(part, _with_book_codes)
            aligned = _align_scripture(part, sources, target)
        selected.append(_select(part, aligned, use_key_terms, rng))
    return selected


def _select(corpus: Corpus, aligned: _AlignedCorpus, use_key_terms: bool, rng: random.Random) -> SelectedCorpus:
    first_rows = [part for row in aligned.rows_by_source[0] for part in row.by_segment()]
    _warn_of_missing_text(corpus.id, corpus.train, aligned, aligned.rows_by_source, "train on")
    _warn_of_missing_text(corpus.id, corpus.pretranslate, aligned, [first_rows], "draft")
    _warn_of_missing_text(corpus.id, corpus.trial, aligned, [first_rows], "try")

    def is_in(selection: Selection, row: Row) -> bool:
        return any(selection.has(aligned.text_id(place), place.chapter) for place in _selectable_places(row))

    train = [
        aligned.named(part)
        for row in mix_sources(aligned.rows_by_source, rng)
        if is_in(corpus.train, row) and not is_in(corpus.trial, row)
        for part in row.by_segment()
        if part.source or part.target
    ]
    trial, to_draft = [], []
    for row in first_rows:
        is_translated = row.target and not row.untranslated_places
        if is_in(corpus.trial, row):
            if row.source and is_translated and not any(passage.is_machine_draft for passage in row.targets):
                trial.append(aligned.named(row))
        elif row.source and is_in(corpus.pretranslate, row) and not (is_translated and is_in(corpus.train, row)):
            to_draft.append(aligned.named(row))
    drafted = {entry.text_id for entry in to_draft if not entry.row.is_heading}
    wanted = {aligned.text_id(row.places[0]) for row in first_rows if row.source and is_in(corpus.pretranslate, row)}
    if complete := [text_id for text_id in corpus.pretranslate.texts if text_id in wanted - drafted]:
        log.warning(
            "The target has each of those verses of %s already, so no verse is drafted. To compare, make a trial.",
            ", ".join(complete),
        )
    if untried := corpus.trial.texts.keys() - {entry.text_id for entry in trial}:
        log.warning(
            "There is no trial of %s, for the target has not translated those verses.", ", ".join(sorted(untried))
        )
    terms = name_pairs(*aligned.bibles) if use_key_terms and aligned.bibles else ()
    return SelectedCorpus(corpus.id, train, to_draft, trial, terms, aligned.bibles, first_rows)


def _scripture_and_texts(corpus: Corpus) -> list[Corpus]:
    """Returns the two parts of a corpus whose sources are of both kinds, and any other corpus whole."""

    def of_kind(files: Sequence[CorpusFile], is_text: bool) -> tuple[CorpusFile, ...]:
        return tuple(file for file in files if (file.format == "text") == is_text)

    texts = dataclasses.replace(corpus, sources=of_kind(corpus.sources, True), targets=of_kind(corpus.targets, True))
    bibles = dataclasses.replace(corpus, sources=of_kind(corpus.sources, False), targets=of_kind(corpus.targets, False))
    if not (texts.sources and bibles.sources):
        return [corpus]
    text_ids = {file.text_id for file in texts.sources}

    def keeping(wanted: Callable[[str], bool]) -> Callable[[Selection], Selection]:
        return lambda old: Selection(old.everything, {name: old.texts[name] for name in filter(wanted, old.texts)})

    return [
        _with_selections(bibles, keeping(lambda name: name not in text_ids or bool(book_id_to_number(name)))),
        _with_selections(texts, keeping(text_ids.__contains__)),
    ]


def _with_selections(corpus: Corpus, change: Callable[[Selection], Selection]) -> Corpus:
    train, pretranslate, trial = map(change, (corpus.train, corpus.pretranslate, corpus.trial))
    return dataclasses.replace(corpus, train=train, pretranslate=pretranslate, trial=trial)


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
        goes_on = groups and file.format == groups[-1][0].format == "text"
        if not goes_on or any(file.text_id == earlier.text_id for earlier in groups[-1]):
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
    for text_id, chapters in (
        *corpus.train.texts.items(),
        *corpus.pretranslate.texts.items(),
        *corpus.trial.texts.items(),
    ):
        if chapters:
            raise UserError(
                f"The corpus {corpus.id} picks chapters of {text_id}, but text files have none. Use its id."
            )
    reader = TextFileReader()
    passages_by_source = [reader.read(files) for files in sources]
    targets = reader.read(target)
    rows = [align(((passage.places, passage) for passage in passages), targets) for passages in passages_by_source]
    return _AlignedCorpus(rows, reader.text_id, reader.reference, None)


def _align_scripture(
    corpus: Corpus, sources: Sequence[Sequence[CorpusFile]], target_files: Sequence[CorpusFile]
) -> _AlignedCorpus:
    """Text files that are opposite scripture are numbered as that is."""
    if corpus.sources[0].format == "text":
        target = _open_bible(target_files[0])
        first_source, *further_sources = list[Bible](VerseTable(files, target.versification) for files in sources)
    else:
        first_source, *further_sources = map(_open_bible, corpus.sources)
        if target_files and target_files[0].format == "text":
            target = VerseTable(target_files, first_source.versification)
        else:
            target = _open_bible(target_files[0]) if target_files else _EmptyBible(first_source)
    rows = [align_books(first_source, target, _book_numbers(corpus.train, corpus.pretranslate, corpus.trial))]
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
        self.name = self.title = ""
        self.versification = source.versification
        self._books: dict[int, list[Passage]] = {}


def _with_book_codes(selection: Selection) -> Selection:
    return Selection(selection.everything, {book_code(name): chapters for name, chapters in selection.texts.items()})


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
