"""Metrics of the probabilities that a model gives the references: cross-entropy, perplexity and token accuracy."""

import math

from nmt_jax.metrics.base import Likelihood, LikelihoodMetric

_MAX_EXPONENT = 700  # `math.exp` overflows a little above it.


def cross_entropy(likelihood: Likelihood) -> float:
    return likelihood.loss / likelihood.tokens


def perplexity(likelihood: Likelihood) -> float:
    return math.exp(min(cross_entropy(likelihood), _MAX_EXPONENT))


def word_perplexity(likelihood: Likelihood) -> float:
    """Returns the perplexity per word, which does not depend on the vocabulary. The end of a line counts as a word."""
    words = sum(len(line.split()) + 1 for line in likelihood.lines)
    return math.exp(min(likelihood.loss / words, _MAX_EXPONENT))


def token_accuracy(likelihood: Likelihood) -> float:
    return 100 * likelihood.top1_hits / likelihood.tokens


def top5_accuracy(likelihood: Likelihood) -> float:
    return 100 * likelihood.top5_hits / likelihood.tokens


def perplexities(likelihood: Likelihood) -> dict[str, float]:
    """Returns the two scores that `evaluate` gives a language model."""
    return {"perplexity": perplexity(likelihood), "word_perplexity": word_perplexity(likelihood)}


METRICS = (
    LikelihoodMetric("cross_entropy", cross_entropy, title="cross-entropy", lower_is_better=True, number_format=".3f"),
    LikelihoodMetric("perplexity", perplexity, title="perplexity", lower_is_better=True),
    LikelihoodMetric("word_perplexity", word_perplexity, title="word perplexity", lower_is_better=True),
    LikelihoodMetric("token_accuracy", token_accuracy, title="token accuracy", needs_hits=True),
    LikelihoodMetric("top5_accuracy", top5_accuracy, title="top-5 accuracy", needs_hits=True),
)
