"""The stages that make a corpus for a run, in its workdir. They resume, and share one time limit with the run."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import filelock

from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.stage_record import Stage, StageRecord
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.layers import Layers
from nmt_jax.config.loading import from_record
from nmt_jax.config.schema import LIMITS
from nmt_jax.corpora import CorpusSpec
from nmt_jax.errors import NoTimeToTrain, UserError, argument
from nmt_jax.evaluation.runs import current_directory
from nmt_jax.io import folders, pipes, reading, writing
from nmt_jax.parallel import hosts
from nmt_jax.preparation.corpus_records import CorpusFile, files_of
from nmt_jax.training.callback import Callback
from nmt_jax.training.progress import Progress
from nmt_jax.training.run import run_training
from nmt_jax.training.trainer import Trainer
from nmt_jax.workflows import monolingual

log = logging.getLogger(__name__)


class Stages:
    """Every host makes one, and calls its methods in the same order. The primary host writes the record.

    What an earlier job has made stays until the first stage is done, which is to check the inputs.
    """

    def __init__(self, workdir: Workdir, record: StageRecord, overwrite: bool, started: float) -> None:
        self.workdir, self._record, self._overwrite = workdir, record, overwrite
        self.folder = workdir.stages  # For the stages' files.
        self.corpus = workdir.stages / record.corpus
        self._stage_started = started  # Starting up counts towards the first stage.
        self._began = started - sum(stage.seconds for stage in record.stages.values())  # Had it never stopped.

    @classmethod
    @contextlib.contextmanager
    def open(
        cls, workdir: Workdir, inputs: Mapping[str, Any], layers: Layers, *, overwrite: bool, started: float
    ) -> Iterator["Stages"]:
        """Begins or resumes the stages. To resume, `inputs` must be as they were, or None where they are gone."""
        with contextlib.ExitStack() as stack:

            def open_on_primary() -> dict[str, Any]:
                settings = hashlib.sha256(repr(sorted(layers.merged().items())).encode()).hexdigest()[:16]
                corpus, minutes = f"translated-{secrets.token_hex(4)}.jsonl", layers.partial().train.minutes
                new = StageRecord(json.loads(json.dumps(inputs)), corpus, minutes, settings)
                record = _resumed_record(workdir, new, overwrite) or new
                stack.enter_context(_locked(workdir))
                if not _has_run_begun(workdir, record):
                    record.minutes = minutes
                return dataclasses.asdict(record)

            yield cls(workdir, StageRecord.from_fields(hosts.from_primary(open_on_primary)), overwrite, started)

    @property
    def has_run_begun(self) -> bool:
        """Whether the workdir holds the run that the stages are for. That has its own copy of the data."""
        return hosts.from_primary(lambda: _has_run_begun(self.workdir, self._record))

    def needs(self, title: str) -> bool:
        """Returns whether the stages up to that one have work left, which the run has to wait for."""
        return not (self.is_done(title) or self.has_run_begun)

    def is_done(self, title: str) -> bool:
        return bool(self._record.stages.get(title, Stage()).summary)

    def facts(self, title: str) -> Mapping[str, Any]:
        return self._record.stages[title].facts

    def deadline(self, share: float) -> float | None:
        """Returns when, on the monotonic clock, that share of the time limit is spent. None if there is no limit."""
        return self._began + 60 * self._record.minutes * share if self._record.minutes else None

    @contextlib.contextmanager
    def running(self, title: str) -> Iterator[Stage]:
        """Times a stage. The block sets its `summary`, which marks it as done, and any `facts`."""
        log.info("Stage: %s.", title.lower())
        is_first = not self._record.stages
        stage = self._record.stages.setdefault(title, Stage())
        try:
            yield stage
        except NoTimeToTrain:  # Were this attempt counted, the next would have even less time.
            self._stage_started = time.monotonic()
            raise
        finally:
            stage.seconds = round(stage.seconds + time.monotonic() - self._stage_started, 1)
            self._stage_started = time.monotonic()
            if is_first and stage.summary and hosts.is_primary():
                _remove_translations(self.workdir)
            if stage.summary or not is_first:
                self._save()
        log.info("%s", stage.summary)

    def train_first(self, stage: Stage, layers: Layers, workdir: Workdir, share: float) -> Progress:
        """Starts or resumes the run of a stage, in the first `share` of the time. It replaces an earlier job's."""

        def note_start() -> None:
            stage.facts["has_begun"] = True
            self._save()

        overwrite = not stage.facts.get("has_begun")
        return self._train(layers, workdir, share, share, overwrite=overwrite, callbacks=[_OnStart(note_start)])

    def train_last(self, layers: Layers, share: float, callbacks: Sequence[Callback]) -> Progress:
        """Starts or resumes the workdir's own run, which takes all the time that is left."""
        overwrite = self._overwrite and not self.has_run_begun
        return self._train(
            layers, self.workdir, share, 1, overwrite=overwrite, callbacks=[_OnStart(self._save), *callbacks]
        )

    def _save(self) -> None:
        if hosts.is_primary():
            self._record.write(self.workdir.stage_record)

    def _train(self, layers: Layers, workdir: Workdir, share: float, until: float, **options: Any) -> Progress:
        """Trains a model that is sized for `share` of the time limit, until that much of it is spent."""
        started, deadline = time.monotonic(), self.deadline(until)
        if deadline is not None and layers.partial().train.minutes == self._record.minutes:
            minutes = round(share * self._record.minutes, 3)
            limits = {name: value for name, value in layers.merged().items() if name in LIMITS}
            layers = layers.replace(flags={**layers.flags, **limits, "train.minutes": minutes})
            started = deadline - 60 * minutes
        try:
            return run_training(layers, workdir, started=started, **options)
        except NoTimeToTrain as error:
            limit = f"{share:.0%} of the job's train.minutes={self._record.minutes:g}"
            raise NoTimeToTrain(f"The run in {workdir.path} has {limit}. {error}") from None


