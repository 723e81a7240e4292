"""End marks: gives a sentence the one that a model expects, and its translation the one that the source had."""

import functools
from typing import NamedTuple

import regex

from nmt_jax.text import casing, languages, placeholders, scripts
from nmt_jax.text.profile import WORD, SideProfile

# Each mark by the ASCII one that does its job. An ellipsis is three full stops.
_PLAIN_MARKS = {
    **dict.fromkeys(".。．｡।۔።։។။", "."),
    **dict.fromkeys("?？؟፧", "?"),
    **dict.fromkeys("!！", "!"),
    **dict.fromkeys(",，、،", ","),
    **dict.fromkeys(";；؛", ";"),
    **dict.fromkeys(":：", ":"),
    "…": "...",
}
_MARKS = "".join(_PLAIN_MARKS)
_SPACES = " \xa0\u202f"
# Matches backwards from the end. Closing quotes, brackets, emoji and placeholders may follow the marks.
_ENDING = regex.compile(
    rf"(?r)(?P<space>[{_SPACES}]*+)(?P<marks>[{_MARKS}]++)"
    rf"""["'\p{{Pe}}\p{{Pf}}\p{{Pi}}\p{{So}}\s*_{placeholders.STAND_IN}\ufe0f\u200d]*+"""
)
_OTHER_TERMINAL = regex.compile(r"[\p{Terminal_Punctuation}\p{Pd}/\\=+<>|(\[]")  # No stop can follow these.
_OPEN_END = regex.compile(r"[\p{Pd}/\\=+<>|(\[]")  # Those of them that end no sentence.
# In English, a question has its verb before its subject: `When you are ready` and `How to begin` are none.
_ENGLISH_CLAUSE = regex.compile(r"(?i)(?:wh(?:at|en|ere|y|o|ich)|how) (?:I|you|he|she|it|we|they|the|to)\b")
# A full stop that belongs to the last word.
_ABBREVIATION = regex.compile(r"(?r)\b(?:\p{L}\.\s?\p{L}|EE\.\s?UU|etc|usw|atd|Inc|Ltd|Jr)")
_ENGLISH_QUESTION_OPENERS = frozenset(
    {"who", "whose", "what", "what's", "which", "where", "where's", "why", "how", "am", "is", "are", "was", "were"}
    | {"does", "did", "can", "could", "would", "should", "shall", "isn't", "aren't", "doesn't", "didn't"}
)
_USUAL_SHARE = 0.85  # Of the training lines that must have an end mark for the model to depend on one.
_LEARNT_LINES = 20  # A model knows a mark that ends this many lines.

_CHINESE_JAPANESE = regex.compile(rf"[{scripts.CHINESE_JAPANESE}]")
_ARABIC = regex.compile(r"\p{Arabic}")
_GREEK = regex.compile(r"\p{Greek}")
_FULL_WIDTH = str.maketrans(".?!,;:", "。？！，；：")
_ARABIC_MARKS = str.maketrans("?,;", "؟،؛")
_OPENING_QUOTES = "\"'“‘«(["
_INVERTED = {"?": "¿", "!": "¡"}
_SCRIPTS_WITH_FULL_STOP = regex.compile(r"[\p{Latin}\p{Cyrillic}\p{Greek}\p{Arabic}\p{Hebrew}\p{Hangul}]")


class Adapted(NamedTuple):
    """A sentence with the end mark that the model is to read."""

    text: str
    carried: str | None  # The marks that the translation must end with, "" for none, or None to leave it as it is.


class EndMarkAdapter:
    """Chooses the end mark of each source. With no profile, the training text is taken to be whole sentences.

    A pretrained model has seen headings and lists too, so it `reads_fragments`: no mark is added, and a comma stays.
    """

    def __init__(self, side: SideProfile | None, language: str, *, reads_fragments: bool = False) -> None:
        self._side = side
        self._language = language
        self._reads_fragments = reads_fragments

    def adapt(self, text: str, *, bare: bool = False) -> Adapted:
        """Returns a sentence with an end mark that the model knows, or with none if it is to be `bare`."""
        ending = _find_ending(text)
        if not ending:
            bare = bare or self._reads_fragments
            if _OTHER_TERMINAL.match(text[-1:]):
                return Adapted(text, "" if bare or _OPEN_END.match(text[-1:]) else None)
            mark = "" if bare else self._usual_mark(text)
            return Adapted(text + mark, "" if mark or bare or self._mostly_has_marks else None)
        marks = ending["marks"]
        plain = _plain(marks, text)
        if plain == "." or (len(plain) == 1 and self._knows(marks, plain)):
            return Adapted(text, None)
        body, tail = text[: ending.start()], text[ending.end("marks") :]
        kind = "?" if "?" in plain else "!" if "!" in plain else ""
        mark = _in_script_of(text, kind, self._language)
        if kind and self._knows(mark, kind):
            body = _with_inverted_marks(body, kind, only_existing=True) + ending["space"]
        else:
            body, mark = _with_inverted_marks(body, "", only_existing=True), "" if bare else self._usual_mark(text)
        return Adapted(body + mark + tail, marks if set(marks) <= set(".…") else plain)

    def _knows(self, mark: str, plain: str) -> bool:
        """Returns whether the model has seen enough sentences end with a mark."""
        if self._reads_fragments or not self._expects_marks:
            return True
        is_pause = plain not in "?!"
        if self._side is None or not (is_pause or self._side.has_all_words):
            return not is_pause
        count = self._side.end_marks.get(mark, 0) + self._side.pauses.get(mark, 0)
        if is_pause:
            return count >= max(_LEARNT_LINES, self._side.lines / 200)
        return count >= min(_LEARNT_LINES, self._side.lines / 100)

    @property
    def _mostly_has_marks(self) -> bool:
        """Whether most training sources have an end mark. Thai ones do not, so their translations keep their own."""
        return self._side is not None and self._side.end_marks.get("", 0) < self._side.lines / 2

    @functools.cached_property
    def _expects_marks(self) -> bool:
        return self._side is None or self._side.end_marks.get("", 0) <= (1 - _USUAL_SHARE) * self._side.lines

    def _usual_mark(self, text: str) -> str:
        """Returns the mark that this sentence would have in the training text, or "" for none."""
        if not self._expects_marks:
            return ""
        first = WORD.search(text)
        may_ask = first and casing.lower(first[0], self._language) in self._question_openers
        if may_ask and not _ENGLISH_CLAUSE.match(text, first.start()):
            return _in_script_of(text, "?", self._language)
        if self._side:
            stops = {mark: count for mark, count in self._side.end_marks.items() if _PLAIN_MARKS.get(mark) == "."}
            return max(stops, key=stops.__getitem__, default="")
        # Thai has no full stop, and Hindi has a choice of two.
        is_known = _is_mostly(_SCRIPTS_WITH_FULL_STOP, text) or _is_chinese_or_japanese(text, self._language)
        return _in_script_of(text, ".", self._language) if is_known else ""

    @functools.cached_property
    def _question_openers(self) -> frozenset[str]:
        if self._side:
            return frozenset(self._side.question_openers)
        return _ENGLISH_QUESTION_OPENERS if languages.primary(self._language) == "en" else frozenset()


