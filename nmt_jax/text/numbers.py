"""Notices a number that a translation has changed."""

import collections
import itertools
import re
import unicodedata
from collections.abc import Callable

from nmt_jax.text import languages, number_words

_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"(?:(?<![^\s(])[-−–])?\d+(?:[.,'’٫٬\xa0\u202f]\d+| \d{3}\b)*")
# The groups of both are the sign, the integer part, its thousands separator and the fraction.
_DECIMAL = re.compile(r"(-?)(\d+|[1-9]\d{0,2}(?:(\D)(?:\d{2,3}\3)*\d{3}))(?:(?!\3)[.,٫](\d+))?")
_GROUPED_INTEGER = re.compile(r"(-?)([1-9]\d{0,2}(\D)(?:\d{2,3}\3)*\d{3})()")
# What multiplies the number before it. Languages count in different steps: 3 million is 300万.
_SCALE = re.compile(
    r"(?i)\d[\s-]?(?:[多余餘]?[万萬億亿千百兆만억천조]|(?:k|m|bn|mil|mio|mrd|mln|mld)\b|[mb]il+[ihjoó]|trill|thous|taus|t[iy]s|lakh|crore"
    r"|тыс|млн|млрд|милл|трил|مليون|ملايين|مليار|ألف|آلاف)"
)
_TWELVE_HOUR_CLOCK = re.compile(r"(?i)\d\s?[ap]\.?\s?m\b|下午|午後|晚上")
_AFTERNOON_HOUR = re.compile(r"(?<![\d:.,])(?:1[3-9]|2[0-4])(?!\d)")
_FULL_HOUR = re.compile(r"(?<!\d)(\d\d?)[:.h]00(?!\d)")
_DECADE = re.compile(r"\b(?:19|20)(\d0)(?=['’]?s\b|er|-х|\s?年代)")
_DATE = re.compile(r"(?<![\d.])(?:(\d{4})-(\d\d)-(\d\d)|(\d\d?)([./])\s?(\d\d?)\5\s?(\d{4}))(?!\.?\d)")
_SLASHED, _STRAY_SLASH = re.compile(r"\d/\d"), re.compile(r"[^\d\s]/\d|\d/[^\d\s]")
_DOUBLED = re.compile(r"(?<![\d.,:/-])(?<!\d )(?!\d{3}\b)(\d{1,20}) \1(?![.,:/ -]?\d)")  # `100 100` is one number.
_MAX_TRIED = 50  # Of the dates and the lost numbers of one text, each of which costs a pass over it.


def numbers_differ(source: str, translation: str, target_lang: str = "") -> bool:
    """Returns whether the translation lacks a number of the source, or doubles one.

    Its digits may be written and grouped in any way. A small number may become a word of `target_lang`, a month a name,
    an hour that of the other clock, and an amount a multiple of another unit, such as 万.
    """
    if not _DIGIT.search(source):
        return False
    if _SLASHED.search(source) and _STRAY_SLASH.search(translation) and not _STRAY_SLASH.search(source):
        return True  # A date or a fraction has come apart.
    if _is_doubled(source, translation):
        return True
    if not _lacks_number(source, translation, target_lang):
        return False
    source = _without_named_months(source, translation)
    uses_twelve_hours = bool(_TWELVE_HOUR_CLOCK.search(source) or _TWELVE_HOUR_CLOCK.search(translation))
    source, translation = (_in_short_forms(text, uses_twelve_hours) for text in (source, translation))
    return _lacks_number(source, translation, target_lang)


def _in_short_forms(text: str, uses_twelve_hours: bool) -> str:
    """Writes `1990s` as `90s` and `15:00` as `15`, or on the twelve-hour clock as `3`."""
    text = _FULL_HOUR.sub(r"\1", _DECADE.sub(r"\1", text))
    return _AFTERNOON_HOUR.sub(lambda hour: str(int(hour[0]) - 12), text) if uses_twelve_hours else text


def _without_named_months(source: str, translation: str) -> str:
    """Drops the month of each date whose day the translation has with a word beside it, and not with a number."""

    def shorten(date: re.Match[str]) -> str:
        year, days = (date[1], [date[3]]) if date[1] else (date[7], [date[4], date[6]])
        for day in map(int, days):
            if re.search(rf"(?<![\d./-])0?{day}(?:\.? |[a-z]{{2}}\b|, {year})(?!\d)", translation):
                return f"{day}, {year}"
        return date[0]

    return _DATE.sub(shorten, source, count=_MAX_TRIED)


def _lacks_number(source: str, translation: str, target_lang: str) -> bool:
    in_source, in_translation = _find_numbers(source), _find_numbers(translation)
    lost, added = _subtract(in_source, in_translation), _subtract(in_translation, in_source)
    if lost and (_SCALE.search(source) or _SCALE.search(translation)):
        old, new = _may_be_rescaled(lost, source), _may_be_rescaled(added, translation)
        lost, added = _subtract(lost, new, _significant_digits), _subtract(added, old, _significant_digits)
    lost = _subtract(lost, _written_as_words(lost, translation, target_lang, may_guess=not added))
    if any(_has_come_apart(number, translation) for number in lost[:_MAX_TRIED]):
        return True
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


def _may_be_rescaled(numbers: list[str], text: str) -> list[str]:
    """Returns those of a text's `numbers` that may be a count of thousands or more, which `185` for `1.85m` is not."""
    return numbers if _SCALE.search(text) else [number for number in numbers if len(_DIGIT.findall(number)) > 3]


def _is_doubled(source: str, translation: str) -> bool:
    """Returns whether the translation has a number twice in a row, as the source does not."""
    return any(match[1] in source for match in _DOUBLED.finditer(translation)) and not _DOUBLED.search(source)


def _has_come_apart(lost_number: str, translation: str) -> bool:
    """Returns whether a lost number is an amount, which no regrouping excuses: `1,234.50`, or `38.96` as `38 96`."""
    groups = _digit_groups(lost_number)
    return ("," in lost_number and "." in lost_number) or (len(groups) == 2 and " ".join(groups) in translation)


def _written_as_words(numbers: list[str], translation: str, language: str, *, may_guess: bool) -> list[str]:
    """Returns those of `numbers` for which the translation has a word, each as often as it has it.

    In a language whose words are not known, `may_guess` takes any number up to ten to have become one.
    """
    integers = list(dict.fromkeys(int(number) for number in numbers if number.isdecimal() and len(number) <= 4))
    if may_guess and languages.primary(language) and not number_words.knows(language):
        return [str(integer) for integer in integers if integer <= 10]
    counts = {str(integer): number_words.count(translation, integer, language) for integer in integers[:_MAX_TRIED]}
    return list(collections.Counter(counts).elements())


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


def _significant_digits(number: str) -> str:
    return re.sub(r"\D", "", number).strip("0")


def _digit_groups(number: str) -> tuple[str, ...]:
    return tuple(re.findall(r"-?\d+", number))


def _subtract(numbers: list[str], removed: list[str], value_of: Callable[[str], str] = _value) -> list[str]:
    """Returns `numbers` without one of equal value for each of `removed`."""
    to_remove, remaining = collections.Counter(map(value_of, removed)), []
    for number in numbers:
        if to_remove[value := value_of(number)]:
            to_remove[value] -= 1
        else:
            remaining.append(number)
    return remaining
