"""Soft alignments of the tokens in a batch, learnt from the training pairs themselves, for guided alignment.

It is IBM Model 2 with a diagonal prior (Dyer and others, 2013). Its two directions are trained to agree (Liang and
others, 2006), and a link is likelier if its neighbours are linked, which stands in for an HMM at a fraction of the
cost. A cell is one source token and one target token of a pair.
"""

import math
from typing import NamedTuple

import numpy as np

from nmt_jax.data.tokens import Sequences
from nmt_jax.records import Stream

_MAX_CELLS, _CHUNK_CELLS = 15_000_000, 100_000  # To learn from, and to align at a time.
_MAX_TOKENS = 256  # Of a side of a pair to learn from.
_EM_ITERATIONS, _ITERATIONS_WITHOUT_NEIGHBOURS = 5, 2
_DIAGONAL_TENSION = 4.0
_NULL_ODDS = 0.1
_MIN_COUNT = 1e-3  # Of the links between two ids in a chunk. Less is not kept.
# Pseudo-counts: of any two tokens, of a token and itself, and of each token's total (Moore, 2004).
_ANY_COUNT, _COPY_COUNT, _SMOOTHING = 1e-4, 0.5, 1.0
# How much a link speaks for another that is so many target and source tokens away, on either side of it.
_NEIGHBOURS = {(1, 1): 1.0, (1, 0): 0.4, (0, 1): 0.4, (1, 2): 0.25, (2, 1): 0.25, (2, 2): 0.25, (1, -1): 0.25}
_WITHOUT_NEIGHBOURS = 0.1  # The weight of a link that none speaks for.


class _Cells(NamedTuple):
    """The cells of packed rows. Dense arrays are [rows, target, source]."""

    is_cell: np.ndarray  # Dense: whether the two tokens are of the same pair.
    closeness: np.ndarray  # Dense: to the diagonal of the pair, or 0 outside it.
    source_ids: np.ndarray  # [rows, 1, source]
    target_ids: np.ndarray  # [rows, target, 1]
    keys: np.ndarray  # A number for each distinct pair of ids, sorted.
    key_of_cell: np.ndarray  # An index of `keys`.

    @classmethod
    def of(cls, source: Stream, target: Stream, vocab_size: int) -> "_Cells":
        source_segments, target_segments = np.asarray(source.segments)[:, None], np.asarray(target.segments)[..., None]
        is_cell = (source_segments == target_segments) & (target_segments > 0)
        distance = np.abs(_progress(source)[:, None] - _progress(target)[..., None])
        closeness = np.exp(-_DIAGONAL_TENSION * distance) * is_cell
        source_ids, target_ids = np.asarray(source.tokens)[:, None], np.asarray(target.tokens)[..., None]
        keys, inverse = np.unique((target_ids * np.int64(vocab_size) + source_ids)[is_cell], return_inverse=True)
        return cls(is_cell, closeness, source_ids, target_ids, keys, inverse.astype(np.int32))


