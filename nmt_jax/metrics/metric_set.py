"""The metrics that compare outputs with references, by name."""

import functools
from collections.abc import Callable, Sequence

from nmt_jax.metrics import matches, rouge
from nmt_jax.metrics.sacrebleu_scores import SacreBleuScores
from nmt_jax.metrics.unicode_forms import NormalForm


class MetricSet:
    """Scores hypotheses in the Unicode form of the references. Every score is a percentage.

    `references[i]` holds the references of sentence i. Sentences may differ in how many they have.
    """

    def __init__(self, references: Sequence[Sequence[str]], language: str = "", task: str = "translation") -> None:
        self.normal_form = NormalForm(references)
        self._references, self._language = self.normal_form.references, language
        first = [sentence[0] for sentence in self._references]
        self._metrics: dict[str, Callable[[Sequence[str]], float]] = {
            "bleu": lambda hypotheses: self.overlap.bleu(hypotheses),
            "chrf": lambda hypotheses: self.overlap.chrf(hypotheses),
            "ter": lambda hypotheses: self.overlap.ter(hypotheses),
            "rouge2": functools.partial(self._rouge, rouge.bigram_f1),
            "rougel": functools.partial(self._rouge, rouge.subsequence_f1),
            "accuracy": lambda hypotheses: matches.accuracy(hypotheses, self._references),
            "f1": lambda hypotheses: matches.macro_f1([" ".join(label.split()) for label in hypotheses], first),
        }
        if task == "tagging":
            self._metrics["accuracy"] = lambda hypotheses: matches.tag_accuracy(hypotheses, first)
            self._metrics["f1"] = lambda hypotheses: matches.tag_f1(hypotheses, first)

    @functools.cached_property
    def overlap(self) -> SacreBleuScores:
        return SacreBleuScores(self._references, self._language)

    def scores(self, hypotheses: Sequence[str], names: Sequence[str]) -> dict[str, float]:
        normalised = self.normal_form(hypotheses)
        return {name: self._metrics[name](normalised) for name in names}

    def _rouge(self, f1: Callable[..., float], hypotheses: Sequence[str]) -> float:
        words = self.overlap.words
        references = [list(map(words, sentence)) for sentence in self._references]
        return rouge.rouge(f1, list(map(words, hypotheses)), references)
