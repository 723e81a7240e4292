"""A translation memory in TMX 1.1 to 1.4."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Iterator

from nmt_jax.corpora import choosing, inline, xml
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, Example

_SAMPLE = 500  # The units from which the languages are read.
_Unit = tuple[int, dict[str, xml.Element]]  # Its line, and its segment in each language.


@dataclasses.dataclass(frozen=True)
class Tmx:
    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        units, offered, wanted = self._opened()

        @functools.lru_cache(1024)
        def sides(codes: tuple[str, ...]) -> tuple[str | None, str | None]:
            source = choosing.find(wanted[0], codes, offered)
            return source, choosing.find(wanted[1], [code for code in codes if code != source], offered)

        any_pair = False
        for line, own in units:
            source, target = sides(tuple(own))
            any_pair = any_pair or bool(source and target)
            texts = inline.with_placeholders(own.get(source or ""), own.get(target or ""))
            yield Example(
                dict(zip(SIDES, texts, strict=True)), self.name, line, "" if source and target else "no_language"
            )
        if not any_pair:
            raise UserError(
                f"{self.name} has no unit in both {' and '.join(wanted)}. Its first have {', '.join(offered)}: "
                "name two with --source_lang and --target_lang."
            )

    def languages(self) -> tuple[str, str]:
        return self._opened()[2]

    def _opened(self) -> tuple[Iterator[_Unit], dict[str, None], tuple[str, str]]:
        """All units, the languages of the first, and the two that are read."""
        stated: list[str] = []
        units = self._units(stated)
        head = list(itertools.islice(((line, copy.deepcopy(own)) for line, own in units), _SAMPLE))
        offered = dict.fromkeys(code for _, own in head for code in own)
        if not offered:
            raise UserError(f"{self.name} has no <tu> with a <tuv>. Check that it is a TMX file with some units.")
        wanted = choosing.choose(self.name, offered, next(iter(stated), ""), self.options)
        return itertools.chain(head, units), offered, wanted

    def _units(self, stated: list[str]) -> Iterator[_Unit]:
        """`stated` gets the file's source language."""
        for element in xml.records(self.name, "tu", "header"):
            if not stated and element.get("srclang", "*all*").lower() != "*all*":
                stated.append(element.get("srclang"))
            if xml.name_of(element) == "tu":
                variants = reversed(element.findall("{*}tuv"))
                found = {own.get(xml.LANG) or own.get("lang") or "": own.find("{*}seg") for own in variants}
                yield element.sourceline, {code: segment for code, segment in found.items() if code}
