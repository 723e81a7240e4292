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

from nmt_jax import problems
from nmt_jax.corpora import Corpus, ReadOptions, is_several_files, named_languages, split_direction
from nmt_jax.data.cache_keys import is_published
from nmt_jax.data.tokens import Sequences, sides_of
from nmt_jax.errors import UserError, check_format
from nmt_jax.io import folders, paths, reading, url_secrets, writing
from nmt_jax.problems import examples
from nmt_jax.records import Example
from nmt_jax.vocab import KINDS, Vocabulary
from nmt_jax.vocab.multilingual import DirectedVocabulary

FORMAT_VERSION = 1
MANIFEST, VOCAB, SHARDS, RECORD = "prepared.json", "vocab.model", "shards", "data.json"
PAIRS = "pairs"  # Beside the ids of each side, a shard has a record of this type for each pair.
LENGTHS = "_lengths"  # Each other stream has its ids, and under its name with this ending, their count for each pair.
PAIR = np.dtype(
    [
        ("source", "<i4"),  # Tokens.
        ("target", "<i4"),
        ("source_key", "<u8"),
        ("target_key", "<u8"),
        ("near_key", "<u8"),  # Shared by near-copies of the source. Data of release 0.1.0 lacks it.
        ("file", "<u4"),  # A place in `Manifest.files`.
        ("line", "<u4"),
        ("held_out", "?"),
    ]
)


@dataclasses.dataclass(frozen=True)
class Manifest:
    fingerprint: str  # Of the training text.
    stamp: str  # Of the files that it was read from.
    target_bytes: int
    corpora: list[tuple[str, int]]  # Each one's name and pairs.
    files: list[str]
    tally: dict[str, Any]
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
    aside_stamp: str = ""  # Of the files of the next four.
    excluded: list[int] = dataclasses.field(default_factory=list)  # Keys of sources.
    excluded_near: list[int] = dataclasses.field(default_factory=list)  # The near-copy keys of those sources.
    dev_tally: dict[str, Any] | None = None  # None if the validation pairs were held out.
    dev: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # Each is an `Example`.

    @classmethod
    def read(cls, folder: epath.Path) -> "Manifest":
        if not (folder / MANIFEST).exists():
            raise _damaged(folder / MANIFEST, "it is written last")
        record = reading.read_json(folder / MANIFEST)
        check_format(folder, record.pop("format_version", None), FORMAT_VERSION)
        if record.pop("checksum", None) != _record_checksum(record):
            raise _damaged(folder / MANIFEST, "its checksum is wrong")
        return cls(**record)

    def fingerprints(self) -> dict[str, str]:
        """Of all that a run depends on."""
        aside = json.dumps([[pair["streams"] for pair in self.dev], self.excluded]).encode()
        return {
            "fingerprint": self.fingerprint,
            "vocab_fingerprint": self.vocab_fingerprint,
            "dev_fingerprint": fingerprint(aside),
        }


@dataclasses.dataclass(frozen=True)
class PreparedData:
    """Implements `Corpus` too. Its arrays are mapped, and so outlive their folder."""

    manifest: Manifest
    vocab: Vocabulary
    shards: list[dict[str, np.ndarray]]

    @classmethod
    def open(cls, folder: epath.Path) -> "PreparedData":
        """Checks every file. Those in a bucket are copied to this host."""
        manifest, file = Manifest.read(folder), folder / VOCAB
        try:
            vocab = file.read_bytes()
            if (found := fingerprint(vocab)) != manifest.vocab_fingerprint:
                raise UserError(
                    f"{folder} was encoded with the vocabulary {manifest.vocab_fingerprint}, but its {VOCAB} is "
                    f"{found}. Restore that file, or run `nmt-jax prepare` again."
                )
            shards: list[dict[str, np.ndarray]] = [{} for _ in manifest.checksums]
            for number, expected in enumerate(manifest.checksums):
                for name in expected:
                    shards[number][name] = array = _mapped(file := _shard_file(folder, number, name, expected[name]))
                    if zlib.crc32(array.data) != expected[name]:
                        raise ValueError("its checksum is wrong")
        except (FileNotFoundError, IsADirectoryError, ValueError, EOFError) as error:
            raise _damaged(file, error) from None
        return cls(manifest, KINDS[manifest.vocab_kind](vocab), shards)

    def save(self, folder: epath.Path, record: Mapping[str, Any] | None = None) -> None:
        """Replaces the prepared data in `folder`, whole or not at all. `record` becomes its data.json."""
        with folders.replacing_folder(folder, files_of(folder), [MANIFEST]) as staging:
            for number, shard in enumerate(self.shards):
                write_shard(staging, number, shard)
            close_folder(staging, self.manifest, self.vocab)
            if record:
                writing.write_json(staging / RECORD, record)

    def changed(self, **fields: Any) -> "PreparedData":
        return dataclasses.replace(self, manifest=dataclasses.replace(self.manifest, **fields))

    def column(self, name: str) -> np.ndarray:
        """One field of `PAIR`, for every pair."""
        return np.concatenate([shard[PAIRS][name] for shard in self.shards])

    def sequences(self) -> dict[str, Sequences]:
        lengths = {side: self.column(side) for side in self.sides}
        lengths |= {name: np.concatenate([one[name + LENGTHS] for one in self.shards]) for name in self.manifest.others}
        return {name: Sequences.end_to_end([one[name] for one in self.shards], own) for name, own in lengths.items()}

    @property
    def sides(self) -> tuple[str, ...]:
        return sides_of(self.manifest.task)

    def place(self, pair: int) -> str:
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
        vocabs, names = DirectedVocabulary(self.vocab), self.manifest.files
        directions = self.manifest.directions or [""] * len(names)
        for shard in self.shards:
            sides = [np.split(shard[side], np.cumsum(shard[PAIRS][side])[:-1]) for side in self.sides]
            for *ids, (file, line) in zip(*sides, shard[PAIRS][["file", "line"]].tolist(), strict=True):
                decode = vocabs[directions[file]].decode
                texts = {side: decode(part.tolist(), side) for part, side in zip(ids, self.sides, strict=True)}
                yield Example(texts, names[file], line, direction=directions[file])


