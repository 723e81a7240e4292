"""The check stage: compares a finished translation with its request, and reports what is doubtful about it.

A warning that is often wrong is soon ignored, so each check stays silent where it cannot tell.
`benchmarks/checks.py` measures how many bad lines they catch, and how many good ones they flag.
"""

from collections.abc import Callable, Iterable, Iterator

import regex

from nmt_jax.inference import terminology
from nmt_jax.inference.load import LoadedModel
from nmt_jax.inference.request import Request
from nmt_jax.records import Issue
from nmt_jax.text import currencies, lengths, numbers, placeholders, repetition, verbatim
from nmt_jax.text.lost_names import LostNameFinder
from nmt_jax.text.profile import WORD, TextProfile
from nmt_jax.text.untranslated import UntranslatedFinder

_PLACEHOLDER = Issue("placeholder", "a placeholder, a tag, or a web or mail address did not come through unchanged.")
_TERM = Issue("term", "a term of the glossary is missing in the translation.")
_NUMBER = Issue("number", "a number is changed or missing in the translation.")
_CURRENCY = Issue("currency", "a currency is changed or missing in the translation.")
_REPETITION = Issue("repetition", "the translation repeats itself.")
_GAP = Issue("gap", "the translation has a gap, where a word lacks a character.")
_UNTRANSLATED = Issue("untranslated", "some of its text is left untranslated.")
_TOO_SHORT = Issue("length", "the translation is much shorter than the source, and may leave something out.")
_TOO_LONG = Issue("length", "the translation is much longer than the source, and may add something.")

_EXPLAIN_LENGTH = frozenset({"length_limit", "repetition", "truncated", "untranslated", "already_translated"})
_GAP_MARKS = "\ufffd⁇"  # For bytes that make no character, and SentencePiece's for its unknown token.
_ACCENTED_LETTER = regex.compile(r"(?V1)[\p{Ll}&&\p{Latin}--[a-z]]")


class Checker:
    """Checks the translations of one model, in one direction. Threads may share it."""

    def __init__(
        self,
        profile: TextProfile | None,
        source_lang: str,
        target_lang: str,
        count_subwords: Callable[[str], int],
        *,
        is_language: bool = True,
        is_imported: bool = False,
    ) -> None:
        """Unless it `is_language`, the text is symbols, which a model may compute with, repeat or copy."""
        self._profile, self._target_lang, self._is_language = profile, target_lang, is_language
        self._names = LostNameFinder(profile, source_lang, target_lang, count_subwords)
        self._untranslated = UntranslatedFinder(profile, source_lang, target_lang)
        self._lengths = lengths.ExpectedLength.of(profile)
        # Fine-tuning adds the letters that an imported vocabulary lacks, but the model may go on skipping them.
        characters = "".join(profile.target.characters) if profile and is_imported else ""
        self._accented_letters = frozenset(_ACCENTED_LETTER.findall(characters.lower()))

    @classmethod
    def for_model(cls, model: LoadedModel) -> "Checker":
        def count_subwords(word: str) -> int:
            return len(model.vocab.encode_bare([word])[0])

        data, is_language = model.config.data, not model.config.decode.as_is
        return cls(
            model.profile,
            data.source_lang,
            data.target_lang,
            count_subwords,
            is_language=is_language,
            is_imported=model.vocab.kind == "imported",
        )

    def check(self, request: Request, translation: str, earlier: Iterable[Issue] = ()) -> list[Issue]:
        """Returns the issues of a translation, but for those of a kind that an `earlier` stage has reported."""
        reported, issues = {issue.kind for issue in earlier}, []
        for issue in self._find(request, translation, reported):
            if issue.kind not in reported:
                issues.append(issue)
                reported.add(issue.kind)
        return issues

    def _find(self, request: Request, text: str, reported: set[str]) -> Iterator[Issue]:
        """Yields the issues of `text`. `reported` has the kinds so far, including those just yielded."""
        source = request.text
        if verbatim.any_missing(source, text):
            yield _PLACEHOLDER
        if terminology.missing_terms(request, text):
            yield _TERM
        if not self._is_language:
            return
        if numbers.numbers_differ(source, text, self._target_lang):
            yield _NUMBER
        if currencies.currency_differs(source, text):
            yield _CURRENCY
        if name := self._lost_name(request, text, reported):
            yield Issue("name", f"the name {name!r:.60} is changed or missing in the translation.")
        if repetition.loops(source, text):
            yield _REPETITION
        if self._has_gap(source, text):
            yield _GAP
        if request.prefix:  # The user has written a part of the translation.
            return
        if "already_translated" not in reported and self._untranslated.any_in(source, text):
            yield _UNTRANSLATED
        if reported.isdisjoint(_EXPLAIN_LENGTH) and source.strip():
            has_lost_all_words = not any(map(str.isalpha, text)) and verbatim.has_words(source)
            if has_lost_all_words or self._lengths.is_too_short(source, text):
                yield _TOO_SHORT
            elif self._lengths.is_too_long(source, text):
                yield _TOO_LONG

    def _lost_name(self, request: Request, text: str, reported: set[str]) -> str:
        if "spelling" in reported:  # A typo with a capital looks like a name.
            return ""
        source = request.text
        if request.terms:  # The glossary may translate a name.
            spans = terminology.find_terms(request)
            source = placeholders.replace_spans(source, spans, [""] * len(spans))
        return self._names.find(source, text)

    def _has_gap(self, source: str, text: str) -> bool:
        """Returns whether the text shows a gap. One where the model wrote its unknown token shows only in the ids."""
        if any(mark in text and mark not in source for mark in _GAP_MARKS):
            return True
        return bool(self._accented_letters) and any(
            self._lacks_initial(word) and word not in source for word in set(WORD.findall(text))
        )

    def _lacks_initial(self, word: str) -> bool:
        """Returns whether the training targets have `word` only after an accented letter, as with `nderungen`."""
        assert self._profile
        count = self._profile.target.count
        is_new = len(word) > 2 and word.islower() and not count(word)
        return is_new and any(count(letter + word) for letter in self._accented_letters)
