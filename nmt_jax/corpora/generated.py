"""Pairs that a user's function yields."""

import dataclasses
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence

from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, Example, is_text


@dataclasses.dataclass(frozen=True)
class Generated:
    function: Callable[[], Iterable[Sequence[str]]]
    name: str

    def __iter__(self) -> Iterator[Example]:
        for number, pair in enumerate(self._pairs(), 1):
            is_pair = isinstance(pair, list | tuple) and len(pair) == 2
            if not (is_pair and all(map(is_text, pair))):
                raise UserError(f"{self.name}, pair {number}: it is {pair!r:.80}. Yield two strings at a time.")
            texts = (text.rstrip("\r\n") for text in pair)  # So that the lines of an open file will do.
            yield Example(dict(zip(SIDES, texts, strict=True)), self.name, number)

    def _pairs(self) -> Iterator[Sequence[str]]:
        try:
            yield from self.function()
        except Exception as error:
            place = "".join(
                f"{at.filename}, line {at.lineno}: " for at in traceback.extract_tb(error.__traceback__)[1:2]
            )
            raise UserError(f"{place}{type(error).__name__}: {error}. Correct the generator of {self.name}.") from None
