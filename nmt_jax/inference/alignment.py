"""Word alignments and word factors, from what a model attends to and predicts at each token."""

import collections
from collections.abc import Sequence

import numpy as np
import regex

from nmt_jax.inference.backends.base import Ids, TokenAlignment
from nmt_jax.inference.request import Alignment, Factors
from nmt_jax.inference.tag_projection import word_starts
from nmt_jax.records import SIDES, SOURCE, TARGET
from nmt_jax.text import placeholders, scripts
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.word_annotations import NO_WORD, WordAnnotator

_MASK = "\ufffc"  # The object replacement character.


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


def character_origins(
    vocab: Vocabulary, texts: tuple[str, str], ids: tuple[Ids, Ids], by_token: TokenAlignment
) -> tuple[float, ...]:
    """Returns the source offset that each of the `word_starts` of the stripped target comes from.

    Links of words cannot say that where a script has no spaces. For other texts, or ids that do not spell their text,
    the result is empty.
    """
    if not any(map(scripts.UNSPACED_CHARACTER.search, texts)):
        return ()
    source_spans, target_spans = (_token_spans(vocab, *side) for side in zip(texts, ids, SIDES, strict=True))
    if source_spans is None or target_spans is None:
        return ()
    target, spells_text = texts[1].strip(), source_spans[:, 1] > source_spans[:, 0]
    bounds = np.array([*word_starts(target), len(target)]) + texts[1].index(target)
    in_word = (target_spans[:, 0] < bounds[1:, None]) & (target_spans[:, 1] > bounds[:-1, None])
    attention = in_word @ by_token.attention[: len(target_spans), : len(source_spans)] * spells_text
    return tuple((source_spans[attention.argmax(1), 1] - 0.5).tolist())


def target_ranges(vocab: Vocabulary, annotator: WordAnnotator, text: str, ids: Ids) -> list[tuple[int, int]]:
    """Returns the characters of a target that each of its `ids` stands for, or its word's if they do not spell it."""
    if (spans := _token_spans(vocab, text, ids, TARGET)) is not None:
        return [(min(start, end), end) for start, end in spans.tolist()]
    words = [match.span() for match in regex.finditer(r"\S+", text)]
    indices = annotator.word_indices(text, ids, TARGET)
    return [words[index] if 0 <= index < len(words) else (len(text), len(text)) for index in indices]


def _token_spans(vocab: Vocabulary, text: str, ids: Ids, side: str) -> np.ndarray | None:
    """Returns the start and the end of each token in `text`, or None unless they spell it.

    A leading space is left out. Of the tokens that are the bytes of one character, the first has it.
    """
    if len(vocab.decode(ids, side)) != len(text):
        return None
    beginnings = (vocab.decode(ids[:end], side) for end in range(len(ids) + 1))
    bounds = np.minimum.accumulate([len(beginning) for beginning in beginnings][::-1])[::-1]
    starts = [start + text[start : start + 1].isspace() for start in bounds[:-1].tolist()]
    return np.stack([starts, bounds[1:]], axis=1)


class PlainWords:
    """A text without its tags and placeholders, which a model would not align well."""

    def __init__(self, text: str) -> None:
        spans = placeholders.find(text)
        # A span is masked but for its spaces, so that each word keeps the index that it has in `text`.
        masks = [regex.sub(r"\S", _MASK, span.text) for span in spans]
        self.words, masked = text.split(), placeholders.replace_spans(text, spans, masks).split()
        self.plain = {index: plain for index, word in enumerate(masked) if (plain := word.replace(_MASK, ""))}
        self.text = " ".join(self.plain.values()) if spans else text

    def links_to(self, target: "PlainWords", plain_links: Alignment) -> Alignment:
        """Returns the links of the whole texts, given those of the plain ones. A placeholder is linked to its copy."""
        sources, targets = list(self.plain), list(target.plain)
        links = [(sources[source], targets[word]) for source, word in plain_links]
        unused: dict[str, collections.deque[int]] = collections.defaultdict(collections.deque)
        for index, word in enumerate(self.words):
            if index not in self.plain:
                unused[word].append(index)
        for index, word in enumerate(target.words):
            if index not in target.plain and unused[word]:
                links.append((unused[word].popleft(), index))
        return tuple(sorted(links))


def _membership(word_of_token: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the words that have tokens, and a [token, word] mask. A line that was cut has many more words."""
    word_of = np.array(word_of_token)
    words = np.unique(word_of[word_of != NO_WORD])
    return words, np.equal.outer(word_of, words)
