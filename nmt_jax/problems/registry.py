"""What a problem is, and those that are known by name."""

import dataclasses
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nmt_jax.config.loading import checked
from nmt_jax.config.schema import Config
from nmt_jax.errors import UserError, suggest

SPLITS = ("train", "dev", "test")
Source = str | os.PathLike[str] | Callable[[], Iterable[Sequence[str]]]


@dataclasses.dataclass(frozen=True)
class Problem:
    """A task. Each split is a CORPUS, or a function that yields pairs of texts. `train` may be a list of those.

    With no `dev`, some training pairs are held out. Relative paths start from `folder`, which is by default that of the
    file that registers the problem. `settings` holds defaults for config keys, such as `{"vocab.kind": "word"}`.
    """

    name: str
    _: dataclasses.KW_ONLY
    train: Source | Sequence[Source]
    dev: Source | None = None
    test: Source | None = None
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
            several = isinstance(given, list | tuple)
            usable = all(callable(one) or isinstance(one, str | os.PathLike) for one in sources(self, split))
            if not usable or (several and split != "train") or (not given and split == "train"):
                raise UserError(
                    f'The {split} of {self.name} is {given!r:.80}. Give a corpus, such as "a.en,a.de", '
                    "or a function that yields pairs, without calling it."
                )
        checked({**self.settings, "data.source_lang": self.source_lang, "data.target_lang": self.target_lang})
        Config().updated(checked({"train.metrics": self.metrics}))


class Variant(NamedTuple):
    """A problem under the suffixes of its name. In whichever order they come, the sides are swapped first."""

    problem: Problem
    reverses: bool = False
    copies: bool = False

    def sides(self, source: str, target: str) -> tuple[str, str]:
        source, target = (target, source) if self.reverses else (source, target)
        return source, source if self.copies else target


_KNOWN: dict[str, Problem] = {}


def sources(problem: Problem, split: str) -> Sequence[Source]:
    given = getattr(problem, split)
    return given if isinstance(given, list | tuple) else [given] if given else []


def register(problem: Problem) -> Problem:
    """Makes `problem` known by its name, in place of any earlier one."""
    if not isinstance(problem, Problem):
        raise UserError(f"register takes a Problem, and not {problem!r:.80}.")
    caller = Path(sys._getframe(1).f_code.co_filename)  # `inspect.stack` would look up the source of every frame.
    here = caller.resolve().parent if caller.is_file() else Path.cwd()
    _KNOWN[problem.name] = dataclasses.replace(problem, folder=within(here, problem.folder or ""))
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
        return variant
    raise UserError(
        f"There is no problem {name}.{suggest(name, _KNOWN)} `nmt-jax problems` lists them. "
        "For one of your own, give the file that registers it as --config."
    )
