"""Reads the JSON of a job file as people and programs write it, and names the place of any mistake."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from nmt_jax.errors import UserError, suggest
from nmt_jax.io import paths, url_secrets
from nmt_jax.records import is_text

_MAX_JOB_BYTES = 20 * 2**20
_SHOWN_CHARACTERS = 60  # On either side of a mistake.
_TYPE_NAMES = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "an object",
}


def read_values(name: str) -> Any:
    """Returns what the file holds. A syntax error is shown in its line."""
    file = paths.path(name)
    if file.is_file() and file.stat().length > _MAX_JOB_BYTES:
        raise UserError(f"{name} is larger than the limit of {_MAX_JOB_BYTES >> 20} MB for a job. Check the path.")
    try:
        return json.loads(file.read_bytes(), object_pairs_hook=lambda pairs: _without_repeats(name, pairs))
    except json.JSONDecodeError as error:
        raise UserError(_syntax_message(name, error)) from None
    except UnicodeDecodeError:
        raise UserError(f"{name} is not text in UTF-8. Give a job file, and save it in that encoding.") from None
    except (RecursionError, ValueError):
        raise UserError(f"{name} is nested too deeply, or has too long a number, to be a job. Check it.") from None


def _without_repeats(name: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if values.setdefault(key, value) != value:
            raise UserError(f"{name}: {key!r:.60} is there twice, with two values. Keep one.")
    return values


def _syntax_message(name: str, error: json.JSONDecodeError) -> str:
    text = url_secrets.redact(error.doc)  # Before it is cut, for a part of an address would not be recognised.
    position = min(len(text), len(url_secrets.redact(error.doc[: error.pos])))
    before, here = text[:position].rstrip(), text[position : position + 2]
    if before.endswith(",") and here[:1] in ("]", "}"):
        position, remedy = len(before) - 1, "Remove this comma, for nothing follows it."
    elif "escape" in error.msg:
        remedy = "Write each \\ of a path as /."
    elif here and here[0] in "'“”„‘’«»":
        remedy = 'Use plain quotation marks, as in "text".'
    elif here in ("//", "/*") or here[:1] == "#":
        remedy = "Remove this comment, for JSON has none."
    elif "control character" in error.msg or "Unterminated" in error.msg:
        remedy = 'A text in this line lacks its closing ".'
    elif here in ("Tr", "Fa", "No"):
        remedy = "Write true, false or null, in small letters."
    elif "Extra data" in error.msg:
        remedy = "The job has ended before this. There may be a } too many."
    elif not here:
        position, remedy = len(before), "The file ends too soon. Close each { and [."
    elif "',' delimiter" in error.msg:
        position, remedy = len(before), "A comma or a closing bracket is missing here."
    else:
        remedy = f"{error.msg} here. Correct it."
    start = max(text.rfind("\n", 0, position) + 1, position - _SHOWN_CHARACTERS)
    line = text[start:position] + text[position : position + _SHOWN_CHARACTERS].partition("\n")[0]
    shown = "".join(character if character.isprintable() else " " for character in line).rstrip()
    number = text.count("\n", 0, position) + 1
    return f"{name}, line {number} is not valid JSON. {remedy}\n  {shown}\n  {' ' * (position - start)}^"


class JsonObject:
    """An object of the job file. Its keys may be in any letter case, and null is the same as leaving a key out."""

    def __init__(self, values: Any, place: str, keys: Sequence[str]) -> None:
        """`place` is its path in the file, for messages. Any key but `keys` is refused."""
        if not isinstance(values, dict):
            raise UserError(f"{place.rstrip('.')} is {values!r:.60}, but it takes an object with {keys[0]}.")
        self._place = place
        known = {key.replace("_", "").lower(): key for key in keys}
        self.values: dict[str, Any] = {}
        for key, value in values.items():
            if not (name := known.get(re.sub(r"[\s_-]", "", key).lower())):
                hint = suggest(key, known.values()) or f" The keys are {', '.join(known.values())}."
                raise UserError(f"there is no key {place}{key}.{hint}")
            if name in self.values:
                raise UserError(f"{place}{name} is there twice. Keep one.")
            self.values[name] = value

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        """Returns the value of `key` as the type `kind`. With no `default`, the key must be there."""
        if (value := self.values.get(key)) is None:
            if default is None:
                raise UserError(f"{self._place}{key} is missing. Add it.")
            return default
        value = _coerce(value, kind)
        if type(value) is not kind or (kind is str and not (is_text(value) and "\0" not in str(value))):
            raise UserError(f"{self._place}{key} is {value!r:.60}, but it takes {_TYPE_NAMES[kind]}.")
        return value.strip() if isinstance(value, str) else value

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def child(self, key: str, keys: Sequence[str]) -> "JsonObject":
        """Returns the object at `key`, which is empty if the key is left out."""
        return JsonObject(self.get(key, dict, {}), f"{self._place}{key}.", keys)

    def choice(self, key: str, choices: tuple[str, ...], default: str | None = None) -> str:
        if (value := self.get(key, str, default).lower()) not in choices:
            raise UserError(f"{self._place}{key} is {value!r:.60}, but it takes {' or '.join(choices)}.")
        return value

    def objects(self, key: str, keys: Sequence[str], default: Any = None) -> Iterator["JsonObject"]:
        for index, values in enumerate(self.get(key, list, default)):
            yield JsonObject(values, f"{self._place}{key}[{index}].", keys)


def _coerce(value: Any, kind: type) -> Any:
    """Converts the near misses that people and programs write, such as "true", 5.0, or one text for a list."""
    if kind is float:
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            return value if isinstance(value, bool) else float(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if kind is str:
        return str(value) if type(value) is int else value
    if not isinstance(value, str):
        return value
    if kind is list:
        return [value]
    if kind is dict:  # Serval hands its options on as a string of JSON.
        try:
            return json.loads(value.strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise UserError(f"the text {value!r:.60} is not an object in JSON ({error}). Correct it.") from None
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    return int(value) if re.match(r"\d{1,9}$", value) else value
