"""Encodes spooled text as the shards of a prepared folder, on all cores and in constant memory."""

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
from nmt_jax.data.extra_streams import encode_extra_streams
from nmt_jax.data.near_copies import text_key
from nmt_jax.data.spool import Chunk, TextSpool, row_streams, row_text
from nmt_jax.data.store import Shard
from nmt_jax.data.tokens import Sequences
from nmt_jax.errors import argument
from nmt_jax.records import SIDES, SOURCE, TARGET, Example
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.factored import factors_of
from nmt_jax.vocab.multilingual import DirectedVocabulary

log = logging.getLogger(__name__)

FileNumbers = dict[tuple[str, str], int]  # The index in `Manifest.files` of each file and direction.

_SHARD_BYTES = 2**26
_CHUNKS_IN_FLIGHT = 3  # The vocabulary spreads one chunk over all cores, while Python works on the others.


def write_prepared_data(
    text: TextSpool,
    vocab: Vocabulary | VocabConfig,
    folder: epath.Path,
    *,
    held_out: int,
    cache_key: str,
    dev: Sequence[Example] = (),
    splits_near_copies: bool = True,
) -> store.PreparedData:
    """Encodes `text` into `folder`, and returns the result.

    If `vocab` is a config, the vocabulary is learnt. A parent's is extended to spell `text` and `dev`. Up to `held_out`
    pairs become the validation set; without `splits_near_copies`, they are those that release 0.1.0 chose.
    """
    text.require_pairs(1)
    held_out_examples = text.hold_out(held_out, splits_near_copies) if held_out else []
    if isinstance(vocab, VocabConfig):
        vocab_settings, parent_fingerprint = dataclasses.asdict(vocab), ""
        vocab = text.task.learn_vocabulary(vocab, text, text.config)
    else:
        vocab_settings, parent_fingerprint = {"size": vocab.size}, store.fingerprint(vocab.to_bytes())
        owner = f"{argument('init')} or the prepared folder"
        streams.require_streams(text.factors, factors_of(vocab), text.corpora[0][0], owner)
    vocab, coverage = vocab.extend(lambda: _texts_by_side(text, dev))
    file_numbers: FileNumbers = {}
    shards = _shards(text, vocab, file_numbers)
    checksums = [store.write_shard(folder, number, shard) for number, shard in enumerate(shards)]
    manifest = store.Manifest(
        fingerprint=text.fingerprint,
        stamp=cache_key,
        target_bytes=text.target_bytes,
        corpora=text.corpora,
        files=[file for file, _ in file_numbers],
        directions=[direction for _, direction in file_numbers if direction],
        task=text.task.name,
        others=text.extra_streams,
        tally=text.drop_counts.record(),
        warnings=text.warnings,
        vocab_kind=vocab.kind,
        vocab_fingerprint=store.fingerprint(vocab.to_bytes()),
        vocab_asked=vocab_settings,
        checksums=checksums,
        parent_vocab=parent_fingerprint,
        coverage=coverage,
        splits_near_copies=splits_near_copies,
        synthetic_corpora=len(text.config.synthetic),
        dev=[example.to_record() for example in held_out_examples],
    )
    store.finish_folder(folder, manifest, vocab)
    return store.PreparedData.open(folder)


def _texts_by_side(text: TextSpool, dev: Sequence[Example]) -> Iterator[tuple[str, Sequence[str]]]:
    """Yields all the text that the vocabulary must spell, in batches, each with its side."""
    for chunk in text.chunks():
        for side in text.task.sides:
            yield side, [row_text(row, side) for row in chunk.rows]
        for name in text.sources:
            yield SOURCE, [row_text(row, name) for row in chunk.rows]
    for side in text.task.sides:
        yield side, [example.streams[side] for example in dev]


def _shards(text: TextSpool, vocab: Vocabulary, file_numbers: FileNumbers) -> Iterator[Shard]:
    chunks, encoded_pairs = [], 0
    for chunk in _encode_chunks(text, vocab, file_numbers):
        chunks.append(chunk)
        encoded_pairs += len(chunk[store.PAIRS])
        is_last = encoded_pairs == text.pairs
        if is_last or sum(array.nbytes for chunk in chunks for array in chunk.values()) > _SHARD_BYTES:
            yield {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
            chunks = []
            if not is_last:
                log.info("Encoded %s of %s pairs.", f"{encoded_pairs:,}", f"{text.pairs:,}")


def _encode_chunks(text: TextSpool, vocab: Vocabulary, file_numbers: FileNumbers) -> Iterator[Shard]:
    """Yields the arrays of each chunk, in order, and adds each new file to `file_numbers`."""
    vocabs = DirectedVocabulary(vocab)
    in_flight: collections.deque[concurrent.futures.Future[Shard]] = collections.deque()
    with concurrent.futures.ThreadPoolExecutor(_CHUNKS_IN_FLIGHT) as pool:
        for chunk in text.chunks():
            files = [
                file_numbers.setdefault((file, direction), len(file_numbers))
                for _, _, file, _, direction, _ in chunk.rows
            ]
            in_flight.append(pool.submit(_encode_chunk, chunk, files, vocabs, text.task.sides, text.extra_streams))
            if len(in_flight) == _CHUNKS_IN_FLIGHT:
                yield in_flight.popleft().result()
        yield from (future.result() for future in in_flight)


def _encode_chunk(
    chunk: Chunk, files: list[int], vocabs: DirectedVocabulary, sides: Sequence[str], extra_streams: Sequence[str]
) -> Shard:
    sources, targets, _, lines, directions, _ = zip(*chunk.rows, strict=True)
    pairs, arrays = np.zeros(len(lines), store.PAIR), {}
    for side, texts in ((SOURCE, sources), (TARGET, targets)):
        encoded = Sequences.of(vocabs.encode(texts, directions, side) if side in sides else [()] * len(texts))
        arrays[side], pairs[side] = encoded.shards[0], encoded.lengths
    examples = [row_streams(row, SIDES) for row in chunk.rows] if extra_streams else []
    for name, encoded in encode_extra_streams(vocabs, examples, directions, extra_streams).items():
        arrays[name], arrays[name + store.LENGTHS] = encoded.shards[0], encoded.lengths
    pairs["source_key"], pairs["near_key"] = chunk.source_keys, chunk.near_keys
    pairs["target_key"] = np.fromiter(map(text_key, targets), np.uint64)
    pairs["file"], pairs["line"], pairs["held_out"] = files, lines, chunk.held_out
    return {**arrays, store.PAIRS: pairs}
