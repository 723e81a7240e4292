"""A gettext catalogue as a corpus: a pair for each message, and for each of its plural forms."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from nmt_jax.corpora import plurals, po_syntax
from nmt_jax.corpora.base import Format, ReadOptions
from nmt_jax.corpora.po_syntax import Entry
from nmt_jax.errors import OtherLanguage, argument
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
        in_order = side_order(name, options, language)
        stated_rule = plurals.parse(header)
        for _, entry in entries:
            fault = "obsolete" if entry.is_obsolete else "fuzzy" if entry.is_fuzzy else ""
            forms = entry.msgid, entry.msgid_plural, entry.translations
            for source, translation in form_pairs(*forms, stated_rule, language or options.target_lang):
                streams = in_order(source, translation)
                form_fault = fault if translation.strip() else "untranslated"
                yield Example(streams, name, entry.line, form_fault, context=entry.context or "")


def read_languages(name: str, options: ReadOptions) -> tuple[str, ...]:
    """Returns the source and target language. A catalogue states only that of its translations: the other is ""."""
    language = header_language(next(_read_messages(name, options), ("", None))[0])
    return tuple(side_order(name, options, language)("", language).values())


def side_order(name: str, options: ReadOptions, language: str) -> Callable[[str, str], dict[str, str]]:
    """Returns a function from a msgid and its translation to the source and the target, in the direction requested."""
    if _is_reversed(name, options, language):
        return lambda msgid, translation: {SOURCE: translation, TARGET: msgid}
    return lambda msgid, translation: {SOURCE: msgid, TARGET: translation}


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
            raise OtherLanguage(
                f"{name} is a catalogue for {language}, whose script is not that of {requested}. "
                f"Leave it out, or give {argument(parameter, language)}."
            )
    if languages.differ(language, target):
        raise OtherLanguage(
            f"{name} is a catalogue for {language}, and not {target}. Correct {argument('target_lang')}."
        )
    return False


def form_pairs(
    msgid: str, msgid_plural: str | None, translations: Sequence[str], rule: plurals.PluralRule | None, language: str
) -> Iterator[tuple[str, str]]:
    """Yields the source and the translation of each form. With no `rule` from the header, that of `language` serves."""
    if msgid_plural is None:
        yield msgid, translations[0]
        return
    if not rule:
        rule = plurals.assumed(language)[1]
        if rule.nplurals != len(translations):
            rule = plurals.assumed("")[1]
    for form, translation in enumerate(translations):
        yield rule.source(form, msgid, msgid_plural, translation), translation


FORMAT = Format("PO", SUFFIXES, read_pairs, read_languages=read_languages)
