"""Word alignments and word factors, from what a model attends to and predicts at each token."""

from collections.abc import Sequence

import numpy as np

from nmt_jax.inference.backends.base import Ids, TokenAlignment
from nmt_jax.inference.request import Alignment, Factors
from nmt_jax.records import SOURCE, TARGET
from nmt_jax.vocab.word_annotations import NO_WORD, WordAnnotator


def align_words(
    annotator: WordAnnotator, texts: tuple[str, str], ids: tuple[Ids, Ids], by_token: TokenAlignment
) -> tuple[Alignment, Factors]:
    """Links each target word to the source word that its tokens attend to most. Each pair is (source, target)."""
    source_word_of, target_word_of = (
        annotator.word_indices(texts[0], ids[0], SOURCE),
        annotator.word_indices(texts[1], ids[1], TARGET),
    )
    (source_words, in_source_word), (target_words, in_target_word) = map(_membership, (source_word_of, target_word_of))
    attention = in_target_word.T @ by_token.attention[: len(target_word_of), : len(source_word_of)] @ in_source_word
    links = []
    if source_words.size:
        links = sorted(zip(source_words[attention.argmax(axis=1)].tolist(), target_words.tolist(), strict=True))
    word_count = len(texts[1].split())
    factors = (
        annotator.factor_values(name, values, target_word_of, word_count) for name, values in by_token.factors.items()
    )
    return tuple(links), tuple(factors)


def _membership(word_of_token: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the words that have tokens, and a [token, word] mask. A line that was cut has many more words."""
    word_of = np.array(word_of_token)
    words = np.unique(word_of[word_of != NO_WORD])
    return words, np.equal.outer(word_of, words)
