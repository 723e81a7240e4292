"""Recognises a sentence that is already in the target language, of which a model would make nonsense.

A wrong copy is worse than a missed one, and the language identifier takes a second to load. So it is only asked about a
sentence whose letters or words are the target's and not the source's.
"""

import functools

import regex

from nmt_jax.text import identification, languages, scripts, verbatim, word_lists
from nmt_jax.text.profile import WORD, TextProfile

_MAX_CHARACTERS = 1000
_ODDS = 10  # A word is one side's if it is this many times as common there.
_MIN_TARGET_WORDS = 2
_MAX_SOURCE_WORDS = 0.1  # A share, which allows for a title or a loan.
_MAX_SOURCE_LETTERS = 0.2  # A share, which allows for names.
_COMPOSITE_SCRIPTS = {
    **dict.fromkeys(("Hans", "Hant"), scripts.HAN),
    "Jpan": scripts.CHINESE_JAPANESE,
    "Kore": rf"\p{{Hangul}}{scripts.HAN}",
}


def is_in_target_language(sentence: str, source_lang: str, target_lang: str, profile: TextProfile | None) -> bool:
    """Returns whether the identifier knows both languages, and is sure that `sentence` is in the target's."""
    if len(sentence) > _MAX_CHARACTERS or not _are_different(source_lang, target_lang):
        return False
    if source_letter := _letter_of_source_alone(source_lang, target_lang):
        if sentence.isascii() and source_letter.match("a"):
            return False
        text = verbatim.remove(sentence)
        is_suspect = len(source_letter.findall(text)) <= _MAX_SOURCE_LETTERS * sum(map(str.isalpha, text))
    else:
        text = verbatim.remove(sentence)
        words = WORD.findall(text)
        is_suspect = (
            _has_words_of_target(words, profile) if profile else _has_function_words(words, source_lang, target_lang)
        )
    if not is_suspect:
        return False
    # The identifier confuses short text with a close language's, which words that are all the target's rule out.
    is_all_known = profile is not None and (words := WORD.findall(text)) and all(map(profile.target.count, words))
    text = text.lower() if text.isupper() else text  # It has learnt from ordinary case.
    return identification.is_surely_in(text, target_lang, rather_than=source_lang, or_third=not is_all_known)


def _has_words_of_target(words: list[str], profile: TextProfile) -> bool:
    source_words = target_words = 0
    for word in words:
        in_source, in_target = profile.source.count(word), profile.target.count(word)
        target_words += in_target > _ODDS * in_source
        source_words += in_source > _ODDS * in_target
        if source_words > _MAX_SOURCE_WORDS * len(words):
            return False
    return target_words >= _MIN_TARGET_WORDS


def _has_function_words(words: list[str], source_lang: str, target_lang: str) -> bool:
    """With no profile, only the languages whose function words are listed can be told apart cheaply."""
    of_source, of_target = word_lists.function_words(source_lang), word_lists.function_words(target_lang)
    # A capital within a sentence marks a name, such as `Los Angeles`.
    folded = {word.lower() for index, word in enumerate(words) if index == 0 or not word.istitle()}
    has_enough = len(folded & of_target) >= _MIN_TARGET_WORDS and folded & of_target - of_source
    return bool(of_source and has_enough) and not folded & of_source - of_target


@functools.lru_cache(maxsize=256)
def _are_different(source_lang: str, target_lang: str) -> bool:
    return languages.differ(source_lang, target_lang)


@functools.lru_cache(maxsize=256)
def _letter_of_source_alone(source_lang: str, target_lang: str) -> regex.Pattern | None:
    """Returns the pattern of a letter of the source's script, or None if the target has the same."""
    if not languages.scripts_differ(source_lang, target_lang):
        return None
    script = languages.script(source_lang)
    letters = _COMPOSITE_SCRIPTS.get(script, rf"\p{{Script={script}}}")
    try:
        return regex.compile(f"[{letters}]")
    except regex.error:  # Unicode does not have the script.
        return None
