"""What translating gives."""

import dataclasses
from typing import NamedTuple

from nmt_jax.inference.alignment import Links, Values


@dataclasses.dataclass(frozen=True)
class Translation:
    text: str
    score: float  # The log-probability over the length penalty. A line that was split has the mean of its parts.
    words: tuple[str, ...] = ()  # Those that a tagger has tagged.
    log_probability: float = 0.0
    alignment: Links | None = None  # If it was asked for: pairs of a source word and a target word.
    factors: Values = ()  # Likewise: for each target factor, the value of each word.


class Found(NamedTuple):
    """The outcome of one search. Its notices are told only if it is used."""

    translations: list[Translation]
    notices: list[str]

    def rewritten(self, text: str) -> "Found":
        return self._replace(translations=[dataclasses.replace(self.translations[0], text=text, alignment=None)])
