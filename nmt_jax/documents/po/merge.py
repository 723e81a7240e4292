"""Carries the work of reviewers from an earlier output into the PO file that is about to replace it.

As with msgmerge, the input says which messages there are, with their references and format flags. The earlier output
gives the header, the translations, whether they are fuzzy, and translators' comments.
"""

import re
from collections.abc import Iterator, Sequence

from nmt_jax.corpora import plurals, po_syntax
from nmt_jax.corpora.po_syntax import Entry
from nmt_jax.documents.base import MergeReport
from nmt_jax.documents.po import editing
from nmt_jax.documents.po.editing import PoFile, quote
from nmt_jax.documents.text_editing import Edit
from nmt_jax.errors import UserError


def merge_files(current: PoFile, earlier: PoFile) -> tuple[str, MergeReport]:
    """Returns the text of `current` with all that `earlier` adds to it, and a report of that."""
    _check_plural_rules(current, earlier)
    edits: list[Edit] = []
    conflicts: list[int] = []
    orphans: list[Entry] = []  # The entries that only `earlier` has, and that hold a person's work.
    kept = 0
    first_entries = {entry.domain: entry for entry in reversed(current.entries.values())}
    for key, old in earlier.entries.items():
        entry = current.entries.get(key)
        if old.is_header and entry:
            edits.append(_header_edit(entry, old, current))
        elif old.is_header and old.domain in first_entries:
            top = current.start_of(first_entries[old.domain])
            edits.insert(0, Edit(top, top, _header_lines(old, old.translations[0]) + "\n\n"))
        elif not entry:
            if any(old.translations) or _translator_comments(old):
                orphans.append(old)
        elif edit := _message_edit(entry, old, current, earlier):
            edits.append(edit)
            kept += 1
            if _takes_translations(entry, old) and any(map(_contradict, entry.translations, old.translations)):
                conflicts.append(entry.line)
    if tail := "".join(_leftover_lines(current, earlier, orphans)):
        edits.append(Edit(len(current.text), len(current.text), tail if current.text.endswith("\n") else f"\n{tail}"))
    obsolete = sum(not entry.is_obsolete for entry in orphans)
    return current.apply(edits), MergeReport(kept, obsolete, sorted(conflicts))


def _check_plural_rules(current: PoFile, earlier: PoFile) -> None:
    """Refuses plural forms that are numbered by two rules, since they cannot go under one header."""
    for entry in current.entries.values():
        if entry.msgid_plural is not None and any(entry.translations) and not entry.is_obsolete:
            rule, earlier_rule = (plurals.parse(file.header_text(entry.domain)) for file in (current, earlier))
            old = earlier.entries.get(entry.key)
            if rule and earlier_rule and rule != earlier_rule and not (old and _takes_translations(entry, old)):
                raise UserError(
                    f"{earlier.name} has other Plural-Forms than {current.name}, so the plural forms on line "
                    f"{entry.line} of the latter cannot join it."
                )


def _contradict(translation: str, other: str) -> bool:
    return bool(translation and other) and translation != other


def _takes_translations(entry: Entry, old: Entry) -> bool:
    """Whether `old`'s translations win. They do, unless they are a draft and `entry` has another, finished one."""
    if not any(old.translations) or (entry.msgid_plural is None) != (old.msgid_plural is None):
        return False
    is_finished = all(entry.translations) and not entry.is_fuzzy
    is_draft = old.is_fuzzy or old.is_obsolete or old.msgid_plural != entry.msgid_plural
    return not (is_finished and is_draft and entry.translations != old.translations)


def _message_edit(entry: Entry, old: Entry, current: PoFile, earlier: PoFile) -> Edit | None:
    """Returns the edit that merges a message that both files have, or None if `old` adds nothing to it."""
    comments, translations, is_fuzzy = _translator_comments(old), entry.translations, entry.is_fuzzy
    if _takes_translations(entry, old):
        fallbacks = [*entry.translations, *[""] * len(old.translations)]
        translations = [text or fallback for text, fallback in zip(old.translations, fallbacks, strict=False)]
        is_fuzzy = old.is_fuzzy or old.msgid_plural != entry.msgid_plural
        is_fuzzy = is_fuzzy or (entry.is_fuzzy and translations != old.translations)
    else:
        displaced = [text for text in old.translations if text and text not in entry.translations]
        comments += [f"# Earlier translation: {quote(text)}" for text in displaced]
    comments = _union(comments, _translator_comments(entry))
    flags = _union(entry.flags, [flag for flag in old.flags if _is_set_by_translator(flag)])
    flags = [flag for flag in flags if flag != "fuzzy"]
    if is_fuzzy:
        flags.insert(0, "fuzzy")
    if (comments, set(flags), translations) == (_translator_comments(entry), set(entry.flags), entry.translations):
        return None
    lines = [*comments, *(comment.text for comment in entry.comments if comment.text.startswith(("#.", "#:")))]
    if flags:
        lines.append(f"#, {', '.join(flags)}")
    if is_fuzzy and not entry.is_obsolete:
        lines += _previous_source(entry if old.is_obsolete else old)
    if entry.is_obsolete:
        lines += _obsolete_lines(entry, translations)
    else:
        source = current.text[entry.start : entry.translation_spans[0].start].replace("\r\n", "\n")
        lines.append(source + _translation_lines(entry, translations, old, earlier))
    return Edit(current.start_of(entry), entry.translation_spans[-1].end, "\n".join(lines))


