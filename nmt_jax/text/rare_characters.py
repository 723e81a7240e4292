"""Finds the symbols, and the words in other letters, that a model has seen seldom or never."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import regex

from nmt_jax.text import languages, scripts
from nmt_jax.text.placeholders import Role, Span
from nmt_jax.text.profile import TextProfile

_RARE = 50  # A model may not have learnt to copy a symbol that it has seen no more often than this.
_MIN_COPY_RATE = 0.5
_MAX_REMEMBERED = 50_000  # Characters.
# Stops, commas, quotes and hyphens follow each language's own rules, so they are never copied.
_SYMBOL = regex.compile(r"(?V1)[[\p{S}\p{No}\p{P}\p{Co}]--[\p{Term}\p{Quotation_Mark}¿¡‐‑´`-]]")
_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_DIGITS = r"\d(?:[\d.,\xa0\u202f]{0,30}\d)?"
_SIGN = r"[\p{Sc}\p{No}°‰µ±№§#%]"
# The words of a script with no spaces end where those of one with spaces begin.
_UNSPACED = rf"[{scripts.UNSPACED}{scripts.LONG_VOWEL_MARK}]"
_INITIALS = r"\p{Lu}{1,4}&\p{Lu}{1,4}\b"  # As in AT&T.
_WORD = rf"{_INITIALS}|{_UNSPACED}[{_UNSPACED}\p{{M}}]*+|\p{{L}}[[\p{{L}}\p{{M}}\u200c\u200d]--{_UNSPACED}]*+"
_AMOUNT = (
    rf"(?:\b[A-Z]{{1,2}}(?=\$))?[\p{{Sc}}±№§#][ \xa0]?{_DIGITS}(?:[kKMB]\b|[mb]n?\b)?"
    rf"|(?<![\d.,]){_DIGITS}[ \xa0\u202f]?{_SIGN}(?:(?<=°)[CF]\b)?"
)
_OPTIONAL_ENDING = r"(?<=\p{L})\(\p{L}{1,3}\)"  # As in file(s).
_TOKEN = regex.compile(rf"(?V1)(?P<amount>{_AMOUNT})|(?P<word>{_WORD})|{_OPTIONAL_ENDING}|[^\s\d]\p{{M}}*+")


class RareSpans(NamedTuple):
    """The spans of a text that have rare characters."""

    unseen: list[Span]  # The model cannot read or cannot write them.
    doubtful: list[Span]  # The model may copy them, or not.


class RareCharacterFinder:
    """Finds what one model is unlikely to copy. `is_in_vocabulary` says whether a character has a token of its own."""

    def __init__(
        self,
        profile: TextProfile | None,
        is_in_vocabulary: Callable[[str], bool],
        source_lang: str,
        target_lang: str,
    ) -> None:
        self._profile, self._source_lang, self._target_lang = profile, source_lang, target_lang
        self._is_in_vocabulary = functools.lru_cache(_MAX_REMEMBERED)(is_in_vocabulary)
        self._is_ordinary = functools.lru_cache(_MAX_REMEMBERED)(self._is_ordinary_character)
        self._copies_foreign_words = bool(profile and (profile.foreign_words.rate or 0) >= _MIN_COPY_RATE)

    def find(self, text: str) -> RareSpans:
        """Returns the symbols, amounts and words of `text` that have a rare character, in order."""
        spans = RareSpans([], [])
        if rare := {character for character in set(text) if not self._is_ordinary(character)}:
            for span in _join_phrases(text, self._tokens_with(text, rare)):
                is_unseen = any(map(self.is_unseen, rare.intersection(span.text)))
                (spans.unseen if is_unseen else spans.doubtful).append(span)
        return spans

    def is_unseen(self, character: str) -> bool:
        """Returns whether the model's sources never had `character`, as far as the profile or the vocabulary shows."""
        if self._profile and character in self._profile.source.characters:
            return False
        return bool(self._profile and self._profile.source.has_all_words) or not self._is_in_vocabulary(character)

    def is_common(self, character: str) -> bool:
        """Returns whether the model has often read and written `character`. With too little known, any token counts."""
        if self._profile and self._profile.source.has_all_words:
            sides = self._profile.source, self._profile.target
            return character.isspace() or all(side.characters.get(character, 0) > _RARE for side in sides)
        return character.isspace() or self._is_in_vocabulary(character)

    def _is_ordinary_character(self, character: str) -> bool:
        if character.isalpha():
            if not self._is_in_script(character, self._source_lang):
                return not (self._copies_foreign_words or self.is_unseen(character))
            # A word of the source's own script is of use to a reader only if the target has that script too.
            is_copyable = character.lower() != character.upper() and self._is_in_script(character, self._target_lang)
            return not (is_copyable and self.is_unseen(character) and self.is_unseen(character.swapcase()[0]))
        if not _SYMBOL.match(character):
            return True
        if self._profile and self._profile.source.characters.get(character, 0) > _RARE:
            return True
        # A model whose text is not all known may well put other punctuation in the place of this.
        is_punctuation = not regex.match(r"[\p{S}\p{No}]", character)
        is_text_known = self._profile and self._profile.source.has_all_words
        return is_punctuation and not is_text_known and self._is_in_vocabulary(character)

    @staticmethod
    def _is_in_script(letter: str, language: str) -> bool:
        """Returns whether `language` writes `letter`. An unknown language, and one of several scripts, writes any."""
        script = languages.script(language)
        if script in ("Hans", "Hant", "Jpan", "Kore"):
            return bool(regex.match(rf"{_UNSPACED}|\p{{Hangul}}", letter, regex.V1))
        return languages.is_in_script_of(letter, language) or bool(regex.match(r"\p{Script=Common}", letter))

    @staticmethod
    def _tokens_with(text: str, rare: set[str]) -> Iterator[Span]:
        for match in _TOKEN.finditer(text):
            if not rare.isdisjoint(token := match[0]):
                role = Role.WORD if match["amount"] or match["word"] else Role.SYMBOL
                if token in _BRACKETS or token in _BRACKETS.values():
                    role = Role.OPENING if token in _BRACKETS else Role.CLOSING
                yield Span(match.start(), match.end(), token, role)


def _join_phrases(text: str, spans: Iterator[Span]) -> Iterator[Span]:
    """Joins the words that only a space or a hyphen parts, since a foreign phrase has one place in its sentence."""
    first = last = None
    for span in spans:
        if first and last:
            if (
                last.text[0].isalpha()
                and span.text[0].isalpha()
                and text[last.end : span.start] in ("", " ", "-", ", ")
            ):
                last = span
                continue
            yield Span(first.start, last.end, text[first.start : last.end], first.role)
        first = last = span
    if first and last:
        yield Span(first.start, last.end, text[first.start : last.end], first.role)
