"""Repairs a memory's close match by a three-way merge of words.

The model translates both the match's source and the new text. Where those translations differ, the change of the
source is at work, so the model's words are taken. Everywhere else, the approved wording is.
"""

import difflib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from nmt_jax.text import accelerators, scripts

_TOKEN = regex.compile(rf"(?V1)\s*(?:[\w--[{scripts.UNSPACED}]]+|\S)")  # With the space before it.
_ENDING = regex.compile(r"(?r)[\s.:…。：]+$")


class _Chunk(NamedTuple):
    """The tokens of each version, between two that all have."""

    base: list[str]
    approved: list[str]
    new: list[str]

    @property
    def is_changed(self) -> bool:
        return _bare(self.new) != _bare(self.base)


def without_accelerators(source: str, target: str) -> tuple[str, str]:
    """Returns a match as it is shown, for a sentence comes to the model without its accelerator too."""
    plain, accelerator = accelerators.remove(source, lambda _: True)
    if not accelerator:
        return source, target
    target, found = accelerators.remove(target, lambda _: True)
    is_left = not found and target.count(accelerator.mark) == plain.count(accelerator.mark) + 1 == 1
    return plain, target.replace(accelerator.mark, "") if is_left else target


def has_same_wording(first: str, second: str) -> bool:
    """Returns whether two texts differ only in a final stop or colon, and in capitals after the first."""
    first, second = (_ENDING.sub("", text).strip() for text in (first, second))
    return (first.casefold(), first[:1], first.isupper()) == (second.casefold(), second[:1], second.isupper())


def with_ending_of(approved: str, new: str) -> str:
    """Returns `approved` with the final stop or colon of `new`, or its lack of one."""
    return _leading_space(new) + _ENDING.sub("", approved).strip() + new[len(_ENDING.sub("", new)) :]


def repair(base: str, approved: str, new: str) -> str:
    """Returns `approved` with the changes that lead from `base` to `new`. Where both have changed, `new` wins.

    `base` and `approved` are the model's and the memory's translation of one source. `new` is the model's of another.
    """
    chunks = list(_chunks(*(_TOKEN.findall(" " + text.strip()) for text in (base, approved, new))))
    if not any(chunk.is_changed for chunk in chunks):  # The model has missed what tells the two sources apart.
        return new
    # What a change replaces may stand elsewhere in the approved wording, and would then be left over.
    may_have_moved = any(chunk.is_changed and len(chunk.approved) < len(chunk.base) for chunk in chunks)
    tokens = []
    for chunk in chunks:
        is_doubtful = may_have_moved and len(chunk.approved) > len(chunk.base)
        tokens += chunk.new if chunk.is_changed or is_doubtful else chunk.approved
    return _leading_space(new) + "".join(tokens).strip() + new[len(new.rstrip()) :]


def _chunks(base: list[str], approved: list[str], new: list[str]) -> Iterator[_Chunk]:
    """Yields the stretches in which the versions differ, and the tokens that they share, in turn."""
    in_approved, in_new = _positions(base, approved), _positions(base, new)
    shared = [(index, in_approved[index], in_new[index]) for index in sorted(in_approved.keys() & in_new.keys())]
    versions, starts = (base, approved, new), [0, 0, 0]
    for ends in (*shared, tuple(map(len, versions))):
        between = _Chunk(*(tokens[start:end] for tokens, start, end in zip(versions, starts, ends, strict=True)))
        common = _Chunk(*(tokens[end : end + 1] for tokens, end in zip(versions, ends, strict=True)))
        yield between
        # The space before a word goes with what precedes it.
        yield common._replace(approved=common.new) if between.is_changed else common
        starts = [end + 1 for end in ends]


def _positions(base: Sequence[str], other: Sequence[str]) -> dict[int, int]:
    """Returns where in `other` each token of `base` is, of those that it keeps."""
    blocks = difflib.SequenceMatcher(None, _bare(base), _bare(other), autojunk=False).get_matching_blocks()
    return {start + offset: other_start + offset for start, other_start, size in blocks for offset in range(size)}


def _leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def _bare(tokens: Sequence[str]) -> list[str]:
    return [token.lstrip() for token in tokens]
