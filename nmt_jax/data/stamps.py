"""Tells, without reading them, whether corpora may have changed."""

import hashlib
import importlib.metadata
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from etils import epath

from nmt_jax import problems, streams
from nmt_jax.config.schema import DataConfig
from nmt_jax.corpora import ReadOptions, split_direction, tfds
from nmt_jax.io import paths
from nmt_jax.problems import registry, tokenizers


def is_published(name: str) -> bool:
    """Whether a corpus is fetched by its name."""
    name = _bare(name)
    return paths.is_url(name) or name.startswith((tfds.PREFIX, problems.PREFIX))


def stamp(names: Iterable[str], config: DataConfig) -> str:
    """Changes whenever what `names` give when read as `config` says may change.

    It is "" for a pipe, a generator, a user's tokenizer or a lost file. A URL is downloaded once, so it stays.
    """
    names = list(names)
    behind = list(_behind(names))
    if not all(isinstance(name, str) for name in behind) or config.tokenizer not in tokenizers.BUILT_IN:
        return ""
    marks = [_mark(file) for file in _files(behind)]
    known = [problems.Split.named(name) for name in map(_bare, names) if name.startswith(problems.PREFIX)]
    layouts = [(registry.defaults(registry.require(split.problem).problem), split.parts()) for split in known]
    about = (
        names,
        behind,
        marks,
        ReadOptions.of(config),
        (config.directions, config.memory, config.placeholders),
        layouts,
        importlib.metadata.version("nmt-jax"),
    )
    return hashlib.sha256(repr(about).encode()).hexdigest()[:16] if all(marks) else ""


def any_lost(names: Iterable[str]) -> bool:
    behind = list(_behind(names))
    return None in behind or not all(file.exists() for file in _files(behind))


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
            plain, others = streams.split_roles(name)
            parts = [*map(str.strip, plain.split(",")), *others.values()]
            yield from (paths.path(paths.split_member(part)[0]) for part in parts if not paths.is_url(part))


def _mark(file: epath.Path) -> tuple[object, ...]:
    if not file.exists():
        return ()
    if paths.in_bucket(file):
        found = file.stat()
        return () if found.is_directory else (found.length, found.mtime)
    local = Path(file).stat()
    return (local.st_ino, local.st_size, local.st_mtime_ns, local.st_ctime_ns) if stat.S_ISREG(local.st_mode) else ()
