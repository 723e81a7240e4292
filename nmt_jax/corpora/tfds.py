"""`tfds:NAME:SPLIT`: a data set of tensorflow-datasets, built and read without TensorFlow."""

import contextlib
import dataclasses
import functools
import importlib
import itertools
import logging
import os
import re
import shutil
import ssl
import struct
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import filelock
from etils import epath

from nmt_jax.corpora.base import ReadOptions, Record
from nmt_jax.corpora.columns import find_columns
from nmt_jax.errors import Outage, UserError, as_user_error, suggest
from nmt_jax.io import cache, paths
from nmt_jax.records import SOURCE, TARGET, Example

log = logging.getLogger(__name__)

PREFIX = "tfds:"
_NAME = re.compile(PREFIX + r"([a-zA-Z]\w*(?:/[\w+.-]+)?(?::[\d*]+\.[\d*]+\.[\d*]+)?):([a-zA-Z].*)")
_RECORDS_A_READ = 4096
_SHUFFLE_BYTES = 64 << 20
_RETRY_SECONDS = (2, 8, 20, 30)  # The waits between attempts at a download.
_LOCAL_FILES = "To use local files, give --train=SOURCE,TARGET and --dev=SOURCE,TARGET (or --test, to evaluate)"


@dataclasses.dataclass(frozen=True)
class Tfds:
    """Yields the pairs in the order of the built files, which tensorflow-datasets shuffles the same way everywhere."""

    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        for number, (source, target) in enumerate(self._rows(self._sides), 1):
            yield Example({SOURCE: source, TARGET: target}, self.name, number)

    def records(self, fields: Sequence[str]) -> Iterator[Record]:
        """Each field is a single text or a class, which is given by its name."""
        rows = self._rows(functools.partial(self._declared, fields))
        return (Record(cells, self.name, number) for number, cells in enumerate(rows, 1))

    def _rows(self, choose: Callable[[Any], Sequence[str]]) -> Iterator[list[str]]:
        if not (parts := _NAME.fullmatch(self.name)):
            raise UserError(
                f"{self.name}: write tfds:NAME[/CONFIG][:VERSION]:SPLIT, as in tfds:wmt14_translate/de-en:train[:1%]."
            )
        data_set, split = parts.groups()
        root = _root()
        with _adapted():
            builder = _find(data_set, root)
            keys = choose(builder.info.features)  # Before a download that may take an hour.
            if not _is_built(builder, root):
                builder = _build(data_set, root)
            shards = self._shards(builder.info.splits, split)
        parse = _module("proto").tf_example_pb2.Example.FromString
        classes = _classes(builder.info.features)
        for shard in shards:
            with _blaming(f"Could not read {shard.filename}", f"Delete {builder.data_dir} and build it again."):
                for record in _records(shard):
                    found = parse(record).features.feature
                    yield [
                        classes[key].get(found[key].int64_list.value[0], "")
                        if key in classes
                        else found[key].bytes_list.value[0].decode()
                        for key in keys
                    ]

    def _declared(self, fields: Sequence[str], features: Any) -> Sequence[str]:
        offered = [*_text_keys(features), *_classes(features)]
        if missing := [field for field in fields if field not in offered]:
            raise UserError(
                f"{self.name} has no text or class {missing[0]}. Set data.fields to some of {', '.join(offered)}."
            )
        return fields

    def _sides(self, features: Any) -> tuple[str, str]:
        keys = list(_text_keys(features))
        labels = tuple(key.rpartition("/")[2] for key in keys)
        if len(keys) < 2:
            raise UserError(f"{self.name} has no two features of plain text. Choose a data set of translations.")
        if columns := find_columns(labels, self.options):
            return keys[columns[0]], keys[columns[1]]
        asked = " to ".join(filter(None, [self.options.source_lang, self.options.target_lang]))
        raise UserError(
            f"{self.name} holds {', '.join(labels)}{f', but you asked for {asked}' if asked else ''}. "
            "Name two of them with --source_lang and --target_lang, or choose another config of the data set."
        )

    def _shards(self, splits: Any, split: str) -> list[Any]:
        for name in (part.partition("[")[0].strip() for part in split.split("+")):
            if name not in (*splits, "all"):
                hint = suggest(name, splits)
                raise UserError(f"{self.name}: there is no split {name}.{hint} Choose from {', '.join(splits)}.")
        with _blaming(self.name, "Write a slice as in train[:1000] or train[10%:20%]."):
            return splits[split].file_instructions


