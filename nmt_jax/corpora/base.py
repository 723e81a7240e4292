"""What every corpus format offers, and what it is told."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from nmt_jax.config.schema import DataConfig
from nmt_jax.records import Example


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    source_lang: str = ""
    target_lang: str = ""
    encoding: str = "utf-8"
    task: str = ""  # A problem's split knows its own. Any other corpus is then read for translation.
    fields: tuple[str, ...] = ()
    tokenizer: str = ""
    multilingual: bool = False  # Whether each example needs its direction.
    columns: tuple[str, ...] = ()  # The source's and the target's, by title or number.
    is_glossary: bool = False  # Its further cells are notes, and no flag names its columns.

    @property
    def text_encoding(self) -> str:
        """What to pass to `reading`. It is empty for a glossary, which --encoding does not cover."""
        return "" if self.is_glossary else self.encoding

    @classmethod
    def of(cls, data: DataConfig) -> "ReadOptions":
        languages = data.source_lang, data.target_lang
        return cls(
            *languages, data.encoding, data.task, data.fields, data.tokenizer, bool(data.directions), data.columns
        )


class Record(NamedTuple):
    """The declared fields of one row. A list is a text that is split into words already."""

    cells: Sequence[str | list[str]]
    file: str
    line: int
    fault: str = ""


class Corpus(Protocol):
    """Yields an example for every record, usable or not, so that the caller can count what it leaves out."""

    def __iter__(self) -> Iterator[Example]: ...
