"""Carries what is given for each word to its tokens, and back."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence

from nmt_jax import streams
from nmt_jax.config.schema import MAX_SOURCE_TOKENS
from nmt_jax.errors import UserError
from nmt_jax.records import FIRST_FACTOR, NO_FACTOR, SIDES, SOURCE, TARGET, UNKNOWN_FACTOR
from nmt_jax.vocab.base import Vocabulary
from nmt_jax.vocab.factored import factors_of

Ids = Sequence[int]
NO_WORD = -1


class WordAnnotator:
    """Words are what white space parts. `vocab` has its direction."""

    def __init__(self, vocab: Vocabulary) -> None:
        self._vocab, self._values = vocab, factors_of(vocab)
        self._leads = {side: len(vocab.encode([""], side)[0]) - 1 for side in SIDES}
        self._ids = {name: dict(zip(own, itertools.count(FIRST_FACTOR))) for name, own in self._values.items()}

    @functools.cached_property
    def openers(self) -> dict[str, list[bool]]:
        """For each side, whether each token begins a word."""
        spelling = self._vocab.tokenizer_spec()
        whole = dict(zip(SIDES, (spelling.source_model is None, spelling.target_model is None), strict=True))
        return {
            side: [whole[side] or token.startswith("\u2581") for token in tokens]
            for side, tokens in spelling.tokens_by_side.items()
        }

    def words(self, text: str, ids: Ids, side: str) -> list[int]:
        """The word of `text` that each of its `ids` spells. Those that lead and the last, which ends it, have none."""
        lead, words, openers = self._leads[side], text.split(), self.openers[side]
        own = ids[lead:-1]
        numbers = list(itertools.accumulate((openers[index] for index in own[1:]), initial=0))[: len(own)]
        if len(own) > MAX_SOURCE_TOKENS:  # No model takes it whole.
            numbers = [min(number, len(words) - 1) for number in numbers]
        elif numbers and (numbers[-1] != len(words) - 1 or text != " ".join(words)):  # Its spaces are unusual.
            starts = (self._vocab.decode(ids[:end], side) for end in range(lead + 1, len(ids)))
            numbers = [min(len((start + "-").split()), len(words)) - 1 for start in starts]
        return [NO_WORD] * lead + numbers + [NO_WORD]

    def encode(self, rows: Sequence[Mapping[str, str]], names: Iterable[str]) -> dict[str, list[Ids]]:
        """The ids of those streams of each row.

        A factor has one for each token of its side. An alignment has a source's and a target's place for each link.
        """

        @functools.cache
        def words(side: str) -> list[list[int]]:
            texts = [row[side] for row in rows]
            return [self.words(*own, side) for own in zip(texts, self._vocab.encode(texts, side), strict=True)]

        encoded: dict[str, list[Ids]] = {}
        for name in names:
            texts = [row.get(name, "") for row in rows]
            if name == streams.ALIGNMENT:
                encoded[name] = list(map(_token_links, texts, words(SOURCE), words(TARGET)))
            elif name in self._values:
                spelt = self._spelt(name, {value for text in texts for value in text.split()})
                each = zip(texts, words(streams.side_of(name)), strict=True)
                encoded[name] = [_along([spelt[value] for value in text.split()], own) for text, own in each]
            else:
                encoded[name] = [ids[self._leads[SOURCE] :] for ids in self._vocab.encode(texts)]
        return encoded

    def has_unknown(self, name: str, ids: Ids) -> bool:
        """Whether `ids`, of that stream, stand for something that the model has not seen."""
        return (UNKNOWN_FACTOR if self._values.get(name) else self._vocab.special.unknown) in ids

    def values(self, name: str, ids: Ids, words: Sequence[int], count: int) -> tuple[str, ...]:
        """A target factor's value for each of `count` words: that of its first token."""
        first = dict(zip(reversed(words), reversed(ids[: len(words)]), strict=True))
        own, found = self._values[name], [first.get(word, ids[0]) for word in range(count)]
        return tuple(own[at - FIRST_FACTOR] if own else self._vocab.decode([at]).strip() or "<unk>" for at in found)

    def _spelt(self, name: str, wanted: set[str]) -> dict[str, Ids]:
        if self._values[name]:
            return {value: [self._ids[name].get(value, UNKNOWN_FACTOR)] for value in wanted}
        side, values = streams.side_of(name), sorted(wanted)
        spelt = [ids[self._leads[side] : -1] or [NO_FACTOR] for ids in self._vocab.encode(values, side)]
        for value, ids in zip(values, spelt, strict=True) if side == TARGET else ():
            if len(ids) > 1:
                raise UserError(
                    f"{name} has the value {value!r:.40}, which is {len(ids)} tokens, and a model predicts one. "
                    "Leave it out of vocab.shared_factors, or set vocab.kind=word."
                )
        return dict(zip(values, spelt, strict=True))


def _along(values: Sequence[Ids], words: Sequence[int]) -> list[int]:
    """Each word's tokens take those of its value in turn, and the last is repeated."""
    ids: list[int] = []
    for word, tokens in itertools.groupby(words):
        own = [NO_FACTOR] if word == NO_WORD else values[word]
        ids += [own[min(place, len(own) - 1)] for place, _ in enumerate(tokens)]
    return ids


def _token_links(alignment: str, source_words: Sequence[int], target_words: Sequence[int]) -> list[int]:
    sources, targets = (
        {word: list(places) for word, places in itertools.groupby(range(len(words)), words.__getitem__)}
        for words in (source_words, target_words)
    )
    pairs = (itertools.product(sources.get(i, ()), targets.get(j, ())) for i, j in streams.parse_alignment(alignment))
    return [place for links in pairs for link in links for place in link]
