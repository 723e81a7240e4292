"""Which lines of one side of a corpus are not in its language, whether or not the identifier knows that language.

A character n-gram model, learnt from the side's own lines, tells how strange each line is. The identifier, which is
much slower, is asked only about the strange ones.
"""

import collections
import itertools
from collections.abc import Sequence

import numpy as np

from nmt_jax.data.noise.texts import FOLDS, Texts, held_out_counts
from nmt_jax.text import identification, languages, placeholders, scripts

_ORDER = 4
_BACKOFF_COUNT = 4.0
_MAX_HASH_BITS = 18
_MAX_CHARACTERS = 1_000_000  # To learn from.
_IDENTIFIED_LINES = 400
_COMMON_WORDS = 30
_MIN_COVERAGE = 0.4  # By the other lines' common words, of lines that are in the same language, against their own.
_MIN_STATED_SHARE = 0.25  # With fewer lines in the stated language, the identifier is taken to be wrong about it.
_MIN_FOREIGN_LINES = 3  # Of those identified, for their language to count as one that has leaked into the corpus.
_SUSPECT, _STRANGER_THAN_PARTNER, _FAR_STRANGER = 2.0, 1.5, 6.0  # In standard deviations.
_MIN_PROBABILITY = 0.9
_MAX_OWN_PROBABILITY = 0.02
_MIN_BYTES, _MIN_WORDS = 15, 3  # Of a line that the identifier can judge.
_MIN_LEAKED_LENGTH = 25  # It gives any label to shorter ones.


class _CharacterModel:
    """An interpolated n-gram model, with hashed counts."""

    def __init__(self, texts: Texts, folds: np.ndarray) -> None:
        self._bits = min(_MAX_HASH_BITS, len(texts.codes).bit_length() + 1)
        self._counts = [held_out_counts(keys, folds[texts.owners], 2**self._bits) for keys in self._keys(texts)]
        self._total = max(1.0, float(self._counts[0][:, 0].sum()))

    def cross_entropy(self, texts: Texts, folds: np.ndarray) -> np.ndarray:
        """Returns each text's nats a character, by the counts of the folds other than its own."""
        character_folds = folds[texts.owners]
        tables = zip(self._counts, self._keys(texts), strict=True)
        counts = [table.ravel()[keys * FOLDS + character_folds] for table, keys in tables]
        probabilities = (counts[0] + np.float32(0.1)) / np.float32(self._total)
        for shorter, longer in itertools.pairwise(counts):
            context = np.roll(shorter, 1)
            probabilities = (np.minimum(longer, context) + _BACKOFF_COUNT * probabilities) / (context + _BACKOFF_COUNT)
        return -np.bincount(texts.owners, np.log(probabilities)) / texts.lengths

    def _keys(self, texts: Texts) -> list[np.ndarray]:
        return [(hashes >> np.uint64(64 - self._bits)).astype(np.intp) for hashes in texts.ngram_hashes(_ORDER)]


