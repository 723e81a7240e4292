"""The parts of a text that vary between its uses, which are its numbers and placeholders.

An approved translation of `Delete 3 files from %s?` also serves for `Delete 12 files from {folder}?`.
"""

import collections
import re
import unicodedata
from collections.abc import Sequence

from nmt_jax.text import placeholders, plural_categories
from nmt_jax.text.placeholders import Span

# An hour of the 12-hour clock is no variable, since a translation may have to add 12 to it.
_NUMBER = re.compile(
    r"(?<![A-Za-z\d])\d++(?:(?:[.,:/'’-]|[ \xa0\u202f](?=\d{3}(?!\d)))\d++)*+(?![A-Za-z]|\s(?:[AP]M\b|pm\b|[ap]\.m\.))"
)
_WHOLE_PART = re.compile(r"[1-9]\d{0,2}([.,'’ \xa0\u202f])\d{3}(?:\1\d{3})*(?!\d)|\d+")  # With its thousands.
_DIGIT, _NOT_DIGIT = re.compile(r"\d"), re.compile(r"\D")
_PLACEHOLDER_MASK, _NUMBER_MASK = "\0", "\1"


def normalise(text: str) -> str:
    """Returns one spelling for texts that differ only in their white space or their Unicode form."""
    text = " ".join(text.split())
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def pattern(text: str, spans: Sequence[Span]) -> str:
    """Returns a text with one mask for each of `spans`, which are its placeholders, and another for each number."""
    if spans:
        text = placeholders.replace_spans(text, spans, [_PLACEHOLDER_MASK] * len(spans))
    return _NUMBER.sub(_NUMBER_MASK, text) if _DIGIT.search(text) else text


def carry_over(source: str, old_source: str, old_target: str, target_lang: str) -> str | None:
    """Returns `old_target` with the variables of `source`, which has the pattern of `old_source`.

    Returns None where that could be wrong: the target spells a number out or converts it, its words would have to
    change with it, or it reorders placeholders that take their values in order.
    """
    new_placeholders = _placeholder_replacements(source, old_source, old_target)
    new_numbers = _number_replacements(source, old_source, old_target, target_lang)
    if new_placeholders is None or new_numbers is None:
        return None
    replacements = sorted(new_placeholders + new_numbers)
    target = placeholders.replace_spans(old_target, replacements, [span.text for span in replacements])
    return (
        target if placeholders.are_kept(source, target) or not placeholders.are_kept(old_source, old_target) else None
    )


def _placeholder_replacements(source: str, old_source: str, old_target: str) -> list[Span] | None:
    """Returns the spans of the target's placeholders with their new texts, or None if those are in doubt."""
    new_spans, old_spans, target_spans = map(placeholders.find_outside_prose, (source, old_source, old_target))
    new_texts, old_texts = collections.defaultdict(list), collections.defaultdict(list)  # Each by the other.
    for old, new in zip(old_spans, new_spans, strict=True):
        new_texts[old.text].append(new.text)
        old_texts[new.text].append(old.text)
    for merged in old_texts.values():  # Only their order tells these apart now, as with `%s` for `{a}` and `{b}`.
        if len(set(merged)) > 1 and merged != [span.text for span in target_spans if span.text in merged]:
            return None
    replacements = []
    for old_text, texts in new_texts.items():
        if set(texts) == {old_text}:
            continue
        spans = [span for span in target_spans if span.text == old_text]
        if spans and len(set(texts)) == 1:
            texts = texts[:1] * len(spans)
        if len(spans) != len(texts):
            return None
        replacements += [span._replace(text=text) for span, text in zip(spans, texts, strict=True)]
    return replacements


def _number_replacements(source: str, old_source: str, old_target: str, target_lang: str) -> list[Span] | None:
    """Returns the spans of the target's numbers with their new texts, or None if those are in doubt."""
    new_spans, old_spans, target_spans = map(_find_numbers, (source, old_source, old_target))
    changes = collections.defaultdict[str, set[tuple[str, str]]](set)  # The old and the new text, by the old digits.
    for old, new in zip(old_spans, new_spans, strict=True):
        changes[_digits(old.text)].add((old.text, new.text))
    replacements = []
    for digits, pairs in changes.items():
        if all(old == new for old, new in pairs):
            continue
        spans = [span for span in target_spans if _digits(span.text) == digits]
        if not spans or len(pairs) > 1:  # Two equal numbers may be in either order.
            return None
        ((old_text, new_text),) = pairs
        for span in spans:
            if (text := _convert_number(old_text, new_text, span.text, target_lang)) is None:
                return None
            replacements.append(span._replace(text=text))
    # A number of the target's own may be computed from one that has changed, as kilometres are from miles.
    is_derived = replacements and any(_digits(span.text) not in changes for span in target_spans)
    return None if is_derived else replacements


def _find_numbers(text: str) -> list[Span]:
    spans = placeholders.find_outside_prose(text)
    blanked = placeholders.replace_spans(text, spans, [_PLACEHOLDER_MASK * len(span.text) for span in spans])
    return [Span(*match.span(), match[0]) for match in _NUMBER.finditer(blanked)]


def _digits(number: str) -> str:
    return _NOT_DIGIT.sub("", number)


def _convert_number(old: str, new: str, written: str, target_lang: str) -> str | None:
    """Returns `new` with the separators by which the target has `written` for `old`, if those show how."""
    old_marks, written_marks = _NOT_DIGIT.findall(old), _NOT_DIGIT.findall(written)
    marks = dict(zip(old_marks, written_marks, strict=False))
    if len(old_marks) != len(written_marks) or not marks.keys() >= set(_NOT_DIGIT.findall(new)):
        return None
    (old_count, old_form), (new_count, new_form) = _count_and_form(old), _count_and_form(new)
    if old_form != new_form:
        return None
    parts = _NOT_DIGIT.split(old)
    if len(old_form) > 1 and written != old and len(set(parts)) < len(parts):  # 03/03 hides a swap of day and month.
        return None
    rule = plural_categories.rule_of(target_lang)
    if not old_form and len({rule.category(count) if rule else count == 1 for count in (old_count, new_count)}) > 1:
        return None
    return _NOT_DIGIT.sub(lambda mark: marks[mark[0]], new)


def _count_and_form(number: str) -> tuple[int, list[str]]:
    """Returns the last digits of a number's whole part, and the marks after it: those of a fraction, date or time."""
    whole = _WHOLE_PART.match(number)
    assert whole
    return int(_digits(whole[0])[-6:]), _NOT_DIGIT.findall(number, whole.end())
