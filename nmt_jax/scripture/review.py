"""Tells a team how good its drafts are, and what to check: in plain words, in quality.json and in review.html."""

import collections
import dataclasses
import itertools
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from nmt_jax import pages
from nmt_jax.metrics.sacrebleu_scores import SacreBleuScores
from nmt_jax.scripture import names, quality
from nmt_jax.scripture.book_names import title
from nmt_jax.scripture.drafting import Draft, Drafter
from nmt_jax.scripture.house_style import HouseStyle
from nmt_jax.scripture.key_terms import ExpectedTerm
from nmt_jax.scripture.quality import Label, QualityPredictor, ScoredDraft
from nmt_jax.scripture.selection import NamedRow
from nmt_jax.text import languages

MEANINGS = {
    "green": "It is likely to be a useful first draft.",
    "yellow": "It may help, but expect to rewrite much of it.",
    "red": "It is probably not usable: correcting it may take longer than translating afresh.",
}
UNKNOWN_MEANING = (
    "Its quality cannot be predicted, for there is no translated text to test the model on. Do not rely on it."
)
_SHOWN_ISSUES = frozenset(
    {"repetition", "length_limit", "truncated", "gap", "length", "number", "untranslated", "spelling", names.ISSUE}
)
_FIRST_SHARE, _MOST_FIRST = 0.2, 50  # Of a book's verses, to check first.


class ReviewedRow(NamedTuple):
    """A drafted row, and what is known of it."""

    entry: NamedRow
    draft: ScoredDraft
    predicted: float | None  # chrF3.
    notes: Sequence[str]  # What is wrong with it, such as a key term that differs.

    @property
    def label(self) -> Label:
        return quality.label_of(self.predicted)

    def runs(self) -> Iterator[tuple[str, bool]]:
        """Yields the draft in pieces, and whether each is a doubtful word."""
        cuts = [0, *itertools.chain.from_iterable(self.draft.doubtful_words()), len(self.draft.text)]
        for number, (start, end) in enumerate(itertools.pairwise(cuts)):
            yield self.draft.text[start:end], number % 2 == 1


@dataclasses.dataclass(frozen=True)
class ReviewedText:
    """The drafted rows of a book or a chapter. Its scores are of its verses, and leave out headings."""

    name: str
    rows: Sequence[ReviewedRow]
    is_trial: bool = False

    @property
    def verses(self) -> Sequence[ReviewedRow]:
        return [row for row in self.rows if not row.entry.row.is_heading] or self.rows

    @property
    def predicted(self) -> float | None:
        predictions = [row.predicted for row in self.verses if row.predicted is not None]
        return quality.overall([row.draft for row in self.verses], predictions) if predictions else None

    @property
    def label(self) -> Label:
        return quality.label_of(self.predicted)

    @property
    def title(self) -> str:
        return f"Trial of {title(self.name)}" if self.is_trial else title(self.name)

    def chapters(self) -> dict[int, "ReviewedText"]:
        rows = collections.defaultdict(list)
        for row in self.rows:
            rows[row.entry.chapter].append(row)
        return {number: ReviewedText(f"{self.name} {number}", some, self.is_trial) for number, some in rows.items()}

    def true_chrf3(self) -> float:
        """Returns a trial's score against the team's own text."""
        return _scores_of(self.verses).chrf3([row.draft.text for row in self.verses])

    def true_chrf3_of_rows(self) -> list[float]:
        return _scores_of(self.rows).sentence_chrf([row.draft.text for row in self.rows], beta=3)

    def to_check_first(self) -> list[ReviewedRow]:
        """Returns the fifth of the verses that are predicted to be worst, or else of which the model is least sure."""

        def rank(row: ReviewedRow) -> float:
            scores = [token.log_probability for token in row.draft.tokens]
            return sum(scores) / max(1, len(scores)) if row.predicted is None else row.predicted

        return sorted(self.verses, key=rank)[: min(_MOST_FIRST, max(1, round(_FIRST_SHARE * len(self.verses))))]

    @property
    def has_verses(self) -> bool:
        return not self.verses[0].entry.row.is_heading

    def verdict(self) -> str:
        if not self.has_verses:
            return f"{self.title}: only {len(self.rows)} heading(s) were drafted, and no verse."
        if self.is_trial:
            score, predicted = self.true_chrf3(), self.predicted
            expected = "" if predicted is None else f" (predicted: {predicted:.1f})"
            label = quality.label_of(score)
            return f"{self.title}: {label}, with chrF3 {score:.1f} against your own text{expected}. {MEANINGS[label]}"
        if self.predicted is None:
            return f"{self.title}: red. {UNKNOWN_MEANING}"
        return f"{self.title}: {self.label}, with a predicted chrF3 of {self.predicted:.1f}. {MEANINGS[self.label]}"


