"""Truecasing: gives each word of a sentence the case that it usually has, and a translation the case of its source."""

import enum
from collections.abc import Collection, Sequence

import regex

from nmt_jax.text import casing, placeholders
from nmt_jax.text.lexicon import Lexicon
from nmt_jax.text.placeholders import Span
from nmt_jax.text.profile import WORD

_RARE_SHARE = 0.05  # A form with less of its word's uses is not how the word is written.
_REGULAR_SHARE = 0.2
# Acronyms that spell a common English word.
_AMBIGUOUS_ACRONYMS = frozenset({"AM", "AS", "AT", "ID", "IN", "IT", "OR", "US", "WHO", "AIDS"})
_NO_VOWEL = regex.compile(r"[B-DF-HJ-NP-TV-XZ]+")
# What Title Case gives a capital. Styles differ on the rest of `T-shirt`, `Don't` and `3rd`.
_TITLE_WORD = regex.compile(r"(?<![\p{L}\p{M}\d]['’.-]?)\p{L}[\p{L}\p{M}]*+")
_CASELESS_LETTER = regex.compile(r"\p{Lo}")


class Case(enum.Enum):
    """How a sentence as a whole is written."""

    SENTENCE = enum.auto()
    CAPITALS = enum.auto()
    TITLE = enum.auto()
    LOWER = enum.auto()  # No capital at all.