def descriptions(name: str) -> list[epath.Path]:
    """The file that describes each built version of a set. If there is none, a file that does not exist."""
    folder = _root() / name.split(":")[1]
    found = [*folder.glob("*/dataset_info.json"), *folder.glob("*/*/dataset_info.json")] if folder.is_dir() else []
    return sorted(found) or [folder / "dataset_info.json"]


def _root() -> epath.Path:
    return paths.path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")


def _text_keys(feature: Any, key: str = "") -> Iterator[str]:
    """The keys under which a record holds single texts."""
    kinds = _module("core.features")
    if type(feature) in (kinds.FeaturesDict, kinds.Translation):
        for name in sorted(feature.keys()):
            yield from _text_keys(feature[name], f"{key}/{name}" if key else name)
    elif isinstance(feature, kinds.Tensor) and feature.shape == () and feature.np_dtype in (object, str):
        yield key


def _classes(features: Any) -> dict[str, dict[int, str]]:
    """The names of each class feature's values. An example that has no label has -1."""
    kinds = _module("core.features")
    named = features.items() if isinstance(features, kinds.FeaturesDict) else ()
    return {key: dict(enumerate(one.names)) for key, one in named if isinstance(one, kinds.ClassLabel)}


def _find(data_set: str, root: epath.Path) -> Any:
    """The set as it lies in `root`, or else a builder that can make it."""
    load, missing = _module("core.load"), _module("core.registered").DatasetNotFoundError
    remedy = "Check TFDS_DATA_DIR, or delete the set's folder there."
    with _blaming(f"Could not open {data_set} in {root}", remedy), contextlib.suppress(missing):
        return _module("core.read_only_builder").builder_from_files(data_set, data_dir=root)
    name, config = re.split(r"[/:]", data_set)[0], data_set.partition(":")[0].partition("/")[2]
    if name not in (known := load.list_builders(with_community_datasets=False)):
        raise UserError(
            f"tensorflow-datasets has no data set {name}, and {root} holds no {data_set}.{suggest(name, known)} "
            "Check the name, or set TFDS_DATA_DIR to the folder in which it was built."
        )
    with _blaming(f"Could not open {data_set}", "Check the name against the catalogue of tensorflow-datasets."):
        if config and config not in (configs := list(load.builder_cls(name).builder_configs)):
            choices = f"Choose from {', '.join(configs[:20])}{' and more' * (len(configs) > 20)}"
            raise UserError(f"{name} has no config {config}. {choices if configs else 'Leave it out'}.")
        return load.builder(data_set, data_dir=_building_place(root))


def _is_built(builder: Any, root: epath.Path) -> bool:
    return bool(builder.info.splits) and builder.data_path.is_relative_to(root)


def _building_place(root: epath.Path) -> epath.Path:
    """Building renames folders, which a bucket cannot do."""
    return epath.Path(cache.cache_folder() / "tfds") if paths.in_bucket(root) else root


def _build(data_set: str, root: epath.Path) -> Any:
    place = _building_place(root)
    remedy = f"If a download is damaged, delete {place / 'downloads'}. TFDS_DATA_DIR sets the folder. {_LOCAL_FILES}."
    with _blaming(f"Could not build {data_set} in {root}", remedy):
        place.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(place / ".nmt-jax.lock"):
            builder = _find(data_set, root)  # Another process may have held the lock to build it.
            if not builder.info.splits:
                _check_manual_files(builder, place / "downloads" / "manual")
                log.info("Downloading and building %s in %s. This happens once.", data_set, place)
                builder.download_and_prepare(file_format="array_record")
            if not _is_built(builder, root):
                folder = root / builder.info.full_name
                # The descriptions go last, because they mark the set as whole.
                for file in sorted(builder.data_path.iterdir(), key=lambda file: (file.suffix == ".json", file.name)):
                    file.copy(folder / file.name, overwrite=True)
    return builder