def _translation_lines(entry: Entry, translations: Sequence[str], old: Entry, earlier: PoFile) -> str:
    """Returns the msgstr lines of `translations`, wrapped as in `earlier` where they can be copied from there."""
    written = earlier.text[old.translation_spans[0].start : old.translation_spans[-1].end]
    is_alike = translations == old.translations and (entry.msgid_plural is None) == (old.msgid_plural is None)
    if is_alike and not old.is_obsolete and not editing.BYTE_ESCAPE.search(written):
        return written.replace("\r\n", "\n")
    return "\n".join(editing.translation_line(entry, form, text) for form, text in enumerate(translations))


def _header_edit(entry: Entry, old: Entry, current: PoFile) -> Edit:
    """Returns the edit that puts in the earlier header, which names the last translator, with the fields it lacks."""
    header = old.translations[0]
    for field, value in re.findall(r"(?m)^([\w-]+):[ \t]*(.*)$", entry.translations[0]):
        earlier_value = po_syntax.header_field(header, field)
        is_unset = not earlier_value or (field == "Plural-Forms" and not plurals.parse(header))
        if value != earlier_value and (is_unset or field == "POT-Creation-Date"):
            header = editing.with_field(header, field, value)
    is_same = header == entry.translations[0] and _all_comments(old) == _all_comments(entry)
    start, end = current.start_of(entry), entry.translation_spans[0].end
    return Edit(end, end, "") if is_same else Edit(start, end, _header_lines(old, header))


def _header_lines(old: Entry, header: str) -> str:
    return "\n".join([*_all_comments(old), 'msgid ""', editing.header_msgstr(header)])


def _leftover_lines(current: PoFile, earlier: PoFile, orphans: Sequence[Entry]) -> Iterator[str]:
    """Yields the messages that only `earlier` has, as obsolete entries, and its comments that belong to no entry."""
    domain = next((entry.domain for entry in reversed(current.entries.values())), po_syntax.DEFAULT_DOMAIN)
    for entry in orphans:
        if entry.domain != domain:
            domain = entry.domain
            yield f"\ndomain {quote(domain)}\n"
        lines = _translator_comments(entry)
        if entry.flags:
            lines.append(f"#, {', '.join(entry.flags)}")
        yield "\n".join(["", *lines, *_obsolete_lines(entry, entry.translations), ""])
    present = {comment.text for comment in current.loose_comments}
    if comments := [
        comment.text for comment in earlier.loose_comments if comment.is_by_translator and comment.text not in present
    ]:
        yield "\n".join(["", *comments, ""])


def _obsolete_lines(entry: Entry, translations: Sequence[str]) -> list[str]:
    sources = {"msgctxt": entry.context, "msgid": entry.msgid, "msgid_plural": entry.msgid_plural}
    lines = [f"{keyword} {quote(text)}" for keyword, text in sources.items() if text is not None]
    lines += [editing.translation_line(entry, form, text) for form, text in enumerate(translations)]
    return [f"#~ {line}" for line in lines]


def _is_set_by_translator(flag: str) -> bool:
    """Whether a person set `flag`. Those that xgettext derives from the program are up to date in the input."""
    return not (flag.endswith("-format") or flag == "range:" or flag[:1].isdigit())


def _union(first: Sequence[str], second: Sequence[str]) -> list[str]:
    present = set(first)
    return [*first, *(text for text in second if text not in present)]


def _translator_comments(entry: Entry) -> list[str]:
    """Returns what people have written on an entry, and our own notes if their translation is still there."""
    comments = (comment for comment in entry.comments if comment.is_by_translator)
    return [comment.text for comment in comments if any(entry.translations) or not editing.is_our_note(comment)]


def _previous_source(entry: Entry) -> list[str]:
    return [comment.text for comment in entry.comments if comment.is_previous_source]


def _all_comments(entry: Entry) -> list[str]:
    return [comment.text for comment in entry.comments]
