"""What translation needs of a model: token ids in, token ids out."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple, Protocol

from nmt_jax.config.schema import DecodeConfig, check_argument
from nmt_jax.errors import UserError
from nmt_jax.records import SpecialIds

if TYPE_CHECKING:
    import numpy as np

Ids = Sequence[int]
Others = Mapping[str, Sequence[Ids]]  # The streams beside the source and the target, with a row for each sentence.
NO_OTHERS: Others = MappingProxyType({})
ANY_OPENER = -1  # In a prefix, any token that begins a word, or the end.
TERMS, RIVALS, PULL = "terms", "rivals", "pull"  # Among the others of a search with `Termed`.
UNKNOWNS, MIXINGS = ("allow", "forbid"), ("linear", "log_linear")
MOST_BATCH_SIZE = 4096


class Sampling(NamedTuple):
    temperature: float
    top_k: int  # 0 is all tokens.
    top_p: float


@dataclasses.dataclass(frozen=True)
class SearchOptions:
    """How to search."""

    beam: int
    length_penalty: float
    n_best: int = 1
    batch_size: int | None = None  # Sentences. None leaves it to the backend.
    sampling: Sampling | None = None  # With it, `n_best` is the number of samples, and there is no beam.
    seed: int = 0
    # Where each source is in the input: its line's number, and its index among that line's sentences. A sample's
    # random numbers come from these and the seed, so they do not depend on how sources are grouped.
    origins: tuple[tuple[int, int], ...] = ()
    unknown: str | None = None  # One of `UNKNOWNS`. None leaves it to the vocabulary.
    no_repeat: int = 0  # No run of this many tokens comes twice.
    explains: bool = False  # Whether alignments and target factors are wanted.

    def steered(self, unknown: str | None, no_repeat_ngram: int | None, explains: bool = False) -> "SearchOptions":
        """Checks a user's further choices."""
        if unknown not in (None, *UNKNOWNS):
            raise UserError(f"unknown is {unknown!r}, but it takes {' or '.join(UNKNOWNS)}.")
        size = check_argument("no_repeat_ngram", no_repeat_ngram or 0, "decode.beam", least=0, below=33)
        return dataclasses.replace(self, unknown=unknown, no_repeat=size, explains=explains)

    def special(self, own: SpecialIds) -> SpecialIds:
        """A vocabulary's `own`, as this search takes them."""
        if self.unknown is None or own.unknown is None:
            return own
        others = tuple(token for token in own.suppressed if token != own.unknown)
        return own._replace(suppressed=others + (own.unknown,) * (self.unknown == "forbid"))

    @classmethod
    def choose(
        cls,
        defaults: DecodeConfig,
        beam: int | None = None,
        length_penalty: float | None = None,
        n_best: int = 1,
        batch_size: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> "SearchOptions":
        """Checks a user's choices, and takes the model's defaults for those left out."""
        n_best = check_argument("n_best", n_best, "decode.beam")
        penalty = defaults.length_penalty if length_penalty is None else length_penalty
        penalty, batch_size = (
            check_argument("length_penalty", penalty, "decode.length_penalty"),
            check_batch(batch_size),
        )
        asked = (temperature, top_k, top_p) != (None, None, None)
        if asked and beam not in (None, 1):
            raise UserError("Sampling has no beam. Give either beam, or temperature, top_k and top_p.")
        if temperature == 0:
            return cls.choose(defaults, 1, penalty, n_best, batch_size)
        if asked or (defaults.temperature and beam is None):
            sampling = Sampling(
                check_argument(
                    "temperature",
                    (defaults.temperature or 1) if temperature is None else temperature,
                    "decode.temperature",
                    least=0.01,
                ),
                check_argument("top_k", top_k or 0, "vocab.size", least=0),
                check_argument("top_p", 1 if top_p is None else top_p, "optimizer.decay", least=0.01),
            )
            return cls(1, penalty, n_best, batch_size, sampling, check_argument("seed", seed or 0, "seed"))
        if seed is not None:
            raise UserError("A search draws nothing, so it has no seed. To sample, give temperature too, and no beam.")
        beam = max(defaults.beam, n_best) if beam is None else check_argument("beam", beam, "decode.beam")
        if n_best > beam:
            raise UserError(f"n_best is {n_best}, but a beam of {beam} finds no more than {beam}. Raise beam.")
        return cls(beam, penalty, n_best, batch_size)


def check_batch(batch_size: int | None) -> int | None:
    if batch_size is None:
        return None
    return check_argument("batch_size", batch_size, "decode.beam", below=MOST_BATCH_SIZE + 1)


class Candidate(NamedTuple):
    ids: Ids  # Without the end id.
    score: float  # The log-probability, divided by the length to the power of the length penalty.


class Explanation(NamedTuple):
    """Of each token of a target. The arrays may go on past its end."""

    attention: "np.ndarray"  # [target, source]
    factors: Mapping[str, Ids]


def length_limit(source_tokens: int, config: DecodeConfig) -> int:
    """The most tokens in a translation. Both counts include the end token."""
    return math.floor(config.length_ratio * source_tokens) + config.length_margin


class Backend(Protocol):
    """Sequences close with the end id and hold at most `LONGEST_SOURCE` tokens. Results keep their order."""

    explains: bool
    takes_terms: bool

    def search(
        self, sources: Sequence[Ids], decoding: SearchOptions, others: Others = NO_OTHERS
    ) -> list[list[Candidate]]:
        """Up to `decoding.n_best` translations of each source, best first."""

    def score(
        self, sources: Sequence[Ids], targets: Sequence[Ids], batch_size: int | None = None, others: Others = NO_OTHERS
    ) -> list[float]:
        """The natural logarithm of each target's probability."""

    def explain(
        self, sources: Sequence[Ids], targets: Sequence[Ids], batch_size: int | None, others: Others
    ) -> Iterable[Explanation]:
        """Only if it `explains`."""
