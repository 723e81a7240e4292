"""A gettext catalogue as a corpus: a pair for each message, and for each of its plural forms."""

import functools
import itertools
from collections.abc import Iterator

from nmt_jax.corpora import plurals, po_syntax
from nmt_jax.corpora.base import Format, ReadOptions
from nmt_jax.corpora.po_syntax import Entry
from nmt_jax.errors import UserError, argument
from nmt_jax.io import reading
from nmt_jax.records import SOURCE, TARGET, Example
from nmt_jax.text import languages

SUFFIXES = (".po", ".pot")


def header_language(header: str) -> str:
    """The language of a catalogue as a tag, such as `sr-Latn` for `sr@latin`, or "" if its header states none."""
    return languages.as_tag(po_syntax.header_field(header, "Language") or "")


def read_pairs(name: str, options: ReadOptions) -> Iterator[Example]:
    """Yields an example for each translation. It holds one entry at a time."""
    for header, entries in itertools.groupby(_read_messages(name, options), key=lambda item: item[0]):
        language = header_language(header)
        sides = (TARGET, SOURCE) if _is_reversed(name, options, language) else (SOURCE, TARGET)
        stated_rule = plurals.parse(header)
        for _, entry in entries:
            fault = "obsolete" if entry.is_obsolete else "fuzzy" if entry.is_fuzzy else ""
            for source, translation in _entry_pairs(entry, stated_rule, language or options.target_lang):
                streams = dict(sorted(zip(sides, (source, translation), strict=True)))
                yield Example(streams, name, entry.line, fault if translation.strip() else "untranslated")


def read_languages(name: str, options: ReadOptions) -> tuple[str, ...]:
    """Returns the source and target language. A catalogue states only that of its translations: the other is ""."""
    language = header_language(next(_read_messages(name, options), ("", None))[0])
    return (language, "") if _is_reversed(name, options, language) else ("", language)


def _read_messages(name: str, options: ReadOptions) -> Iterator[tuple[str, Entry]]:
    """Yields each message with the header of its domain. A domain with no header goes by the first of the file."""
    with reading.open_bytes(name) as stream:
        head, rest = stream.read(po_syntax.HEAD_BYTES), iter(functools.partial(stream.read, 1 << 16), b"")
        first_header, headers = po_syntax.first_header(head), dict[str, str]()
        for entry in po_syntax.Parser(name, *po_syntax.decode(name, head, rest, options.encoding)):
            if entry.is_header:
                headers[entry.domain] = entry.translations[0]
                first_header = first_header or entry.translations[0]
            elif entry.msgid or entry.context is not None:
                yield headers.get(entry.domain, first_header), entry


def _is_reversed(name: str, options: ReadOptions, language: str) -> bool:
    """Whether the catalogue's language is the source that is requested for. If it is neither side, it is refused."""
    source, target = options.source_lang, options.target_lang
    if language and source and languages.same(language, source) and not languages.same(language, target):
        return True
    for parameter, requested in ("source_lang", "" if target else source), ("target_lang", target):
        if languages.same_language(language, requested) and languages.scripts_differ(language, requested):
            raise UserError(
                f"{name} is a catalogue for {language}, whose script is not that of {requested}. "
                f"Leave it out, or give {argument(parameter, language)}."
            )
    if languages.differ(language, target):
        raise UserError(f"{name} is a catalogue for {language}, and not {target}. Correct {argument('target_lang')}.")
    return False


def _entry_pairs(entry: Entry, rule: plurals.PluralRule | None, language: str) -> Iterator[tuple[str, str]]:
    """Yields the source and the translation of each form. With no `rule` from the header, that of `language` serves."""
    if entry.msgid_plural is None:
        yield entry.msgid, entry.translations[0]
        return
    if not rule:
        rule = plurals.assumed(language)[1]
        if rule.nplurals != len(entry.translations):
            rule = plurals.assumed("")[1]
    for form, translation in enumerate(entry.translations):
        yield rule.source(form, entry.msgid, entry.msgid_plural, translation), translation


FORMAT = Format("PO", SUFFIXES, read_pairs, read_languages=read_languages)
