"""What every translation copies, whatever the model: placeholders, code, Markdown's marks, identifiers and emoji."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence

import regex

from nmt_jax.text import placeholders, scripts
from nmt_jax.text.placeholders import STAND_IN, Role, Span

# Every kind of span has one of these, and they are far quicker to find.
_TELLTALE = re.compile(
    r"[%{<@&$`*_~#/\\\[^©®‼⁉™ℹ\u2190-\u2bff〰〽㊗㊙\u20e3\ufffc\U0001f000-\U0001faff]"
    r"|[a-z\d][A-Z]|\.[A-Za-z\d]|(?<!\w)-[-A-Za-z]|[:;=]\S|\(\)"
)

_CODE = r"(?<!`)(`{1,3}+)(?!\s?`)[^`]{1,500}+\1(?!`)"
# Some people type a backtick for an apostrophe, so a span does not begin or end inside a word.
_CODE_SPAN = rf"(?<![\p{{Latin}}\p{{Cyrillic}}]){_CODE}"

_LETTER_OR_DIGIT = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{scripts.UNSPACED}{scripts.LONG_VOWEL_MARK}\p{{Hangul}}]]"
_IN_NAME = rf"[{_LETTER_OR_DIGIT}_{STAND_IN}]"  # A placeholder may be part of a name, as in `page_%d.png`.
_SEGMENT = rf"[{_IN_NAME}.*~+@-]{{1,200}}"
_EXTENSIONS = (
    "7z|aac|apk|avi|bak|bat|bin|bmp|bz2|cfg|conf|cpp|crt|css|csv|dat|db|deb|dll|dmg|docx?|epub|exe|flac|gif|gz|hpp"
    "|html?|ico|ini|ipynb|iso|jar|java|jpe?g|jsonl?|jsx?|lock|log|md|mkv|mov|mp[34]|msi|od[pst]|ogg|pdf|pem|php|png|pot?"
    "|pptx?|py|rar|rb|rpm|rs|rst|rtf|sh|sql|srt|svg|tar|tex|tgz|tiff?|tmp|tmx|toml|tsv|tsx?|ttf|txt|wav|webp|xlf|xliff"
    "|xlsx?|xml|xz|ya?ml|zip|com|org|net|edu|gov|io"
)
_IDENTIFIERS = (
    rf"<{STAND_IN}{{1,2000}}+>",
    # Paths: absolute, on Windows, and relative, which are told from `and/or` by a file name at their end.
    rf"(?<![/.<])(?:~|\.\.?|{STAND_IN}{{1,200}}+)?/(?=[.\p{{L}}_])(?:{_SEGMENT}/){{0,50}}{_SEGMENT}/?(?<!\.)",
    rf"(?:[A-Za-z]:|\\|{STAND_IN}{{1,200}}+)\\(?:{_SEGMENT}(?: {_SEGMENT}){{0,2}}\\){{0,50}}(?:{_SEGMENT})?(?<!\.)",
    rf"(?<![./\\*-])(?:[{_IN_NAME}./\\-]{{1,200}}|\*)?\.(?:{_EXTENSIONS}|{_EXTENSIONS.upper()})(?!{_IN_NAME})"
    rf"(?:/{_SEGMENT}(?<!\.)){{0,50}}",
    # Options. A dash of two hyphens follows a word, and a dash that opens speech begins a sentence.
    rf"(?<![^\s(\[|\"'“‘«„`])--[a-z][a-z\d_-]{{0,80}}(?<!-)(?:=[{_IN_NAME}./:,-]{{1,200}}(?<![.,:]))?(?!{_IN_NAME}|--)",
    rf"(?<=[^\s.!?…][ (\[])-[A-Za-z](?![{_IN_NAME}'’-])",
    # Handles and hashtags.
    rf"@[A-Za-z_]{_IN_NAME}{{0,80}}+(?:[.-][a-z\d]{_IN_NAME}{{0,80}}+){{0,5}}|#(?=\d{{0,8}}\p{{L}}){_IN_NAME}{{2,140}}+",
    # Calls, dotted names, snake_case, camelCase and PascalCase. MacLeod and LehrerInnen are words.
    r"(?<!\.)[A-Za-z_][A-Za-z\d_.]{0,200}+\(\)",
    rf"(?<!\.)[a-z]{{2,40}}+(?:\.[a-z_]{{2,40}}+){{2,10}}+(?!{_IN_NAME})",
    rf"__(?:init|main|name|all|file|dict|call|repr|str|version)__(?!{_IN_NAME})",
    rf"(?:[A-Za-z\d{STAND_IN}]{{1,80}}+[_.]){{0,20}}[A-Za-z\d{STAND_IN}]{{1,80}}+_{{1,2}}+[A-Za-z\d{STAND_IN}]{{1,80}}+"
    rf"(?:[_.][a-z\d{STAND_IN}]{{1,80}}+){{0,20}}+(?!{_LETTER_OR_DIGIT})",
    rf"(?=[A-Za-z\d]{{5}})[a-z][a-z\d]{{0,40}}+(?:[A-Z][a-z\d]{{0,40}}+){{1,20}}+(?<!\b.[A-Z]+)(?!{_IN_NAME})",
    rf"(?!Mac|Van|Fitz)[A-Z][a-z]{{2,40}}+(?:(?!In\b|Innen\b)[A-Z][a-z\d]{{1,40}}+){{1,20}}+(?!{_IN_NAME})",
)
_IDENTIFIER = rf"(?V1)(?<!{_LETTER_OR_DIGIT}|{STAND_IN})(?:{'|'.join(_IDENTIFIERS)})"

_PICTURE = r"[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}]|[\d#*]\ufe0f?\u20e3"
_EMOJI = rf"(?:{_PICTURE})(?:\u200d?(?:{_PICTURE})|[\ufe0e\ufe0f\U000e0020-\U000e007f])*+"
_EMOTICON = (
    r"(?:(?<!\S)(?:>?[:;=]['’]?[-^]?(?:\){1,9}|\({1,9}|[DPpOo3/|*\]])|</?3{1,9}(?! ?\d)|\^[_.-]{0,5}\^"
    r"|-_{1,5}-|[oO]_[oO]|T_T|>[_.]<|\\o/|xD|¯\\_\(ツ\)_/¯|:[a-z][a-z\d_+-]{1,40}:)"
    r"|(?<=[\p{L}.!?])(?:[:;]-?\){1,9}|:-?\({1,9}))(?=[.,!?]*+(?:\s|$))"
)

# Each has the groups `open` and `close`. The words between them are translated.
_PAIRS = (
    r"(?P<open>!?\[)(?:[^\[\]]|\[[^\[\]]{0,200}+\]){0,500}+(?P<close>\]\((?:[^\s()]|\([^\s()]{0,200}+\)){0,2000}+"
    r"""(?: "[^"]{0,200}+")?\))""",
    r"(?P<open>\[=)[^\[\]]{0,500}+(?P<close>\])?",  # A model may take this for a hint of a glossary's term.
    *(
        rf"(?V1)(?<![{_LETTER_OR_DIGIT}{sign}\\])(?P<open>{sign}{{{count}}})(?![\s{sign}])"
        rf"(?:[^{sign}]|{sign}(?!{sign}{{{count - 1}}})){{1,500}}+"
        rf"(?<![\s\\])(?P<close>{sign}{{{count}}})(?!{_LETTER_OR_DIGIT})"
        for sign, count in ((r"\*", 3), (r"\*", 2), (r"\*", 1), ("_", 2), ("_", 1), ("~", 2))
    ),
    r"(?P<open><)(?=\p{L})[^<>\s]{1,80}+\s[^<>]{1,2000}+(?<!\s)(?P<close>>)",
    r"(?P<open>\{)(?=\p{L})[^{}\s]{1,80}+\s[^{}]{1,500}+(?P<close>\})",
)
_PAIR_TELLTALE = re.compile(r"[\[*_~<{]")

