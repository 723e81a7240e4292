"""What flows through the system: examples of text, and batches of token ids.

Both hold named streams, so that factors and further sources are more names and not new types.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import jax
    import numpy as np

SOURCE = "source"
TARGET = "target"
SIDES = (SOURCE, TARGET)
# The stream of `SpecialIds.shared_prefix`. Its segments mark how much precedes a row's sources.
SHARED_PREFIX = "shared_prefix"
WORD_JOINER = 0  # In a tagger's source, this id stands between the tokens of one word.
NO_FACTOR, UNKNOWN_FACTOR, FIRST_FACTOR = range(3)  # The ids of a factor. A token that is in no word has no value.
_STORED_PLACEHOLDERS = "hidden"  # The key of `Example.placeholders` in prepared data.


def is_text(value: object) -> bool:
    """Returns whether `value` is a string that can be encoded, which one with a lone surrogate cannot."""
    return isinstance(value, str) and not re.search("[\ud800-\udfff]", value)


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """The texts of one line of a corpus. `target2` and so on are further references, and `streams.py` has the rest.

    A language model's example has only a target. Labels and tags are a target too. A tab separates a classifier's
    two texts.
    """

    streams: Mapping[str, str]
    file: str
    line: int
    fault: str = ""  # Set by a reader that cannot tell which text is which.
    direction: str = ""  # Such as `en:de`, in a multilingual run.
    placeholders: Sequence[str] = ()  # What the masks `{0}`, `{1}` and so on in the texts stand for, if that is known.
    context: str = ""  # In a translation memory, what tells it from the same source elsewhere, such as a `msgctxt`.

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Example:
        """Reads what `to_record` returns."""
        fields = dict(record)
        placeholders = fields.pop(_STORED_PLACEHOLDERS, ())
        return cls(**fields, placeholders=placeholders)

    def to_record(self) -> dict[str, Any]:
        """Returns the example as prepared data stores it. Its keys are part of that format."""
        return {
            "streams": dict(self.streams),
            "file": self.file,
            "line": self.line,
            "fault": self.fault,
            "direction": self.direction,
            _STORED_PLACEHOLDERS: self.placeholders,
        }

    @property
    def source(self) -> str:
        return self.streams.get(SOURCE, "")

    @property
    def target(self) -> str:
        return self.streams[TARGET]

    @property
    def split_text(self) -> str:
        """The text by which the example is assigned to training, validation or test. No two splits may share it."""
        return self.source or self.target

    @property
    def references(self) -> list[str]:
        return [text for name, text in self.streams.items() if name.rstrip("0123456789") == TARGET]

    @property
    def place(self) -> str:
        """The file and line, for a message."""
        return f"{self.file}:{self.line}"

    @property
    def drop_reason(self) -> str:
        """Why the example cannot be trained on, or "" if it can."""
        return self.fault or ("" if self.streams.get(SOURCE, "-").strip() and self.target.strip() else "empty_side")


class Stream(NamedTuple):
    """Rows of token ids in which several examples lie end to end. Each array is [rows, length].

    An alignment has the target's segments and positions. Its tokens are [rows, target, source], and 1 for a link.
    """

    tokens: np.ndarray | jax.Array
    segments: np.ndarray | jax.Array  # 1 for a row's first example, 2 for its second, and 0 for padding.
    positions: np.ndarray | jax.Array  # Starts from 0 in each example.


class Batch(NamedTuple):
    """What a model reads in one step: streams by name, whose rows belong together.

    The loss mask is True for the target tokens that count in the loss. A batch for decoding has none.
    """

    streams: Mapping[str, Stream]
    loss_mask: np.ndarray | jax.Array | None = None  # [rows, target length]

    @property
    def source(self) -> Stream:
        return self.streams[SOURCE]

    @property
    def target(self) -> Stream:
        return self.streams[TARGET]

    def with_streams(self, streams: Mapping[str, Stream]) -> Batch:
        """Returns a copy in which `streams` are added or replaced."""
        return self._replace(streams={**self.streams, **streams})


class Issue(NamedTuple):
    """Something doubtful about a translation or its input."""

    kind: str  # A stable name for programs, such as `number` or `length_limit`.
    message: str  # For people. It follows a place, as in "Line 3: ".


class SpecialIds(NamedTuple):
    """The token ids that have a role in a model and its search."""

    bos: int  # The decoder's first input.
    eos: int  # Ends every target, and every source but a language model's prompt.
    suppressed: tuple[int, ...]  # Search never produces these.
    unknown: int | None = None  # Stands for text that the vocabulary cannot spell.
    forced_prefix: tuple[int, ...] = ()  # Every target begins with these, which name its language.
    other_eos: tuple[int, ...] = ()  # A language model may also end its answer with one of these.
    shared_prefix: tuple[int, ...] = ()  # Its prompts begin with these, so that a batch need compute them only once.


class Direction(NamedTuple):
    """What a model is asked to translate. An empty language, or a prefix of None, keeps the model's own."""

    source_lang: str = ""
    target_lang: str = ""
    prefix: str | None = None

    @classmethod
    def parse(cls, pair: str) -> Direction:
        """Reads a pair of language tags such as `en:de`."""
        source, _, target = pair.partition(":")
        return cls(source, target)

    def with_defaults(self, defaults: Direction) -> Direction:
        """Returns a copy whose unset parts are taken from `defaults`."""
        prefix = defaults.prefix if self.prefix is None else self.prefix
        return Direction(self.source_lang or defaults.source_lang, self.target_lang or defaults.target_lang, prefix)
