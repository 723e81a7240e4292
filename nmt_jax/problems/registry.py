"""What a problem is, and the registry in which `problem.name` finds one."""

import dataclasses
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nmt_jax import tasks
from nmt_jax.config.layers import PartialConfig
from nmt_jax.config.loading import validate_settings
from nmt_jax.corpora import is_direction
from nmt_jax.errors import NotRegistered, UserError, argument, suggest
from nmt_jax.io import paths
from nmt_jax.registry import Registry
from nmt_jax.tasks import word_tokenizers

SPLITS = ("train", "dev", "test")
Source = str | os.PathLike[str] | Callable[[], Iterable[Any]]
Sources = Source | Sequence[Source] | Mapping[str, Source]

_SUFFIXES = ("", "_rev", "_copy", "_rev_copy", "_copy_rev")


@dataclasses.dataclass(frozen=True)
class Problem:
    """A data set. Each split is a CORPUS, a function that yields examples, a list of those, or a dict by direction.

    With no `dev`, some training pairs are held out. Relative paths start from `folder`, which is by default that of the
    file that registers the problem. `settings` holds defaults for config keys, such as `{"vocab.kind": "word"}`.
    """

    name: str
    _: dataclasses.KW_ONLY
    train: Sources
    dev: Sources | None = None
    test: Sources | None = None
    task: str = tasks.DEFAULT.name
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
            self._check_split(split)
        tasks.get(self.config.data.task).check(self.config)

    def _check_split(self, split: str) -> None:
        value = getattr(self, split)
        is_usable = all(callable(source) or isinstance(source, str | os.PathLike) for _, source in self.sources(split))
        if not is_usable or (split == "train" and not value):
            raise UserError(
                f'The {split} of {self.name} is {value!r:.80}. Give a corpus, such as "a.en,a.de", '
                "or a function that yields pairs, without calling it."
            )
        for direction in value if isinstance(value, Mapping) else ():
            if not is_direction(f"{direction}"):
                raise UserError(f'The {split} of {self.name} has the key {direction!r:.40}. Write "en:de".')

    def sources(self, split: str) -> list[tuple[str, Source]]:
        """Returns the corpora and generators of a split, each after its direction, which is "" unless in a dict."""
        value = getattr(self, split)
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, list | tuple):
            return [("", source) for source in value]
        return [("", value)] if value else []

    def stated_settings(self) -> dict[str, Any]:
        """Returns the config keys that the problem states, apart from its corpora."""
        from_fields = {
            "data.source_lang": self.source_lang,
            "data.target_lang": self.target_lang,
            "data.task": self.task if self.task != tasks.DEFAULT.name else None,
            "data.fields": list(map(str, self.fields)) if isinstance(self.fields, list | tuple) else self.fields,
            "data.tokenizer": self.name if callable(self.tokenizer) else self.tokenizer,
            "train.metrics": self.metrics,
        }
        stated = {name: value for name, value in from_fields.items() if value}
        return {**validate_settings(self.settings), **validate_settings(stated)}

    @property
    def config(self) -> PartialConfig:
        """A typed view of `stated_settings`."""
        return PartialConfig(self.stated_settings())


class Variant(NamedTuple):
    """A problem under the suffixes of its name. In whichever order they come, `_rev` acts before `_copy`."""

    problem: Problem
    reverses: bool = False
    copies: bool = False

    @property
    def has_suffix(self) -> bool:
        return self.reverses or self.copies

    def apply(self, source: str, target: str) -> tuple[str, str]:
        """Returns a pair of texts or languages as the suffixes turn it."""
        if self.reverses:
            source, target = target, source
        return source, source if self.copies else target


class _ProblemRegistry(Registry[Problem]):
    """A problem's name may have hyphens and full stops, and a user's problem may replace a built-in one."""

    def add(self, name: str, entry: Problem, *, built_in: bool = False) -> None:
        self._entries[name] = entry


PROBLEMS: Registry[Problem] = _ProblemRegistry("problem")


def register(problem: Problem, caller_file: str = "") -> Problem:
    """Makes `problem` known by its name, in place of any earlier one, and returns it with an absolute `folder`.

    `caller_file` is the file that its relative paths start from. By default it is that of the calling code.
    """
    if not isinstance(problem, Problem):
        raise UserError(f"register takes a Problem, and not {problem!r:.80}.")
    # `inspect.stack` would look up the source of every frame.
    caller_file = caller_file or sys._getframe(1).f_code.co_filename
    if paths.in_bucket(caller_file):
        caller_folder = caller_file.rpartition("/")[0]
    else:
        caller_folder = os.fspath(Path(caller_file).resolve().parent if Path(caller_file).is_file() else Path.cwd())
    problem = dataclasses.replace(problem, folder=join_path(caller_folder, problem.folder or ""))
    PROBLEMS.add(problem.name, problem)
    word_tokenizers.register(problem.name, problem.tokenizer if callable(problem.tokenizer) else None)
    return problem


def join_path(folder: str | os.PathLike[str], name: str | os.PathLike[str]) -> str:
    """Returns `name` inside `folder`, which may be a URL, unless `name` is absolute itself."""
    folder, name = os.fspath(folder), os.fspath(name)
    if "://" in name or name.startswith("~") or Path(name).is_absolute():
        return name
    return f"{folder.rstrip('/')}/{name}" if name else folder


def registered() -> list[Problem]:
    """Returns all problems, sorted by name."""
    return [PROBLEMS[name] for name in sorted(PROBLEMS)]


def find(name: str) -> Variant | None:
    """Returns the problem that `name` stands for, with or without suffixes, or None."""
    for suffix in _SUFFIXES:
        if name.endswith(suffix) and (stem := name.removesuffix(suffix)) in PROBLEMS:
            return Variant(PROBLEMS[stem], "_rev" in suffix, "_copy" in suffix)
    return None


def require(name: str) -> Variant:
    """Returns the problem that `name` stands for. Raises UserError if there is none, or its suffix cannot apply."""
    if not (variant := find(name)):
        raise NotRegistered(
            f"There is no problem {name}.{suggest(name, PROBLEMS)} `nmt-jax problems` lists them. "
            f"For one of your own, give the file that registers it as {argument('config')}."
        )
    if variant.has_suffix and not (task := tasks.get(variant.problem.config.data.task)).has_language_pair:
        raise UserError(f"{name}: a suffix acts on translation, and this is {task.name}. Leave the suffix out.")
    return variant
