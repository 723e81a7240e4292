"""Scores of translations against references, one file a family."""

from collections.abc import Mapping

from nmt_jax.config.schema import METRICS


def described(values: Mapping[str, float], prefix: str = "") -> str:
    """The scores among `values`, as in "BLEU 31.2, chrF 55.0"."""
    return ", ".join(
        f"{title} {values[prefix + name]:.1f}" for name, title in METRICS.items() if prefix + name in values
    )
