"""Chooses, for each sentence, the few tokens that its translation may use."""

import logging
from collections.abc import Collection, Sequence

import numpy as np

from nmt_jax.inference.lexical_table import NULL, Lexicon
from nmt_jax.vocab import Vocabulary

log = logging.getLogger(__name__)

SIZE = 16  # Candidates for each source token, by default.
_COMMON = 256  # And for each sentence.
_COPY = 0.05  # How likely a token is taken to stand for itself, as a name does.
_ENOUGH_TO_JUDGE = 30  # Different tokens.


class Shortlist:
    """A token ranks by the sum of its probabilities, given each token of the source and given none."""

    def __init__(self, lexicon: Lexicon, vocab: Vocabulary, size: int = SIZE) -> None:
        self._a_token, self._vocab_size, sources = size, vocab.size, vocab.source_size or vocab.size
        self._columns: list[np.ndarray] = [np.unique(column) for column in lexicon[: 1 if vocab.source_size else 2]]
        self._is_checked = False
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

    def check(self, sources: Sequence[Sequence[int]]) -> None:
        """Warns, by the first text that is long enough, of a table that would ruin its translation."""
        tokens = [] if self._is_checked else list({token for source in sources for token in source[:-1]})
        if len(tokens) >= _ENOUGH_TO_JUDGE:
            self._is_checked = True
            shares = [np.isin(tokens, column).mean() for column in self._columns]
            if shares[0] < max(0.5, *shares):
                cause = "the other direction" if max(shares) > shares[0] else "another vocabulary or language"
                log.warning(
                    f"The shortlist has only {shares[0]:.0%} of this text's tokens as sources, so translations will "
                    f"suffer. It may be for {cause}. Make one with `nmt-jax shortlist`."
                )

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
