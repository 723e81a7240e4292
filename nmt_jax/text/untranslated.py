"""Notices words of a source that stand in its translation as they were. Names and code are rightly copied."""

import itertools
from collections.abc import Iterator

import regex

from nmt_jax.text import identification, languages, scripts, verbatim
from nmt_jax.text.profile import TextProfile

_RUN = 4  # The fewest words in a row that count, in a line that is not copied whole.
_MIN_COUNT = 3  # Of a word in the training sources, to be known as a word of their language.
_UNSPACED_RUN = regex.compile(rf"[{scripts.UNSPACED}]{{{_RUN}}}")
_PUNCTUATION = ".,;:!?\"'“”„«»‘’()¿¡…。،؟"


class UntranslatedFinder:
    """Finds copied text in the translations of one direction."""

    def __init__(self, profile: TextProfile | None, source_lang: str, target_lang: str) -> None:
        self._profile, self._source_lang, self._target_lang = profile, source_lang, target_lang
        self._languages_differ = languages.differ(source_lang, target_lang)
        may_share_characters = "Hans", "Hant", "Jpan", "Kore", languages.script(source_lang)
        self._has_other_script = self._languages_differ and languages.script(target_lang) not in may_share_characters

    def any_in(self, source: str, translation: str) -> bool:
        """Returns whether `translation` copies several ordinary words in a row, or the whole line."""
        if self._has_other_script and not source.isascii() and _copies_unspaced_text(source, translation):
            return True
        if not any(_copied_runs(source, translation)):
            return False
        runs = _copied_runs(verbatim.remove(source), verbatim.remove(translation))
        return any(map(self._is_in_source_language, runs))

    def _is_in_source_language(self, words: list[str]) -> bool:
        ordinary = [word for word in words if word.isalpha() and not word.istitle()]
        if self._profile:  # Related languages share many words, and so a run must have some that only sources have.
            source, target = self._profile.source, self._profile.target
            only_in_sources = sum(source.count(word) >= max(_MIN_COUNT, 5 * target.count(word)) for word in ordinary)
            if 2 * only_in_sources >= max(len(words), 1):
                return True
            if source.has_all_words:
                return False
        if len(ordinary) < 3 or 2 * len(ordinary) < len(words) or not self._languages_differ:
            return False
        text = " ".join(words)
        if self._has_other_script and not languages.is_in_script_of(text, self._target_lang):
            return True
        return identification.is_surely_in(text, self._source_lang, rather_than=self._target_lang)


def _copies_unspaced_text(source: str, translation: str) -> bool:
    copied = set(_UNSPACED_RUN.findall(translation))
    return bool(copied) and not copied.isdisjoint(_UNSPACED_RUN.findall(source, overlapped=True))


def _copied_runs(source: str, translation: str) -> Iterator[list[str]]:
    """Yields the runs of the source's words that the translation has in the same order."""
    source_words, words = _words(source), _words(translation)
    if source_words == words:
        yield words
    elif len(set(source_words).intersection(words)) >= _RUN - 1:
        windows = set(_windows(words))
        start = 0
        for is_copied, group in itertools.groupby(window in windows for window in _windows(source_words)):
            count = len(list(group))
            if is_copied:
                yield source_words[start : start + count + _RUN - 1]
            start += count


def _words(text: str) -> list[str]:
    return [word for chunk in text.split() if (word := chunk.strip(_PUNCTUATION))]


def _windows(words: list[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(words[offset:] for offset in range(_RUN)), strict=False)
