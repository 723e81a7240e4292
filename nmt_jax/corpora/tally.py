"""Counts the pairs that are read, and those left out, by reason."""

import collections
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from nmt_jax.records import Example

log = logging.getLogger(__name__)

# Each reason for dropping a pair, with the words that follow "dropped N with".
REASONS = {
    "empty_side": "an empty side",
    "extra_tab": "more tabs than the other rows",
    "extra_cell": "more cells than the other rows",
    "missing_cell": "too few columns",
    "missing_field": "a field missing",
    "in_range": "<range>, whose text has joined the verse before it",
    "repeated_header": "the header again",
    "no_language": "not both of the languages",
    "untranslated": "no translation",
    "fuzzy": "a translation that is a draft, rejected or marked for review",
    "obsolete": "an obsolete entry",
    "deprecated": "only deprecated target terms",
    "not_translatable": 'a lock or translate="no"',
    "not_equivalent": 'equiv-trans="no", so that the target is not the translation of the source',
    "no_label": "no agreed label",
    "tag_count": "a number of tags that is not the number of words",
    "too_long": "a side that is too long (see data.max_length)",
    "length_ratio": "sides too unlike in length (see data.max_ratio)",
    "duplicate": "the same text as an earlier pair (see data.drop_duplicates)",
    "dev_overlap": "a source that is in the validation set (see data.drop_dev_overlap)",
    "test_overlap": "a source that is in a corpus of data.exclude",
    "dev_near_copy": "a near-copy of a source of the validation set (see data.drop_dev_overlap)",
    "test_near_copy": "a near-copy of a source of data.exclude",
}
# Rows with these faults are no pairs at all, so they are left out even of a test set.
NOT_PAIRS = (
    "repeated_header",
    "no_language",
    "untranslated",
    "fuzzy",
    "obsolete",
    "deprecated",
    "not_translatable",
    "not_equivalent",
)


class DropCounts:
    """The number of examples read, and for each reason the number dropped and the place of the first."""

    def __init__(self) -> None:
        self.read = 0
        self.dropped: collections.Counter[str] = collections.Counter()
        self.first: dict[str, str] = {}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "DropCounts":
        tally = cls()
        tally.read, tally.first = record["read"], dict(record["first_dropped"])
        tally.dropped.update(record["dropped"])
        return tally

    @property
    def kept(self) -> int:
        return self.read - self.dropped.total()

    def usable(self, examples: Iterable[Example]) -> Iterator[Example]:
        """Counts all of `examples`, and yields those that are pairs."""
        for example in examples:
            self.read += 1
            if reason := example.drop_reason:
                self.drop(reason, example.place)
            else:
                yield example

    def drop(self, reason: str, place: str, count: int = 1) -> None:
        self.dropped[reason] += count
        self.first.setdefault(reason, place)

    def record(self) -> dict[str, Any]:
        """Returns the counts as they are stored in JSON."""
        return {"read": self.read, "kept": self.kept, "dropped": dict(self.dropped), "first_dropped": self.first}

    def report(self, title: str) -> None:
        log.info("%s: read %d pairs, kept %d, dropped %d.", title, self.read, self.kept, self.dropped.total())
        for reason, count in self.dropped.items():
            cause = REASONS.get(reason, reason)
            log.warning("%s: dropped %d with %s; the first is at %s.", title, count, cause, self.first[reason])
