"""Completes a range of the source, such as verses 1-3, of which the team has translated only a part."""

from collections.abc import Callable, Mapping, Sequence

from nmt_jax.corpora.verses.aligning import Row
from nmt_jax.corpora.verses.passages import Passage, Place
from nmt_jax.inference.tag_projection import word_starts
from nmt_jax.scripture.drafting import Draft

_NGRAM = 4  # In characters.
_PAUSE_BONUS = 0.15  # For a cut after punctuation.


def completions(rows: Sequence[Row], drafts: Mapping[Passage, Draft]) -> dict[Place, str]:
    """Returns, for the first missing verse of each such range, the words of its draft that the team's verses lack."""
    found = {}
    for row in rows:
        draft = " ".join(drafts[passage].text for passage in row.sources if passage in drafts).strip()
        if draft and (missing := row.untranslated_places):
            before = " ".join(passage.text for passage in row.targets if passage.places[0] < missing[0]).strip()
            after = " ".join(passage.text for passage in row.targets if passage.places[0] > missing[-1]).strip()
            found[missing[0]] = _remainder(draft, before, after)
    return found


def _remainder(draft: str, before: str, after: str) -> str:
    """Cuts from `draft` the beginning that is most like `before`, and the end most like `after`. A word remains."""
    cuts = [*word_starts(draft), len(draft)]

    def best(candidates: Sequence[int], part: Callable[[int], str], like: str) -> int:
        def fit(cut: int) -> float:
            is_at_pause = not draft[:cut].rstrip()[-1:].isalnum() and 0 < cut < len(draft)
            return _similarity(part(cut), like) + _PAUSE_BONUS * is_at_pause

        return max(candidates, key=fit)

    start = best(cuts[:-1], lambda cut: draft[:cut], before) if before else 0
    end = best([cut for cut in cuts if cut > start], lambda cut: draft[cut:], after) if after else len(draft)
    return draft[start:end].strip()


def _similarity(first: str, second: str) -> float:
    """Returns the Dice coefficient of two texts' character n-grams, and a little for being alike in length."""
    ours, theirs = ({text[i : i + _NGRAM].lower() for i in range(len(text))} for text in (first, second))
    return 2 * len(ours & theirs) / (len(ours) + len(theirs)) + 0.3 * min(len(first), len(second)) / max(
        len(first), len(second)
    )