class TokenAligner:
    """Learns which tokens translate which, and then aligns any pairs in that vocabulary.

    `shares_ids` says whether an id is the same token on both sides. Of a large corpus, an even sample is read.
    """

    def __init__(self, sources: Sequences, targets: Sequences, vocab_size: int, *, shares_ids: bool) -> None:
        chunks = _sample_in_chunks(sources, targets)
        self._copy_count = _COPY_COUNT if shares_ids else 0.0
        self._frequencies = [_frequencies([chunk[side] for chunk in chunks], vocab_size) for side in (0, 1)]
        # The sorted keys of the linked pairs of ids, and their counts. A last key is above any that is looked up.
        self._vocab_size, self._keys, self._counts = vocab_size, np.array([vocab_size**2]), np.zeros(1, np.float32)
        self._totals = [np.zeros(vocab_size, np.float32)] * 2  # The sums of counts for each source, and each target.
        all_cells = [_Cells.of(*chunk, vocab_size) for chunk in chunks]
        for iteration in range(_EM_ITERATIONS if chunks else 0):
            found = []
            for cells in all_cells:
                if iteration:
                    links = self._posteriors(cells, with_neighbours=iteration >= _ITERATIONS_WITHOUT_NEIGHBOURS)
                else:
                    links = self._agreement(cells, np.float32(1), np.float32(1), cells.closeness)
                counts = np.bincount(cells.key_of_cell, links[cells.is_cell])
                found.append((cells.keys[counts > _MIN_COUNT], counts[counts > _MIN_COUNT]))
            self._count(*map(np.concatenate, zip(*found, strict=True)))

    def align(self, source: Stream, target: Stream) -> np.ndarray:
        """Returns the [rows, target, source] probability of each link in packed rows. No row affects another."""
        return self._posteriors(_Cells.of(source, target, self._vocab_size), with_neighbours=True)

    def _count(self, keys: np.ndarray, weights: np.ndarray) -> None:
        distinct, inverse = np.unique(keys, return_inverse=True)
        counts, size = np.bincount(inverse, weights), self._vocab_size
        self._keys, self._counts = np.append(distinct, size**2), np.append(counts, 0).astype(np.float32)
        self._totals = [
            np.bincount(ids, counts, size).astype(np.float32) for ids in (distinct % size, distinct // size)
        ]

    def _posteriors(self, cells: _Cells, *, with_neighbours: bool) -> np.ndarray:
        entries = np.searchsorted(self._keys, cells.keys)
        learnt = np.where(self._keys[entries] == cells.keys, self._counts[entries], 0)
        counts = np.float32(self._copy_count) * (cells.source_ids == cells.target_ids)
        counts[cells.is_cell] += learnt[cells.key_of_cell] + _ANY_COUNT
        forward = counts / (self._totals[0][cells.source_ids] + _SMOOTHING)
        backward = counts / (self._totals[1][cells.target_ids] + _SMOOTHING)
        links = self._agreement(cells, forward, backward, cells.closeness)
        if with_neighbours:
            links = self._agreement(cells, forward, backward, cells.closeness * _support_of_neighbours(links))
        return links

    def _agreement(
        self, cells: _Cells, forward: np.ndarray | np.float32, backward: np.ndarray | np.float32, prior: np.ndarray
    ) -> np.ndarray:
        """Returns the geometric mean of both directions' posteriors, given p(target | source) and its reverse."""

        def posteriors(translation: np.ndarray | np.float32, frequencies: np.ndarray, given_axis: int) -> np.ndarray:
            joint = translation * prior
            from_null = _NULL_ODDS * frequencies * prior.sum(given_axis, keepdims=True)
            return joint / (joint.sum(given_axis, keepdims=True) + from_null + 1e-30)

        of_targets = posteriors(forward, self._frequencies[1][cells.target_ids], given_axis=2)
        return np.sqrt(of_targets * posteriors(backward, self._frequencies[0][cells.source_ids], given_axis=1))


def _sample_in_chunks(sources: Sequences, targets: Sequences) -> list[tuple[Stream, Stream]]:
    """Returns pairs from all over a corpus, one a row. The rows of a chunk are of like length."""
    sample = np.flatnonzero(np.maximum(sources.lengths, targets.lengths) <= _MAX_TOKENS)
    if not (cells := int(sources.lengths[sample].astype(np.int64) @ targets.lengths[sample])):
        return []
    sample = sample[np.linspace(0, len(sample) - 1, math.ceil(len(sample) * min(1, _MAX_CELLS / cells)), dtype=int)]
    source_lengths, target_lengths = (side.lengths[sample].astype(np.int64) for side in (sources, targets))
    order = np.lexsort((target_lengths, source_lengths // 4))
    chunk_numbers = np.cumsum((source_lengths * target_lengths)[order]) // _CHUNK_CELLS

    def in_rows(side: Sequences, pairs: np.ndarray) -> Stream:
        return side.in_rows(pairs, np.ones(len(pairs), int), int(side.lengths[pairs].max()))

    chunks = np.split(sample[order], np.flatnonzero(np.diff(chunk_numbers)) + 1)
    return [(in_rows(sources, pairs), in_rows(targets, pairs)) for pairs in chunks]


def _frequencies(chunks: list[Stream], vocab_size: int) -> np.ndarray:
    counts = np.full(vocab_size, 0.5)
    for chunk in chunks:
        counts += np.bincount(np.asarray(chunk.tokens)[np.asarray(chunk.segments) > 0], minlength=vocab_size)
    return (counts / counts.sum()).astype(np.float32)


def _progress(stream: Stream) -> np.ndarray:
    """Returns how far into its sequence each token of packed rows is, from 0 to 1."""
    segments = np.asarray(stream.segments)
    sequence_of = segments + (segments.shape[1] + 1) * np.arange(len(segments))[:, None]
    return ((np.asarray(stream.positions) + 0.5) / np.bincount(sequence_of.ravel())[sequence_of]).astype(np.float32)


def _support_of_neighbours(links: np.ndarray) -> np.ndarray:
    """Returns a weight for each cell, which grows with the probability of the links around it."""
    _, targets, sources = links.shape
    padded, support = np.pad(links, ((0, 0), (2, 2), (2, 2))), np.full_like(links, _WITHOUT_NEIGHBOURS)
    for (down, right), weight in _NEIGHBOURS.items():
        after, before = (padded[:, 2 + sign * down :, 2 + sign * right :][:, :targets, :sources] for sign in (1, -1))
        support += weight * (after + before)
    return support