def _check_manual_files(builder: Any, folder: epath.Path) -> None:
    """Some WMT corpora must be fetched by hand. Their builder says so only after it has downloaded gigabytes."""
    wmt = _module("translate.wmt")
    if not isinstance(builder, wmt.WmtTranslate):
        return
    language = builder.builder_config.language_pair[0]
    for name in itertools.chain.from_iterable(builder.subsets.values()):
        subset = wmt.DATASET_MAP[name]
        if missing := [file for file in subset.get_manual_dl_files(language) if not (folder / file).exists()]:
            raise UserError(
                f"{builder.info.full_name} includes {name}, which tensorflow-datasets cannot download. Get "
                f"{', '.join(missing)} from {subset.get_url(language)[0]}, into {folder}. {_LOCAL_FILES}."
            )


def _records(shard: Any) -> Iterator[bytes]:
    file = paths.path(shard.filename)
    kind = file.suffix[1:].partition("-")[0]
    if kind not in _READERS:
        raise UserError(f"{file} is in the {kind} format. Build the set again as {' or '.join(_READERS)}.")
    with tempfile.TemporaryDirectory(prefix="nmt-jax-") as folder:
        local = file.copy(Path(folder, file.name)) if paths.in_bucket(file) else file
        yield from _READERS[kind](Path(local), shard.skip, shard.skip + shard.take)


def _array_records(file: Path, start: int, stop: int) -> Iterator[bytes]:
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(os.fspath(file), "readahead_buffer_size:0,max_parallelism:0")  # Threads are slower here.
    if not reader.ok() or reader.num_records() < stop:
        raise ValueError("it is missing or damaged")
    with contextlib.closing(reader):
        for first in range(start, stop, _RECORDS_A_READ):
            yield from reader.read(first, min(first + _RECORDS_A_READ, stop))


def _tf_records(file: Path, start: int, stop: int) -> Iterator[bytes]:
    """What TensorFlow's users have built already: a length and a record, each followed by a checksum."""
    from google_crc32c import value as crc32c

    def checked(size: int) -> bytes:
        data, checksum = stream.read(size), stream.read(4)
        crc = crc32c(data)
        if checksum != struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32):
            raise ValueError("it is damaged")
        return data

    with file.open("rb") as stream:
        records = (checked(int.from_bytes(checked(8), "little")) for _ in range(stop))
        yield from itertools.islice(records, start, None)


_READERS = {"array_record": _array_records, "tfrecord": _tf_records}


def _module(name: str) -> Any:
    try:
        return importlib.import_module(f"tensorflow_datasets.{name}")
    except ImportError as error:
        raise UserError(
            f'A tfds: corpus needs tensorflow-datasets ({error}). Run pip install "nmt-jax[tfds]". {_LOCAL_FILES}.'
        ) from None