class Truecaser:
    """Truecases the sentences of one language. They have no placeholders but `placeholders.STAND_IN`."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._language = lexicon.language

    def case_of(self, text: str) -> Case:
        """Returns how a sentence is written. One that has only acronyms, or only names, is an ordinary sentence."""
        if text.islower():
            first = casing.first_word(text)
            return Case.LOWER if first and casing.has_case(first[0]) else Case.SENTENCE
        if casing.is_in_capitals(text):
            words = WORD.findall(text)
            # In Chinese or Arabic, the only letters with a case are often those of an acronym.
            is_cased = 4 * len(_CASELESS_LETTER.findall(text)) < sum(map(len, words))
            if is_cased and any(len(word) > 1 and not self._is_acronym(word) for word in words):
                return Case.CAPITALS
            return Case.SENTENCE
        return Case.TITLE if self._is_title(text) else Case.SENTENCE

    def truecase(self, text: str, case: Case, keep: Collection[str] = ()) -> str:
        """Returns a sentence that is written in `case` with its words in their usual case, except those in `keep`.

        The first word keeps its capital, or its lack of one unless it is a name.
        """
        if case is Case.SENTENCE and not any(map(_is_long_and_in_capitals, WORD.findall(text))):
            return text
        words = [Span(word.start(), word.end(), word[0]) for word in WORD.finditer(text)]
        forms = self._quieten(words) if case is Case.SENTENCE else self._usual_forms(words, case)
        forms = [
            word.text if word.text in keep or _is_part_of_code(text, word) else form
            for word, form in zip(words, forms, strict=True)
        ]
        truecased, first = placeholders.replace_spans(text, words, forms), casing.first_word(text)
        if first and first[0][0].istitle() and (case is Case.SENTENCE or self._lexicon.capital_starts >= 0.5):
            return casing.with_capital_start(truecased, self._language)
        return truecased

    def without_capital_start(self, text: str, names: Collection[str] = ()) -> str:
        """Returns a sentence whose first word is written as within a sentence. Any of `names` keeps its capital."""
        word = casing.first_word(text)
        if not (word and casing.is_capitalised(word[0])) or word[0] in names:
            return text
        form = self._lexicon.usual_form(word[0])
        has_own_capital = self._lexicon.looks_like_name(word[0]) if form is None else form[0].istitle()
        following = WORD.match(text, word.end() + 1)
        is_attribute = self._is_attribute(word[0], following[0] if following else "")
        if has_own_capital and not (is_attribute or self._is_often_small(word[0])):
            return text
        return text[: word.start()] + casing.lower(word[0], self._language) + text[word.end() :]

    def _is_title(self, text: str) -> bool:
        words = _TITLE_WORD.findall(text)
        small = [word for word in words if word.islower()]
        if not all(casing.is_minor_word(word, self._language) for word in small) or small[:1] == words[:1]:
            return False
        unusual_capitals = sum(
            casing.is_capitalised(word) and self._lexicon.share(word) < _RARE_SHARE and self._is_common_word(word)
            for word in words[1:]
        )
        return unusual_capitals >= (1 if self._lexicon.is_reliable else 2)

    def _is_common_word(self, word: str) -> bool:
        return (self._lexicon.usual_form(word) or "").islower()

    def _is_acronym(self, word: str) -> bool:
        form = self._lexicon.usual_form(word)
        if form is None:
            return len(word) <= 3 or bool(_NO_VOWEL.fullmatch(word))
        return form == word or word in _AMBIGUOUS_ACRONYMS

    def _quieten(self, words: Sequence[Span]) -> list[str]:
        """Returns the words of an ordinary sentence, with those that are shouted in their usual case."""
        texts = [word.text for word in words]
        is_shouted = [
            _is_long_and_in_capitals(word) and word not in _AMBIGUOUS_ACRONYMS and self._lexicon.is_shouted(word)
            for word in texts
        ]
        # A word in capitals beside a shouted one is shouted too, however short.
        return [
            (self._lexicon.usual_form(word) or word)
            if casing.is_in_capitals(word) and any(is_shouted[max(0, index - 1) : index + 2])
            else word
            for index, word in enumerate(texts)
        ]

    def _usual_forms(self, words: Sequence[Span], case: Case) -> list[str]:
        forms = [self._usual_form(word.text, case, is_alone=len(words) == 1) for word in words]
        for index in range(len(words) - 1):
            form, following = forms[index], forms[index + 1]
            if words[index].end + 1 != words[index + 1].start:
                continue
            if self._is_attribute(form, following):
                forms[index] = casing.lower(form, self._language)
            elif self._starts_name(form, following):
                forms[index] = casing.capitalise(form, self._language)
        return forms

    def _usual_form(self, word: str, case: Case, *, is_alone: bool) -> str:
        if case is Case.TITLE and not casing.is_capitalised(word.replace("’", "'").partition("'")[0]):
            return word
        if case is Case.LOWER and self._is_often_small(word):
            return word
        if form := self._lexicon.usual_form(word):
            return form
        if case is Case.CAPITALS and self._is_acronym(word):
            return word
        small = casing.lower(word, self._language)
        may_be_name = not (case is Case.LOWER and (is_alone or len(word) < 3))
        return (
            casing.capitalise(small, self._language) if may_be_name and self._lexicon.looks_like_name(word) else small
        )

    def _is_often_small(self, word: str) -> bool:
        """Returns whether lower case is a regular way to write a word, as with `mark`, if not the commonest."""
        if casing.capitalises_nouns(self._language):
            return False
        return self._lexicon.share(casing.lower(word, self._language)) >= _REGULAR_SHARE

    def _is_attribute(self, word: str, following: str) -> bool:
        """Returns whether a German word that can be a noun or an adjective stands before a noun: `junge Frau`."""
        if not (casing.capitalises_nouns(self._language) and casing.is_capitalised(following)):
            return False
        return casing.is_capitalised(word) and self._lexicon.share(casing.lower(word, self._language)) >= _REGULAR_SHARE

    def _starts_name(self, word: str, following: str) -> bool:
        """Returns whether a word that often has a capital stands before a name: `New York`."""
        if casing.capitalises_nouns(self._language) or len(following) < 3 or not casing.is_capitalised(following):
            return False
        is_name = self._lexicon.share(following) > 0.9 and "'" not in following
        return is_name and self._lexicon.share(casing.capitalise(word, self._language)) >= _RARE_SHARE


def _is_long_and_in_capitals(word: str) -> bool:
    return len(word) > 1 and casing.is_in_capitals(word)


def _is_part_of_code(text: str, word: Span) -> bool:
    """Returns whether a word is part of something like `MP3`, `A4` or `U.S.`, whose case is not a word's."""
    before, after = text[max(0, word.start - 2) : word.start], text[word.end : word.end + 2]
    is_initial = len(word.text) == 1 and (before[-1:] == "." or (after[:1] == "." and after[1:].isalpha()))
    return is_initial or after[:1].isdigit() or (before[-1:].isdigit() and len(word.text) == 1)
