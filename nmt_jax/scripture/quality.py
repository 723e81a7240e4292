"""Predicts the chrF3 of drafts that have no reference, by a regression that is fitted on the held-out chapters.

The colours and their limits are those of SIL's silnlp.
"""

import collections
import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import regex

from nmt_jax.data.noise.lexicon import Lexicon
from nmt_jax.data.noise.texts import Texts
from nmt_jax.inference.request import TokenScore
from nmt_jax.metrics.sacrebleu_scores import SacreBleuScores
from nmt_jax.scripture.prepare import Pair
from nmt_jax.text import scripts

Label = Literal["green", "yellow", "red"]
GREEN_FROM, YELLOW_FROM = 53.0, 44.5
FEWEST_TO_TRUST = 50  # Held-out rows. With fewer, a prediction is little more than their mean.
WORD = regex.compile(
    rf"(?V1)[{scripts.UNSPACED}]\p{{M}}*|[\w--[{scripts.UNSPACED}]]+(?:['’-][\w--[{scripts.UNSPACED}]]+)*"
)
_RIDGE = 10.0  # In rows.
_DOUBTFUL_PROBABILITY = 0.1  # Of a word's least likely token.
_MOST_DEVIATIONS = 4.0  # Standard deviations of a feature from its held-out mean. No prediction extrapolates further.
# A verse's features are noisy, so the regression understates how much worse a whole unfamiliar chapter is. This was
# chosen on chapters of GEN, LEV, 1KI, 1CH, PSA, PRO, ISA and EZK, with a New Testament's model from English to German.
_CHAPTER_EFFECT = 0.4
_MOST_ALIGNED, _SCORED_AT_ONCE = 10_000, 2_000


class ScoredDraft(NamedTuple):
    """A draft with the model's scores of its tokens, but for those of the names that the team has approved."""

    source: str
    text: str
    tokens: Sequence[TokenScore]

    def doubtful_words(self) -> list[tuple[int, int]]:
        """Returns the range of each word that the model was unsure of."""
        unsure = [token for token in self.tokens if token.log_probability < math.log(_DOUBTFUL_PROBABILITY)]
        words = (word.span() for word in WORD.finditer(self.text))
        return [(start, end) for start, end in words if any(t.start < end and start < t.end for t in unsure)]


def label_of(chrf3: float | None) -> Label:
    """A draft whose quality is unknown is red."""
    score = round(chrf3 or 0, 1)
    return "green" if score >= GREEN_FROM else "yellow" if score >= YELLOW_FROM else "red"


class QualityPredictor:
    """A ridge regression of the logarithm of a verse's chrF3 on the model's confidence and other features."""

    def __init__(self, trained: Sequence[Pair], drafts: Sequence[ScoredDraft], references: Sequence[str]) -> None:
        """`drafts` are of the held-out rows, and `trained` are the other pairs."""
        self._counts: collections.Counter[object] = collections.Counter()  # Of source words, and of pairs of them.
        for source, _ in trained:
            words = WORD.findall(source.casefold())
            self._counts.update([*words, *itertools.pairwise(words)])
        sample = trained[:: math.ceil(len(trained) / _MOST_ALIGNED)]
        sources, targets = (Texts(side).words for side in zip(*sample, strict=True))
        self._lexicon = Lexicon(sources, targets, np.ones(len(sample), int))

        texts, scores = [draft.text for draft in drafts], SacreBleuScores([[reference] for reference in references])
        truth, weights = np.log1p(scores.sentence_chrf(texts, beta=3)), _weights(drafts)
        features = self._features(drafts)
        self._centre, self._spread = np.average(features, 0, weights), features.std(0) + 1e-3
        inputs = (features - self._centre) / self._spread
        weighted = inputs.T * weights / weights.mean()
        gram = weighted @ inputs + _RIDGE * np.eye(inputs.shape[1])
        self._slopes = np.linalg.solve(gram, weighted @ (truth - np.average(truth, weights=weights)))
        # The held-out rows together are predicted to have their chrF3 as one text, which is how a book is scored.
        self._usual = scores.chrf3(texts)
        self._scale = self._usual / np.average(np.exp(inputs @ self._slopes), weights=weights)

    def predict(self, chapter: Sequence[ScoredDraft]) -> list[float]:
        """Returns the chrF3 of each row of a chapter."""
        inputs = np.clip((self._features(chapter) - self._centre) / self._spread, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        scores = self._scale * np.exp(inputs @ self._slopes)
        mean = np.average(scores, weights=_weights(chapter))
        if 0 < mean < self._usual:
            scores *= (mean / self._usual) ** _CHAPTER_EFFECT
        return list(np.clip(scores * [bool(draft.text) for draft in chapter], 0, 100).tolist())

    def _features(self, drafts: Sequence[ScoredDraft]) -> np.ndarray:
        explained: list[float] = []  # The log-odds, for each source word, that the draft translates it.
        for part in (drafts[start : start + _SCORED_AT_ONCE] for start in range(0, len(drafts), _SCORED_AT_ONCE)):
            sources, texts = Texts([draft.source for draft in part]), Texts([draft.text for draft in part])
            evidence, _ = self._lexicon.evidence(sources.words, texts.words, np.zeros(len(part), int))
            explained += (evidence.total / evidence.words).tolist()
        return np.column_stack([explained, list(map(self._surface_features, drafts))])

    def _surface_features(self, draft: ScoredDraft) -> list[float]:
        tokens, words = draft.tokens or [TokenScore(0, 0, 0.0)], WORD.findall(draft.source.casefold()) or [""]
        confidence = np.mean([math.exp(token.log_probability) for token in tokens])
        token_length = np.mean([token.end - token.start for token in tokens])  # A made-up word is in short pieces.
        rarity = np.average([1 / (1 + self._counts[word] / 5) for word in words], weights=[len(w) + 1 for w in words])
        unseen_pairs = np.mean([not self._counts[pair] for pair in itertools.pairwise(words)] or [True])
        length, length_ratio = math.log(len(draft.source)), math.log((len(draft.text) + 5) / (len(draft.source) + 5))
        return list(map(float, (confidence, token_length, rarity, unseen_pairs, length, length_ratio)))


def overall(drafts: Sequence[ScoredDraft], predictions: Sequence[float]) -> float:
    """Returns the prediction for a chapter or a book, in which a verse counts by its length, as it does in chrF."""
    return float(np.average(predictions, weights=_weights(drafts)))


def _weights(drafts: Sequence[ScoredDraft]) -> np.ndarray:
    return np.array([len(draft.source) for draft in drafts], float)
