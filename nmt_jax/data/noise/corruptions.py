"""Makes examples of each kind of noise by corrupting a corpus's own pairs, as Bicleaner does."""

import functools
import random
import string
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import regex

_END_MARK = regex.compile(r"(?r)\p{P}*$")
_KEPT_SHARES = (0.2, 0.7)  # Of a text that is truncated.
_MIN_WORDS = 4  # A text with fewer is cut between characters, as one in a script with no spaces must be.


class Pairs(NamedTuple):
    """Pairs of texts, each with its fold."""

    sources: Sequence[str]
    targets: Sequence[str]
    folds: np.ndarray

    def side(self, side: int) -> Sequence[str]:
        return self.targets if side else self.sources

    def select(self, indices: np.ndarray) -> "Pairs":
        chosen = indices.tolist()
        return Pairs([self.sources[i] for i in chosen], [self.targets[i] for i in chosen], self.folds[indices])


class Corruption(NamedTuple):
    reason: str  # For which such a pair is rejected.
    apply: Callable[[Pairs, np.ndarray, random.Random], Pairs]  # To those of a corpus's pairs that have the indices.


def _with_next_target(pairs: Pairs, chosen: np.ndarray, rng: random.Random) -> Pairs:
    """As after a lost line. Neighbours share their subject and their names."""
    return pairs.select(chosen)._replace(targets=pairs.select((chosen + 1) % len(pairs.folds)).targets)


def _with_other_target(pairs: Pairs, chosen: np.ndarray, rng: random.Random, *, of_like_length: bool) -> Pairs:
    """The target is from the same fold, so that nothing has been learnt from either side."""
    ranks = [len(pairs.targets[index]) if of_like_length else rng.random() for index in chosen.tolist()]
    ordered = chosen[np.lexsort((ranks, pairs.folds[chosen]))]
    return pairs.select(ordered)._replace(targets=pairs.select(np.roll(ordered, 1)).targets)


def _edited(
    edit: Callable[[str, random.Random], str], side: int, pairs: Pairs, chosen: np.ndarray, rng: random.Random
) -> Pairs:
    sources, targets, folds = pairs.select(chosen)
    if side == 0:
        return Pairs([edit(text, rng) for text in sources], targets, folds)
    return Pairs(sources, [edit(text, rng) for text in targets], folds)


def _truncate(text: str, rng: random.Random) -> str:
    words, share = text.split(), rng.uniform(*_KEPT_SHARES)
    if len(words) < _MIN_WORDS:
        return text.strip()[: max(1, int(share * len(text)))]
    return " ".join(words[: max(1, round(share * len(words)))])


def _truncate_with_end_mark(text: str, rng: random.Random) -> str:
    """As when a sentence or a clause has no translation."""
    return _END_MARK.sub("", _truncate(text, rng)) + "".join(_END_MARK.findall(text.rstrip())[:1])


def _encipher(text: str, rng: random.Random) -> str:
    """Gives text of the same shape in no known language."""
    letters = sorted(set(filter(str.isalpha, text.lower())))
    return text.lower().translate({ord(letter): rng.choice(string.ascii_lowercase) for letter in letters})


def _copied(pairs: Pairs, chosen: np.ndarray, rng: random.Random) -> Pairs:
    sources, targets, folds = pairs.select(chosen)
    texts = list(map(rng.choice, zip(sources, targets, strict=True)))
    return Pairs(texts, texts, folds)


CORRUPTIONS = (
    Corruption("misaligned", _with_next_target),
    *(Corruption("misaligned", functools.partial(_with_other_target, of_like_length=alike)) for alike in (False, True)),
    *(
        Corruption("truncated", functools.partial(_edited, truncate, side))
        for truncate in (_truncate, _truncate_with_end_mark)
        for side in (0, 1)
    ),
    *(Corruption("wrong_language", functools.partial(_edited, _encipher, side)) for side in (0, 1)),
    Corruption("copied", _copied),
)
