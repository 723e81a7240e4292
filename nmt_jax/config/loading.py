"""Reads config files, in Python or JSON, into the settings that they state."""

import inspect
import os
import re
import sys
import traceback
import types
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from etils import epath

from nmt_jax.config.keys import Settings, flatten, nest
from nmt_jax.config.schema import KEYS, LIMITS, Config, check_settings, find_key
from nmt_jax.errors import UserError, check_format, suggest
from nmt_jax.io import paths, reading

if TYPE_CHECKING:
    import ml_collections

FORMAT_VERSION = 1


def default_config() -> "ml_collections.ConfigDict":
    """A locked ConfigDict of every key, each None. A key that stays None gets its default or the recipe's choice."""
    import ml_collections

    return ml_collections.ConfigDict(nest(dict.fromkeys(KEYS)), type_safe=False).lock()


def shipped_configs() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"  # In a checkout.
    return {file.stem: file for file in sorted(folder.glob("*.py"))}


def split_variant(name: str) -> tuple[str, str]:
    """`wmt:big` as its two parts. The colon of a Windows drive or of a bucket starts no variant."""
    file, _, variant = name.rpartition(":")
    return (file, variant) if len(file) > 1 and re.fullmatch(r"[\w-]+", variant) else (name, "")


def validate_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns nested or dotted values as checked settings. A value of None states nothing."""
    flat = flatten(values)
    settings = check_settings({name: value for name, value in flat.items() if value is not None})
    for name in flat:
        find_key(name)
    return settings


def load_settings(name: str) -> dict[str, Any]:
    """The settings of `FILE.py[:variant]`, `FILE.json` or a shipped `NAME[:variant]`."""
    file, variant = split_variant(name)
    shipped, suffix = shipped_configs(), Path(file).suffix.lower()
    if suffix not in (".py", ".json") and file not in shipped:
        raise UserError(
            f"--config={name}: give a .py or .json file, or one of {', '.join(shipped)}.{suggest(file, shipped)}"
        )
    path = paths.path(shipped.get(file, file))
    if not path.is_file():
        raise UserError(f"--config={name}: no such file. The shipped configs are {', '.join(shipped)}.")
    values = reading.read_json(path) if suffix == ".json" else _run_python(path, variant)
    try:
        return settings_from_values(values)
    except UserError as error:
        raise UserError(f"{file}: {error}") from None


def settings_from_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a config's values ask for."""
    settings, asked = from_record(values)
    if asked is None:
        return settings
    # A run's own config.json: its steps repeat the run exactly, unless someone has since edited another limit.
    if all(settings.get(limit, 0) == asked.get(limit, 0) for limit in LIMITS[1:]):
        return {**settings, **dict.fromkeys(LIMITS[1:], 0.0)}
    return {**settings, "train.steps": asked.get("train.steps", 0)}


def override(settings: Settings, overrides: Settings) -> dict[str, Any]:
    """Applies `overrides`. Any limit among them replaces all the limits of `settings`."""
    dropped = LIMITS if any(limit in overrides for limit in LIMITS) else ()
    return {**{name: value for name, value in settings.items() if name not in dropped}, **overrides}


def to_record(config: Config, limits_asked: Settings | None = None) -> dict[str, Any]:
    """What config.json holds. `limits_asked` says from which limits `train.steps` was worked out."""
    asked = {} if limits_asked is None else {"limits_asked": dict(limits_asked)}
    return {"format_version": FORMAT_VERSION, **nest(config.settings()), **asked}


def from_record(record: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The settings and the `limits_asked` of a record."""
    values = dict(record)
    check_format("it", values.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
    asked = values.pop("limits_asked", None)
    return validate_settings(values), validate_settings(asked) if isinstance(asked, dict) else None


def _run_python(path: epath.Path, variant: str) -> Mapping[str, Any]:
    """Returns the values that `get_config` of a Python config gives."""
    file, source = os.fspath(path), path.read_bytes()
    try:
        get_config = getattr(_execute(source, file), "get_config", None)
        if not callable(get_config):
            raise UserError("it defines no get_config(). See docs/config.md for an example.")
        if variant and not inspect.signature(get_config).parameters:
            raise UserError(f"it has no variants. Leave out :{variant}.")
        config = get_config(variant) if variant else get_config()
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        cause = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        raise UserError(f"{file}{f', line {lines[-1]}' if lines else ''}: {cause}") from None
    values = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(values, Mapping):
        raise UserError(f"{file}: get_config() returned {type(config).__name__}. End it with `return config`.")
    return values


def _execute(source: bytes, file: str) -> types.ModuleType:
    """Runs `source` as a module. `runpy` could not, for `file` may be in a bucket."""
    module = types.ModuleType("<config>")
    module.__file__ = file
    sys.modules[module.__name__] = module  # `dataclasses` looks up the module of a class while it is defined.
    try:
        exec(compile(source, file, "exec"), vars(module))
    finally:
        sys.modules.pop(module.__name__, None)
    return module
