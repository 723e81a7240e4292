"""Notices a number that a translation has changed."""

import collections
import itertools
import re
import unicodedata

_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"(?:(?<![^\s(])[-−–])?\d+(?:[.,'’٫٬\xa0\u202f]\d+| \d{3}\b)*")
_DECIMAL = re.compile(r"(-?)(\d+|[1-9]\d{0,2}(?:(\D)(?:\d{2,3}\3)*\d{3}))(?:(?!\3)[.,٫](\d+))?")
_WHOLE = re.compile(r"(-?)([1-9]\d{0,2}(\D)(?:\d{2,3}\3)*\d{3})()")


def numbers_differ(source: str, translation: str) -> bool:
    """Whether a number of the source is missing, however its digits are written and grouped."""
    if not _DIGIT.search(source):
        return False
    wanted, found = _numbers(source), _numbers(translation)
    lost, new = _without(wanted, found), _without(found, wanted)
    # A date or a time may be parted otherwise: 2020-01-05 as 5.1.2020, and 10.30 as 10:30.
    parts = collections.Counter(_value(part) for number in lost for part in _parts(number))
    others = [list(map(_value, _parts(number))) for number in new]
    neighbours = set(itertools.pairwise(part for number in new for part in _parts(number)))
    in_order = all(own in neighbours for own in map(_parts, lost) if len(own) == 2)
    made_of_them = (part for own in others if all(part in parts for part in own) for part in own)
    return not (in_order and parts <= collections.Counter(made_of_them))


def _numbers(text: str) -> list[str]:
    """With ASCII digits and signs."""
    found = (re.sub("[−–]", "-", number) for number in _NUMBER.findall(text))
    return ["".join(str(unicodedata.decimal(one, one)) for one in number) for number in found]


def _value(number: str) -> str:
    """One spelling for each amount. Three digits after a lone mark count as thousands."""
    if not (found := _WHOLE.fullmatch(number) or _DECIMAL.fullmatch(number)):
        return ".".join(_parts(number))
    whole = re.sub(r"\D", "", found[2]).lstrip("0")
    return f"{found[1]}{whole}.{(found[4] or '').rstrip('0')}"


def _parts(number: str) -> tuple[str, ...]:
    return tuple(re.findall(r"-?\d+", number))


def _without(numbers: list[str], others: list[str]) -> list[str]:
    left, kept = collections.Counter(map(_value, others)), []
    for number in numbers:
        left[value := _value(number)] -= 1
        kept += [number] * (left[value] < 0)
    return kept
