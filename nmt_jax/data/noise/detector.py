"""Judges each pair of a corpus: by rules, by its languages, and then by a classifier of its scores."""

import concurrent.futures
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import regex

from nmt_jax.data.near_copies import near_copy_keys
from nmt_jax.data.noise.classifier import NoiseClassifier
from nmt_jax.data.noise.corruptions import CORRUPTIONS, Pairs
from nmt_jax.data.noise.language import SideLanguage
from nmt_jax.data.noise.lexicon import Evidence, Lexicon
from nmt_jax.data.noise.texts import FOLDS, Texts
from nmt_jax.parallel.cpu import cores
from nmt_jax.records import Direction

T = TypeVar("T")
R = TypeVar("R")
REASONS = {
    "misaligned": "sides that do not translate each other",
    "truncated": "a side that lacks a part of the other",
    "copied": "the same text on both sides",
    "wrong_language": "a side in another language",
    "boilerplate": "text that recurs, and is unlike the rest",
    "no_text": "a side that is mostly numbers, symbols, tags or addresses",
    "garbled": "characters that were decoded wrongly",
}
THRESHOLD = 0.2  # The probability of noise at which a pair is rejected. A bad pair harms more than a good one helps.
MIN_PAIRS = 100  # From fewer, nothing can be learnt, so only the rules apply.
_NUMBERS = {reason: number for number, reason in enumerate(REASONS)}
_CLASSIFIED_PAIRS, _CORRUPTED_PAIRS = 4000, 800  # From which the classifier learns: of the corpus, and of each kind.
_MIN_WORDS = 4  # A shorter text may be a label, or a name that is rightly copied.
_MIN_REPEATS = 3
_USUAL_SHARE = 0.95  # A pair recurs only if it comes more often than that share of the distinct ones.
_ODD, _FOREIGN = 2.5, 5.0  # In standard deviations of `SideLanguage.strangeness`.
_MIN_LETTER_SHARE = 0.25
_GARBLED = regex.compile("[\ufffd\0-\x08\x0e-\x1a]|[ÂÃ][\x80-\xbf]\\p{Ll}|\\p{Ll}Ã[\xa0-\xbf]|â€|(?:[ÐÑ][^\0-\x7f]){3}")
_ADDRESS_OR_TAG = regex.compile(r"(?:https?://|www\.)\S+|</?[A-Za-z][^<>]{0,500}>")

# Returns a model's mean log-probability of a token of each target, given its source.
ModelScores = Callable[[Sequence[str], Sequence[str]], np.ndarray]


class Keys(NamedTuple):
    """Hashes of the two sides of some pairs, which near-copies share."""

    sources: np.ndarray
    targets: np.ndarray

    @classmethod
    def of(cls, sources: Sequence[str], targets: Sequence[str]) -> "Keys":
        return cls(near_copy_keys(sources), near_copy_keys(targets))

    @property
    def pairs(self) -> np.ndarray:
        return self.sources * np.uint64(3) + self.targets

    @property
    def folds(self) -> np.ndarray:
        """The fold of each pair. Those with one source share it."""
        return (self.sources % np.uint64(FOLDS)).astype(np.intp)


class Verdicts(NamedTuple):
    """For each pair, the probability that it is noise, and the likeliest reason, as an index of `REASONS`."""

    probabilities: np.ndarray  # A rule gives 1.
    reasons: np.ndarray


class _Reading(NamedTuple):
    """Pairs, with how strange each side is."""

    sides: tuple[Texts, Texts]
    folds: np.ndarray
    strangeness: list[np.ndarray]


