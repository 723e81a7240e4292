"""Changes of letter case that follow a language's conventions, which `str.upper` and `str.title` do not."""

import re
import unicodedata

import regex

from nmt_jax.text import languages
from nmt_jax.text.profile import WORD

_DOTLESS_I_LANGUAGES = frozenset({"tr", "az", "crh", "gag"})
_NOUN_CAPITALISING_LANGUAGES = frozenset({"de", "lb", "gsw", "bar", "nds"})
# The words that English Title Case leaves in lower case.
_ENGLISH_MINOR_WORDS = frozenset(
    {"a", "an", "the", "and", "but", "or", "nor", "as", "at", "by", "for", "from", "in", "into", "of", "on", "to"}
    | {"per", "via", "vs", "with"}
)
_GEORGIAN = "\u10d0-\u10ff"  # Unicode gives these letters capitals, which ordinary Georgian does not use.
_GEORGIAN_LETTER = re.compile(f"[{_GEORGIAN}]")
_NOT_GEORGIAN = re.compile(f"[^{_GEORGIAN}]+")
_GREEK_WORD = regex.compile(r"\p{Greek}[\p{Greek}\p{M}]*")
_GREEK_ACCENTS = "\u0300\u0301\u0313\u0314\u0342"
_GREEK_ACCENT = re.compile(f"[{_GREEK_ACCENTS}]")
_GREEK_HIATUS = re.compile("(?<=[ΑΕΟ])\u0301([ΙΥ])(?!\u0308)")  # The accent showed that this is no diphthong.
_LEADING_PUNCTUATION = regex.compile(r"[\s\p{P}]*+")


def upper(text: str, language: str) -> str:
    """Returns `text` in capitals. Turkish `i` becomes `İ`, Greek loses its accents, and Georgian stays as it is.

    German `ß` becomes `ẞ`, which the official rules allow beside `SS`, and which keeps `Maße` apart from `Masse`.
    """
    if _has_dotless_i(language):
        text = text.replace("i", "İ")
    if text.isascii():
        return text.upper()
    text = _GREEK_WORD.sub(lambda word: _upper_greek(word[0]), text.replace("ß", "ẞ"))
    # The capital of the micro sign is a Greek letter.
    return _NOT_GEORGIAN.sub(lambda run: "µ".join(map(str.upper, run[0].split("µ"))), text)


def lower(text: str, language: str) -> str:
    """Returns `text` in lower case. Turkish `I` becomes `ı`."""
    if text.isascii() and "I" not in text:
        return text.lower()
    text = text.replace("İ", "i").replace("I\u0307", "i")
    return (text.replace("I", "ı") if _has_dotless_i(language) else text).lower()


def capitalise(word: str, language: str) -> str:
    """Returns `word` with a capital as its first letter, and the rest unchanged."""
    if word.startswith("ij") and languages.primary(language) == "nl":
        return "IJ" + word[2:]
    if word.startswith("i") and _has_dotless_i(language):
        return "İ" + word[1:]
    return word if _GEORGIAN_LETTER.match(word) else word[:1].title() + word[1:]


def has_case(word: str) -> bool:
    """Returns whether a word's first letter has a small form and a capital in ordinary use."""
    return word[:1].lower() != word[:1].upper() and not _GEORGIAN_LETTER.match(word)


def is_capitalised(word: str) -> bool:
    """Returns whether a word has a capital as its first letter, and no other."""
    return word[:1].istitle() and word[1:] == word[1:].lower()


def is_in_capitals(text: str) -> bool:
    """Returns whether `text` has capitals and no small letter but `ß`, which is often left so."""
    return text.replace("ß", "").isupper()


def first_word(text: str) -> regex.Match | None:
    """Returns the word that starts a sentence, after any punctuation. None if a number or a placeholder does."""
    punctuation = _LEADING_PUNCTUATION.match(text)
    return WORD.match(text, punctuation.end() if punctuation else 0)


def with_capital_start(text: str, language: str) -> str:
    """Returns a sentence with a capital on its first word, unless that has one elsewhere, as `iPhone` does."""
    word = first_word(text)
    if not (word and word[0].islower()):
        return text
    return text[: word.start()] + capitalise(word[0], language) + text[word.end() :]


def title_case(text: str, language: str) -> str:
    """Returns a heading in Title Case if its language uses that, which only English does, or else unchanged."""
    if languages.primary(language) != "en":
        return text
    words = list(WORD.finditer(text))
    ends = {word.start() for word in words[:1] + words[-1:]}

    def recase(word: regex.Match) -> str:
        is_minor = word[0] in _ENGLISH_MINOR_WORDS and word.start() not in ends
        is_suffix = text[word.start() - 1 : word.start()] not in ' -/(["“‘'  # As in 3rd.
        return word[0] if is_minor or is_suffix or not word[0].islower() else capitalise(word[0], language)

    return WORD.sub(recase, text)


def is_minor_word(word: str, language: str) -> bool:
    """Returns whether a heading in Title Case may leave this word in lower case."""
    return word in _ENGLISH_MINOR_WORDS if languages.primary(language) == "en" else len(word) <= 3


def capitalises_nouns(language: str) -> bool:
    return languages.primary(language) in _NOUN_CAPITALISING_LANGUAGES


def _has_dotless_i(language: str) -> bool:
    return languages.primary(language) in _DOTLESS_I_LANGUAGES


def _upper_greek(word: str) -> str:
    letters = unicodedata.normalize("NFD", word).upper()
    if letters != "Η\u0301":  # "Or" keeps its accent, which tells it from the article.
        letters = _GREEK_ACCENT.sub("", _GREEK_HIATUS.sub("\\1\u0308", letters))
    return unicodedata.normalize("NFC", letters) if unicodedata.is_normalized("NFC", word) else letters
