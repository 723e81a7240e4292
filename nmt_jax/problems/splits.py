"""A problem's splits as corpora, and the config layer that names them."""

import dataclasses
import logging
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nmt_jax import streams, tasks
from nmt_jax.config.layers import PartialConfig
from nmt_jax.config.loading import validate_settings
from nmt_jax.config.schema import ProblemConfig
from nmt_jax.corpora import PROBLEM_PREFIX, Corpus, CorpusSpec, ReadOptions, RowGenerator, generated_records
from nmt_jax.errors import UserError, argument
from nmt_jax.io import paths
from nmt_jax.problems import registry
from nmt_jax.problems.published import PublishedProblem
from nmt_jax.problems.registry import Problem, join_path
from nmt_jax.records import SIDES, Example
from nmt_jax.text import languages

log = logging.getLogger(__name__)

_LOCATION = re.compile(rf"{PROBLEM_PREFIX}([^:]+):({'|'.join(registry.SPLITS)})(?:/([1-9]\d{{0,5}}))?(?::(.+))?")


class Part(NamedTuple):
    """One corpus of a split. Its `repr` is part of the cache key of prepared data."""

    source: str | RowGenerator  # A CORPUS with absolute paths and no direction, or a generator.
    languages: tuple[str, ...]  # Before any suffix acts. One that is not known is "".


@dataclasses.dataclass(frozen=True)
class Split:
    """The `Corpus` that `problem:NAME:SPLIT[/N][:FOLDER]` names: a split, or its Nth corpus, perhaps in a folder."""

    problem: str  # With any suffixes.
    split: str
    number: int | None = None  # From 1.
    folder: str = ""
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)

    @classmethod
    def from_spec(cls, spec: CorpusSpec) -> "Split":
        if not (match := _LOCATION.fullmatch(spec.location)):
            raise UserError(f"{spec.location}: write {PROBLEM_PREFIX}NAME:SPLIT, with a split of train, dev or test.")
        return cls(match[1], match[2], int(match[3]) if match[3] else None, match[4] or "", spec.options)

    def __str__(self) -> str:
        number = f"/{self.number}" if self.number else ""
        folder = f":{self.folder}" if self.folder else ""
        return f"{PROBLEM_PREFIX}{self.problem}:{self.split}{number}{folder}"

    @property
    def is_registered(self) -> bool:
        return registry.find(self.problem) is not None

    def corpus_names(self) -> list[str]:
        """Returns a CORPUS for each of its corpora."""
        count = len(self._sources())
        if self.number or count == 1:
            return [str(self)]
        return [str(dataclasses.replace(self, number=number)) for number in range(1, count + 1)]

    def parts(self) -> list[Part]:
        problem, sources = registry.require(self.problem).problem, self._sources()
        if self.number:
            sources = sources[self.number - 1 : self.number]
        if not sources:
            raise UserError(f"The problem {problem.name} has no such {self.split} corpus. Give another.")
        return [self._part(direction, source, problem) for direction, source in sources]

    def __iter__(self) -> Iterator[Example]:
        variant = registry.require(self.problem)
        for part in self.parts():
            examples = self._open(part, variant.problem)
            if self.options.multilingual and all(part.languages):
                examples = with_direction(examples, self.problem, variant.apply(*part.languages))
            if variant.has_suffix:
                yield from (self._apply_suffixes(example, variant) for example in examples)
            else:
                yield from examples

    def _apply_suffixes(self, example: Example, variant: registry.Variant) -> Example:
        if extra := streams.extra_streams_of(example.streams):
            raise UserError(f"The suffix of {self.problem} cannot act on its {min(extra)}. Leave it out.")
        texts = variant.apply(example.source, example.target)
        return dataclasses.replace(example, streams=dict(zip(SIDES, texts, strict=True)))

    def _sources(self) -> list[tuple[str, registry.Source]]:
        problem = registry.require(self.problem).problem
        if self.folder and isinstance(problem, PublishedProblem) and problem.aligned_in_folder:
            return [("", self._aligned_files(problem))]
        return problem.sources(self.split)

    def _aligned_files(self, problem: Problem) -> str:
        """Returns the files by which a folder stands in for a TFDS split or for a list of archives."""
        return f"{self.split}.{problem.source_lang},{self.split}.{problem.target_lang}"

    def _open(self, part: Part, problem: Problem) -> Corpus:
        """Reads a part with the problem's fields and columns. The caller may have another tokenizer or encoding."""
        data, requested = problem.config.data, self.options
        task = tasks.get(data.task)
        if requested.task and requested.task != task.name:
            raise UserError(
                f"The problem {problem.name} is for {task.name}, and not for {requested.task}. Give another corpus."
            )
        options = dataclasses.replace(
            ReadOptions.of(data),
            source_lang=part.languages[0],
            target_lang=part.languages[1],
            encoding=data.encoding if requested.encoding == ReadOptions.encoding else requested.encoding,
            tokenizer=requested.tokenizer if requested.task else data.tokenizer,
            multilingual=False,
        )
        if callable(part.source):
            records = generated_records(part.source, str(Split(self.problem, self.split)), task.record_layout)
            return task.examples_from_records(records, options.tokenizer)
        spec = CorpusSpec(part.source, options=options)
        if isinstance(problem, PublishedProblem) and problem.reader:
            return task.examples_from_records(problem.reader(spec), options.tokenizer)
        return task.read_examples(spec)

    def _part(self, direction: str, source: registry.Source, problem: Problem) -> Part:
        key_languages = tuple(direction.split(":")) if direction else ()
        problem_languages = problem.source_lang, problem.target_lang
        if callable(source):
            if self.folder:
                raise UserError(f"The problem {problem.name} is generated, so it has no files. Leave out problem.path.")
            return Part(source, key_languages or problem_languages)
        spec = CorpusSpec.parse(os.fspath(source))
        named_languages = spec.direction if all(problem_languages) else spec.named_languages
        return Part(self._locate(spec, problem), key_languages or named_languages or problem_languages)

    def _locate(self, spec: CorpusSpec, problem: Problem) -> str:
        """Returns the corpus with its files in the split's folder, or else relative to the problem's."""
        if not self.folder:
            return spec.map_files(lambda file: join_path(problem.folder or ".", file)).location
        if spec.is_tfds:
            spec = CorpusSpec(self._aligned_files(problem))
        return spec.map_files(lambda file: _file_in_folder(self.folder, file)).location