def ends_as_sentence(text: str) -> bool:
    """Returns whether a text ends with a full stop, or with question or exclamation marks, as no label does."""
    ending = _find_ending(text)
    marks = _plain(ending["marks"], text) if ending else ""
    return marks == "." or "?" in marks or "!" in marks


def with_end_marks(text: str, marks: str, language: str) -> str:
    """Returns a translation that ends with `marks`, or with none, in place of its own, as its language writes them."""
    ending = _find_ending(text)
    body, own, tail = (
        (text[: ending.start()], ending["marks"], text[ending.end("marks") :]) if ending else (text, "", "")
    )
    if not body.strip():
        return text if marks or len(own) > 1 else tail
    if own == "." and not marks.startswith((".", "…")) and _ABBREVIATION.match(body[-12:]):
        body += own
    is_spanish = languages.primary(language) in ("es", "ast")
    if is_spanish or "¿" in body or "¡" in body:
        body = _with_inverted_marks(body, marks, only_existing=not is_spanish)
    if not marks:
        return body + tail
    space = ""
    spaced_in_french = ":" if languages.fold(language).endswith("-ca") else "?!;:"
    if languages.primary(language) == "fr" and marks[0] in spaced_in_french:
        space = (ending["space"] if ending else "") or "\xa0"
    return body + space + _in_script_of(body, marks, language) + tail


def _find_ending(text: str) -> regex.Match | None:
    ending = _ENDING.match(text)
    if ending and placeholders.STAND_IN in ending[0] and _PLAIN_MARKS[ending["marks"][-1]] in ",;:":
        return None  # The sentence goes on, as in `Error: %s`.
    return ending


def _plain(marks: str, text: str) -> str:
    plain = "".join(map(_PLAIN_MARKS.__getitem__, marks))
    return plain.replace(";", "?") if ";" in plain and _is_mostly(_GREEK, text) else plain


def _is_mostly(script: regex.Pattern, text: str) -> bool:
    return 2 * len(script.findall(text)) > sum(map(str.isalpha, text))


def _is_chinese_or_japanese(text: str, language: str) -> bool:
    if languages.primary(language) in ("zh", "ja", "yue"):
        return bool(_CHINESE_JAPANESE.search(text))
    return _is_mostly(_CHINESE_JAPANESE, text)


def _in_script_of(text: str, marks: str, language: str) -> str:
    """Returns ASCII marks or an ellipsis as the script of `text` writes them."""
    if _is_chinese_or_japanese(text, language):
        if set(marks) <= set(".…") and marks not in ("", "."):
            return "……"
        full_width = marks.translate(_FULL_WIDTH)
        return full_width.replace("，", "、") if languages.primary(language) == "ja" else full_width
    marks = marks.replace("……", "…")
    if _is_mostly(_ARABIC, text):
        return marks.translate(_ARABIC_MARKS)
    return marks.replace(";", "·").replace("?", ";") if _is_mostly(_GREEK, text) else marks


def _with_inverted_marks(body: str, marks: str, *, only_existing: bool) -> str:
    """Returns a Spanish sentence, less its end marks, with the `¿` and `¡` that mirror `marks` in place of its own."""
    openers = "".join(_INVERTED.get(mark, "") for mark in reversed(marks))
    start = max(body.rfind("¿"), body.rfind("¡"))
    if start < 0 or "?" in body[start:] or "!" in body[start:]:  # None is open.
        words = body.lstrip(_OPENING_QUOTES)
        return body if only_existing else body[: len(body) - len(words)] + openers + words
    return body[:start].rstrip("¿¡") + openers + body[start + 1 :]
