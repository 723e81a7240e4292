"""The scores of one system on a test set, and of several side by side: how sure they are, and where they differ."""

import dataclasses
import itertools
import json
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import regex

from nmt_jax.config.keys import Settings
from nmt_jax.evaluation.evaluator import Evaluator
from nmt_jax.evaluation.robustness import RobustnessRow
from nmt_jax.evaluation.seeds import group_by_seed
from nmt_jax.metrics import METRICS, bootstrap
from nmt_jax.metrics.sacrebleu_scores import RESAMPLES, SacreBleuScores
from nmt_jax.pages import charts
from nmt_jax.text import scripts

_SENTENCES_SHOWN, _LENGTH_GROUPS = 25, 5
_CHARTED_METRICS = ("bleu", "chrf")
_SIGNIFICANCE_LEVEL = 0.05
_WORD = regex.compile(rf"([{scripts.UNSPACED}]|\w+)")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SystemScores:
    """The scores of one system on one test set. A system is a model at one step, an ensemble, or given hypotheses."""

    name: str
    test: str  # The CORPUS.
    scores: Mapping[str, float]  # By the metric's name.
    sentences: int
    signatures: Mapping[str, str]  # sacreBLEU's, by the metric's name.
    hypotheses: Sequence[str] = dataclasses.field(repr=False)  # One for each line. A language model has none.
    # By the name of each metric that scores sentences. Their mean is in `scores`.
    sentence_scores: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict, repr=False)
    step: int | None = None  # None unless the system is a model.
    direction: str = ""  # Such as `en-de`, for a multilingual model.
    training_overlap: float = 0.0  # The percentage of the sentences that the model was trained on, with near-copies.
    training_overlap_exact: float = 0.0
    settings: Settings = dataclasses.field(default_factory=dict, repr=False)  # Of a model that is being compared.
    robustness: Sequence[RobustnessRow] = dataclasses.field(default=(), repr=False)  # If it was asked for.

    def to_json(self) -> dict[str, Any]:
        """Returns the record that `nmt-jax evaluate` prints as JSON."""
        record: dict[str, Any] = dict(self.scores)
        if self.signatures:
            record |= {"signature": self.signatures["bleu"], "chrf_signature": self.signatures["chrf"]}
        record |= {"sentences": self.sentences, "step": self.step}
        if self.step is not None:
            record["test"] = self.test
        if self.training_overlap:
            record |= {"training_overlap": self.training_overlap, "training_overlap_exact": self.training_overlap_exact}
        if self.direction:
            record["direction"] = self.direction
        if self.robustness:
            record["robustness"] = {row.name: row.to_json() for row in self.robustness}
        return record


