"""How well a language model predicts a text."""

import math
from collections.abc import Sequence


def perplexities(loss: float, tokens: int, lines: Sequence[str]) -> dict[str, float]:
    """`loss` is the sum over all `tokens`, in nats. The end of a line counts as a token, and as a word."""
    counts = {"perplexity": tokens, "word_perplexity": sum(len(line.split()) + 1 for line in lines)}
    return {name: math.exp(min(loss / count, 700)) for name, count in counts.items()}
