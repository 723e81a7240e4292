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
from nmt_jax.errors import UserError
from nmt_jax.io import paths, writing
from nmt_jax.scripture import flores
from nmt_jax.scripture.job import DEFAULT_PARENT, Job
from nmt_jax.scripture.outputs import DRAFTS, ROW_FILES, SPLIT, TO_TRANSLATE, TRAIN, TRANSLATED, Outputs
from nmt_jax.scripture.selecting import Selected, Wanted, select

log = logging.getLogger(__name__)

_LINE_ENDS = re.compile("[\n-\r\x1c-\x1e\x85\u2028\u2029]")  # Those of any program that may read the files.

Pair = tuple[str, str]


@dataclasses.dataclass(frozen=True)
class Prepared:
    job: Job
    corpora: Sequence[Selected]
    rows: Sequence[Pair]  # Those with text on both sides.
    terms: Sequence[Pair]

    @property
    def wanted(self) -> list[tuple[Selected, Wanted]]:
        return [(corpus, wanted) for corpus in self.corpora for wanted in corpus.wanted]

    def summary(self) -> dict[str, Any]:
        return {
            "Event": "BuildPreprocess",
            "EngineId": self.job.engine_id,
            "BuildId": self.job.build_id,
            "NumTrainRows": len(self.rows) + len(self.terms),
            "NumPretranslateRows": len(self.wanted),
            "SourceLanguageResolved": self.job.languages[0],
            "TargetLanguageResolved": self.job.languages[1],
        }


def prepare(job: Job, workdir: Workdir) -> Prepared:
    _check_apart(job, workdir.path)
    workdir.check_usable()
    outputs = Outputs(workdir)
    rng = random.Random(job.seed)
    corpora = [select(corpus, job.use_key_terms, rng) for corpus in job.corpora]
    rows = [(row.source, row.target) for corpus in corpora for row in corpus.train]
    terms = [pair for corpus in corpora for pair in corpus.terms]
    prepared = Prepared(job, corpora, list(filter(all, rows)), terms)
    _report(prepared, rows)
    unknown = [code for code in job.languages if code not in flores.CODES]
    if unknown and job.parent == DEFAULT_PARENT and not (prepared.rows or terms):  # Known without a download.
        raise UserError(
            f"{job.file} selects no row with text on both sides, and {unknown[0]} is not in FLORES-200, so NLLB "
            "does not know it. Select some translated text with trainOnAll, trainOnTextIds or trainOnChapters."
        )
    to_translate = writing.json_bytes([record(*own, own[1].row.source) for own in prepared.wanted])
    contents = {**as_files(TRAIN, [*rows, *terms]), TO_TRANSLATE: to_translate}
    outputs.check_ours(ROW_FILES, contents)
    outputs.write(contents, outdated=[TRANSLATED] if outputs.changes(TO_TRANSLATE, to_translate) else [])
    return prepared


def record(corpus: Selected, wanted: Wanted, text: str) -> dict[str, Any]:
    return {"corpusId": corpus.id, "textId": wanted.text_id, "refs": wanted.refs, "translation": text}


def as_files(names: Iterable[str], pairs: Sequence[Pair]) -> dict[str, bytes]:
    return {
        name: "".join(_LINE_ENDS.sub(" ", pair[side]) + "\n" for pair in pairs).encode()
        for side, name in enumerate(names)
    }


def _check_apart(job: Job, workdir: epath.Path) -> None:
    given = [file for corpus in job.corpora for file in (*corpus.sources, *corpus.targets)]
    folder = writing.destination(workdir)
    written = [folder / name for name in (*TRAIN, TO_TRANSLATE, TRANSLATED, SPLIT, DRAFTS)]
    for name in (job.file, *(file.location for file in given if not paths.is_url(file.location))):
        path = writing.destination(paths.path(name))
        if folder.is_relative_to(path) or any(map(path.is_relative_to, written)):
            raise UserError(f"A job in {os.fspath(workdir)} would change its input {name}. Give another --workdir.")


def _report(prepared: Prepared, rows: Sequence[Pair]) -> None:
    log.info("Selected %d pairs and %d key terms to train on.", len(prepared.rows), len(prepared.terms))
    for side, name in enumerate(("source", "target")):
        if empty := sum(not row[side] for row in rows):
            log.info("%d more rows have no %s text. They are written, but not trained on.", empty, name)
