"""A gettext catalogue. polib reads one entry at a time, so that each keeps its own lines."""

import codecs
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import polib

from nmt_jax import languages
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.records import SIDES, Example

SUFFIXES = (".po", ".pot")
_OPENS = re.compile(r"\s*(?:#~\s*)?(?:msgctxt|msgid)\b|\s*#(?!~\s*(?:\"|msgstr))")
_MSGSTR = re.compile(r"\s*(?:#~\s*)?msgstr")
_MOST_LINES = 100_000


class Entry(NamedTuple):
    first: int  # The number of its first line.
    lines: list[str]
    parsed: Any  # polib's entry, or None for the header and for comments alone.
    header: dict[str, str]

    @property
    def line(self) -> int:
        return self.first + next((at for at, line in enumerate(self.lines) if line.lstrip().startswith("msgid")), 0)

    @property
    def language(self) -> str:
        return self.header.get("language", "").partition("@")[0]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """One for each plural form."""
        entry = self.parsed
        if not entry.msgid_plural:
            return [(entry.msgid, entry.msgstr)]
        return [
            (entry.msgid_plural if form else entry.msgid, text) for form, text in sorted(entry.msgstr_plural.items())
        ]


class _Lines(str):
    """polib would also end a line at characters that occur in sentences."""

    def splitlines(self, keepends: bool = False) -> list[str]:
        return self.split("\n")


def encoding_of(name: str, given: str) -> str:
    """The header's charset serves where the user has named none, and the text is not UTF-8."""
    with reading.open_bytes(name) as stream:
        start = stream.read(1 << 16)
    stated = re.search(rb"Content-Type:[^\n]*charset=([\w-]+)", start, re.IGNORECASE)
    if given != "utf-8" or not stated or reading.is_plainly_utf8(start):
        return given
    try:
        return given if (found := codecs.lookup(stated[1].decode()).name) == "ascii" else found
    except LookupError:  # A template says CHARSET.
        return given


def entries(name: str, lines: Iterable[str]) -> Iterator[Entry]:
    header: dict[str, str] = {}
    for first, own in _grouped(name, lines):
        try:
            catalogue = polib.pofile(_Lines("\n" + "\n".join(own)), encoding="utf-8")
        except (OSError, ValueError) as error:
            place, cause = re.search(r"\(line (\d+)\)(.*)", str(error)), "this is no entry of a PO file"
            line = first + int(place[1]) - 2 if place else first
            raise UserError(f"{name}, line {line}: {cause}{place[2] if place else ''}. Check it with msgfmt.") from None
        header = header or {key.lower(): value for key, value in catalogue.metadata.items()}
        yield Entry(first, own, catalogue[0] if catalogue and catalogue[0].msgid else None, header)


def _grouped(name: str, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    first, own, has_msgstr = 1, list[str](), False
    for line in lines:
        if has_msgstr and _OPENS.match(line):
            yield first, own
            first, own, has_msgstr = first + len(own), [], False
        own.append(line)
        has_msgstr = has_msgstr or bool(_MSGSTR.match(line))
        if len(own) > _MOST_LINES:
            raise UserError(f"{name}, line {first}: an entry has more than {_MOST_LINES:,} lines. Check its format.")
    yield first, own


@dataclasses.dataclass(frozen=True)
class Po:
    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        found = (entry for entry in self._entries() if entry.parsed)
        for first in itertools.islice(found, 1):
            step = self._step(first.language)
            for entry in itertools.chain([first], found):
                for pair in entry.pairs:
                    fault = "obsolete" if entry.parsed.obsolete else "fuzzy" if entry.parsed.fuzzy else ""
                    texts = dict(zip(SIDES, pair[::step], strict=True))
                    yield Example(texts, self.name, entry.line, fault if pair[1].strip() else "untranslated")

    def languages(self) -> tuple[str, ...]:
        language = next(self._entries()).language
        return ("", language)[:: self._step(language)]

    def _entries(self) -> Iterator[Entry]:
        return entries(self.name, reading.read_lines(self.name, encoding_of(self.name, self.options.encoding)))

    def _step(self, language: str) -> int:
        """-1 if the catalogue's own language is the source that is asked for."""
        source, target = self.options.source_lang, self.options.target_lang
        if language and source and languages.same(language, source) and not languages.same(language, target or "-"):
            return -1
        if languages.differ(language, target):
            raise UserError(f"{self.name} is a catalogue for {language}, and not {target}. Correct --target_lang.")
        return 1
