"""JSON Lines, or a JSON array, of `{"source": …, "target": …}`, `{"en": …, "de": …}` or `{"translation": {…}}`."""

import dataclasses
from collections.abc import Iterator, Sequence

from nmt_jax.corpora.base import ReadOptions, Record
from nmt_jax.corpora.json_records import read_json_records
from nmt_jax.corpora.keyed import keyed_examples
from nmt_jax.records import Example


@dataclasses.dataclass(frozen=True)
class JsonLines:
    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        records = read_json_records(self.name, self.options.text_encoding, '{"source": "Hello", "target": "Hallo"}')
        return keyed_examples(self.name, records, self.options, "line")


def read_fields(name: str, fields: Sequence[str], encoding: str) -> Iterator[Record]:
    from nmt_jax.corpora.fields import jsonl

    return jsonl.read(name, fields, encoding)
