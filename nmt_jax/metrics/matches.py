"""Scores of outputs that are either right or wrong."""

from collections.abc import Sequence


def accuracy(hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """The percentage of lines that are one of their references, but for white space. Blank lines do not count."""
    lines = zip(map(str.split, hypotheses), ([text.split() for text in own] for own in references), strict=True)
    right = [bool(words) and words in wanted for words, wanted in lines if words or any(wanted)]
    return 100 * sum(right) / len(right)
