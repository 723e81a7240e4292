"""Several systems on one test set: their scores, how sure those are, and where they differ."""

import dataclasses
import itertools
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nmt_jax.config.schema import METRICS, Settings
from nmt_jax.evaluation.evaluator import Evaluator
from nmt_jax.metrics.sacrebleu_scores import RESAMPLES, SacreBleuScores
from nmt_jax.pages import charts

_SHOWN, _LENGTHS = 25, 5
_TESTED = ("bleu", "chrf")
_LEVEL = 0.05
_WORD = re.compile(r"([\u0e00-\u0eff\u3040-\u9fff]|\w+)")


@dataclasses.dataclass(frozen=True)
class System:
    name: str
    test: str
    outputs: Sequence[str]  # For each line of the test set.
    row: dict[str, Any]  # What `evaluate --json` prints.
    settings: Settings = dataclasses.field(default_factory=dict)


class Comparison:
    """The first system is the baseline."""

    def __init__(self, evaluation: Evaluator, systems: Sequence[System]) -> None:
        self._evaluation, self._systems = evaluation, systems
        keys = dict.fromkeys(key for system in systems for key in system.settings)
        self._differing = [
            key for key in keys if len({repr(own.settings[key]) for own in systems if key in own.settings}) > 1
        ]
        tested = (
            evaluation.overlap.tested([own.outputs for own in systems])
            if evaluation.translates
            else itertools.repeat({})
        )
        self.rows: list[dict[str, Any]] = [
            {"system": system.name, **system.row, **own}
            | ({"config": {key: system.settings.get(key) for key in self._differing}} if system.settings else {})
            for system, own in zip(systems, tested, strict=False)
        ]

    def table(self) -> list[list[str]]:
        """A column for each system."""
        table = [["", *(row["system"] for row in self.rows)]]
        for name, title in METRICS.items():
            if all(name in row for row in self.rows):
                table.append([title, *(_score(row, name) for row in self.rows)])
            if f"{name}_p" in self.rows[-1] and self.rows[1:]:
                table.append(["  p", "baseline", *(_p_value(row[f"{name}_p"]) for row in self.rows[1:])])
        if any("training_overlap" in row for row in self.rows):
            shares = (row.get("training_overlap") for row in self.rows)
            table.append(["trained on", *(f"{share:.1f}%" if share else "-" for share in shares)])
        if any(row["step"] for row in self.rows):
            table.append(["step", *(str(row["step"] or "-") for row in self.rows)])
        for key in self._differing:
            table.append([key, *(_setting(system.settings.get(key)) for system in self._systems)])
        return table

    def notes(self) -> list[str]:
        if not self._evaluation.translates:
            return []
        first = self.rows[0]
        tested = f", and * marks a difference from the baseline that is significant at p < {_LEVEL}" * bool(
            self.rows[1:]
        )
        return [
            f"± is the 95% confidence interval{tested} (paired bootstrap, {RESAMPLES:,} resamples).",
            f"BLEU: {first['signature']}",
            f"chrF: {first['chrf_signature']}",
        ]

    def page(self) -> dict[str, Any]:
        """What the template shows of this test set."""
        names, groups = [system.name for system in self._systems], dict(self._by_length())
        scores = {
            metric: {own.name: [self._part(own, places, metric) for places in groups.values()] for own in self._systems}
            for metric in _TESTED
        }
        unit = "source length in characters"
        return {
            "name": self._systems[0].test,
            "systems": names,
            "table": self.table(),
            "notes": self.notes(),
            "charts": [charts.bars(METRICS[metric], unit, list(groups), own) for metric, own in scores.items()],
            "by_length": [("Characters", "Sentences"), *((label, len(places)) for label, places in groups.items())],
            "sentences": list(self._most_different()),
        }

    def _by_length(self) -> Iterator[tuple[str, list[int]]]:
        """Groups of about the same size."""
        lengths = np.array([len(example.source) for example in self._evaluation.examples])
        ends = np.unique(np.quantile(lengths, np.arange(1, _LENGTHS + 1) / _LENGTHS, method="lower"))
        for start, end in itertools.pairwise([lengths.min() - 1, *ends]):
            yield f"{start + 1}–{end}", np.flatnonzero((lengths > start) & (lengths <= end)).tolist()

    def _part(self, system: System, places: Sequence[int], metric: str) -> float:
        overlap = SacreBleuScores(
            [self._evaluation.references[at] for at in places], tokeniser=self._evaluation.overlap.tokeniser
        )
        return getattr(overlap, metric)([system.outputs[at] for at in places])

    def _most_different(self) -> Iterator[dict[str, Any]]:
        scores = np.array([self._evaluation.overlap.chrf_of_each(own.outputs) for own in self._systems])
        has_text = np.array([not example.drop_reason for example in self._evaluation.examples])
        weights = has_text * (np.ptp(scores, axis=0) if len(scores) > 1 else 100 - scores[0])
        for at in (at for at in np.argsort(-weights, kind="stable")[:_SHOWN] if weights[at] > 0):
            example = self._evaluation.examples[at]
            marked = [_marked(own.outputs[at], example.references) for own in self._systems]
            outputs = list(zip(scores[:, at], marked, strict=True))
            yield {"line": example.line, "source": example.source, "reference": example.target, "outputs": outputs}


def _marked(text: str, references: Sequence[str]) -> list[tuple[str, bool]]:
    """The parts of `text`, each with whether it is a word that no reference has."""
    known = set(_WORD.findall(unicodedata.normalize("NFC", " ".join(references)).casefold()))
    parts = _WORD.split(unicodedata.normalize("NFC", text))  # Every second part is a word.
    return [(part, index % 2 == 1 and part.casefold() not in known) for index, part in enumerate(parts)]


def _score(row: Mapping[str, Any], name: str) -> str:
    return f"{row[name]:.1f}" + (f" ± {row[f'{name}_ci']:.1f}" if f"{name}_ci" in row else "")


def _p_value(value: float) -> str:
    return f"{value:.3f}{' *' * (value < _LEVEL)}"


def _setting(value: Any) -> str:
    if isinstance(value, tuple):
        return " ".join(map(str, value)) or "-"
    return "-" if value in (None, "") else value if isinstance(value, str) else json.dumps(value)
