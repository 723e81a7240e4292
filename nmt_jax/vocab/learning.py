"""Learns the vocabulary that a config asks for. Each task calls the function here that suits its data."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from nmt_jax import streams
from nmt_jax.config.keys import split_commas
from nmt_jax.config.schema import VocabConfig
from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, SOURCE, TARGET, Direction
from nmt_jax.vocab.base import Vocabulary
from nmt_jax.vocab.factored import FactoredVocabulary, collect_factor_values
from nmt_jax.vocab.files import read_vocabulary
from nmt_jax.vocab.labels import LabelVocabulary, collect_labels
from nmt_jax.vocab.native import NativeVocabulary
from nmt_jax.vocab.separate import SeparateVocabularies
from nmt_jax.vocab.subwords import train_characters, train_subwords
from nmt_jax.vocab.words import SPECIAL_TOKENS, train_words


class TrainingText(Protocol):
    """The text of a training corpus, which can be read many times."""

    factors: list[str]  # The names of the factors' streams.
    sources: list[str]  # The names of the source streams after the first.

    def stream(self, name: str, /) -> Iterator[str]:
        """Yields every line of a factor, held-out examples included."""

    def lines(self, names: Sequence[str], /) -> Iterator[str]:
        """Yields the lines of the named streams, without the held-out examples."""

    def targets(self) -> Iterator[str]:
        """Yields every target, held-out examples included."""

    def sample(self, names: Sequence[str], /) -> list[str]:
        """Returns as many of `lines(names)` as are needed to learn subwords."""


def learn_parallel_vocabulary(config: VocabConfig, text: TrainingText, directions: Sequence[str] = ()) -> Vocabulary:
    """Learns the vocabulary of sources and targets, with their factors, and with language tokens for `directions`."""
    shared_factors = _shared_factors(config, text)
    extra_streams = [*text.sources, *shared_factors]  # These use the tokens of their side too.
    source_streams = [name for name in extra_streams if streams.side_of(name) == SOURCE]
    target_streams = [name for name in extra_streams if streams.side_of(name) == TARGET]
    vocab: Vocabulary
    if config.is_shared:
        vocab = _learn_tokens(config, text, [*SIDES, *source_streams, *target_streams], config.file, config.size)
    else:
        target_size = config.target_size or config.size
        vocab = SeparateVocabularies(
            _learn_tokens(config, text, [SOURCE, *source_streams], config.file, config.size),
            _learn_tokens(config, text, [TARGET, *target_streams], config.target_file, target_size),
        )
    if directions:
        vocab = vocab.with_languages(*map(Direction.parse, directions))
    if not text.factors:
        return vocab
    factors = {
        name: [] if name in shared_factors else collect_factor_values(name, text.stream(name)) for name in text.factors
    }
    return FactoredVocabulary(vocab, factors)


def learn_monolingual_vocabulary(config: VocabConfig, text: TrainingText) -> Vocabulary:
    """Learns the vocabulary of examples that have only a target."""
    _shared_factors(config, text)
    return _learn_tokens(config, text, [TARGET], config.file, config.size)


def learn_label_vocabulary(config: VocabConfig, text: TrainingText, *, per_word: bool) -> LabelVocabulary:
    """Learns the vocabulary of sources whose targets are labels: one for the whole source, or one for each word."""
    _shared_factors(config, text)
    source = _learn_tokens(config, text, [SOURCE], config.file, config.size)
    labels = collect_labels(text.targets(), per_word=per_word)
    return LabelVocabulary(source, labels, per_word, pairs=any("\t" in line for line in text.lines([SOURCE])))


def _shared_factors(config: VocabConfig, text: TrainingText) -> list[str]:
    """Returns the factors that share the words' tokens. Raises UserError if the text lacks one of them."""
    names = [name if name[-1:].isdecimal() else f"{name}1" for name in split_commas([config.shared_factors])]
    if absent := [name for name in names if name not in text.factors]:
        raise UserError(
            f"vocab.shared_factors names {absent[0]}, but the data has {', '.join(text.factors) or 'no factor'}."
        )
    return names


def _learn_tokens(
    config: VocabConfig, text: TrainingText, stream_names: Sequence[str], file: str, size: int
) -> NativeVocabulary:
    """Reads the vocabulary in `file`, if one is named, or else learns one of `size` from the named streams."""
    if file:
        return read_vocabulary(file, stream_names[0])
    if config.kind == "word":
        vocab = train_words(text.lines(stream_names), size, config.min_count)
        if vocab.size == len(SPECIAL_TOKENS):
            raise UserError(f"No word occurs vocab.min_count={config.min_count} times. Lower it.")
        return vocab
    if config.kind == "character":
        return train_characters(text.lines(stream_names), size, config.min_count)
    if config.kind == "byte":
        return train_characters((), size)
    return train_subwords(text.sample(stream_names), size, config.kind)
