"""The base class of the vocabularies of models that are trained from scratch, as opposed to imported."""

import abc
from typing import Self

from nmt_jax.errors import UserError, argument
from nmt_jax.records import Direction
from nmt_jax.vocab.base import CorpusReader, Coverage, Vocabulary, empty_loss_counts
from nmt_jax.vocab.multilingual import MultilingualVocabulary

PAD, EOS, UNKNOWN = 0, 1, 2  # The first three ids of each side. EOS serves as BOS too.


class NativeVocabulary(Vocabulary):
    """A vocabulary that begins with `PAD`, `EOS` and `UNKNOWN`, and grows by nothing but language tokens."""

    @property
    @abc.abstractmethod
    def lossless(self) -> bool:
        """Whether decoding gives back exactly the text that was encoded, whatever it is."""

    def for_direction(self, direction: Direction) -> Self:
        if direction.prefix:
            raise UserError(
                f"{argument('prefix')} is for imported models, such as T5, and this one is not. Leave it out."
            )
        return self

    def with_languages(self, *directions: Direction, related: str = "") -> Vocabulary:
        self.for_direction(directions[0])
        if len(directions) == 1:
            return self
        return MultilingualVocabulary(self).with_languages(*directions, related=related)

    def extend(self, corpus: CorpusReader) -> tuple[Self, Coverage]:
        if self.lossless:
            return self, {}
        counts = empty_loss_counts()
        for side, texts in corpus():
            for text, ids in zip(texts, self.encode(texts, side), strict=True):
                counts[side]["lines"] += 1
                counts[side]["tokens"] += len(ids) - 1
                counts[side]["unknown"] += ids.count(UNKNOWN)
                if UNKNOWN not in ids and self.decode(ids, side).split() != text.split():
                    counts[side]["normalised_lines"] += 1
        return self, {"before": counts, "after": counts, "added": []}
