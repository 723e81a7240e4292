"""A run's corpora when a later command meets them again: where they are, and how the run read them.

Every command that reads a corpus for a model goes through `resolve`, so that the sides, the encoding and the direction
are those of the run.
"""

import contextlib
import dataclasses
import functools
import itertools
import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nmt_jax import problems
from nmt_jax.checkpoints import pretrained
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.loading import from_record
from nmt_jax.config.schema import Config, DataConfig
from nmt_jax.corpora import Corpus, CorpusSpec, ReadOptions, is_translation_memory, split_direction
from nmt_jax.data.cache_keys import is_published
from nmt_jax.data.store import MANIFEST, is_prepared_data, open_any
from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading, url_secrets
from nmt_jax.parallel import hosts
from nmt_jax.preparation import corpus_records, trained_on
from nmt_jax.preparation.corpus_records import CorpusFile, CorpusRecord
from nmt_jax.records import TARGET, Direction, Example, is_text
from nmt_jax.text import languages

log = logging.getLogger(__name__)

_PROBED_EXAMPLES = 1000


def files_of(name, directory):
    return corpus_records.files_of(CorpusSpec.parse(name), directory)


def seen_from(directory, name):
    return str(corpus_records.with_absolute_paths(CorpusSpec.parse(name), directory))


class ResolvedCorpus(NamedTuple):
    name: str  # A CORPUS, with the direction that the run gave it.
    overrides: dict[str, Any]  # Fields of `ReadOptions`: the user's flags, over what the run had.
    is_held_out_test: bool = False

    def options(self, data: DataConfig) -> ReadOptions:
        """`data` has the model's task and languages, and the defaults for a corpus that no run knows."""
        # Lists come from the lead host, by way of JSON.
        overrides: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in self.overrides.items()
        }
        return dataclasses.replace(ReadOptions.of(data), multilingual=False, **overrides)

    def open(self, data: DataConfig) -> Corpus:
        if self.is_held_out_test:
            return _held_out_examples(split_direction(self.name)[1])
        return open_any(self.name, self.options(data))


