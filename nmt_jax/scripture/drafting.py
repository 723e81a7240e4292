"""Translates passages as the target project would write them."""

import collections
import itertools
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import tqdm

from nmt_jax.corpora.verses.passages import Passage
from nmt_jax.inference.backends.base import SearchOptions
from nmt_jax.inference.engine import Engine, Translation
from nmt_jax.inference.notices import Notices
from nmt_jax.inference.tag_projection import openings
from nmt_jax.records import TARGET

_FORMS: tuple[Any, ...] = ("NFC", "NFD")
_AT_A_TIME = 256


class Draft(NamedTuple):
    text: str
    confidence: float  # The geometric mean of its tokens' probabilities.
    links: Sequence[tuple[int, int]] = ()
    cuts: Sequence[int] = ()  # Where its lines begin, if they were translated one by one.


def normal_form(texts: Iterable[str], stated: str = "") -> str:
    """That of nine in ten of the texts that show one, or else the `stated` one. It is "" for a mixture."""
    kinds = collections.Counter(
        tuple(form for form in _FORMS if unicodedata.is_normalized(form, text)) for text in texts
    )
    del kinds[_FORMS]
    if not kinds:
        return stated if stated in _FORMS else ""
    return next((form for form in _FORMS if kinds[(form,)] >= 0.9 * kinds.total()), "")


class Drafter:
    """A model that was trained on whole verses gets whole verses. Any other gets their sentences."""

    def __init__(self, engine: Engine, knows_verses: bool, beam: int | None = None) -> None:
        self._engine, self._knows_verses = engine, knows_verses
        self._decoding = SearchOptions.choose(engine.config.decode, beam)

    def passages(self, named: Mapping[Passage, str], form: str) -> dict[Passage, Draft]:
        """A translation with fewer words than its verse has lines is made again, line by line."""
        whole = self.texts({passage.text: name for passage, name in named.items()}, form, align=True)
        short = {own: _lines(own) for own in named if len(openings(whole[own.text].text)) <= len(own.breaks) > 0}
        lines = self.texts({line: named[passage] for passage, own in short.items() for line in own}, form)
        again = {passage: _of_lines([lines[line] for line in own]) for passage, own in short.items()}
        return {passage: again.get(passage, whole[passage.text]) for passage in named}

    def texts(self, named: Mapping[str, str], form: str, align: bool = False) -> dict[str, Draft]:
        """A warning about a text gives its name."""
        decoding = self._decoding.steered(None, None, align and self._engine.can_explain)
        found: dict[str, Draft] = {}
        lengths = map(len, self._engine.vocab.encode(list(named)))
        fits = {
            text: length <= self._engine.config.data.max_length for text, length in zip(named, lengths, strict=True)
        }
        is_whole = {text: self._knows_verses and fits[text] and any(map(str.isalpha, text)) for text in named}
        with tqdm.tqdm(total=len(named), unit="row", desc="Translating", disable=None, leave=False) as bar:
            for as_is in (True, False):
                texts = [text for text in named if is_whole[text] == as_is]
                notices = Notices(dict(enumerate(map(named.__getitem__, texts), 1)).__getitem__)
                for window in self._engine.translate(_in_parts(texts), decoding, as_is, notices=notices):
                    found |= {text: self._draft(own[0], form) for text, own in window}
                    bar.update(len(window))
        return found

    def _draft(self, translation: Translation, form: Any) -> Draft:
        text = translation.text.strip()
        tokens = len(self._engine.vocab.encode([text], TARGET)[0]) - len(self._engine.vocab.special.forced_prefix)
        confidence = math.exp(min(0.0, translation.log_probability) / tokens) if text else 0.0
        return Draft(unicodedata.normalize(form, text) if form else text, confidence, translation.alignment or ())


def mean_confidence(drafts: Sequence[Draft]) -> float:
    """Weighted by length. A draft that is empty makes it 0."""
    total = sum(len(draft.text) for draft in drafts)
    return math.prod(draft.confidence ** (len(draft.text) / total) if draft.text else 0.0 for draft in drafts)


def _in_parts(texts: Sequence[str]) -> Iterable[Sequence[str]]:
    """Small enough that the bar moves with a large model."""
    return (texts[at : at + _AT_A_TIME] for at in range(0, len(texts), _AT_A_TIME))


def _lines(passage: Passage) -> list[str]:
    return [passage.text[start:end].strip() for start, end in itertools.pairwise([0, *passage.breaks, None])]


def _of_lines(lines: Sequence[Draft]) -> Draft:
    spaced = [f"{line.text} " if line.text else "" for line in lines]
    text = "".join(spaced).rstrip()
    return Draft(
        text, mean_confidence(lines), (), [min(len(text), end) for end in itertools.accumulate(map(len, spaced))][:-1]
    )
