"""Translates the segments of a document, each with the line breaks of its source."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nmt_jax.documents import line_wrapping
from nmt_jax.documents.base import Filled, Segment
from nmt_jax.documents.line_wrapping import Paragraph
from nmt_jax.inference.notices import Notices
from nmt_jax.inference.request import Request, Translation, confidence_and_match, issues_of

if TYPE_CHECKING:
    from nmt_jax.inference.pipeline import TranslateOptions
    from nmt_jax.inference.translator import Translator


def translate_segments(
    translator: "Translator", segments: Sequence[Segment], options: "TranslateOptions", seed: int = 0
) -> list[Translation]:
    """Returns a translation of each segment. Issues are logged by its line."""
    by_segment = [_paragraphs(segment, translator) for segment in segments]
    parts = [(segment, part) for segment, paragraphs in zip(segments, by_segment, strict=True) for part in paragraphs]
    requests = (
        Request(number, paragraph.text, seed=seed, context=segment.context)
        for number, (segment, paragraph) in enumerate(parts, 1)
    )
    results = translator.stream(requests, options, name=lambda number: f"Line {parts[number - 1][0].line}")
    best = iter([hypotheses[0] for _, hypotheses in results])
    return [_join(paragraphs, [next(best) for _ in paragraphs]) for paragraphs in by_segment]


def with_issues_of_filling(
    segments: Sequence[Segment], translations: Sequence[Translation], filled: Filled
) -> list[tuple[Segment, Translation]]:
    """Returns each segment with its translation, which gains any issue of putting it in. Those are logged."""
    results, notices = list(zip(segments, translations, strict=True)), Notices()
    for index, issue in filled.issues.items():
        segment, translation = results[index]
        results[index] = segment, dataclasses.replace(translation, issues=(*translation.issues, issue))
        notices.add(segment.line, issue.message)
    notices.close()
    return results


def _paragraphs(segment: Segment, translator: "Translator") -> list[Paragraph]:
    """Splits a segment at its line breaks, unless the memory has it whole, with breaks of its own."""
    if "\n" in segment.text and translator.memory and translator.memory.reuse(segment.text, segment.context):
        return [Paragraph([segment.text], [""])]
    return line_wrapping.split_paragraphs(segment.text)


def _join(paragraphs: Sequence[Paragraph], translations: Sequence[Translation]) -> Translation:
    """Joins the translations of a segment's paragraphs. One that is empty gives way to its source."""
    pairs = list(zip(paragraphs, translations, strict=True))
    scores = [translation.score for paragraph, translation in pairs if paragraph.text.strip()]
    return Translation(
        text="".join(paragraph.wrap(translation.text or paragraph.text) for paragraph, translation in pairs),
        score=statistics.fmean(scores) if scores else 0.0,
        log_probability=sum(translation.log_probability for translation in translations),
        issues=issues_of(translations),
        **confidence_and_match(translations),
    )
