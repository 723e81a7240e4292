"""Translates passages as the target project would write them."""

import bisect
import collections
import itertools
import logging
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import tqdm

from nmt_jax.corpora.verses.passages import Passage
from nmt_jax.inference.request import Request, Term, TokenScore, Translation
from nmt_jax.inference.tag_projection import word_starts
from nmt_jax.inference.translator import Translator
from nmt_jax.records import TARGET, Issue
from nmt_jax.text.placeholders import Span

log = logging.getLogger(__name__)

NormalForm = Literal["NFC", "NFD"]
Terms = tuple[Term, ...]

_NORMAL_FORMS: tuple[NormalForm, ...] = ("NFC", "NFD")
_WORD = re.compile(r"\w+")
_REQUESTS_PER_WINDOW = 256  # Few enough that the progress bar moves with a large model.


class Draft(NamedTuple):
    """The translation of a passage."""

    text: str
    confidence: float  # The geometric mean of its tokens' probabilities.
    alignment: Sequence[tuple[int, int]] = ()  # Pairs of a source word and a target word.
    line_starts: Sequence[int] = ()  # The offsets of its lines after the first, if they were translated one by one.
    origins: Sequence[float] = ()  # As in `Translation`.
    issues: Sequence[Issue] = ()

    def edited(self, edits: Sequence[Span]) -> "Draft":
        """Returns it with the `text` of each of `edits` in that range, and with its words aligned as they were."""
        if not edits:
            return self
        pieces, old_offsets, done = [], list[int](), 0  # The old offset of each new character.
        for start, end, new, *_ in [*edits, Span(len(self.text), len(self.text), "")]:
            pieces += [self.text[done:start], new]
            old_offsets += [*range(done, start), *[start] * len(new)]
            done = end
        text = "".join(pieces)

        def old_words(starts_of: Callable[[str], list[int]]) -> list[int]:
            old_starts = starts_of(self.text)
            return [bisect.bisect_right(old_starts, old_offsets[start]) - 1 for start in starts_of(text)]

        linked = {word: source for source, word in self.alignment}
        words = enumerate(old_words(lambda text: [word.start() for word in re.finditer(r"\S+", text)]))
        return self._replace(
            text=text,
            alignment=sorted((linked[old], new) for new, old in words if old in linked),
            line_starts=[bisect.bisect_left(old_offsets, start) for start in self.line_starts],
            origins=[self.origins[old] for old in old_words(word_starts)] if self.origins else (),
        )


