"""Makes the vocabulary that a config asks for."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from nmt_jax import streams
from nmt_jax.config.schema import DataConfig, VocabConfig, listed
from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, SOURCE, TARGET, Direction
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.existing import read_vocabulary
from nmt_jax.vocab.factored import FactoredVocabulary, find_values
from nmt_jax.vocab.labels import find_labels
from nmt_jax.vocab.pieces import SentencePieceVocabulary, single_characters, train_pieces
from nmt_jax.vocab.sides import SeparateVocabularies
from nmt_jax.vocab.words import WordVocabulary, train_words


class Text(Protocol):
    factors: list[str]  # The names of those streams.
    sources: list[str]  # And of the sources after the first.

    def stream(self, name: str) -> Iterator[str]:
        """Every line of a factor."""

    def lines(self, sides: Sequence[str]) -> Iterator[str]:
        """All that may be learnt from."""

    def targets(self) -> Iterator[str]:
        """With those that are held out."""

    def sample(self, sides: Sequence[str]) -> list[str]:
        """As many of those as subwords need."""


def learn_vocabulary(config: VocabConfig, text: Text, data: DataConfig) -> Vocabulary:
    shared = [name if name[-1:].isdecimal() else f"{name}1" for name in listed([config.shared_factors])]
    if absent := [name for name in shared if name not in text.factors]:
        raise UserError(
            f"vocab.shared_factors names {absent[0]}, but the data has {', '.join(text.factors) or 'no factor'}."
        )
    if data.task == "language_model":
        return _of_sides(config, config.file, config.size, text, [TARGET])
    if data.has_labels:
        source = _of_sides(config, config.file, config.size, text, [SOURCE])
        return find_labels(source, text.lines([SOURCE]), text.targets(), tags=data.task == "tagging")
    vocab = _of_pairs(config, text, [*text.sources, *shared])
    vocab = vocab.with_languages(*map(Direction.parse, data.directions)) if data.directions else vocab
    factors = {name: [] if name in shared else find_values(name, text.stream(name)) for name in text.factors}
    return FactoredVocabulary(vocab, factors) if factors else vocab


def _of_pairs(config: VocabConfig, text: Text, others: Sequence[str]) -> Vocabulary:
    """The tokens spell those `others` of the streams too."""
    spelt = {side: [name for name in others if streams.side_of(name) == side] for side in SIDES}
    if config.is_shared:
        return _of_sides(config, config.file, config.size, text, [*SIDES, *spelt[SOURCE], *spelt[TARGET]])
    return SeparateVocabularies(
        _of_sides(config, config.file, config.size, text, [SOURCE, *spelt[SOURCE]]),
        _of_sides(config, config.target_file, config.target_size or config.size, text, [TARGET, *spelt[TARGET]]),
    )


def _of_sides(
    config: VocabConfig, file: str, size: int, text: Text, sides: Sequence[str]
) -> SentencePieceVocabulary | WordVocabulary:
    if file:
        return read_vocabulary(file, sides[0])
    if config.kind == "word":
        words = train_words(text.lines(sides), size, config.min_count)
        if not words.size > 3:
            raise UserError(f"No word occurs vocab.min_count={config.min_count} times. Lower it.")
        return words
    if config.kind in ("character", "byte"):
        return single_characters(text.lines(sides) if config.kind == "character" else (), size, config.min_count)
    return train_pieces(text.sample(sides), size, config.kind)
