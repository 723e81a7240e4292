"""Notices a name that a translation has changed or dropped, where the training text copies names."""

import difflib
from collections.abc import Callable, Iterator

import regex

from nmt_jax.text import casing, languages, names, verbatim
from nmt_jax.text.profile import WORD, TextProfile

_CAPITALISED = regex.compile(r"(?<![\p{L}\p{M}\d'’-])\p{Lu}\p{Ll}{2,40}+(?![\p{L}\p{M}\d]|['’]t\b)")
# A capital says something only after a small word, perhaps with other names between, as Title Case never has.
_WITHIN_SENTENCE = regex.compile(
    rf"(?<=(?<!\S)\p{{Ll}}{{1,40}},? (?:\p{{Lu}}\p{{Ll}}{{1,40}} ){{0,3}}){_CAPITALISED.pattern}"
)
_MIN_COUNT = 5  # Of a word in the training sources, to tell whether it is copied.
_MAX_WORDS = 200  # Of a translation in which a like word is sought.
_MAX_NAMES = 50  # Of one line. Each costs a pass over its translation.


class LostNameFinder:
    """Finds the names that the translations of one direction lack. `count_subwords` is for a word of the source."""

    def __init__(
        self, profile: TextProfile | None, source_lang: str, target_lang: str, count_subwords: Callable[[str], int]
    ) -> None:
        self._profile, self._count_subwords = profile, count_subwords
        self._rare_names = names.NameFinder(profile, source_lang, target_lang)
        self._asks_vocabulary = (
            not (profile and profile.source.has_all_words)
            and languages.script(source_lang) == languages.script(target_lang) == "Latn"
            and not casing.capitalises_nouns(source_lang)
        )

    def find(self, source: str, translation: str) -> str:
        """Returns a name of `source` that `translation` has in no form, or "" if it has them all."""
        if all(word in translation for word in _CAPITALISED.findall(source) if self._may_be_name(word)):
            return ""
        return next(self._lost(verbatim.remove(source), translation), "")

    def _lost(self, source: str, translation: str) -> Iterator[str]:
        words = WORD.findall(translation)
        for name in [span.text for span in self._rare_names.find(source)[:_MAX_NAMES]]:
            # Title Case gives a capital to words that the translation may copy without one.
            if not (self._rare_names.is_kept(name, translation) or name.lower() in words):
                yield name
        # The others may have a form of their own in the target language: `María` for `Mary`, `litauisch`.
        others = [word for word in _CAPITALISED.findall(source) if self._is_always_copied(word)]
        if self._asks_vocabulary:
            others += filter(self._is_new_to_vocabulary, _WITHIN_SENTENCE.findall(source)[:_MAX_NAMES])
        if len(words) <= _MAX_WORDS:
            yield from (name for name in others[:_MAX_NAMES] if not _has_like_word(name, words))

    def _may_be_name(self, word: str) -> bool:
        """Returns False for a word that the training sources mostly write without a capital."""
        if not self._profile:
            return self._asks_vocabulary
        source = self._profile.source
        return source.count_within(word.lower()) <= source.count_within(word)

    def _is_always_copied(self, word: str) -> bool:
        """Returns whether the training targets have a word, with its capital, about as often as the sources do."""
        if not self._profile or self._profile.source.count_within(word.lower()):
            return False
        source, target = self._profile.source, self._profile.target
        count, in_targets = source.count(word), target.words.get(word, 0) + target.first_words.get(word, 0)
        return count >= _MIN_COUNT and 0.9 * count <= in_targets <= 1.25 * count

    def _is_new_to_vocabulary(self, word: str) -> bool:
        """Returns whether the vocabulary has to spell a word from scraps, as it does a name that it has not met."""
        return self._count_subwords(word) >= max(3, len(word) / 3)


def _has_like_word(name: str, words: list[str]) -> bool:
    name = name.lower()
    return any(
        name in word.lower() or difflib.SequenceMatcher(None, name, word[: len(name) + 2].lower()).ratio() >= 0.66
        for word in words
    )
