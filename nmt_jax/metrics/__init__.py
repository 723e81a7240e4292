"""Scores of a model's outputs, one file a family."""

from collections.abc import Mapping

from nmt_jax.config.schema import METRICS


def described(values: Mapping[str, float], prefix: str = "") -> str:
    """The scores among `values`, as in "BLEU 31.2 (en-de 30.0, en-fr 32.4), chrF 55.0"."""
    found = []
    for name, title in METRICS.items():
        if prefix + name in values:
            pairs = {
                key[len(prefix) : -len(name) - 1]: score for key, score in values.items() if key.endswith(f"/{name}")
            }
            parts = ", ".join(f"{pair} {score:.1f}" for pair, score in pairs.items() if pair)
            found.append(f"{title} {values[prefix + name]:.1f}{f' ({parts})' if parts else ''}")
    return ", ".join(found)
