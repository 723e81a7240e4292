"""Decides which spans of a sentence one model needs help with, at once or after it has lost them."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

from nmt_jax.inference.load import LoadedModel
from nmt_jax.inference.stand_ins import AMPERSANDS, stand_in_for_ampersand
from nmt_jax.records import SOURCE
from nmt_jax.text import currencies, languages, numbers, placeholders, verbatim
from nmt_jax.text.names import NameFinder, guess_names, may_copy_names
from nmt_jax.text.placeholders import Role, Span
from nmt_jax.text.rare_characters import RareCharacterFinder, RareSpans

# These write a prefix in lower case before a capital, as in nGaeilge and isiZulu, which is no camelCase.
_HAS_INNER_CAPITALS = frozenset(["ga", "gd", "nd", "nr", "sn", "ss", "sw", "ve", "xh", "zu"])
_DIGIT = regex.compile(r"\d")
_NUMBER = regex.compile(r"(?:(?<![^\s(])[-−+])?\d++(?:(?:[.,:/'’٫٬\xa0\u202f–-]| (?=\d{3}\b))\d++)*+")
_AMOUNT = regex.compile(rf"\p{{Sc}} ?{_NUMBER.pattern}|{_NUMBER.pattern}(?:[ \xa0]?\p{{Sc}})?")
_MEASURE = regex.compile(rf"(?<![\w.,]){_NUMBER.pattern}(?P<unit>[A-Za-zµ]{{1,4}}+)(?!\w)")
_UNITS_LIKE_WORDS = frozenset("glmVW")  # A corpus has these letters for other reasons, as in `I'm`.
_ASIDE = regex.compile(r"\([^\p{L}()]{1,2000}+\)")
_MIN_NUMBER_COPY_RATE = 0.3  # A corpus below it writes its numbers as words.
_MIN_TOKENS_OF_RARE_WORD, _MAX_COUNT_OF_RARE_WORD = 3, 2


class FoundSpans(NamedTuple):
    """The spans of a sentence. None overlaps another."""

    certain: Sequence[Span] = ()  # They are protected from the first attempt on.
    names: Sequence[Span] = ()  # The model gets a chance to copy these,
    symbols: Sequence[Span] = ()  # and these, which have characters that it has seldom seen.
    may_be_asides: Sequence[Span] = ()  # Those of `certain` that people also drop between any two words.


class SpanFinder:
    """Finds the spans to protect for one model, in one direction. Threads may share it."""

    def __init__(self, model: LoadedModel) -> None:
        self._model, profile = model, model.profile
        source_lang, target_lang = model.config.data.source_lang, model.config.data.target_lang
        self._names = NameFinder(profile, source_lang, target_lang)
        self._characters = RareCharacterFinder(profile, self._is_in_vocabulary, source_lang, target_lang)
        self._has_inner_capitals = languages.primary(source_lang) in _HAS_INNER_CAPITALS
        # An imported model has seen enough names to be left alone.
        is_imported = model.vocab.is_pretrained
        knows_all_words = profile is not None and profile.source.has_all_words
        self._guesses_names = not (is_imported or knows_all_words) and may_copy_names(source_lang, target_lang)
        self._is_rare_word = functools.lru_cache(10_000)(self._seems_rare)
        self._and = stand_in_for_ampersand(source_lang, target_lang)
        rate = profile.numbers.rate if profile else None
        self._copies_numbers = rate is None or rate >= _MIN_NUMBER_COPY_RATE

    def find(self, text: str, terms: Sequence[Span]) -> FoundSpans:
        """Returns the spans of `text` outside its glossary `terms`."""
        copied = [span for span in verbatim.find(text) if not self._is_ordinary_word(span.text)]
        copied = outside(sorted([*copied, *outside(self._unknown_measures(text), copied)]), terms)
        rare = self._characters.find(verbatim.blank(text, copied))
        if self._and and " &" in text:
            copied = _with_conjunctions(text, copied)
            rare = RareSpans(*(_with_conjunctions(text, spans) for spans in rare))
        names = outside(self._names.find(text), terms, copied)
        # A name with an unseen letter is protected whole.
        unseen = outside(rare.unseen, terms)
        unreadable_names = [name for name in names if not outside([name], unseen)] if unseen else []
        certain = _join_tags(text, verbatim.merge(text, [*copied, *unseen, *unreadable_names]))
        if "(" in text:
            certain = verbatim.merge(text, [*outside(self._asides(text, certain, rare.doubtful), terms), *certain])
        names = outside(names, certain)
        may_be_asides = [span for span in certain if span.role is Role.WORD and _may_be_aside(span)]
        return FoundSpans(certain, names, outside(rare.doubtful, terms, names, certain), may_be_asides)

    def lost(self, text: str, found: FoundSpans, taken: Sequence[Span], translation: str) -> list[Span]:
        """Returns the names, symbols and numbers of `text`, outside the `taken` spans, that `translation` has lost."""
        lost = [name for name in outside(found.names, taken) if not self._names.is_kept(name.text, translation)]
        symbols = outside(found.symbols, taken)
        if not all(_has_symbol(translation, span) for span in symbols):
            lost += symbols  # All of them, so that a pair of brackets is not parted.
        if self._copies_numbers and _DIGIT.search(text):
            rest = verbatim.blank(text, sorted([*taken, *lost]))
            # The sign of a protected amount must not pass for that of another.
            if self._amount_differs(rest, translation) or currencies.currency_differs(text, translation):
                amounts = [Span(match.start(), match.end(), match[0]) for match in _AMOUNT.finditer(rest)]
                lost += [span for span in amounts if self._amount_differs(span.text, translation)] or amounts
        return sorted(lost)

    def lost_guesses(self, text: str, taken: Sequence[Span], translation: str) -> list[Span]:
        """Returns what may be rare names that `translation` lacks, for a model whose words are not all known."""
        if not self._guesses_names:
            return []
        guesses = outside(guess_names(text, self._is_rare_word), taken)
        return [name for name in guesses if not self._names.is_kept(name.text, translation)]

    def may_copy(self, spans: Iterable[Span]) -> bool:
        """Returns whether the model knows all characters of `spans` well enough to have a chance of copying them."""
        return all(map(self._characters.is_common, {character for span in spans for character in span.text}))

    def _unknown_measures(self, text: str) -> list[Span]:
        """Returns the numbers that are joined to a unit which the model has hardly seen, as in `16GB`."""
        profile = self._model.profile
        if not (profile and profile.source.has_all_words and _DIGIT.search(text)):
            return []
        return [
            Span(match.start(), match.end(), match[0])
            for match in _MEASURE.finditer(text)
            if match["unit"] in _UNITS_LIKE_WORDS or profile.source.count(match["unit"]) <= _MAX_COUNT_OF_RARE_WORD
        ]

    def _asides(self, text: str, certain: Sequence[Span], doubtful: Sequence[Span]) -> list[Span]:
        """Returns the brackets that hold no word but need protection, as `(£30)` does. Such an aside is removed."""
        if self._model.config.data.placeholders and placeholders.find(text):  # The model has learnt `({0})`.
            return []
        inside = [span for span in certain if span.text not in "()"]
        asides = [
            Span(match.start(), match.end(), "", Role.SYMBOL) for match in _ASIDE.finditer(verbatim.blank(text, inside))
        ]
        asides = [aside for aside in asides if aside.start == 0 or not text[aside.start - 1].isalnum()]
        readable = set(outside(asides, certain, [span for span in doubtful if span.text in "()"]))
        return [aside for aside in asides if aside not in readable]

    def _amount_differs(self, source: str, translation: str) -> bool:
        target_lang = self._model.config.data.target_lang
        return numbers.numbers_differ(source, translation, target_lang) or currencies.currency_differs(
            source, translation
        )

    def _is_ordinary_word(self, text: str) -> bool:
        """Returns whether what looks like camelCase is a word for the model to translate."""
        if not text.isalpha():
            return False
        profile = self._model.profile
        return self._has_inner_capitals or bool(profile and profile.source.count(text) > 2 * profile.target.count(text))

    def _seems_rare(self, word: str) -> bool:
        if self._model.profile and self._model.profile.source.count(word) > _MAX_COUNT_OF_RARE_WORD:
            return False
        return min(map(len, self._model.vocab.encode_bare([word, word.lower()]))) >= _MIN_TOKENS_OF_RARE_WORD

    def _is_in_vocabulary(self, character: str) -> bool:
        vocab = self._model.vocab
        (ids,) = vocab.encode_bare([character])
        tokens = vocab.tokenizer_spec().pieces_by_side[SOURCE]
        return vocab.special.unknown not in ids and not any(tokens[token].startswith("<0x") for token in ids)


def _has_symbol(translation: str, span: Span) -> bool:
    """Returns whether `translation` has a word whole, or the signs of an amount, whose digits it may regroup.

    A currency may become its name.
    """
    if span.text[0].isalpha():
        return span.text in translation
    if regex.search(r"\p{Sc}", span.text):
        return not currencies.currency_differs(span.text, translation)
    return all(sign in translation for sign in span.text if not (sign.isalnum() or sign.isspace() or sign in ".,"))


def outside(spans: Sequence[Span], *all_others: Sequence[Span]) -> list[Span]:
    """Returns the spans that overlap none of the others."""
    covered = (
        {index for others in all_others for span in others for index in range(span.start, span.end)} if spans else ()
    )
    return [span for span in spans if not covered or covered.isdisjoint(range(span.start, span.end))]


def _may_be_aside(span: Span) -> bool:
    """Returns False for a placeholder, a name and an amount, which surely have a place in the grammar."""
    return span.text[0] not in "%{$<&" and not (
        span.text[0].isupper() or span.text[0].isdigit() or span.text[-1].isdigit()
    )


def _with_conjunctions(text: str, spans: Sequence[Span]) -> list[Span]:
    """Returns `spans`, of which each `&` between two words has a place in the grammar."""
    return [
        span._replace(role=Role.WORD)
        if span.text in AMPERSANDS and text[max(0, span.start - 1) : span.end + 1] == f" {span.text} "
        else span
        for span in spans
    ]


def _join_tags(text: str, spans: Sequence[Span]) -> list[Span]:
    """Makes one span of each row of hashtags or handles."""
    gaps = [
        Span(first.end - 1, second.start + 1, "")
        for first, second in itertools.pairwise(spans)
        if first.text[0] in "#@" and second.text[0] in "#@" and text[first.end : second.start] == " "
    ]
    return verbatim.merge(text, [*spans, *gaps]) if gaps else list(spans)
