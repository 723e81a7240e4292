"""Notices a translation whose length is far from what its source leads one to expect."""

import dataclasses
from collections.abc import Mapping

import regex

from nmt_jax.text import scripts
from nmt_jax.text.profile import TextProfile

# Characters that say as much as several letters of an alphabet, and as how many.
_WEIGHTS = (
    (regex.compile(rf"{scripts.HAN}+"), 3.0),
    (regex.compile(rf"[\p{{Hangul}}\p{{Ethiopic}}{scripts.KANA}]+"), 1.8),
)
_SLACK = 15  # Added to both lengths, since the ratio of two short texts says little.
_MIN_LINES = 50  # Of a profile whose ratio is to be trusted.


@dataclasses.dataclass(frozen=True)
class ExpectedLength:
    """The usual ratio of a target's length to its source's, and the factor by which a line may stray from it."""

    ratio: float = 1.0
    tolerance: float = 1.9

    @classmethod
    def of(cls, profile: TextProfile | None) -> "ExpectedLength":
        """Returns the ratio of the training text. Where that is unknown, the tolerance covers any pair of languages."""
        if profile is None or profile.source.lines < _MIN_LINES:
            return cls()
        source, target = _total(profile.source.characters), _total(profile.target.characters)
        return cls(target / source, tolerance=1.55) if source and target else cls()

    def is_too_short(self, source: str, translation: str) -> bool:
        if not any(map(str.isalnum, translation)):
            return any(map(str.isalpha, source))
        return self._excess(source, translation) < 1 / self.tolerance

    def is_too_long(self, source: str, translation: str) -> bool:
        return self._excess(source, translation) > self.tolerance

    def _excess(self, source: str, translation: str) -> float:
        return (length(translation) + _SLACK) / (self.ratio * length(source) + _SLACK)


def length(text: str) -> float:
    """Returns the length of `text` in characters, of which a dense one, such as a Chinese, counts as several."""
    total = float(len(text))
    if not text.isascii():
        total += sum((weight - 1) * sum(map(len, pattern.findall(text))) for pattern, weight in _WEIGHTS)
    return total


def _total(characters: Mapping[str, int]) -> float:
    return sum(length(character) * count for character, count in characters.items())
