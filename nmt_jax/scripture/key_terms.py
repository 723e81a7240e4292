"""The team's key terms: which of them a verse has, and whether a draft writes them as the team does."""

import collections
import functools
import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex
from machine.scripture import ORIGINAL_VERSIFICATION

from nmt_jax.corpora.verses.numbering import Renumbering
from nmt_jax.corpora.verses.passages import Bible, Passage, Place
from nmt_jax.text.terms import IN_WORD, WORD_CHARACTER


class ExpectedTerm(NamedTuple):
    """A key term in a passage of the source."""

    source: str  # As the passage has it, or "" if it is known only that the verse has the term.
    renderings: tuple[str, ...]  # The team's. Any of them will do.
    is_name: bool

    def find(self, text: str) -> list[tuple[int, int]]:
        """Returns the ranges of `text` that are approved renderings."""
        return [match.span() for rendering in self.renderings for match in _pattern(rendering).finditer(text)]


class _Entry(NamedTuple):
    source_forms: Sequence[str]
    renderings: tuple[str, ...]
    is_name: bool


class TermIndex:
    """Finds the terms that the target has renderings for in the passages of the source."""

    def __init__(self, source: Bible, target: Bible) -> None:
        self._to_original = Renumbering(source.versification, ORIGINAL_VERSIFICATION)
        self._by_place: dict[Place, list[_Entry]] = collections.defaultdict(list)
        # Names, and terms that list no verses, count wherever the source has its own rendering of them.
        self._anywhere: list[_Entry] = []
        self._by_book: dict[int, list[_Entry]] = collections.defaultdict(
            list
        )  # Other names, in the books that have them.
        for term_id, term in (target.key_terms() if target.has_renderings() else {}).items():
            if not (renderings := _usable(term.renderings)):
                continue
            theirs = source.key_terms().get(term_id)
            entry = _Entry(_usable([*theirs.renderings, *theirs.glosses]) if theirs else (), renderings, term.is_name)
            for place in set(term.places()):
                self._by_place[place].append(entry)
            if theirs and theirs.renderings and (term.is_name or not term.references):
                self._anywhere.append(entry)
            elif term.is_name:
                for book in {verse.book_num for verse in term.references}:
                    self._by_book[book].append(entry)

    def expected(self, passage: Passage) -> list[ExpectedTerm]:
        """Returns the terms of a passage. Of several that the source writes alike, those listed for the verse count."""
        places = () if passage.places[0].heading or not self._by_place else self._to_original(passage.places)
        listed = [entry for place in places for entry in self._by_place.get(place, ())]
        unlisted = [*self._anywhere, *self._by_book.get(passage.places[0].book, ())]
        found = _find(unlisted, passage.text) | _find(listed, passage.text)
        # `Mary Magdalene` is one name, and not also `Mary`.
        kept = (term for span, term in sorted(found.items()) if not any(_is_within(span, other) for other in found))
        unseen = (ExpectedTerm("", entry.renderings, entry.is_name) for entry in listed if not entry.source_forms)
        return list(dict.fromkeys([*kept, *unseen]))


def name_pairs(source: Bible, target: Bible) -> list[tuple[str, str]]:
    """Pairs each of the source's renderings of a proper name with each of the target's, to train on."""
    if not (source.has_renderings() and target.has_renderings()):
        return []
    theirs = target.key_terms()
    pairs = (
        (without_wildcards(rendering), without_wildcards(translation))
        for term_id, term in source.key_terms().items()
        if term.is_name and term_id in theirs and theirs[term_id].is_name
        for rendering, translation in itertools.product(term.renderings, theirs[term_id].renderings)
    )
    return list(dict.fromkeys(filter(all, pairs)))


def _find(entries: Iterable[_Entry], text: str) -> dict[tuple[int, int], ExpectedTerm]:
    folded, found = _fold(text), dict[tuple[int, int], ExpectedTerm]()
    for entry in entries:
        forms = (form for form in entry.source_forms if _longest_part(form) in folded)
        matches = [(form, match) for form in forms for match in _pattern(form).finditer(text)]
        for form, match in matches:
            if entry.is_name and not form.islower() and match[0].islower():  # `job` is not `Job`.
                continue
            earlier = found[match.span()].renderings if match.span() in found else ()
            renderings = tuple(dict.fromkeys([*earlier, *entry.renderings]))
            found[match.span()] = ExpectedTerm(match[0], renderings, entry.is_name)
    return found


def without_wildcards(rendering: str) -> str:
    return " ".join(rendering.replace("*", "").split())


def _usable(renderings: Iterable[str]) -> tuple[str, ...]:
    return tuple(rendering for rendering in renderings if any(map(str.isalpha, rendering)))


def _is_within(span: tuple[int, int], other: tuple[int, int]) -> bool:
    return span != other and other[0] <= span[0] and span[1] <= other[1]


def _fold(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


@functools.lru_cache(maxsize=2**16)
def _longest_part(rendering: str) -> str:
    return str(max(regex.split(r"[\s*]", _fold(rendering)), key=len))


@functools.lru_cache(maxsize=2**16)
def _pattern(rendering: str) -> regex.Pattern:
    """Matches whole words in any letter case and Unicode form. `*` is any letters or a word, and `**` a few words."""

    def word(text: str) -> str:
        if set(text) == {"*"}:
            return rf"\S+(?:\s+\S+){{0,{0 if text == '*' else 5}}}?"
        return f"{WORD_CHARACTER}{{0,30}}".join(map(regex.escape, regex.split(r"\*+", text)))

    spellings = {r"\s+".join(map(word, unicodedata.normalize(form, rendering).split())) for form in ("NFC", "NFD")}
    before, after = (IN_WORD.match(without_wildcards(rendering)[end]) for end in (0, -1))
    start, end = f"(?<!{WORD_CHARACTER})" if before else "", f"(?!{WORD_CHARACTER})" if after else ""
    return regex.compile(f"(?V1i){start}(?:{'|'.join(sorted(spellings))}){end}")
