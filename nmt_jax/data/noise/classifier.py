"""Tells noise from good pairs, given only a corpus that has both, and made-up examples of each kind of noise.

A logistic regression for each kind gives the ratio of its density to that of good pairs. EM then finds the kind's
share of the corpus, which is its prior. So a clean corpus loses little, and a noisy one much.
"""

from collections.abc import Sequence

import numpy as np

# Each round fits the regressions again, without what the last found to be noise. EM alone would leave much of that
# among the good pairs, for it then looks like them.
_TRIMMING_ROUNDS, _EM_ROUNDS = 2, 2
_NEWTON_STEPS = 6
_EM_ITERATIONS = 30
_L2_PENALTY = 0.3
_MIN_SHARE, _MAX_TOTAL_SHARE = 2e-4, 0.6
_MAX_LOG_RATIO = 20.0


class NoiseClassifier:
    """Each row of features is a pair. `shares` has the share of the corpus that is of each kind of noise."""

    def __init__(self, corpus: np.ndarray, noise_by_kind: Sequence[np.ndarray]) -> None:
        pooled = np.concatenate([corpus, *noise_by_kind])
        self._mean, self._deviation = pooled.mean(0), pooled.std(0) + 1e-3
        inputs, is_good = self._inputs(corpus), np.ones(len(corpus))
        noise_inputs = list(map(self._inputs, noise_by_kind))
        self._weights = np.zeros((len(noise_by_kind), inputs.shape[1]))
        self.shares = np.full(len(noise_by_kind), 0.01)
        for round_number in range(_TRIMMING_ROUNDS + _EM_ROUNDS):
            for kind, noise in enumerate(noise_inputs):
                self._weights[kind] = _fit_log_ratio(noise, inputs, is_good, self._weights[kind])
            if round_number < _TRIMMING_ROUNDS:
                suspects = map(_suspects, self._weights, noise_inputs, [inputs] * len(noise_inputs))
                is_good = 1.0 - np.any(list(suspects), axis=0)
                continue
            ratios = self._ratios(inputs)
            for _ in range(_EM_ITERATIONS):
                shares = np.maximum(self._posteriors(ratios).mean(0), _MIN_SHARE)
                self.shares = shares * min(1, _MAX_TOTAL_SHARE / shares.sum())
            is_good = 1 - self._posteriors(ratios).sum(1)

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        """Returns the [pairs, kinds] probability that each pair is noise of each kind."""
        return self._posteriors(self._ratios(self._inputs(features)))

    def _inputs(self, features: np.ndarray) -> np.ndarray:
        return np.column_stack([(features - self._mean) / self._deviation, np.ones(len(features))])

    def _ratios(self, inputs: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(inputs @ self._weights.T, _MAX_LOG_RATIO))

    def _posteriors(self, ratios: np.ndarray) -> np.ndarray:
        joint = ratios * self.shares
        return joint / (1 - self.shares.sum() + joint.sum(1, keepdims=True))


def _suspects(weights: np.ndarray, noise: np.ndarray, corpus: np.ndarray) -> np.ndarray:
    """Marks the pairs that are most like a kind of noise, and as many as the corpus seems to have of it.

    Hardly a good pair scores above the noise's median, so those that do are half of the noise (Garg and others, 2021).
    """
    scores = corpus @ weights
    share = min(_MAX_TOTAL_SHARE, 2 * float(np.mean(scores > np.median(noise @ weights))))
    return scores > np.quantile(scores, 1 - share)


def _fit_log_ratio(noise: np.ndarray, corpus: np.ndarray, is_good: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Goes on from `weights` by Newton's method. Both classes weigh the same, so the logit is their log ratio."""
    inputs, labels = np.concatenate([noise, corpus]), np.repeat([1.0, 0.0], [len(noise), len(corpus)])
    importance = np.concatenate([np.ones(len(noise)), is_good * len(noise) / max(1e-6, is_good.sum())])

    def loss(candidate: np.ndarray) -> float:
        logits = inputs @ candidate
        return float(importance @ (np.logaddexp(0, logits) - labels * logits) + _L2_PENALTY / 2 * candidate @ candidate)

    for _ in range(_NEWTON_STEPS):
        predicted = (1 + np.tanh(inputs @ weights / 2)) / 2
        gradient = inputs.T @ (importance * (predicted - labels)) + _L2_PENALTY * weights
        hessian = (inputs.T * (importance * predicted * (1 - predicted))) @ inputs + _L2_PENALTY * np.eye(len(weights))
        step = np.linalg.solve(hessian, gradient)
        weights = min((weights - size * step for size in (1, 0.2)), key=loss)  # A whole step can overshoot.
    return weights
