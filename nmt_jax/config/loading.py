"""Reads config files, in Python or JSON, into settings, and writes a config as the record that config.json holds."""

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
from nmt_jax.config.layers import Layers, resolve
from nmt_jax.config.schema import KEYS, LIMITS, Config, check_settings, find_key
from nmt_jax.errors import UserError, argument, check_format, suggest
from nmt_jax.io import paths, reading, url_secrets

if TYPE_CHECKING:
    import ml_collections

FORMAT_VERSION = 1
_PASSED_ON_AS_TYPED = ("data.prefix", "train.validation_command")  # A URL in these is not ours to fetch.


def default_config() -> "ml_collections.ConfigDict":
    """Returns a locked ConfigDict of every key, each None. None leaves a key to its default or the recipe."""
    import ml_collections

    return ml_collections.ConfigDict(nest(dict.fromkeys(KEYS)), type_safe=False).lock()


def shipped_configs() -> dict[str, Path]:
    """Returns the file of each config that comes with the package, by name."""
    package = Path(__file__).parent.parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"  # In a checkout.
    return {file.stem: file for file in sorted(folder.glob("*.py"))}


def split_variant(name: str) -> tuple[str, str]:
    """Splits `wmt:big` into its file and variant. The colon of a Windows drive or of a bucket starts no variant."""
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
    """Returns the settings of `FILE.py[:variant]`, `FILE.json` or a shipped `NAME[:variant]`."""
    file, variant = split_variant(name)
    shipped, suffix = shipped_configs(), Path(file).suffix.lower()
    if suffix not in (".py", ".json") and file not in shipped:
        raise UserError(
            f"{argument('config', name)}: give a .py or .json file, or one of {', '.join(shipped)}."
            + suggest(file, shipped)
        )
    path = paths.path(shipped.get(file, file))
    if not path.is_file():
        raise UserError(f"{argument('config', name)}: no such file. The shipped configs are {', '.join(shipped)}.")
    values = reading.read_json(path) if suffix == ".json" else _run_python(path, variant)
    try:
        return settings_from_values(values)
    except UserError as error:
        raise UserError(f"{file}: {error}") from None


def settings_from_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that the nested values of a config file ask for."""
    settings, limits_asked = from_record(values)
    if limits_asked is None:
        return settings
    # A run's own config.json: its steps repeat the run exactly, unless someone has since edited another limit.
    if all(settings.get(limit, 0) == limits_asked.get(limit, 0) for limit in LIMITS[1:]):
        return {**settings, **dict.fromkeys(LIMITS[1:], 0.0)}
    return {**settings, "train.steps": limits_asked.get("train.steps", 0)}


def without_secrets(settings: Settings) -> dict[str, Any]:
    """Takes the passwords and tokens out of URLs, for storing and printing. This process can still use them."""

    def redact(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(redact, value))
        return url_secrets.redact(value) if isinstance(value, str) else value

    return {name: value if name in _PASSED_ON_AS_TYPED else redact(value) for name, value in settings.items()}


def to_record(config: Config, limits_asked: Settings | None = None) -> dict[str, Any]:
    """Returns what config.json holds. `limits_asked` says from which limits `train.steps` was worked out."""
    record = {"format_version": FORMAT_VERSION, **nest(config.settings())}
    if limits_asked is not None:
        record["limits_asked"] = dict(limits_asked)
    return record


def from_record(record: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Returns the settings and the `limits_asked` of what `to_record` gave."""
    values = dict(record)
    check_format("it", values.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
    limits_asked = values.pop("limits_asked", None)
    settings = validate_settings(values)
    if "format_version" in record:  # We wrote it, with every key that there was.
        absent = KEYS.keys() - flatten(values).keys()
        settings |= {name: KEYS[name].if_absent for name in sorted(absent) if KEYS[name].if_absent is not None}
    return settings, validate_settings(limits_asked) if isinstance(limits_asked, dict) else None


def read_run_config(file: epath.Path) -> Config:
    """Returns the config in a run's config.json."""
    settings, _ = from_record(reading.read_json(file))
    return resolve(Layers(saved=settings))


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
        raise UserError(f"{file}{f', line {lines[-1]}' if lines else ''}: {_describe(error)}") from None
    values = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(values, Mapping):
        raise UserError(f"{file}: get_config() returned {type(config).__name__}. End it with `return config`.")
    return values


def _describe(error: Exception) -> str:
    """Returns the cause of a config file's failure. For a misspelt key, ConfigDict would print its whole section."""
    if isinstance(error, UserError):
        return str(error)
    if match := re.search(r'Key "(\w+)" does not exist', str(error)):
        fields = {name.rpartition(".")[2] for name in KEYS}
        return f"there is no config key {match[1]} in that section.{suggest(match[1], fields - {match[1]})}"
    return f"{type(error).__name__}: {error}"


def _execute(source: bytes, file: str) -> types.ModuleType:
    """Runs `source` as a module. `runpy` could not, because `file` may be in a bucket."""
    module = types.ModuleType("<config>")
    module.__file__ = file
    sys.modules[module.__name__] = module  # `dataclasses` looks up the module of a class while it is defined.
    try:
        exec(compile(source, file, "exec"), vars(module))
    finally:
        sys.modules.pop(module.__name__, None)
    return module
