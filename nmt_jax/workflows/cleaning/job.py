"""`clean`: reads a corpus, has its pairs judged, and writes those that are kept, those rejected, and a page."""

import collections
import dataclasses
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nmt_jax import problems, tasks
from nmt_jax.config.loading import validate_settings
from nmt_jax.config.schema import DataConfig, check_argument
from nmt_jax.corpora import CorpusSpec, ReadOptions, corpus_names, read_languages
from nmt_jax.data.noise.detector import MIN_PAIRS, REASONS, THRESHOLD, ModelScores, Verdicts
from nmt_jax.data.store import is_prepared_data
from nmt_jax.errors import UserError, argument
from nmt_jax.evaluation.overwriting import refuse_overwriting
from nmt_jax.inference import notices
from nmt_jax.inference.load import model_names
from nmt_jax.inference.translator import Translator
from nmt_jax.io import downloads, paths, writing
from nmt_jax.io.paths import PathLike
from nmt_jax.parallel import hosts
from nmt_jax.preparation import open_corpus
from nmt_jax.records import Direction
from nmt_jax.workflows.cleaning import page
from nmt_jax.workflows.cleaning.judging import judged_chunks
from nmt_jax.workflows.cleaning.spool import Chunk, PairSpool, Row
from nmt_jax.workflows.cleaning.tables import open_table

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class CleanResult:
    """What `clean` has written."""

    kept: int
    rejected: Mapping[str, int]  # By reason, the commonest first.
    report: str  # The page, or "" if there is none.


def clean(
    corpus: Any,
    output: PathLike,
    rejected: PathLike,
    *,
    report: PathLike | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    columns: str | Sequence[str | int] | None = None,
    encoding: str | None = None,
    threshold: float = THRESHOLD,
    model: PathLike | Sequence[PathLike] | None = None,
    **translator_options: Any,
) -> CleanResult:
    """Parts a corpus into its good pairs and its noise, as `nmt-jax clean` does. Each row goes to one of two files.

    Args:
        corpus: A CORPUS, or a list of pairs.
        output: A `.tsv` or `.jsonl` file for the pairs that are kept.
        rejected: Another, for the other rows, each with its place, its reason and its probability of being noise.
        report: An HTML file for the pairs near each threshold. By default it is named after `rejected`.
        source_lang: The corpus is read as in `train`, with this, `target_lang`, `columns` and `encoding`.
        threshold: The probability of being noise from which a pair is rejected.
        model: A model whose scores count too. Further keyword arguments, such as `dtype`, go to its `Translator`.
    """
    threshold = check_argument("threshold", threshold, "optimizer.decay", least=0.001)
    if translator_options and not model:
        raise UserError(f"{argument(min(translator_options))} is for a {argument('model')}. Give one, or leave it out.")
    with downloads.same_versions():
        if len(names := corpus_names(corpus, "corpus")) != 1:
            raise UserError("Cleaning takes one corpus. For several files, give their folder or a glob.")
        stated = {
            "source_lang": source_lang,
            "target_lang": target_lang,
            "columns": columns,
            "encoding": encoding or None,
        }
        data = DataConfig(
            **{key.removeprefix("data."): value for key, value in validate_settings({"data": stated}).items()}
        )
        spec = CorpusSpec.parse(names[0], ReadOptions.of(data))
        files, models = (os.fspath(output), os.fspath(rejected)), model_names(model) if model else []
        page_file = hosts.from_primary(lambda: _check_outputs(*files, os.fspath(report or ""), names[0], models))
        direction = Direction(*hosts.from_primary(lambda: _languages_of(spec)))

        def run(model_scores: ModelScores | None) -> dict[str, Any]:
            with PairSpool(open_corpus(spec)) as spool:
                if not spool.pairs:
                    raise UserError(
                        f"{spec} has no pair with two non-empty sides. `nmt-jax read` shows how it is read."
                    )
                kept, counts = _write(
                    judged_chunks(spool, direction, model_scores), *files, page_file, str(spec), threshold
                )
            return {"kept": kept, "rejected": counts, "report": page_file}

        if not models:
            return CleanResult(**hosts.from_primary(lambda: run(None)))
        translator = Translator(
            models, source_lang=direction.source_lang, target_lang=direction.target_lang, **translator_options
        )
        if not tasks.get(translator.config.data.task).has_language_pair:
            raise UserError(
                f"{models[0]} does not translate, so it cannot score pairs. Give another {argument('model')}."
            )
        return CleanResult(**hosts.led_by_primary(run, _scorer(translator)))


