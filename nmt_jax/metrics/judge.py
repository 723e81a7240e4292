"""Any of the metrics, by name."""

from collections.abc import Callable, Sequence

from nmt_jax.metrics import matches
from nmt_jax.metrics.overlap import Overlap


class Judge:
    """`references[i]` holds the references of sentence i. Every score is from 0 to 100, and higher is better."""

    def __init__(self, references: Sequence[Sequence[str]], language: str = "") -> None:
        self.overlap = Overlap(references, language)
        self._metrics: dict[str, Callable[[Sequence[str]], float]] = {
            "bleu": self.overlap.bleu,
            "chrf": self.overlap.chrf,
            "accuracy": lambda hypotheses: matches.accuracy(hypotheses, references),
        }

    def scores(self, hypotheses: Sequence[str], names: Sequence[str]) -> dict[str, float]:
        return {name: self._metrics[name](hypotheses) for name in names}
