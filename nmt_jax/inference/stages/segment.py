"""The segment stage: takes a line apart into the plain sentences that the model reads one by one.

An ICU message is first made whole sentences. Then a text is split into cells, each cell loses its line markup and is
split into sentences, and each sentence loses its menu accelerator. The join stage puts all of that back.
"""

import dataclasses
import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nmt_jax.inference import already_translated, choices, terminology
from nmt_jax.inference.load import LoadedModel
from nmt_jax.inference.request import Request, Term
from nmt_jax.inference.terminology import Glossary
from nmt_jax.records import Issue
from nmt_jax.streams import TARGET_PREFIX
from nmt_jax.tasks.codecs import Codec
from nmt_jax.text import accelerators, icu, line_markup, segmentation, verbatim
from nmt_jax.text.accelerators import Accelerator

_MAX_MARKUP_DEPTH = 8
_MIN_KNOWN_MARKS = 20  # In the training text, for a model to have learnt a kind of quote.
_ALREADY_TRANSLATED = Issue("already_translated", "a sentence is already in the target language, and is copied.")


class Kind(enum.Enum):
    SENTENCE = enum.auto()  # The model translates it.
    COPIED = enum.auto()  # Markup, white space, or a sentence that needs no translation.
    GAP = enum.auto()  # One space or none between two sentences, which the target's script decides anew.


class Piece(NamedTuple):
    """A part of a text, as it is written there."""

    kind: Kind
    text: str
    sentence: Request | None = None  # What the model reads for it.
    accelerator: Accelerator | None = None


class Segmented(NamedTuple):
    """A request and its parts. `join.join` makes one translation of theirs."""

    request: Request
    sentences: list[Request]  # Empty if there is nothing for the model to read.
    # If the line was taken apart as prose: its pieces, or else those of each text of `message`.
    layouts: Sequence[Sequence[Piece]] = ()
    message: choices.LiftedMessage | None = None


def split_prose(request: Request, model: LoadedModel, glossary: Glossary | None = None) -> Segmented:
    """Takes a line of prose apart. A sentence gets the request's terms that it has, and then those of `glossary`."""
    if not request.text.strip():
        return Segmented(request, [])
    splitter = _Splitter(request, model, glossary)
    if not request.is_plain:
        if len(splitter.split(request.text).texts) > 1:
            stream = min(request.streams, default=TARGET_PREFIX)
            request = request.with_issues(
                [Issue("not_split", f"it is not split into sentences, for it has a {stream}.")]
            )
        return Segmented(request, [request])
    message = None
    if icu.has_choice(request.text):
        try:
            message = choices.LiftedMessage(request.text, model.config.data.source_lang, model.config.data.target_lang)
        except choices.CannotTranslateError as error:
            issue = Issue("untranslated", f"an ICU message is copied, and not translated, since {error}.")
            return Segmented(request.with_issues([issue]), [], [[Piece(Kind.COPIED, request.text)]])
    layouts = [splitter.pieces(text) for text in (message.texts if message else [request.text])]
    return Segmented(request.with_issues(splitter.issues), splitter.sentences, layouts, message)


def split_for_task(request: Request, codec: Codec, *, tokenize: bool) -> Segmented:
    """Keeps the text whole, unless its task's codec has to split it."""
    texts, issues = codec.split(codec.tokenize(request.text) if tokenize else request.text)
    if texts == [request.text]:
        return Segmented(request.with_issues(issues), [request])
    glossary = terminology.glossary_of(request)
    parts = [
        dataclasses.replace(request, text=text, sentence=index, terms=glossary.terms_in(text))
        for index, text in enumerate(texts)
    ]
    return Segmented(request.with_issues(issues), parts)


def _meet_at_span(first: str, second: str) -> bool:
    """Returns whether a tag or a symbol stands between two sentences, which then need no space."""
    ends_with_span = any(span.end == len(first) for span in verbatim.find(first))
    return ends_with_span or any(span.start == 0 for span in verbatim.find(second))


