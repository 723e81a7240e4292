"""What a metric is, and what it is computed from."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nmt_jax.metrics.sacrebleu_scores import SacreBleuScores
from nmt_jax.metrics.unicode_forms import NormalForm


class EvalSet:
    """A validation or test set, as a metric sees it.

    `references[i]` is the list of the references of sentence i, and `sources[i]` is its source. `language` is the tag
    of the target language, or "". References and hypotheses reach a metric in the same Unicode normal form.
    """

    def __init__(self, references: Sequence[Sequence[str]], language: str = "", sources: Sequence[str] = ()) -> None:
        self.normal_form = NormalForm(references)
        self.references = self.normal_form.references
        self.language = language
        self.sources = list(sources)

    @property
    def first_references(self) -> list[str]:
        return [references[0] for references in self.references]

    @functools.cached_property
    def sacrebleu(self) -> SacreBleuScores:
        """The sacreBLEU scorers, which tokenise the references only once."""
        return SacreBleuScores(self.references, self.language)


@dataclasses.dataclass(frozen=True)
class Metric:
    """A score of a model's outputs, for `train.metrics` and `evaluate`.

    `compute(hypotheses, eval_set)` returns one number for the whole set, given one hypothesis for each sentence.
    Or it returns a number for each sentence, whose mean is then the score, and gets a test of significance.
    `title` heads its column in tables and logs, and `number_format` is the format specification of its values.
    """

    name: str
    compute: Callable[[Sequence[str], EvalSet], float | Sequence[float]]
    _: dataclasses.KW_ONLY
    title: str = ""
    lower_is_better: bool = False
    number_format: str = ".1f"

    def __post_init__(self) -> None:
        if not self.title:
            object.__setattr__(self, "title", self.name)


class Likelihood(NamedTuple):
    """Totals over the reference targets of a set, under teacher forcing."""

    loss: float  # Cross-entropy in nats, with no label smoothing.
    tokens: int  # EOS counts as a token.
    lines: Sequence[str]  # The targets' text.
    top1_hits: int = 0  # Tokens that the model ranks first.
    top5_hits: int = 0


@dataclasses.dataclass(frozen=True)
class LikelihoodMetric:
    """A score of the probabilities that a model gives the references. It needs no search."""

    name: str
    compute: Callable[[Likelihood], float]
    _: dataclasses.KW_ONLY
    title: str
    lower_is_better: bool = False
    number_format: str = ".1f"
    needs_hits: bool = False  # Counting hits takes all the logits, which the loss alone does not.
