"""Minimum Bayes risk decoding: of some samples, it takes the one that agrees best with all (Eikema and Aziz, 2020)."""

import collections
from collections.abc import Sequence

import numpy as np

_ORDER, _BETA = 6, 2  # Of chrF.


def consensus(samples: Sequence[str]) -> int:
    """Returns the index of the sample with the highest mean chrF against all of them. In a tie, the first wins."""
    counts = collections.Counter(samples)
    utilities = pairwise_chrf(list(counts)) @ np.array(list(counts.values()))
    return samples.index(list(counts)[int(utilities.argmax())])


def pairwise_chrf(texts: Sequence[str]) -> np.ndarray:
    """Returns sacreBLEU's chrF, from 0 to 1, of each text as a hypothesis (rows) against each as a reference."""
    texts = ["".join(text.split()) for text in texts]
    precision, recall, orders = np.zeros((3, len(texts), len(texts)))
    for order in range(1, _ORDER + 1):
        occurrences = _occurrences(texts, order)
        matches, totals = occurrences @ occurrences.T, occurrences.sum(1)
        precision += matches / np.maximum(totals, 1)[:, None]
        recall += matches / np.maximum(totals, 1)
        orders += np.outer(totals > 0, totals > 0)
    precision, recall = (total / np.maximum(orders, 1) for total in (precision, recall))
    return (1 + _BETA**2) * precision * recall / np.maximum(_BETA**2 * precision + recall, 1e-12)


def _occurrences(texts: Sequence[str], order: int) -> np.ndarray:
    """Gives each n-gram's first, second and later occurrence a column, so that a product counts clipped matches."""
    columns: dict[tuple[str, int], int] = {}
    by_text = []
    for text in texts:
        counts = collections.Counter(text[start : start + order] for start in range(len(text) - order + 1))
        by_text.append(
            [columns.setdefault((ngram, n), len(columns)) for ngram, count in counts.items() for n in range(count)]
        )
    table = np.zeros((len(texts), len(columns)), np.float32)
    for row, present in enumerate(by_text):
        table[row, present] = 1
    return table