class Drafter:
    """Translates with a model. One that was trained on verses gets whole verses, and any other their sentences."""

    def __init__(self, translator: Translator, trained_verses: Sequence[str], beam: int | None = None) -> None:
        self._translator = translator
        self._trained_on_verses = bool(trained_verses)
        self._trained_words = {word for verse in trained_verses for word in _WORD.findall(verse)}
        self._beam = beam

    def draft_passages(
        self, names: Mapping[Passage, str], form: NormalForm | None, terms: Mapping[Passage, Terms] | None = None
    ) -> dict[Passage, Draft]:
        """Drafts the keys of `names`. A verse whose draft has too few words for its lines is drafted line by line."""
        wanted = (
            {text: terms[passage] for passage in names for text in (passage.text, *_lines(passage))} if terms else {}
        )
        by_text = self.draft_texts({passage.text: name for passage, name in names.items()}, form, True, wanted)
        drafts = {passage: by_text[passage.text] for passage in names}
        too_short = [
            passage
            for passage, draft in drafts.items()
            if passage.breaks and len(word_starts(draft.text)) <= len(passage.breaks)
        ]
        lines = {line: names[passage] for passage in too_short for line in _lines(passage)}
        by_line = self.draft_texts(lines, form, terms=wanted)
        for passage in too_short:
            drafts[passage] = _join_lines([by_line[line] for line in _lines(passage)])
        return drafts

    def draft_texts(
        self,
        names: Mapping[str, str],
        form: NormalForm | None,
        align: bool = False,
        terms: Mapping[str, Terms] | None = None,
    ) -> dict[str, Draft]:
        """Drafts the keys of `names`, in the normalisation `form` and with their `terms`. Warnings use the names."""
        whole, to_split, looping = [], [], []
        for text, ids in zip(names, self._translator.tokenizer.encode(list(names)), strict=True):
            fits = len(ids) <= self._translator.config.data.max_length
            if self._trained_on_verses and fits and any(map(str.isalpha, text)):
                whole.append(text)
            else:
                to_split.append(text)
        drafts: dict[str, Draft] = {}
        with tqdm.tqdm(total=len(names), unit="row", desc="Translating", disable=None, leave=False) as progress:
            for text, translation in self._translate(whole, names, terms or {}, as_is=True, align=align):
                if any(issue.kind == "repetition" for issue in translation.issues):
                    looping.append(text)
                else:
                    drafts[text] = self._to_draft(translation, form)
                    progress.update()
            if looping:
                log.info("%d row(s) with a repetition are translated again, sentence by sentence.", len(looping))
            for text, translation in self._translate(to_split + looping, names, terms or {}, as_is=False, align=align):
                drafts[text] = self._to_draft(translation, form)
                progress.update()
        return drafts

    def score_tokens(self, sources: Sequence[str], drafts: Sequence[str]) -> list[list[TokenScore]]:
        """Returns how probable the model finds each token of each draft."""
        return self._translator.score_tokens(list(map(self._as_trained, sources)), drafts)

    def _as_trained(self, text: str) -> str:
        """Writes the Old Testament's `LORD` as `Lord`, for a model that has seen only that."""

        def known_form(word: re.Match[str]) -> str:
            forms = (word[0], word[0].capitalize(), word[0].lower()) if word[0][1:].isupper() else ()
            return next((form for form in forms if form in self._trained_words), word[0])

        return _WORD.sub(known_form, text)

    def _translate(
        self, texts: Sequence[str], names: Mapping[str, str], terms: Mapping[str, Terms], as_is: bool, align: bool
    ) -> Iterable[tuple[str, Translation]]:
        translator = self._translator
        options = translator.options(
            beam=self._beam, as_is=as_is, align=align and translator.can_align, may_sample=False
        )
        requests = [
            Request(number, self._as_trained(text), terms=terms.get(text, ())) for number, text in enumerate(texts, 1)
        ]
        starts = range(0, len(requests), _REQUESTS_PER_WINDOW)
        windows = (requests[start : start + _REQUESTS_PER_WINDOW] for start in starts)
        for results in translator.stream_batches(windows, options, lambda number: names[texts[number - 1]]):
            for request, hypotheses in results:
                yield texts[request.id - 1], hypotheses[0]

    def _to_draft(self, translation: Translation, form: NormalForm | None) -> Draft:
        text, vocab = translation.text.strip(), self._translator.tokenizer
        token_count = len(vocab.encode([text], TARGET)[0]) - len(vocab.special.forced_prefix)
        confidence = math.exp(min(0.0, translation.log_probability) / token_count) if text else 0.0
        normal = in_normal_form(text, form)
        origins = translation.origins if len(translation.origins) == len(word_starts(normal)) else ()
        return Draft(normal, confidence, translation.alignment or (), origins=origins, issues=translation.issues)


def in_normal_form(text: str, form: NormalForm | None) -> str:
    return unicodedata.normalize(form, text) if form else text


def detect_normal_form(texts: Iterable[str], stated: str = "") -> NormalForm | None:
    """Returns the Unicode normalisation form of nine in ten of the texts that show one, or None for a mixture.

    If no text shows one, it is the `stated` form.
    """
    counts = collections.Counter(
        tuple(form for form in _NORMAL_FORMS if unicodedata.is_normalized(form, text)) for text in texts
    )
    del counts[_NORMAL_FORMS]  # A text that is in both forms shows nothing.
    if not counts:
        return next((form for form in _NORMAL_FORMS if form == stated), None)
    return next((form for form in _NORMAL_FORMS if counts[(form,)] >= 0.9 * counts.total()), None)


def join_drafts(passages: Sequence[Passage], drafts: Mapping[Passage, Draft]) -> Draft:
    """Returns the draft of a row whose source is `passages`."""
    parts, links, source_words, target_words = [], list[tuple[int, int]](), 0, 0
    for passage in (passage for passage in passages if passage.text):
        parts.append(part := drafts[passage])
        links += [(source_words + source, target_words + target) for source, target in part.alignment]
        source_words, target_words = source_words + len(passage.text.split()), target_words + len(part.text.split())
    text, issues = " ".join(part.text for part in parts if part.text), [i for part in parts for i in part.issues]
    return Draft(text, _mean_confidence(parts), links, issues=issues)


def _mean_confidence(drafts: Sequence[Draft]) -> float:
    """Returns the geometric mean of the confidences, weighted by length. An empty draft makes it 0."""
    total = sum(len(draft.text) for draft in drafts)
    return math.prod(draft.confidence ** (len(draft.text) / total) if draft.text else 0.0 for draft in drafts)


def _lines(passage: Passage) -> list[str]:
    return [passage.text[start:end].strip() for start, end in itertools.pairwise([0, *passage.breaks, None])]


def _join_lines(lines: Sequence[Draft]) -> Draft:
    spaced = [f"{line.text} " if line.text else "" for line in lines]
    text = "".join(spaced).rstrip()
    line_starts = [min(len(text), end) for end in itertools.accumulate(map(len, spaced[:-1]))]
    issues = [issue for line in lines for issue in line.issues]
    return Draft(text, _mean_confidence(lines), line_starts=line_starts, issues=issues)