class NoiseDetector:
    """Learns what good pairs are like from a sample of a corpus, in its order. Threads may share it."""

    def __init__(
        self,
        sources: Sequence[str],
        targets: Sequence[str],
        keys: Keys,
        direction: Direction,
        model: ModelScores | None = None,
    ) -> None:
        is_first_copy = np.zeros(len(sources), bool)
        is_first_copy[np.unique(keys.pairs, return_index=True)[1]] = True
        is_usable = is_first_copy & (_rule_verdicts(Texts(sources), Texts(targets), keys).probabilities == 0)
        self.has_learnt = is_usable.sum() >= MIN_PAIRS
        if not self.has_learnt:
            return
        pairs = Pairs(sources, targets, keys.folds).select(np.flatnonzero(is_usable))
        self._languages = _in_parallel(
            lambda side: SideLanguage(pairs.side(side), pairs.folds, direction[:2][side]), (0, 1)
        )
        # The lexicon must not learn to translate into a language that has leaked in.
        strangeness = np.maximum(
            *_in_parallel(lambda side: self._languages[side].strangeness(Texts(pairs.side(side)), pairs.folds), (0, 1))
        )
        typical = pairs.select(np.flatnonzero(strangeness <= max(_FOREIGN, np.median(strangeness))))
        source, target = Texts(typical.sources), Texts(typical.targets)
        self._lexicon = Lexicon(source.words, target.words, typical.folds)
        self._usual_ratio = float(np.median(np.log(target.lengths / source.lengths)))

        rng, corpus = random.Random(0), pairs.select(_spread_over(len(pairs.folds), _CLASSIFIED_PAIRS))
        chosen = _spread_over(len(typical.folds), min(_CORRUPTED_PAIRS, max(300, len(typical.folds) // 8)))
        groups = [corpus, *(corruption.apply(typical, chosen, rng) for corruption in CORRUPTIONS)]
        scored = [(group, model(group.sources, group.targets) if model else None) for group in groups]
        features = _in_parallel(lambda item: self._features(self._read(item[0]), item[1]), scored)
        self._classifier = NoiseClassifier(features[0], features[1:])

    def judge(
        self,
        sources: Sequence[str],
        targets: Sequence[str],
        keys: Keys,
        recurs: np.ndarray,
        model_scores: np.ndarray | None = None,
    ) -> Verdicts:
        """Judges pairs. `recurs` marks those that the corpus repeats unusually often. With a model, give its scores."""
        if not self.has_learnt:
            return _rule_verdicts(Texts(sources), Texts(targets), keys)
        reading = self._read(Pairs(sources, targets, keys.folds))
        by_kind = self._classifier.probabilities(self._features(reading, model_scores))
        by_reason = by_kind @ np.eye(len(REASONS))[[_NUMBERS[corruption.reason] for corruption in CORRUPTIONS]]
        # Of a label such as `Clear`, neither the length nor the words say anything.
        is_label = (np.maximum(*(texts.word_counts for texts in reading.sides)) < _MIN_WORDS) & (
            keys.sources != keys.targets
        )
        verdicts = Verdicts(by_reason.sum(1) * ~is_label, by_reason.argmax(1))

        by_rule = _rule_verdicts(*reading.sides, keys)
        is_open = by_rule.probabilities == 0
        is_boilerplate = recurs & (np.minimum(*reading.strangeness) > _ODD) & ~is_label
        for side, language in enumerate(self._languages):
            strangeness, partner = reading.strangeness[side] * (is_open & ~is_boilerplate), 1 - side
            lines = reading.sides[side].texts
            is_foreign = language.is_foreign(lines, strangeness, self._languages[partner], reading.strangeness[partner])
            verdicts = _overruled(verdicts, is_foreign, _NUMBERS["wrong_language"])
        return _overruled(_overruled(verdicts, is_boilerplate, _NUMBERS["boilerplate"]), ~is_open, by_rule.reasons)

    def other_language(self, side: int) -> str:
        """Returns the language that a side seems to be in, if that is not the stated one, or else ""."""
        return self._languages[side].other_language if self.has_learnt else ""

    def _read(self, pairs: Pairs) -> _Reading:
        sides = Texts(pairs.sources), Texts(pairs.targets)
        strangeness = [
            language.strangeness(texts, pairs.folds) for language, texts in zip(self._languages, sides, strict=True)
        ]
        return _Reading(sides, pairs.folds, strangeness)

    def _features(self, reading: _Reading, model_scores: np.ndarray | None) -> np.ndarray:
        """Returns a row for each pair. Each feature is bounded, so that no outlier is judged by extrapolation."""
        source, target = reading.sides
        evidence = self._lexicon.evidence(source.words, target.words, reading.folds)
        words = np.sqrt(evidence[0].words * evidence[1].words)
        ratio = np.clip(np.log(target.lengths / source.lengths) - self._usual_ratio, -1.5, 1.5)
        scaled_ratio = ratio * np.sqrt(np.minimum(np.maximum(evidence[0].words, evidence[1].words), 40))
        strangeness = np.clip(reading.strangeness, 1, 10)
        gap = strangeness[1] - strangeness[0]
        has_end = [texts.ends_in_punctuation for texts in reading.sides]
        columns = [
            *(column for side in evidence for column in _alignment_features(side)),
            *(np.maximum(0, sign * values) for values in (ratio, scaled_ratio, gap) for sign in (1, -1)),
            *(np.maximum(0, sign * ratio - 0.3) for sign in (1, -1)),
            *strangeness,
            has_end[0] & ~has_end[1],
            has_end[1] & ~has_end[0],
            np.log(np.minimum(words, 60)),
        ]
        if model_scores is not None:
            columns.append(np.clip(model_scores, -12, 0))
        return np.column_stack(columns).astype(np.float64)


def recurring(counts: np.ndarray) -> np.ndarray:
    """Marks the distinct pairs that come unusually often. In a merged or upsampled corpus, repeats are usual."""
    return (counts >= _MIN_REPEATS) & (counts > np.quantile(counts if len(counts) else [0], _USUAL_SHARE))


def estimate_noise(sources: Sequence[str], targets: Sequence[str], direction: Direction) -> dict[str, float]:
    """Returns the share of a sample that `clean` would reject for each reason."""
    keys = Keys.of(sources, targets)
    _, inverse, counts = np.unique(keys.pairs, return_inverse=True, return_counts=True)
    verdicts = NoiseDetector(sources, targets, keys, direction).judge(
        sources, targets, keys, recurring(counts)[inverse]
    )
    rejected = np.bincount(verdicts.reasons[verdicts.probabilities > THRESHOLD], minlength=len(REASONS))
    return dict(zip(REASONS, (rejected / len(sources)).tolist(), strict=True))


def _alignment_features(evidence: Evidence) -> list[np.ndarray]:
    scale = np.sqrt(evidence.words)
    return [
        np.clip(evidence.total / evidence.words, -2, 3),
        *(np.clip(score / scale, -6, 8) for score in (evidence.total, evidence.beginning, evidence.end)),
        evidence.copied,
    ]


def _rule_verdicts(source: Texts, target: Texts, keys: Keys) -> Verdicts:
    verdicts = Verdicts(np.zeros(len(source)), np.zeros(len(source), np.intp))
    is_copied = (keys.sources == keys.targets) & (source.word_counts >= _MIN_WORDS)
    verdicts = _overruled(verdicts, is_copied, _NUMBERS["copied"])
    for texts in (source, target):
        letters = texts.letter_counts
        for index, text in enumerate(texts.texts):
            if "<" in text or "://" in text or "www." in text:
                letters[index] = sum(map(str.isalpha, _ADDRESS_OR_TAG.sub("", text)))
        has_no_text = (letters < _MIN_LETTER_SHARE * (texts.lengths - 1)) & (letters < 20)
        is_garbled = np.array([not text.isascii() and bool(_GARBLED.search(text)) for text in texts.texts])
        verdicts = _overruled(_overruled(verdicts, has_no_text, _NUMBERS["no_text"]), is_garbled, _NUMBERS["garbled"])
    return verdicts


def _in_parallel(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """NumPy releases the GIL for most of this work."""
    with concurrent.futures.ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(function, items))


def _overruled(verdicts: Verdicts, is_noise: np.ndarray, reasons: np.ndarray | int) -> Verdicts:
    return Verdicts(np.where(is_noise, 1.0, verdicts.probabilities), np.where(is_noise, reasons, verdicts.reasons))


def _spread_over(count: int, most: int) -> np.ndarray:
    """Returns up to `most` indices that are spread over `count`, with no period that a corpus might share."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])
