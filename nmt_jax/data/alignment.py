"""Word alignment without a model of translation: IBM Model 2 with a diagonal prior (Dyer and others, 2013).

A cell is one source word and one target word of a sentence pair. Both directions are trained on the same cells.
"""

from typing import NamedTuple

import numpy as np

from nmt_jax.data.tokens import Sequences, positions_within

UNALIGNED = -1
_EM_ITERATIONS = 5
_DIAGONAL_TENSION = 3.0
_NULL_PROBABILITY = 0.08
_MIN_POSTERIOR = 0.5
# Added to the count of each word. Without it, a rare word is taken to translate all that surrounds it (Moore, 2004).
_SMOOTHING = 1.0


class Alignments(NamedTuple):
    """For each word of one side, end to end, the position in its pair of the word that it translates."""

    of_source: np.ndarray
    of_target: np.ndarray


def align(sources: Sequences, targets: Sequences) -> Alignments:
    """Aligns pairs of word ids, which lie end to end in one shard. No sequence may be empty.

    Memory grows with the number of cells, by about 70 bytes each.
    """
    source_ids, target_ids = (side.shards[0].astype(np.int64) for side in (sources, targets))
    widths = np.repeat(sources.lengths, targets.lengths)  # The number of cells of each target word.
    target_of = np.repeat(np.arange(len(target_ids)), widths)
    source_of = np.repeat(np.repeat(sources.starts, targets.lengths), widths) + positions_within(widths)

    stride = int(target_ids.max()) + 1
    word_pairs, pair_of = np.unique(source_ids[source_of] * stride + target_ids[target_of], return_inverse=True)
    source_positions, target_positions = positions_within(sources.lengths), positions_within(targets.lengths)
    source_progress = (source_positions + 0.5) / np.repeat(sources.lengths, sources.lengths)
    target_progress = (target_positions + 0.5) / np.repeat(targets.lengths, targets.lengths)
    closeness = np.exp(-_DIAGONAL_TENSION * np.abs(source_progress[source_of] - target_progress[target_of]))

    def best_links(
        ids: np.ndarray, word_of: np.ndarray, given_ids: np.ndarray, given_positions: np.ndarray
    ) -> np.ndarray:
        posterior = link_posteriors(ids, word_of, pair_of, given_ids, closeness)
        links, is_sure = np.full(len(ids), UNALIGNED), posterior > _MIN_POSTERIOR
        links[word_of[is_sure]] = given_positions[is_sure]
        return links

    return Alignments(
        of_source=best_links(source_ids, source_of, word_pairs % stride, target_positions[target_of]),
        of_target=best_links(target_ids, target_of, word_pairs // stride, source_positions[source_of]),
    )


def link_posteriors(
    ids: np.ndarray, word_of: np.ndarray, pair_of: np.ndarray, given_ids: np.ndarray, closeness: np.ndarray
) -> np.ndarray:
    """Trains one direction by EM, and returns the probability that each cell is a link.

    `ids` are the words that the direction generates. `word_of` and `pair_of` have each cell's index among those, and
    among the distinct pairs of words. `given_ids` has the other word of each distinct pair.
    """
    prior = (1 - _NULL_PROBABILITY) * closeness / np.bincount(word_of, closeness)[word_of]
    from_null = _NULL_PROBABILITY * np.bincount(ids)[ids] / len(ids)
    translation = np.ones(len(given_ids))
    for _ in range(_EM_ITERATIONS):
        joint = translation[pair_of] * prior
        posterior = joint / (np.bincount(word_of, joint) + from_null)[word_of]
        counts = np.bincount(pair_of, posterior)
        translation = counts / (np.bincount(given_ids, counts) + _SMOOTHING)[given_ids]
    return posterior
