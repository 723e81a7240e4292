"""Prepared data: a folder of a vocabulary, memory-mapped shards of token ids, and `prepared.json`.

It holds every usable pair. Filters act when it is loaded, so changing one does not mean encoding again.
"""

import dataclasses
import hashlib
import json
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from etils import epath

from nmt_jax import streams
from nmt_jax.corpora import CorpusSpec
from nmt_jax.data.tokens import Sequences
from nmt_jax.errors import UserError, check_format
from nmt_jax.io import folders, paths, reading, writing
from nmt_jax.records import SIDES, Example
from nmt_jax.vocab import Vocabulary, load_vocabulary
from nmt_jax.vocab.multilingual import DirectedVocabulary

FORMAT_VERSION = 1
MANIFEST, VOCAB, SHARDS, RECORD = "prepared.json", "vocab.model", "shards", "data.json"
Shard = dict[str, np.ndarray]  # Flat arrays by name.
PAIRS = "pairs"  # Beside the ids of each side, a shard has a `PAIR` record for each pair under this name.
LENGTHS = "_lengths"  # An extra stream has its ids under its name, and each pair's length under this suffix.
PAIR = np.dtype(
    [
        ("source", "<i4"),  # The length in tokens.
        ("target", "<i4"),
        ("source_key", "<u8"),
        ("target_key", "<u8"),
        ("near_key", "<u8"),  # Shared by near-copies of the source. Data of release 0.1.0 lacks it.
        ("file", "<u4"),  # An index into `Manifest.files`.
        ("line", "<u4"),
        ("held_out", "?"),
    ]
)


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The content of `prepared.json`. The names of the fields are part of the stored format."""

    fingerprint: str  # Of the training text.
    stamp: str  # The cache key of the corpora that it was read from.
    target_bytes: int
    corpora: list[tuple[str, int]]  # The name of each, and its number of pairs.
    files: list[str]
    tally: dict[str, Any]  # The record of a `DropCounts`.
    warnings: list[str]
    vocab_kind: str
    vocab_fingerprint: str
    vocab_asked: dict[str, Any]  # The fields of a `VocabConfig`.
    checksums: list[dict[str, int]]  # Of each shard's arrays.
    directions: list[str] = dataclasses.field(default_factory=list)  # Of each of `files`, for a multilingual model.
    task: str = "translation"
    others: list[str] = dataclasses.field(default_factory=list)  # The streams beside the source and the target.
    parent_vocab: str = ""  # The fingerprint of the vocabulary that this one was extended from.
    coverage: dict[str, Any] = dataclasses.field(default_factory=dict)  # What a vocabulary that loses text lacked.
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)  # Defaults for a run on this data.
    splits_near_copies: bool = False  # Release 0.1.0 kept only exact copies of a source on one side of a split.
    synthetic_corpora: int = 0  # How many of the last `corpora` are those of `data.synthetic`.
    aside_stamp: str = ""  # The cache key of the validation and test corpora, which the next four fields come from.
    excluded: list[int] = dataclasses.field(default_factory=list)  # The `text_key` of each test source.
    excluded_near: list[int] = dataclasses.field(default_factory=list)  # The near-copy keys of those sources.
    dev_tally: dict[str, Any] | None = None  # None if the validation pairs were held out.
    dev: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # Each is the record of an `Example`.

    @classmethod
    def read(cls, folder: epath.Path) -> "Manifest":
        if not (folder / MANIFEST).exists():
            raise _damage_error(folder / MANIFEST, "it is written last")
        record = reading.read_json(folder / MANIFEST)
        check_format(folder, record.pop("format_version", None), FORMAT_VERSION)
        if record.pop("checksum", None) != _record_checksum(record):
            raise _damage_error(folder / MANIFEST, "its checksum is wrong")
        return cls(**record)

    @property
    def is_dev_held_out(self) -> bool:
        """Whether the validation set was held out from the training pairs, and is not a corpus of its own."""
        return self.dev_tally is None

    @property
    def required_extra_streams(self) -> list[str]:
        """The extra streams that every pair must have, which is all but an alignment."""
        return [name for name in self.others if name != streams.ALIGNMENT]

    @property
    def real_corpora(self) -> list[tuple[str, int]]:
        """Those of `corpora` that are not synthetic. Their pairs come first."""
        return self.corpora[: len(self.corpora) - self.synthetic_corpora]

    def dev_examples(self) -> list[Example]:
        return [Example.from_record(record) for record in self.dev]

    def fingerprints(self) -> dict[str, str]:
        """Returns hashes of all that a run depends on: the training text, the vocabulary, and the dev and test sets."""
        dev_and_test = json.dumps([[pair["streams"] for pair in self.dev], self.excluded]).encode()
        return {
            "fingerprint": self.fingerprint,
            "vocab_fingerprint": self.vocab_fingerprint,
            "dev_fingerprint": fingerprint(dev_and_test),
        }


@dataclasses.dataclass(frozen=True)
class PreparedData:
    """An open prepared folder, which is a `Corpus` too. Its arrays are memory-mapped, and so outlive the folder."""

    manifest: Manifest
    vocab: Vocabulary
    shards: list[Shard]

    @classmethod
    def open(cls, folder: epath.Path) -> "PreparedData":
        """Opens a folder and verifies every checksum. Files in a bucket are copied to this host."""
        manifest, file = Manifest.read(folder), folder / VOCAB
        try:
            vocab = file.read_bytes()
            if (actual := fingerprint(vocab)) != manifest.vocab_fingerprint:
                raise UserError(
                    f"{folder} was encoded with the vocabulary {manifest.vocab_fingerprint}, but its {VOCAB} is "
                    f"{actual}. Restore that file, or run `nmt-jax prepare` again."
                )
            shards: list[Shard] = [{} for _ in manifest.checksums]
            for number, checksums in enumerate(manifest.checksums):
                for name, checksum in checksums.items():
                    file = _shard_file(folder, number, name, checksum)
                    shards[number][name] = array = _memory_map(file)
                    if zlib.crc32(array.data) != checksum:
                        raise ValueError("its checksum is wrong")
        except (FileNotFoundError, IsADirectoryError, ValueError, EOFError) as error:
            raise _damage_error(file, error) from None
        return cls(manifest, load_vocabulary(manifest.vocab_kind, vocab), shards)

    def save(self, folder: epath.Path, record: Mapping[str, Any] | None = None) -> None:
        """Replaces the prepared data in `folder`, whole or not at all. `record` becomes its data.json."""
        with folders.replacing_folder(folder, files_of(folder), [MANIFEST]) as staging:
            for number, shard in enumerate(self.shards):
                write_shard(staging, number, shard)
            finish_folder(staging, self.manifest, self.vocab)
            if record:
                writing.write_json(staging / RECORD, record)

    def with_manifest(self, **fields: Any) -> "PreparedData":
        """Returns a copy in which those fields of the manifest are replaced."""
        return dataclasses.replace(self, manifest=dataclasses.replace(self.manifest, **fields))

    def column(self, name: str) -> np.ndarray:
        """Returns one field of `PAIR`, for every pair."""
        return np.concatenate([shard[PAIRS][name] for shard in self.shards])

    def sequences(self) -> dict[str, Sequences]:
        """Returns the ids of every stream, by name."""
        lengths = {side: self.column(side) for side in self.sides}
        for name in self.manifest.others:
            lengths[name] = np.concatenate([shard[name + LENGTHS] for shard in self.shards])
        return {name: Sequences.end_to_end([shard[name] for shard in self.shards], lengths[name]) for name in lengths}

    @property
    def sides(self) -> tuple[str, ...]:
        """The sides that the examples have. Even an empty text has an EOS, so only an absent side has no ids."""
        return tuple(side for side in SIDES if self.shards[0][side].size)

    def place(self, pair: int) -> str:
        """Returns the file and line that the pair at that index was read from."""
        return f"{self.manifest.files[self.column('file')[pair]]}:{self.column('line')[pair]}"

    def first_place_of(self, token: int, side: str) -> str:
        """Returns the file and line of the first pair that has `token` on that side, or "" if none has."""
        pairs_before = 0
        for shard in self.shards:
            if (is_token := shard[side] == token).any():
                pair_ends = np.cumsum(shard[PAIRS][side])
                return self.place(pairs_before + int(np.searchsorted(pair_ends, is_token.argmax(), "right")))
            pairs_before += len(shard[PAIRS])
        return ""

    def __iter__(self) -> Iterator[Example]:
        """Yields the examples, decoded from their ids."""
        vocabs, files, sides = DirectedVocabulary(self.vocab), self.manifest.files, self.sides
        directions = self.manifest.directions or [""] * len(files)
        for shard in self.shards:
            sequences = [np.split(shard[side], np.cumsum(shard[PAIRS][side])[:-1]) for side in sides]
            for *pair, (file, line) in zip(*sequences, shard[PAIRS][["file", "line"]].tolist(), strict=True):
                decode = vocabs[directions[file]].decode
                texts = {side: decode(ids.tolist(), side) for ids, side in zip(pair, sides, strict=True)}
                yield Example(texts, files[file], line, direction=directions[file])


def is_prepared_data(spec: CorpusSpec) -> bool:
    """Returns whether a CORPUS is a prepared folder, whole or not."""
    return not (spec.is_published or spec.is_several_files) and _is_prepared_folder(paths.path(spec.location))


def _is_prepared_folder(folder: epath.Path) -> bool:
    return reading.is_json_with(folder / MANIFEST, "vocab_fingerprint", "checksums") or any(_shard_files(folder))


def files_of(folder: epath.Path) -> list[str]:
    """Returns the relative paths of the prepared data in `folder`, whole or not, with the manifest first."""
    if not _is_prepared_folder(folder):
        return []
    return [MANIFEST, VOCAB, RECORD, *(f"{SHARDS}/{file.name}" for file in _shard_files(folder))]


def pair_records(folder: epath.Path, manifest: Manifest) -> Iterator[np.ndarray]:
    """Yields the `PAIR` records of each shard, without reading its tokens."""
    for number, checksums in enumerate(manifest.checksums):
        file = _shard_file(folder, number, PAIRS, checksums[PAIRS])
        try:
            records = _memory_map(file)
        except (FileNotFoundError, IsADirectoryError, ValueError, EOFError) as error:
            raise _damage_error(file, error) from None
        yield records


def fingerprint(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _shard_file(folder: epath.Path, number: int, name: str, checksum: int) -> epath.Path:
    return folder / SHARDS / f"{number:05}.{name}.{checksum:08x}.npy"


def _shard_files(folder: epath.Path) -> list[epath.Path]:
    entries = (folder / SHARDS).iterdir() if (folder / SHARDS).is_dir() else ()
    return [entry for entry in entries if re.fullmatch(r"\d{5}\.\w+\.[\da-f]{8}\.npy(\.partial)?", entry.name)]


def write_shard(folder: epath.Path, number: int, shard: Mapping[str, np.ndarray]) -> dict[str, int]:
    """Writes each array of a shard to a file, and returns their checksums."""
    checksums = {name: zlib.crc32(array.data) for name, array in shard.items()}
    for name, array in shard.items():
        with writing.replacing(_shard_file(folder, number, name, checksums[name])) as stream:
            np.lib.format.write_array_header_1_0(stream, np.lib.format.header_data_from_array_1_0(array))
            stream.write(array.view(np.uint8).data)  # `np.save` would lose the cause of a failure.
    return checksums


def finish_folder(folder: epath.Path, manifest: Manifest, vocab: Vocabulary) -> None:
    """Completes a new folder of shards. The manifest comes last, so a folder that has one is whole."""
    record = vars(manifest)
    writing.write_bytes(folder / VOCAB, vocab.to_bytes())
    record = {"format_version": FORMAT_VERSION, "checksum": _record_checksum(record), **record}
    writing.write_bytes(folder / MANIFEST, writing.json_bytes(record, indent=1))


def _memory_map(file: epath.Path) -> np.ndarray:
    if not paths.in_bucket(file):
        return np.asarray(np.load(file, mmap_mode="r"))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as local:
        return _memory_map(file.copy(epath.Path(local) / file.name))


def _record_checksum(record: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(record, sort_keys=True).encode())


def _damage_error(file: epath.Path, cause: object) -> UserError:
    return UserError(f"{file} is missing or damaged ({cause}). Copy it again, or run `nmt-jax prepare` again.")
