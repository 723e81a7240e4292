"""A problem's splits as corpora, and the settings that name them."""

import dataclasses
import os
import re
from collections.abc import Iterator
from typing import Any

from nmt_jax import files
from nmt_jax.config.loading import checked
from nmt_jax.config.schema import Settings
from nmt_jax.corpora import ReadOptions, open_corpus, tfds
from nmt_jax.corpora.generated import Generated
from nmt_jax.errors import UserError
from nmt_jax.problems import registry
from nmt_jax.records import SIDES, Example

PREFIX = "problem:"
_NAME = re.compile(rf"{PREFIX}([^:]+):({'|'.join(registry.SPLITS)})(?:/([1-9]\d{{0,5}}))?(?::(.+))?")


@dataclasses.dataclass(frozen=True)
class Split:
    """Implements `Corpus`. `problem:NAME:SPLIT[/N][:FOLDER]` may pick the Nth corpus, and say where it lies."""

    problem: str
    split: str
    number: str | None
    folder: str | None
    encoding: str = "utf-8"

    @classmethod
    def named(cls, name: str, encoding: str = "utf-8") -> "Split":
        if not (parts := _NAME.fullmatch(name)):
            raise UserError(f"{name}: write {PREFIX}NAME:SPLIT, with a split of train, dev or test.")
        return cls(parts[1], parts[2], parts[3], parts[4], encoding)

    @property
    def is_known(self) -> bool:
        return bool(registry.find(self.problem))

    def sources(self) -> list[registry.Source]:
        """Each is a CORPUS with whole paths, or a generator."""
        problem = registry.require(self.problem).problem
        found = registry.sources(problem, self.split)
        found = found[int(self.number) - 1 : int(self.number)] if self.number else found
        if not found:
            raise UserError(f"The problem {problem.name} has no such {self.split} corpus. Give another.")
        if self.folder and any(map(callable, found)):
            raise UserError(f"The problem {problem.name} is generated, so it has no files. Leave out problem.path.")
        return [one if callable(one) else self._placed(os.fspath(one), problem) for one in found]

    def __iter__(self) -> Iterator[Example]:
        variant = registry.require(self.problem)
        options = ReadOptions(variant.problem.source_lang, variant.problem.target_lang, self.encoding)
        for one in self.sources():
            place = f"{PREFIX}{self.problem}:{self.split}"
            examples = Generated(one, place) if callable(one) else open_corpus(os.fspath(one), options)
            if not (variant.reverses or variant.copies):
                yield from examples
                continue
            for example in examples:
                streams = dict(zip(SIDES, variant.sides(example.source, example.target), strict=True))
                yield dataclasses.replace(example, streams=streams)

    def _placed(self, corpus: str, problem: registry.Problem) -> str:
        """A folder stands in for an address by holding its file, and for a TFDS split by holding aligned files."""
        if corpus.startswith(tfds.PREFIX):
            if not self.folder:
                return corpus
            corpus = f"{self.split}.{problem.source_lang},{self.split}.{problem.target_lang}"
        parts = [part.strip() for part in corpus.split(",")]
        if self.folder:
            parts = [re.sub(r"^[^#]*/", "", part) if files.is_url(part) else part for part in parts]
        return ",".join(registry.within(self.folder or problem.folder or ".", part) for part in parts)


def corpora_of(settings: Settings, split: str) -> list[str]:
    """The names of a split's corpora, for the problem of `settings`."""
    name, folder = settings["problem.name"], settings.get("problem.path")
    count = len(registry.sources(registry.require(name).problem, split))
    numbers = [f"/{number + 1}" if count > 1 else "" for number in range(count)]
    return [f"{PREFIX}{name}:{split}{number}{f':{folder}' if folder else ''}" for number in numbers]


def settings_of(given: Settings) -> dict[str, Any]:
    """The defaults that the problem of `given` sets. Other training data replaces its validation data too."""
    if not (name := given.get("problem.name")):
        if given.get("problem.path"):
            raise UserError("problem.path is the folder of a problem's files. Set problem.name too.")
        return {}
    problem, *transforms = variant = registry.require(name)
    source, target = variant.sides(problem.source_lang, problem.target_lang)
    values: dict[str, Any] = {
        "data.source_lang": source or None,
        "data.target_lang": target or None,
        "train.metrics": problem.metrics,
    }
    values = {**checked(problem.settings), **checked(values)}
    if not given.get("data.train"):
        values |= {"data.train": corpora_of(given, "train"), "data.dev": (*corpora_of(given, "dev"), None)[0]}
    elif any(transforms) and not all(corpus.startswith(PREFIX) for corpus in given["data.train"]):
        raise UserError(f"The suffix of {name} acts on the problem's own corpora. Give problem.path, and not --train.")
    return checked(values)
