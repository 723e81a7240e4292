"""Fills a gettext catalogue, and marks what it fills as fuzzy."""

import re
from collections.abc import Iterator, Mapping, Sequence

import polib

from nmt_jax.corpora import po
from nmt_jax.errors import UserError
from nmt_jax.inference.catalogues import base
from nmt_jax.records import Direction

_MSGSTR = re.compile(r"\s*msgstr(?:\[(\d+)\])?")


class PoCatalogue:
    """Implements `Catalogue`."""

    def __init__(self, name: str, encoding: str) -> None:
        text, self._codec = base.decoded(name, base.read(name), po.encoding_of(name, encoding))
        self._name, self._mark = name, "\ufeff" * text.startswith("\ufeff")
        self._entries = list(po.entries(name, text.removeprefix("\ufeff").split("\n")))
        self.direction = Direction(target_lang=self._entries[0].language)
        self.sources = [(entry.line, text) for entry in self._entries for text in _missing(entry).values()]

    def filled(self, translations: Sequence[str], target_lang: str) -> bytes:
        texts, lines = iter(translations), list[str]()
        for entry in self._entries:
            own = {form: next(texts) for form in _missing(entry)}
            lines += _rewritten(entry, own) if own else entry.lines
        try:
            return (self._mark + "\n".join(lines)).encode(self._codec)
        except UnicodeEncodeError as error:
            raise UserError(
                f"{self._name} is in {self._codec}, which lacks {error.object[error.start]!r}. "
                "Convert it with msgconv --to-code=UTF-8."
            ) from None


def _missing(entry: po.Entry) -> dict[int, str]:
    """The source of each form that has no translation. The header says how many forms there are."""
    parsed = entry.parsed
    if not parsed or parsed.obsolete:
        return {}
    if not parsed.msgid_plural:
        return {} if parsed.msgstr else {0: parsed.msgid}
    stated = re.search(r"nplurals\s*=\s*([1-9])\b", entry.header.get("plural-forms", ""))
    count = int(stated[1]) if stated else len(parsed.msgstr_plural)
    forms = (form for form in range(count) if not parsed.msgstr_plural.get(form))
    return {form: parsed.msgid_plural if form or count == 1 else parsed.msgid for form in forms}


def _rewritten(entry: po.Entry, texts: Mapping[int, str]) -> Iterator[str]:
    end, left = "\r" * entry.lines[0].endswith("\r"), dict(texts)
    is_marked, is_replaced = entry.parsed.fuzzy, False
    last = max(at for at, line in enumerate(entry.lines) if line.strip())

    def line_of(form: int) -> str:
        index = f"[{form}]" if entry.parsed.msgid_plural else ""
        return f'msgstr{index} "{polib.escape(left.pop(form))}"{end}'

    for at, line in enumerate(entry.lines):
        if not is_marked and re.match(r"\s*(#[,|]|msgctxt|msgid)", line):
            is_marked = True
            if line.lstrip().startswith("#,"):
                line = line.replace("#,", "#, fuzzy,", 1)
            else:
                yield f"#, fuzzy{end}"
        if found := _MSGSTR.match(line):
            is_replaced = (form := int(found[1] or 0)) in left
            yield line_of(form) if is_replaced else line
        elif not (is_replaced and line.lstrip().startswith('"')):
            yield line
        if at == last:
            yield from map(line_of, sorted(left))
