"""The job's first stage, which needs no model: it writes the rows to train on and those to pretranslate."""

import dataclasses
import logging
import os
import random
import re
from collections.abc import Iterable, Sequence
from typing import Any

from etils import epath

from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.errors import UserError, argument
from nmt_jax.io import paths, writing
from nmt_jax.scripture import checks, flores
from nmt_jax.scripture.job import DEFAULT_PARENT, Job
from nmt_jax.scripture.outputs import (
    DRAFTS_FOLDER,
    JOB_FILE,
    ROW_FILES,
    SPLIT_FOLDER,
    TO_TRANSLATE_FILE,
    TRAIN_FILES,
    TRANSLATED_FILE,
    Outputs,
)
from nmt_jax.scripture.pretranslations import source_record
from nmt_jax.scripture.selection import NamedRow, SelectedCorpus, select_rows

log = logging.getLogger(__name__)

_LINE_ENDS = re.compile("[\n-\r\x1c-\x1e\x85\u2028\u2029]")  # Those of any program that may read the files.

Pair = tuple[str, str]


@dataclasses.dataclass(frozen=True)
class PreparedJob:
    """A job with the rows that it selects."""

    job: Job
    corpora: Sequence[SelectedCorpus]
    usable: Sequence[NamedRow]  # The rows to learn from.
    unusable: Sequence[NamedRow]  # They have text on both sides too, but it does not match.
    terms: Sequence[Pair]
    warnings: Sequence[str]  # Of too little text, and of each passage that does not match.

    @property
    def rows(self) -> list[NamedRow]:
        """All that are selected for training, and have text on both sides."""
        return [entry for corpus in self.corpora for entry in corpus.train if entry.row.source and entry.row.target]

    @property
    def to_draft(self) -> list[NamedRow]:
        return [entry for corpus in self.corpora for entry in corpus.to_draft]

    def summary(self) -> dict[str, Any]:
        """Returns Serval's `BuildPreprocess` event."""
        return {
            "Event": "BuildPreprocess",
            "EngineId": self.job.engine_id,
            "BuildId": self.job.build_id,
            "NumTrainRows": len(self.rows) + len(self.terms),
            "NumPretranslateRows": len(self.to_draft),
            "SourceLanguageResolved": self.job.languages[0],
            "TargetLanguageResolved": self.job.languages[1],
        }


def prepare_job(job: Job, workdir: Workdir, job_file: bytes = b"") -> PreparedJob:
    """Selects and checks the rows of `job`, and writes them into `workdir`, with `job_file` if the job has none yet."""
    _refuse_writing_over_inputs(job, workdir.path)
    workdir.check_usable()
    outputs = Outputs(workdir)
    rng = random.Random(job.seed)
    corpora = [part for corpus in job.corpora for part in select_rows(corpus, job.use_key_terms, rng)]
    rows = [(entry.row.source, entry.row.target) for corpus in corpora for entry in corpus.train]
    terms = as_lines(pair for corpus in corpora for pair in corpus.terms)
    _log_counts(rows, terms)
    checked = checks.check_text(corpora, job)
    prepared = PreparedJob(job, corpora, checked.usable, checked.unusable, terms, checked.warnings)
    unknown = [code for code in job.languages if code not in flores.CODES]
    if unknown and job.parent == DEFAULT_PARENT and not (prepared.rows or terms):  # Known without a download.
        raise UserError(
            f"There is no translated verse to learn from, and NLLB does not know the language, for {unknown[0]} is not "
            "in FLORES-200. Learn from a target that has translated some books of the source."
        )
    records = [source_record(corpus.id, entry) for corpus in corpora for entry in corpus.to_draft]
    to_translate = writing.json_bytes(records)
    contents = {**aligned_files(TRAIN_FILES, [*rows, *terms]), TO_TRANSLATE_FILE: to_translate}
    outputs.check_ours(ROW_FILES, contents)
    if job_file:
        contents[outputs.name_for_draft(JOB_FILE, job_file)] = job_file
    outputs.write(contents, outdated=[TRANSLATED_FILE] if outputs.changes(TO_TRANSLATE_FILE, to_translate) else [])
    return prepared


def as_lines(pairs: Iterable[Pair]) -> list[Pair]:
    """Returns pairs as the files have them, with a space for anything that would end a line."""
    return [(_LINE_ENDS.sub(" ", source), _LINE_ENDS.sub(" ", target)) for source, target in pairs]


def aligned_files(names: Iterable[str], pairs: Sequence[Pair]) -> dict[str, bytes]:
    """Returns the contents of the two files `names`, which have the sources and the targets line by line."""
    lines = as_lines(pairs)
    return {name: "".join(pair[side] + "\n" for pair in lines).encode() for side, name in enumerate(names)}


def _refuse_writing_over_inputs(job: Job, workdir: epath.Path) -> None:
    inputs = [file for corpus in job.corpora for file in (*corpus.sources, *corpus.targets)]
    folder = writing.destination(workdir)
    written = [
        folder / name for name in (*TRAIN_FILES, TO_TRANSLATE_FILE, TRANSLATED_FILE, SPLIT_FOLDER, DRAFTS_FOLDER)
    ]
    for name in (job.file, *(file.location for file in inputs if not paths.is_url(file.location))):
        path = writing.destination(paths.path(name))
        if folder.is_relative_to(path) or any(map(path.is_relative_to, written)):
            raise UserError(
                f"A job in {os.fspath(workdir)} would change its input {name}. Give another {argument('workdir')}."
            )


def _log_counts(rows: Sequence[Pair], terms: Sequence[Pair]) -> None:
    log.info("Selected %d verses and %d names to train on.", sum(map(all, rows)), len(terms))
    for side, name in enumerate(("source", "target")):
        if empty := sum(not row[side] for row in rows):
            log.info("%d more verses have no %s text, and are not trained on.", empty, name)
