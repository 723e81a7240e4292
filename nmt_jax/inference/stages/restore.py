"""The restore stage, which undoes the two before the backend: `decode`, and then `unprotect`."""

import collections
import math
import re
import textwrap
from collections.abc import Sequence

import regex

from nmt_jax.errors import argument
from nmt_jax.inference import reinsertion
from nmt_jax.inference.backends.base import EncodedRequest, Hypothesis, length_limit
from nmt_jax.inference.load import LoadedModel
from nmt_jax.inference.request import Request, Translation
from nmt_jax.inference.stages.protect import ALL_REMOVED, Protected
from nmt_jax.inference.stand_ins import StandIn
from nmt_jax.records import Issue
from nmt_jax.text import placeholders, verbatim
from nmt_jax.text.placeholders import Role, Span

_PROGRAM_SYNTAX = re.compile(r"[{<$]|%(?!\d+$)")  # Turkish writes %50.
_COMMENTARY_SHOWN = 200  # Characters.
_PAIRED = Role.OPENING, Role.CLOSING


def decode(
    request: Request,
    encoded: EncodedRequest,
    hypothesis: Hypothesis,
    model: LoadedModel,
    length_penalty: float,
    issues: tuple[Issue, ...] = (),
) -> Translation:
    """Returns the text of a hypothesis, with `issues` and those that show only in its ids."""
    if request.prefix:  # It comes back as it was given, even if the vocabulary cannot spell it.
        rest = model.vocab.decode(hypothesis.ids)[len(model.vocab.decode(encoded.prefix)) :]
        text, commentary = request.prefix.rstrip() + rest, ""
    else:
        text, commentary = model.codec.decode(request.text, encoded.source, hypothesis.ids)
    if commentary:
        shown = textwrap.shorten(commentary, _COMMENTARY_SHOWN, placeholder=" …")
        issues += (Issue("commentary", f"the model wrote more than a translation, which is left out: {shown!r}"),)
    offset = model.config.decode.length_offset
    divisor = ((offset + len(hypothesis.ids) + 1) / (offset + 1)) ** length_penalty
    if model.task.writes_free_text:
        issues += _hypothesis_issues(encoded, hypothesis, model)
    log_probability, words = hypothesis.score * divisor, model.codec.words(request.text)
    confidence = math.exp(min(0.0, log_probability) / (len(hypothesis.ids) + 1))
    return Translation(text, hypothesis.score, words, log_probability, issues=issues, confidence=confidence)


def _hypothesis_issues(encoded: EncodedRequest, hypothesis: Hypothesis, model: LoadedModel) -> tuple[Issue, ...]:
    config, output, issues = model.config, model.codec.output_name, []
    longest_source = max(map(len, (encoded.source, *encoded.streams.values())))  # A factor is as long as its source.
    if len(hypothesis.ids) + 1 >= length_limit(longest_source, config.decode) + encoded.extra_length:
        setting = "decode.length_ratio" if config.decode.length_ratio else argument("max_tokens")
        issues.append(Issue("length_limit", f"the {output} was stopped at its length limit (see {setting})."))
    if model.vocab.has_gap(hypothesis.ids[len(encoded.prefix) :]):
        issues.append(Issue("gap", f"the {output} has a gap, where the model wrote its token for unknown text."))
    return tuple(issues)


def unprotect(
    protected: Protected, drafts: Sequence[Translation], languages: tuple[str, str] = ("", "")
) -> list[Translation]:
    """Puts a sentence's spans back into the model's drafts. Returns no translation if the model lost one."""
    if not protected.plan:
        return list(drafts)
    if not protected.needs_model:
        return [Translation(protected.inline_text, 0.0)]
    best, source = drafts[0], protected.request.text
    if not (protected.copied or protected.replaced or protected.insertions):
        text = _drop_invented(source, best.text)
        return [best if text == best.text else best.with_text(text)]

    text = best.text.strip()
    if not placeholders.find_outside_prose(source):
        text = _drop_invented(source, text, addresses=True)
    text = reinsertion.without_initial_capital(source, text, protected.insertions, languages[1])
    swaps = _find_replaced(protected, text)
    has_garbled_marker = protected.replaced and any(text.count(brace) > source.count(brace) for brace in "{}")
    if swaps is None or has_garbled_marker or not _has_copied(protected, text):
        return []
    origins = best.origins if len(text) == len(best.text.strip()) else ()
    offsets = reinsertion.target_offsets(source, text, best.alignment or (), protected.insertions, languages, origins)
    for swap in reversed(swaps):
        growth = len(swap.text) - (swap.end - swap.start)
        offsets = [offset + growth if offset >= swap.end else min(offset, swap.start) for offset in offsets]
    text = placeholders.replace_spans(text, swaps, [swap.text for swap in swaps])
    text = reinsertion.insert(text, offsets, protected.insertions)
    cannot_fail = protected.plan == ALL_REMOVED
    return [best.with_text(text)] if cannot_fail or placeholders.are_kept(protected.inline_text, text) else []


