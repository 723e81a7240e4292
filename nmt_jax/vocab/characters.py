"""Finds the known characters that a new one is like."""

import collections
import re
import unicodedata
from collections.abc import Iterable

_MOST_OF_A_KIND = 32


class Alphabet:
    def __init__(self, tokens: Iterable[str]) -> None:
        """`tokens` come in the order of their frequency, as a vocabulary's do."""
        self._known = dict.fromkeys(token for token in tokens if len(token) == 1)
        self._kinds = collections.defaultdict(list)
        for character in self._known:
            self._kinds[_kind(character)].append(character)
            self._kinds[unicodedata.category(character)[0]].append(character)

    def like(self, character: str) -> list[str]:
        """Itself, its other case, or its plain letter, or else the commonest of its script and category."""
        name = unicodedata.name(character, "")
        plain = re.fullmatch(r"LATIN (SMALL|CAPITAL) .*?\b([A-Z])\b.*", name)  # As in B WITH HOOK, or OPEN E.
        letter = "" if not plain else plain[2].lower() if plain[1] == "SMALL" else plain[2]
        for near in (character, character.swapcase(), unicodedata.normalize("NFD", character)[0], letter):
            if near in self._known:
                return [near]
        return (self._kinds[_kind(character)] or self._kinds[unicodedata.category(character)[0]])[:_MOST_OF_A_KIND]


def _kind(character: str) -> str:
    return f"{unicodedata.name(character, '').partition(' ')[0]} {unicodedata.category(character)}"
