"""The verse ranges of eBible extracts, in which a line `<range>` says that its verse is part of the one before."""

import dataclasses
from collections.abc import Iterator

from nmt_jax.corpora.base import Corpus
from nmt_jax.records import Example

RANGE = "<range>"


@dataclasses.dataclass(frozen=True)
class Ranges:
    """A range on any side joins its lines on all. Each line after the first is still yielded, to be counted."""

    lines: Corpus

    def __iter__(self) -> Iterator[Example]:
        group: list[Example] = []
        for example in self.lines:
            if group and RANGE not in example.streams.values():
                yield from _joined(group) if group[1:] else group
                group = []
            group.append(example)
        yield from _joined(group) if group[1:] else group


def _joined(group: list[Example]) -> Iterator[Example]:
    sides = {name: [example.streams[name].strip() for example in group] for name in group[0].streams}
    texts = {name: " ".join(text for text in own if text not in ("", RANGE)) for name, own in sides.items()}
    yield dataclasses.replace(group[0], streams=texts)
    for example in group[1:]:
        yield dataclasses.replace(example, streams=dict.fromkeys(texts, ""), fault="in_range")
