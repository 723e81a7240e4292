"""A gettext catalogue as a corpus: a pair for each message, and for each of its plural forms."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

from nmt_jax.corpora import plurals, po_syntax
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.corpora.po_syntax import Entry
from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.records import SOURCE, TARGET, Example
from nmt_jax.text import languages

SUFFIXES = (".po", ".pot")


def header_language(header: str) -> str:
    """The language of a catalogue as a tag, such as `sr-Latn` for `sr@latin`, or "" if its header states none."""
    return languages.as_tag(po_syntax.header_field(header, "Language") or "")


@dataclasses.dataclass(frozen=True)
class Po:
    """Implements `Corpus`. Each pass opens the file once, and holds one entry at a time."""

    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        for header, entries in itertools.groupby(self._messages(), key=lambda item: item[0]):
            language = header_language(header)
            sides = (TARGET, SOURCE) if self._is_reversed(language) else (SOURCE, TARGET)
            stated_rule = plurals.parse(header)
            for _, entry in entries:
                fault = "obsolete" if entry.is_obsolete else "fuzzy" if entry.is_fuzzy else ""
                for source, translation in _pairs(entry, stated_rule, language or self.options.target_lang):
                    streams = dict(sorted(zip(sides, (source, translation), strict=True)))
                    yield Example(streams, self.name, entry.line, fault if translation.strip() else "untranslated")

    def languages(self) -> tuple[str, ...]:
        """The source's and the target's. A catalogue states only that of its translations, so the other is ""."""
        language = header_language(next(self._messages(), ("", None))[0])
        return (language, "") if self._is_reversed(language) else ("", language)

    def _messages(self) -> Iterator[tuple[str, Entry]]:
        """Each message, after the header of its domain. A domain with no header goes by the first of the file."""
        with reading.open_bytes(self.name) as stream:
            head, rest = stream.read(po_syntax.HEAD_BYTES), iter(functools.partial(stream.read, 1 << 16), b"")
            first_header, headers = po_syntax.first_header(head), dict[str, str]()
            for entry in po_syntax.Parser(self.name, *po_syntax.decode(self.name, head, rest, self.options.encoding)):
                if entry.is_header:
                    headers[entry.domain] = entry.translations[0]
                    first_header = first_header or entry.translations[0]
                elif entry.msgid or entry.context is not None:
                    yield headers.get(entry.domain, first_header), entry

    def _is_reversed(self, language: str) -> bool:
        """Whether the catalogue's language is the source that is asked for. If it is neither side, it is refused."""
        source, target = self.options.source_lang, self.options.target_lang
        if language and source and languages.same(language, source) and not languages.same(language, target):
            return True
        for flag, asked in ("--source_lang", "" if target else source), ("--target_lang", target):
            if languages.same_language(language, asked) and languages.scripts_differ(language, asked):
                raise UserError(
                    f"{self.name} is a catalogue for {language}, whose script is not that of {asked}. "
                    f"Leave it out, or give {flag}={language}."
                )
        if languages.differ(language, target):
            raise UserError(f"{self.name} is a catalogue for {language}, and not {target}. Correct --target_lang.")
        return False


def _pairs(entry: Entry, rule: plurals.PluralRule | None, language: str) -> Iterator[tuple[str, str]]:
    """Each translation of an entry after its source. `rule` is the header's, and `language` serves if there is none."""
    if entry.msgid_plural is None:
        yield entry.msgid, entry.translations[0]
        return
    if not rule:
        rule = plurals.assumed(language)[1]
        if rule.nplurals != len(entry.translations):
            rule = plurals.assumed("")[1]
    for form, translation in enumerate(entry.translations):
        yield rule.source(form, entry.msgid, entry.msgid_plural, translation), translation
