"""XLIFF 1.2 and 2."""

import dataclasses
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


class Unit(NamedTuple):
    element: xml.Element

    @property
    def source(self) -> xml.Element | None:
        return self.element.find("{*}source")

    @property
    def target(self) -> xml.Element | None:
        return self.element.find("{*}target")

    @property
    def languages(self) -> tuple[str, str]:
        return self.inherited("source-language", "srcLang"), self.inherited("target-language", "trgLang")

    @property
    def fault(self) -> str:
        """Why its target is no translation to learn from."""
        if self.inherited("translate") == "no":
            return "not_translatable"
        parts = list(inline.contents(self.target))
        if not any(part.strip() if isinstance(part, str) else True for part in parts):
            return "untranslated"
        state = self.target.get("state", "") or self.element.get("state", "")  # type: ignore[union-attr]
        is_copy = "".join(self.target.itertext()) == "".join(self.source.itertext() if self.source is not None else ())  # type: ignore[union-attr]
        if state in ("new", "needs-translation", "initial") and is_copy:
            return "untranslated"
        return "fuzzy" if state.startswith("needs-") or self.element.get("subState") == TO_REVIEW else ""

    def inherited(self, *keys: str) -> str:
        above = (self.element, *self.element.iterancestors())
        return next((found for element in above for key in keys if (found := element.get(key))), "")


@dataclasses.dataclass(frozen=True)
class Xliff:
    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        asked, seen, any_pair = (self.options.source_lang, self.options.target_lang), dict[str, None](), False
        first: tuple[str, str] | None = None
        for unit in map(Unit, xml.records(self.name, *UNITS)):
            own, texts = unit.languages, inline.with_placeholders(unit.source, unit.target)
            seen[" to ".join(filter(None, own))] = None
            step = 1 if fits(own, asked) else -1 if fits(own[::-1], asked) else 0
            first = first or (own if step else None)
            if step and first and not all(asked) and not fits(own, first):
                raise UserError(f"{self.name} has {' and '.join(seen)}. Choose with --source_lang and --target_lang.")
            any_pair = any_pair or bool(step)
            pair = dict(zip(SIDES, texts[:: step or 1], strict=True))
            yield Example(pair, self.name, unit.element.sourceline, unit.fault if step else "no_language")
        if not seen:
            raise UserError(f"{self.name} has no <trans-unit> or <segment>. Check that it is XLIFF with some units.")
        if not any_pair:
            raise UserError(f"{self.name} has {' and '.join(seen)}. Correct --source_lang and --target_lang.")


def fits(own: tuple[str, ...], asked: tuple[str, ...]) -> bool:
    return all(languages.same(*pair) for pair in zip(own, asked, strict=True) if all(pair))
