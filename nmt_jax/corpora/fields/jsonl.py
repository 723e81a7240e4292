"""Records whose fields have names, an example each: JSON Lines, a JSON array or Parquet."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from nmt_jax.corpora import naming
from nmt_jax.corpora.base import Record
from nmt_jax.corpora.delimited import SAMPLE
from nmt_jax.corpora.json_records import NumberedRecord, read_json_records
from nmt_jax.corpora.parquet import read_parquet_records
from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.records import is_text


def read(name: str, fields: Sequence[str], encoding: str) -> Iterator[Record]:
    return _records(name, read_json_records(name, encoding, '{"text": "Hello", "label": "en"}'), fields, "line")


def read_parquet(name: str, fields: Sequence[str]) -> Iterator[Record]:
    rows = read_parquet_records(name, lambda column: any(naming.by_name([field], [column]) for field in fields))
    return _records(name, rows, fields, "row")


def _records(name: str, objects: Iterator[NumberedRecord], fields: Sequence[str], unit: str) -> Iterator[Record]:
    """`unit` is what the objects' numbers count. One that lacks a field has that fault, unless all the first do."""
    head = list(itertools.islice(objects, SAMPLE))
    sample = [(number, record) for number, record in head if record is not None]
    if sample and not any(naming.by_name(fields, list(record)) for _, record in sample):
        number, record = sample[0]
        raise UserError(
            f"{name}, {unit} {number}: it has {', '.join(itertools.islice(record, 20)) or 'no fields':.400}, and needs "
            f"{' and '.join(fields)}. To read others, name them, as in --config.data.fields=sentence,topic."
        )
    for number, item in itertools.chain(head, objects):
        if item is None or not (columns := naming.by_name(fields, list(item))):
            yield Record([""] * len(fields), name, number, "" if item is None else "missing_field")
            continue
        values, place = list(item.values()), f"{name}, {unit} {number}"
        cells = [_cell(values[column], field, place) for field, column in zip(fields, columns, strict=True)]
        yield Record(cells, name, number)


def _cell(value: Any, field: str, place: str) -> str | list[str]:
    if value is None or isinstance(value, bool):
        return "" if value is None else json.dumps(value)
    texts = value if isinstance(value, list) else [value]
    if not all(map(is_text, texts)):
        raise UserError(f"{place}: `{field}` is neither text nor a list of words. Correct it.")
    if sum(map(len, texts)) > reading.MAX_LINE_CHARACTERS:
        raise UserError(
            f"{place}: `{field}` is longer than the limit of {reading.MAX_LINE_CHARACTERS:,} characters. Split it."
        )
    return value
