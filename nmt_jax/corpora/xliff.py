"""XLIFF 1.2 and 2 as a corpus, also as Trados Studio, memoQ and Phrase write it."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator

from nmt_jax.corpora import inline, memoq_zip, xml
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.corpora.language_matching import matching_codes
from nmt_jax.corpora.xliff_segments import UNITS, languages_of, no_units_error, segments_of
from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE, TARGET, Example
from nmt_jax.text import languages

SUFFIXES = (".xliff", ".xlf", ".sdlxliff", ".mqxliff", memoq_zip.SUFFIX, ".mxliff")
_LanguagePair = tuple[str, str]  # A source and a target language, each of which is "" if it is not known.


@dataclasses.dataclass(frozen=True)
class Xliff:
    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        directions = self._directions()
        for unit in xml.records(self.name, *UNITS):
            stated = languages_of(unit)
            for segment in segments_of(unit):
                source, target = map(
                    segment.unwrap, inline.with_placeholders(segment.source_parts, segment.target_parts)
                )
                if directions.get(stated, stated) != stated:
                    source, target = target, source
                fault = segment.fault if stated in directions else "no_language"
                yield Example({SOURCE: source, TARGET: target}, self.name, segment.line, fault)

    def languages(self) -> tuple[str, ...]:
        """The source and the target language in which the file is read."""
        return tuple(map(_common_code, zip(*self._directions().values(), strict=True)))

    def _directions(self) -> dict[_LanguagePair, _LanguagePair]:
        """Maps each pair of languages that is read, as the file states it, to the order in which it is read."""
        stated = dict.fromkeys(map(languages_of, xml.records(self.name, *UNITS, preview=True)))
        if not stated:
            raise no_units_error(self.name)
        wanted = self.options.source_lang, self.options.target_lang
        usable = _matching_pairs(wanted, [order for pair in stated for order in (pair, _reversed(pair))])
        directions = {pair: order for pair in stated for order in (_reversed(pair), pair) if order in usable}
        listing = " and ".join(" to ".join(filter(None, pair)) for pair in stated if any(pair))
        if not directions:
            raise UserError(f"{self.name} has {listing}. Correct --source_lang and --target_lang.")
        if not all(map(is_one_language, zip(*directions.values(), strict=True))):
            raise UserError(f"{self.name} has {listing}. Choose with --source_lang and --target_lang.")
        return directions


def is_one_language(codes: Iterable[str]) -> bool:
    """Whether all the codes that are not "" have one language and script."""
    known = list(filter(None, codes))
    return all(languages.same(code, known[0]) for code in known)


def _reversed(pair: _LanguagePair) -> _LanguagePair:
    return pair[1], pair[0]


def _matching_pairs(wanted: _LanguagePair, pairs: Collection[_LanguagePair]) -> set[_LanguagePair]:
    """A language that is not asked for, or not stated, matches any."""
    asked_sides = [side for side in (1, 0) if wanted[side]]
    for side in asked_sides:
        pairs = [pair for pair in pairs if not pair[side] or languages.same_language(pair[side], wanted[side])]
    for side in asked_sides:
        codes = {"", *matching_codes(wanted[side], dict.fromkeys(pair[side] for pair in pairs if pair[side]))}
        pairs = [pair for pair in pairs if pair[side] in codes]
    return set(pairs)


def _common_code(codes: Iterable[str]) -> str:
    """One code that takes all of those for one language and script: `de` for `de-DE` and `de-AT`."""
    distinct = list({languages.fold(code): code for code in codes if code}.values())
    if len(distinct) <= 1:
        return "".join(distinct)
    language = languages.primary(distinct[0])
    return language if languages.same(language, distinct[0]) else f"{language}-{languages.script(distinct[0])}"
