"""JSON Lines, or a JSON array, of `{"source": …, "target": …}`, `{"en": …, "de": …}` or `{"translation": {…}}`."""

import dataclasses
from collections.abc import Iterator

from nmt_jax.corpora.base import ReadOptions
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
