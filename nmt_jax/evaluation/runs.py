"""The corpora of an earlier run: where they are now, and which of them a CORPUS is."""

import dataclasses
import functools
import itertools
import json
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from nmt_jax.checkpoints import pretrained
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.layers import Layers, resolve
from nmt_jax.config.loading import from_record
from nmt_jax.corpora import CorpusSpec, ReadOptions
from nmt_jax.data.store import MANIFEST
from nmt_jax.errors import NotRegistered, UserError, argument
from nmt_jax.io import logs, paths, reading
from nmt_jax.preparation import corpus_records, open_corpus, trained_on
from nmt_jax.preparation.corpus_records import CorpusFile, CorpusRecord, files_of, with_absolute_paths
from nmt_jax.records import TARGET, Example, is_text

log = logging.getLogger(__name__)

_PROBED_EXAMPLES = 1000


class Run:
    """A workdir, with what it recorded of its corpora."""

    def __init__(self, workdir: Workdir) -> None:
        self.workdir = workdir
        self.recorded_settings = from_record(reading.read_json(workdir.config))[0]
        self.config = resolve(Layers(saved=self.recorded_settings))
        self.data = self.config.data

    @classmethod
    def of(cls, model: str) -> "Run | None":
        """Returns the run of a MODEL that is a workdir, or one of the model folders in a workdir."""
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
        except NotRegistered:
            raise
        except UserError as error:  # The model is whole without it.
            log.warning("%s So it is not known how %s read its corpora.", error, workdir.path)
            return None

    @property
    def has_prepared_data(self) -> bool:
        return (self.workdir.prepared / MANIFEST).exists()

    @property
    def tests(self) -> list[CorpusRecord]:
        """The run's test corpora, or else those of the prepared folder that it was trained on."""
        records = self._configured_records if self.data.exclude else self._stored_records
        return [record for record in records if record.role == "test"]

    @property
    def columns(self) -> tuple[str, ...]:
        """The `data.columns` with which any of its corpora was read."""
        return next((record.columns for record in self._records if record.columns), ())

    def held_out_tests(self) -> list[str]:
        """Returns the test set that was held out from a translation memory, as one CORPUS for each direction."""
        if not self.workdir.test.exists():
            return []
        name = os.fspath(self.workdir.test)
        directions = sorted({example.direction for example in read_held_out_test(name)})
        if self.data.directions and "" in directions:
            raise UserError(
                f"{name} mixes directions, and does not say which pair has which. Give another {argument('test')}."
            )
        return [f"{direction}:{name}" if direction else name for direction in directions]

    def locate(self, test: CorpusRecord) -> str:
        """Returns a CORPUS that names one of `tests` from the current directory, and never a namesake of other text."""
        spec = test.spec
        if spec.is_published or not any(file.is_local for file in files_of(spec, current_directory())):
            return test.name
        directories = [directory for directory in self._directories(test.directory) if _exists(spec, directory)]
        for directory in directories:
            if self._is_unchanged(test, directory):
                if not test.directory:  # Only its sources could be checked.
                    log.info("Taking %s for the run's test set.", with_absolute_paths(spec, directory))
                return _name_from_here(spec, directory)
        for directory in directories:
            candidate = with_absolute_paths(spec, directory)
            if test.directory:
                is_edited = candidate == with_absolute_paths(spec, test.directory)
            else:
                is_edited = not self.has_prepared_data or self._share_known(test, candidate) > 0.5
            if is_edited:
                log.warning("%s may have changed since %s kept it out of training.", candidate, self.workdir.path)
                return _name_from_here(spec, directory)
        where = f"in {test.directory}" if test.directory else "from this directory"
        namesake = f" {with_absolute_paths(spec, directories[0])} has other text." if directories else ""
        raise UserError(
            f"{self.workdir.path} has the test set {test.name}, which cannot be found {where}.{namesake} "
            f"Say where it is now, with {argument('test')}."
        )

    def problem_folder(self) -> str:
        """Returns the run's `problem.path`, as a path from the current directory."""
        folder = self.config.problem.path
        if not folder or "://" in folder or paths.path(folder).is_absolute():
            return folder
        recorded = next((record.directory for record in self._stored_records if record.directory), "")
        for directory in self._directories(recorded):
            if (candidate := Path(directory, folder)).exists():
                if directory != recorded:
                    log.warning("Taking %s for the problem.path of %s.", candidate, self.workdir.path)
                return folder if directory == current_directory() else os.fspath(candidate)
        raise UserError(
            f"{self.workdir.path} has problem.path={folder}, which cannot be found from this directory. "
            f"Say where it is now, with {argument('config.problem.path')}."
        )

    def records_of(self, spec: CorpusSpec) -> list[CorpusRecord]:
        """Returns those of the run's corpora that `spec` names, under any spelling of its path or as a copy."""
        files = files_of(spec, current_directory())
        fingerprints = [file.fingerprint() for file in files]

        def is_same_corpus(record: CorpusRecord) -> bool:
            run_files = files_of(record.spec, record.directory or current_directory())
            run_locations = {_real_location(file) for file in run_files}
            if record.directory or not all(file.is_local for file in files):
                copies = set(zip(record.fingerprints, (file.member for file in run_files), strict=False))
                return all(
                    _real_location(file) in run_locations or (fingerprint and (fingerprint, file.member) in copies)
                    for file, fingerprint in zip(files, fingerprints, strict=True)
                )
            is_same_path = all(_real_location(file) in run_locations for file in files)
            if not (self.has_prepared_data and all(fingerprints)):  # A pipe must not be read twice.
                return is_same_path
            # Nothing says where the run's relative paths started, so the text must show that it is the run's.
            is_namesake = _file_names(files) == _file_names(run_files)
            return (is_same_path or is_namesake) and self._share_known(record, spec) > 0.5

        return list(filter(is_same_corpus, self._records))

    def files(self) -> list[str]:
        """Returns the local files of the run's corpora. Where their directory is unknown, it lists every candidate."""
        return [
            file.location
            for record in self._records
            for directory in ([record.directory] if record.directory else self._directories(""))
            for file in files_of(record.spec, directory)
            if file.is_local
        ]

    def find_trained_on(self, examples: Sequence[Example]) -> trained_on.Matches:
        return trained_on.find(examples, self.workdir.prepared, self.data, reading.read_json(self.workdir.data))

    @property
    def _records(self) -> list[CorpusRecord]:
        return list(dict.fromkeys([*self._configured_records, *self._stored_records]))

    @functools.cached_property
    def _stored_records(self) -> list[CorpusRecord]:
        return corpus_records.stored(self.workdir.data)

    @functools.cached_property
    def _configured_records(self) -> list[CorpusRecord]:
        """The corpora of config.json. A resume may have renamed them, and then data.json has nothing on them."""
        stored = {dataclasses.replace(record, directory="", fingerprints=()): record for record in self._stored_records}
        return [stored.get(record, record) for record in corpus_records.from_config(self.data)]

    def _directories(self, recorded: str) -> list[str]:
        """Returns where a relative path may start. A project that was moved has its files around its workdir."""
        around_workdir = []
        if not self.workdir.in_bucket:
            workdir = Path(self.workdir.path).resolve()
            around_workdir = [os.fspath(folder) for folder in (workdir, *workdir.parents)]
        return list(dict.fromkeys(filter(None, [recorded, current_directory(), *around_workdir])))

    def _is_unchanged(self, test: CorpusRecord, directory: str) -> bool:
        if test.directory:
            fingerprints = tuple(file.fingerprint() for file in files_of(test.spec, directory))
            return fingerprints == test.fingerprints and (any(fingerprints) or directory == test.directory)
        return self.has_prepared_data and self._share_known(test, with_absolute_paths(test.spec, directory)) == 1

    def _share_known(self, record: CorpusRecord, spec: CorpusSpec) -> float:
        """Returns the share of the first sources of `spec`, read as `record` was, that the run had in that role."""
        options = dataclasses.replace(ReadOptions.of(self.data), multilingual=False, **record.read_options())
        try:
            with logs.silenced_readers():
                corpus = open_corpus(CorpusSpec.parse(with_direction_of(record, spec), options))
                usable = (example for example in corpus if not example.drop_reason)
                examples = list(itertools.islice(usable, _PROBED_EXAMPLES))
        except UserError:
            return 0.0
        return trained_on.share_in_role(examples, record.role, self.workdir.prepared, self.data)


