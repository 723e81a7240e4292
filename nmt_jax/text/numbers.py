"""Notices a number that a translation has changed."""

import collections
import itertools
import re
import unicodedata

_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"(?:(?<![^\s(])[-−–])?\d+(?:[.,'’٫٬\xa0\u202f]\d+| \d{3}\b)*")
# The groups of both are the sign, the integer part, its thousands separator and the fraction.
_DECIMAL = re.compile(r"(-?)(\d+|[1-9]\d{0,2}(?:(\D)(?:\d{2,3}\3)*\d{3}))(?:(?!\3)[.,٫](\d+))?")
_GROUPED_INTEGER = re.compile(r"(-?)([1-9]\d{0,2}(\D)(?:\d{2,3}\3)*\d{3})()")


def numbers_differ(source: str, translation: str) -> bool:
    """Returns whether the translation lacks a number of the source, however its digits are written and grouped."""
    if not _DIGIT.search(source):
        return False
    in_source, in_translation = _find_numbers(source), _find_numbers(translation)
    lost, added = _subtract(in_source, in_translation), _subtract(in_translation, in_source)
    # A date or a time may be regrouped: 2020-01-05 as 5.1.2020, and 10.30 as 10:30. So a lost number is excused if
    # added numbers that have no other digit groups supply all of its groups. A number of two groups keeps their order.
    lost_groups = collections.Counter(_value(group) for number in lost for group in _digit_groups(number))
    supplied: collections.Counter[str] = collections.Counter()
    for number in added:
        groups = list(map(_value, _digit_groups(number)))
        if all(group in lost_groups for group in groups):
            supplied.update(groups)
    adjacent = set(itertools.pairwise(group for number in added for group in _digit_groups(number)))
    keeps_order = all(pair in adjacent for pair in map(_digit_groups, lost) if len(pair) == 2)
    return not (keeps_order and lost_groups <= supplied)


def _find_numbers(text: str) -> list[str]:
    """Returns the numbers of `text`, with ASCII digits and minus signs."""
    numbers = (re.sub("[−–]", "-", number) for number in _NUMBER.findall(text))
    return ["".join(str(unicodedata.decimal(char, char)) for char in number) for number in numbers]


def _value(number: str) -> str:
    """Returns one spelling for each amount. Three digits after a lone separator count as thousands."""
    if not (match := _GROUPED_INTEGER.fullmatch(number) or _DECIMAL.fullmatch(number)):
        return ".".join(_digit_groups(number))
    sign, integer, fraction = match[1], re.sub(r"\D", "", match[2]), match[4] or ""
    return f"{sign}{integer.lstrip('0')}.{fraction.rstrip('0')}"


def _digit_groups(number: str) -> tuple[str, ...]:
    return tuple(re.findall(r"-?\d+", number))


def _subtract(numbers: list[str], removed: list[str]) -> list[str]:
    """Returns `numbers` without one of equal value for each of `removed`."""
    to_remove, remaining = collections.Counter(map(_value, removed)), []
    for number in numbers:
        if to_remove[value := _value(number)]:
            to_remove[value] -= 1
        else:
            remaining.append(number)
    return remaining
