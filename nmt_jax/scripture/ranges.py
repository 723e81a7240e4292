"""Completes a range of the source, such as verses 1-3, of which the team has translated only a part."""

import itertools
import math
from collections.abc import Mapping, Sequence

from nmt_jax.corpora.verses.aligning import Row
from nmt_jax.corpora.verses.passages import Passage, Place
from nmt_jax.inference.tag_projection import word_starts
from nmt_jax.scripture.drafting import Draft

_NGRAM = 4  # In characters.
_MOST_CUTS = 60  # That are tried between words, and as many at pauses.
_GAP_BONUS = 2.0  # For a gap that gets words. It is more than any similarity.
_PAUSE_BONUS = 0.15  # For a cut after punctuation.


def completions(rows: Sequence[Row], drafts: Mapping[Passage, Draft]) -> dict[Place, str]:
    """Returns, for the first verse of each gap in such a range, the words of its draft that the team's verses lack."""
    found = {}
    for row in rows:
        draft = " ".join(drafts[passage].text for passage in row.sources if passage in drafts).strip()
        if not (draft and (missing := row.untranslated_places)):
            continue
        runs = [list(places) for _, places in itertools.groupby(row.places, missing.__contains__)]
        written = [
            " ".join(passage.text for passage in row.targets if passage.places[0] in run).strip() for run in runs
        ]
        for run, own, part in zip(runs, written, _cut(draft, written), strict=True):
            if part and not own:
                found[run[0]] = part
    return found


def _cut(draft: str, written: Sequence[str]) -> list[str]:
    """Cuts `draft` into a part for each of `written`, as like it as can be. An empty one is a gap, and needs words."""
    starts = word_starts(draft)
    pauses = {start for start in starts[1:] if not draft[:start].rstrip()[-1:].isalnum()}
    step = math.ceil(len(starts) / _MOST_CUTS)
    cuts = [*sorted({*starts[::step], *sorted(pauses)[::step]}), len(draft)]
    best: dict[int, tuple[float, list[str]]] = {0: (0.0, [])}  # The fit and the parts so far, by where they end.
    for own in written:
        reached: dict[int, tuple[float, list[str]]] = {}
        for (start, (fit, parts)), end in itertools.product(best.items(), cuts):
            if end >= start:
                part = draft[start:end].strip()
                gain = _similarity(part, own) if own else _GAP_BONUS * bool(part)
                candidate = fit + gain + _PAUSE_BONUS * (end in pauses and end > start), [*parts, part]
                reached[end] = max(reached.get(end, candidate), candidate)
        best = reached
    return best[len(draft)][1]


def _similarity(first: str, second: str) -> float:
    """Returns the Dice coefficient of two texts' character n-grams, and a little for being alike in length."""
    ours, theirs = ({text[i : i + _NGRAM].lower() for i in range(len(text))} for text in (first, second))
    return 2 * len(ours & theirs) / (len(ours) + len(theirs)) + 0.3 * min(len(first), len(second)) / max(
        len(first), len(second)
    )
