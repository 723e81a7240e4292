"""JSON Lines: `{"source": …, "target": …}`, `{"en": …, "de": …}` or `{"translation": {"en": …, "de": …}}`."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

from nmt_jax.corpora.base import ReadOptions
from nmt_jax.corpora.columns import Fields
from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.records import SIDES, Example


@dataclasses.dataclass(frozen=True)
class JsonLines:
    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        fields = Fields(self.name, self.options)
        for number, line in enumerate(reading.read_lines(self.name, self.options.encoding), 1):
            try:
                texts = fields(_object(line)) if line.strip() else dict.fromkeys(SIDES, "")
            except (ValueError, RecursionError) as error:
                cause = f"not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
                cause = "it is nested too deeply" if isinstance(error, RecursionError) else cause
                cause = "it begins a JSON array" if line.strip() == "[" else cause
                raise UserError(
                    f"{self.name}, line {number}: {cause}. "
                    'Each line must be one object, such as {"source": "Hello", "target": "Hallo"}.'
                ) from None
            yield Example(texts, self.name, number)


def _object(line: str) -> dict[str, Any]:
    record = json.loads(line, strict=False, parse_int=str, parse_float=str)
    if not isinstance(record, dict):
        raise ValueError("not an object")
    return record
