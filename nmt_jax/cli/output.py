"""Formats the results that commands print."""

import json
from typing import Any

_LINE_BREAKS = {ord(character): f"\\u{ord(character):04x}" for character in "\x85\u2028\u2029"}


def json_line(value: Any) -> str:
    """Returns readable JSON that stays one line even for a program that splits at Unicode line breaks."""
    return json.dumps(value, ensure_ascii=False).translate(_LINE_BREAKS)
