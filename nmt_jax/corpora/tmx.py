"""A translation memory in TMX 1.1 to 1.4."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

from nmt_jax.corpora import choosing, inline, xliff_tools, xml
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.corpora.language_matching import is_settled, matching_codes
from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE, TARGET, Example

_SAMPLE_UNITS = 500  # The languages that are not asked for are chosen from these.
_MACHINE_USER = "MT!"  # The user name under which tools store raw machine translation.


@dataclasses.dataclass(frozen=True)
class Tmx:
    name: str
    options: ReadOptions

    def languages(self) -> tuple[str, str]:
        """The source and the target language in which the file is read."""
        stated_source, offered = self._scan(_SAMPLE_UNITS)
        return choosing.choose(self.name, offered, stated_source, self.options)

    def __iter__(self) -> Iterator[Example]:
        stated_source, offered = self._scan(_SAMPLE_UNITS)
        wanted = choosing.choose(self.name, offered, stated_source, self.options)
        if not all(is_settled(code, offered) for code in wanted):  # A memory may be sorted by language.
            offered = self._scan(None)[1]

        @functools.lru_cache(1024)
        def choose_sides(codes: tuple[str, ...]) -> tuple[str, str] | None:
            known = dict.fromkeys((*offered, *codes))
            candidates = ([code for code in matching_codes(language, known) if code in codes] for language in wanted)
            return next(
                ((source, target) for source, target in itertools.product(*candidates) if source != target), None
            )

        has_pair = False
        for unit in xml.records(self.name, "tu"):
            variants = _variants(unit)
            if not (sides := choose_sides(tuple(variants))):
                yield Example({SOURCE: "", TARGET: ""}, self.name, unit.sourceline, "no_language")
                continue
            has_pair = True
            source, target = (variants[code] for code in sides)
            texts = inline.with_placeholders(*(inline.Reader().read(side.find("{*}seg")) for side in (source, target)))
            fault = "fuzzy" if _is_unreviewed(unit, source, target) else ""
            yield Example({SOURCE: texts[0], TARGET: texts[1]}, self.name, unit.sourceline, fault)
        if not has_pair:
            raise UserError(
                f"{self.name} has no unit in both {' and '.join(wanted)}. It has {', '.join(offered)}: "
                "name two with --source_lang and --target_lang."
            )

    def _scan(self, max_units: int | None) -> tuple[str, list[str]]:
        """The source language that the file states, if any, and the languages of its first units."""
        stated_source, offered = "", dict[str, None]()
        for element in itertools.islice(xml.records(self.name, "tu", "header", preview=True), max_units):
            if not stated_source and element.get("srclang", "*all*").lower() != "*all*":
                stated_source = element.get("srclang")
            offered.update(dict.fromkeys(_variants(element)))
        if not offered:
            raise UserError(f"{self.name} has no <tu> with a <tuv>. Check that it is a TMX file with some units.")
        return stated_source, list(offered)


def _variants(unit: xml.Element) -> dict[str, xml.Element]:
    """The first <tuv> in each language."""
    variants: dict[str, xml.Element] = {}
    for variant in unit.iterchildren("{*}tuv"):
        if code := (variant.get(xml.LANG) or variant.get("lang") or "").strip():
            variants.setdefault(code, variant)
    return variants


def _is_unreviewed(unit: xml.Element, *variants: xml.Element) -> bool:
    """Whether Trados has it as a draft or as rejected, or it is machine translation that no person has changed."""
    for prop in unit.iterchildren("{*}prop"):
        if prop.get("type") == "x-ConfirmationLevel":
            return (prop.text or "").strip() in xliff_tools.TRADOS_DRAFTS
    last_authors = (element.get("changeid") or element.get("creationid") for element in (unit, *variants))
    return _MACHINE_USER in last_authors
