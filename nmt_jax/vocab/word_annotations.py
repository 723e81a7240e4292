"""Maps what is given for each word, such as factors and alignments, to the word's tokens, and back."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence

from nmt_jax import streams
from nmt_jax.config.schema import MAX_SOURCE_TOKENS
from nmt_jax.errors import UserError
from nmt_jax.records import FIRST_FACTOR, NO_FACTOR, SIDES, SOURCE, TARGET, UNKNOWN_FACTOR
from nmt_jax.vocab.base import SPACE, Vocabulary
from nmt_jax.vocab.factored import factors_of

Ids = Sequence[int]
NO_WORD = -1  # The word index of a token that is in no word, such as EOS.


class WordAnnotator:
    """Relates the words of a text, split at white space, to its tokens in a vocabulary whose direction is set."""

    def __init__(self, vocab: Vocabulary) -> None:
        self._vocab = vocab
        self._factors = factors_of(vocab)
        self._prefix_lengths = {side: len(vocab.encode([""], side)[0]) - 1 for side in SIDES}
        self._factor_ids = {
            name: {value: value_id for value_id, value in enumerate(values, FIRST_FACTOR)}
            for name, values in self._factors.items()
        }

    @functools.cached_property
    def word_starts(self) -> dict[str, list[bool]]:
        """For each side, whether each token of the vocabulary begins a word."""
        spec = self._vocab.tokenizer_spec()
        return {
            side: [spec.has_whole_words(side) or piece.startswith(SPACE) for piece in pieces]
            for side, pieces in spec.pieces_by_side.items()
        }

    def word_indices(self, text: str, ids: Ids, side: str) -> list[int]:
        """Returns the index of the word of `text` that each of its `ids` is in. The prefix and EOS get `NO_WORD`."""
        prefix_length, word_starts = self._prefix_lengths[side], self.word_starts[side]
        words = text.split()
        text_ids = ids[prefix_length:-1]
        indices = list(itertools.accumulate((word_starts[token_id] for token_id in text_ids[1:]), initial=0))
        indices = indices[: len(text_ids)]
        if len(text_ids) > MAX_SOURCE_TOKENS:  # No model takes it whole, and the exact way below is quadratic.
            indices = [min(index, len(words) - 1) for index in indices]
        elif indices and (indices[-1] != len(words) - 1 or text != " ".join(words)):
            # Its spaces are unusual, so count the words in the text that comes before the end of each token.
            beginnings = (self._vocab.decode(ids[:end], side) for end in range(prefix_length + 1, len(ids)))
            indices = [min(len((beginning + "-").split()), len(words)) - 1 for beginning in beginnings]
        return [NO_WORD] * prefix_length + indices + [NO_WORD]

    def encode(self, rows: Sequence[Mapping[str, str]], names: Iterable[str]) -> dict[str, list[Ids]]:
        """Returns, for each of the named streams, its ids in each row of texts.

        A factor has an id for each token of its side. An alignment has a source and a target position for each link.
        """

        @functools.cache
        def word_indices(side: str) -> list[list[int]]:
            texts = [row[side] for row in rows]
            pairs = zip(texts, self._vocab.encode(texts, side), strict=True)
            return [self.word_indices(text, ids, side) for text, ids in pairs]

        encoded: dict[str, list[Ids]] = {}
        for name in names:
            texts = [row.get(name, "") for row in rows]
            if name == streams.ALIGNMENT:
                encoded[name] = list(map(_token_links, texts, word_indices(SOURCE), word_indices(TARGET)))
            elif name in self._factors:
                value_ids = self._encode_values(name, {value for text in texts for value in text.split()})
                encoded[name] = [
                    _spread_over_tokens([value_ids[value] for value in text.split()], indices)
                    for text, indices in zip(texts, word_indices(streams.side_of(name)), strict=True)
                ]
            else:  # A further source.
                encoded[name] = [ids[self._prefix_lengths[SOURCE] :] for ids in self._vocab.encode(texts)]
        return encoded

    def has_unknown(self, name: str, ids: Ids) -> bool:
        """Whether the `ids` of the stream `name` hold a token or a value that the model has not seen."""
        return (UNKNOWN_FACTOR if self._factors.get(name) else self._vocab.special.unknown) in ids

    def factor_values(self, name: str, ids: Ids, word_indices: Sequence[int], word_count: int) -> tuple[str, ...]:
        """Returns the value of the target factor `name` for each word, which is that of the word's first token."""
        first_ids: dict[int, int] = {}
        for word_index, value_id in zip(word_indices, ids[: len(word_indices)], strict=True):
            first_ids.setdefault(word_index, value_id)
        value_ids = [first_ids.get(word_index, ids[0]) for word_index in range(word_count)]
        if values := self._factors[name]:
            return tuple(values[value_id - FIRST_FACTOR] for value_id in value_ids)
        return tuple(self._vocab.decode([token_id]).strip() or "<unk>" for token_id in value_ids)

    def _encode_values(self, name: str, values: set[str]) -> dict[str, Ids]:
        """Returns the ids of each value of a factor: one, unless the factor shares the words' tokens."""
        if self._factors[name]:
            return {value: [self._factor_ids[name].get(value, UNKNOWN_FACTOR)] for value in values}
        side = streams.side_of(name)
        ordered = sorted(values)
        value_ids: dict[str, Ids] = {}
        for value, encoded in zip(ordered, self._vocab.encode(ordered, side), strict=True):
            value_ids[value] = ids = encoded[self._prefix_lengths[side] : -1] or [NO_FACTOR]
            if side == TARGET and len(ids) > 1:
                raise UserError(
                    f"{name} has the value {value!r:.40}, which is {len(ids)} tokens, and a model predicts one. "
                    "Leave it out of vocab.shared_factors, or set vocab.kind=word."
                )
        return value_ids


def _spread_over_tokens(ids_by_word: Sequence[Ids], word_indices: Sequence[int]) -> list[int]:
    """Returns a factor id for each token. A word's tokens take the ids of its value in turn, and the last repeats."""
    ids: list[int] = []
    for word_index, tokens in itertools.groupby(word_indices):
        value_ids = [NO_FACTOR] if word_index == NO_WORD else ids_by_word[word_index]
        ids += [value_ids[min(position, len(value_ids) - 1)] for position, _ in enumerate(tokens)]
    return ids


def _token_links(alignment: str, source_words: Sequence[int], target_words: Sequence[int]) -> list[int]:
    """Links all tokens of the words that `alignment` links. Returns source and target positions, alternating."""
    source_positions, target_positions = _positions_by_word(source_words), _positions_by_word(target_words)
    links: list[int] = []
    for source_word, target_word in streams.parse_alignment(alignment):
        for link in itertools.product(source_positions.get(source_word, ()), target_positions.get(target_word, ())):
            links += link
    return links


def _positions_by_word(word_indices: Sequence[int]) -> dict[int, list[int]]:
    runs = itertools.groupby(range(len(word_indices)), key=word_indices.__getitem__)
    return {word_index: list(positions) for word_index, positions in runs}
