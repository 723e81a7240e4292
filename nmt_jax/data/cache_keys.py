"""Tells, without reading them, whether corpora may have changed."""

import hashlib
import importlib.metadata
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from etils import epath

from nmt_jax import problems
from nmt_jax.config.schema import DataConfig
from nmt_jax.corpora import ReadOptions, split_direction, tfds
from nmt_jax.corpora.files import split_files
from nmt_jax.errors import UserError
from nmt_jax.io import downloads, paths
from nmt_jax.problems import registry, word_tokenizers


def is_published(name: str) -> bool:
    """Whether a corpus is fetched by its name."""
    name = _bare(name)
    return paths.is_url(name) or name.startswith((tfds.PREFIX, problems.PREFIX))


def stamp(names: Iterable[str], config: DataConfig) -> str:
    """Changes whenever what `names` give when read as `config` says may change.

    It is "" for a pipe, a generator, a user's tokenizer or a lost file. It begins with the release that made it.
    """
    names = list(names)
    behind = list(_behind(names))
    if not all(isinstance(name, str) for name in behind) or config.tokenizer not in word_tokenizers.BUILT_IN:
        return ""
    marks = [*map(_mark, _files(behind)), *map(_url_mark, _urls(behind))]
    known = [problems.Split.named(name) for name in map(_bare, names) if name.startswith(problems.PREFIX)]
    layouts = [(registry.defaults(registry.require(split.problem).problem), split.parts()) for split in known]
    about = (
        names,
        behind,
        marks,
        ReadOptions.of(config),
        (config.directions, config.memory, config.placeholders),
        layouts,
    )
    return _release() + hashlib.sha256(repr(about).encode()).hexdigest()[:16] if all(marks) else ""


def any_lost(names: Iterable[str]) -> bool:
    behind = list(_behind(names))
    return None in behind or not all(file.exists() for file in _files(behind))


def any_unreachable(names: Iterable[str]) -> bool:
    """Whether a URL among the corpora can be neither downloaded nor found in the cache."""
    return not all(map(_url_mark, _urls(_behind(names))))


def files_of(names: Iterable[str]) -> list[epath.Path]:
    """The files, local or in a bucket, that the corpora are read from."""
    return list(_files(_behind(names)))


def is_outdated(old_stamp: str) -> bool:
    """Whether another release made `old_stamp`. Its readers may have found other pairs in the same files."""
    return bool(old_stamp) and not old_stamp.startswith(_release())


def unchanged_since(names: Iterable[str], moment: float) -> bool:
    """Whether the corpora are local files, all of which were last written before `moment`, in seconds of the epoch."""
    behind = list(_behind(names))
    files = list(_files(behind))
    if any(_urls(behind)) or not all(not paths.in_bucket(file) and Path(file).is_file() for file in files):
        return False
    return all(max(status.st_mtime, status.st_ctime) <= moment for status in map(os.stat, files))


def _release() -> str:
    return f"{importlib.metadata.version('nmt-jax')}+"


def _behind(names: Iterable[str]) -> Iterator[object]:
    """The corpora, with those that a problem reads in its place. One that is not registered gives None."""
    for name in map(_bare, names):
        if not name.startswith(problems.PREFIX):
            yield name
        elif (split := problems.Split.named(name)).is_known:
            yield from (part.source for part in split.parts())
        else:
            yield None


def _bare(name: str) -> str:
    return split_direction(name)[1]


def _files(behind: Iterable[object]) -> Iterator[epath.Path]:
    for name in (name for name in behind if isinstance(name, str)):
        if name.startswith(tfds.PREFIX):
            yield from tfds.descriptions(name)
        elif not paths.is_url(name) and (whole := paths.path(name)).exists():
            yield whole / "prepared.json" if (whole / "shards").is_dir() else whole
        else:
            yield from (paths.path(part) for part in _parts(name) if not paths.is_url(part))


def _urls(behind: Iterable[object]) -> Iterator[str]:
    return (part for name in behind if isinstance(name, str) for part in _parts(name) if paths.is_url(part))


def _parts(corpus: str) -> list[str]:
    plain, by_stream = split_files(corpus)
    return [paths.split_member(part)[0] for part in (*plain, *by_stream.values())]


def _url_mark(url: str) -> tuple[object, ...]:
    try:
        return (downloads.content_hash(url),)
    except UserError:  # Whoever goes on to read the corpus reports it.
        return ()


def _mark(file: epath.Path) -> tuple[object, ...]:
    if not file.exists():
        return ()
    if paths.in_bucket(file):
        found = file.stat()
        return () if found.is_directory else (found.length, found.mtime)
    local = Path(file).stat()
    return (local.st_ino, local.st_size, local.st_mtime_ns, local.st_ctime_ns) if stat.S_ISREG(local.st_mode) else ()
