"""The join stage, which undoes the segment stage: makes one translation of a line from those of its sentences."""

from collections.abc import Sequence

from nmt_jax.inference import alignment
from nmt_jax.inference.request import Translation
from nmt_jax.inference.stages.segment import Segmented
from nmt_jax.records import Issue
from nmt_jax.text import segmentation


def join(segmented: Segmented, results: Sequence[list[Translation]], align: bool) -> list[Translation]:
    """Returns the translations of a line, given those of each of its sentences."""
    sources = segmented.spaced_texts
    if not results:  # The line is copied.
        text = "".join(sources or ())
        links = tuple((word, word) for word in range(len(text.split()))) if align else None
        return [Translation(text, 0.0, alignment=links)]
    if sources is None and len(results) == 1:
        return results[0]
    parts = [translations[0] for translations in results]
    score, log_probability, issues = 0.0, 0.0, tuple[Issue, ...]()
    for part in parts:
        score, log_probability = score + part.score, log_probability + part.log_probability
        issues += tuple(issue for issue in part.issues if issue not in issues)
    if sources is None:  # A codec split the line, and its parts make one sequence.
        words = tuple(word for part in parts for word in part.words)
        return [Translation(" ".join(part.text for part in parts), score, words, log_probability, issues=issues)]
    text = segmentation.join(sources, [part.text.strip() for part in parts])
    links, factors = alignment.join(sources, parts, text) if align else (None, ())
    return [Translation(text, score / len(parts), (), log_probability, links, factors, issues)]
