"""Notices a number that a translation has changed."""

import re
import unicodedata

_NUMBER = re.compile(r"\d+(?:[.,'’٫٬\xa0\u202f]\d+| \d{3}\b)*")


def changed(source: str, translation: str) -> bool:
    """Whether a number of the source is missing, however its digits are written and grouped."""
    if not (wanted := _NUMBER.findall(source)):
        return False
    found = {value for number in _NUMBER.findall(translation) for value in (_digits(number), *_groups(number))}
    return not all(_digits(number) in found or found.issuperset(_groups(number)) for number in wanted)


def _digits(number: str) -> str:
    return "".join(str(unicodedata.decimal(one)) for one in number if one.isdecimal()).lstrip("0")


def _groups(number: str) -> list[str]:
    return list(map(_digits, re.findall(r"\d+", number)))