def runs_of(models: Sequence[str]) -> list[Run]:
    """Returns the runs behind `models`. An export and an imported model have none."""
    return [run for run in map(Run.of, models) if run]


def with_direction_of(record: CorpusRecord, spec: CorpusSpec) -> str:
    """Returns the CORPUS of `spec`, with the record's `SOURCE:TARGET:` unless it has a direction of its own."""
    return str(dataclasses.replace(spec, direction=spec.direction or record.spec.direction))


def is_held_out_test(spec: CorpusSpec) -> bool:
    """Returns whether a CORPUS is the test set that a run has held out into its workdir."""
    if spec.is_published or not paths.path(spec.location).exists():
        return False
    file = paths.absolute(paths.path(spec.location))
    workdir = Workdir(file.parent)
    return file == workdir.test and workdir.holds_run()


def read_held_out_test(name: str) -> Iterator[Example]:
    """Reads a run's held-out test set. The run wrote it from finished examples, so no `ReadOptions` apply."""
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


def current_directory() -> str:
    return os.fspath(Path.cwd())


def _real_location(file: CorpusFile) -> tuple[str, str]:
    return os.path.realpath(file.location) if file.is_local else file.location, file.member


def _file_names(files: Sequence[CorpusFile]) -> list[str]:
    return [Path(file.member or file.location).name for file in files]


def _exists(spec: CorpusSpec, directory: str) -> bool:
    return all(Path(file.location).exists() for file in files_of(spec, directory) if file.is_local)


def _name_from_here(spec: CorpusSpec, directory: str) -> str:
    return str(spec if directory == current_directory() else with_absolute_paths(spec, directory))
