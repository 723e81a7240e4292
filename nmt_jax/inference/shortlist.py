"""Chooses, for each sentence, the few tokens that its translation may use."""

from collections.abc import Collection, Sequence

import numpy as np

from nmt_jax.data.lexicon import NULL, Lexicon
from nmt_jax.vocab import Vocabulary

SIZE = 16  # Candidates for each source token, by default.
_COMMON = 256  # And for each sentence.
_COPY = 0.05  # How likely a token is taken to stand for itself, as a name does.


class Shortlist:
    """A token ranks by the sum of its probabilities, given each token of the source and given none."""

    def __init__(self, lexicon: Lexicon, vocab: Vocabulary, size: int = SIZE) -> None:
        self._a_token, self._vocab_size, sources = size, vocab.size, vocab.source_size or vocab.size
        if not vocab.source_size:
            same = np.arange(vocab.size)
            lexicon = Lexicon(*map(np.append, lexicon, (same, same, np.full(vocab.size, _COPY))))
        order = np.lexsort((-lexicon.odds, lexicon.sources))
        self._targets, self._odds = lexicon.targets[order], lexicon.odds[order]
        starts = np.searchsorted(lexicon.sources[order], np.arange(NULL, sources + 1))
        self._spans = np.stack([starts[:-1], np.minimum(starts[1:], starts[:-1] + self.size(8))], axis=1)[1:]
        # A token that follows from many sources, or from none, is likely in any sentence.
        weights = np.where(lexicon.sources == NULL, 1.0, 1 / sources)
        self._prior = np.bincount(lexicon.targets, lexicon.odds * weights, vocab.size)
        self._commonest = np.argsort(-self._prior, kind="stable")

    def size(self, source_tokens: int) -> int:
        return min(self._vocab_size, _COMMON + self._a_token * source_tokens)

    def choose(self, source: Sequence[int], first: Sequence[int], never: Collection[int], size: int) -> np.ndarray:
        """At most `size` tokens: the `first`, and then the best that are not among `never`."""
        spans = [slice(*span) for span in self._spans[list(set(source[:-1]))].tolist()]
        ids = np.concatenate([self._commonest[:size], *(self._targets[span] for span in spans)])
        odds = np.concatenate([np.zeros(size), *(self._odds[span] for span in spans)])
        ids, places = np.unique(ids, return_inverse=True)
        scores = np.bincount(places, odds) + self._prior[ids]
        free = ~np.isin(ids, [*first, *never], kind="table")
        return np.concatenate([first, ids[free][np.argsort(-scores[free], kind="stable")[: size - len(first)]]])
