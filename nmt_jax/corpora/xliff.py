"""XLIFF 1.2 and 2 as a corpus, also as Trados Studio, memoQ and Phrase write it."""

from collections.abc import Collection, Iterable, Iterator

from nmt_jax.corpora import inline, memoq_zip, xml
from nmt_jax.corpora.base import Format, ReadOptions
from nmt_jax.corpora.language_codes import language_arguments, matching_codes
from nmt_jax.corpora.xliff_segments import UNITS, context_of, languages_of, no_units_error, segments_of
from nmt_jax.errors import OtherLanguage, UserError
from nmt_jax.records import SOURCE, TARGET, Example
from nmt_jax.text import languages

SUFFIXES = (".xliff", ".xlf", ".sdlxliff", ".mqxliff", memoq_zip.SUFFIX, ".mxliff")
_LanguagePair = tuple[str, str]  # A source and a target language, each of which is "" if it is not known.


def read_pairs(name: str, options: ReadOptions) -> Iterator[Example]:
    """Yields an example for each segment, with placeholders for its inline codes."""
    directions = _find_directions(name, options)
    for unit in xml.records(name, *UNITS):
        stated = languages_of(unit)
        for segment in segments_of(unit):
            source, target = map(segment.unwrap, inline.with_placeholders(segment.source_parts, segment.target_parts))
            if directions.get(stated, stated) != stated:
                source, target = target, source
            fault = segment.fault if stated in directions else "no_language"
            yield Example({SOURCE: source, TARGET: target}, name, segment.line, fault, context=context_of(unit))


def read_languages(name: str, options: ReadOptions) -> tuple[str, ...]:
    """Returns the source and the target language in which the file is read."""
    return tuple(map(_common_code, zip(*_find_directions(name, options).values(), strict=True)))


def _find_directions(name: str, options: ReadOptions) -> dict[_LanguagePair, _LanguagePair]:
    """Maps each pair of languages that is read, as the file states it, to the order in which it is read."""
    stated = dict.fromkeys(map(languages_of, xml.records(name, *UNITS, preview=True)))
    if not stated:
        raise no_units_error(name)
    wanted = options.source_lang, options.target_lang
    usable = _matching_pairs(wanted, [order for pair in stated for order in (pair, _swap(pair))])
    directions = {pair: order for pair in stated for order in (_swap(pair), pair) if order in usable}
    listing = " and ".join(" to ".join(filter(None, pair)) for pair in stated if any(pair))
    if not directions:
        raise OtherLanguage(f"{name} has {listing}. Correct {language_arguments()}.")
    if not all(map(is_one_language, zip(*directions.values(), strict=True))):
        raise UserError(f"{name} has {listing}. Choose with {language_arguments()}.")
    return directions


def is_one_language(codes: Iterable[str]) -> bool:
    """Whether all the codes that are not "" have one language and script."""
    known = list(filter(None, codes))
    return all(languages.same(code, known[0]) for code in known)


def _swap(pair: _LanguagePair) -> _LanguagePair:
    return pair[1], pair[0]


def _matching_pairs(wanted: _LanguagePair, pairs: Collection[_LanguagePair]) -> set[_LanguagePair]:
    """Returns the `pairs` that serve for `wanted`. A language that is not requested, or not stated, matches any."""
    requested_sides = [side for side in (1, 0) if wanted[side]]
    for side in requested_sides:
        pairs = [pair for pair in pairs if not pair[side] or languages.same_language(pair[side], wanted[side])]
    for side in requested_sides:
        codes = {"", *matching_codes(wanted[side], dict.fromkeys(pair[side] for pair in pairs if pair[side]))}
        pairs = [pair for pair in pairs if pair[side] in codes]
    return set(pairs)


def _common_code(codes: Iterable[str]) -> str:
    """Returns one code that matches all `codes`, which share a language and script: `de` for `de-DE` and `de-AT`."""
    distinct = list({languages.fold(code): code for code in codes if code}.values())
    if len(distinct) <= 1:
        return "".join(distinct)
    language = languages.primary(distinct[0])
    return language if languages.same(language, distinct[0]) else f"{language}-{languages.script(distinct[0])}"


FORMAT = Format("XLIFF", SUFFIXES, read_pairs, read_languages=read_languages, xml_root="xliff")
