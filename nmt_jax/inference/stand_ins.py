"""Stand-ins: common names and numbers that a model reads and copies in place of those that it would garble."""

import bisect
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from nmt_jax.text import languages, names
from nmt_jax.text.placeholders import Span
from nmt_jax.text.profile import TextProfile

_USUAL_NAMES = ("Tom", "John", "David", "Anna", "Peter", "Maria")  # For a model whose training text is not known.
VARIANTS = 3  # How many choices of stand-ins there are for a sentence.
# Small numbers are often written as words, so these are larger.
_NUMBERS = ("30", "25", "50", "45", "60", "18", "35", "15", "40", "80", "17", "19", "70")
_HUNDREDS = ("500", "200", "300", "100")
_YEARS = ("2013", "2003", "2012", "2010", "1980", "2008")
_TIMES = ("2:30", "6:30", "8:30", "10:30")
# In these languages, and in an English ordinal, the word after a number depends on its last digit.
_AGREES_WITH_LAST_DIGIT = frozenset(["be", "bs", "hr", "lt", "lv", "pl", "ru", "sr", "uk"])
_NUMERIC = regex.compile(r"[^\p{L}%{<]*\d\P{L}*|[A-Z]{0,2}\p{Sc}.*\d.*|\d.*°[CF]|%(?:\d\$|\(\w+\))?[-+'\d.]*l*[diuf]")
# A lone `&` is read as the source's word for it, and takes the place of the target's.
_AND = {
    **{"en": "and", "de": "und", "es": "y|e", "fr": "et", "it": "e|ed", "pt": "e", "nl": "en", "sv": "och", "da": "og"},
    **{"cs": "a", "pl": "i|oraz", "tr": "ve", "ru": "и", "uk": "і|й|та", "fi": "ja", "hu": "és", "id": "dan"},
}
_YEAR, _TIME = re.compile(r"1[5-9]\d\d|20\d\d"), re.compile(r"\d\d?:\d\d(?::\d\d)?")


class StandIn(NamedTuple):
    """What the model reads in place of a span."""

    text: str
    pattern: str  # Matches it in a translation. Any group `kept` is an ending that stays.
    occurrences: int = 1  # Of `text` in the sentence that the model reads.
    rank: int = 0  # Which of them this is.


AMPERSANDS = ("&", "&amp;")


def stand_in_for_ampersand(source_lang: str, target_lang: str) -> StandIn | None:
    """Returns the two languages' words for `&`, if they are known."""
    source, target = (_AND.get(languages.primary(code)) for code in (source_lang, target_lang))
    return StandIn(source.split("|")[0], rf"(?<= )(?:{target})(?= )") if source and target else None


class StandIns:
    """Chooses the stand-ins for one model, in one direction."""

    def __init__(self, profile: TextProfile | None, source_lang: str, target_lang: str) -> None:
        self._names: Sequence[str] = _USUAL_NAMES
        if profile and profile.source.has_all_words:
            self._names = profile.copied_names
        self._and = stand_in_for_ampersand(source_lang, target_lang)
        self._ending = names.name_ending(target_lang)
        self._keeps_last_digit = not _AGREES_WITH_LAST_DIGIT.isdisjoint(
            map(languages.primary, (source_lang, target_lang))
        )

    def choose(self, text: str, spans: Sequence[Span], variant: int) -> list[StandIn] | None:
        """Returns a stand-in for each span, none of which `text` has, or None if there are too few.

        Each `variant` makes other choices. The last takes numbers for names too, since some models copy nothing else.
        """
        chosen: list[StandIn] = []
        taken = text.lower()
        for span in spans:
            if span.text in AMPERSANDS and self._and:
                conjunctions = re.finditer(rf"(?<= )(?:&|&amp;|{self._and.text})(?= )", text)
                starts = [match.start() for match in conjunctions]
                chosen.append(self._and._replace(rank=bisect.bisect_left(starts, span.start), occurrences=len(starts)))
                continue
            free = [candidate for candidate in self._candidates(text, span, variant) if candidate.lower() not in taken]
            free = free or [number for number in _NUMBERS if number not in taken]
            if not free:
                return None
            choice = free[variant % len(free)]
            taken += f" {choice.lower()}"
            chosen.append(StandIn(choice, self._pattern(choice, text[span.end : span.end + 1].isalpha())))
        return chosen

    def _candidates(self, text: str, span: Span, variant: int) -> Iterator[str]:
        if not _NUMERIC.fullmatch(span.text):
            yield from self._names if self._names and variant < VARIANTS - 1 else _NUMBERS
        elif _TIME.fullmatch(span.text) and variant < VARIANTS - 1:
            yield from _TIMES
        elif _YEAR.fullmatch(span.text) and variant < VARIANTS - 1:
            yield from _YEARS
        elif re.search(r"(?<!1)[1-4]$", span.text) and (self._keeps_last_digit or text[span.end :][:1].isalpha()):
            yield from (f"{tens}{span.text[-1]}" for tens in "234567")
        elif sum(map(str.isdigit, span.text)) > 2 and variant == 0:
            yield from _HUNDREDS
        else:
            yield from _NUMBERS

    def _pattern(self, stand_in: str, has_suffix: bool) -> str:
        if stand_in[0].isdigit():
            no_suffix = "" if has_suffix else r"(?!\p{LC})"
            return rf"(?<![\d\p{{LC}}]|\d[.,:]){stand_in.replace(':', '[:.]')}(?![.,:]?\d){no_suffix}"
        # A genitive s suits any name, but the case ending of one name need not suit another.
        ending = f"(?:{self._ending})" if self._ending != "s?" else "(?P<kept>s)?"
        return rf"(?<!\p{{LC}}){regex.escape(stand_in)}{ending}(?!\p{{LC}})"
