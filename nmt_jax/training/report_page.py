"""A run's report.html: its curves, its data, and how its translations of a few sentences have changed."""

import collections
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nmt_jax import pages
from nmt_jax.checkpoints.stage_record import StageRecord
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.corpora.tally import REASONS
from nmt_jax.data.dataset import Dataset
from nmt_jax.io import writing
from nmt_jax.metrics import METRICS, format_scores
from nmt_jax.pages import charts
from nmt_jax.records import SIDES
from nmt_jax.training.callback import Callback, Record
from nmt_jax.training.loggers import drop_records_after, read_records
from nmt_jax.training.trainer import Trainer
from nmt_jax.training.validation import Validator

_VERSIONS_SHOWN = 6  # Of each sample's translation.


class HtmlReport(Callback):
    """Writes the page after each validation. It must follow the `JsonlLogger`, whose file it reads.

    Made of metrics.jsonl and samples.jsonl, the page of a resumed run shows its earlier steps too.
    """

    def __init__(
        self, workdir: Workdir, title: str, dataset: Dataset, validator: Validator, stages: StageRecord | None
    ) -> None:
        self._workdir, self._validator = workdir, validator
        self._fixed_content = {"title": title, "stages": _describe_stages(stages), **_describe_data(dataset)}

    def on_train_begin(self, trainer: Trainer) -> None:
        drop_records_after(self._workdir.samples, trainer.step)

    def on_log(self, trainer: Trainer, record: Record) -> None:
        if "dev/loss" not in record:
            return
        with self._workdir.samples.open("a") as stream:
            stream.write(json.dumps({"step": trainer.step, "samples": self._validator.samples}) + "\n")
        page = pages.render(
            "run",
            **self._fixed_content,
            summary=_summary(trainer, record),
            curves=_curves(read_records(self._workdir.metrics), trainer.config.train.metric_names),
            samples=list(_sample_histories(read_records(self._workdir.samples))),
        )
        writing.write_bytes(self._workdir.report, page)


def _describe_stages(record: StageRecord | None) -> list[tuple[str, ...]]:
    if record is None:
        return []
    rows = [(title, f"{stage.seconds / 60:.1f}", stage.summary) for title, stage in record.stages.items()]
    return [("Before this run", "Minutes", "Result"), *rows]


def _describe_data(dataset: Dataset) -> dict[str, Any]:
    """Returns the page's warnings, its tables of counts, and its histograms of lengths."""
    counts = [("", "Read", "Kept", "Dropped")]
    dropped = [("Dropped from", "Pairs", "With", "First at")]
    histograms = []
    for title, tally, sequences in (
        ("Training", dataset.record["train"], dataset.train),
        ("Validation", dataset.record["dev"], dataset.dev),
    ):
        counts.append((title, f"{tally['read']:,}", f"{tally['kept']:,}", f"{sum(tally['dropped'].values()):,}"))
        for reason, count in tally["dropped"].items():
            dropped.append((title, f"{count:,}", REASONS.get(reason, reason), tally["first_dropped"][reason]))
        lengths = {side: sequences[side].lengths for side in SIDES if side in sequences}
        histograms.append(charts.histogram(f"{title} lengths", "tokens, up to", lengths))
    return {"warnings": dataset.record["warnings"], "counts": counts, "dropped": dropped, "lengths": histograms}


def _summary(trainer: Trainer, record: Record) -> list[str]:
    config, progress = trainer.config, trainer.progress
    data, model = config.data, config.model
    subject = f"{data.source_lang} to {data.target_lang}" if data.source_lang and data.target_lang else data.task
    name = "the parent (step 0)" if progress.parent_is_best else f"that of step {progress.best_step:,}"
    best = f"The best model is {name}, with validation {format_scores(progress.best_scores)}."
    if progress.parent_scores and not progress.parent_is_best:
        best += f" The parent (step 0) has {format_scores(progress.parent_scores)}."
    return [
        f"Step {trainer.step:,} of {trainer.control.total_steps:,}, epoch {record['epoch']:.1f}. {best}",
        f"{', '.join(data.directions) or subject}: {config.init.model or model.name}, with {model.describe()}.",
    ]


def _curves(records: Sequence[Mapping[str, Any]], metric_names: Sequence[str]) -> list[charts.Chart | None]:
    def chart(title: str, keys_by_label: Mapping[str, str], from_zero: bool = True) -> charts.Chart | None:
        series = {
            label: [(record["step"], record[key]) for record in records if record.get(key) is not None]
            for label, key in keys_by_label.items()
        }
        return charts.lines(title, "step", series, from_zero)

    curves = [chart("Loss", {"training": "train/loss", "validation": "dev/loss"}, from_zero=False)]
    for name in metric_names:
        keys = [key for key in records[-1] if key.startswith("dev/") and key.endswith(f"/{name}")]
        by_direction = {key.removesuffix(name).removeprefix("dev/").rstrip("/") or "all": key for key in keys}
        curves.append(chart(f"Validation {METRICS[name].title}", by_direction))
    return [*curves, chart("Throughput, in target tokens a second", {"": "train/target_tokens_per_s"})]


def _sample_histories(records: Sequence[Mapping[str, Any]]) -> Iterator[list[tuple[str, str]]]:
    """Yields the labelled rows of each sample: its source, its reference, and evenly spaced versions of its output."""
    histories: dict[tuple[str, str], list[tuple[str, str]]] = collections.defaultdict(list)
    for record in records:
        for source, reference, hypothesis in record["samples"]:
            history = histories[source, reference]
            if not history or history[-1][1] != hypothesis:
                history.append((f"Step {record['step']:,}" if record["step"] else "Parent", hypothesis))
    for (source, reference), history in histories.items():
        shown = {round(index * (len(history) - 1) / (_VERSIONS_SHOWN - 1)) for index in range(_VERSIONS_SHOWN)}
        yield [("Source", source), ("Reference", reference), *(history[index] for index in sorted(shown))]
