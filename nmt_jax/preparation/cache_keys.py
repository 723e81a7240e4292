"""Cache keys of corpora, which tell without reading them whether they may have changed."""

import hashlib
import importlib.metadata
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from etils import epath

from nmt_jax import problems
from nmt_jax.config.schema import DataConfig
from nmt_jax.corpora import CorpusSpec, ReadOptions, tfds
from nmt_jax.data import store
from nmt_jax.errors import UserError
from nmt_jax.io import downloads, paths
from nmt_jax.tasks import word_tokenizers

Signature = tuple[object, ...]  # Changes whenever a file does. It is empty if that cannot be known.


def cache_key(specs: Sequence[CorpusSpec], config: DataConfig) -> str:
    """Returns a key that changes whenever the examples of `specs`, read as `config` says, may change.

    It is "" for a pipe, a generator, a user's tokenizer or a lost file. It begins with the release that made it.
    """
    inputs = _Inputs(specs)
    if inputs.has_generator or inputs.has_unknown_problem or config.tokenizer not in word_tokenizers.BUILT_IN:
        return ""
    signatures = [*map(_file_signature, inputs.files()), *map(_url_signature, inputs.urls())]
    if not all(signatures):
        return ""
    splits = [problems.Split.from_spec(spec) for spec in specs if spec.is_problem]
    description = (
        list(map(str, specs)),
        [spec.location for spec in inputs.specs],
        signatures,
        ReadOptions.of(config),
        (config.directions, config.memory, config.placeholders),
        [(problems.require(split.problem).problem.stated_settings(), split.parts()) for split in splits],
    )
    return _release_prefix() + hashlib.sha256(repr(description).encode()).hexdigest()[:16]


def is_from_another_release(key: str) -> bool:
    """Returns whether another release made a cache key. Its readers may have found other pairs in the same files."""
    return bool(key) and not key.startswith(_release_prefix())


def any_lost(specs: Iterable[CorpusSpec]) -> bool:
    """Returns whether a file of the corpora is gone, or one of them is a problem that is not registered."""
    inputs = _Inputs(specs)
    return inputs.has_unknown_problem or not all(file.exists() for file in inputs.files())


def any_unreachable(specs: Iterable[CorpusSpec]) -> bool:
    """Returns whether a URL of the corpora can be neither downloaded nor found in the cache."""
    return not all(map(_url_signature, _Inputs(specs).urls()))


def unchanged_since(specs: Iterable[CorpusSpec], timestamp: float) -> bool:
    """Returns whether the corpora are local files, all of which were last written before `timestamp`."""
    inputs = _Inputs(specs)
    files = list(inputs.files())
    if any(inputs.urls()) or any(paths.in_bucket(file) or not Path(file).is_file() for file in files):
        return False
    return all(max(status.st_mtime, status.st_ctime) <= timestamp for status in map(os.stat, files))


def corpus_files(names: Iterable[str]) -> list[epath.Path]:
    """Returns the files, local or in a bucket, that the corpora `names` are read from."""
    return list(_Inputs(map(CorpusSpec.parse, names)).files())


class _Inputs:
    """What corpora are read from, with each problem's split replaced by the corpora that it stands for."""

    def __init__(self, specs: Iterable[CorpusSpec]) -> None:
        self.specs: list[CorpusSpec] = []
        self.has_generator = self.has_unknown_problem = False
        for spec in specs:
            if spec.is_file_set:
                self.specs += spec.expand()[0] or [spec]
            elif not spec.is_problem:
                self.specs.append(spec)
            elif not (split := problems.Split.from_spec(spec)).is_registered:
                self.has_unknown_problem = True
            else:
                sources = [part.source for part in split.parts()]
                self.specs += [CorpusSpec(source) for source in sources if isinstance(source, str)]
                self.has_generator |= any(map(callable, sources))

    def files(self) -> Iterator[epath.Path]:
        for spec in self.specs:
            if spec.is_tfds:
                yield from tfds.descriptions(spec.location)
            elif not paths.is_url(spec.location) and (path := paths.path(spec.location)).exists():
                yield path / store.MANIFEST if (path / store.SHARDS).is_dir() else path
            else:
                yield from (paths.path(file) for file in spec.outer_files if not paths.is_url(file))

    def urls(self) -> Iterator[str]:
        return (file for spec in self.specs for file in spec.outer_files if paths.is_url(file))


def _release_prefix() -> str:
    return f"{importlib.metadata.version('nmt-jax')}+"


def _url_signature(url: str) -> Signature:
    try:
        return (downloads.content_hash(url),)
    except UserError:  # Whoever goes on to read the corpus reports it.
        return ()


def _file_signature(file: epath.Path) -> Signature:
    if not file.exists():
        return ()
    if paths.in_bucket(file):
        remote = file.stat()
        return () if remote.is_directory else (remote.length, remote.mtime)
    local = Path(file).stat()
    return (local.st_ino, local.st_size, local.st_mtime_ns, local.st_ctime_ns) if stat.S_ISREG(local.st_mode) else ()
