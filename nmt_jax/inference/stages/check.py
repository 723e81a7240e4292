"""The check stage: compares a finished translation with its request, and reports what it has lost."""

from collections.abc import Iterator

from nmt_jax.inference import terminology
from nmt_jax.inference.request import Request
from nmt_jax.records import Issue
from nmt_jax.text import numbers, placeholders


def check(request: Request, translation: str, *, was_protected: bool, keeps_numbers: bool) -> Iterator[Issue]:
    """Yields the issues of `translation`. A model of symbols may compute with digits, so it need not keep numbers."""
    if placeholders.any_missing(request.text, translation):
        yield Issue("placeholder", "a placeholder, a tag, or a web or mail address did not come through unchanged.")
    if was_protected and placeholders.has_choices(request.text):
        yield Issue("untranslated", "an ICU plural or select is copied, and not translated.")
    if keeps_numbers and numbers.numbers_differ(request.text, translation):
        yield Issue("number", "a number is changed or missing in the translation.")
    if terminology.lacks_term(request, translation):
        yield Issue("term", "a term of the glossary is missing in the translation.")
