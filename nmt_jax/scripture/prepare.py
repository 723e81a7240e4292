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
from nmt_jax.scripture import flores
from nmt_jax.scripture.job import DEFAULT_PARENT, Job
from nmt_jax.scripture.outputs import (
    DRAFTS_FOLDER,
    ROW_FILES,
    SPLIT_FOLDER,
    TO_TRANSLATE_FILE,
    TRAIN_FILES,
    TRANSLATED_FILE,
    Outputs,
)
from nmt_jax.scripture.selection import RowToDraft, SelectedCorpus, select_rows

log = logging.getLogger(__name__)

_LINE_ENDS = re.compile("[\n-\r\x1c-\x1e\x85\u2028\u2029]")  # Those of any program that may read the files.

Pair = tuple[str, str]


@dataclasses.dataclass(frozen=True)
class PreparedJob:
    """A job with the rows that it selects."""

    job: Job
    corpora: Sequence[SelectedCorpus]
    rows: Sequence[Pair]  # Those with text on both sides.
    terms: Sequence[Pair]

    @property
    def to_draft(self) -> list[RowToDraft]:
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


def prepare_job(job: Job, workdir: Workdir) -> PreparedJob:
    """Selects the rows of `job`, and writes them into `workdir`."""
    _refuse_writing_over_inputs(job, workdir.path)
    workdir.check_usable()
    outputs = Outputs(workdir)
    rng = random.Random(job.seed)
    corpora = [select_rows(corpus, job.use_key_terms, rng) for corpus in job.corpora]
    rows = [(row.source, row.target) for corpus in corpora for row in corpus.train]
    terms = [pair for corpus in corpora for pair in corpus.terms]
    prepared = PreparedJob(job, corpora, list(filter(all, rows)), terms)
    _log_counts(prepared, rows)
    unknown = [code for code in job.languages if code not in flores.CODES]
    if unknown and job.parent == DEFAULT_PARENT and not (prepared.rows or terms):  # Known without a download.
        raise UserError(
            f"{job.file} selects no row with text on both sides, and {unknown[0]} is not in FLORES-200, so NLLB "
            "does not know it. Select some translated text with trainOnAll, trainOnTextIds or trainOnChapters."
        )
    records = [
        pretranslation_record(corpus, entry, entry.row.source) for corpus in corpora for entry in corpus.to_draft
    ]
    to_translate = writing.json_bytes(records)
    contents = {**aligned_files(TRAIN_FILES, [*rows, *terms]), TO_TRANSLATE_FILE: to_translate}
    outputs.check_ours(ROW_FILES, contents)
    outputs.write(contents, outdated=[TRANSLATED_FILE] if outputs.changes(TO_TRANSLATE_FILE, to_translate) else [])
    return prepared


def pretranslation_record(corpus: SelectedCorpus, entry: RowToDraft, text: str) -> dict[str, Any]:
    """Returns a row as Serval's pretranslation files have it. `text` is its source or its translation."""
    return {"corpusId": corpus.id, "textId": entry.text_id, "refs": entry.refs, "translation": text}


def aligned_files(names: Iterable[str], pairs: Sequence[Pair]) -> dict[str, bytes]:
    """Returns the contents of the two files `names`, which have the sources and the targets line by line."""
    return {
        name: "".join(_LINE_ENDS.sub(" ", pair[side]) + "\n" for pair in pairs).encode()
        for side, name in enumerate(names)
    }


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


def _log_counts(prepared: PreparedJob, rows: Sequence[Pair]) -> None:
    log.info("SelectedCorpus %d pairs and %d key terms to train on.", len(prepared.rows), len(prepared.terms))
    for side, name in enumerate(("source", "target")):
        if empty := sum(not row[side] for row in rows):
            log.info("%d more rows have no %s text. They are written, but not trained on.", empty, name)
