"""Parquet, with a column for each side or with Hugging Face's `translation`.

Parquet stores a repeated value once, so a tiny file can stand for any amount of text. Nothing is expanded until the
size of the largest value is known.
"""

import datetime
import decimal
import os
from collections.abc import Callable, Iterator
from typing import IO, Any

from nmt_jax.corpora import columns, named_fields
from nmt_jax.corpora.base import Format, ReadOptions, Record, RecordLayout
from nmt_jax.corpora.named_fields import NumberedObject
from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.records import Example

_BATCH_ROWS = 256
_BATCH_BYTES = 2**26
_MAX_GROUP_BYTES = 2**30  # Unpacked.
_VALUE_BYTES = 16  # What a value counts for beside its text, so that endless empty rows meet the limit too.
_REMEDY = "If its rows really repeat so much, save it as JSON Lines."


def read_pairs(name: str, options: ReadOptions) -> Iterator[Example]:
    def is_needed(title: str) -> bool:
        return title.lower() == "translation" or columns.is_side_title(title, options)

    return named_fields.to_pairs(name, _read_rows(name, is_needed), options, "row")


def read_records(name: str, options: ReadOptions, layout: RecordLayout) -> Iterator[Record]:
    fields = layout.fields(options)

    def is_needed(title: str) -> bool:
        return any(columns.by_name([field], [title]) for field in fields)

    return named_fields.to_records(name, _read_rows(name, is_needed), fields, "row")


FORMAT = Format("Parquet", (".parquet",), read_pairs, read_records)


def _read_rows(name: str, is_needed: Callable[[str], bool]) -> Iterator[NumberedObject]:
    """Yields the needed columns of each row. The first row has None for the others, so that messages can list them."""
    import pyarrow

    with reading.open_bytes(name) as stream:
        size, unpacked = stream.seek(0, os.SEEK_END), 0
        try:
            for number, row in enumerate(_BoundedReader(name, stream, size, is_needed).rows(), 1):  # type: ignore[arg-type]
                unpacked += _text_length(row)
                reading.check_unpacked(name, unpacked, size, _REMEDY)
                yield number, _as_text(row)
        except (pyarrow.ArrowException, ValueError, OverflowError) as error:
            raise UserError(f"{name}: {str(error).rstrip('.')}. It must be Parquet with columns of text.") from None


class _BoundedReader:
    """Reads rows in batches that are sized from the metadata, so that none can expand past `_BATCH_BYTES`."""

    def __init__(self, name: str, stream: IO[bytes], size: int, is_needed: Callable[[str], bool]) -> None:
        import pyarrow.parquet

        self._name, self._size = name, size
        self._file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        self._all_columns = self._file.schema_arrow.names
        self._columns = list(filter(is_needed, self._all_columns))
        prefixes = tuple(f"{column}." for column in self._columns)
        schema = self._file.schema
        self._leaves = [index for index in range(len(schema)) if f"{schema.column(index).path}.".startswith(prefixes)]
        self._encoded_file = pyarrow.parquet.ParquetFile(
            stream, metadata=self._file.metadata, read_dictionary=self._leaves, buffer_size=1 << 20, pre_buffer=False
        )

    def rows(self) -> Iterator[dict[str, Any]]:
        groups = [self._file.metadata.row_group(index) for index in range(self._file.num_row_groups)]
        chunks = [group.column(leaf) for group in groups for leaf in self._leaves]
        stored = sum(max(chunk.total_uncompressed_size, _VALUE_BYTES * chunk.num_values) for chunk in chunks)
        reading.check_unpacked(self._name, stored, self._size, _REMEDY)
        unread = dict.fromkeys(self._all_columns)
        if not self._columns:
            yield unread
            return
        for index in range(len(groups)):
            batch_rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES // self._max_row_bytes(index)))
            for batch in self._file.iter_batches(batch_rows, [index], self._columns, use_threads=False):
                for row in batch.to_pylist():
                    yield unread | row
                    unread = {}

    def _max_row_bytes(self, group_index: int) -> int:
        """An upper bound on the bytes that one row of a row group gives, but for text that is stored in full."""
        group, row_bytes = self._file.metadata.row_group(group_index), 1
        if sum(group.column(leaf).total_uncompressed_size for leaf in self._leaves) > _MAX_GROUP_BYTES:
            raise UserError(
                f"{self._name}: a row group unpacks to more than the limit of {_MAX_GROUP_BYTES >> 30} GB. "
                "Save it with smaller row groups."
            )
        for leaf in self._leaves:
            chunk, column = group.column(leaf), self._file.schema.column(leaf)
            is_list = column.max_repetition_level > 0
            if column.physical_type != "BYTE_ARRAY":
                longest = max(column.length, _VALUE_BYTES)
            elif "DELTA_BYTE_ARRAY" in chunk.encodings:  # Each value may repeat all of the one before.
                longest = chunk.total_uncompressed_size
            elif is_list or chunk.total_uncompressed_size > _BATCH_BYTES // _BATCH_ROWS:
                longest = self._longest_in_dictionary(group_index, column.path) if chunk.has_dictionary_page else 0
            else:
                longest = chunk.total_uncompressed_size
            if is_list:  # All the values may lie in one row.
                if longest * chunk.num_values > _BATCH_BYTES:
                    reading.check_unpacked(self._name, longest * chunk.num_values, self._size, _REMEDY)
            else:
                row_bytes += longest
        return row_bytes

    def _longest_in_dictionary(self, group_index: int, path: str) -> int:
        """Returns the size of a column's longest value. One dictionary-encoded row brings the whole dictionary."""
        import pyarrow
        import pyarrow.compute

        batch = next(self._encoded_file.iter_batches(1, [group_index], [path], use_threads=False), None)
        if batch is None:
            return 0
        values = batch.column(0)
        while pyarrow.types.is_nested(values.type):
            values = values.field(0) if pyarrow.types.is_struct(values.type) else values.values
        values = values.dictionary if pyarrow.types.is_dictionary(values.type) else values
        return pyarrow.compute.max(pyarrow.compute.binary_length(values)).as_py() or 0


def _text_length(value: Any) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, dict | list):
        return sum(map(_text_length, value.values() if isinstance(value, dict) else value))
    return 0


def _as_text(value: Any) -> Any:
    """Converts numbers and dates to text, as the JSON reader does, and pandas' NaN for an empty cell to None."""
    if isinstance(value, str | bool | None):
        return value
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_text, value))
    if isinstance(value, int | float | decimal.Decimal | datetime.date | datetime.time):
        return str(value) if value == value else None
    return value