def _file_in_folder(folder: str, name: str) -> str:
    """Returns where `folder` has a problem's file. An archive may be there, be unpacked there, or be the folder."""
    if paths.is_url(name):
        name = re.sub(r"^[^#]*/", "", name)
    archive, member = paths.split_member(name)
    if member and not paths.is_url(folder) and not paths.path(join_path(folder, archive)).exists():
        for inner_path in (member, member.partition("/")[2] or member):
            if paths.path(unpacked := join_path(folder, inner_path)).exists():
                return unpacked
    return join_path(folder, name)


def standard_direction(pair: Sequence[str]) -> str:
    """Returns two languages as a direction such as `en:de`, however they are spelt."""
    return ":".join(map(languages.standardize, pair))


def with_direction(corpus: Corpus, name: str, pair: Sequence[str]) -> Iterator[Example]:
    """Gives the languages `pair` to each example that has no direction. `name` is the corpus's, for a message."""
    direction = standard_direction(pair) if all(pair) else ""
    for example in corpus:
        if not (example.direction or direction):
            raise UserError(f"{name}: a multilingual model needs its languages. Write them first, as in en:de:{name}.")
        yield example if example.direction else dataclasses.replace(example, direction=direction)


def corpora_of(config: ProblemConfig, split: str) -> list[str]:
    """Returns a CORPUS for each corpus of a split of the configured problem."""
    return Split(config.name, split, folder=config.path).corpus_names()


def languages_of(spec: CorpusSpec) -> tuple[str, ...]:
    """Returns the two languages that a CORPUS names or that its problem states, or nothing."""
    if spec.direction or not spec.is_problem:
        return spec.named_languages
    if not (split := Split.from_spec(spec)).is_registered:
        return ()
    variant = registry.require(split.problem)
    pairs = {variant.apply(*part.languages) for part in split.parts()}
    return pair if len(pairs) == 1 and all(pair := pairs.pop()) else ()


def config_layer(config: PartialConfig) -> dict[str, Any]:
    """Returns the layer of the problem that the user's `config` names. Other training data replaces its dev set too."""
    name, folder = config.problem.name, config.problem.path
    if not name:
        if folder:
            raise UserError("problem.path is the folder of a problem's files. Set problem.name too.")
        return {}
    variant = registry.require(name)
    layer, problem_data = variant.problem.stated_settings(), variant.problem.config.data
    source_lang, target_lang = variant.apply(problem_data.source_lang, problem_data.target_lang)
    layer |= {"data.source_lang": source_lang or None, "data.target_lang": target_lang or None}
    train = argument("train")
    if not (corpora := config.stated("data.train")):
        layer["data.train"] = corpora_of(config.problem, "train")
        layer["data.dev"] = corpora_of(config.problem, "dev") or None
        if config.stated("data.fields", problem_data.fields) != problem_data.fields:
            raise UserError(f"The problem {name} has its own fields. Leave out data.fields, or give {train}.")
    elif not all(CorpusSpec.parse(corpus).is_problem for corpus in corpora):
        if variant.has_suffix:
            raise UserError(
                f"The suffix of {name} acts on the problem's own corpora. Give problem.path, and not {train}."
            )
        if folder:
            log.warning("%s replaces the problem's training data, so problem.path serves only its test split.", train)
    return validate_settings(layer)
