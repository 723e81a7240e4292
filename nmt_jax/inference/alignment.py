"""Turns what a model tells of each token, its alignment and its factors, into the same for each word."""

from collections.abc import Iterator, Sequence

import numpy as np

from nmt_jax.inference.backends.base import Explanation, Ids
from nmt_jax.records import SOURCE, TARGET
from nmt_jax.vocab.word_annotations import NO_WORD, WordAnnotator

Links = tuple[tuple[int, int], ...]  # A source word and a target word, each counted from 0.
Values = tuple[tuple[str, ...], ...]  # For each factor, the value of each word.


def of_words(
    annotator: WordAnnotator, texts: tuple[str, str], ids: tuple[Ids, Ids], found: Explanation
) -> tuple[Links, Values]:
    """Each target word is linked to the source word that its tokens attend to most."""
    sources, targets = (annotator.words(*own) for own in zip(texts, ids, (SOURCE, TARGET), strict=True))
    target_of, source_of = np.array(targets), np.array(sources)
    target_words, source_words = (np.unique(words[words != NO_WORD]) for words in (target_of, source_of))
    # Only the words that have tokens: a line that was cut may have a great many more.
    of_target, of_source = np.equal.outer(target_of, target_words), np.equal.outer(source_of, source_words)
    attention = of_target.T @ found.attention[: len(targets), : len(sources)] @ of_source
    links = []
    if source_words.size:
        links = sorted(zip(source_words[attention.argmax(axis=1)].tolist(), target_words.tolist(), strict=True))
    count = len(texts[1].split())
    return tuple(links), tuple(annotator.values(name, ids, targets, count) for name, ids in found.factors.items())


def joined(texts: tuple[str, str], parts: Sequence[tuple[str, str, Links, Values]]) -> tuple[Links, Values]:
    """Those of a line, from those of its parts. Where no space parts two of them, they share a word."""
    starts = [list(_first_words(text, [part[:2][side] for part in parts])) for side, text in enumerate(texts)]
    links, values = set[tuple[int, int]](), [dict[int, str]() for _ in parts[0][3]]
    for (_, _, own_links, own_values), source, target in zip(parts, *starts, strict=True):
        links |= {(source + i, target + j) for i, j in own_links}
        for so_far, own in zip(values, own_values, strict=True):
            so_far |= dict(enumerate(own, target))
    return tuple(sorted(links)), tuple(tuple(own.values()) for own in values)


def _first_words(whole: str, parts: Sequence[str]) -> Iterator[int]:
    """The word of `whole` in which each of its `parts` begins."""
    end = word = 0
    for part in map(str.strip, parts):
        start = whole.index(part, end)
        word += bool(part and end and start > end)
        yield word
        if part:
            end, word = start + len(part), word + len(part.split()) - 1
