"""Parquet, with a column for each side or with Hugging Face's `translation`."""

import dataclasses
from collections.abc import Iterator

from nmt_jax.corpora.base import ReadOptions
from nmt_jax.corpora.columns import Fields
from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.records import Example

_ROWS_AT_ONCE = 256
_LARGEST_GROUP = 2**30


@dataclasses.dataclass(frozen=True)
class Parquet:
    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        import pyarrow
        import pyarrow.parquet

        number, fields = 0, Fields(self.name, self.options)
        with reading.open_bytes(self.name) as stream:
            try:
                table = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
                groups = map(table.metadata.row_group, range(table.num_row_groups))
                if any(group.total_byte_size > _LARGEST_GROUP for group in groups):
                    raise ValueError("a row group unpacks to more than the limit of 1 GB")
                for batch in table.iter_batches(_ROWS_AT_ONCE, use_threads=False):
                    for record in batch.to_pylist():
                        number += 1
                        yield Example(fields(record), self.name, number)
            except (pyarrow.ArrowException, ValueError) as error:
                place = f"{self.name}, row {number}" if number else self.name
                raise UserError(
                    f"{place}: {str(error).rstrip('.')}. It must be Parquet with two columns of text."
                ) from None
