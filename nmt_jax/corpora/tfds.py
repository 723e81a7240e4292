"""`tfds:NAME:SPLIT`: a data set of tensorflow-datasets, built and read without TensorFlow."""

import contextlib
import functools
import itertools
import logging
import os
import re
import struct
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
from etils import epath

from nmt_jax.corpora.base import ReadOptions, Record, RecordLayout
from nmt_jax.corpora.columns import find_sides
from nmt_jax.corpora.language_codes import language_arguments
from nmt_jax.corpora.tfds_patches import import_tfds, local_files_hint, one_line, patched
from nmt_jax.errors import Outage, UserError, as_user_error, suggest
from nmt_jax.io import cache, paths
from nmt_jax.records import SOURCE, TARGET, Example

log = logging.getLogger(__name__)

_NAME = re.compile(r"tfds:([a-zA-Z]\w*(?:/[\w+.-]+)?(?::[\d*]+\.[\d*]+\.[\d*]+)?):([a-zA-Z].*)")
_RECORDS_PER_READ = 4096


def read_pairs(name: str, options: ReadOptions) -> Iterator[Example]:
    """Yields the pairs in the order of the built files, which tensorflow-datasets shuffles the same way everywhere."""
    for number, (source, target) in enumerate(_read_rows(name, functools.partial(_find_side_keys, name, options)), 1):
        yield Example({SOURCE: source, TARGET: target}, name, number)


def read_records(name: str, options: ReadOptions, layout: RecordLayout) -> Iterator[Record]:
    """Returns the requested fields, each of which is a single text or a class. A class is given by its name."""
    rows = _read_rows(name, functools.partial(_check_fields, name, layout.fields(options)))
    return (Record(cells, name, number) for number, cells in enumerate(rows, 1))


def _read_rows(name: str, choose: Callable[[Any], Sequence[str]]) -> Iterator[list[str]]:
    """Builds the set if need be, and yields each example's texts for the keys that `choose` picks from its features."""
    if not (parts := _NAME.fullmatch(name)):
        raise UserError(
            f"{name}: write tfds:NAME[/CONFIG][:VERSION]:SPLIT, as in tfds:wmt14_translate/de-en:train[:1%]."
        )
    data_set, split = parts.groups()
    root = _data_dir()
    with patched():
        builder = _find_builder(data_set, root)
        keys = choose(builder.info.features)  # Before a download that may take an hour.
        if not _is_built(builder, root):
            builder = _build(data_set, root)
        shards = _find_shards(name, builder.info.splits, split)
    parse = import_tfds("proto").tf_example_pb2.Example.FromString
    classes = _class_names(builder.info.features)
    for shard in shards:
        with _reporting_errors(f"Could not read {shard.filename}", f"Delete {builder.data_dir} and build it again."):
            for record in _read_shard(shard):
                values = parse(record).features.feature
                yield [
                    classes[key].get(values[key].int64_list.value[0], "")
                    if key in classes
                    else values[key].bytes_list.value[0].decode()
                    for key in keys
                ]


def _check_fields(name: str, fields: Sequence[str], features: Any) -> Sequence[str]:
    available = [*_text_keys(features), *_class_names(features)]
    if missing := [field for field in fields if field not in available]:
        raise UserError(f"{name} has no text or class {missing[0]}. Set data.fields to some of {', '.join(available)}.")
    return fields


def _find_side_keys(name: str, options: ReadOptions, features: Any) -> tuple[str, str]:
    keys = list(_text_keys(features))
    labels = tuple(key.rpartition("/")[2] for key in keys)
    if len(keys) < 2:
        raise UserError(f"{name} has no two features of plain text. Choose a data set of translations.")
    if columns := find_sides(labels, options):
        return keys[columns[0]], keys[columns[1]]
    requested = " to ".join(filter(None, [options.source_lang, options.target_lang]))
    mismatch = f", but you asked for {requested}" if requested else ""
    raise UserError(
        f"{name} holds {', '.join(labels)}{mismatch}. "
        f"Name two of them with {language_arguments()}, or choose another config of the data set."
    )


