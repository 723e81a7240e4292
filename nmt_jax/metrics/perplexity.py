"""Superseded by `likelihood`."""

from collections.abc import Sequence

from nmt_jax.metrics import base, likelihood


def perplexities(loss: float, tokens: int, lines: Sequence[str]) -> dict[str, float]:
    return likelihood.perplexities(base.Likelihood(loss, tokens, lines))
