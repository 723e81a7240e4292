"""Writes results."""

import json
from typing import Any

_LINE_BREAKS = {ord(character): f"\\u{ord(character):04x}" for character in "\x85\u2028\u2029"}


def json_line(value: Any) -> str:
    """Readable JSON that is one line for any program that splits lines."""
    return json.dumps(value, ensure_ascii=False).translate(_LINE_BREAKS)
