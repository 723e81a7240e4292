"""Scores of outputs that are either right or wrong: lines, labels and tags."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence

_SPAN_TAG = re.compile(r"([BIESLU])[-_](.+)|([BI])()")


def accuracy(hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """The percentage of lines that are one of their references, but for white space. Blank lines do not count."""
    lines = zip(map(str.split, hypotheses), ([text.split() for text in own] for own in references), strict=True)
    right = [bool(words) and words in wanted for words, wanted in lines if words or any(wanted)]
    return 100 * sum(right) / len(right)


def macro_f1(found: Sequence[str], wanted: Sequence[str]) -> float:
    """The mean F1 of the labels that either has."""
    right = collections.Counter(one for one, other in zip(found, wanted, strict=True) if one == other)
    counts = collections.Counter(filter(None, [*found, *wanted]))
    return 100 * sum(2 * right[label] / count for label, count in counts.items()) / len(counts)


def word_tags(hypotheses: Sequence[str], references: Sequence[str]) -> tuple[list[str], list[str]]:
    """The found and the wanted tag of each word. One that is missing is ""."""
    lines = (
        itertools.zip_longest(*map(str.split, line), fillvalue="") for line in zip(hypotheses, references, strict=True)
    )
    found, wanted = zip(*itertools.chain.from_iterable(lines), strict=True)
    return list(found), list(wanted)


def tag_accuracy(hypotheses: Sequence[str], references: Sequence[str]) -> float:
    found, wanted = word_tags(hypotheses, references)
    return accuracy(found, [[tag] for tag in wanted])


def tag_f1(hypotheses: Sequence[str], references: Sequence[str]) -> float:
    """Of whole spans, as CoNLL's script counts them, if the tags are like `B-PER` and `O`. Else the tags' mean F1."""
    found_tags, wanted_tags = word_tags(hypotheses, references)
    kinds = set(wanted_tags) - {"O", ""}
    if not (kinds and all(map(_SPAN_TAG.fullmatch, kinds))):
        return macro_f1(found_tags, wanted_tags)
    found, wanted = (
        {(number, *span) for number, line in enumerate(lines) for span in _spans(line.split())}
        for lines in (hypotheses, references)
    )
    return 200 * len(found & wanted) / (len(found) + len(wanted))


def _spans(tags: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """The start, end and kind of each. An `I` that continues nothing begins one."""
    start, before, open_kind = 0, "O", ""
    for at, tag in enumerate([*tags, "O"]):
        parts = _SPAN_TAG.fullmatch(tag)
        role, kind = (parts[1] or parts[3], parts[2] or "") if parts else ("O", "")
        if not (role in "IEL" and before in "BI" and kind == open_kind):
            if before != "O":
                yield start, at, open_kind
            start = at
        before, open_kind = role, kind
