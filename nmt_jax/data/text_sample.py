"""A sample of a run's training pairs as text, from which its text profile and its augmentation are learnt."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nmt_jax.data.tokens import Sequences
from nmt_jax.records import SIDES
from nmt_jax.text import profile
from nmt_jax.text.profile import TextProfile
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.multilingual import DirectedVocabulary

_MAX_TOKENS = 12_000_000  # Of both sides. It takes about 20 seconds to decode and count these.


class SampledPairs(NamedTuple):
    """The sampled pairs of one direction."""

    indices: np.ndarray  # Among the training pairs.
    sources: list[str]
    targets: list[str]


@dataclasses.dataclass(frozen=True)
class TextSample:
    """All of the training pairs, or an even sample of a large corpus. They are decoded on first use."""

    pairs: Mapping[str, Sequences]
    vocab: Vocabulary
    directions: Sequence[str]  # The direction of each file, such as `en:de`. Empty unless the run is multilingual.
    files: np.ndarray  # The number of each pair's file. Only a multilingual run needs them.

    @functools.cached_property
    def by_direction(self) -> dict[str, SampledPairs]:
        """The pairs of each direction. A run that has only one names it ""."""
        vocabs, sampled = DirectedVocabulary(self.vocab), {}
        for direction in sorted(set(self.directions)) or [""]:
            indices = self._indices
            if direction:
                numbers = [number for number, name in enumerate(self.directions) if name == direction]
                indices = indices[np.isin(self.files[indices], numbers)]
            decode = vocabs[direction].decode
            texts = ([decode(ids.tolist(), side) for ids in self.pairs[side].take(indices)] for side in SIDES)
            if len(indices):
                sampled[direction] = SampledPairs(indices, *texts)
        return sampled

    @functools.cached_property
    def profiles(self) -> dict[str, TextProfile]:
        """The text profile of each direction."""
        is_all_text = len(self._indices) == len(self.pairs[SIDES[0]])
        return {
            direction: profile.measure(pairs.sources, pairs.targets, is_all_text=is_all_text)
            for direction, pairs in self.by_direction.items()
        }

    def forget(self) -> None:
        """Frees the decoded text."""
        vars(self).pop("by_direction", None)

    @functools.cached_property
    def _indices(self) -> np.ndarray:
        count, tokens = len(self.pairs[SIDES[0]]), sum(int(self.pairs[side].lengths.sum()) for side in SIDES)
        return np.linspace(0, count - 1, min(count, count * _MAX_TOKENS // tokens)).round().astype(np.int64)