class Run:
    """The data of a workdir."""

    def __init__(self, workdir: Workdir) -> None:
        self.workdir = workdir
        self.settings = from_record(reading.read_json(workdir.config))[0]
        self.data = Config().updated(self.settings).data

    @classmethod
    def of(cls, model: str) -> "Run | None":
        """The run of a MODEL that is a workdir, or one of the model folders in a workdir."""
        if model.startswith(pretrained.PREFIX):
            return None
        workdir = Workdir(model)
        if not workdir.holds_run():
            folder = paths.absolute(workdir.path)
            workdir = Workdir(folder.parent if folder == Workdir(folder.parent).model else folder.parent.parent)
            if not ((folder == workdir.model or folder.parent == workdir.best) and workdir.holds_run()):
                return None
        try:
            return cls(workdir)
        except UserError as error:  # The model is whole without it.
            log.warning("%s So it is not known how %s read its corpora.", error, workdir.path)
            return None

    @property
    def has_prepared_data(self) -> bool:
        return (self.workdir.prepared / MANIFEST).exists()

    @property
    def tests(self) -> list[CorpusRecord]:
        """The corpora of the run's `--test`, or else those of the prepared folder that it was trained on."""
        if self.data.exclude:
            return [record for record in self._configured if record.role == "test"]
        return [record for record in self._stored if record.role == "test"]

    def held_out_tests(self) -> list[str]:
        """The test set that was held out from a translation memory, as one CORPUS for each direction."""
        if not self.workdir.test.exists():
            return []
        name = os.fspath(self.workdir.test)
        directions = sorted({example.direction for example in _held_out_examples(name)})
        if self.data.directions and "" in directions:
            raise UserError(f"{name} mixes directions, and does not say which pair has which. Give another --test.")
        return [f"{direction}:{name}" if direction else name for direction in directions]

    def locate(self, test: CorpusRecord) -> str:
        """A CORPUS that names one of `tests` from the current directory. A namesake with other text is passed over."""
        if is_published(test.name) or not any(file.is_local for file in files_of(test.name, _current_directory())):
            return test.name
        places = [place for place in self._directories(test.directory) if _exists(test.name, place)]
        for place in places:
            if self._is_unchanged(test, place):
                if not test.directory:  # Only its sources could be checked.
                    log.info("Taking %s for the run's test set.", seen_from(place, test.name))
                return _named_from_here(test.name, place)
        for place in places:
            name = seen_from(place, test.name)
            if test.directory:
                is_edited = name == seen_from(test.directory, test.name)
            else:
                is_edited = not self.has_prepared_data or self._share_known(test, name) > 0.5
            if is_edited:
                log.warning("%s may have changed since %s kept it out of training.", name, self.workdir.path)
                return _named_from_here(test.name, place)
        where = f"in {test.directory}" if test.directory else "from this directory"
        namesake = f" {seen_from(places[0], test.name)} has other text." if places else ""
        raise UserError(
            f"{self.workdir.path} has the test set {test.name}, which cannot be found {where}.{namesake} "
            "Say where it is now, with --test."
        )

    def problem_folder(self) -> str:
        """The run's `problem.path`, as a path from the current directory."""
        folder = self.settings.get("problem.path", "")
        if not folder or "://" in folder or paths.path(folder).is_absolute():
            return folder
        noted = next((record.directory for record in self._stored if record.directory), "")
        for place in self._directories(noted):
            if Path(place, folder).exists():
                if place != noted:
                    log.warning("Taking %s for the problem.path of %s.", Path(place, folder), self.workdir.path)
                return folder if place == _current_directory() else os.fspath(Path(place, folder))
        raise UserError(
            f"{self.workdir.path} has problem.path={folder}, which cannot be found from this directory. "
            "Say where it is now, with --config.problem.path."
        )

    def records_of(self, name: str) -> list[CorpusRecord]:
        """Those of the run's corpora that `name` is, under any spelling of its path or as a copy."""
        files = files_of(name, _current_directory())
        fingerprints = [file.fingerprint() for file in files]

        def is_named(record: CorpusRecord) -> bool:
            run_files = files_of(record.name, record.directory or _current_directory())
            places = {_place(file) for file in run_files}
            if record.directory or not all(file.is_local for file in files):
                copies = set(zip(record.fingerprints, (file.member for file in run_files), strict=False))
                return all(
                    _place(file) in places or (fingerprint and (fingerprint, file.member) in copies)
                    for file, fingerprint in zip(files, fingerprints, strict=True)
                )
            is_same_path = all(_place(file) in places for file in files)
            if not (self.has_prepared_data and all(fingerprints)):  # A pipe must not be read twice.
                return is_same_path
            # Nothing says where the run's relative paths started, so the text must show that it is the run's.
            is_namesake = _file_names(files) == _file_names(run_files)
            return (is_same_path or is_namesake) and self._share_known(record, name) > 0.5

        return [record for record in self._records if is_named(record)]

    def files(self) -> list[str]:
        """The local files of the run's corpora. Where it is not known which directory they are in, every candidate."""
        return [
            file.location
            for record in self._records
            for directory in ([record.directory] if record.directory else self._directories(""))
            for file in files_of(record.name, directory)
            if file.is_local
        ]

    def find_trained_on(self, examples: Sequence[Example]) -> trained_on.Matches:
        return trained_on.find(examples, self.workdir.prepared, self.data, reading.read_json(self.workdir.data))

    @property
    def columns(self) -> tuple[str, ...]:
        """The `--columns` with which any of its corpora was read."""
        return next((record.columns for record in self._records if record.columns), ())

    @property
    def _records(self) -> list[CorpusRecord]:
        return list(dict.fromkeys([*self._configured, *self._stored]))

    @functools.cached_property
    def _stored(self) -> list[CorpusRecord]:
        return corpus_records.stored(self.workdir.data)

    @functools.cached_property
    def _configured(self) -> list[CorpusRecord]:
        """The corpora of config.json. A resume may have renamed them, and then data.json has nothing on them."""
        noted = {dataclasses.replace(record, directory="", fingerprints=()): record for record in self._stored}
        return [noted.get(record, record) for record in corpus_records.from_config(self.data)]

    def _directories(self, noted: str) -> list[str]:
        """Where a relative path may start. A project that was moved or copied has its files around its workdir."""
        around = [] if self.workdir.in_bucket else [Path(self.workdir.path).resolve()]
        around += [parent for folder in around for parent in folder.parents]
        return list(dict.fromkeys(filter(None, [noted, _current_directory(), *map(os.fspath, around)])))

    def _is_unchanged(self, test: CorpusRecord, directory: str) -> bool:
        if test.directory:
            fingerprints = tuple(file.fingerprint() for file in files_of(test.name, directory))
            return fingerprints == test.fingerprints and (any(fingerprints) or directory == test.directory)
        name = seen_from(directory, test.name)
        return self.has_prepared_data and self._share_known(test, name) == 1

    def _share_known(self, record: CorpusRecord, name: str) -> float:
        """The share of the first sources of `name` that the run had in that role, if it is read as `record` was."""
        corpus = ResolvedCorpus(_with_direction(name, record), _reading(record))
        try:
            with _readers_silenced():
                usable = (example for example in corpus.open(self.data) if not example.drop_reason)
                examples = list(itertools.islice(usable, _PROBED_EXAMPLES))
        except UserError:
            return 0.0
        return trained_on.share_in_role(examples, record.role, self.workdir.prepared, self.data)


