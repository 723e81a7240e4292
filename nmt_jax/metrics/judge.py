"""The metrics that compare outputs with references, by name."""

import functools
from collections.abc import Callable, Sequence

from nmt_jax.metrics import matches, rouge
from nmt_jax.metrics.overlap import Overlap


class Judge:
    """`references[i]` holds the references of sentence i. Every score is a percentage."""

    def __init__(self, references: Sequence[Sequence[str]], language: str = "", task: str = "translation") -> None:
        self._references, self._language, first = references, language, [own[0] for own in references]
        self._metrics: dict[str, Callable[[Sequence[str]], float]] = {
            "bleu": lambda found: self.overlap.bleu(found),
            "chrf": lambda found: self.overlap.chrf(found),
            "ter": lambda found: self.overlap.ter(found),
            "rouge2": functools.partial(self._rouge, rouge.bigram_f1),
            "rougel": functools.partial(self._rouge, rouge.subsequence_f1),
            "accuracy": lambda found: matches.accuracy(found, references),
            "f1": lambda found: matches.macro_f1([" ".join(label.split()) for label in found], first),
        }
        if task == "tagging":
            self._metrics["accuracy"] = lambda found: matches.tag_accuracy(found, first)
            self._metrics["f1"] = lambda found: matches.tag_f1(found, first)

    @functools.cached_property
    def overlap(self) -> Overlap:
        return Overlap(self._references, self._language)

    def scores(self, hypotheses: Sequence[str], names: Sequence[str]) -> dict[str, float]:
        return {name: self._metrics[name](hypotheses) for name in names}

    def _rouge(self, f1: Callable[..., float], found: Sequence[str]) -> float:
        words = self.overlap.words
        return rouge.rouge(f1, list(map(words, found)), [list(map(words, own)) for own in self._references])