class _Splitter:
    """Takes the texts of one request apart, and collects their sentences and issues."""

    def __init__(self, request: Request, model: LoadedModel, glossary: Glossary | None) -> None:
        self._request, self._model, self._glossary = request, model, glossary
        self._data, self._profile = model.config.data, model.profile
        self._request_terms = terminology.glossary_of(request) if request.terms else None
        self.sentences: list[Request] = []
        self.issues: dict[Issue, None] = {}

    def pieces(self, text: str) -> list[Piece]:
        """Returns the pieces of a text, which together are the text."""
        pieces: list[Piece] = []
        for index, (before, cell, after) in enumerate(line_markup.cells(text)):
            is_copied = not cell or (index and line_markup.is_shortcut(cell))
            inside = [Piece(Kind.COPIED, cell)] if is_copied else self._prose(cell, 0)
            pieces += [Piece(Kind.COPIED, before), *inside, Piece(Kind.COPIED, after)]
        return [piece for piece in pieces if piece.text or piece.kind is Kind.GAP]

    def split(self, text: str) -> segmentation.Parts:
        source_profile = self._profile.source if self._profile else None
        return segmentation.split(text, self._fits, self._data.source_lang, source_profile)

    def _prose(self, text: str, depth: int, *, is_one_sentence: bool = False) -> Iterator[Piece]:
        """Yields the pieces of a text that has no white space around it."""
        if not any(map(str.isalpha, text)):
            yield Piece(Kind.COPIED, text)
            return
        has_dotted_ordinals = segmentation.has_dotted_ordinals(self._data.source_lang)
        before, inside, after = line_markup.unframe(text, self._knows_mark, has_dotted_ordinals=has_dotted_ordinals)
        if before and depth < _MAX_MARKUP_DEPTH:
            yield from (Piece(Kind.COPIED, before), *self._prose(inside, depth + 1), Piece(Kind.COPIED, after))
            return
        parts = segmentation.Parts([text], False) if is_one_sentence else self.split(text)
        if len(parts.texts) == 1:
            yield self._sentence(text)
            return
        if parts.forced:
            message = (
                f"a sentence has more than the model's {self._data.max_length} tokens, and is translated in parts."
            )
            self.issues[Issue("split", message)] = None
        for index, part in enumerate(parts.texts, 1):
            sentence = part.strip()
            start = part.index(sentence)
            gap = part[start + len(sentence) :]
            yield Piece(Kind.COPIED, part[:start])
            yield from self._prose(sentence, depth, is_one_sentence=True)
            is_gap = index < len(parts.texts) and (gap == " " or not (gap or _meet_at_span(part, parts.texts[index])))
            yield Piece(Kind.GAP if is_gap else Kind.COPIED, gap)

    def _sentence(self, text: str) -> Piece:
        plain, accelerator = accelerators.remove(text, self._is_word)
        terms = self._terms(plain)
        is_initial = len(plain) == 1 and plain.isascii()  # Such as a size, a key or a cross in a table.
        if not terms and (is_initial or not verbatim.has_words(plain)):
            return Piece(Kind.COPIED, text)
        if already_translated.is_in_target_language(
            plain, self._data.source_lang, self._data.target_lang, self._profile
        ):
            self.issues[_ALREADY_TRANSLATED] = None
            return Piece(Kind.COPIED, text)
        sentence = self._request
        if plain != sentence.text or self.sentences:
            sentence = dataclasses.replace(sentence, text=plain, sentence=len(self.sentences), terms=terms)
        self.sentences.append(sentence)
        return Piece(Kind.SENTENCE, text, sentence, accelerator)

    def _terms(self, text: str) -> tuple[Term, ...]:
        terms = self._request_terms.terms_in(text) if self._request_terms else ()
        return terminology.merge_terms(terms, self._glossary.terms_in(text)) if self._glossary else terms

    def _fits(self, text: str) -> bool:
        """Capitals take many more tokens than the text that the normalise stage makes of them."""
        spellings = (text, text.lower()) if text.isupper() or text.istitle() else (text,)
        return any(len(self._model.vocab.encode([spelling])[0]) <= self._data.max_length for spelling in spellings)

    def _is_word(self, word: str) -> bool:
        """Returns whether the training text has `word`, or else the vocabulary has it as one token."""
        if self._profile and ((count := self._profile.source.count(word)) or self._profile.source.has_all_words):
            return count > 0
        return min(map(len, self._model.vocab.encode_bare([word, word.lower()]))) <= 1

    def _knows_mark(self, mark: str) -> bool:
        return not self._profile or self._profile.source.characters.get(mark, 0) >= _MIN_KNOWN_MARKS
