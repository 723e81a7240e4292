"""ROUGE (Lin, 2004): the mean over sentences of an F1, by the reference that suits each best."""

import collections
import itertools
import statistics
from collections.abc import Callable, Sequence

Words = Sequence[str]


def bigram_f1(found: Words, wanted: Words) -> float:
    ours, theirs = (collections.Counter(itertools.pairwise(words)) for words in (found, wanted))
    return 2 * (ours & theirs).total() / max(1, ours.total() + theirs.total())


def subsequence_f1(found: Words, wanted: Words) -> float:
    """Of the longest common subsequence."""
    above = [0] * (len(wanted) + 1)
    for word in found:
        row = [0]
        for at, other in enumerate(wanted):
            row.append(above[at] + 1 if word == other else max(row[-1], above[at + 1]))
        above = row
    return 2 * above[-1] / max(1, len(found) + len(wanted))


def rouge(f1: Callable[[Words, Words], float], found: Sequence[Words], references: Sequence[Sequence[Words]]) -> float:
    """Lines that are blank in both do not count."""
    lines = ((words, own) for words, own in zip(found, references, strict=True) if words or any(own))
    return 100 * statistics.fmean(max(f1(words, wanted) for wanted in own) for words, own in lines)
