"""A user's terms, and where they occur."""

import functools
import logging
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import regex

from nmt_jax.corpora import ReadOptions, open_corpus
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.errors import UserError
from nmt_jax.text import placeholders, scripts
from nmt_jax.text.placeholders import Span
from nmt_jax.text.segmentation import GRAPHEME

log = logging.getLogger(__name__)

_UNSPACED = f"[{scripts.UNSPACED}ー]"
_IN_WORD = rf"[\w--{_UNSPACED}]"
_UNIT = regex.compile(rf"(?V1){_IN_WORD}+|{GRAPHEME}(?<!\s)")
_WORD_END = regex.compile(rf"(?V1){_IN_WORD}")
_SENTENCE_START = regex.compile(r"(?r)(?:^|[.!?]\s)[\s\p{P}]*")
_MOST_UNITS = 50  # The words and signs of a source term.
_LONGEST_TERM = 500  # Characters, of either side.


class Glossary:
    """A source term matches whole words in any letter case, but for one in capitals. The longest wins."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._targets: dict[tuple[str, ...], str] = {}
        self._beginnings: set[tuple[str, ...]] = set()
        twice = []
        for source, target in pairs:
            units = tuple(_UNIT.findall(_usual(source)))
            if len(units) > _MOST_UNITS or max(len(source), len(target)) > _LONGEST_TERM:
                raise UserError(f"The glossary has {source!r:.60}, which is too long for a term. Remove it.")
            key = units if source.isupper() else tuple(map(str.casefold, units))
            target = " ".join(target.split())
            if self._targets.setdefault(key, target) != target:
                twice.append(source)
            self._beginnings.update(tuple(map(str.casefold, units[:end])) for end in range(1, len(units) + 1))
        if twice:
            log.warning(
                "The glossary has %d term(s) twice, first %r. The first translation is used.", len(twice), twice[0]
            )

    @classmethod
    def read(cls, name: str, source_lang: str, target_lang: str) -> "Glossary":
        tally = DropCounts()
        pairs = tally.usable(
            pair
            for pair in open_corpus(name, ReadOptions(source_lang, target_lang, is_glossary=True))
            if (pair.source + pair.target).strip()
        )
        glossary = cls((pair.source, pair.target) for pair in pairs)
        tally.report("Glossary")
        return glossary

    def find(self, text: str) -> list[Span]:
        """Each has its target term. None lies within a placeholder."""
        spans = placeholders.find(text)
        blanked = placeholders.replace_spans(
            text, spans, [placeholders.STAND_IN * (end - start) for start, end, _ in spans]
        )
        return list(self._matches(list(_UNIT.finditer(blanked))))

    def check_direction(self, sources: Sequence[str]) -> None:
        if not any(map(self.find, sources)) and (found := list(filter(self._reversed.find, sources))):
            log.warning(
                "The text has no source term of the glossary, but it has a target term, in %.60r. "
                "If its columns are the other way round, give it a header such as target,source.",
                found[0],
            )

    @functools.cached_property
    def _reversed(self) -> "Glossary":
        terms = {" ".join(_UNIT.findall(_usual(term))).casefold() for term in self._targets.values()}
        return Glossary((term, term) for term in terms if len(term) <= _MOST_UNITS)

    def lacks(self, source: str, translation: str) -> bool:
        """Whether the source has a term whose target term is not in the translation."""
        return not all(has_term(translation, term) for term in {span.text for span in self.find(source)})

    def _matches(self, found: Sequence[regex.Match]) -> Iterator[Span]:
        units, at = [_usual(one[0]) for one in found], 0
        folded = list(map(str.casefold, units))
        while at < len(units):
            best, end = None, at + 1
            while end <= len(units) and (key := tuple(folded[at:end])) in self._beginnings:
                if target := self._targets.get(tuple(units[at:end])) or self._targets.get(key):
                    best = end, target
                end += 1
            if best:
                yield Span(found[at].start(), found[best[0] - 1].end(), best[1])
            at = best[0] if best else at + 1


def _usual(text: str) -> str:
    """The spelling by which terms are matched."""
    if text.isascii() or len(text) > _LONGEST_TERM:  # Normalising a long run of marks takes quadratic time.
        return text
    return unicodedata.normalize("NFC", text).replace("’", "'")


def ends_in_word(term: str) -> bool:
    return bool(_WORD_END.match(term[-1]))


def has_term(text: str, term: str) -> bool:
    """As whole words. It may have a capital where it begins a sentence."""
    for spelling in dict.fromkeys([term, term[0].upper() + term[1:]]):
        start = text.find(spelling)
        while start >= 0:
            end = start + len(spelling)
            joined = (start and ends_in_word(term[0]) and ends_in_word(text[start - 1])) or (
                end < len(text) and ends_in_word(term) and ends_in_word(text[end])
            )
            if not joined and (spelling == term or _SENTENCE_START.match(text, 0, start)):
                return True
            start = text.find(spelling, start + 1)
    return False
