"""What translation needs of a model: token ids in, token ids out."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from nmt_jax.config.schema import KEYS, DecodeConfig
from nmt_jax.errors import UserError

Ids = Sequence[int]
MOST_BATCH_SIZE = 4096


@dataclasses.dataclass(frozen=True)
class Decoding:
    """How to search."""

    beam: int
    length_penalty: float
    n_best: int = 1
    batch_size: int | None = None  # Sentences. None leaves it to the backend.

    @classmethod
    def choose(
        cls,
        defaults: DecodeConfig,
        beam: int | None = None,
        length_penalty: float | None = None,
        n_best: int = 1,
        batch_size: int | None = None,
    ) -> "Decoding":
        """Checks a user's choices, and takes the model's defaults for those left out."""
        n_best = checked_like("n_best", n_best, "decode.beam")
        beam = max(defaults.beam, n_best) if beam is None else checked_like("beam", beam, "decode.beam")
        if n_best > beam:
            raise UserError(f"n_best is {n_best}, but a beam of {beam} finds no more than {beam}. Raise beam.")
        penalty = defaults.length_penalty if length_penalty is None else length_penalty
        return cls(
            beam, checked_like("length_penalty", penalty, "decode.length_penalty"), n_best, check_batch(batch_size)
        )


def check_batch(batch_size: int | None) -> int | None:
    if batch_size is None:
        return None
    return checked_like("batch_size", batch_size, "decode.beam", below=MOST_BATCH_SIZE + 1)


def checked_like(name: str, value: Any, like: str, **bounds: Any) -> Any:
    """Checks an argument as the config key `like` is checked."""
    return dataclasses.replace(KEYS[like], name=name, **bounds).check(value)


class Candidate(NamedTuple):
    ids: Ids  # Without the end id.
    score: float  # The log-probability, divided by the length to the power of the length penalty.


def length_limit(source_tokens: int, config: DecodeConfig) -> int:
    """The most tokens in a translation. Both counts include the end token."""
    return math.floor(config.length_ratio * source_tokens) + 10


class Backend(Protocol):
    """Sequences close with the end id and hold at most `LONGEST_SOURCE` tokens. Results keep their order."""

    def search(self, sources: Sequence[Ids], decoding: Decoding) -> list[list[Candidate]]:
        """Up to `decoding.n_best` translations of each source, best first."""

    def score(self, sources: Sequence[Ids], targets: Sequence[Ids], batch_size: int | None = None) -> list[float]:
        """The natural logarithm of each target's probability."""
