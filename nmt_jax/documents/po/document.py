"""Fills a gettext catalogue so that `msgfmt -c` accepts it, and marks what it fills as fuzzy."""

import logging
from collections.abc import Iterator, Mapping, Sequence

from nmt_jax.corpora import plurals, po_syntax
from nmt_jax.corpora.po import header_language
from nmt_jax.corpora.po_syntax import Entry
from nmt_jax.documents import review
from nmt_jax.documents.base import BilingualDocument, Filled, MergeReport, Segment
from nmt_jax.documents.po import editing, format_strings
from nmt_jax.documents.po.editing import PoFile
from nmt_jax.documents.po.merge import merge_files
from nmt_jax.documents.text_editing import Edit
from nmt_jax.errors import UserError
from nmt_jax.inference.request import Translation
from nmt_jax.records import Direction, Issue
from nmt_jax.text import languages

log = logging.getLogger(__name__)

_BYTE_ORDER_MARK = "\ufeff"
_UTF8_TYPE = "text/plain; charset=UTF-8"
_LOST_DIRECTIVES = Issue("format_directives", "left empty, as its translation lacks the source's format directives.")


class PoDocument(BilingualDocument):
    """A gettext catalogue. An entry with plural forms has a segment for its singular, its plural, or both."""

    def __init__(self, name: str, content: bytes, encoding: str = "utf-8") -> None:
        head, rest = content[: po_syntax.HEAD_BYTES], content[po_syntax.HEAD_BYTES :]
        chunks, codec = po_syntax.decode(name, head, [rest], encoding)
        self._has_bom = codec.startswith("utf") and content.startswith(_BYTE_ORDER_MARK.encode(codec))
        self._input = PoFile.parse(name, "".join(chunks), codec)
        self._load(self._input)

    def merge(self, earlier: "PoDocument") -> MergeReport:
        text, report = merge_files(self._input, earlier._input)
        self._load(PoFile.parse(self._input.name, text, self._input.codec))
        return report

    def fill(self, translations: Sequence[Translation], target_lang: str) -> Filled:
        language = self.direction.target_lang or target_lang
        edits: list[Edit] = []
        issues: dict[int, Issue] = {}
        start = 0  # The index of the entry's first segment.
        for entry, sources in self._untranslated:
            texts = {source: translations[index].text for index, source in enumerate(sources, start)}
            if forms := self._fill_forms(entry, texts, language):
                notes = (note for part in translations[start : start + len(sources)] for note in review.notes(part))
                edits += editing.set_notes(self._file, entry, list(dict.fromkeys(notes)))
                edits += [*editing.mark_fuzzy(entry), *editing.set_translations(entry, forms)]
            else:
                issues |= dict.fromkeys(range(start, start + len(sources)), _LOST_DIRECTIVES)
            start += len(sources)
        codec = self._file.codec
        if edits or self._file.text != self._input.text:
            codec = self._output_codec(edits)
            edits = [*self._header_edits(language, codec, edits), *edits]
        text = self._file.apply(edits)
        if self._has_bom:
            text = _BYTE_ORDER_MARK + text
        return Filled(text.encode(codec, "surrogateescape"), issues, skipped=frozenset(issues))

    def _load(self, file: PoFile) -> None:
        """Makes `file` the one to fill, and finds its language and its segments."""
        self._file = file
        stated = [header_language(entry.translations[0]) for entry in file.headers.values()]
        language = next(filter(None, stated), "")
        if conflicting := [other for other in stated if languages.differ(other, language)]:
            raise UserError(f"{file.name} is for both {language} and {conflicting[0]}. Give a file for each language.")
        self.direction = Direction(target_lang=language)
        self._untranslated = [
            (entry, sources) for entry in file.entries.values() if (sources := self._needed_sources(entry))
        ]
        self.segments = [
            Segment(source, self._line(entry), entry.context or "", _developer_comments(entry))
            for entry, sources in self._untranslated
            for source in sources
        ]

    def _line(self, entry: Entry) -> int:
        """Returns the line of an entry in the input, from which a merge may have moved it."""
        return self._input.entries[entry.key].line

    def _needed_sources(self, entry: Entry) -> list[str]:
        """Returns the distinct texts whose translations fill an entry."""
        if entry.is_obsolete or not entry.msgid:
            return []
        if entry.msgid_plural is None:
            return [] if entry.translations[0] else [entry.msgid]
        if rule := self._stated_rule(entry):
            return list(dict.fromkeys(_missing_forms(entry, rule).values()))
        # The rule will be that of the model's language, which is not known yet.
        return [] if all(entry.translations) else list(dict.fromkeys([entry.msgid, entry.msgid_plural]))

    def _stated_rule(self, entry: Entry) -> plurals.PluralRule | None:
        """Returns the header's plural rule, or None if it is left open, as in a template. A wrong one is refused."""
        header = self._file.header_text(entry.domain)
        rule, formula = plurals.parse(header), po_syntax.header_field(header, "Plural-Forms")
        if not rule and formula and "INTEGER" not in formula and "EXPRESSION" not in formula:
            raise UserError(
                f"{self._file.name}, line {self._line(entry)}: this message has plural forms, but the header's "
                f"Plural-Forms cannot be used: {formula[:200]!r}. Correct it, or remove it to get the usual one."
            )
        return rule

    def _fill_forms(self, entry: Entry, translated: Mapping[str, str], language: str) -> list[str] | None:
        """Returns every msgstr of an entry once it is filled, or None if one of them would break the program."""
        forms, missing = list(entry.translations), {0: entry.msgid}
        if entry.msgid_plural is not None:
            rule = self._stated_rule(entry) or plurals.assumed(language)[1]
            missing = _missing_forms(entry, rule)
            while len(forms) > rule.nplurals and not forms[-1]:
                forms.pop()
            forms += [""] * (rule.nplurals - len(forms))
        for form, source in missing.items():
            if (text := format_strings.conform(source, translated[source], entry.flags)) is None:
                return None
            forms[form] = text
        return forms

    def _output_codec(self, edits: Sequence[Edit]) -> str:
        """Returns the file's codec, or UTF-8 if that lacks a character or is not what the header says."""
        file = self._file
        if file.codec.startswith("utf"):
            return file.codec
        stated = {po_syntax.header_codec(entry.translations[0]) for entry in file.headers.values()}
        try:
            "".join([file.text, *(edit.markup for edit in edits)]).encode(file.codec, "surrogateescape")
            if stated == {file.codec}:
                return file.codec
        except UnicodeEncodeError:
            pass
        if editing.BYTE_ESCAPE.search(file.text):
            raise UserError(
                f"{file.name} must become UTF-8, but its octal or hexadecimal escapes are bytes of {file.codec}. "
                "Convert it with msgconv --to-code=UTF-8."
            )
        log.info("%s is in %s, and the filled file is in UTF-8.", file.name, file.codec)
        return "utf-8"

    def _header_edits(self, language: str, codec: str, edits: Sequence[Edit]) -> Iterator[Edit]:
        """Gives each header, or a new one, the charset, the plural rule and the language of the filled file."""
        file = self._file
        is_ascii = file.text.isascii() and all(edit.markup.isascii() for edit in edits)
        plural_domains = {entry.domain for entry in file.entries.values() if entry.msgid_plural is not None}
        plural_header_domains = {header.domain for header in map(file.header, plural_domains) if header}
        for domain, header in file.headers.items():
            text = _complete_header(header.translations[0], language, codec, is_ascii, domain in plural_header_domains)
            if text != header.translations[0]:
                yield Edit(*header.translation_spans[0], editing.header_msgstr(text))
        if file.entries and not file.headers:
            text = _complete_header("", language, codec, is_ascii, bool(plural_domains))
            top = file.start_of(next(iter(file.entries.values())))
            yield Edit(top, top, f'msgid ""\n{editing.header_msgstr(text)}\n\n')


