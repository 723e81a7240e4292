"""Repairs a memory's close match by a three-way merge of words.

The model translates both the match's source and the new text. Where those translations differ, the change of the
source is at work, so the model's words are taken. Everywhere else, the approved wording is.
"""

import collections
import difflib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from nmt_jax.text import accelerators, scripts

_TOKEN = regex.compile(rf"(?V1)\s*(?:[\w--[{scripts.UNSPACED}]]+|\S)")  # With the space before it.
_LATER_INITIAL = regex.compile(r"(?<=[\s(-])\p{Lu}(?=\p{Ll}{2})")  # `MB` and `Mb` are two units.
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
    if not accelerator:  # The target may have one all the same, but only the plainest can be told from its text.
        return source, accelerators.remove(target, lambda _: False)[0]
    target, found = accelerators.remove(target, lambda _: True)
    is_left = not found and target.count(accelerator.mark) == plain.count(accelerator.mark) + 1 == 1
    return plain, target.replace(accelerator.mark, "") if is_left else target


def has_same_wording(first: str, second: str) -> bool:
    """Returns whether two texts differ only in a final stop or colon, and in the initials of their later words."""
    first, second = (
        _LATER_INITIAL.sub(lambda match: match[0].lower(), _ENDING.sub("", text).strip()) for text in (first, second)
    )
    return first == second


def with_ending_of(source: str, approved: str, new: str) -> str:
    """Returns the `approved` translation of `source` with the final stop or colon of `new`, or its lack of one."""
    body, ending = _ENDING.sub("", approved).strip(), new[len(_ENDING.sub("", new)) :]
    is_abbreviated = not source.rstrip().endswith(".") or "." in body.rpartition(" ")[2]
    if is_abbreviated and approved.strip().removeprefix(body) in (".", ".:"):
        body, ending = f"{body}.", "" if ending == "." else ending
    return _leading_space(new) + body + ending


def has_leftovers(repaired: str, new: str, old_texts: Sequence[str], new_texts: Sequence[str]) -> bool:
    """Returns whether `repaired` has more than `new` of a word that one of `old_texts` has and its new text lacks."""

    def count(text: str) -> collections.Counter[str]:
        return collections.Counter(token for token in _bare(_TOKEN.findall(text)) if token.isalnum())

    brought = count(repaired) - count(new)
    return any(brought & (count(old) - count(later)) for old, later in zip(old_texts, new_texts, strict=True))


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