def _find_shards(name: str, splits: Any, split: str) -> list[Any]:
    for split_name in (part.partition("[")[0].strip() for part in split.split("+")):
        if split_name not in (*splits, "all"):
            hint = suggest(split_name, splits)
            raise UserError(f"{name}: there is no split {split_name}.{hint} Choose from {', '.join(splits)}.")
    with _reporting_errors(name, "Write a slice as in train[:1000] or train[10%:20%]."):
        return splits[split].file_instructions


def descriptions(name: str) -> list[epath.Path]:
    """Returns the `dataset_info.json` of each built version of a set, or one missing file if none is built."""
    folder = _data_dir() / name.split(":")[1]
    files = [*folder.glob("*/dataset_info.json"), *folder.glob("*/*/dataset_info.json")] if folder.is_dir() else []
    return sorted(files) or [folder / "dataset_info.json"]


def _data_dir() -> epath.Path:
    return paths.path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")


def _text_keys(feature: Any, key: str = "") -> Iterator[str]:
    """The keys under which a record holds single texts."""
    kinds = import_tfds("core.features")
    if type(feature) in (kinds.FeaturesDict, kinds.Translation):
        for name in sorted(feature.keys()):
            yield from _text_keys(feature[name], f"{key}/{name}" if key else name)
    elif isinstance(feature, kinds.Tensor) and feature.shape == () and feature.np_dtype in (object, str):
        yield key


def _class_names(features: Any) -> dict[str, dict[int, str]]:
    """The names of each class feature's values. An example that has no label has -1."""
    kinds = import_tfds("core.features")
    named = features.items() if isinstance(features, kinds.FeaturesDict) else ()
    return {key: dict(enumerate(feature.names)) for key, feature in named if isinstance(feature, kinds.ClassLabel)}


def _find_builder(data_set: str, root: epath.Path) -> Any:
    """Returns a builder for the set as it is built in `root`, or else one that can build it."""
    load, missing = import_tfds("core.load"), import_tfds("core.registered").DatasetNotFoundError
    remedy = "Check TFDS_DATA_DIR, or delete the set's folder there."
    with _reporting_errors(f"Could not open {data_set} in {root}", remedy), contextlib.suppress(missing):
        return import_tfds("core.read_only_builder").builder_from_files(data_set, data_dir=root)
    name, config = re.split(r"[/:]", data_set)[0], data_set.partition(":")[0].partition("/")[2]
    if name not in (known := load.list_builders(with_community_datasets=False)):
        raise UserError(
            f"tensorflow-datasets has no data set {name}, and {root} holds no {data_set}.{suggest(name, known)} "
            "Check the name, or set TFDS_DATA_DIR to the folder in which it was built."
        )
    with _reporting_errors(
        f"Could not open {data_set}", "Check the name against the catalogue of tensorflow-datasets."
    ):
        if config and config not in (configs := list(load.builder_cls(name).builder_configs)):
            choices = f"Choose from {', '.join(configs[:20])}"
            if len(configs) > 20:
                choices += " and more"
            raise UserError(f"{name} has no config {config}. {choices if configs else 'Leave it out'}.")
        return load.builder(data_set, data_dir=_build_folder(root))


def _is_built(builder: Any, root: epath.Path) -> bool:
    return bool(builder.info.splits) and builder.data_path.is_relative_to(root)


def _build_folder(root: epath.Path) -> epath.Path:
    """Returns where to build: `root`, or the cache if `root` is a bucket, which cannot rename folders."""
    return epath.Path(cache.cache_folder() / "tfds") if paths.in_bucket(root) else root