def runs_of(models: Sequence[str]) -> list[Run]:
    """The runs behind `models`. An export and an imported model have none."""
    return [run for run in map(Run.of, models) if run]


def resolve(
    name: str,
    models: Sequence[str],
    direction: Direction,
    flags: Mapping[str, Any],
    defaults: Mapping[str, Any] | None = None,
) -> ResolvedCorpus:
    """How to read the CORPUS `name` for `models`: as it was read by the first of their runs that knows it.

    `direction` has the user's languages. `flags` and `defaults` have any of `columns`, `encoding` and `fields`. The
    flags override what the run had, and the defaults serve a corpus that no run knows. Every host calls it.
    """
    name = url_secrets.redact(name)
    return ResolvedCorpus(
        *hosts.from_primary(lambda: _resolve(name, runs_of(models), direction, flags, defaults or {}))
    )


def _resolve(
    name: str, runs: Sequence[Run], direction: Direction, flags: Mapping[str, Any], defaults: Mapping[str, Any]
) -> ResolvedCorpus:
    stated, bare_name = split_direction(name)
    if _is_held_out_test(bare_name):
        return ResolvedCorpus(name, dict(flags), is_held_out_test=True)
    asked = direction.with_defaults(Direction(*stated))
    for run in runs:
        if not (records := run.records_of(name)):
            continue
        fitting = [record for record in records if agrees(asked, _direction_of(record, run.data))]
        if not fitting:  # The run's columns would override the languages that the user asks for.
            defaults = {**defaults, "encoding": records[0].encoding}
            break
        if len(directions := {_direction_of(record, run.data) for record in fitting}) > 1:
            source, target, _ = min(directions)
            raise UserError(
                f"{run.workdir.path} read {name} in several directions. Name one, as in {source}:{target}:{name}."
            )
        _report(name, run, {key: value for key, value in _reading(fitting[0]).items() if key not in flags})
        return ResolvedCorpus(_with_direction(name, fitting[0]), {**_reading(fitting[0]), **flags})
    overrides = {**defaults, **flags}
    with_columns = next((run for run in runs if run.columns), None)
    if with_columns and "columns" not in overrides and _may_have_columns(bare_name):
        log.warning(
            "%s read its own corpora with --columns=%s, and %s is read without. If it has their layout, add that flag.",
            *(with_columns.workdir.path, ",".join(with_columns.columns), name),
        )
    return ResolvedCorpus(name, overrides)


