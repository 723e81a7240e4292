"""The parts of a text that vary between its uses, which are its numbers and placeholders.

An approved translation of `Delete 3 files from %s?` also serves for `Delete 12 files from {folder}?`.
"""

import collections
import re
import unicodedata

from nmt_jax.text import placeholders, plural_categories
from nmt_jax.text.placeholders import Span

_NUMBER = re.compile(r"(?<![A-Za-z\d])\d++(?:(?:[.,:/'’-]|[ \xa0\u202f](?=\d{3}(?!\d)))\d++)*+(?![A-Za-z])")
_DIGIT, _NOT_DIGIT = re.compile(r"\d"), re.compile(r"\D")
_PLACEHOLDER_MASK, _NUMBER_MASK = "\0", "\1"


def normalise(text: str) -> str:
    """Returns one spelling for texts that differ only in their white space or their Unicode form."""
    text = " ".join(text.split())
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def pattern(text: str) -> str:
    """Returns a text with one mask for each placeholder, and another for each number."""
    if spans := placeholders.find_outside_prose(text):
        text = placeholders.replace_spans(text, spans, [_PLACEHOLDER_MASK] * len(spans))
    return _NUMBER.sub(_NUMBER_MASK, text) if _DIGIT.search(text) else text


def carry_over(source: str, old_source: str, old_target: str, target_lang: str) -> str | None:
    """Returns `old_target` with the variables of `source`, which has the pattern of `old_source`.

    Returns None where that could be wrong: the target spells a number out, or its words would have to change with it.
    """
    replacements = []
    for find, key, convert in (
        (placeholders.find_outside_prose, str, lambda old, new, written: new),
        (_find_numbers, _digits, lambda old, new, written: _convert_number(old, new, written, target_lang)),
    ):
        in_target, changes = collections.defaultdict(list), collections.defaultdict(list)
        for span in find(old_target):
            in_target[key(span.text)].append(span)
        for old, new in zip(find(old_source), find(source), strict=True):
            changes[key(old.text)].append((old.text, new.text))
        for old_key, pairs in changes.items():
            if all(old == new for old, new in pairs):
                continue
            spans = in_target[old_key]
            if spans and len(set(pairs)) == 1:
                pairs = pairs[:1] * len(spans)
            elif len(spans) != len(pairs) or find is _find_numbers:  # Two equal numbers may be in either order.
                return None
            for span, (old_text, new_text) in zip(spans, pairs, strict=True):
                if (text := convert(old_text, new_text, span.text)) is None:
                    return None
                replacements.append(span._replace(text=text))
    replacements.sort()
    target = placeholders.replace_spans(old_target, replacements, [span.text for span in replacements])
    return (
        target if placeholders.are_kept(source, target) or not placeholders.are_kept(old_source, old_target) else None
    )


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
    counts = [int(_digits(number)[-6:]) for number in (old, new)]
    rule = plural_categories.rule_of(target_lang)
    if len({rule.category(count) if rule else count == 1 for count in counts}) > 1 and not marks:
        return None
    return _NOT_DIGIT.sub(lambda mark: marks[mark[0]], new)