def _build(data_set: str, root: epath.Path) -> Any:
    build_folder = _build_folder(root)
    downloads = build_folder / "downloads"
    remedy = f"If a download is damaged, delete {downloads}. TFDS_DATA_DIR sets the folder. {local_files_hint()}."
    with _reporting_errors(f"Could not build {data_set} in {root}", remedy):
        build_folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(build_folder / ".nmt-jax.lock"):
            builder = _find_builder(data_set, root)  # Another process may have held the lock to build it.
            if not builder.info.splits:
                _check_manual_files(builder, downloads / "manual")
                log.info("Downloading and building %s in %s. This happens once.", data_set, build_folder)
                builder.download_and_prepare(file_format="array_record")
            if not _is_built(builder, root):
                folder = root / builder.info.full_name
                # The descriptions go last, because they mark the set as whole.
                for file in sorted(builder.data_path.iterdir(), key=lambda file: (file.suffix == ".json", file.name)):
                    file.copy(folder / file.name, overwrite=True)
    return builder


def _check_manual_files(builder: Any, folder: epath.Path) -> None:
    """Refuses a WMT set whose manual downloads are missing. Its builder says so only after fetching gigabytes."""
    wmt = import_tfds("translate.wmt")
    if not isinstance(builder, wmt.WmtTranslate):
        return
    language = builder.builder_config.language_pair[0]
    for name in itertools.chain.from_iterable(builder.subsets.values()):
        subset = wmt.DATASET_MAP[name]
        if missing := [file for file in subset.get_manual_dl_files(language) if not (folder / file).exists()]:
            raise UserError(
                f"{builder.info.full_name} includes {name}, which tensorflow-datasets cannot download. Get "
                f"{', '.join(missing)} from {subset.get_url(language)[0]}, into {folder}. {local_files_hint()}."
            )


def _read_shard(shard: Any) -> Iterator[bytes]:
    file = paths.path(shard.filename)
    kind = file.suffix[1:].partition("-")[0]
    if kind not in _READERS:
        raise UserError(f"{file} is in the {kind} format. Build the set again as {' or '.join(_READERS)}.")
    with tempfile.TemporaryDirectory(prefix="nmt-jax-") as folder:
        local = file.copy(Path(folder, file.name)) if paths.in_bucket(file) else file
        yield from _READERS[kind](Path(local), shard.skip, shard.skip + shard.take)


def _read_array_records(file: Path, start: int, stop: int) -> Iterator[bytes]:
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(os.fspath(file), "readahead_buffer_size:0,max_parallelism:0")  # Threads are slower here.
    if not reader.ok() or reader.num_records() < stop:
        raise ValueError("it is missing or damaged")
    with contextlib.closing(reader):
        for first in range(start, stop, _RECORDS_PER_READ):
            yield from reader.read(first, min(first + _RECORDS_PER_READ, stop))


def _read_tfrecords(file: Path, start: int, stop: int) -> Iterator[bytes]:
    """Reads TensorFlow's own format: a length and then a record, each followed by a masked CRC."""
    from google_crc32c import value as crc32c

    def read_checked(size: int) -> bytes:
        data, checksum = stream.read(size), stream.read(4)
        crc = crc32c(data)
        if checksum != struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32):
            raise ValueError("it is damaged")
        return data

    with file.open("rb") as stream:
        records = (read_checked(int.from_bytes(read_checked(8), "little")) for _ in range(stop))
        yield from itertools.islice(records, start, None)


_READERS = {"array_record": _read_array_records, "tfrecord": _read_tfrecords}


@contextlib.contextmanager
def _reporting_errors(what: str, remedy: str) -> Iterator[None]:
    """Turns any error into a UserError, since builders raise every type for bad input, assertions among them."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and isinstance(outage := as_user_error(error), Outage):
            raise Outage(f"{what}: {outage}") from None  # The files are not at fault, so `remedy` would mislead.
        raise UserError(f"{what}: {one_line(error)}. {remedy}") from None
