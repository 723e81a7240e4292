"""The paired bootstrap test of a metric that scores each sentence. It is that of sacreBLEU, for a mean."""

from collections.abc import Sequence

import numpy as np

from nmt_jax.metrics.sacrebleu_scores import RESAMPLES


def paired_bootstrap(name: str, systems: Sequence[Sequence[float]]) -> list[dict[str, float | None]]:
    """Returns, for each system's scores, half of the 95% interval of their mean, and the p-value against the first."""
    scores, rng = np.array(systems), np.random.default_rng(12345)
    means = np.array([scores[:, rng.integers(scores.shape[1], size=scores.shape[1])].mean(1) for _ in range(RESAMPLES)])
    low, high = np.quantile(means, [0.025, 0.975], axis=0)
    gaps, resampled_gaps = scores.mean(1) - scores[0].mean(), means - means[:, :1]
    # If the systems were alike, the resampled gaps would be centred on zero.
    p_values = ((np.abs(resampled_gaps - gaps) >= np.abs(gaps)).sum(0) + 1) / (RESAMPLES + 1)
    return [
        {f"{name}_ci": float(high[index] - low[index]) / 2, f"{name}_p": float(p_values[index]) if index else None}
        for index in range(len(scores))
    ]