def agrees(asked: Direction, known: Direction) -> bool:
    """Whether no language of one contradicts the other's. A language that is not stated agrees with any."""
    return not any(map(languages.differ, asked[:2], known[:2]))


def is_for(example: Example, data: DataConfig) -> bool:
    """Whether `example` is in the direction of `data`. Only an example of a multilingual corpus states one."""
    return not example.direction or agrees(
        Direction.parse(example.direction), Direction(data.source_lang, data.target_lang)
    )


def _reading(record: CorpusRecord) -> dict[str, Any]:
    return {"columns": record.columns, "encoding": record.encoding, "fields": record.fields}


def _report(name: str, run: Run, reading_flags: Mapping[str, Any]) -> None:
    flags = []
    if reading_flags.get("columns"):
        flags.append(f"--columns={','.join(reading_flags['columns'])}")
    if reading_flags.get("encoding", "utf-8") != "utf-8":
        flags.append(f"--encoding={reading_flags['encoding']}")
    if flags:
        log.info("Reading %s as %s did, with %s.", name, run.workdir.path, " ".join(flags))


def _direction_of(record: CorpusRecord, data: DataConfig) -> Direction:
    return Direction(*split_direction(record.name)[0]).with_defaults(Direction(data.source_lang, data.target_lang))


def _with_direction(name: str, record: CorpusRecord) -> str:
    """`name` with the `SOURCE:TARGET:` of the record's name, unless it has one."""
    return name if split_direction(name)[0] else ":".join([*split_direction(record.name)[0], name])


def _may_have_columns(name: str) -> bool:
    if name.startswith(problems.PREFIX) or is_translation_memory(name) or is_prepared_data(name):
        return False
    return len(files_of(name, _current_directory())) == 1


def _current_directory() -> str:
    return os.fspath(Path.cwd())


def _place(file: CorpusFile) -> tuple[str, str]:
    return os.path.realpath(file.location) if file.is_local else file.location, file.member


def _file_names(files: Sequence[CorpusFile]) -> list[str]:
    return [Path(file.member or file.location).name for file in files]


def _exists(name: str, directory: str) -> bool:
    return all(Path(file.location).exists() for file in files_of(name, directory) if file.is_local)


def _named_from_here(name: str, directory: str) -> str:
    return name if directory == _current_directory() else seen_from(directory, name)


@contextlib.contextmanager
def _readers_silenced() -> Iterator[None]:
    """Readers log how they understand a file, which would mislead about one that is only probed."""
    logger = logging.getLogger("nmt_jax.corpora")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _is_held_out_test(name: str) -> bool:
    if is_published(name) or not paths.path(name).exists():
        return False
    file = paths.absolute(paths.path(name))
    workdir = Workdir(file.parent)
    return file == workdir.test and workdir.holds_run()


def _held_out_examples(name: str) -> Iterator[Example]:
    """The run wrote this file from examples that it had read already, so no option for reading a corpus applies."""
    for number, line in enumerate(reading.read_lines(name), 1):
        if not line.strip():
            continue
        try:
            texts = json.loads(line)
        except (ValueError, RecursionError):
            texts = None
        if not (isinstance(texts, dict) and TARGET in texts and all(map(is_text, texts.values()))):
            raise UserError(
                f"{name}, line {number}: this is no example as the run wrote it, such as "
                '{"source": "Hello", "target": "Hallo"}. Correct or remove the line.'
            )
        direction = texts.pop("direction", "")
        yield Example(texts, name, number, direction=direction)
