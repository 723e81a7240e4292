"""Menu accelerators: the `&`, `_` or `~` before the letter that picks an item, as in `&Open`, `E_xit` or `開く(&O)`."""

import re
from collections.abc import Callable
from typing import NamedTuple

import regex

from nmt_jax.text import placeholders, scripts, verbatim

_MAX_LENGTH = 300  # A longer text is no label.
_TELLTALE = re.compile(r"[&_~]")
_TAG = re.compile(r"</?[a-z]+>")
_LABEL_END = r"(?:\s?(?:\.\.\.|…+|[:：.。?？!！]))?\s*$"
_APPENDED = regex.compile(rf"\s?[(（]([&_~])([A-Za-z\d])[)）](?={_LABEL_END})")
_END = regex.compile(_LABEL_END)
_MARKED_WORD = regex.compile(
    r"(?<![\w&~\\/.=?@$#])([\p{L}\p{M}]*+)([&_~])(?!apos;|quot;)"
    r"([\p{L}\d][\p{L}\p{M}]*+)(?![\w/=(]|\.\w)"
)
_LETTER = regex.compile(r"[\p{L}\d]")
_HAS_NO_KEYS = regex.compile(rf"[{scripts.CHINESE_JAPANESE}\p{{Hangul}}]")  # These are typed through an input method.
_LOOKS_LIKE_ENTITY = re.compile(r"[A-Za-z]{2,8};")


class Accelerator(NamedTuple):
    mark: str
    letter: str


def remove(label: str, is_word: Callable[[str], bool]) -> tuple[str, Accelerator | None]:
    """Returns a label as it is shown, and its accelerator. A text with none, or with several, is returned as it is.

    `is_word` tells the words of the language, by which `d&oor` and `Cu_t` differ from `at&t` and `user_id`.
    """
    if len(label) > _MAX_LENGTH or not _TELLTALE.search(label):
        return label, None
    # A marked word may look like snake_case, so only the spans that are more than one are hidden.
    visible = _TAG.sub(lambda tag: " " * len(tag[0]), label)
    visible = verbatim.blank(
        visible, [span for span in verbatim.find(visible) if not _MARKED_WORD.fullmatch(span.text)]
    )
    if match := _APPENDED.search(visible):
        (start, end), accelerator = match.span(), Accelerator(match[1], match[2])
    else:
        matches = [match for match in _MARKED_WORD.finditer(visible) if _is_accelerator(match, is_word)]
        if len(matches) != 1:
            return label, None
        (start, end), accelerator = matches[0].span(2), Accelerator(matches[0][2], matches[0][3][0])
    plain = label[:start] + label[end:]
    return _replace_visible(plain, "&&", "&") if accelerator.mark == "&" else plain, accelerator


def add(translation: str, accelerator: Accelerator) -> str:
    """Marks the accelerator's letter in a translation, or else its first. Chinese, Japanese and Korean get `(&O)`."""
    mark, letter = accelerator
    if mark == "&":
        translation = _replace_visible(translation, "&", "&&")
    visible = verbatim.blank(translation, verbatim.find(translation))
    offsets = [
        match.start()
        for match in _LETTER.finditer(visible)
        if not (match.start() and visible[match.start() - 1] == mark)
        and not (mark == "&" and _LOOKS_LIKE_ENTITY.match(visible, match.start()))
    ]
    if not offsets or (_HAS_NO_KEYS.search(visible) and letter.isascii()):
        end = next(_END.finditer(translation)).start()
        return f"{translation[:end]}({mark}{letter.upper()}){translation[end:]}"

    def drawbacks(offset: int) -> tuple[bool, ...]:
        """A letter with an accent may need two keys."""
        character, is_within_word = visible[offset], visible[offset - 1 : offset].isalnum()
        is_same = character.casefold() == letter.casefold()
        return not is_same, character.isdigit(), "À" <= character <= "ɏ", is_within_word and is_same

    offset = min(offsets, key=drawbacks)
    return translation[:offset] + mark + translation[offset:]


def add_to_approved(translation: str, source: str, accelerator: Accelerator) -> str:
    """Like `add`, for a translation by a person, who may have picked a letter already. `source` has no accelerator."""
    # The target language's words are unknown, but a mark that the source shows too, as in `rock&roll`, is text.
    shown = {(match[1] + match[3]).casefold() for match in _MARKED_WORD.finditer(source)}
    plain, picked = remove(translation, lambda word: word.casefold() not in shown)
    if not picked:
        return add(translation, accelerator)
    return translation if picked.mark == accelerator.mark else add(plain, Accelerator(accelerator.mark, picked.letter))


def _is_accelerator(match: regex.Match, is_word: Callable[[str], bool]) -> bool:
    before, mark, after = match.groups()
    word = before + after
    if not before:
        if after[0].isdigit():  # `&1 Recent file`, but not `~5 minutes`.
            return mark != "~" and match.start() == 0
        # A private name and a user's home folder are in lower case, and are no words.
        return mark == "&" or not after.islower() or is_word(word)
    if word.isupper():  # `E&XIT`, but not `R&D`, `AT&T` or `MAX_SIZE`.
        return (len(word) > 3 or word == "OK") and is_word(word) and (mark == "&" or min(map(len, (before, after))) < 3)
    if after[0].isupper() or after[0].isdigit():
        return False
    if word.islower() and len(word) < 3:  # `q&a`, `a_n`
        return False
    if mark == "_":  # `file_name` and `log_in` are made of two words, but `Pre_view` has a capital.
        are_words = min(len(before), len(after)) > 1 and is_word(before) and is_word(after)
        return is_word(word) and not (are_words and word.islower())
    are_words = min(len(before), len(after)) > 2 and is_word(before) and is_word(after)  # `rock&roll`
    return is_word(word) or (not are_words and (len(word) > 4 or word.istitle()))


def _replace_visible(text: str, old: str, new: str) -> str:
    if old not in text:
        return text
    collapsed, spans = verbatim.collapse(text)
    return placeholders.expand([collapsed.replace(old, new)], spans)[0]
