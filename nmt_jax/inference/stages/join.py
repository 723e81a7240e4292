"""The join stage, which undoes the segment stage: makes one translation of a line from those of its sentences."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nmt_jax.inference.request import Alignment, Factors, Request, Translation, confidence_and_match, issues_of
from nmt_jax.inference.stages.segment import Kind, Piece, Segmented
from nmt_jax.text import accelerators, segmentation


class Joined(NamedTuple):
    """The translation of a line, and the prose of both, which is what the check stage compares.

    That prose has no line markup, accelerators, ICU syntax, or sentences that are copied or come from a memory.
    """

    translation: Translation
    plain_request: Request
    plain_text: str


class _Text(NamedTuple):
    """The translation of one of a line's layouts."""

    translation: Translation  # It has no score and no issues.
    sentences: list[tuple[Request, Translation]]


def join(segmented: Segmented, results: Sequence[list[Translation]], align: bool) -> list[Joined]:
    """Returns the translations of a line, given those of each of its sentences."""
    request, message = segmented.request, segmented.message
    if not (segmented.layouts or message):
        return [Joined(translation, request, translation.text) for translation in _join_for_task(results, align)]
    remaining = (translations[0] for translations in results)
    if message:
        remaining = (
            message.with_digit(sentence.text, best[0])
            for sentence, best in zip(segmented.sentences, results, strict=True)
        )
    texts = [_join_pieces(pieces, remaining, align) for pieces in segmented.layouts]
    if not message:
        return [_with_sentences(request, *texts[0])]
    assembled = message.assemble([text.translation for text in texts], align)
    used = [texts[index].translation for index in assembled.used]
    values = {
        word: [factor[position] for factor in used[variant].factors]
        for word, (variant, position) in assembled.word_origins.items()
        if used[variant].factors and position < len(used[variant].factors[0])
    }
    factors = _factors(values, len(assembled.text.split()))
    whole = Translation(assembled.text, 0.0, alignment=assembled.alignment, factors=factors, issues=assembled.issues)
    sentences = [pair for index in dict.fromkeys(assembled.used) for pair in texts[index].sentences]
    return [_with_sentences(request, whole, sentences)]


def _join_for_task(results: Sequence[list[Translation]], align: bool) -> list[Translation]:
    """Joins the parts into which a codec split a line. They make one sequence."""
    if len(results) == 1:
        return results[0]
    parts = [translations[0] for translations in results]
    return [
        Translation(
            " ".join(part.text for part in parts),
            sum((part.score for part in parts), 0.0),
            tuple(word for part in parts for word in part.words),
            sum((part.log_probability for part in parts), 0.0),
            alignment=() if align and not parts else None,
            issues=issues_of(parts),
            **confidence_and_match(parts),
        )
    ]


def _join_pieces(pieces: Sequence[Piece], translations: Iterator[Translation], align: bool) -> _Text:
    """Returns a text's translation. It takes one of `translations` for each sentence."""
    texts, sentences, last = list[str](), [], ""
    for piece in pieces:
        text = piece.text
        if piece.sentence:
            sentences.append((piece.sentence, translation := next(translations)))
            text = last = translation.text.strip()
            if piece.accelerator and last and translation.is_from_memory:
                text = accelerators.add_to_approved(last, piece.sentence.text, piece.accelerator)
            elif piece.accelerator and last:
                text = accelerators.add(last, piece.accelerator)
        elif piece.kind is Kind.GAP:
            text = segmentation.gap_after(last)
        elif any(map(str.isalnum, text)):
            last = text
        texts.append(text)
    parts = [translation for _, translation in sentences]
    links, factors = _align(pieces, texts, parts) if align else (None, ())
    fields = {} if any(part.issues for part in parts) else confidence_and_match(parts)
    return _Text(Translation("".join(texts), 0.0, alignment=links, factors=factors, **fields), sentences)


def _with_sentences(request: Request, whole: Translation, sentences: Sequence[tuple[Request, Translation]]) -> Joined:
    """Gives a line's translation the mean score of its sentences, and their issues."""
    parts = [translation for _, translation in sentences]
    translation = dataclasses.replace(
        whole,
        score=sum(part.score for part in parts) / max(len(parts), 1),
        log_probability=sum((part.log_probability for part in parts), 0.0),
        issues=issues_of([whole, *parts]),
        **confidence_and_match(parts),
    )
    sentences = [(sentence, part) for sentence, part in sentences if not part.is_from_memory]
    source = " ".join(sentence.text for sentence, _ in sentences)
    if source != request.text:
        terms = tuple(dict.fromkeys(term for sentence, _ in sentences for term in sentence.terms))
        request = dataclasses.replace(request, text=source, terms=terms)
    return Joined(translation, request, " ".join(part.text.strip() for _, part in sentences))


def _align(pieces: Sequence[Piece], texts: Sequence[str], parts: Sequence[Translation]) -> tuple[Alignment, Factors]:
    """Returns the alignment and factors of a line, whose pieces became `texts`. `parts` translate its sentences.

    A word that is copied is linked to itself. Pieces with no space between them share a word.
    """
    links, values, remaining = set[tuple[int, int]](), dict[int, Sequence[str]](), iter(parts)
    starts = _first_words([piece.text for piece in pieces]), _first_words(texts)
    for piece, source_start, target_start in zip(pieces, *starts, strict=True):
        if piece.sentence:
            part = next(remaining)
            links |= {(source_start + source, target_start + target) for source, target in part.alignment or ()}
            values.update(enumerate(zip(*part.factors, strict=True), target_start))
        else:
            links |= {(source_start + word, target_start + word) for word in range(len(piece.text.split()))}
    return tuple(sorted(links)), _factors(values, len("".join(texts).split()))


def _first_words(texts: Sequence[str]) -> Iterator[int]:
    """Yields the index of the word of the joined texts in which each has its first."""
    count, is_in_word = 0, False
    for text in texts:
        count -= is_in_word and bool(text) and not text[0].isspace()
        yield count
        if text:
            count, is_in_word = count + len(text.split()), not text[-1].isspace()


def _factors(values: Mapping[int, Sequence[str]], word_count: int) -> Factors:
    """Returns factors from their values by word. A word that the model did not write has those of the word before."""
    rows, row = [], next(iter(values.values()), ())
    for word in range(word_count):
        rows.append(row := values.get(word, row))
    return tuple(zip(*rows, strict=True))
