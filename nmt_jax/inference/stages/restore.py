"""The restore stage, which undoes the two before the backend: `decode`, and then `unprotect`."""

import itertools
import re
from collections.abc import Sequence

import regex

from nmt_jax.errors import argument
from nmt_jax.inference.backends.base import EncodedRequest, Hypothesis, length_limit
from nmt_jax.inference.load import LoadedModel
from nmt_jax.inference.request import Request, Translation
from nmt_jax.inference.stages.protect import Insertion, Method, Protected
from nmt_jax.inference.tag_projection import TagProjector
from nmt_jax.inference.terminology import has_term
from nmt_jax.records import Issue
from nmt_jax.text import placeholders, scripts

_PROGRAM_SYNTAX = re.compile(r"[{<$]|%(?!\d+$)")  # Turkish writes %50.
_OPENING_TAG = re.compile(r"<\w[^<>]*(?<!/)>")
_END_PUNCTUATION = regex.compile(r"(?r)[\p{Term}…]+")
_NEEDS_NO_SPACE = regex.compile(rf"[\s{scripts.CHINESE_JAPANESE}{scripts.CJK_PUNCTUATION}]|$")


def decode(
    request: Request,
    encoded: EncodedRequest,
    hypothesis: Hypothesis,
    model: LoadedModel,
    length_penalty: float,
    issues: tuple[Issue, ...] = (),
) -> Translation:
    """Returns the text of a hypothesis, with `issues` and those that show only in its ids."""
    text = model.codec.decode(request.text, encoded.source, hypothesis.ids)
    if request.prefix:  # It comes back as it was given, even if the vocabulary cannot spell it.
        text = request.prefix.rstrip() + text[len(model.vocab.decode(encoded.prefix)) :]
    offset = model.config.decode.length_offset
    divisor = ((offset + len(hypothesis.ids) + 1) / (offset + 1)) ** length_penalty
    if model.task.writes_free_text:
        issues += _hypothesis_issues(encoded, hypothesis, model)
    return Translation(
        text, hypothesis.score, model.codec.words(request.text), hypothesis.score * divisor, issues=issues
    )


def _hypothesis_issues(encoded: EncodedRequest, hypothesis: Hypothesis, model: LoadedModel) -> tuple[Issue, ...]:
    config, output, issues = model.config, model.codec.output_name, []
    longest_source = max(map(len, (encoded.source, *encoded.streams.values())))  # A factor is as long as its source.
    if len(hypothesis.ids) + 1 >= length_limit(longest_source, config.decode) + encoded.extra_length:
        setting = "decode.length_ratio" if config.decode.length_ratio else argument("max_tokens")
        issues.append(Issue("length_limit", f"the {output} was stopped at its length limit (see {setting})."))
    if model.vocab.special.unknown in hypothesis.ids[len(encoded.prefix) :]:
        issues.append(Issue("gap", f"the {output} has a gap, where the model wrote its token for unknown text."))
    return tuple(issues)


def unprotect(protected: Protected, drafts: Sequence[Translation]) -> list[Translation]:
    """Puts a sentence's spans back into the model's drafts. Returns no translation if the model lost one."""
    if protected.method is Method.AS_IS:
        return list(drafts)
    if protected.method is Method.NO_MODEL:
        return [Translation(protected.inline_text, 0.0)]
    best = drafts[0]
    if protected.method is Method.NO_SPANS:
        text = _drop_invented(best.text)
        return [best if text == best.text else best.with_text(text)]
    if protected.method is Method.REMOVED:
        return [best.with_text(_put_back(protected.request.text, best, protected.insertions))]
    text, span_texts = best.text, [span.text for span in protected.spans]
    if protected.method is Method.MARKERS:
        if sorted(map(int, placeholders.MARKER.findall(text))) != list(range(len(span_texts))):
            return []
        text = placeholders.unmask(text, span_texts)
    terms = {span_text for span_text in span_texts if not placeholders.find(span_text)}
    has_all = placeholders.are_kept(protected.inline_text, text) and all(has_term(text, term) for term in terms)
    return [best.with_text(text)] if has_all else []


def _drop_invented(text: str, *, addresses: bool = False) -> str:
    """Removes placeholders from the translation of a text that had none, since a program would fail on them."""
    spans = [span for span in placeholders.find(text) if addresses or _PROGRAM_SYNTAX.match(span.text)]
    if not spans:
        return text
    return re.sub(r" +(?=[ .,]|$)", "", placeholders.replace_spans(text, spans, [" "] * len(spans))).strip()


def _put_back(source: str, translation: Translation, insertions: Sequence[Insertion]) -> str:
    """Puts each insertion between two words, by the alignment or else by proportion, and keeps their order."""
    text = _drop_invented(translation.text.strip(), addresses=True)
    last_word_end = punctuation.start() if (punctuation := _END_PUNCTUATION.match(text)) else len(text)
    projector = TagProjector(source, text, translation.alignment or (), ())
    offsets = _target_offsets(projector, insertions, len(source), last_word_end, len(text))
    pieces, done, wants_space = [], 0, False
    for offset, insertion in zip(offsets, insertions, strict=True):
        pieces += [(text[done:offset].strip(), wants_space), (insertion.text, insertion.space_before)]
        done, wants_space = offset, insertion.space_after
    return _join_pieces([*pieces, (text[done:].strip(), wants_space and done != last_word_end)])


def _target_offsets(
    projector: TagProjector, insertions: Sequence[Insertion], source_length: int, last_word_end: int, length: int
) -> list[int]:
    """Returns where each insertion goes in a translation of `length` characters."""
    projected = (
        min(projector(insertion.offset), last_word_end) if insertion.offset < source_length else length
        for insertion in insertions
    )
    offsets = [0, *itertools.accumulate(projected, max), length]
    # Tags that enclosed words get at least one, since an empty link could not be clicked.
    for index, (first, second) in enumerate(itertools.pairwise(insertions), 1):
        encloses = _OPENING_TAG.search(first.text) and "</" in second.text
        if encloses and offsets[index] >= min(offsets[index + 1], last_word_end):
            middle = (first.offset + second.offset) // 2
            if word := projector.word(middle, offsets[index - 1], min(offsets[index + 2], last_word_end)):
                offsets[index : index + 2] = word
    return offsets[1:-1]


def _join_pieces(pieces: Sequence[tuple[str, bool]]) -> str:
    """Joins texts, with a space before each that asks for one, unless there is one or the script uses none."""
    joined: list[str] = []
    for text, wants_space in pieces:
        if not text:
            continue
        if wants_space and joined and not (_NEEDS_NO_SPACE.match(joined[-1][-1]) or _NEEDS_NO_SPACE.match(text[0])):
            joined.append(" ")
        joined.append(text)
    return "".join(joined)
