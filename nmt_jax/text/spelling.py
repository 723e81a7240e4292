"""Typo correction: reads a word that a model has never seen as the common word that is one edit away.

It is a noisy-channel model. A word is corrected if a typo of a known word explains it better than a new word does,
where a character model says what new words look like. It sees no context, so it cannot mend a typo that spells a
known word.
"""

import collections
import functools
import math
import unicodedata
from collections.abc import Collection, Iterator

from nmt_jax.text import casing, placeholders
from nmt_jax.text.lexicon import ProfileLexicon
from nmt_jax.text.placeholders import Span
from nmt_jax.text.profile import WORD

_TYPO_RATE = 0.001  # The prior probability of a typo. A higher one mends few more, and changes many more real words.
_MIN_LENGTH = 4  # A word of one letter less is corrected only if two of its letters are swapped.
_MAX_LENGTH = 24
_MIN_COUNT = 3  # Of a correction in the training text.
_MIN_TRAINING_WORDS = 20_000  # In less text, most real words are unseen.
_MAX_UNSEEN = 4  # A sentence with more unseen words is of another domain or language.
_MAX_ALPHABET = 60
_KEYBOARDS = (("qwertyuiop", "asdfghjkl", "zxcvbnm"), ("йцукенгшщзхъ", "фывапролджэ", "ячсмитьбю"))
_VOWELS, _SIBILANTS = "aeiouy", "csz"
_MIN_LENGTH_FOR_VOWELS = 6  # In a shorter word, another vowel mostly makes another word.
# Two endings are inflections if this many of the stems that have one, and this share of them, have the other too.
_MIN_INFLECTED_STEMS, _MIN_INFLECTED_SHARE = 6, 0.15
_MAX_STEMS = 300  # The commonest that are tried.
_MIN_STEM_LENGTH, _MAX_ENDING_LENGTH = 3, 2


