"""What every corpus format offers, and what it is told."""

import dataclasses
from collections.abc import Iterator
from typing import Protocol

from nmt_jax.records import Example


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    source_lang: str = ""
    target_lang: str = ""
    encoding: str = "utf-8"


class Corpus(Protocol):
    """Yields an example for every record, usable or not, so that the caller can count what it leaves out."""

    def __iter__(self) -> Iterator[Example]: ...
