"""Accuracy and F1, for outputs that are either right or wrong: whole lines, labels and tags."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence

from nmt_jax.metrics.base import Metric

_SPAN_TAG = re.compile(r"([BIESLU])[-_](.+)|([BI])()")  # A tag of the BIO, BIOES or BILOU scheme.


def accuracy(hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Returns the percentage of lines that equal a reference, ignoring white space. Blank lines do not count."""
    is_correct = []
    for hypothesis, line_references in zip(hypotheses, references, strict=True):
        words, reference_words = hypothesis.split(), [reference.split() for reference in line_references]
        if words or any(reference_words):
            is_correct.append(bool(words) and words in reference_words)
    return 100 * sum(is_correct) / len(is_correct)


def macro_f1(predicted: Sequence[str], gold: Sequence[str]) -> float:
    """Returns the mean F1 of the labels that occur in either sequence, as a percentage."""
    hits = collections.Counter(label for label, gold_label in zip(predicted, gold, strict=True) if label == gold_label)
    counts = collections.Counter(filter(None, [*predicted, *gold]))
    return 100 * sum(2 * hits[label] / count for label, count in counts.items()) / len(counts)


def label_f1(hypotheses: Sequence[str], references: Sequence[str]) -> float:
    """Returns the macro F1 of lines that are one label each."""
    return macro_f1([" ".join(label.split()) for label in hypotheses], references)


def word_tags(hypotheses: Sequence[str], references: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the predicted and the gold tag of every word. A missing tag is ""."""
    predicted, gold = [], []
    for hypothesis, reference in zip(hypotheses, references, strict=True):
        for predicted_tag, gold_tag in itertools.zip_longest(hypothesis.split(), reference.split(), fillvalue=""):
            predicted.append(predicted_tag)
            gold.append(gold_tag)
    return predicted, gold


def tag_accuracy(hypotheses: Sequence[str], references: Sequence[str]) -> float:
    """Returns the percentage of words that have the right tag."""
    predicted, gold = word_tags(hypotheses, references)
    return accuracy(predicted, [[tag] for tag in gold])


def tag_f1(hypotheses: Sequence[str], references: Sequence[str]) -> float:
    """Returns CoNLL's F1 of whole spans if the tags are like `B-PER` and `O`, and otherwise the tags' macro F1."""
    predicted_tags, gold_tags = word_tags(hypotheses, references)
    tag_set = set(gold_tags) - {"O", ""}
    if not (tag_set and all(map(_SPAN_TAG.fullmatch, tag_set))):
        return macro_f1(predicted_tags, gold_tags)
    predicted, gold = (
        {(number, *span) for number, line in enumerate(lines) for span in _spans(line.split())}
        for lines in (hypotheses, references)
    )
    return 200 * len(predicted & gold) / (len(predicted) + len(gold))


def _spans(tags: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """Yields the start, the end and the type of each span. An `I` tag that continues no span begins one."""
    start, previous_role, open_type = 0, "O", ""
    for index, tag in enumerate([*tags, "O"]):
        match = _SPAN_TAG.fullmatch(tag)
        role, span_type = (match[1] or match[3], match[2] or "") if match else ("O", "")
        continues = role in "IEL" and previous_role in "BI" and span_type == open_type
        if not continues:
            if previous_role != "O":
                yield start, index, open_type
            start = index
        previous_role, open_type = role, span_type


METRICS = (
    Metric("accuracy", lambda hypotheses, eval_set: accuracy(hypotheses, eval_set.references)),
    Metric("f1", lambda hypotheses, eval_set: label_f1(hypotheses, eval_set.first_references), title="F1"),
)
# What those two names mean for lines of tags.
TAG_METRICS = (
    Metric("accuracy", lambda hypotheses, eval_set: tag_accuracy(hypotheses, eval_set.first_references)),
    Metric("f1", lambda hypotheses, eval_set: tag_f1(hypotheses, eval_set.first_references), title="F1"),
)
