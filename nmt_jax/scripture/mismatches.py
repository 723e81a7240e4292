"""Finds the verses whose two sides do not translate each other, as after a wrong versification.

A word alignment, learnt from the rows themselves, gives the log-odds that a target translates a source. A hidden Markov
model then reads the rows in order. Its states say that a row is right, that its translation is a few rows away, or that
it has none. So a run of doubtful rows is found, and one free translation among good ones is not taken for a fault.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nmt_jax.data.noise.detector import Keys
from nmt_jax.data.noise.lexicon import Lexicon
from nmt_jax.data.noise.texts import Texts, Words

FEWEST_ROWS = 200  # From fewer, no alignment can be learnt.
_SHIFTS = (1, -1, 2, -2)
_MOST_LEARNT, _SCORED_AT_ONCE = 10_000, 2_000
_DOUBTFUL_SHARE = 0.5  # Of the median log-odds a word. Other shifts are tried only at and beside rows below it.
_LEAST_USUAL = 0.4  # The median log-odds a word. Unrelated texts reach 0.2, and a free translation 0.8.
_SWITCH_COST = 3.0  # In log-odds, of going from one state to another.


class Mismatch(NamedTuple):
    """A run of rows that do not match."""

    rows: range
    shift: int  # The translation of each source is that many rows later. It is 0 if none was found.


def find_mismatches(sources: Sequence[str], targets: Sequence[str]) -> list[Mismatch] | None:
    """Returns the runs of rows that do not match, or None if the two sides show no sign of matching anywhere."""
    count = len(sources)
    if count < FEWEST_ROWS:
        return []
    folds = Keys.of(sources, targets).folds

    def words(rows: np.ndarray, shift: int = 0) -> tuple[Words, Words]:
        shifted = (rows + shift) % count
        return Texts([sources[row] for row in rows]).words, Texts([targets[row] for row in shifted]).words

    learnt = np.linspace(0, count - 1, min(count, _MOST_LEARNT), dtype=int)
    lexicon = Lexicon(*words(learnt), folds[learnt])

    def log_odds(rows: np.ndarray, shift: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the log-odds of each source with the target `shift` rows later, and their mean number of words."""
        totals, lengths = np.zeros((2, count))
        for part in (rows[start : start + _SCORED_AT_ONCE] for start in range(0, len(rows), _SCORED_AT_ONCE)):
            source, target = lexicon.evidence(*words(part, shift), folds[part])
            totals[part], lengths[part] = (source.total + target.total) / 2, (source.words + target.words) / 2
        return totals, lengths

    own, lengths = log_odds(np.arange(count), 0)
    if (usual := np.median(own / lengths)) < _LEAST_USUAL:
        return None
    doubtful = np.flatnonzero(np.convolve(own < _DOUBTFUL_SHARE * usual * lengths, [1, 1, 1], "same"))
    shifted = [log_odds(doubtful, shift)[0] for shift in _SHIFTS]
    states = _best_states(np.stack([own, np.zeros(count), *shifted], axis=1))
    found, start = [], 0
    for is_wrong, group in itertools.groupby(states, bool):
        run = list(group)
        if is_wrong:
            found.append(Mismatch(range(start, start + len(run)), (0, 0, *_SHIFTS)[np.bincount(run).argmax()]))
        start += len(run)
    return found


def _best_states(scores: np.ndarray) -> list[int]:
    """Returns the Viterbi path through [row, state] scores. It begins and ends in state 0, or pays to."""
    costs = _SWITCH_COST * (1 - np.eye(scores.shape[1]))
    totals, choices = -costs[0], []
    for row in scores:
        reached = totals[:, None] - costs
        choices.append(reached.argmax(0))
        totals = reached.max(0) + row
    path = [int((totals - costs[0]).argmax())]
    for choice in choices[:0:-1]:
        path.append(int(choice[path[-1]]))
    return path[::-1]
