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

_MAX_CELLS, _CHUNK_CELLS = 15_000_000, 100_000  # To learn from, and to hold at a time.
_MAX_TOKENS = 256  # Of a side of a pair to learn from.
_EM_ITERATIONS, _ITERATIONS_WITHOUT_NEIGHBOURS = 5, 2
_DIAGONAL_TENSION = 4.0
_NULL_ODDS = 0.1
_MIN_POSTERIOR = 1e-3  # Of a link that is counted.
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

    @classmethod
    def of(cls, source: Stream, target: Stream) -> "_Cells":
        source_segments, target_segments = np.asarray(source.segments)[:, None], np.asarray(target.segments)[..., None]
        is_cell = (source_segments == target_segments) & (target_segments > 0)
        distance = np.abs(_progress(source)[:, None] - _progress(target)[..., None])
        closeness = np.exp(-_DIAGONAL_TENSION * distance) * is_cell
        return cls(is_cell, closeness, np.asarray(source.tokens)[:, None], np.asarray(target.tokens)[..., None])

    def ids(self, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the source and the target id of the cells that a dense mask picks."""
        sources, targets = np.broadcast_arrays(self.source_ids, self.target_ids)
        return sources[which], targets[which]


class TokenAligner:
    """Learns which tokens translate which, and then aligns any pairs in that vocabulary.

    `shares_ids` says whether an id is the same token on both sides. Of a large corpus, an even sample is read.
    """

    def __init__(self, sources: Sequences, targets: Sequences, vocab_size: int, *, shares_ids: bool) -> None:
        from scipy import sparse  # It is slow to import.

        chunks = _sample_in_chunks(sources, targets)
        self._copy_count = _COPY_COUNT if shares_ids else 0.0
        self._frequencies = [_frequencies([chunk[side] for chunk in chunks], vocab_size) for side in (0, 1)]
        self._counts = sparse.csr_array((vocab_size, vocab_size), dtype=np.float32)  # Of links, by source and target.
        self._totals = [np.zeros(vocab_size, np.float32)] * 2  # Their sums for each source, and for each target.
        for iteration in range(_EM_ITERATIONS if chunks else 0):
            found = []
            for cells in (_Cells.of(*chunk) for chunk in chunks):
                if iteration:
                    links = self._posteriors(cells, with_neighbours=iteration >= _ITERATIONS_WITHOUT_NEIGHBOURS)
                else:
                    links = self._agreement(cells, np.float32(1), np.float32(1), cells.closeness)
                is_counted = links > _MIN_POSTERIOR
                found.append((links[is_counted], *cells.ids(is_counted)))
            weights, *ids = map(np.concatenate, zip(*found, strict=True))
            self._counts = sparse.csr_array((weights, tuple(ids)), self._counts.shape)
            self._totals = [self._counts.sum(axis=1), self._counts.sum(axis=0)]

    def align(self, source: Stream, target: Stream) -> np.ndarray:
        """Returns the [rows, target, source] probability of each link in packed rows. No row affects another."""
        return self._posteriors(_Cells.of(source, target), with_neighbours=True)

    def _posteriors(self, cells: _Cells, *, with_neighbours: bool) -> np.ndarray:
        counts = np.zeros_like(cells.closeness)
        if cells.is_cell.any():
            sources, targets = cells.ids(cells.is_cell)
            counts[cells.is_cell] = self._counts[sources, targets] + _ANY_COUNT
            counts += np.float32(self._copy_count) * (cells.source_ids == cells.target_ids)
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