class SpellingCorrector:
    """Corrects typos towards the words of a model's training text, which the lexicon must have in full."""

    def __init__(self, lexicon: ProfileLexicon) -> None:
        self._lexicon = lexicon
        self._side = lexicon.side
        self._correction = functools.lru_cache(maxsize=4096)(self._find_correction)
        self._is_inflection = functools.lru_cache(maxsize=4096)(self._count_as_inflection)

    def correct(self, text: str, keep: Collection[str] = ()) -> tuple[str, list[tuple[str, str]]]:
        """Returns a sentence with its typos corrected, and each with its correction. Words in `keep` are not typos."""
        known, all_words = self._side.words, WORD.findall(text)
        unseen = {word for word in all_words if word not in known and not self._side.count(word)}
        if not 0 < len(unseen) <= min(_MAX_UNSEEN, len(all_words) / 2) or self._lexicon.total < _MIN_TRAINING_WORDS:
            return text, []
        first, hides_names, typos = casing.first_word(text), text.islower(), []
        for word in WORD.finditer(text):
            if word[0] not in unseen or word[0].lower() in keep or _touches_code(text, word.start(), word.end()):
                continue
            if word[0].islower():
                correction = self._correction(word[0], hides_names)
            elif first and word.start() == first.start() and casing.is_capitalised(word[0]):
                correction = self._correct_first_word(word[0])
            else:
                continue
            if correction:
                typos.append(Span(word.start(), word.end(), correction))
        corrected = placeholders.replace_spans(text, typos, [typo.text for typo in typos])
        return corrected, list(dict.fromkeys((text[typo.start : typo.end], typo.text) for typo in typos))

    def _correct_first_word(self, word: str) -> str | None:
        """Corrects a word whose capital may be a name's only if it has the very letters of a common first word."""
        small = casing.lower(word, self._lexicon.language)
        correction = self._correction(small, True)
        if not correction or set(correction) != set(small) or len(correction) > len(small):
            return None
        capitalised = casing.capitalise(correction, self._lexicon.language)
        return capitalised if self._side.first_words.get(capitalised, 0) >= _MIN_COUNT else None

    def _find_correction(self, word: str, may_be_name: bool) -> str | None:
        if not _MIN_LENGTH - 1 <= len(word) <= _MAX_LENGTH:
            return None
        candidates: dict[str, float] = collections.defaultdict(float)
        for candidate, probability in self._edits(word):
            if candidate in self._side.words and (count := self._side.count(candidate)) >= _MIN_COUNT:
                candidates[candidate] += probability * count / self._lexicon.total
        if not candidates or any(self._differ_by_inflection(word, candidate) for candidate in candidates):
            return None
        best = max(candidates, key=candidates.__getitem__)
        kinds = (False, True) if may_be_name else (False,)
        as_new = max(self._lexicon.log_probability_as_new(word, is_name=is_name) for is_name in kinds)
        is_clear = 2 * candidates[best] > sum(candidates.values())
        return best if is_clear and math.log(_TYPO_RATE * candidates[best]) > as_new else None

    def _edits(self, word: str) -> Iterator[tuple[str, float]]:
        """Yields each string that is one edit from `word`, with the probability that a typo in it gives `word`."""
        per_place = 1 / (5 * len(word))  # A letter is swapped, dropped, doubled, added or replaced.
        per_letter = per_place / 5  # One of the few that are near, or that sound alike.
        for index in range(len(word) - 1):
            yield word[:index] + word[index + 1] + word[index] + word[index + 2 :], per_place
        if len(word) < _MIN_LENGTH:
            return
        for index in range(len(word) + 1):
            head, tail = word[:index], word[index:]
            yield from ((head + letter + tail, per_place) for letter in self._alphabet)
            if tail:
                slips = _likely_slips(tail[0], is_long_word=len(word) >= _MIN_LENGTH_FOR_VOWELS)
                if head[-1:] == tail[0]:
                    yield head + tail[1:], per_place
                elif not slips.isdisjoint(head[-1:] + tail[1:2]):
                    yield head + tail[1:], per_letter
                replacements = (letter for letter in self._alphabet if _without_accent(letter) in slips)
                yield from ((head + letter + tail[1:], per_letter) for letter in replacements)

    def _differ_by_inflection(self, word: str, other: str) -> bool:
        """Returns whether two words differ only in endings that many known words have both of, as `walks`, `walk`."""
        longest = max(len(word), len(other))
        return any(
            word[:stem_length] == other[:stem_length] and self._is_inflection(word[stem_length:], other[stem_length:])
            for stem_length in range(max(_MIN_STEM_LENGTH, longest - _MAX_ENDING_LENGTH), longest)
        )

    def _count_as_inflection(self, ending: str, other_ending: str) -> bool:
        ending, other_ending = sorted((ending, other_ending), key=len, reverse=True)
        stems = self._stems_by_ending.get(ending, [])[:_MAX_STEMS]
        with_both = sum(self._side.count(stem + other_ending) > 0 for stem in stems)
        return with_both >= max(_MIN_INFLECTED_STEMS, _MIN_INFLECTED_SHARE * len(stems))

    @functools.cached_property
    def _stems_by_ending(self) -> dict[str, list[str]]:
        stems = collections.defaultdict(list)
        for word in self._side.words:
            for length in range(1, min(_MAX_ENDING_LENGTH, len(word) - _MIN_STEM_LENGTH) + 1):
                stems[word[-length:]].append(word[:-length])
        return dict(stems)

    @functools.cached_property
    def _alphabet(self) -> list[str]:
        characters = self._side.characters
        letters = [character for character in characters if character.islower() or character in "'’"]
        return sorted(letters, key=lambda letter: -characters[letter])[:_MAX_ALPHABET]


@functools.cache
def _likely_slips(letter: str, *, is_long_word: bool) -> frozenset[str]:
    """Returns the plain letters for which people type `letter`: itself, the keys around it, and those of its sound."""
    letter = _without_accent(letter)
    slips = {letter}
    for rows in _KEYBOARDS:
        for number, row in enumerate(rows):
            if (column := row.find(letter)) >= 0:
                slips.update(row[max(0, column - 1) : column + 2])
                slips.update(rows[number - 1][column : column + 2] if number else "")
                slips.update(rows[number + 1][max(0, column - 1) : column + 1] if number < 2 else "")
    for alike in (_VOWELS, _SIBILANTS) if is_long_word else ():
        slips.update(alike if letter in alike else "")
    return frozenset(slips)


def _without_accent(letter: str) -> str:
    return unicodedata.normalize("NFD", letter)[0] if letter != "й" else letter


def _touches_code(text: str, start: int, end: int) -> bool:
    """Returns whether a word is joined to a digit or a placeholder, and so is no whole word."""
    neighbours = text[start - 1 : start] + text[end : end + 1]
    return any(character.isdigit() or character == placeholders.STAND_IN for character in neighbours)
