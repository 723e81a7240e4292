"""ROUGE (Lin, 2004): the mean over sentences of an F1 score against the reference that matches best."""

import collections
import functools
import itertools
import statistics
from collections.abc import Callable, Sequence

from nmt_jax.metrics.base import EvalSet, Metric

Words = Sequence[str]
SentenceF1 = Callable[[Words, Words], float]


def bigram_f1(hypothesis: Words, reference: Words) -> float:
    """Returns ROUGE-2: the F1 of the bigrams that the two share."""
    hypothesis_bigrams = collections.Counter(itertools.pairwise(hypothesis))
    reference_bigrams = collections.Counter(itertools.pairwise(reference))
    shared = (hypothesis_bigrams & reference_bigrams).total()
    return 2 * shared / max(1, hypothesis_bigrams.total() + reference_bigrams.total())


def subsequence_f1(hypothesis: Words, reference: Words) -> float:
    """Returns ROUGE-L: the F1 of the longest common subsequence."""
    previous_row = [0] * (len(reference) + 1)
    for word in hypothesis:
        row = [0]
        for index, reference_word in enumerate(reference):
            row.append(previous_row[index] + 1 if word == reference_word else max(row[-1], previous_row[index + 1]))
        previous_row = row
    return 2 * previous_row[-1] / max(1, len(hypothesis) + len(reference))


def rouge(f1: SentenceF1, hypotheses: Sequence[Words], references: Sequence[Sequence[Words]]) -> float:
    """Returns the mean of `f1` as a percentage. A line whose hypothesis and references are all blank does not count."""
    best_scores = [
        max(f1(hypothesis, reference) for reference in line_references)
        for hypothesis, line_references in zip(hypotheses, references, strict=True)
        if hypothesis or any(line_references)
    ]
    return 100 * statistics.fmean(best_scores)


def _rouge_of_bleu_tokens(f1: SentenceF1, hypotheses: Sequence[str], eval_set: EvalSet) -> float:
    tokenise = eval_set.sacrebleu.words
    references = [list(map(tokenise, line_references)) for line_references in eval_set.references]
    return rouge(f1, list(map(tokenise, hypotheses)), references)


METRICS = (
    Metric("rouge2", functools.partial(_rouge_of_bleu_tokens, bigram_f1), title="ROUGE-2"),
    Metric("rougel", functools.partial(_rouge_of_bleu_tokens, subsequence_f1), title="ROUGE-L"),
)
