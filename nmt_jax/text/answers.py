"""Finds the translation in a language model's answer, which may also introduce it, quote it or comment on it."""

from typing import NamedTuple

import regex

_INNER_SENTENCE_END = regex.compile(r"\p{STerm}[\p{Pe}\p{Pf}\p{Pi}\"']*\s+(?=\S)|[。！？।॥](?=\w)")
_LABEL = regex.compile(r"[*(#\s]*\p{L}+(?: \(?\p{L}+\)?)?[*\s]*:[*\s]*")
_INTRODUCTION = regex.compile(r"(?i)[^:]{0,200}\btranslat(?:ion|ed)\b[^:]{0,200}:[*\s]*")
_QUOTED = regex.compile(r'["“]([^"“”]+)["”]')
_COLONS, _QUOTES = ":：፥", '"“”„«»「」'


class Answer(NamedTuple):
    translation: str
    commentary: str = ""  # What was left out.


def find_translation(source: str, answer: str, target_name: str) -> Answer:
    """Returns the translation of the line `source`, as one line. `target_name` is the target language's name."""
    lines, cut = [line.strip() for line in answer.splitlines() if line.strip()] or [""], []
    has_colon = any(colon in source for colon in _COLONS)
    if len(lines) > 1 and lines[0].rstrip("*").endswith(":") and (not has_colon or _INTRODUCTION.fullmatch(lines[0])):
        cut.append(lines.pop(0))
    text = lines.pop(0)
    if not has_colon:  # Otherwise, what looks like a label may be the translation of one.
        label = _LABEL.match(text)
        if label and target_name and target_name.lower() in label[0].lower():
            text = text[label.end() :]
        elif (introduction := _INTRODUCTION.match(text)) and introduction.end() < len(text):
            cut.append(introduction[0].strip())
            text = text[introduction.end() :]
    # A model may give each sentence a line of its own.
    while lines and _sentence_count(text) < _sentence_count(source) and (has_colon or not _LABEL.match(lines[0])):
        text = f"{text} {lines.pop(0)}"
    if (quoted := _QUOTED.fullmatch(text)) and not any(quote in source for quote in _QUOTES):
        text = quoted[1]
    return Answer(text, " ".join([*cut, *lines]))


def _sentence_count(text: str) -> int:
    return 1 + len(_INNER_SENTENCE_END.findall(text))
