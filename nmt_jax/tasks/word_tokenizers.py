"""The word tokenizers of `data.tokenizer`. A model folder holds only a tokenizer's name."""

import functools
from collections.abc import Callable, Iterable

import regex

from nmt_jax.errors import NotRegistered, UserError, argument, suggest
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
_PROBLEM_TOKENIZERS: dict[str, Callable[[str], Iterable[str]]] = {}


def register(name: str, function: Callable[[str], Iterable[str]] | None) -> None:
    """Makes a problem's own tokenizer known by the problem's name. None removes an earlier one."""
    if function is None:
        _PROBLEM_TOKENIZERS.pop(name, None)
    else:
        _PROBLEM_TOKENIZERS[name] = function


def find(name: str) -> Tokenizer:
    """Returns the tokenizer of that name. It reports a failure of the user's function as a UserError."""
    if function := BUILT_IN.get(name) or _PROBLEM_TOKENIZERS.get(name):
        return functools.partial(_tokenize, function, name)
    raise NotRegistered(
        f"There is no tokenizer {name}.{suggest(name, BUILT_IN)} "
        f"If it is a problem's own, give the file that registers the problem as {argument('config')}."
    )


def whole_words(words: Iterable[str]) -> list[str]:
    """Replaces white space inside each word with `_`, since a space separates the words of an example."""
    return ["_".join(word.split()) for word in words]


def _tokenize(function: Callable[[str], Iterable[str]], name: str, text: str) -> list[str]:
    try:
        result = function(text)
        words = [None] if isinstance(result, str) else list(result)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"The tokenizer of {name} fails on {text!r:.80} ({cause}). Correct it.") from None
    if not all(map(is_text, words)):
        raise UserError(f"The tokenizer of {name} returns {result!r:.80}. Return a list of strings.")
    return list(filter(None, whole_words(map(str, words))))
