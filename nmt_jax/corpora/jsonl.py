"""JSON Lines: `{"source": …, "target": …}`, `{"en": …, "de": …}` or `{"translation": {"en": …, "de": …}}`."""

import dataclasses
import json
from collections.abc import Iterator

from nmt_jax import files
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.corpora.columns import find_columns
from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, Example


@dataclasses.dataclass(frozen=True)
class JsonLines:
    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        for number, line in enumerate(files.read_lines(self.name, self.options.encoding), 1):
            try:
                texts = self._texts(line) if line.strip() else ["", ""]
            except (ValueError, RecursionError) as error:
                cause = f"not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
                raise UserError(
                    f"{self.name}, line {number}: {cause}. "
                    'Each line must be one object, such as {"source": "Hello", "target": "Hallo"}.'
                ) from None
            yield Example(dict(zip(SIDES, texts, strict=True)), self.name, number)

    def _texts(self, line: str) -> list[str]:
        record = json.loads(line, strict=False, parse_int=str, parse_float=str)
        if not isinstance(record, dict):
            raise ValueError("not an object")
        if isinstance(record.get("translation"), dict):
            record = record["translation"]
        labels = tuple(record)
        columns = find_columns(labels, self.options)
        if columns is None:
            raise ValueError(
                f"it has no `source` and `target`, but {', '.join(labels[:20]) or 'no fields'}. "
                "If these are languages, name two with --source_lang and --target_lang"
            )
        texts = []
        for label in (labels[index] for index in columns):
            text = "" if record[label] is None else record[label]
            if not isinstance(text, str):
                raise ValueError(f"`{label}` is not text")
            text.encode()  # Half of a surrogate pair is valid JSON, but no text.
            texts.append(text)
        return texts
