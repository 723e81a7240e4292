"""A run's report.html."""

import collections
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from nmt_jax import pages
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.schema import METRICS, Config
from nmt_jax.corpora.tally import REASONS
from nmt_jax.data.dataset import Dataset
from nmt_jax.io import writing
from nmt_jax.metrics import format_scores
from nmt_jax.pages import charts
from nmt_jax.records import SIDES
from nmt_jax.training.progress import Progress

_VERSIONS = 6  # Of each sample.
Sample = Sequence[str]  # A source, its reference and its translation.


class Page:
    """It is made of metrics.jsonl and samples.jsonl, so a run that goes on shows all of its steps."""

    def __init__(
        self, name: str, config: Config, dataset: Dataset, progress: Progress, samples: Callable[[], Sequence[Sample]]
    ) -> None:
        self._config, self._progress, self._samples, record = config, progress, samples, dataset.record
        tallies = {"Training": record["train"], "Validation": record["dev"]}
        self._fixed = {
            "title": name,
            "warnings": record["warnings"],
            "counts": [("", "Read", "Kept", "Dropped"), *(_counts(title, own) for title, own in tallies.items())],
            "dropped": [("Dropped from", "Pairs", "With", "First at"), *_dropped(tallies)],
            "lengths": [
                charts.histogram(
                    f"{title} lengths", "tokens, up to", {side: own[side].lengths for side in SIDES if side in own}
                )
                for title, own in (("Training", dataset.train), ("Validation", dataset.dev))
            ],
        }

    def write(self, workdir: Workdir, step: int, steps: int) -> None:
        with workdir.samples.open("ab") as stream:
            stream.write(json.dumps({"step": step, "samples": self._samples()}).encode() + b"\n")
        records, samples = (
            [json.loads(line) for line in own.read_bytes().splitlines()] for own in (workdir.metrics, workdir.samples)
        )

        def curve(title: str, keys: Mapping[str, str], from_zero: bool = True) -> charts.Chart | None:
            series = {
                name: [(own["step"], own[key]) for own in records if own.get(key) is not None]
                for name, key in keys.items()
            }
            return charts.lines(title, "step", series, from_zero)

        def parts(metric: str) -> dict[str, str]:
            return {key[4 : -len(metric) - 1] or "all": key for key in records[-1] if key.endswith(f"/{metric}")}

        curves = [curve("Loss", {"training": "train/loss", "validation": "dev/loss"}, from_zero=False)]
        curves += [curve(f"Validation {METRICS[name]}", parts(name)) for name in self._config.train.metric_names]
        curves.append(curve("Throughput, in target tokens a second", {"": "train/target_tokens_per_s"}))
        values = {"summary": self._summary(records[-1], steps), "curves": curves, "samples": list(_versions(samples))}
        writing.write_bytes(workdir.report, pages.render("run", **self._fixed, **values))

    def _summary(self, last: Mapping[str, Any], steps: int) -> list[str]:
        model, data, progress = self._config.model, self._config.data, self._progress
        scores = format_scores(progress.best_scores)
        task = f"{data.source_lang} to {data.target_lang}" if data.source_lang and data.target_lang else data.task
        return [
            f"Step {last['step']:,} of {steps:,}, epoch {last['epoch']:.1f}. "
            f"The best model is that of step {progress.best_step:,}, with validation {scores}.",
            f"{', '.join(data.directions) or task}: {self._config.init.model or model.name}, "
            f"with {model.encoder_layers}+{model.decoder_layers} layers of width {model.width}.",
        ]


def _counts(title: str, tally: Mapping[str, Any]) -> tuple[str, ...]:
    return title, *(f"{count:,}" for count in (tally["read"], tally["kept"], sum(tally["dropped"].values())))


def _dropped(tallies: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    for title, tally in tallies.items():
        for reason, count in tally["dropped"].items():
            yield title, f"{count:,}", REASONS.get(reason, reason), tally["first_dropped"][reason]


def _versions(records: Sequence[Mapping[str, Any]]) -> Iterator[list[tuple[str, str]]]:
    history: dict[tuple[str, str], list[tuple[str, str]]] = collections.defaultdict(list)
    for record in records:
        for source, reference, text in record["samples"]:
            own = history[source, reference]
            own += [(f"Step {record['step']:,}", text)] * (not own or own[-1][1] != text)
    for (source, reference), own in history.items():
        chosen = sorted({round(at * (len(own) - 1) / (_VERSIONS - 1)) for at in range(_VERSIONS)})
        yield [("Source", source), ("Reference", reference), *(own[at] for at in chosen)]
