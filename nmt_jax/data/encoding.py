"""Turns text into the shards of a prepared folder, on all cores and in memory that does not grow with it."""

import collections
import concurrent.futures
import dataclasses
import logging
from collections.abc import Iterator, Sequence

import numpy as np
from etils import epath

from nmt_jax import streams
from nmt_jax.config.schema import VocabConfig
from nmt_jax.data import store
from nmt_jax.data.extra_streams import encode_others
from nmt_jax.data.texts import Chunk, Texts, text_key, texts_of
from nmt_jax.data.tokens import Sequences
from nmt_jax.records import SIDES, SOURCE, Example
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.factored import factors_of
from nmt_jax.vocab.learning import learn_vocabulary
from nmt_jax.vocab.multilingual import DirectedVocabulary

log = logging.getLogger(__name__)

Origins = dict[tuple[str, str], int]  # A number for each file and direction.

_SHARD_BYTES = 2**26
_CHUNKS_AT_ONCE = 3  # The vocabulary spreads a chunk over all cores, while Python works on the others.


def encode(
    texts: Texts,
    vocab: Vocabulary | VocabConfig,
    held_out: int,
    stamp: str,
    folder: epath.Path,
    given_dev: Sequence[Example] = (),
    splits_near_copies: bool = True,
) -> store.PreparedData:
    """Learns the vocabulary if `vocab` is a config, and else extends it to spell `texts` and `given_dev`.

    Up to `held_out` pairs are marked as the validation set. Without `splits_near_copies`, they are the pairs that
    release 0.1.0 chose.
    """
    texts.require(1)
    dev = texts.hold_out(held_out, splits_near_copies) if held_out else []
    if isinstance(vocab, VocabConfig):
        asked, parent, vocab = dataclasses.asdict(vocab), "", learn_vocabulary(vocab, texts, texts.config)
    else:
        asked, parent = {"size": vocab.size}, store.fingerprint(vocab.to_bytes())
        streams.require_streams(texts.factors, factors_of(vocab), texts.corpora[0][0], "--init or the prepared folder")
    vocab, coverage = vocab.extended(lambda: _sides(texts, given_dev))
    names: Origins = {}
    checksums = [store.write_shard(folder, number, shard) for number, shard in enumerate(_shards(texts, vocab, names))]
    manifest = store.Manifest(
        fingerprint=texts.fingerprint,
        stamp=stamp,
        target_bytes=texts.target_bytes,
        corpora=texts.corpora,
        files=[file for file, _ in names],
        directions=[direction for _, direction in names if direction],
        task=texts.config.task,
        others=texts.others,
        tally=texts.tally.record(),
        warnings=texts.warnings,
        vocab_kind=vocab.kind,
        vocab_fingerprint=store.fingerprint(vocab.to_bytes()),
        vocab_asked=asked,
        checksums=checksums,
        parent_vocab=parent,
        coverage=coverage,
        splits_near_copies=splits_near_copies,
        dev=[dataclasses.asdict(example) for example in dev],
    )
    store.close_folder(folder, manifest, vocab)
    return store.PreparedData.open(folder)


def _sides(texts: Texts, dev: Sequence[Example]) -> Iterator[tuple[str, Sequence[str]]]:
    for chunk in texts.chunks():
        yield from ((side, [row[:2][SIDES.index(side)] for row in chunk.rows]) for side in texts.sides)
        yield from ((SOURCE, [row[5][name] for row in chunk.rows]) for name in texts.sources)
    yield from ((side, [pair.streams[side] for pair in dev]) for side in texts.sides)


def _shards(texts: Texts, vocab: Vocabulary, names: Origins) -> Iterator[dict[str, np.ndarray]]:
    parts, done = [], 0
    for part in _encoded_chunks(texts, vocab, names):
        parts.append(part)
        done += len(part[store.PAIRS])
        if done == texts.pairs or sum(array.nbytes for part in parts for array in part.values()) > _SHARD_BYTES:
            yield {name: np.concatenate([part[name] for part in parts]) for name in part}
            parts = []
            if done < texts.pairs:
                log.info("Encoded %s of %s pairs.", f"{done:,}", f"{texts.pairs:,}")


def _encoded_chunks(texts: Texts, vocab: Vocabulary, names: Origins) -> Iterator[dict[str, np.ndarray]]:
    """`names` gains a number for each origin."""
    vocabs = DirectedVocabulary(vocab)
    running: collections.deque[concurrent.futures.Future[dict[str, np.ndarray]]] = collections.deque()
    with concurrent.futures.ThreadPoolExecutor(_CHUNKS_AT_ONCE) as pool:
        for chunk in texts.chunks():
            numbers = [names.setdefault((row[2], row[4]), len(names)) for row in chunk.rows]
            running.append(pool.submit(_encoded, chunk, numbers, vocabs, texts.sides, texts.others))
            if len(running) == _CHUNKS_AT_ONCE:
                yield running.popleft().result()
        yield from (job.result() for job in running)


def _encoded(
    chunk: Chunk, file_numbers: list[int], vocabs: DirectedVocabulary, sides: Sequence[str], others: Sequence[str]
) -> dict[str, np.ndarray]:
    sources, targets, _, lines, directions, _ = zip(*chunk.rows, strict=True)
    pairs, arrays = np.zeros(len(lines), store.PAIR), {}
    for side, texts in zip(SIDES, (sources, targets), strict=True):
        encoded = Sequences.of(vocabs.encode(texts, directions, side) if side in sides else [()] * len(texts))
        arrays[side], pairs[side] = encoded.shards[0], encoded.lengths
    rows = list(map(texts_of, chunk.rows)) if others else []
    for name, encoded in encode_others(vocabs, rows, directions, others).items():
        arrays[name], arrays[name + store.LENGTHS] = encoded.shards[0], encoded.lengths
    pairs["source_key"], pairs["target_key"] = chunk.source_keys, np.fromiter(map(text_key, targets), np.uint64)
    pairs["near_key"] = chunk.near_keys
    pairs["file"], pairs["line"], pairs["held_out"] = file_numbers, lines, chunk.held_out
    return {**arrays, store.PAIRS: pairs}
