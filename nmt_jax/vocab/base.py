"""The `Vocabulary` interface, and the table of its kinds."""

import abc
import base64
import collections
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from nmt_jax.records import SIDES, SOURCE, TARGET, Direction, SpecialIds
from nmt_jax.text.answers import Answer

SPACE = "\u2581"  # SentencePiece's mark for a space, which begins the first subword of a word.

# Each call reads a whole corpus again, in chunks of (side, lines).
CorpusReader = Callable[[], Iterable[tuple[str, Sequence[str]]]]
# What a vocabulary cannot represent of a corpus: `LossCounts` "before" and "after" it grew, and the tokens "added".
Coverage = dict[str, Any]
# For each side, the numbers of "tokens", "unknown" tokens, "lines" and "normalised_lines".
LossCounts = dict[str, dict[str, int]]

KINDS: dict[str, type["Vocabulary"]] = {}  # Every subclass that sets `kind` joins it.


@dataclasses.dataclass(frozen=True)
class TokenizerSpec:
    """A vocabulary as plain SentencePiece models and lists of tokens, which a program can use without nmt-jax."""

    source_model: bytes | None  # None if the text is split at white space, or by `tokenizer_json`.
    target_model: bytes | None
    tokens: Sequence[str]  # By id. A subword that is not among them becomes the unknown token.
    control_ids: Sequence[int]  # The tokens that stand for no text, such as padding, EOS and language tokens.
    source_prefix: Sequence[int] = ()  # The ids that go before the subwords of each source.
    languages: Mapping[str, str] = dataclasses.field(default_factory=dict)  # The token for each language code.
    language_marks: str = "none"  # Where the language tokens go, as in `LanguageTokens.marks`.
    tidy_spaces: bool = False  # Whether decoding turns any `SPACE` that is left into a space, and trims the ends.
    source_tokens: Sequence[str] = ()  # Empty if the source shares the target's ids.
    tokenizer_json: str = ""  # A language model's tokenizer, in the format of the `tokenizers` library.
    pieces: Sequence[str] = ()  # Its tokens as SentencePiece would write them.
    source_ending: int = 1  # The number of tokens after a source's text: EOS, or the rest of a prompt.

    @property
    def pieces_by_side(self) -> dict[str, Sequence[str]]:
        """The text of each token, in which `SPACE` stands for a space."""
        return dict.fromkeys(SIDES, self.pieces) if self.pieces else self.tokens_by_side

    def has_whole_words(self, side: str) -> bool:
        return not (self.tokenizer_json or (self.source_model if side == SOURCE else self.target_model))

    @property
    def tokens_by_side(self) -> dict[str, Sequence[str]]:
        return {SOURCE: self.source_tokens or self.tokens, TARGET: self.tokens}


