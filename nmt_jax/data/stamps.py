"""Tells, without reading them, whether corpora may have changed."""

import hashlib
import importlib.metadata
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from etils import epath

from nmt_jax import files, problems
from nmt_jax.config.schema import DataConfig
from nmt_jax.corpora import tfds


def is_published(name: str) -> bool:
    """Whether a corpus is fetched by its name."""
    return files.is_url(name) or name.startswith((tfds.PREFIX, problems.PREFIX))


def stamp(names: Iterable[str], config: DataConfig) -> str:
    """Changes whenever what `names` give when read as `config` says may change.

    It is "" for a pipe, a generator or a lost file. A URL is downloaded once, and so never changes.
    """
    names = list(names)
    behind = list(_behind(names))
    if not all(isinstance(name, str) for name in behind):
        return ""
    marks = [_mark(file) for file in _files(behind)]
    reading = config.source_lang, config.target_lang, config.encoding
    about = names, behind, marks, reading, importlib.metadata.version("nmt-jax")
    return hashlib.sha256(repr(about).encode()).hexdigest()[:16] if all(marks) else ""


def any_lost(names: Iterable[str]) -> bool:
    behind = list(_behind(names))
    return None in behind or not all(file.exists() for file in _files(behind))


def _behind(names: Iterable[str]) -> Iterator[object]:
    """The corpora, with those that a problem reads in its place. One that is not registered gives None."""
    for name in names:
        if not name.startswith(problems.PREFIX):
            yield name
        else:
            yield from split.sources() if (split := problems.Split.named(name)).is_known else [None]


def _files(behind: Iterable[object]) -> Iterator[epath.Path]:
    for name in (name for name in behind if isinstance(name, str)):
        if name.startswith(tfds.PREFIX):
            yield from tfds.descriptions(name)
        elif not files.is_url(name) and (whole := files.path(name)).exists():
            yield whole / "prepared.json" if whole.is_dir() else whole
        else:
            parts = (part.strip() for part in name.split(","))
            yield from (files.path(files.split_member(part)[0]) for part in parts if not files.is_url(part))


def _mark(file: epath.Path) -> tuple[object, ...]:
    if not file.exists():
        return ()
    if files.in_bucket(file):
        found = file.stat()
        return () if found.is_directory else (found.length, found.mtime)
    local = Path(file).stat()
    return (local.st_ino, local.st_size, local.st_mtime_ns, local.st_ctime_ns) if stat.S_ISREG(local.st_mode) else ()
