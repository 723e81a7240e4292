"""Splits text into words. A model holds only a tokenizer's name."""

import functools
from collections.abc import Callable, Iterable

import regex

from nmt_jax.errors import UserError, suggest
from nmt_jax.problems import registry
from nmt_jax.records import is_text
from nmt_jax.text import scripts

Tokenizer = Callable[[str], list[str]]

_ONE_CHARACTER_WORD = f"[{scripts.HAN}{scripts.HIRAGANA}]"
_WORD = regex.compile(
    rf"{_ONE_CHARACTER_WORD}|[\w--{_ONE_CHARACTER_WORD}]+(?:['’-]\w+|(?<=\d)[.,]\d+)*|(?=\S)\X", regex.V1
)
BUILT_IN: dict[str, Tokenizer] = {
    "": str.split,
    "words": _WORD.findall,
    "lower_words": lambda text: _WORD.findall(text.lower()),
}


def find(name: str) -> Tokenizer:
    if name in BUILT_IN:
        return functools.partial(_checked, BUILT_IN[name], name)
    if (variant := registry.find(name)) and callable(variant.problem.tokenizer):
        return functools.partial(_checked, variant.problem.tokenizer, name)
    raise UserError(
        f"There is no tokenizer {name}.{suggest(name, BUILT_IN)} "
        "If it is a problem's own, give the file that registers the problem as --config."
    )


def whole_words(words: Iterable[str]) -> list[str]:
    """A space parts the words of an example, so any inside a word becomes `_`."""
    return ["_".join(word.split()) for word in words]


def _checked(function: Callable[[str], Iterable[str]], name: str, text: str) -> list[str]:
    try:
        found = function(text)
        words = [None] if isinstance(found, str) else list(found)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"The tokenizer of {name} fails on {text!r:.80} ({cause}). Correct it.") from None
    if not all(map(is_text, words)):
        raise UserError(f"The tokenizer of {name} returns {found!r:.80}. Return a list of strings.")
    return list(filter(None, whole_words(map(str, words))))