_compile = functools.cache(regex.compile)  # Clean text never needs these patterns, so start-up does not compile them.


def find(text: str) -> list[Span]:
    """Returns the spans of `text` that its translation must have unchanged. They are in order, and do not overlap."""
    if not _TELLTALE.search(text):
        return []
    # Each kind is sought in a text in which those before it are blanked out, and may swallow some of them.
    spans = list(_matches(_CODE_SPAN, text, Role.WORD)) if "`" in text else []
    blanked = blank(text, spans)
    found = [
        span._replace(role=placeholders.role_of(span.text))
        for span in placeholders.find_outside_prose(blanked)
        if span.text != STAND_IN or text[span.start] == STAND_IN
    ]
    spans += found
    blanked = blank(blanked, found)
    for pattern, role in ((f"{_EMOJI}|{_EMOTICON}", Role.SYMBOL), (_IDENTIFIER, Role.WORD)):
        found = list(_matches(pattern, blanked, role))
        spans += found
        blanked = blank(blanked, found)
    for pattern in _PAIRS if _PAIR_TELLTALE.search(blanked) else ():
        found = list(_paired_marks(pattern, blanked))
        spans += found
        blanked = blank(blanked, found)
    return merge(text, spans)


def merge(text: str, spans: Iterable[Span]) -> list[Span]:
    """Returns spans that copy `text`, in order. Those that overlap become one, with the role of the outermost."""
    ranges: list[tuple[int, int, Role]] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if ranges and span.start < ranges[-1][1]:
            ranges[-1] = ranges[-1][0], max(span.end, ranges[-1][1]), ranges[-1][2]
        else:
            ranges.append((span.start, span.end, span.role))
    return [Span(start, end, text[start:end], role) for start, end, role in ranges]