class Vocabulary(abc.ABC):
    """A tokenizer together with the ids of its tokens. It is immutable: methods that change it return a new one."""

    kind: ClassVar[str]  # The name under which it is stored.
    is_pretrained: ClassVar[bool] = False  # Whether it came with a model that has seen far more text than a run's.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The number of target ids."""

    @property
    def source_size(self) -> int:
        """The number of source ids, or 0 if the source shares the target's."""
        return 0

    @property
    @abc.abstractmethod
    def special(self) -> SpecialIds:
        """BOS, EOS and the other ids that have a role in the model and its search."""

    @property
    def added_token_origins(self) -> Sequence[Sequence[int]]:
        """For each token that was appended for fine-tuning, the older ids whose embeddings initialise its own."""
        return ()

    def added_token_mixtures(self) -> list[dict[int, float]]:
        """For each appended token, the weight of each older id in its first embedding. By default, that is a mean."""
        return [mean_mixture(origins) for origins in self.added_token_origins]

    @abc.abstractmethod
    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        """Returns the ids of each text: any language tokens and prefix, then the text's tokens, then EOS."""

    @abc.abstractmethod
    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        """Returns the text of `ids`, without the language tokens, prefix and EOS that `encode` adds."""

    def encode_bare(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        """Returns the ids of each text alone, with no language token, prefix, prompt or EOS."""
        empty, *encoded = self.encode(["", *texts], side)
        return [ids[len(empty) - 1 : -1] for ids in encoded]

    @property
    def takes_examples(self) -> bool:
        """Whether a source can show the model translations to follow, such as terms and close matches."""
        return False

    def encode_with_examples(self, text: str, examples: Sequence[tuple[str, str]]) -> list[int]:
        """Returns the ids of a source that also shows these (source, target) pairs, if it `takes_examples`."""
        raise NotImplementedError

    def read_answer(self, source: str, ids: Sequence[int]) -> Answer:
        """Returns the translation in what a model wrote for `source`, and anything else that it said."""
        return Answer(self.decode(ids))

    def has_gap(self, ids: Sequence[int]) -> bool:
        """Returns whether an output, without its EOS, has a token in the place of text that `decode` cannot give."""
        return self.special.unknown in ids

    @abc.abstractmethod
    def for_direction(self, direction: Direction) -> "Vocabulary":
        """Returns a vocabulary whose `encode` adds the language tokens and prefix of `direction`.

        Raises UserError if the model needs a language that `direction` leaves out, or has no token for one.
        """

    @abc.abstractmethod
    def with_languages(self, *directions: Direction, related: str = "") -> "Vocabulary":
        """Returns a vocabulary with a token appended for each language of `directions` that needs one.

        The new tokens start from the language `related`, if it is given, and `added_token_origins` lists only them.
        With a single direction, the result is also set to that direction.
        """

    @abc.abstractmethod
    def extend(self, corpus: CorpusReader) -> tuple["Vocabulary", Coverage]:
        """Returns a vocabulary with the tokens that `corpus` needs, if this kind can grow, and its coverage."""

    @abc.abstractmethod
    def tokenizer_spec(self) -> TokenizerSpec:
        """Describes the tokenizer and its tokens for an export."""

    @abc.abstractmethod
    def to_bytes(self) -> bytes:
        """Returns the content of `vocab.model`. Stored checksums cover it, so it must not change between releases."""

    @classmethod
    @abc.abstractmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Rebuilds a vocabulary from what `to_bytes` returned."""


def load_vocabulary(kind: str, content: bytes) -> Vocabulary:
    """Rebuilds a stored vocabulary. Raises KeyError if there is no such kind."""
    return KINDS[kind].from_bytes(content)


def to_nested_json(vocab: Vocabulary) -> list[str]:
    """Returns `vocab` in the form in which the JSON of a vocabulary that wraps it holds it."""
    return [vocab.kind, base64.b64encode(vocab.to_bytes()).decode()]


def from_nested_json(nested: Sequence[str]) -> Any:
    """Rebuilds the vocabulary that `to_nested_json` was given."""
    return load_vocabulary(nested[0], base64.b64decode(nested[1]))


def mean_mixture(token_ids: Sequence[int]) -> dict[int, float]:
    """Returns the weight of each id in the mean of the embeddings of `token_ids`."""
    return {token_id: count / len(token_ids) for token_id, count in collections.Counter(token_ids).items()}


def empty_loss_counts() -> LossCounts:
    return {side: {"tokens": 0, "unknown": 0, "lines": 0, "normalised_lines": 0} for side in SIDES}


def newline_ids(tokens: Sequence[str]) -> list[int]:
    """Returns the ids of the tokens that would put a translation on two lines."""
    return [
        token_id
        for token_id, token in enumerate(tokens)
        if "\n" in token or "\r" in token or token in ("<0x0A>", "<0x0D>")
    ]


def most_frequent(counts: collections.Counter[str], limit: int | None = None, min_count: int = 1) -> list[str]:
    """Returns tokens by falling frequency. Ties go alphabetically, so that the order of the corpus plays no part."""
    frequent = (token for token, count in counts.items() if count >= min_count)
    return sorted(frequent, key=lambda token: (-counts[token], token))[:limit]