class _OnStart(Callback):
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def on_train_begin(self, trainer: Trainer) -> None:
        self._action()


def fingerprints(
    train: Sequence[str], mono: Sequence[str], workdir: Workdir, *, overwrite: bool
) -> dict[str, list[str] | None]:
    """Returns what tells a job's texts from others without reading them all.

    A job that resumes may have no more need of a text, so there one that is gone gets None.
    """
    resumes = workdir.stage_record.exists() and not overwrite

    def of_files(files: Sequence[CorpusFile]) -> list[str] | None:
        if gone := [file.location for file in files if file.is_local and not os.path.lexists(file.location)]:
            if resumes:
                return None
            raise UserError(reading.no_such_file(gone[0]))
        return [(file.fingerprint() or file.location) + file.member for file in files]

    specs = map(CorpusSpec.parse, train)
    corpora = [part for spec in specs for part in (spec.expand()[0] if spec.is_file_set else [spec])]
    texts = [CorpusSpec(file) for name in mono for file in monolingual.files_of(name)]
    return {
        name: of_files([file for spec in group for file in files_of(spec, current_directory())])
        for name, group in (("training text", corpora), ("monolingual text", texts))
    }


def check_plain_pairs(corpora: Sequence[str]) -> None:
    """Refuses a corpus with a further stream, such as a factor, which the pairs that a stage makes would lack."""
    for corpus in corpora:
        for stream in CorpusSpec.parse(corpus).stream_files:
            raise UserError(f"{corpus} has a {stream}, and machine-translated pairs would have none. Leave it out.")


def check_rereadable(corpora: Sequence[str]) -> None:
    """Refuses a pipe among corpora that both a stage and the run must read."""
    for corpus in corpora:
        if any(map(pipes.is_pipe, CorpusSpec.parse(corpus).outer_files)):
            raise UserError(f"{corpus} is a pipe, and this job reads it twice. Save it to a file first.")


def _resumed_record(workdir: Workdir, new: StageRecord, overwrite: bool) -> StageRecord | None:
    """Returns the record to go on from, or None to start afresh. It refuses what would lose earlier work."""
    workdir.check_usable()
    record, names = StageRecord.read(workdir.stage_record), [entry.name for entry in folders.entries_of(workdir.stages)]
    if record is None and not all(Workdir.STAGE_FILE.fullmatch(name) or writing.is_partial(name) for name in names):
        raise UserError(f"{workdir.stages} is not from nmt-jax. Give another {argument('workdir')}.")
    has_results = bool(workdir.steps()) or model_folder.is_model(workdir.model)
    has_older_run = has_results and not (record and _has_run_begun(workdir, record))
    if overwrite:  # A job that was stopped before it could replace the older run goes on.
        return (
            record
            if has_older_run and record and (record.inputs, record.settings) == (new.inputs, new.settings)
            else None
        )
    remedy = f"Give another {argument('workdir')}, or add {argument('overwrite', True)} to replace it."
    if has_older_run:
        raise UserError(f"{workdir.path} holds a run that was made in another way. {remedy}")
    for name, value in new.inputs.items():
        if record and value not in (None, record.inputs.get(name)):
            raise UserError(f"{workdir.path} holds a job that differs in its {name}. {remedy}")
    return record


def _has_run_begun(workdir: Workdir, record: StageRecord) -> bool:
    if not workdir.holds_run():
        return False
    settings, _ = from_record(reading.read_json(workdir.config))
    is_ours = record.made_one_of((*settings.get("data.train", ()), *settings.get("data.synthetic", ())))
    return is_ours and (bool(workdir.steps()) or model_folder.is_model(workdir.model))


@contextlib.contextmanager
def _locked(workdir: Workdir) -> Iterator[None]:
    """Keeps a second job out. The run's own lock is taken only once it starts. A bucket has no lock."""
    with contextlib.ExitStack() as stack:
        if not workdir.in_bucket:
            workdir.path.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(os.fspath(workdir.stage_lock), blocking=False))
            except filelock.Timeout:
                raise UserError(
                    f"Another job is using {workdir.path}. Wait for it to end, or give another {argument('workdir')}."
                ) from None
        yield


def _remove_translations(workdir: Workdir) -> None:
    """Removes those of an earlier job. Its run has a copy."""
    names = (entry.name for entry in folders.entries_of(workdir.stages) if Workdir.STAGE_FILE.fullmatch(entry.name))
    folders.remove_files(workdir.stages, [name for name in names if name.startswith(("part-", "translated-"))])
