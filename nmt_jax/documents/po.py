"""Fills a gettext catalogue so that `msgfmt -c` accepts it, and marks what it fills as fuzzy."""

import logging
from collections.abc import Iterator, Mapping, Sequence

from nmt_jax.corpora import plurals, po_syntax
from nmt_jax.corpora.po import header_language
from nmt_jax.corpora.po_syntax import Entry
from nmt_jax.documents import base, po_editing, po_formats, po_merge
from nmt_jax.documents.po_editing import Edit, PoFile
from nmt_jax.errors import UserError
from nmt_jax.inference.notices import Notices
from nmt_jax.records import Direction
from nmt_jax.text import languages

log = logging.getLogger(__name__)

_BYTE_ORDER_MARK = "\ufeff"
_UTF8_TYPE = "text/plain; charset=UTF-8"


class PoDocument:
    """Implements `Catalogue`. If `content` is given, `name` is only for messages."""

    def __init__(self, name: str, encoding: str, content: bytes | None = None) -> None:
        content = base.read(name) if content is None else content
        head, rest = content[: po_syntax.HEAD_BYTES], content[po_syntax.HEAD_BYTES :]
        pieces, codec = po_syntax.decode(name, head, [rest], encoding)
        self._has_mark = codec.startswith("utf") and content.startswith(_BYTE_ORDER_MARK.encode(codec))
        self._input = PoFile.parse(name, "".join(pieces), codec)
        self._use(self._input)

    def merge(self, earlier: "PoDocument") -> base.Merged:
        text, merged = po_merge.merged(self._input, earlier._input)
        self._use(PoFile.parse(self._input.name, text, self._input.codec))
        return merged

    def filled(self, translations: Sequence[str], target_lang: str) -> bytes:
        language = self.direction.target_lang or target_lang
        texts, edits, notices = iter(translations), list[Edit](), Notices()
        self.sources = []
        for entry, sources in self._untranslated:
            translated = {source: next(texts) for source in sources}
            if forms := self._forms(entry, translated, language):
                edits += [*po_editing.mark_fuzzy(entry), *po_editing.set_translations(entry, forms)]
                self.sources += [(self._line(entry), source) for source in sources]
            else:
                notices.add(self._line(entry), "left empty, as its translation lacks the source's format directives.")
        notices.close()
        codec = self._file.codec
        if edits or self._file.text != self._input.text:
            codec = self._output_codec(edits)
            edits[:0] = self._header_edits(language, codec, edits)
        text = self._file.edited(edits)
        return (_BYTE_ORDER_MARK + text if self._has_mark else text).encode(codec, "surrogateescape")

    def _use(self, file: PoFile) -> None:
        """Finds the language of `file` and what it lacks."""
        self._file = file
        stated = [header_language(entry.translations[0]) for entry in file.headers.values()]
        language = next(filter(None, stated), "")
        if others := [other for other in stated if languages.differ(other, language)]:
            raise UserError(f"{file.name} is for both {language} and {others[0]}. Give a file for each language.")
        self.direction = Direction(target_lang=language)
        needs = ((entry, self._needed_sources(entry)) for entry in file.entries.values())
        self._untranslated = [(entry, sources) for entry, sources in needs if sources]
        self.sources = [(self._line(entry), source) for entry, sources in self._untranslated for source in sources]

    def _line(self, entry: Entry) -> int:
        """The line of an entry in the input, from which a merge may have moved it."""
        return self._input.entries[entry.key].line

    def _needed_sources(self, entry: Entry) -> list[str]:
        """The texts whose translations fill an entry, each once."""
        if entry.is_obsolete or not entry.msgid:
            return []
        if entry.msgid_plural is None:
            return [] if entry.translations[0] else [entry.msgid]
        if rule := self._stated_rule(entry):
            return list(dict.fromkeys(_missing_forms(entry, rule).values()))
        # The rule will be that of the model's language, which is not known yet.
        return [] if all(entry.translations) else list(dict.fromkeys([entry.msgid, entry.msgid_plural]))

    def _stated_rule(self, entry: Entry) -> plurals.PluralRule | None:
        """None if the header leaves the rule open, as a template's does. One that is wrong is refused."""
        header = self._file.header_text(entry.domain)
        rule, formula = plurals.parse(header), po_syntax.header_field(header, "Plural-Forms")
        if not rule and formula and "INTEGER" not in formula and "EXPRESSION" not in formula:
            raise UserError(
                f"{self._file.name}, line {self._line(entry)}: this message has plural forms, but the header's "
                f"Plural-Forms cannot be used: {formula[:200]!r}. Correct it, or remove it to get the usual one."
            )
        return rule

    def _forms(self, entry: Entry, translated: Mapping[str, str], language: str) -> list[str] | None:
        """All the translations of an entry once it is filled, or None if one of them would break the program."""
        forms, missing = list(entry.translations), {0: entry.msgid}
        if entry.msgid_plural is not None:
            rule = self._stated_rule(entry) or plurals.assumed(language)[1]
            missing = _missing_forms(entry, rule)
            while len(forms) > rule.nplurals and not forms[-1]:
                forms.pop()
            forms += [""] * (rule.nplurals - len(forms))
        for form, source in missing.items():
            if (text := po_formats.conformed(source, translated[source], entry.flags)) is None:
                return None
            forms[form] = text
        return forms

    def _output_codec(self, edits: Sequence[Edit]) -> str:
        """The file's own, unless that lacks a character or is not what the header says. Then it is UTF-8."""
        file = self._file
        if file.codec.startswith("utf"):
            return file.codec
        stated = {po_syntax.header_codec(entry.translations[0]) for entry in file.headers.values()}
        try:
            "".join([file.text, *(edit.text for edit in edits)]).encode(file.codec, "surrogateescape")
            if stated == {file.codec}:
                return file.codec
        except UnicodeEncodeError:
            pass
        if po_editing.BYTE_ESCAPE.search(file.text):
            raise UserError(
                f"{file.name} must become UTF-8, but its octal or hexadecimal escapes are bytes of {file.codec}. "
                "Convert it with msgconv --to-code=UTF-8."
            )
        log.info("%s is in %s, and the filled file is in UTF-8.", file.name, file.codec)
        return "utf-8"

    def _header_edits(self, language: str, codec: str, edits: Sequence[Edit]) -> Iterator[Edit]:
        """Gives each header, or a new one, the charset, the plural rule and the language of the filled file."""
        file = self._file
        is_ascii = file.text.isascii() and all(edit.text.isascii() for edit in edits)
        plural_domains = {entry.domain for entry in file.entries.values() if entry.msgid_plural is not None}
        plural_header_domains = {header.domain for header in map(file.header, plural_domains) if header}
        for domain, header in file.headers.items():
            text = _completed_header(header.translations[0], language, codec, is_ascii, domain in plural_header_domains)
            if text != header.translations[0]:
                yield Edit(*header.translation_spans[0], po_editing.header_msgstr(text))
        if file.entries and not file.headers:
            text = _completed_header("", language, codec, is_ascii, bool(plural_domains))
            top = file.top_of(next(iter(file.entries.values())))
            yield Edit(top, top, f'msgid ""\n{po_editing.header_msgstr(text)}\n\n')


