"""The segment stage: splits a request into the sentences that the model reads one by one."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from nmt_jax.inference import terminology
from nmt_jax.inference.load import LoadedModel
from nmt_jax.inference.request import Request
from nmt_jax.records import Issue
from nmt_jax.streams import TARGET_PREFIX
from nmt_jax.tasks.codecs import Codec
from nmt_jax.text import placeholders, segmentation


class Segmented(NamedTuple):
    """A request and its parts. `join.join` makes one translation of theirs."""

    request: Request
    sentences: list[Request]  # Empty if there is nothing for the model to read.
    # If the text was split into sentences: each with the white space around it, which the translation keeps.
    spaced_texts: list[str] | None = None


def split_prose(request: Request, model: LoadedModel) -> Segmented:
    """Takes a line of prose apart into the plain sentences that `model` can read."""
    data = model.config.data
    return split_sentences(request, data.source_lang, data.max_length, lambda text: len(model.vocab.encode([text])[0]))


def split_sentences(request: Request, language: str, max_length: int, count_tokens: Callable[[str], int]) -> Segmented:
    """Splits prose into sentences, and a sentence of more than `max_length` tokens into parts."""
    if not request.text.strip():
        return Segmented(request, [])
    if request.is_plain and not placeholders.has_words(request.text):
        return Segmented(request, [], spaced_texts=[request.text])
    parts = segmentation.split(request.text, lambda text: count_tokens(text) <= max_length, language)
    if not request.is_plain:
        if len(parts.texts) > 1:
            stream = min(request.streams, default=TARGET_PREFIX)
            request = request.with_issues(
                [Issue("not_split", f"it is not split into sentences, for it has a {stream}.")]
            )
        return Segmented(request, [request])
    if parts.forced:
        message = f"a sentence has more than the model's {max_length} tokens, and is translated in parts."
        request = request.with_issues([Issue("split", message)])
    return Segmented(request, _part_requests(request, [text.strip() for text in parts.texts]), parts.texts)


def split_for_task(request: Request, codec: Codec, *, tokenize: bool) -> Segmented:
    """Keeps the text whole, unless its task's codec has to split it."""
    texts, issues = codec.split(codec.tokenize(request.text) if tokenize else request.text)
    return Segmented(request.with_issues(issues), _part_requests(request, texts))


def _part_requests(request: Request, texts: list[str]) -> list[Request]:
    if texts == [request.text]:
        return [request]
    glossary = terminology.glossary_of(request)
    return [
        dataclasses.replace(request, text=text, sentence=index, terms=glossary.terms_in(text))
        for index, text in enumerate(texts)
    ]
