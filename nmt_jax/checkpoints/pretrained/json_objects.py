"""The JSON files of a published model, with the type of each value checked as it is read."""

import json
import types
import typing
from collections.abc import Mapping
from typing import Any

from nmt_jax.errors import UserError

_REQUIRED: Any = object()
_MAX_LAYERS = 1000


class JsonObject(dict[str, Any]):
    """A JSON object that knows where it is from, so that a missing or mistyped value is refused by file and key."""

    def __init__(self, place: str, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.place = place

    def typed(self, key: str, kind: Any, default: Any = _REQUIRED) -> Any:
        """Returns the value of `key`, which must be of the type `kind`, such as `list[int]`. A null is no value."""
        value = self.get(key)
        if value is None:
            if default is _REQUIRED:
                raise self.damaged(f"it has no {key}")
            return default
        if not _has_type(value, kind):
            expected = kind.__name__ if isinstance(kind, type) else kind
            raise self.damaged(f"{key} is {json.dumps(value):.60}, and not of the type {expected}")
        return value

    def size(self, key: str, default: Any = _REQUIRED) -> int:
        """Returns the value of `key`, which must be a positive integer."""
        value = self.typed(key, int, default)
        if value < 1:
            raise self.damaged(f"{key} is {value}, and not a positive number")
        return value

    def depth(self, key: str, default: Any = _REQUIRED) -> int:
        """Returns the value of `key`, which is a number of layers."""
        if (value := self.size(key, default)) > _MAX_LAYERS:
            raise self.damaged(f"{key} is {value:,}, and no model has more than {_MAX_LAYERS:,} layers")
        return value

    def child(self, key: str) -> "JsonObject":
        """Returns the object under `key`, or an empty one."""
        return JsonObject(f"{self.place}, under {key},", self.typed(key, dict, {}))

    def children(self, key: str) -> list["JsonObject"]:
        """Returns the objects in the list under `key`, if there is one."""
        return [JsonObject(f"{self.place}, under {key},", values) for values in self.typed(key, list[dict], [])]

    def damaged(self, cause: str) -> UserError:
        return UserError(f"{self.place} is incomplete or damaged: {cause}. Download or save the model again.")


def _has_type(value: Any, kind: Any) -> bool:
    """Whether a parsed JSON value fits an annotation. An int serves as a float, and a list as a tuple."""
    if isinstance(kind, type):
        return type(value) is kind or (kind is float and type(value) is int)
    container, parts = typing.get_origin(kind), typing.get_args(kind)
    if container is types.UnionType:
        return any(_has_type(value, part) for part in parts)
    if container is dict:
        return isinstance(value, dict) and all(_has_type(item, parts[1]) for item in value.values())
    if container is tuple:
        return isinstance(value, list) and len(value) == len(parts) and all(map(_has_type, value, parts))
    return isinstance(value, list) and all(_has_type(item, parts[0]) for item in value)