def _missing_forms(entry: Entry, rule: plurals.PluralRule) -> dict[int, str]:
    """The source of each plural form that has no translation."""
    singular, plural = entry.msgid, entry.msgid_plural or entry.msgid
    forms = [form for form in range(rule.nplurals) if not "".join(entry.translations[form : form + 1])]
    if forms and not po_formats.singular_fits(singular, plural, entry.flags):
        singular = plural
    return {form: rule.source(form, singular, plural) for form in forms}


def _completed_header(header: str, language: str, codec: str, is_ascii: bool, has_plurals: bool) -> str:
    """`header` with what msgfmt needs and a template leaves open. `is_ascii` tells whether the filled file is."""
    stated_codec = po_syntax.header_codec(header)
    serves_ascii = stated_codec == "ascii" or (bool(header) and not po_syntax.CHARSET.search(header))
    if languages.primary(language) and (not header or po_syntax.header_field(header, "Language") == ""):
        header = po_editing.with_field(header, "Language", languages.as_locale(language))
    is_charset_right = stated_codec == codec or (is_ascii and serves_ascii)
    if not is_charset_right and not codec.startswith("utf-16"):  # UTF-16 goes by its byte order mark alone.
        header = po_editing.with_field(header, "Content-Type", _UTF8_TYPE)
    formula = po_syntax.header_field(header, "Plural-Forms")
    if not plurals.parse(header) and (has_plurals or "INTEGER" in (formula or "")):
        header = po_editing.with_field(header, "Plural-Forms", plurals.assumed(language)[0])
        if has_plurals and not plurals.usual_formula(language):
            log.warning(
                "The plural forms of %s are not known, so the header gets those of English. If that is wrong, put "
                "the right Plural-Forms into the input and fill it again.",
                language or "the model's language",
            )
    return header
