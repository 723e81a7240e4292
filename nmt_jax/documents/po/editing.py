"""A whole PO file in memory, and edits of its text that leave every other character as it is."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence

from nmt_jax.corpora import po_syntax
from nmt_jax.corpora.po_syntax import Entry
from nmt_jax.documents.review import AUTHOR
from nmt_jax.documents.text_editing import Edit, apply_edits
from nmt_jax.errors import UserError

# An octal or hexadecimal escape, whose meaning depends on the charset. The lookbehind skips escaped backslashes.
BYTE_ESCAPE = re.compile(r"(?<!\\)(?:\\\\)*+\\(?:[23][0-7]{2}|x[0-9A-Fa-f]{2})")
_NOTE_START = f"# {AUTHOR}: "
_ESCAPED = {code: f"\\{code:03o}" for code in range(32)}
_ESCAPED |= {ord(character): f"\\{letter}" for letter, character in po_syntax.ESCAPES.items()}


@dataclasses.dataclass(frozen=True)
class PoFile:
    """The decoded text of a PO file, and its entries. No two entries have the same key."""

    name: str
    text: str
    codec: str
    entries: dict[tuple[str, str | None, str], Entry]
    loose_comments: list[po_syntax.Comment]

    @classmethod
    def parse(cls, name: str, text: str, codec: str) -> "PoFile":
        parser = po_syntax.Parser(name, [text], codec)
        entries: dict[tuple[str, str | None, str], Entry] = {}
        for entry in parser:
            if (first := entries.setdefault(entry.key, entry)) is not entry:
                raise UserError(
                    f"{name}, line {entry.line}: the same message is on line {first.line}, which gettext does not "
                    "allow. Join them with msguniq."
                )
        return cls(name, text, codec, entries, parser.loose_comments)

    @functools.cached_property
    def headers(self) -> dict[str, Entry]:
        """The header of each domain. Most files have one."""
        return {entry.domain: entry for entry in self.entries.values() if entry.is_header}

    def header(self, domain: str) -> Entry | None:
        """Returns the header of `domain`, or else the first of the file."""
        return self.headers.get(domain) or next(iter(self.headers.values()), None)

    def header_text(self, domain: str) -> str:
        entry = self.header(domain)
        return entry.translations[0] if entry else ""

    def start_of(self, entry: Entry) -> int:
        """Returns the offset of an entry's first comment or keyword, or of a `#~` before that."""
        position = entry.comments[0].span.start if entry.comments else entry.start
        marker = re.search(r"#~[ \t]*\Z", self.text[max(0, position - 100) : position])
        return position - len(marker[0]) if marker else position

    def apply(self, edits: Iterable[Edit]) -> str:
        """Returns the text after `edits`, whose lines end in LF whatever the file's do."""
        line_end = "\r\n" if self.text.partition("\n")[0].endswith("\r") else "\n"
        return apply_edits(self.text, (Edit(start, end, text.replace("\n", line_end)) for start, end, text in edits))


def quote(text: str) -> str:
    """Returns `text` as a string of the PO format."""
    return f'"{text.translate(_ESCAPED)}"'


def translation_line(entry: Entry, form: int, text: str) -> str:
    keyword = "msgstr" if entry.msgid_plural is None else f"msgstr[{form}]"
    return f"{keyword} {quote(text)}"


def set_translations(entry: Entry, translations: Sequence[str]) -> list[Edit]:
    """Returns edits that rewrite the forms that change, and add or remove forms at the end."""
    spans, edits = entry.translation_spans, []
    for form, (span, old, new) in enumerate(zip(spans, entry.translations, translations, strict=False)):
        if new != old:
            edits.append(Edit(*span, translation_line(entry, form, new)))
    if len(translations) < len(spans):
        edits.append(Edit(spans[len(translations) - 1].end, spans[-1].end, ""))
    for form in range(len(spans), len(translations)):
        edits.append(Edit(spans[-1].end, spans[-1].end, "\n" + translation_line(entry, form, translations[form])))
    return edits


def header_msgstr(header: str) -> str:
    """Returns the msgstr of a header with one field a line, as gettext's tools write it."""
    fields = re.findall(r"[^\n]*\n|[^\n]+", header)
    return "\n".join(['msgstr ""', *map(quote, fields)])


def with_field(header: str, field: str, value: str) -> str:
    """Returns `header` with `field` set to `value`: in its place if it is there, and else at the end."""
    line = f"{field}: {value}"
    if match := re.search(rf"(?im)^[ \t]*{field}:.*(?:\n[ \t]*plural\s*=.*)?", header):
        return header[: match.start()] + line + header[match.end() :]
    return "".join(f"{text}\n" for text in (header.rstrip("\n"), line) if text)


def is_our_note(comment: po_syntax.Comment) -> bool:
    return comment.text.startswith(_NOTE_START)


def set_notes(file: PoFile, entry: Entry, notes: Sequence[str]) -> list[Edit]:
    """Returns the edits that put translator's comments of ours on an entry, in place of any from an earlier fill."""
    edits = []
    for comment in filter(is_our_note, entry.comments):
        line_end = re.match(r"\r?\n|", file.text[comment.span.end : comment.span.end + 2])
        edits.append(Edit(comment.span.start, comment.span.end + len(line_end[0] if line_end else ""), ""))
    # They go after those of people, and before those of programs.
    position = next((comment.span.start for comment in entry.comments if not comment.is_by_translator), entry.start)
    return [*edits, *(Edit(position, position, f"{_NOTE_START}{note}\n") for note in notes)]


def mark_fuzzy(entry: Entry) -> list[Edit]:
    """Returns the edits that add the flag `fuzzy` to the last line of flags, the only one that every msgfmt heeds."""
    if lines := [comment for comment in entry.comments if comment.text.startswith(("#,", "#!"))]:
        position = lines[-1].span.start + len("#,")
        flags = lines[-1].flags
        return [] if "fuzzy" in flags else [Edit(position, position, " fuzzy," if flags else " fuzzy")]
    position = next((comment.span.start for comment in entry.comments if comment.is_previous_source), entry.start)
    return [Edit(position, position, "#, fuzzy\n")]
