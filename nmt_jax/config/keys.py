"""How a config key is declared: its type, its range, and its life cycle."""

import contextlib
import dataclasses
import math
import numbers
import typing
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, TypedDict, Unpack

from nmt_jax.errors import UserError

Settings = Mapping[str, Any]  # The values of one config layer or record, by dotted key: {"model.width": 256}.

# How a value passes from a parent model, or from prepared data, to a run: not at all, as a default that the user may
# override, or as a fixed value that the user must not contradict.
Handover = Literal["no", "default", "fixed"]
# Whether a resumed run may have another value. A new limit extends the run, and replaces all of its earlier limits.
OnResume = Literal["fixed", "free", "limit"]

_NUMBER_LISTS = {tuple[int, ...]: int, tuple[float, ...]: float}
_TYPES = (bool, int, float, str, tuple[str, ...], *_NUMBER_LISTS)


@dataclasses.dataclass(frozen=True)
class Key:
    """One config key. The fields after `default` are the options of `key()`."""

    name: str
    type: Any
    default: Any
    doc: str = ""
    least: float = 0  # The range of a number, or of each number in a list.
    below: float = math.inf
    comma_separated: bool = False  # A list of names, which may be typed as one text with commas.
    recipe: bool = False  # The automatic recipe chooses the value unless a layer states it.
    planned: bool = False  # At 0, the run works out a value, and records that.
    needs_parent: bool = False  # Only fine-tuning takes a value other than the default.
    stored: bool = False  # A model folder records it, because using the model needs it.
    from_parent: Handover = "no"
    from_prepared: Handover = "no"
    on_resume: OnResume = "fixed"
    if_absent: Any = None  # What a config.json means that was written before the key existed, if not its default.
    since: int = 1  # The first format version of model folders that has it. Those of version 1 must not.

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.type) if typing.get_origin(self.type) is Literal else ()

    @property
    def expects(self) -> str:
        """Describes the values that the key takes, for an error message."""
        if self.choices:
            return " or ".join(self.choices)
        if self.type in (int, float):
            kind = "a whole number" if self.type is int else "a number"
            if self.below == math.inf:
                return kind if self.least == -math.inf else f"{kind}, at least {self.least}"
            if self.type is int:
                return f"{kind} from {self.least} to {self.below - 1}"
            # A bound such as 1.0001 is there to admit 1.
            upper = f"below {int(self.below)}" if self.below % 1 == 0 else int(self.below)
            return f"{kind} from {self.least} to {upper}"
        if self.type in _NUMBER_LISTS:
            items = "whole numbers" if _NUMBER_LISTS[self.type] is int else "numbers"
            return f"a list of {items}, each at least {self.least}"
        return {bool: "true or false", str: "text"}.get(self.type, "a list of texts")

    def check(self, value: Any) -> Any:
        """Returns `value` as the key's type, or raises UserError."""
        if self.choices:
            if value in self.choices:
                return value
        elif self.type in (bool, str):
            if isinstance(value, self.type):
                return value
        elif self.type in (int, float):
            is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
            if is_number and self.least <= value < self.below and self.type(value) == value:
                return self.type(value)
        elif self.type in _NUMBER_LISTS:
            values = [value] if isinstance(value, numbers.Real) else value
            if isinstance(values, list | tuple):
                return tuple(map(dataclasses.replace(self, type=_NUMBER_LISTS[self.type]).check, values))
        else:
            items = value if isinstance(value, list | tuple) else [value]
            if self.comma_separated:  # A column or a device may be named by its number.
                items = [str(item) if type(item) is int else item for item in items]
            if all(isinstance(item, str) for item in items):
                return split_commas(items) if self.comma_separated else tuple(filter(None, items))
        raise UserError(f"{self.name} is {value!r}, but it takes {self.expects}.")

    def parse(self, text: str) -> Any:
        """Returns the value of `text`, as typed on the command line."""
        if self.type is bool:
            return self.check({"true": True, "false": False}.get(text.lower(), text))
        with contextlib.suppress(ValueError):
            if self.type in (int, float):
                return self.check(int(text) if text.isdecimal() else float(text))
            if self.type in _NUMBER_LISTS:
                return self.check([float(item) for item in text.strip("[]() ").replace(",", " ").split()])
        return self.check(text)


class KeyOptions(TypedDict, total=False):
    """The optional fields of `Key`, which explains them."""

    least: float
    below: float
    comma_separated: bool
    recipe: bool
    planned: bool
    needs_parent: bool
    stored: bool
    from_parent: Handover
    from_prepared: Handover
    on_resume: OnResume
    if_absent: Any
    since: int


def key(default: Any, doc: str, **options: Unpack[KeyOptions]) -> Any:
    """Declares a field of a config section, with its meaning and optionally its range (`least`, `below`)."""
    return dataclasses.field(default=default, metadata={"doc": doc, **options})


class Section:
    """The base of a frozen dataclass whose fields are config keys."""

    LIFE_CYCLE: ClassVar[KeyOptions] = {}  # The options of each key that does not declare its own.


def keys_of(section: Any, prefix: str) -> dict[str, Key]:
    """Returns the keys that a `Section` class declares, by dotted name."""
    types, keys = typing.get_type_hints(section), {}
    for field in dataclasses.fields(section):
        name, value_type = prefix + field.name, types[field.name]
        if isinstance(value_type, type) and issubclass(value_type, Section):
            continue
        is_supported = value_type in _TYPES or typing.get_origin(value_type) is Literal
        if not is_supported or field.default is dataclasses.MISSING:
            raise UserError(
                f"{section.__name__}.{field.name} cannot be a config key. Give it a default, and one of the types "
                "bool, int, float, str, Literal[...], tuple[int, ...], tuple[float, ...] and tuple[str, ...]."
            )
        options = field.metadata or {"least": -math.inf}  # A plain dataclass field has no range.
        keys[name] = Key(name, value_type, field.default, **{**section.LIFE_CYCLE, **options})
    return keys


def split_commas(texts: Iterable[str]) -> tuple[str, ...]:
    """Returns the items of a list whose texts may each hold several, separated by commas."""
    return tuple(filter(None, (item.strip() for text in texts for item in text.split(","))))


def flatten(nested: Mapping[str, Any]) -> dict[str, Any]:
    """Turns {"a": {"b": 1}} into {"a.b": 1}."""
    flat = {}
    for name, value in nested.items():
        if isinstance(value, Mapping):
            flat.update({f"{name}.{inner}": item for inner, item in flatten(value).items()})
        else:
            flat[str(name)] = value
    return flat


def nest(settings: Settings) -> dict[str, Any]:
    """Turns {"a.b": 1} into {"a": {"b": 1}}."""
    nested: dict[str, Any] = {}
    for name, value in settings.items():
        section, _, field = name.rpartition(".")
        if section:
            nested.setdefault(section, {})[field] = value
        else:
            nested[field] = value
    return nested