class Comparison:
    """Several systems on one test set, of which the first is the baseline.

    For BLEU, chrF and each metric that scores sentences, `significance[i]` has the `bleu_ci` of system i, which is half
    of its 95% confidence interval, and its `bleu_p`, which is the p-value against the baseline.
    """

    def __init__(self, evaluator: Evaluator, systems: Sequence[SystemScores]) -> None:
        self.test, self.systems, self._evaluator = systems[0].test, systems, evaluator
        self.significance: list[dict[str, float | None]] = [{} for _ in systems]
        if evaluator.task.is_scored_by_sacrebleu:
            self.significance = evaluator.sacrebleu.paired_bootstrap([system.hypotheses for system in systems])
        for name in systems[0].sentence_scores:
            if all(name in system.sentence_scores for system in systems):
                tested = bootstrap.paired_bootstrap(name, [system.sentence_scores[name] for system in systems])
                self.significance = [old | new for old, new in zip(self.significance, tested, strict=True)]
        self.seed_groups = group_by_seed([system.settings for system in systems], [system.scores for system in systems])
        self.differing_keys = [
            key
            for key in dict.fromkeys(key for system in systems for key in system.settings)
            if len({repr(system.settings[key]) for system in systems if key in system.settings}) > 1
        ]

    def to_json(self) -> list[dict[str, Any]]:
        """Returns a record for each system."""
        records = []
        for system, significance in zip(self.systems, self.significance, strict=True):
            records.append({"system": system.name, **system.to_json(), **significance})
            if system.settings:
                records[-1]["config"] = {key: system.settings.get(key) for key in self.differing_keys}
        for group in self.seed_groups:
            summary: dict[str, Any] = {"systems": [self.systems[index].name for index in group.members]}
            for name in group.scores:
                summary[f"{name}_mean"], summary[f"{name}_deviation"] = group.mean_and_deviation(name)
                summary[f"{name}_p"] = (
                    None if group is self.seed_groups[0] else group.p_value(name, self.seed_groups[0])
                )
            for index in group.members:
                records[index]["seeds"] = summary
        return records

    def table(self) -> list[list[str]]:
        """Returns the cells of a table that has a column for each system."""
        systems = self.systems
        table = [["", *(system.name for system in systems)]]
        for metric in METRICS.values():
            if not all(metric.name in system.scores for system in systems):
                continue
            cells = []
            for system, significance in zip(systems, self.significance, strict=True):
                cell, interval = (
                    f"{system.scores[metric.name]:{metric.number_format}}",
                    significance.get(f"{metric.name}_ci"),
                )
                cells.append(cell if interval is None else f"{cell} ± {interval:{metric.number_format}}")
            table.append([metric.title, *cells])
            p_values = [significance.get(f"{metric.name}_p") for significance in self.significance]
            if p_cells := [_format_p_value(value) for value in p_values if value is not None]:
                table.append(["  p", "baseline", *p_cells])
        if any(overlaps := [system.training_overlap for system in systems]):
            table.append(["trained on", *(f"{overlap:.1f}%" if overlap else "-" for overlap in overlaps)])
        if any(system.step for system in systems):
            table.append(["step", *(str(system.step or "-") for system in systems)])
        for key in self.differing_keys:
            table.append([key, *(_format_setting(system.settings.get(key)) for system in systems)])
        return table

    def seed_table(self) -> list[list[str]]:
        """Returns a table with a column for each config, or no rows unless some runs differ only in their seed."""
        if not (groups := self.seed_groups):
            return []
        table = [
            ["Over seeds", *(self.systems[group.members[0]].name + " …" * bool(group.members[1:]) for group in groups)]
        ]
        table.append(["runs", *(str(len(group.members)) for group in groups)])
        for metric in (metric for metric in METRICS.values() if metric.name in groups[0].scores):
            summaries = (group.mean_and_deviation(metric.name) for group in groups)
            cells = [
                " ± ".join(f"{n:{metric.number_format}}" for n in summary if n is not None) for summary in summaries
            ]
            table.append([metric.title, *cells])
            p_values = [group.p_value(metric.name, groups[0]) for group in groups[1:]]
            if any(value is not None for value in p_values):
                table.append(["  p", "baseline", *("-" if p is None else _format_p_value(p) for p in p_values)])
        return table

    def notes(self) -> list[str]:
        """Returns the lines that go under the tables."""
        of_seeds = (
            ["Over seeds, ± is the standard deviation, and p is from Welch's t-test."] if self.seed_groups else []
        )
        if not (signatures := self.systems[0].signatures):
            return of_seeds
        legend = "± is the 95% confidence interval"
        if len(self.systems) > 1:
            legend += f", and * marks a difference from the baseline that is significant at p < {_SIGNIFICANCE_LEVEL}"
        return [
            f"{legend} (paired bootstrap, {RESAMPLES:,} resamples).",
            *of_seeds,
            *(f"{METRICS[name].title}: {signature}" for name, signature in signatures.items()),
        ]

    def page_section(self) -> dict[str, Any]:
        """Returns what the template `comparison.html` shows of this test set."""
        groups = dict(self._groups_by_length())
        bar_charts = []
        for metric in _CHARTED_METRICS:
            scores = {
                system.name: [self._score_of_group(system, indices, metric) for indices in groups.values()]
                for system in self.systems
            }
            bar_charts.append(charts.bars(METRICS[metric].title, "source length in characters", list(groups), scores))
        return {
            "name": self.test,
            "systems": [system.name for system in self.systems],
            "table": self.table(),
            "seed_table": self.seed_table(),
            "notes": self.notes(),
            "charts": bar_charts,
            "by_length": [("Characters", "Sentences"), *((label, len(indices)) for label, indices in groups.items())],
            "sentences": list(self._most_different_sentences()),
        }

    def _groups_by_length(self) -> Iterator[tuple[str, list[int]]]:
        """Yields the range of source lengths and the examples' indices, for groups of about the same size."""
        lengths = np.array([len(example.source) for example in self._evaluator.examples])
        ends = np.unique(np.quantile(lengths, np.arange(1, _LENGTH_GROUPS + 1) / _LENGTH_GROUPS, method="lower"))
        for start, end in itertools.pairwise([lengths.min() - 1, *ends]):
            yield f"{start + 1}–{end}", np.flatnonzero((lengths > start) & (lengths <= end)).tolist()

    def _score_of_group(self, system: SystemScores, indices: Sequence[int], metric: str) -> float:
        references = [self._evaluator.references[index] for index in indices]
        scorer = SacreBleuScores(references, tokeniser=self._evaluator.sacrebleu.tokeniser)
        return getattr(scorer, metric)([system.hypotheses[index] for index in indices])

    def _most_different_sentences(self) -> Iterator[dict[str, Any]]:
        """Yields the sentences whose chrF differs most among the systems, or a single system's worst."""
        examples = self._evaluator.examples
        scores = np.array([self._evaluator.sacrebleu.sentence_chrf(system.hypotheses) for system in self.systems])
        interest = np.ptp(scores, axis=0) if len(scores) > 1 else 100 - scores[0]
        interest = np.where([bool(example.drop_reason) for example in examples], 0, interest)
        for index in np.argsort(-interest, kind="stable")[:_SENTENCES_SHOWN]:
            if interest[index] <= 0:
                break
            example = examples[index]
            marked = [_mark_unmatched_words(system.hypotheses[index], example.references) for system in self.systems]
            outputs = list(zip(scores[:, index], marked, strict=True))
            yield {"line": example.line, "source": example.source, "reference": example.target, "outputs": outputs}


def _mark_unmatched_words(text: str, references: Sequence[str]) -> list[tuple[str, bool]]:
    """Returns the parts of `text`, each with whether it is a word that no reference has."""
    known = set(_WORD.findall(unicodedata.normalize("NFC", " ".join(references)).casefold()))
    parts = _WORD.split(unicodedata.normalize("NFC", text))  # Every second part is a word.
    return [(part, index % 2 == 1 and part.casefold() not in known) for index, part in enumerate(parts)]


def _format_p_value(value: float) -> str:
    return f"{value:.3f} *" if value < _SIGNIFICANCE_LEVEL else f"{value:.3f}"


def _format_setting(value: Any) -> str:
    if isinstance(value, tuple):
        return " ".join(map(str, value)) or "-"
    if value is None or isinstance(value, str):
        return value or "-"
    return json.dumps(value)