def blank(text: str, spans: Sequence[Span]) -> str:
    """Returns `text` with `STAND_IN` for each character of `spans`, so that offsets hold."""
    return placeholders.replace_spans(text, spans, [STAND_IN * (span.end - span.start) for span in spans])


def remove(text: str) -> str:
    """Returns `text` without its verbatim spans."""
    spans = find(text)
    return placeholders.replace_spans(text, spans, [""] * len(spans)) if spans else text


def has_words(text: str) -> bool:
    """Returns whether `text` has a letter outside its verbatim spans, and so anything to translate."""
    return any(map(str.isalpha, remove(text)))


def collapse(text: str) -> tuple[str, list[Span]]:
    """Replaces each span by `STAND_IN`, so that splitting cannot cut it. `placeholders.expand` undoes it."""
    spans = find(text)
    return placeholders.replace_spans(text, spans, [STAND_IN] * len(spans)) if spans else text, spans


def any_missing(source: str, translation: str) -> bool:
    """Returns whether the source has a verbatim span that the translation does not have at all.

    A word in camelCase does not count, since it may be a term, or a word that the model knows.
    """
    if not (expected := {span.text for span in find(source) if not span.text.isalpha()}):
        return False
    # A span may have other neighbours in the translation, among which it is not recognised.
    unrecognised = expected - {span.text for span in find(translation)}
    return any(text not in translation for text in unrecognised) or placeholders.any_missing(source, translation)


def _matches(pattern: str, text: str, role: Role) -> Iterator[Span]:
    return (Span(match.start(), match.end(), match[0], role) for match in _compile(pattern).finditer(text))


def _paired_marks(pattern: str, text: str) -> Iterator[Span]:
    for match in _compile(pattern).finditer(text):
        for group, role in (("open", Role.OPENING), ("close", Role.CLOSING)):
            if match[group]:
                yield Span(match.start(group), match.end(group), match[group], role)
