"""The `Backend` interface, from token ids to token ids, and the types that cross it."""

import abc
import dataclasses
import enum
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from nmt_jax.config.schema import DecodeConfig, check_argument
from nmt_jax.errors import UserError
from nmt_jax.records import SpecialIds

if TYPE_CHECKING:
    import numpy as np

Ids = Sequence[int]
UNKNOWNS = ("allow", "forbid")  # The choices for the unknown token.
MIXINGS = ("linear", "log_linear")  # The choices for an ensemble.
MAX_BATCH_SIZE = 4096


class Feature(enum.Enum):
    """Something that only some backends can do. Its value names it in a message."""

    STREAMS = "further streams"
    PREFIX = "a target prefix"
    TERMS = "constrained search"
    SAMPLING = "sampling"
    ALIGNMENT = "alignments"
    ENSEMBLE = "an ensemble"
    SHORTLIST = "a shortlist"
    AVERAGE = "an average of checkpoints"


class EncodedTerm(NamedTuple):
    """A token sequence that a hypothesis must contain."""

    ids: Ids
    ends_word: bool = False  # Whether the next token must not lengthen its last word.
    rival: int | None = None  # A token whose probability goes to the term's first token, while the term is missing.


@dataclasses.dataclass(frozen=True, slots=True)
class EncodedRequest:
    """One sentence as a backend reads it. The source and each stream are as `Vocabulary.encode` gives them.

    None has more than `MAX_SOURCE_TOKENS`.
    """

    source: Ids
    streams: Mapping[str, Ids] = dataclasses.field(default_factory=dict)  # Further sources and factors, by name.
    prefix: Ids = ()  # Every hypothesis begins with these tokens, which include the vocabulary's forced prefix.
    prefix_ends_word: bool = False  # Whether the token after the prefix must begin a word or be EOS.
    terms: Sequence[EncodedTerm] = ()
    term_penalty: float = 0.0  # What each missing term token costs a hypothesis while it competes for the beam.
    seed: tuple[int, int, int] = (0, 0, 0)  # Samples depend on these numbers, and never on the rest of the batch.

    @property
    def prefix_length(self) -> int:
        """The number of positions that the prefix constrains."""
        return len(self.prefix) + int(self.prefix_ends_word)

    @property
    def extra_length(self) -> int:
        """What the length limit grows by, to make room for the prefix and for each term with one token after it."""
        return self.prefix_length + sum(len(term.ids) + 1 for term in self.terms)


def encoded_requests(
    sources: Sequence[Ids], streams: Mapping[str, Sequence[Ids]] | None = None
) -> list[EncodedRequest]:
    """Returns a request for each source. Each of `streams` has a row for each source."""
    return [
        EncodedRequest(source, {name: rows[index] for name, rows in (streams or {}).items()})
        for index, source in enumerate(sources)
    ]


class Hypothesis(NamedTuple):
    ids: Ids  # Without EOS.
    score: float  # The log-probability, divided by the length penalty.


class TokenAlignment(NamedTuple):
    """What a model attends to and predicts at each token of a target. The arrays may be padded."""

    attention: "np.ndarray"  # [target, source]
    factors: Mapping[str, Ids]


class BatchShape(NamedTuple):
    rows: int  # Sentences.
    length: int  # Of the longest, in tokens.


class Sampling(NamedTuple):
    temperature: float
    top_k: int  # 0 keeps all tokens.
    top_p: float


@dataclasses.dataclass(frozen=True)
class SearchOptions:
    """The settings that all requests of one search share."""

    beam: int
    length_penalty: float
    n_best: int = 1
    batch_size: int | None = None  # In sentences. None leaves it to the backend.
    sampling: Sampling | None = None  # With it, `n_best` is the number of samples, and there is no beam.
    unknown: str | None = None  # One of `UNKNOWNS`. None leaves it to the vocabulary.
    no_repeat_ngram: int = 0  # No n-gram of this many tokens comes twice.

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
        unknown: str | None = None,
        no_repeat_ngram: int | None = None,
    ) -> "SearchOptions":
        """Checks a user's choices, and takes the model's defaults for those left out."""
        n_best = check_argument("n_best", n_best, "decode.beam")
        penalty = defaults.length_penalty if length_penalty is None else length_penalty
        penalty = check_argument("length_penalty", penalty, "decode.length_penalty")
        batch_size = check_batch_size(batch_size)
        if unknown not in (None, *UNKNOWNS):
            raise UserError(f"unknown is {unknown!r}, but it takes {' or '.join(UNKNOWNS)}.")
        no_repeat_ngram = check_argument("no_repeat_ngram", no_repeat_ngram or 0, "decode.beam", least=0, below=33)

        asks_to_sample, sampling = (temperature, top_k, top_p) != (None, None, None), None
        if asks_to_sample and beam not in (None, 1):
            raise UserError("Sampling has no beam. Give either beam, or temperature, top_k and top_p.")
        if temperature == 0:
            beam = 1
        elif asks_to_sample or (defaults.temperature and beam is None):
            temperature = (defaults.temperature or 1) if temperature is None else temperature
            beam = 1
            sampling = Sampling(
                check_argument("temperature", temperature, "decode.temperature", least=0.01),
                check_argument("top_k", top_k or 0, "vocab.size", least=0),
                check_argument("top_p", 1 if top_p is None else top_p, "optimizer.decay", least=0.01),
            )
        beam = max(defaults.beam, n_best) if beam is None else check_argument("beam", beam, "decode.beam")
        if n_best > beam and not sampling:
            raise UserError(f"n_best is {n_best}, but a beam of {beam} finds no more than {beam}. Raise beam.")
        return cls(beam, penalty, n_best, batch_size, sampling, unknown, no_repeat_ngram)

    def special_ids(self, special: SpecialIds) -> SpecialIds:
        """Returns a vocabulary's special ids, with the unknown token suppressed or not as `unknown` says."""
        if self.unknown is None or special.unknown is None:
            return special
        suppressed = [token for token in special.suppressed if token != special.unknown]
        if self.unknown == "forbid":
            suppressed.append(special.unknown)
        return special._replace(suppressed=tuple(suppressed))


