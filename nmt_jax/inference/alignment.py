"""Word alignments and word factors, from what a model attends to and predicts at each token."""

from collections.abc import Iterator, Sequence

import numpy as np

from nmt_jax.inference.backends.base import Ids, TokenAlignment
from nmt_jax.inference.request import Alignment, Factors, Translation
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


def join(sources: Sequence[str], parts: Sequence[Translation], text: str) -> tuple[Alignment, Factors]:
    """Returns the alignment and factors of a line's translation `text`, from those of its sentences' `parts`.

    Two sentences with no space between them share a word.
    """
    source_starts = _first_words("".join(sources), sources)
    target_starts = _first_words(text, [part.text for part in parts])
    links, factors = set[tuple[int, int]](), [dict[int, str]() for _ in parts[0].factors]
    for part, source_start, target_start in zip(parts, source_starts, target_starts, strict=True):
        links |= {(source_start + source, target_start + target) for source, target in part.alignment or ()}
        for by_word, values in zip(factors, part.factors, strict=True):
            by_word.update(enumerate(values, target_start))
    return tuple(sorted(links)), tuple(tuple(by_word.values()) for by_word in factors)


def _membership(word_of_token: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the words that have tokens, and a [token, word] mask. A line that was cut has many more words."""
    word_of = np.array(word_of_token)
    words = np.unique(word_of[word_of != NO_WORD])
    return words, np.equal.outer(word_of, words)


def _first_words(whole: str, parts: Sequence[str]) -> Iterator[int]:
    """Yields the index of the word of `whole` in which each of its `parts` begins."""
    end = word = 0
    for part in map(str.strip, parts):
        start = whole.index(part, end)
        if part and end and start > end:
            word += 1
        yield word
        if part:
            end, word = start + len(part), word + len(part.split()) - 1
