"""What every kind of vocabulary offers."""

import base64
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from nmt_jax.records import SOURCE, TARGET, Direction, SpecialIds

Kinds = Mapping[str, Callable[[bytes], Any]]  # What rebuilds each kind of vocabulary.
Sample = Callable[[], Iterable[tuple[str, Sequence[str]]]]  # Each call gives all of a text again, as (side, lines).


@dataclasses.dataclass(frozen=True)
class TokenizerSpec:
    """A vocabulary in the terms of plain SentencePiece, for use without nmt-jax."""

    source_model: bytes | None  # None if the tokens are the words between white space.
    target_model: bytes | None
    tokens: Sequence[str]  # By id. A piece that is not among them is the unknown token.
    silent: Sequence[int]  # These stand for no text.
    source_lead: Sequence[int] = ()  # These go before the pieces of each source.
    languages: Mapping[str, str] = dataclasses.field(default_factory=dict)  # The token of each language's code.
    marks: str = "none"  # Where those tokens go, as in `Cues`.
    tidy_spaces: bool = False  # Whether decoding turns any space mark that is left into a space, and trims the ends.
    source_tokens: Sequence[str] = ()  # If the source has ids of its own.

    @property
    def tokens_by_side(self) -> dict[str, Sequence[str]]:
        return {SOURCE: self.source_tokens or self.tokens, TARGET: self.tokens}


class Vocabulary(Protocol):
    """One of subwords, characters or bytes that we train gives back the very text. Others count what they lose."""

    @property
    def kind(self) -> str: ...

    @property
    def size(self) -> int: ...

    @property
    def source_size(self) -> int:
        """0 if the source shares the target's ids."""

    @property
    def special(self) -> SpecialIds: ...

    @property
    def origins(self) -> Sequence[Sequence[int]]:
        """For each token that `extended` put at the end, the older tokens that it is like."""

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        """The ids of each text, after any that name the direction, and closed by the end id."""

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        """The text of `ids`, without what `encode` puts around it."""

    def for_direction(self, direction: Direction) -> "Vocabulary":
        """Ready for `direction`. Raises UserError if the model needs a language that is missing, or that it lacks."""

    def with_languages(self, *directions: Direction, related: str = "") -> "Vocabulary":
        """With a token for each language that it lacks, which `origins` then holds alone. Given one, it is directed."""

    def extended(self, sample: Sample) -> tuple["Vocabulary", dict[str, Any]]:
        """Grown to spell all of `sample` if it can grow, and a record of what it lacked before and after."""

    def tokenizer_spec(self) -> TokenizerSpec: ...

    def to_bytes(self) -> bytes:
        """What `KINDS[kind]` rebuilds it from."""


def packed(vocab: Vocabulary) -> list[str]:
    """As a part of another vocabulary's JSON."""
    return [vocab.kind, base64.b64encode(vocab.to_bytes()).decode()]


def unpacked(part: Sequence[str], kinds: Kinds) -> Any:
    return kinds[part[0]](base64.b64decode(part[1]))


def line_ends(tokens: Sequence[str]) -> list[int]:
    """The ids that would put a translation on two lines."""
    return [at for at, token in enumerate(tokens) if "\n" in token or "\r" in token or token in ("<0x0A>", "<0x0D>")]