def review_rows(
    entries: Sequence[NamedRow],
    drafts: Sequence[Draft],
    style: HouseStyle,
    drafter: Drafter,
    predictor: QualityPredictor | None,
) -> list[ReviewedRow]:
    """Scores the draft of each row, and notes what is wrong with it."""
    all_tokens = drafter.score_tokens([entry.row.source for entry in entries], [draft.text for draft in drafts])
    reviewed = []
    for entry, draft, tokens in zip(entries, drafts, all_tokens, strict=True):
        terms = list(dict.fromkeys(term for passage in entry.row.sources for term in style.expected_terms(passage)))
        # A name that the model was made to write is improbable to it, and right.
        approved = [span for term in terms if term.is_name for span in term.find(draft.text)]
        tokens = [
            token for token in tokens if not any(token.start < end and start < token.end for start, end in approved)
        ]
        scored = ScoredDraft(entry.row.source, draft.text, tokens)
        notes = [_term_note(term) for term in terms if not term.find(draft.text)]
        notes += [
            issue.message[:1].upper() + issue.message[1:] for issue in draft.issues if issue.kind in _SHOWN_ISSUES
        ]
        if not draft.text:
            notes.append("The model wrote nothing.")
        if entry.row.untranslated_places:
            notes.append("You have a part of this range. Its empty verses get the rest of this draft: check the seams.")
        reviewed.append(ReviewedRow(entry, scored, None, notes))
    if not predictor:
        return reviewed
    chapters = (
        list(rows) for _, rows in itertools.groupby(reviewed, lambda row: (row.entry.text_id, row.entry.chapter))
    )
    return [
        row._replace(predicted=predicted)
        for rows in chapters
        for row, predicted in zip(rows, predictor.predict([row.draft for row in rows]), strict=True)
    ]


def by_book(
    corpus_id: str, rows: Sequence[ReviewedRow], earlier: Sequence[ReviewedText], *, is_trial: bool
) -> list[ReviewedText]:
    """Groups the rows of a corpus. A book that an `earlier` corpus has too is named `CORPUS/BOOK`."""
    taken, books = {book.name for book in earlier if book.is_trial == is_trial}, collections.defaultdict(list)
    for row in rows:
        books[f"{corpus_id}/{row.entry.text_id}" if row.entry.text_id in taken else row.entry.text_id].append(row)
    return [ReviewedText(name, its_rows, is_trial) for name, its_rows in books.items()]


def quality_record(books: Sequence[ReviewedText]) -> dict[str, Any]:
    """Returns what quality.json holds: the prediction for each drafted book, its chapters and their rows."""

    def prediction(judged: ReviewedText | ReviewedRow) -> dict[str, Any]:
        return {"chrf3": None if judged.predicted is None else round(judged.predicted, 1), "label": judged.label}

    def of_chapter(chapter: ReviewedText) -> dict[str, Any]:
        return {**prediction(chapter), "verses": {row.entry.refs[0]: prediction(row) for row in chapter.verses}}

    return {
        book.name: {**prediction(book), "chapters": {str(n): of_chapter(part) for n, part in book.chapters().items()}}
        for book in books
        if book.has_verses and not book.is_trial
    }


def review_page(
    books: Sequence[ReviewedText], codes: tuple[str, str], facts: Sequence[str], warnings: Sequence[str]
) -> bytes:
    """Returns review.html. `codes` are the two languages, and `facts` say how the drafts were made."""
    rows = [row for book in books for row in book.rows]
    sides: list[Callable[[ReviewedRow], str]] = [lambda row: row.draft.source, lambda row: row.draft.text]
    source, target = (
        {"lang": languages.standardize(code).replace("_", "-"), "dir": _direction([side(row) for row in rows[:200]])}
        for code, side in zip(codes, sides, strict=True)
    )
    return pages.render(
        "scripture",
        title="Review of the drafts",
        books=books,
        source=source,
        target=target,
        facts=facts,
        warnings=warnings,
        label_of=quality.label_of,
        green_from=quality.GREEN_FROM,
        yellow_from=quality.YELLOW_FROM,
        meanings=MEANINGS,
    )


def _term_note(term: ExpectedTerm) -> str:
    """The isolates keep right-to-left words in their order within an English sentence."""
    renderings = " or ".join(f"\u2068{rendering}\u2069" for rendering in term.renderings)
    named = f" \u2068{term.source}\u2069" if term.source else ""
    return f"Key term{named}: the draft does not have your {renderings}."


def _scores_of(rows: Sequence[ReviewedRow]) -> SacreBleuScores:
    return SacreBleuScores([[row.entry.row.target] for row in rows])


def _direction(texts: Sequence[str]) -> str:
    """Goes by most letters, since a verse may begin with a name in another script."""
    counts = collections.Counter(map(unicodedata.bidirectional, "".join(texts)))
    return "rtl" if counts["R"] + counts["AL"] > counts["L"] else "ltr"
