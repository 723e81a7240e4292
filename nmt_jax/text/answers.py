"""Finds the translation in a language model's answer, which may also introduce it, quote it or comment on it.

To cut a part of a translation is worse than to leave a comment in. So within a line, only set phrases are removed.
Models comment in English, since their prompt is.
"""

from typing import NamedTuple

import regex

from nmt_jax.text import scripts

_ASSENT = r"(?:sure|certainly|of course|okay)[,.!]"
_INTRODUCTIONS = (
    r"here(?: is|'s|’s) (?:the|your|my|a) (?:\p{L}+ ){0,2}(?:translation|text|sentence)(?: [\p{L} ]{1,40})?",
    r"(?:the )?(?:{language} )?translation(?: (?:in|into|to) {language})?(?: is| would be)?",
    r"(?:in )?{language}",
)
_COMMENT = regex.compile(
    r"(?i)^[*_#\s]*(?:\(|\p{L}+(?: \p{L}+)?[*\s]*:|note\b|i hope\b|let me know\b|this means\b)"
    r"|\btranslat(?:ion|e[sd]?)\b"
)
_COLON = regex.compile(r"[:：፥](?!\d)")  # Not that of a time or a ratio.
_FENCE = regex.compile(r"```\w*")
_QUOTED = regex.compile(r'["“„«]([^"“”„«»]+)["”“»]')
_QUOTE = regex.compile(r'["“”„«»「」‘]|^[\'—–-]')
_DENSE_CHARACTER = regex.compile(rf"[{scripts.CHINESE_JAPANESE}\p{{Hangul}}]")  # One says as much as three letters.
_SHORTEST_RATIO, _LONGEST_RATIO, _LENGTH_MARGIN = 0.5, 2.5, 20  # Of a translation's length to its source's.


class Answer(NamedTuple):
    translation: str
    commentary: str = ""  # What was left out.


def find_translation(source: str, answer: str, target_name: str) -> Answer:
    """Returns the translation of the line `source`, as one line. `target_name` is the target language's name."""
    lines = [line for line in map(str.strip, answer.splitlines()) if line and not _FENCE.fullmatch(line)] or [""]
    phrases = "|".join(_INTRODUCTIONS).replace("{language}", regex.escape(target_name or "English"))
    introduction, cut = regex.compile(rf"(?i)[*#\s]*(?:{_ASSENT} )?(?:{phrases})[*\s]*:[*\s]*"), []
    if len(lines) > 1 and regex.fullmatch(_ASSENT, lines[0], regex.IGNORECASE):
        cut.append(lines.pop(0))
    # If the source has as many colons, what looks like an introduction is the translation of one.
    if (match := introduction.match(lines[0])) and len(_COLON.findall(" ".join(lines))) > len(_COLON.findall(source)):
        rest = list(filter(None, [lines[0][match.end() :], *lines[1:]]))
        if rest and (match.end() == len(lines[0]) or len(_COLON.findall(lines[0])) > len(_COLON.findall(source))):
            cut, lines = [*cut, match[0].strip()], rest
    text = lines.pop(0)
    while lines and _continues(text, lines[0], _length(source)):
        text = f"{text} {lines.pop(0)}"
    if (quoted := _QUOTED.fullmatch(text)) and not _QUOTE.search(source):
        text = quoted[1]
    return Answer(text, " ".join([*cut, *lines]))


def _continues(text: str, line: str, source_length: int) -> bool:
    """Returns whether `line` is more of the translation that begins with `text`."""
    if text.endswith((",", "，")) or _length(text) < _SHORTEST_RATIO * source_length:
        return True
    return not _COMMENT.search(line) and _length(text + line) <= _LONGEST_RATIO * source_length + _LENGTH_MARGIN


def _length(text: str) -> int:
    return len(text) + 2 * len(_DENSE_CHARACTER.findall(text))
