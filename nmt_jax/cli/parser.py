"""The parser of a command's flags."""

import argparse
import re
import shlex
from collections.abc import Container, Sequence
from typing import Any, NoReturn

from nmt_jax.config.loading import load_settings
from nmt_jax.config.schema import KEYS, find_key
from nmt_jax.errors import UserError, suggest


def as_flag(name: str, value: object) -> str:
    """Writes an argument of the Python API as its flag, for `errors.argument`. It can be pasted into a shell."""
    return f"--{name}" if value is None or value is True else f"--{name}={shlex.quote(str(value))}"


class Parser(argparse.ArgumentParser):
    """Raises UserError, suggests the nearest flag, runs the file of `--config`, and reads `--config.KEY=VALUE`."""

    def __init__(self, program: str, summary: str) -> None:
        super().__init__(prog=program, description=summary, allow_abbrev=False)
        self.config_keys: Container[str] = ()  # Those that the command takes as `--config.KEY`.
        self.takes_several_models = False

    @property
    def flag_names(self) -> list[str]:
        return ["--help", *re.findall(r"--\w+", self.format_usage())]

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def read(self, arguments: Sequence[str], namespace: argparse.Namespace) -> argparse.Namespace:
        """Returns the flags, with the settings of `--config` as `file_settings` and the keys' as `overrides`."""
        known, plain_arguments, key_texts = self.flag_names, [], {}
        remaining = iter(arguments)
        for argument in remaining:
            flag, equals, value = argument.partition("=")
            if flag.startswith("--config.") and "--config" in known:
                if not equals:
                    value = next(remaining, "--")
                is_missing = not equals and value.startswith("--")
                key_texts[flag.removeprefix("--config.").replace("-", "_")] = None if is_missing else value
            elif flag.startswith("--"):
                flag = "--" + flag[2:].replace("-", "_")
                if flag not in known:
                    raise UserError(f"There is no flag {flag}.{self._suggest(flag)} See `{self.prog} --help`.")
                plain_arguments.append(flag + equals + value)
            else:
                plain_arguments.append(argument)
        if not self.takes_several_models and sum(text.partition("=")[0] == "--model" for text in plain_arguments) > 1:
            raise UserError("--model is given more than once, and this command takes no ensemble. Give one model.")

        flags = self.parse_args(plain_arguments, namespace)
        # The file is run before the keys are read, because an architecture that it registers may add some.
        flags.file_settings = load_settings(flags.config) if getattr(flags, "config", None) else {}
        flags.overrides = {name: self._parse_key(name, text) for name, text in key_texts.items()}
        return flags

    def _parse_key(self, name: str, text: str | None) -> Any:
        key = find_key(name)
        if name not in self.config_keys:
            raise UserError(f"--config.{name} has no effect on this command. Leave it out.")
        if text is None:
            raise UserError(f"--config.{name} has no value. Write --config.{name}=VALUE, with {key.expects}.")
        return key.parse(text)

    def _suggest(self, flag: str) -> str:
        keys = [name for name in KEYS if name in self.config_keys and f".{name}".endswith(f".{flag[2:]}")]
        if keys:
            return f" Did you mean --config.{keys[0]}?"
        return suggest(flag, self.flag_names)