class SideLanguage:
    """What the lines of one side are like. Threads may share it."""

    def __init__(self, lines: Sequence[str], folds: np.ndarray, language: str) -> None:
        """Learns from `lines`, of which most are in the side's language. `language` is its tag, or ""."""
        stride = 1 + sum(map(len, lines)) // _MAX_CHARACTERS
        lines, folds = lines[::stride], folds[::stride]
        stride = 1 + (len(lines) - 1) // _IDENTIFIED_LINES
        few, few_folds = lines[::stride], folds[::stride]
        labels = np.array(list(map(identification.identify, few)))
        # The identifier's names for the side's language, of which one that it does not know has several.
        self.own_labels = _own_labels(Texts(few), labels, language)
        # The language of nearly all lines, if the identifier knows the stated one and hardly finds that.
        commonest, count = collections.Counter(labels.tolist()).most_common(1)[0]
        is_other = bool(language) and count > 0.9 * len(few) and not languages.same_language(commonest, language)
        self.other_language = commonest if is_other and identification.knows(language) else ""
        counts = collections.Counter(
            label for label, line in zip(labels.tolist(), few, strict=True) if len(line) >= _MIN_LEAKED_LENGTH
        )
        self.leaked_labels = {label for label, count in counts.items() if count >= _MIN_FOREIGN_LINES} - self.own_labels

        # A model of all lines would learn any language that has leaked in. So one of a few chooses among them.
        is_own, texts = np.isin(labels, list(self.own_labels)), Texts(lines)
        seed = _CharacterModel(Texts([line for line, own in zip(few, is_own, strict=True) if own]), few_folds[is_own])
        ranking = np.argsort(seed.cross_entropy(texts, folds), kind="stable")
        typical = ranking[: max(1, int(0.95 * is_own.mean() * len(lines)))]
        self._model = _CharacterModel(Texts([lines[index] for index in typical]), folds[typical])

        entropies, self._usual_length = self._model.cross_entropy(texts, folds), float(np.median(texts.lengths))
        self._usual_entropy = float(np.median(entropies[typical]))
        deviations = np.abs(entropies - self._usual_entropy) / self._spread(texts)
        self._deviation = max(0.1, 1.48 * float(np.median(deviations[typical])))

    def strangeness(self, texts: Texts, folds: np.ndarray) -> np.ndarray:
        """Returns by how many standard deviations each text is less predictable than the side's usual line."""
        return (self._model.cross_entropy(texts, folds) - self._usual_entropy) / self._spread(texts) / self._deviation

    def is_foreign(
        self, lines: Sequence[str], strangeness: np.ndarray, partner: "SideLanguage", partner_strangeness: np.ndarray
    ) -> np.ndarray:
        """Marks the strange lines that the identifier finds to be in another language.

        A list of names is strange too, and gets any label. But then so is its translation, so it takes two more signs.
        """
        is_foreign, likely_labels = np.zeros(len(lines), bool), self.leaked_labels | partner.own_labels
        for index in np.flatnonzero(strangeness > _SUSPECT).tolist():
            if _can_be_identified(text := placeholders.remove(lines[index])):
                label, probability = identification.identify_with_probability(text)
                gap = strangeness[index] - partner_strangeness[index]
                is_sure = probability > _MIN_PROBABILITY
                signs = (label in likely_labels, is_sure, gap > _STRANGER_THAN_PARTNER, gap > _FAR_STRANGER)
                if label not in self.own_labels and sum(signs) >= 2:
                    is_foreign[index] = not self._may_be_own(text)
        return is_foreign

    def _may_be_own(self, text: str) -> bool:
        """Returns whether the identifier gives the side's language a chance, if it has one name for that."""
        if len(self.own_labels) > 1:
            return False
        return identification.likeliest(text, list(self.own_labels))[1] > _MAX_OWN_PROBABILITY

    def _spread(self, texts: Texts) -> np.ndarray:
        """Returns how much more than a usual line's each text's cross-entropy varies by chance."""
        return np.sqrt((1 + self._usual_length / texts.lengths) / 2)


def _can_be_identified(text: str) -> bool:
    return len(text.encode()) >= _MIN_BYTES and (
        len(text.split()) >= _MIN_WORDS or bool(scripts.UNSPACED_CHARACTER.search(text))
    )


def _own_labels(texts: Texts, labels: np.ndarray, language: str) -> set[str]:
    """Returns the labels of the lines that share their common words with the others, or with the stated language."""
    words, shares = texts.words, {label: np.mean(labels == label) for label in set(labels.tolist())}
    hashes, word_labels = words.hashes[words.is_word], labels[words.owners][words.is_word]
    stated = [label for label in shares if languages.same_language(label, language)] if language else []
    main = max(stated or shares, key=lambda label: (shares[label], label))
    is_settled = shares[main] >= (_MIN_STATED_SHARE if stated else 0.5)
    if is_settled and stated:
        return set(stated)

    def is_own(label: str) -> bool:
        group, rest = hashes[word_labels == label], hashes[word_labels == main if is_settled else word_labels != label]
        if not (len(group) and len(rest)):
            return False
        distinct, counts = np.unique(rest, return_counts=True)
        common = distinct[np.argsort(-counts, kind="stable")[:_COMMON_WORDS]]
        return bool(np.isin(group, common).mean() >= _MIN_COVERAGE * np.isin(rest, common).mean())

    return set(filter(is_own, shares)) or {main}