def check_batch_size(batch_size: int | None) -> int | None:
    if batch_size is None:
        return None
    return check_argument("batch_size", batch_size, "decode.beam", below=MAX_BATCH_SIZE + 1)


def length_limit(source_tokens: int, config: DecodeConfig) -> int:
    """Returns the most tokens that a translation may have. Both counts include EOS."""
    return math.floor(config.length_ratio * source_tokens) + config.length_margin


class Backend(abc.ABC):
    """Runs a model on token ids. Results keep the order of the requests, and none depends on another request.

    Several threads may call it at once. A subclass states its `features`, and never sees a call that needs another.
    """

    description: ClassVar[str]  # What it runs, as the subject of a sentence.
    export_format: ClassVar[str]  # The format of the folders that it runs.
    features: ClassVar[frozenset[Feature]]
    weights: Mapping[str, Any]  # By name. Empty if the runtime does not expose them.

    @classmethod
    def require(cls, feature: Feature) -> None:
        """Raises a UserError unless this backend has `feature`."""
        if feature not in cls.features:
            raise UserError(
                f"{cls.description} does not support {feature.value}. Give the model that it was made from."
            )

    def search(self, requests: Sequence[EncodedRequest], options: SearchOptions) -> list[list[Hypothesis]]:
        """Returns up to `options.n_best` hypotheses for each request, best first."""
        self._require_features_of(requests)
        if options.sampling:
            self.require(Feature.SAMPLING)
        return self._search(requests, options)

    def score(
        self, requests: Sequence[EncodedRequest], targets: Sequence[Ids], batch_size: int | None = None
    ) -> list[float]:
        """Returns the log-probability of each target, which ends in EOS, given its request's source and streams."""
        return list(map(math.fsum, self.token_scores(requests, targets, batch_size)))

    def token_scores(
        self, requests: Sequence[EncodedRequest], targets: Sequence[Ids], batch_size: int | None = None
    ) -> list[list[float]]:
        """As `score`, for each token of each target. The vocabulary's forced prefix scores 0."""
        self._require_features_of(requests)
        return self._token_scores(requests, targets, batch_size)

    def align(
        self, requests: Sequence[EncodedRequest], targets: Sequence[Ids], batch_size: int | None = None
    ) -> Iterable[TokenAlignment]:
        """Returns the alignment and the predicted factors of each target, which ends in EOS."""
        self.require(Feature.ALIGNMENT)
        return self._align(requests, targets, batch_size)

    def attend(
        self, requests: Sequence[EncodedRequest], targets: Sequence[Ids], batch_size: int | None = None
    ) -> Iterable[TokenAlignment]:
        """As `align`, on every backend, but by whichever attention the runtime exposes. It serves to place spans."""
        return self._align(requests, targets, batch_size)

    def precompiled(
        self,
        shapes: Sequence[BatchShape],
        searches: Sequence[SearchOptions],
        *,
        with_terms: Sequence[SearchOptions] = (),
        aligns: bool = False,
    ) -> Self:
        """Returns a backend that compiles nothing for these searches, those `with_terms`, or, if it `aligns`, `attend`.

        One that compiles pads each batch to one of `shapes`, or else runs its sentences singly at the greatest length.
        """
        return self

    @abc.abstractmethod
    def batch_rows(self, batch_size: int | None, beam: int) -> int:
        """Returns how many sentences are searched at a time: `batch_size`, or else what suits the devices."""

    @abc.abstractmethod
    def with_special_ids(self, special: SpecialIds) -> Self:
        """Returns a backend that shares this one's weights, and serves another direction of a multilingual model."""

    @abc.abstractmethod
    def _search(self, requests: Sequence[EncodedRequest], options: SearchOptions) -> list[list[Hypothesis]]: ...

    @abc.abstractmethod
    def _token_scores(
        self, requests: Sequence[EncodedRequest], targets: Sequence[Ids], batch_size: int | None
    ) -> list[list[float]]: ...

    @abc.abstractmethod
    def _align(
        self, requests: Sequence[EncodedRequest], targets: Sequence[Ids], batch_size: int | None
    ) -> Iterable[TokenAlignment]: ...

    def _require_features_of(self, requests: Sequence[EncodedRequest]) -> None:
        for request in requests:
            if request.streams:
                self.require(Feature.STREAMS)
            if request.prefix_length:
                self.require(Feature.PREFIX)
            if request.terms:
                self.require(Feature.TERMS)
