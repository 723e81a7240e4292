"""What a problem is, and those that are known by name."""

import dataclasses
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nmt_jax.config.loading import validate_settings
from nmt_jax.config.schema import Config
from nmt_jax.corpora import split_direction
from nmt_jax.errors import UserError, suggest
from nmt_jax.io import paths
from nmt_jax.tasks import kinds, word_tokenizers

SPLITS = ("train", "dev", "test")
Source = str | os.PathLike[str] | Callable[[], Iterable[Any]]
Sources = Source | Sequence[Source] | Mapping[str, Source]


@dataclasses.dataclass(frozen=True)
class Problem:
    """A task. Each split is a CORPUS, a function that yields examples, a list of those, or a dict by direction.

    With no `dev`, some training pairs are held out. Relative paths start from `folder`, which is by default that of the
    file that registers the problem. `settings` holds defaults for config keys, such as `{"vocab.kind": "word"}`.
    """

    name: str
    _: dataclasses.KW_ONLY
    train: Sources
    dev: Sources | None = None
    test: Sources | None = None
    task: str = "translation"
    fields: Sequence[str | int] = ()
    tokenizer: str | Callable[[str], Iterable[str]] = ""
    source_lang: str = ""
    target_lang: str = ""
    metrics: Sequence[str] | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    folder: str | os.PathLike[str] | None = None
    description: str = ""

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"[\w.-]+", self.name)):
            raise UserError(f"{self.name!r:.80} cannot name a problem. Use letters, digits, _, - and full stops.")
        for split in SPLITS:
            given = getattr(self, split)
            usable = all(callable(one) or isinstance(one, str | os.PathLike) for _, one in sources(self, split))
            if not usable or (not given and split == "train"):
                raise UserError(
                    f'The {split} of {self.name} is {given!r:.80}. Give a corpus, such as "a.en,a.de", '
                    "or a function that yields pairs, without calling it."
                )
            for direction in given if isinstance(given, Mapping) else ():
                if not split_direction(f"{direction}:-")[0]:
                    raise UserError(f'The {split} of {self.name} has the key {direction!r:.40}. Write "en:de".')
        kinds.settled(defaults(self))
        Config().updated(validate_settings({"train.metrics": self.metrics}))


def defaults(problem: Problem) -> dict[str, Any]:
    """The settings that a problem states."""
    fields = problem.fields
    own = {
        "data.source_lang": problem.source_lang,
        "data.target_lang": problem.target_lang,
        "data.task": None if problem.task == "translation" else problem.task,
        "data.fields": list(map(str, fields)) if isinstance(fields, list | tuple) else fields,
        "data.tokenizer": problem.name if callable(problem.tokenizer) else problem.tokenizer,
        "train.metrics": problem.metrics,
    }
    return {
        **validate_settings(problem.settings),
        **validate_settings({name: value or None for name, value in own.items()}),
    }


class Variant(NamedTuple):
    """A problem under the suffixes of its name. In whichever order they come, the sides are swapped first."""

    problem: Problem
    reverses: bool = False
    copies: bool = False

    def sides(self, source: str, target: str) -> tuple[str, str]:
        source, target = (target, source) if self.reverses else (source, target)
        return source, source if self.copies else target


_KNOWN: dict[str, Problem] = {}


def sources(problem: Problem, split: str) -> list[tuple[str, Source]]:
    """Each with its direction, if the split is a dict."""
    given = getattr(problem, split)
    if isinstance(given, Mapping):
        return list(given.items())
    return [("", one) for one in (given if isinstance(given, list | tuple) else [given] if given else [])]


def register(problem: Problem) -> Problem:
    """Makes `problem` known by its name, in place of any earlier one."""
    if not isinstance(problem, Problem):
        raise UserError(f"register takes a Problem, and not {problem!r:.80}.")
    caller = sys._getframe(1).f_code.co_filename  # `inspect.stack` would look up the source of every frame.
    if paths.in_bucket(caller):
        here = caller.rpartition("/")[0]
    else:
        here = os.fspath(Path(caller).resolve().parent if Path(caller).is_file() else Path.cwd())
    _KNOWN[problem.name] = dataclasses.replace(problem, folder=within(here, problem.folder or ""))
    word_tokenizers.register(problem.name, problem.tokenizer if callable(problem.tokenizer) else None)
    return _KNOWN[problem.name]


def within(folder: str | os.PathLike[str], name: str | os.PathLike[str]) -> str:
    folder, name = os.fspath(folder), os.fspath(name)
    if "://" in name or name.startswith("~") or Path(name).is_absolute():
        return name
    return f"{folder.rstrip('/')}/{name}" if name else folder


def registered() -> list[Problem]:
    return [_KNOWN[name] for name in sorted(_KNOWN)]


def find(name: str) -> Variant | None:
    for suffix in ("", "_rev", "_copy", "_rev_copy", "_copy_rev"):
        if name.endswith(suffix) and (problem := _KNOWN.get(name.removesuffix(suffix))):
            return Variant(problem, "_rev" in suffix, "_copy" in suffix)
    return None


def require(name: str) -> Variant:
    if variant := find(name):
        if any(variant[1:]) and (task := defaults(variant.problem).get("data.task", "translation")) != "translation":
            raise UserError(f"{name}: a suffix acts on translation, and this is {task}. Leave the suffix out.")
        return variant
    raise UserError(
        f"There is no problem {name}.{suggest(name, _KNOWN)} `nmt-jax problems` lists them. "
        "For one of your own, give the file that registers it as --config."
    )