def is_prepared_data(name: str) -> bool:
    """Whether `name` is a prepared folder, whole or not."""
    return not (is_published(name) or is_several_files(name)) and _is_store(paths.path(name))


def _is_store(folder: epath.Path) -> bool:
    return reading.is_json_with(folder / MANIFEST, "vocab_fingerprint", "checksums") or any(_shard_files(folder))


def files_of(folder: epath.Path) -> list[str]:
    """The relative paths of the prepared data in `folder`, whole or not, with the manifest first."""
    if not _is_store(folder):
        return []
    return [MANIFEST, VOCAB, RECORD, *(f"{SHARDS}/{file.name}" for file in _shard_files(folder))]


def pair_records(folder: epath.Path, manifest: Manifest) -> Iterator[np.ndarray]:
    """The `PAIR` records of each shard, without reading its tokens."""
    for number, checksums in enumerate(manifest.checksums):
        file = _shard_file(folder, number, PAIRS, checksums[PAIRS])
        try:
            records = _mapped(file)
        except (FileNotFoundError, IsADirectoryError, ValueError, EOFError) as error:
            raise _damaged(file, error) from None
        yield records


def open_any(name: str, options: ReadOptions) -> Corpus:
    """Opens a CORPUS, which may be a prepared folder or a problem's split, and may state its direction."""
    stated, name = split_direction(url_secrets.redact(name))
    pair = stated or (options.multilingual and named_languages(name)) or (options.source_lang, options.target_lang)
    options = dataclasses.replace(options, source_lang=pair[0], target_lang=pair[1])
    corpus: Corpus
    if name.startswith(problems.PREFIX):
        corpus = problems.Split.named(name, options)
    elif is_prepared_data(name):
        corpus = found = PreparedData.open(paths.path(name))
        if options.task not in ("", found.manifest.task):
            raise UserError(f"{name} was prepared for {found.manifest.task}, and not {options.task}. Give another.")
    else:
        corpus = examples.open_examples(name, options)
    return examples.directed(corpus, name, pair) if options.multilingual else corpus


def fingerprint(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _shard_file(folder: epath.Path, number: int, name: str, checksum: int) -> epath.Path:
    return folder / SHARDS / f"{number:05}.{name}.{checksum:08x}.npy"


def _shard_files(folder: epath.Path) -> list[epath.Path]:
    entries = (folder / SHARDS).iterdir() if (folder / SHARDS).is_dir() else ()
    return [entry for entry in entries if re.fullmatch(r"\d{5}\.\w+\.[\da-f]{8}\.npy(\.partial)?", entry.name)]


def write_shard(folder: epath.Path, number: int, shard: Mapping[str, np.ndarray]) -> dict[str, int]:
    """Returns the checksum of each array."""
    checksums = {name: zlib.crc32(array.data) for name, array in shard.items()}
    for name, array in shard.items():
        with writing.replacing(_shard_file(folder, number, name, checksums[name])) as stream:
            np.lib.format.write_array_header_1_0(stream, np.lib.format.header_data_from_array_1_0(array))
            stream.write(array.view(np.uint8).data)  # `np.save` would lose the cause of a failure.
    return checksums


def close_folder(folder: epath.Path, manifest: Manifest, vocab: Vocabulary) -> None:
    """Completes a new folder of shards. The manifest comes last, so a folder that has one is whole."""
    record = vars(manifest)
    writing.write_bytes(folder / VOCAB, vocab.to_bytes())
    record = {"format_version": FORMAT_VERSION, "checksum": _record_checksum(record), **record}
    writing.write_bytes(folder / MANIFEST, writing.json_bytes(record, indent=1))


def _mapped(file: epath.Path) -> np.ndarray:
    if not paths.in_bucket(file):
        return np.asarray(np.load(file, mmap_mode="r"))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as local:
        return _mapped(file.copy(epath.Path(local) / file.name))


def _record_checksum(record: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(record, sort_keys=True).encode())


def _damaged(file: epath.Path, cause: object) -> UserError:
    return UserError(f"{file} is missing or damaged ({cause}). Copy it again, or run `nmt-jax prepare` again.")
