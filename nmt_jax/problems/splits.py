"""A problem's splits as corpora, and the settings that name them."""

import dataclasses
import logging
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from nmt_jax import streams
from nmt_jax.config.loading import validate_settings
from nmt_jax.config.schema import Settings
from nmt_jax.corpora import Corpus, ReadOptions, named_languages, split_direction, tfds
from nmt_jax.corpora.files import split_files
from nmt_jax.corpora.generated import Generator, generated
from nmt_jax.errors import UserError
from nmt_jax.io import paths, url_secrets
from nmt_jax.problems import examples, registry
from nmt_jax.problems.published import Published
from nmt_jax.records import SIDES, Example

log = logging.getLogger(__name__)

PREFIX = "problem:"
_NAME = re.compile(rf"{PREFIX}([^:]+):({'|'.join(registry.SPLITS)})(?:/([1-9]\d{{0,5}}))?(?::(.+))?")


class Part(NamedTuple):
    source: str | Generator  # A CORPUS has whole paths.
    languages: tuple[str, ...]  # Before any suffix acts. One that is not known is "".


@dataclasses.dataclass(frozen=True)
class Split:
    """Implements `Corpus`. `problem:NAME:SPLIT[/N][:FOLDER]` may pick the Nth corpus, and say where it lies."""

    problem: str
    split: str
    number: str | None
    folder: str | None
    options: ReadOptions

    @classmethod
    def named(cls, name: str, options: ReadOptions | None = None) -> "Split":
        if not (parts := _NAME.fullmatch(name)):
            raise UserError(f"{name}: write {PREFIX}NAME:SPLIT, with a split of train, dev or test.")
        return cls(parts[1], parts[2], parts[3], parts[4], options or ReadOptions())

    @property
    def is_known(self) -> bool:
        return bool(registry.find(self.problem))

    def each(self) -> list[str]:
        """The name of each of its corpora."""
        count = len(self._sources())
        numbers = [self.number] if self.number or count == 1 else range(1, count + 1)
        folder = f":{self.folder}" if self.folder else ""
        return [f"{PREFIX}{self.problem}:{self.split}{f'/{number}' if number else ''}{folder}" for number in numbers]

    def parts(self) -> list[Part]:
        problem = registry.require(self.problem).problem
        found = self._sources()
        found = found[int(self.number) - 1 : int(self.number)] if self.number else found
        if not found:
            raise UserError(f"The problem {problem.name} has no such {self.split} corpus. Give another.")
        return [self._part(direction, source, problem) for direction, source in found]

    def __iter__(self) -> Iterator[Example]:
        variant = registry.require(self.problem)
        for part in self.parts():
            found = self._open(part, variant.problem)
            if self.options.multilingual and all(part.languages):
                found = examples.directed(found, self.problem, variant.sides(*part.languages))
            if not (variant.reverses or variant.copies):
                yield from found
                continue
            for example in found:
                if others := streams.extra_streams_of(example.streams):
                    raise UserError(f"The suffix of {self.problem} cannot act on its {min(others)}. Leave it out.")
                sides = dict(zip(SIDES, variant.sides(example.source, example.target), strict=True))
                yield dataclasses.replace(example, streams=sides)

    def _sources(self) -> list[tuple[str, registry.Source]]:
        """The split's corpora, each with its direction. A folder may hold one pair of aligned files in their place."""
        problem = registry.require(self.problem).problem
        if self.folder and isinstance(problem, Published) and problem.aligned_in_folder:
            return [("", f"{self.split}.{problem.source_lang},{self.split}.{problem.target_lang}")]
        return registry.sources(problem, self.split)

    def _open(self, part: Part, problem: registry.Problem) -> Corpus:
        """The problem knows its fields, columns and encoding. A run may have another tokenizer or encoding."""
        settings, asked = registry.defaults(problem), self.options
        task = settings.get("data.task", "translation")
        if asked.task not in ("", task):
            raise UserError(f"The problem {problem.name} is for {task}, and not for {asked.task}. Give another corpus.")
        source, target = part.languages
        options = ReadOptions(
            source,
            target,
            encoding=settings.get("data.encoding", "utf-8") if asked.encoding == "utf-8" else asked.encoding,
            task=task,
            fields=settings.get("data.fields", ()),
            tokenizer=asked.tokenizer if asked.task else settings.get("data.tokenizer", ""),
            columns=settings.get("data.columns", ()),
        )
        if callable(part.source):
            return examples.of_records(generated(part.source, f"{PREFIX}{self.problem}:{self.split}", task), options)
        if isinstance(problem, Published) and problem.reader:
            return examples.of_records(problem.reader(part.source), options)
        return examples.open_examples(part.source, options)

    def _part(self, direction: str, source: registry.Source, problem: registry.Problem) -> Part:
        stated, own = tuple(direction.split(":")) if direction else (), (problem.source_lang, problem.target_lang)
        if callable(source):
            if self.folder:
                raise UserError(f"The problem {problem.name} is generated, so it has no files. Leave out problem.path.")
            return Part(source, stated or own)
        first, corpus = split_direction(os.fspath(source))
        named = () if all(own) else named_languages(corpus)
        return Part(self._placed(corpus, problem), stated or first or named or own)

    def _placed(self, corpus: str, problem: registry.Problem) -> str:
        """A folder stands in for an address by holding its file, and for a TFDS split by holding aligned files."""
        if corpus.startswith(tfds.PREFIX):
            if not self.folder:
                return corpus
            corpus = f"{self.split}.{problem.source_lang},{self.split}.{problem.target_lang}"

        def placed(file: str) -> str:
            return _in_folder(self.folder, file) if self.folder else registry.within(problem.folder or ".", file)

        plain, others = split_files(corpus)
        parts = [placed(file) for file in plain]
        return url_secrets.redact(",".join([*parts, *(f"{name}={placed(file)}" for name, file in others.items())]))


