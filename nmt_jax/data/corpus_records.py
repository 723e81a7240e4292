"""What a run or a prepared folder notes of each corpus in `data.json`: where its files were, and how it was read."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from etils import epath

from nmt_jax import problems
from nmt_jax.config.schema import DataConfig
from nmt_jax.corpora import split_direction, split_files, tfds
from nmt_jax.data.store import is_prepared_data
from nmt_jax.io import paths, reading, url_secrets

KEY = "corpora_read"
_FINGERPRINTED_BYTES = 2**20


class CorpusFile(NamedTuple):
    location: str  # An absolute path or an address.
    member: str  # Of an archive.
    stream: str  # Such as `source_factor1`. It is "" for a side.

    @property
    def is_local(self) -> bool:
        return Path(self.location).is_absolute()

    def fingerprint(self) -> str:
        """A hash of the size and the start of a regular file, which a copy shares. A pipe or an address has ""."""
        file = Path(self.location)
        try:
            if not (self.is_local and file.is_file()):
                return ""
            with file.open("rb") as stream:
                start = stream.read(_FINGERPRINTED_BYTES)
            return hashlib.sha256(b"%d %b" % (file.stat().st_size, start)).hexdigest()[:16]
        except OSError:
            return ""


@dataclasses.dataclass(frozen=True)
class CorpusRecord:
    role: Literal["train", "dev", "test"]
    name: str  # The CORPUS as it was typed.
    columns: tuple[str, ...]
    encoding: str
    fields: tuple[str, ...]
    directory: str = ""  # Where its relative paths start. Release 0.1.0 noted neither this nor the fingerprints.
    fingerprints: tuple[str, ...] = ()  # One for each of its files.

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "CorpusRecord":
        lists = {name: tuple(values[name]) for name in ("columns", "fields", "fingerprints")}
        return cls(**{**values, **lists})

    def to_json(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}


def named_by(config: DataConfig) -> list[CorpusRecord]:
    """The corpora of a config, with nothing on where they are."""
    by_role: dict[Any, tuple[str, ...]] = {"train": config.train, "dev": config.dev, "test": config.exclude}
    return [
        CorpusRecord(role, name, config.columns, config.encoding, config.fields)
        for role, names in by_role.items()
        for name in names
    ]


def of_new_run(config: DataConfig) -> Iterator[CorpusRecord]:
    """The corpora of `config`, from the current directory. A prepared folder gives those that it was made from."""
    directory = os.fspath(Path.cwd())
    for record in named_by(config):
        if record.role == "train" and is_prepared_data(record.name):
            yield from stored(paths.path(record.name) / "data.json")
        else:
            fingerprints = tuple(file.fingerprint() for file in files_of(record.name, directory))
            yield dataclasses.replace(record, directory=directory, fingerprints=fingerprints)


def stored(data_json: epath.Path) -> list[CorpusRecord]:
    values = reading.read_json(data_json) if reading.is_json_with(data_json, KEY) else {KEY: []}
    return [CorpusRecord.from_json(record) for record in values[KEY]]


def same_training_files(records: Sequence[CorpusRecord], config: DataConfig) -> bool:
    """Whether `config` trains on the files of `records`. Two pipes, or two redacted URLs, may only share a name."""
    old_files, new_files = (
        [file for record in side if record.role == "train" for file in files_of(record.name, record.directory)]
        for side in (records, list(of_new_run(config)))
    )
    are_identified = all(
        file.fingerprint() if file.is_local else not url_secrets.has_hidden_part(file.location) for file in new_files
    )
    return old_files == new_files and are_identified


def files_of(corpus: str, directory: str) -> list[CorpusFile]:
    """The files that a CORPUS names from `directory`. A TFDS split or a problem counts as one address."""
    name = split_direction(corpus)[1]
    if name.startswith(problems.PREFIX):
        return [CorpusFile(problems.PREFIX + problems.Split.named(name).problem, "", "")]
    if name.startswith(tfds.PREFIX):
        return [CorpusFile(name, "", "")]
    is_one_file = os.path.exists(absolute(paths.split_member(name)[0], directory))  # noqa: PTH110
    sides, other_streams = ([name], {}) if is_one_file else split_files(name)
    parts = [*(("", side) for side in sides), *other_streams.items()]
    members = ((stream, *paths.split_member(part)) for stream, part in parts)
    return [CorpusFile(absolute(file, directory), member, stream) for stream, file, member in members]


def seen_from(directory: str, corpus: str) -> str:
    """A CORPUS that names from anywhere the files that `corpus` names from `directory`."""
    name = split_direction(corpus)[1]
    parts = []
    for location, member, stream in files_of(corpus, directory):
        path = f"{location}#{member}" if member else location
        parts.append(f"{stream}={path}" if stream else path)
    return corpus.removesuffix(name) + ",".join(parts)


def absolute(name: str, directory: str) -> str:
    """Keeps symbolic links, as a link's own suffix tells the format and the language."""
    return name if "://" in name else os.fspath(Path(directory, os.path.expanduser(name)))  # noqa: PTH111