@contextlib.contextmanager
def _blaming(what: str, remedy: str) -> Iterator[None]:
    """Builders raise errors of every type for bad input, assertions among them."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and isinstance(outage := as_user_error(error), Outage):
            raise Outage(f"{what}: {outage}") from None  # The files are not at fault, so `remedy` would mislead.
        raise UserError(f"{what}: {_in_one_line(error)}. {remedy}") from None


def _in_one_line(error: BaseException) -> str:
    return " ".join(str(error).split()).rstrip(".")[:600] or type(error).__name__


@contextlib.contextmanager
def _adapted() -> Iterator[None]:
    """Makes tensorflow-datasets work without TensorFlow, in little memory, and give up soon when it is offline."""
    from unittest import mock

    _module("translate")  # Its own search for builders hides a failed import.
    downloader, ended = _module("core.download.downloader"), threading.Event()
    changes: dict[str, dict[str, Any]] = {
        "core.download.downloader": {
            "tf": _TENSORFLOW,
            "MAX_RETRIES": 2,
            "_open_url": functools.partial(_open_url, downloader._open_url, ended),
        },
        "core.download.extractor": {"tf": _TENSORFLOW},
        "core.read_only_builder": {"tf": _TENSORFLOW},
        # It would hold 1 GB of records, then open 1,000 files, where 256 may be the limit. The order stays the same.
        "core.shuffle": {"tf": _TENSORFLOW, "MAX_MEM_BUFFER_SIZE": _SHUFFLE_BYTES, "BUCKETS_NUMBER": 100},
        "core.utils.gcs_utils": {"_is_gcs_disabled": True},  # Or it looks in Google's own bucket, with credentials.
        "core.utils.tqdm_utils": {"_active": sys.stderr.isatty()},
    }
    with contextlib.ExitStack() as stack:
        stack.callback(ended.set)
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        stack.enter_context(mock.patch.object(logging.getLogger("urllib3.connectionpool"), "disabled", True))
        download = functools.partialmethod(_download, downloader._Downloader._sync_download, ended)
        stack.enter_context(mock.patch.object(downloader._Downloader, "_sync_download", download))
        for name, values in changes.items():
            stack.enter_context(mock.patch.multiple(_module(name), create=True, **values))
        yield


@contextlib.contextmanager
def _open_url(original: Callable[..., Any], ended: threading.Event, url: str, **options: Any) -> Iterator[Any]:
    def until_ended(blocks: Iterator[bytes]) -> Iterator[bytes]:
        for block in blocks:
            if ended.is_set():  # After Ctrl-C or a failure, Python would wait for the download's thread.
                raise InterruptedError
            yield block

    with original(url, timeout=(10, 60), **options) as (reply, blocks):
        reply.raw.enforce_content_length = True  # urllib3 1 would take a transfer that breaks off for the whole file.
        yield reply, until_ended(blocks)


def _download(downloader: Any, original: Callable[..., Any], ended: threading.Event, url: str, *arguments: Any) -> Any:
    """Downloads one file, and starts again if the server is busy or the transfer breaks off.

    Within each attempt, urllib3 repeats the request twice at once, or after the server's Retry-After.
    """
    waits = iter(_RETRY_SECONDS)
    while True:
        try:
            return original(downloader, url, *arguments)
        except Exception as error:
            failure = f"Could not download {url}: {_in_one_line(_socket_error(error))}."
            transient, unreachable = _is_transient(error), _is_unreachable(error)
        if not transient or (seconds := next(waits, None)) is None:
            break
        log.warning("%s Trying again in %d s.", failure, seconds)
        if ended.wait(seconds):
            break
    remedy = "Run the same command again later" if transient else "Check the connection"
    raise (Outage if transient or unreachable else UserError)(
        f"{failure} {remedy}. {_LOCAL_FILES}. Or set TFDS_DATA_DIR to a folder that holds the built set, "
        "or its archives in downloads/manual."
    )


def _socket_error(error: BaseException) -> BaseException:
    """The innermost OSError behind the wrappers of requests and urllib3, or `error` itself if there is none."""
    earlier = error.__cause__ or error.__context__
    innermost = _socket_error(earlier) if earlier else error
    return innermost if isinstance(innermost, OSError) else error


def _is_transient(error: Exception) -> bool:
    """Whether the server was reached, but was busy or broke off."""
    from requests import exceptions

    if isinstance(error, exceptions.RetryError | exceptions.ChunkedEncodingError):
        return True
    if re.search(r"HTTP code: (408|429|5\d\d)", str(error)):  # tensorflow-datasets gives the status only as text.
        return True
    timed_out = isinstance(_socket_error(error), TimeoutError) and not isinstance(error, exceptions.ConnectTimeout)
    return timed_out or isinstance(
        _socket_error(error), ConnectionResetError | ConnectionAbortedError | ssl.SSLEOFError
    )


def _is_unreachable(error: Exception) -> bool:
    """Whether no connection could be made. That is not waited out, for this machine may well be offline."""
    from requests import exceptions

    return isinstance(error, exceptions.ConnectionError) and not isinstance(error, exceptions.SSLError)


# The little of TensorFlow that building calls, all of it for local files.
_TENSORFLOW = SimpleNamespace(
    compat=SimpleNamespace(as_text=os.fsdecode),
    errors=SimpleNamespace(UnimplementedError=(), ResourceExhaustedError=(), PermissionDeniedError=PermissionError),
    io=SimpleNamespace(
        gfile=SimpleNamespace(GFile=open, exists=os.path.exists, remove=os.remove, copy=shutil.copyfile)
    ),
)
