"""Tells the values that a program reads from its texts, among which they often stand with nothing to mark them."""

import re

_DATE_FIELD = r"(?:y++|Y++|M++|L++|d++|D++|E++|H++|h++|m++|s++|S++|z++|Z++|[aA])"
_SETTING = re.compile(
    r"true|false|monospace|sans-serif[a-z-]*+"
    r"|[a-z]{2,}+(?:\.[A-Za-z_][\w$]*+){2,}+"  # A class, a package or a key.
    r"|#[\dA-Fa-f]{3,8}|-?[\d.]++(?:dp|dip|sp|px|r?em)"
    r"|[Mm] ?-?[\d.]++[ ,][-\d., ]++[ACHLQSTVachlqstv][-\d., ACHLMQSTVZachlmqstvz]++"  # The path of an icon.
    rf"|(?=.*?(?:yy|YY|MM|dd|DD|EEE|:mm)){_DATE_FIELD}(?:[-/.,: ]++{_DATE_FIELD})++"  # As in `EEE, MMM d`.
)


def is_setting(value: str) -> bool:
    """Returns whether a whole value has a form that no text for readers has."""
    return bool(_SETTING.fullmatch(value))