def _in_folder(folder: str, name: str) -> str:
    """An archive may have been unpacked into the folder, or may be the folder."""
    name = re.sub(r"^[^#]*/", "", name) if paths.is_url(name) else name
    archive, member = paths.split_member(name)
    if member and not paths.is_url(folder) and not paths.path(registry.within(folder, archive)).exists():
        for unpacked in (registry.within(folder, inner) for inner in (member, member.partition("/")[2] or member)):
            if paths.path(unpacked).exists():
                return unpacked
    return registry.within(folder, name)


def corpora_of(settings: Settings, split: str) -> list[str]:
    """The names of a split's corpora, for the problem of `settings`."""
    return Split(settings["problem.name"], split, None, settings.get("problem.path"), ReadOptions()).each()


def languages_of(corpus: str) -> tuple[str, ...]:
    """Those that the name of a corpus states, or nothing."""
    if not corpus.startswith(PREFIX):
        return named_languages(corpus)
    if not (split := Split.named(corpus)).is_known:
        return ()
    pairs = {registry.require(split.problem).sides(*part.languages) for part in split.parts()}
    return pair if len(pairs) == 1 and all(pair := pairs.pop()) else ()


def settings_of(given: Settings) -> dict[str, Any]:
    """The defaults that the problem of `given` sets. Other training data replaces its validation data too."""
    if not (name := given.get("problem.name")):
        if given.get("problem.path"):
            raise UserError("problem.path is the folder of a problem's files. Set problem.name too.")
        return {}
    problem, *transforms = variant = registry.require(name)
    values = registry.defaults(problem)
    sides = variant.sides(*(values.pop(key, "") for key in ("data.source_lang", "data.target_lang")))
    values |= {"data.source_lang": sides[0] or None, "data.target_lang": sides[1] or None}
    if not given.get("data.train"):
        values |= {"data.train": corpora_of(given, "train"), "data.dev": corpora_of(given, "dev") or None}
        if given.get("data.fields", own := values.get("data.fields", ())) != own:
            raise UserError(f"The problem {name} has its own fields. Leave out data.fields, or give --train.")
    elif not all(corpus.startswith(PREFIX) for corpus in given["data.train"]):
        if any(transforms):
            raise UserError(
                f"The suffix of {name} acts on the problem's own corpora. Give problem.path, and not --train."
            )
        if given.get("problem.path"):
            log.warning("--train replaces the problem's training data, so problem.path serves only its test split.")
    return validate_settings(values)
