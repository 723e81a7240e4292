"""What a run or a prepared folder notes of each corpus in `data.json`: where its files were, and how it was read."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from etils import epath

from nmt_jax.config.schema import DataConfig
from nmt_jax.corpora import PROBLEM_PREFIX, CorpusSpec
from nmt_jax.data.store import RECORD, is_prepared_data
from nmt_jax.io import paths, reading, url_secrets

KEY = "corpora_read"
_FINGERPRINTED_BYTES = 2**20
Role = Literal["train", "dev", "test"]


class CorpusFile(NamedTuple):
    """One file of a corpus."""

    location: str  # An absolute path or an address.
    member: str  # Of an archive.
    stream: str  # Such as `source_factor1`. It is "" for a side.

    @property
    def is_local(self) -> bool:
        return Path(self.location).is_absolute()

    def fingerprint(self) -> str:
        """Returns a hash of the size and the start of a regular file, or "" for a pipe or an address."""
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
    """One corpus of a run. The names of the fields are part of the stored format."""

    role: Role
    name: str  # The CORPUS as it was typed.
    columns: tuple[str, ...]
    encoding: str
    fields: tuple[str, ...]
    directory: str = ""  # Where its relative paths start. Release 0.1.0 noted neither this nor the fingerprints.
    fingerprints: tuple[str, ...] = ()  # One for each of its files.

    @property
    def spec(self) -> CorpusSpec:
        return CorpusSpec.parse(self.name)

    def read_options(self) -> dict[str, Any]:
        """Returns the fields of `ReadOptions` with which the corpus was read."""
        return {"columns": self.columns, "encoding": self.encoding, "fields": self.fields}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "CorpusRecord":
        lists = {name: tuple(values[name]) for name in ("columns", "fields", "fingerprints")}
        return cls(**{**values, **lists})

    def to_json(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}


def from_config(config: DataConfig) -> list[CorpusRecord]:
    """Returns a record of each corpus of a config, with nothing on where it is."""
    by_role: dict[Role, tuple[str, ...]] = {"train": config.train, "dev": config.dev, "test": config.exclude}
    return [
        CorpusRecord(role, name, config.columns, config.encoding, config.fields)
        for role, names in by_role.items()
        for name in names
    ]


def for_new_run(config: DataConfig) -> Iterator[CorpusRecord]:
    """Yields the records of a run that starts in this directory. A prepared folder gives those it was made from."""
    directory = os.fspath(Path.cwd())
    for record in from_config(config):
        if record.role == "train" and not record.spec.direction and is_prepared_data(record.spec):
            yield from stored(paths.path(record.spec.location) / RECORD)
        else:
            fingerprints = tuple(file.fingerprint() for file in files_of(record.spec, directory))
            yield dataclasses.replace(record, directory=directory, fingerprints=fingerprints)


def stored(data_json: epath.Path) -> list[CorpusRecord]:
    """Returns the records in a data.json, or none if it is missing or has none."""
    if not reading.is_json_with(data_json, KEY):
        return []
    return [CorpusRecord.from_json(record) for record in reading.read_json(data_json)[KEY]]


def same_training_files(records: Iterable[CorpusRecord], config: DataConfig) -> bool:
    """Returns whether `config` trains on the files of `records`."""

    def training_files(records: Iterable[CorpusRecord]) -> list[CorpusFile]:
        training = (record for record in records if record.role == "train")
        return [file for record in training for file in files_of(record.spec, record.directory)]

    files = training_files(for_new_run(config))
    # Two pipes, or two redacted URLs, may share a name and nothing else.
    are_identified = all(
        file.fingerprint() if file.is_local else not url_secrets.has_hidden_part(file.location) for file in files
    )
    return files == training_files(records) and are_identified


def files_of(spec: CorpusSpec, directory: str) -> list[CorpusFile]:
    """Returns the files that a CORPUS names from `directory`. A TFDS split or a problem counts as one address."""
    if spec.is_problem:
        return [CorpusFile(PROBLEM_PREFIX + spec.dataset, "", "")]
    if spec.is_tfds:
        return [CorpusFile(spec.location, "", "")]
    if os.path.exists(_absolute(paths.split_member(spec.location)[0], directory)):  # noqa: PTH110
        named_files = [("", spec.location)]  # Any comma is part of its name.
    else:
        named_files = [*(("", file) for file in spec.files), *spec.stream_files.items()]
    members = ((stream, *paths.split_member(name)) for stream, name in named_files)
    return [CorpusFile(_absolute(file, directory), member, stream) for stream, file, member in members]


def with_absolute_paths(spec: CorpusSpec, directory: str) -> CorpusSpec:
    """Returns a CORPUS that names from anywhere the files that `spec` names from `directory`."""
    parts = []
    for location, member, stream in files_of(spec, directory):
        path = f"{location}#{member}" if member else location
        parts.append(f"{stream}={path}" if stream else path)
    return dataclasses.replace(spec, location=",".join(parts))


def _absolute(name: str, directory: str) -> str:
    # Symbolic links are kept, since a link's own suffix tells the format and the language.
    return name if "://" in name else os.fspath(Path(directory, os.path.expanduser(name)))  # noqa: PTH111
