"""Scores of a model's outputs, one file a family."""

from collections.abc import Mapping

from nmt_jax.config.schema import COMMAND, METRICS


def format_scores(values: Mapping[str, float], prefix: str = "") -> str:
    """The scores among `values`, as in "BLEU 31.2 (en-de 30.0, en-fr 32.4), chrF 55.0"."""
    found = []
    for name, title in METRICS.items():
        if prefix + name in values:
            pairs = {
                key[len(prefix) : -len(name) - 1]: score for key, score in values.items() if key.endswith(f"/{name}")
            }
            form = {"cross_entropy": ".3f", COMMAND: ".4g"}.get(name, ".1f")
            parts = ", ".join(f"{pair} {score:{form}}" for pair, score in pairs.items() if pair)
            found.append(f"{title} {values[prefix + name]:{form}}{f' ({parts})' if parts else ''}")
    return ", ".join(found)
