"""Metrics, one module a family, and the registry in which `train.metrics` names them."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from nmt_jax.errors import UserError
from nmt_jax.metrics import likelihood, matches, rouge
from nmt_jax.metrics.base import EvalSet, Likelihood, LikelihoodMetric, Metric
from nmt_jax.metrics.command import COMMAND, command_metric
from nmt_jax.registry import Registry

__all__ = [
    "COMMAND",
    "METRICS",
    "EvalSet",
    "Likelihood",
    "LikelihoodMetric",
    "Metric",
    "MetricSet",
    "format_scores",
    "mean_score",
    "register",
]

Value = float | list[float]  # The score of a set, or of each of its sentences.
_BUILT_IN: tuple[Metric | LikelihoodMetric, ...] = (
    Metric("bleu", lambda hypotheses, eval_set: eval_set.sacrebleu.bleu(hypotheses), title="BLEU"),
    Metric("chrf", lambda hypotheses, eval_set: eval_set.sacrebleu.chrf(hypotheses), title="chrF"),
    Metric("ter", lambda hypotheses, eval_set: eval_set.sacrebleu.ter(hypotheses), title="TER", lower_is_better=True),
    *rouge.METRICS,
    *matches.METRICS,
    *likelihood.METRICS,
    command_metric(""),
)
# The other keys of the records that hold scores: the rows of `evaluate`, and a run's metrics.
_RESERVED_NAMES = frozenset({
    "bleu_ci", "bleu_p", "chrf_ci", "chrf_p", "chrf_signature", "config", "direction", "loss", "seeds", "sentences",
    "signature", "step", "system", "test", "training_overlap", "training_overlap_exact",
})  # fmt: skip

METRICS: Registry[Metric | LikelihoodMetric] = Registry("metric")
for _metric in _BUILT_IN:
    METRICS.add(_metric.name, _metric, built_in=True)


def register(metric: Metric) -> Metric:
    """Makes a user's metric known by its name, and returns it."""
    if not callable(metric.compute):
        raise UserError(f"The metric {metric.name} needs a function of the hypotheses and the EvalSet. Give one.")
    if isinstance(metric.name, str) and metric.name != metric.name.lower():  # `train.metrics` ignores case.
        raise UserError(f"The metric {metric.name} needs a name in lower case. Put the capitals in its title.")
    if metric.name in _RESERVED_NAMES:
        raise UserError(f"Records of scores use {metric.name} for something else. Give the metric another name.")
    METRICS.add(metric.name, metric)
    return metric


class MetricSet:
    """Computes metrics of hypotheses on one `EvalSet`. `overrides` replace the registered metrics of the same names."""

    def __init__(self, eval_set: EvalSet, overrides: Iterable[Metric] = ()) -> None:
        self.eval_set = eval_set
        self._overrides = {metric.name: metric for metric in overrides}

    def scores(self, hypotheses: Sequence[str], names: Iterable[str]) -> dict[str, float]:
        """Returns the score by each of `names`, but for those that are a `LikelihoodMetric`."""
        return {name: mean_score(value) for name, value in self.values(hypotheses, names).items()}

    def values(self, hypotheses: Sequence[str], names: Iterable[str]) -> dict[str, Value]:
        """As `scores`, but a metric that scores each sentence gives the list of those scores."""
        metrics = (self._overrides.get(name) or METRICS[name] for name in names)
        return {metric.name: self._value(metric, hypotheses) for metric in metrics if isinstance(metric, Metric)}

    def _value(self, metric: Metric, hypotheses: Sequence[str]) -> Value:
        value = metric.compute(self.eval_set.normal_form(hypotheses), self.eval_set)
        try:
            numbers = np.asarray(math.nan if isinstance(value, str) else value, float)
        except (TypeError, ValueError):
            numbers = np.asarray(math.nan)
        # Any other could be neither ranked nor written as JSON.
        if numbers.shape not in ((), (len(hypotheses),)) or not np.isfinite(numbers).all():
            raise UserError(
                f"The metric {metric.name} returned {value!r:.80}. Return one finite number, or one for each sentence."
            )
        return numbers.tolist()


def mean_score(value: Value) -> float:
    return statistics.fmean(value) if isinstance(value, list) else value


def format_scores(values: Mapping[str, float], prefix: str = "") -> str:
    """Formats the scores among `values` whose keys start with `prefix`: "BLEU 31.2 (en-de 30.0, en-fr 32.4)"."""
    formatted = []
    for metric in METRICS.values():
        if prefix + metric.name not in values:
            continue
        text = f"{metric.title} {values[prefix + metric.name]:{metric.number_format}}"
        by_direction = [
            f"{direction} {score:{metric.number_format}}"
            for key, score in values.items()
            if key.endswith(f"/{metric.name}") and (direction := key[len(prefix) : -len(metric.name) - 1])
        ]
        formatted.append(f"{text} ({', '.join(by_direction)})" if by_direction else text)
    return ", ".join(formatted)
