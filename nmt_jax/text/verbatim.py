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
    r"|[a-z\d][A-Z]|\.[A-Za-z\d]|(?<!\w)-[-A-Za-z]|[:;=]\S|\(\)|[A-Za-z][-+]?\d|[A-Za-z][-+][A-Z+]|\+[a-z]"
)

_CODE = r"(?<!`)(`{1,3}+)(?!\s?`)[^`]{1,500}+\1(?!`)"
# Some people type a backtick for an apostrophe, so a span does not begin or end inside a word.
_CODE_SPAN = rf"(?<![\p{{Latin}}\p{{Cyrillic}}]){_CODE}"

# These hold what would otherwise be taken for several spans and words.
_WHOLES = (
    rf"{_CODE_SPAN}|<(?P<tag>code|kbd|samp|tt|var|pre)\b[^<>]{{0,200}}+>[^\n]{{0,2000}}?</(?P=tag)>"
    r"|(?<![A-Za-z\d%$])(?![a-z\d+]{0,15}(?:https?|ftp):)[a-z][a-z\d+]{1,15}://[!#-&*-;=?-~]{1,2000}(?<![.,;:!?\]])"
    r"|(?<![A-Za-z\d.])(?:[a-z\d_-]{1,40}\.)*o'[a-z\d._-]{1,40}@[a-z\d-]{1,63}(?:\.[a-z\d-]{1,63})+"
)
# Markup that `placeholders.find` does not know: that of Unity, of forums and of XML, and escapes and footnotes.
_BB_CODE = "b|i|u|s|url|color|size|font|quote|code|img|center"
_OTHER_MARKUP = (
    (
        rf"<[a-z-]{{1,20}}=[^<>\n]{{1,200}}>|\[(?:{_BB_CODE})(?:=[^\[\]]{{1,500}})?\](?=.{{0,2000}}\[/)|<!\[CDATA\[",
        Role.OPENING,
    ),
    (rf"\[/(?:{_BB_CODE})\]|\]\]>", Role.CLOSING),
    (r"\[\[[\w.]{1,80}\]\]|\\\([\w.]{1,80}\)", Role.WORD),
    (r"(?<!\w:)\\u[\dA-Fa-f]{4}|\[\^?\d{1,3}\](?!\()", Role.SYMBOL),
)
_LETTER_OR_DIGIT = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{scripts.UNSPACED}{scripts.LONG_VOWEL_MARK}\p{{Hangul}}]]"
_IN_NAME = rf"[{_LETTER_OR_DIGIT}_{STAND_IN}]"  # A placeholder may be part of a name, as in `page_%d.png`.
_SEGMENT = rf"[{_IN_NAME}.*~+@-]{{1,200}}"
_EXTENSIONS = (
    "7z|aac|apk|avi|bak|bat|bin|bmp|bz2|cfg|conf|cpp|crt|css|csv|dat|db|deb|dll|dmg|docx?|epub|exe|flac|gif|gz|hpp"
    "|html?|ico|ini|ipynb|iso|jar|java|jpe?g|jsonl?|jsx?|lock|log|md|mkv|mov|mp[34]|msi|od[pst]|ogg|pdf|pem|php|png|pot?"
    "|pptx?|py|rar|rb|rpm|rs|rst|rtf|sh|sql|srt|svg|tar|tex|tgz|tiff?|tmp|tmx|toml|tsv|tsx?|ttf|txt|wav|webp|xlf|xliff"
    "|xlsx?|xml|xz|ya?ml|zip|com|org|net|edu|gov|io"
)
# These could be initials in capitals, as in `D.C.`, so they count only in lower case.
_SHORT_EXTENSIONS = "c|h|go|cs|kt|vue|scss|swift|app|dev|info|ai|br|ch|cn|co|cz|de|eu|fr|jp|nl|pl|ru|uk"
_MODIFIER_KEY = "(?:Ctrl|CTRL|Control|Alt|ALT|Shift|SHIFT|Cmd|Command|Option|Meta|Win|Strg)"
_IDENTIFIERS = (
    rf"<{STAND_IN}{{1,2000}}+>",
    # Paths: absolute, on Windows, and relative, which are told from `and/or` by a file name at their end.
    rf"(?<![/.<])(?:~|\.\.?|{STAND_IN}{{1,200}}+)?/(?=[.\p{{L}}_])(?:{_SEGMENT}/){{0,50}}{_SEGMENT}/?(?<!\.)",
    rf"(?:[A-Za-z]:|\\|{STAND_IN}{{1,200}}+)\\(?:{_SEGMENT}(?: {_SEGMENT}){{0,2}}\\){{0,50}}(?:{_SEGMENT})?(?<!\.)",
    rf"(?<![./\\*-])(?:[{_IN_NAME}./\\-]{{1,200}}|\*)?\.(?:{_EXTENSIONS}|{_EXTENSIONS.upper()})(?!{_IN_NAME})"
    rf"(?:/{_SEGMENT}(?<!\.)){{0,50}}",
    rf"(?<![./\\*-])(?:[A-Za-z\d_./-]{{2,200}}|[a-z](?=\.\w+/))\.(?:{_SHORT_EXTENSIONS})(?!{_IN_NAME})"
    rf"(?:/{_SEGMENT}(?<!\.)){{0,50}}",
    rf"(?<!\S)[.:][a-z][a-z\d_]{{2,40}}+(?:\.[a-z]{{1,20}}+)?(?![{_IN_NAME}:])",  # `.gitignore`, and Laravel's `:name`.
    # Keys, codes that mix letters and digits, and settings.
    rf"(?:{_MODIFIER_KEY}[+-])++(?:[A-Z][A-Za-z\d]{{0,10}}+|[a-z\d]|[^\s\w.,)])(?!{_IN_NAME})",
    rf"[\da-f]{{8}}(?:-[\da-f]{{4}}){{3}}-[\da-f]{{12}}|(?=\d*[a-f]+\d)[\da-f]{{7,64}}+(?!{_IN_NAME})",
    rf"(?:[A-Za-z]{{1,20}}+\d{{1,20}}+[A-Za-z][A-Za-z\d]{{0,40}}+|[A-Z]{{1,8}}+-?\d{{1,20}}+(?:-[A-Z\d]{{1,20}}+){{0,5}})"
    rf"(?![{_IN_NAME}]|[.,]\d)",
    rf"(?:C\+\+|[CF]\#)(?!{_IN_NAME})",
    rf"[A-Za-z_][\w.]{{1,80}}+=[{_IN_NAME}./:-]{{1,200}}(?<![.:])(?!{_IN_NAME})",
    # Options. A dash of two hyphens follows a word, and a dash that opens speech begins a sentence.
    rf"(?<![^\s(\[|\"'“‘«„`])--[a-z][a-z\d_-]{{0,80}}(?<!-)(?:=[{_IN_NAME}./:,-]{{1,200}}(?<![.,:]))?(?!{_IN_NAME}|--)",
    rf"(?<=[^\s.!?…][ (\[])-[A-Za-z](?![{_IN_NAME}'’-])",
    rf"(?<![^\s(\[])-(?:[b-df-hj-np-tv-xz]{{1,4}}+|[a-z](?=,| [A-Z]{{2}})|W(?:all|error|extra)|O\d)(?![{_IN_NAME}'’-])",
    # Handles and hashtags.
    rf"@[A-Za-z_]{_IN_NAME}{{0,80}}+(?:[.-][a-z\d]{_IN_NAME}{{0,80}}+){{0,5}}|#(?=\d{{0,8}}\p{{L}}){_IN_NAME}{{2,140}}+",
    # Calls, dotted names, snake_case, camelCase and PascalCase. MacLeod and LehrerInnen are words.
    r"(?<!\.)[A-Za-z_][A-Za-z\d_.]{0,200}+\(\)",
    rf"(?<!\.)[a-z]{{2,40}}+(?:\.[a-z_]{{2,40}}+){{2,10}}+(?!{_IN_NAME})",
    rf"__(?:init|main|name|all|file|dict|call|repr|str|version)__(?!{_IN_NAME})",
    rf"(?:[A-Za-z\d{STAND_IN}]{{1,80}}+[_.]){{0,20}}[A-Za-z\d{STAND_IN}]{{1,80}}+_{{1,2}}+[A-Za-z\d{STAND_IN}]{{1,80}}+"
    rf"(?:[_.][a-z\d{STAND_IN}]{{1,80}}+){{0,20}}+(?!{_LETTER_OR_DIGIT})",
    rf"(?=[A-Za-z\d]{{5}})[a-z][a-z\d]{{0,40}}+(?:[A-Z][a-z\d]{{0,40}}+){{1,20}}+(?<!\b.[A-Z]+)(?!{_IN_NAME})",
    rf"(?:[ei][A-Z][a-z]{{2}}|iOS)(?!{_IN_NAME})",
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
_WHOLE_TELLTALE, _MARKUP_TELLTALE = re.compile(r"[`@]|</|://"), re.compile(r"[\[\]<\\]")
_PAIR_TELLTALE = re.compile(r"[\[*_~<{]")

_compile = functools.cache(regex.compile)  # Clean text never needs these patterns, so start-up does not compile them.


def find(text: str) -> list[Span]:
    """Returns the spans of `text` that its translation must have unchanged. They are in order, and do not overlap."""
    if not _TELLTALE.search(text):
        return []
    # Each kind is sought in a text in which those before it are blanked out, and may swallow some of them.
    spans = list(_matches(_WHOLES, text, Role.WORD)) if _WHOLE_TELLTALE.search(text) else []
    blanked = blank(text, spans)
    found = [
        span._replace(role=placeholders.role_of(span.text))
        for span in placeholders.find_outside_prose(blanked)
        if span.text != STAND_IN or text[span.start] == STAND_IN
    ]
    spans += found
    blanked = blank(blanked, found)
    other_markup = _OTHER_MARKUP if _MARKUP_TELLTALE.search(blanked) else ()
    for pattern, role in (*other_markup, (f"{_EMOJI}|{_EMOTICON}", Role.SYMBOL), (_IDENTIFIER, Role.WORD)):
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
