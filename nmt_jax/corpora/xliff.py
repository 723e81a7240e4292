"""XLIFF 1.2 and 2."""

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

from nmt_jax import languages
from nmt_jax.corpora import inline, xml
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, Example

SUFFIXES = (".xliff", ".xlf", ".sdlxliff", ".mqxliff", ".mxliff")
UNITS = ("trans-unit", "segment")
TO_REVIEW = "nmt-jax:needs-review"  # XLIFF 2 has no state of its own for that.
_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
_WRAP = re.compile(r"(?<=\S)[ \t]*+\n[ \t]++(?=\S)")


class Unit(NamedTuple):
    """A source and its target: those of `element`, or of one <mrk> where XLIFF 1.2 has parted it into segments."""

    element: xml.Element
    source: xml.Element | None
    target: xml.Element | None
    status: xml.Element | None = None  # Trados keeps that of a segment apart.

    @property
    def languages(self) -> tuple[str, str]:
        return self.inherited("source-language", "srcLang"), self.inherited("target-language", "trgLang")

    @property
    def fault(self) -> str:
        """Why its target is no translation to learn from."""
        status = {} if self.status is None else self.status.attrib
        is_locked, text = status.get("locked") == "true", _text(self.target)
        if self.inherited("translate") == "no" or (is_locked and not text):
            return "not_translatable"
        if not text and (_text(self.source) or self.target is None or not len(self.target)):
            return "untranslated"
        state = self.element.find("{*}target").get("state", "") or self.element.get("state", "")
        if state in ("new", "needs-translation", "initial") and text == _text(self.source):
            return "untranslated"
        if "conf" in status:
            return "fuzzy" if status["conf"].startswith(("Draft", "Rejected")) else ""
        return "fuzzy" if state.startswith("needs-") or self.element.get("subState") == TO_REVIEW else ""

    def unwrapped(self, text: str) -> str:
        """Without the line breaks that only lay the file out."""
        is_laid_out = "\n" in text and self.inherited(_SPACE) != "preserve"
        return _WRAP.sub(" ", text) if is_laid_out else text

    def inherited(self, *keys: str) -> str:
        above = (self.element, *self.element.iterancestors())
        return next((found for element in above for key in keys if (found := element.get(key))), "")


def units(element: xml.Element) -> list[Unit]:
    """A target that is translated as a whole stays so, whatever the segments of its source."""
    target = element.find("{*}target")
    sources, targets = segments(element.find("{*}seg-source")), segments(target)
    if not sources or (_text(target) and not targets):
        return [Unit(element, element.find("{*}source"), target)]
    statuses = {own.get("id"): own for own in element.iterfind("{*}seg-defs/{*}seg")}
    return [Unit(element, source, targets.get(key), statuses.get(key)) for key, source in sources.items()]


def segments(side: xml.Element | None) -> dict[str, xml.Element]:
    return {} if side is None else {own.get("mid"): own for own in side.iter("{*}mrk") if own.get("mtype") == "seg"}


def _text(side: xml.Element | None) -> str:
    return "".join(part for part in inline.contents(side) if isinstance(part, str)).strip()


@dataclasses.dataclass(frozen=True)
class Xliff:
    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        asked, seen, any_pair = (self.options.source_lang, self.options.target_lang), dict[str, None](), False
        first: tuple[str, str] | None = None
        for unit in self._units():
            own, texts = unit.languages, list(map(unit.unwrapped, inline.with_placeholders(unit.source, unit.target)))
            seen[" to ".join(filter(None, own))] = None
            step = self._step(own)
            first = first or (own if step else None)
            if step and first and not all(asked) and not fits(own, first):
                raise UserError(f"{self.name} has {' and '.join(seen)}. Choose with --source_lang and --target_lang.")
            any_pair = any_pair or bool(step)
            pair = dict(zip(SIDES, texts[:: step or 1], strict=True))
            yield Example(pair, self.name, unit.element.sourceline, unit.fault if step else "no_language")
        if not seen:
            raise no_units(self.name)
        if not any_pair:
            raise UserError(f"{self.name} has {' and '.join(seen)}. Correct --source_lang and --target_lang.")

    def languages(self) -> tuple[str, ...]:
        stated = dict.fromkeys(unit.languages for unit in self._units())
        found = [own[::step] for own in stated if (step := self._step(own))]
        return found[0] if found and all(fits(own, found[0]) for own in found) else ("", "")

    def _units(self) -> Iterator[Unit]:
        return (unit for element in xml.records(self.name, *UNITS) for unit in units(element))

    def _step(self, own: tuple[str, str]) -> int:
        """1 if a unit's languages are those that are asked for, -1 if they are reversed, and 0 if they are others."""
        asked = self.options.source_lang, self.options.target_lang
        return 1 if fits(own, asked) else -1 if fits(own[::-1], asked) else 0


def no_units(name: str) -> UserError:
    return UserError(f"{name} has no <trans-unit> or <segment>. Check that it is XLIFF with some units.")


def fits(own: tuple[str, ...], asked: tuple[str, ...]) -> bool:
    return all(languages.same(*pair) for pair in zip(own, asked, strict=True) if all(pair))
