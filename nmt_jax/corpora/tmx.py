"""A translation memory in TMX 1.1 to 1.4."""

import functools
import itertools
from collections.abc import Iterator

from nmt_jax.corpora import inline, language_codes, xliff_tools, xml
from nmt_jax.corpora.base import Format, ReadOptions
from nmt_jax.corpora.language_codes import is_match_final, language_arguments, matching_codes
from nmt_jax.errors import OtherLanguage, UserError
from nmt_jax.records import SOURCE, TARGET, Example

_SAMPLE_UNITS = 500  # The languages that are not asked for are chosen from these.
_MACHINE_USER = "MT!"  # The user name under which tools store raw machine translation.


def read_languages(name: str, options: ReadOptions) -> tuple[str, str]:
    """Returns the source and the target language in which the file is read."""
    stated_source, available = _scan_languages(name, _SAMPLE_UNITS)
    return language_codes.choose_direction(name, available, stated_source, options)


def read_pairs(name: str, options: ReadOptions) -> Iterator[Example]:
    """Yields an example for each <tu>, with placeholders for its inline codes."""
    stated_source, available = _scan_languages(name, _SAMPLE_UNITS)
    wanted = language_codes.choose_direction(name, available, stated_source, options)
    if not all(is_match_final(code, available) for code in wanted):  # A memory may be sorted by language.
        available = _scan_languages(name, None)[1]

    @functools.lru_cache(1024)
    def choose_sides(codes: tuple[str, ...]) -> tuple[str, str] | None:
        known = dict.fromkeys((*available, *codes))
        candidates = ([code for code in matching_codes(language, known) if code in codes] for language in wanted)
        return next(((source, target) for source, target in itertools.product(*candidates) if source != target), None)

    has_pair = False
    for unit in xml.records(name, "tu"):
        variants = _variants(unit)
        if not (sides := choose_sides(tuple(variants))):
            yield Example({SOURCE: "", TARGET: ""}, name, unit.sourceline, "no_language")
            continue
        has_pair = True
        source, target = variants[sides[0]], variants[sides[1]]
        texts = _texts(_segment(source), _segment(target))
        fault = "fuzzy" if _is_unreviewed(unit, source, target) else ""
        yield Example({SOURCE: texts[0], TARGET: texts[1]}, name, unit.sourceline, fault, context=unit.get("tuid", ""))
    if not has_pair:
        raise OtherLanguage(
            f"{name} has no unit in both {' and '.join(wanted)}. It has {', '.join(available)}: "
            f"name two with {language_arguments()}."
        )


def _segment(variant: xml.Element) -> xml.Element | None:
    """Returns the <seg> of a <tuv>. It is usually the last child, which is far quicker to take than to search for."""
    if len(variant) and (last := variant[-1]).tag == "seg":
        return last
    return next(variant.iterchildren("{*}seg"), None)


def _texts(source: xml.Element | None, target: xml.Element | None) -> tuple[str, str]:
    """Returns the texts of two <seg>s. Most have no inline code, and are far quicker to read."""
    if source is None or target is None or len(source) or len(target):
        return inline.with_placeholders(inline.Reader().read(source), inline.Reader().read(target))
    return source.text or "", target.text or ""


def _scan_languages(name: str, max_units: int | None) -> tuple[str, list[str]]:
    """Returns the source language that the file states, if any, and the languages of its first units."""
    stated_source, available = "", dict[str, None]()
    for element in itertools.islice(xml.records(name, "tu", "header", preview=True), max_units):
        if not stated_source and element.get("srclang", "*all*").lower() != "*all*":
            stated_source = element.get("srclang")
        available.update(dict.fromkeys(_variants(element)))
    if not available:
        raise UserError(f"{name} has no <tu> with a <tuv>. Check that it is a TMX file with some units.")
    return stated_source, list(available)


def _variants(unit: xml.Element) -> dict[str, xml.Element]:
    """Returns the first <tuv> in each language."""
    variants: dict[str, xml.Element] = {}
    for child in unit[:]:  # A slice is quicker than an iterator with a filter.
        code = (child.get(xml.LANG) or child.get("lang") or "").strip()
        if code and (child.tag == "tuv" or xml.name_of(child) == "tuv"):
            variants.setdefault(code, child)
    return variants


def _is_unreviewed(unit: xml.Element, *variants: xml.Element) -> bool:
    """Whether Trados has it as a draft or as rejected, or it is machine translation that no person has changed."""
    for prop in unit.iterchildren("{*}prop") if len(unit) > len(variants) else ():
        if prop.get("type") == "x-ConfirmationLevel":
            return (prop.text or "").strip() in xliff_tools.TRADOS_DRAFTS
    last_authors = [element.get("changeid") or element.get("creationid") for element in (unit, *variants)]
    return _MACHINE_USER in last_authors


FORMAT = Format("TMX", (".tmx",), read_pairs, read_languages=read_languages, xml_root="tmx")
