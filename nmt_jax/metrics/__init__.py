"""Metrics, one module a family, and the registry in which `train.metrics` names them."""

import math
from collections.abc import Iterable, Mapping, Sequence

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
    "register",
]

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
    "bleu_ci", "bleu_p", "chrf_ci", "chrf_p", "chrf_signature", "config", "direction", "loss", "sentences",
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
        metrics = (self._overrides.get(name) or METRICS[name] for name in names)
        return {metric.name: self._score(metric, hypotheses) for metric in metrics if isinstance(metric, Metric)}

    def _score(self, metric: Metric, hypotheses: Sequence[str]) -> float:
        value = metric.compute(self.eval_set.normal_form(hypotheses), self.eval_set)
        try:
            score = math.nan if isinstance(value, str) else float(value)
        except (TypeError, ValueError):
            score = math.nan
        if not math.isfinite(score):  # It could be neither ranked nor written as JSON.
            raise UserError(f"The metric {metric.name} returned {value!r:.80}. Return one finite number.")
        return score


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