def _find_replaced(protected: Protected, text: str) -> list[Span] | None:
    """Returns where a draft has its markers and stand-ins, in order, each with the text that it stands for.

    Returns None unless each is there as often as it was read, and the marks that enclosed words still do.
    """
    swaps = {}
    for span, stand_in in protected.replaced:
        matches = list(regex.finditer(stand_in.pattern, text))
        if len(matches) != stand_in.occurrences:
            return None
        match = matches[stand_in.rank]
        start, end = match.start(), match.start("kept") if match.groupdict().get("kept") else match.end()
        swaps[span] = Span(start, end, span.text, span.role)
    opened = []
    for span, swap in swaps.items():
        if span.role is Role.OPENING:
            opened.append(span)
        elif span.role is Role.CLOSING and opened:
            opening = opened.pop()
            inner = [other for other in swaps if other.role in _PAIRED and opening.start < other.start < span.start]
            enclosed = [other for other in swaps if other.role in _PAIRED and swaps[opening] < swaps[other] < swap]
            is_empty = not text[swaps[opening].end : swap.start].strip()
            if swap < swaps[opening] or inner != enclosed or (is_empty and opening.end < span.start):
                return None
    return _hug_words(
        protected.request.text, text, sorted((swaps[span], stand_in) for span, stand_in in protected.replaced)
    )


def _hug_words(source: str, text: str, swaps: Sequence[tuple[Span, StandIn]]) -> list[Span]:
    """Moves a space inside a pair of marks to its outside, if the source had none, since `** big **` is not bold."""
    hugging, done = list[Span](), 0
    for swap, stand_in in swaps:
        start, end, replacement = swap.start, swap.end, swap.text
        if swap.role is Role.OPENING and f"{stand_in.text} " not in source and text[end : end + 1] == " ":
            end, replacement = end + 1, f" {replacement}" if text[start - 1 : start].isalnum() else replacement
        elif swap.role is Role.CLOSING and f" {stand_in.text}" not in source and text[done:start].endswith(" "):
            start, replacement = start - 1, f"{replacement} " if text[end : end + 1].isalnum() else replacement
        hugging.append(Span(start, end, replacement))
        done = end
    return hugging


def _has_copied(protected: Protected, text: str) -> bool:
    """Returns whether a draft has the spans that the model was to copy, whole. The retry policy sees to terms."""
    if not protected.copied:
        return True
    source = protected.request.text
    in_source, in_draft = (collections.Counter(span.text for span in verbatim.find(side)) for side in (source, text))
    terms = {term for _, term in protected.request.terms}
    return all(
        in_draft[copied] == in_source[copied] if in_source[copied] else text.count(copied) >= source.count(copied)
        for copied in {span.text for span in protected.copied} - terms
    )


def _drop_invented(source: str, text: str, *, addresses: bool = False) -> str:
    """Removes placeholders and braces from the translation of a text that had none. A program would fail on them."""
    spans = [span for span in placeholders.find_outside_prose(text) if addresses or _PROGRAM_SYNTAX.match(span.text)]
    cleaned = placeholders.replace_spans(text, spans, [" "] * len(spans))
    if "{" not in source and "}" not in source:
        cleaned = cleaned.replace("{", "").replace("}", "")
    return text if cleaned == text else re.sub(r" +(?=[ .,]|$)", "", cleaned).strip()