def _developer_comments(entry: Entry) -> str:
    """Returns the `#.` comments, which xgettext extracts from the program."""
    return "\n".join(comment.text[2:].strip() for comment in entry.comments if comment.text.startswith("#."))


def _missing_forms(entry: Entry, rule: plurals.PluralRule) -> dict[int, str]:
    """Returns the source of each plural form that has no translation."""
    singular, plural = entry.msgid, entry.msgid_plural or entry.msgid
    forms = [form for form in range(rule.nplurals) if not "".join(entry.translations[form : form + 1])]
    if forms and not format_strings.singular_fits(singular, plural, entry.flags):
        singular = plural
    return {form: rule.source(form, singular, plural) for form in forms}


def _complete_header(header: str, language: str, codec: str, is_ascii: bool, has_plurals: bool) -> str:
    """Returns `header` with what msgfmt needs and a template leaves open. `is_ascii` is about the filled file."""
    stated_codec = po_syntax.header_codec(header)
    serves_ascii = stated_codec == "ascii" or (bool(header) and not po_syntax.CHARSET.search(header))
    if languages.primary(language) and (not header or po_syntax.header_field(header, "Language") == ""):
        header = editing.with_field(header, "Language", languages.as_locale(language))
    is_charset_right = stated_codec == codec or (is_ascii and serves_ascii)
    if not is_charset_right and not codec.startswith("utf-16"):  # UTF-16 goes by its byte order mark alone.
        header = editing.with_field(header, "Content-Type", _UTF8_TYPE)
    formula = po_syntax.header_field(header, "Plural-Forms")
    if not plurals.parse(header) and (has_plurals or "INTEGER" in (formula or "")):
        header = editing.with_field(header, "Plural-Forms", plurals.assumed(language)[0])
        if has_plurals and not plurals.usual_formula(language):
            log.warning(
                "The plural forms of %s are not known, so the header gets those of English. If that is wrong, put "
                "the right Plural-Forms into the input and fill it again.",
                language or "the model's language",
            )
    return header