def _scorer(translator: Translator) -> ModelScores:
    def score(sources: Sequence[str], targets: Sequence[str]) -> np.ndarray:
        with notices.silenced():
            return np.array(translator.score(sources, targets, per_token=True))

    return score


def _languages_of(spec: CorpusSpec) -> tuple[str, str]:
    """Returns the languages that are stated, or else those that the files are named for or state."""
    named = problems.languages_of(spec)
    if not (named or spec.is_problem or is_prepared_data(spec)) and spec.is_translation_memory:
        named = read_languages(spec)
    return Direction(spec.options.source_lang, spec.options.target_lang).with_defaults(Direction(*named))[:2]


def _check_outputs(output: str, rejected: str, report: str, corpus: str, models: Sequence[str]) -> str:
    """Refuses outputs that would replace an input or each other, and returns the file of the page."""
    files = {"output": output, "rejected": rejected}
    for name, file in files.items():
        is_stream = not paths.in_bucket(file) and writing.is_stream(paths.path(file))
        if paths.plain_name(file).suffix not in (".tsv", ".txt", ".jsonl") and not is_stream:
            raise UserError(f"{argument(name, file)} is to be a table. Give a name that ends in .tsv or .jsonl.")
    if report:
        if paths.plain_name(report).suffix not in (".html", ".htm"):
            raise UserError(f"{argument('report', report)} is a page. Give a name that ends in .html.")
        files["report"] = report
    elif paths.in_bucket(rejected) or not writing.is_stream(paths.path(rejected)):
        files["report"] = re.sub(r"(?i)\.(tsv|txt|jsonl)(\.\w+)?$", ".html", rejected)
        if (default := paths.path(files["report"])).is_file() and not page.is_page(default):
            raise UserError(
                f"The page would replace {default}, which is not from cleaning. Give a {argument('report')}."
            )
    if len({writing.destination(paths.path(file)) for file in files.values()}) < len(files):
        raise UserError(f"{argument('output')} and {argument('rejected')} are one file. Give two.")
    for name, file in files.items():
        refuse_overwriting(file, corpus, models=models, name=name)
    return files.get("report", "")


def _write(
    judged: Iterable[tuple[Chunk, Verdicts]], output: str, rejected: str, report: str, corpus: str, threshold: float
) -> tuple[int, dict[str, int]]:
    """Writes all the files or none. Returns the number of pairs kept, and of those rejected for each reason."""
    kept, counts, samples = 0, collections.Counter[str](), page.NearThreshold(threshold)
    with open_table(output) as kept_table, open_table(rejected) as rejected_table:
        for row, reason, probability in _judged_rows(judged):
            samples.add(row, reason, probability)
            if probability < threshold:
                kept_table.write(row)
                kept += 1
            else:
                rejected_table.write(row, place=row.place, reason=reason, probability=round(probability, 3))
                counts[reason] += 1
        by_reason = dict(counts.most_common())
        if report:
            writing.write_packed(report, samples.render(corpus, kept, by_reason))
    if sum(counts[reason] for reason in REASONS) > max(kept, MIN_PAIRS):
        log.warning(
            "Most pairs are rejected, so there were too few good ones to learn from, and those kept may be noise too. "
            "Check that the two sides are in step: `nmt-jax read` shows them."
        )
    return kept, by_reason


def _judged_rows(judged: Iterable[tuple[Chunk, Verdicts]]) -> Iterator[tuple[Row, str, float]]:
    """Yields each row, with the likeliest reason to reject it and the probability that there is any."""
    names = list(REASONS)
    for chunk, verdicts in judged:
        remaining = zip(map(names.__getitem__, verdicts.reasons.tolist()), verdicts.probabilities.tolist(), strict=True)
        for row in chunk.rows:
            yield (row, row.fault, 1.0) if row.fault else (row, *next(remaining))
