"""Gives a draft the target's quotation marks. A model sees one verse, and cannot know how deeply a quotation is nested.

Each project's marks are learnt from its text. A draft's marks then take the depths of its source's, and the characters
that the target has for those depths. sil-machine's detector is not used, for it finds no convention in a text that
mixes two, and knows no corner brackets.
"""

import collections
import dataclasses
import itertools
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import regex

from nmt_jax.corpora.verses.passages import Passage
from nmt_jax.text.placeholders import Span

Level = tuple[str, str]  # The opening and the closing mark of a depth.

_FEWEST_QUOTATIONS = 3  # That show a level.
_APOSTROPHES, _OTHER_MARKS = "'‘’", '"“”„‟«»「」‚‹›『』'
_AT_A_WORDS_EDGE = rf"(?<![\p{{L}}\p{{M}}])[{_APOSTROPHES}]|[{_APOSTROPHES}](?![\p{{L}}\p{{M}}])"
_MARK = regex.compile(rf"<<|>>|[<>{_OTHER_MARKS}]|{_AT_A_WORDS_EDGE}")
_WITHIN_A_WORD = regex.compile(rf"(?<=[\p{{L}}\p{{M}}])[{_APOSTROPHES}](?=\p{{L}})")
_LETTERS_A_WORD = 0.001  # An apostrophe that is within words more often than this is a letter.
_MAY_PRECEDE_OPENING = regex.compile(r"[\s\p{Ps}\p{Pd}:：]|^$")
_MAY_FOLLOW_CLOSING = regex.compile(r"[\s\p{Pe}\p{Pd}\p{Term}…]|^$")
_PAUSE = regex.compile(r"\p{Term}")
# For a text that nests too few quotations to show it.
_USUAL_INNER = {
    "“”": "‘’",
    "‘’": "“”",
    '""': "''",
    "«»": "“”",
    "»«": "›‹",
    "„“": "‚‘",
    "”“": "’‘",
    "「」": "『』",
    "<<>>": "<>",
}


class Mark(NamedTuple):
    start: int
    text: str
    opens: bool
    depth: int = 0  # 1 is the outermost.

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Quoting(NamedTuple):
    """The quotation marks of a passage."""

    depth: int = 0  # How many quotations are open at its start.
    marks: Sequence[Mark] = ()


@dataclasses.dataclass(frozen=True)
class QuoteStyle:
    """How a text marks its quotations."""

    levels: Sequence[Level]  # From the outermost.
    padding: Mapping[str, str]  # The space inside each mark, which French has.
    letters: frozenset[str]  # The apostrophes that are parts of its words, such as a glottal stop.
    continuer: str  # A closing mark that begins a further paragraph of a quotation, as in Spanish.

    @classmethod
    def of(cls, texts: Sequence[str]) -> "QuoteStyle | None":
        """Returns the style of some verses, or None if they have hardly any quotation."""
        whole = " ".join(texts)
        inner = collections.Counter(_WITHIN_A_WORD.findall(whole))
        letters = frozenset(mark for mark, count in inner.items() if count > _LETTERS_A_WORD * len(whole.split()))
        verses = [(text, _without_letters(text, _find_marks(text, ()), letters)) for text in texts]
        pairs = _usual_pairs(verses)
        if "<<" not in pairs:  # Then single angles mark something else, such as implied words.
            pairs.pop("<", None)
        if not pairs:
            return None
        openings = [[mark.text for mark in marks if mark.opens and mark.text in pairs] for _, marks in verses]
        outer = collections.Counter(itertools.chain.from_iterable(openings)).most_common(1)[0][0]
        nested = collections.Counter(
            (first.text, second.text)
            for _, marks in verses
            for first, second in itertools.pairwise(marks)
            if first.opens and second.opens and first.text != second.text and second.text in pairs
        )

        def within(opening: str) -> Level | None:
            inner = (second for (first, second), count in nested.most_common() if first == opening and count > 1)
            return next(((mark, pairs[mark]) for mark in inner), None)

        usual = _USUAL_INNER.get(outer + pairs[outer])
        others = [level for level in pairs.items() if level[0] != outer]
        first = outer, pairs[outer]
        closings = (
            pair for _, marks in verses for pair in itertools.pairwise(marks) if not (pair[0].opens or pair[1].opens)
        )
        repeats = sum(one.text == other.text == first[1] for one, other in closings) >= _FEWEST_QUOTATIONS
        unseen = first if repeats and not others else (usual[0], usual[1]) if usual else next(iter(others), first)
        second = within(outer) or unseen
        levels = [first, second, within(second[0]) or first, second]

        inside: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for text, mark in ((text, mark) for text, marks in verses for mark in marks):
            neighbour = text[mark.end : mark.end + 1] if mark.opens else text[mark.start - 1 : mark.start]
            inside[mark.text][neighbour if neighbour.isspace() else ""] += 1
        initials = {mark.text for _, marks in verses for mark in marks if mark.opens and mark.text in _APOSTROPHES}
        continues = first[0] != first[1] and sum(text.startswith(first[1]) for text in texts) >= _FEWEST_QUOTATIONS
        padding = {mark: spaces.most_common(1)[0][0] for mark, spaces in inside.items()}
        return cls(levels, padding, letters | (initials - pairs.keys()), first[1] if continues else "")

    def quoting_of(self, passages: Sequence[Passage]) -> dict[Passage, Quoting]:
        """Returns the marks of passages that are in this style, and in order. A heading stands alone."""
        found, depth, book = {}, 0, 0
        for passage in passages:
            depth, book = depth * (passage.places[0].book == book), passage.places[0].book
            is_heading = bool(passage.places[0].heading)
            found[passage], last_depth = self._resolve(passage, 0 if is_heading else depth)
            depth = depth if is_heading else last_depth
        return found

    def edits(self, draft: str, source: Quoting) -> list[Span]:
        """Returns what to replace in a draft, for it to have this style. No mark is added or removed."""
        edits, done = [], 0
        for mark in self._marks_of_draft(draft, source):
            if not mark.start and mark.text == self.continuer:
                continue
            new = self.levels[min(mark.depth, len(self.levels)) - 1][not mark.opens]
            padding = self.padding.get(new, "")
            if mark.opens:
                edits.append(Span(max(done, mark.start), len(draft) - len(draft[mark.end :].lstrip()), new + padding))
            else:
                edits.append(Span(max(done, len(draft[: mark.start].rstrip())), mark.end, padding + new))
            done = edits[-1].end
        return [edit for edit in edits if draft[edit.start : edit.end] != edit.text]

    def _resolve(self, passage: Passage, depth: int) -> tuple[Quoting, int]:
        """Returns a passage's marks, and the depth at its end. Each mark corrects the count, if it cannot be there."""
        marks, first_depth = list[Mark](), depth
        repeated = regex.compile(r"\s*".join(regex.escape(opening) for opening, _ in self.levels[:2]))
        for mark in _find_marks(passage.text, self.levels):
            depths = [number for number, level in enumerate(self.levels, 1) if level[not mark.opens] == mark.text]
            if mark.opens and mark.start in (0, *passage.breaks) and repeated.match(passage.text, mark.start):
                depth = 0  # A new paragraph repeats the marks of all that is open.
            reachable = [number for number in depths if number <= depth + mark.opens]
            if not reachable and (not depths or (mark.text in _APOSTROPHES and not mark.opens)):
                continue
            marks.append(mark._replace(depth=max(reachable, default=depths[0])))
            depth = marks[-1].depth - (not mark.opens)
        return Quoting(marks[0].depth - marks[0].opens if marks else first_depth, marks), depth

    def _marks_of_draft(self, draft: str, source: Quoting) -> list[Mark]:
        """Returns a draft's marks with their depths. What may be an apostrophe needs a partner, here or in `source`."""
        no_marks = {"<", ">"} - set(itertools.chain(*self.levels))
        found = [mark for mark in _find_marks(draft, self.levels) if mark.text not in no_marks]
        marks = _without_letters(draft, found, self.letters)
        sure = [mark for mark in marks if mark.text not in _APOSTROPHES]
        single = [mark for mark in marks if mark.text in f"‚{_APOSTROPHES}"]
        paired = sorted({*sure, *itertools.chain(*_pairs(single))})
        likely = [mark for mark in marks if mark in paired or _follows_pause(draft, mark)]
        for candidates in (found, likely, paired):
            if [mark.opens for mark in candidates] == [mark.opens for mark in source.marks]:
                alike = zip(candidates, source.marks, strict=True)
                return [mark._replace(depth=like.depth) for mark, like in alike if mark in likely]
        if found != paired and all(any(mark.text == level[not mark.opens] for level in self.levels) for mark in paired):
            return []  # They are the target's marks, and a count would be thrown by the doubtful ones.
        depth, counted = source.depth, []
        for mark in paired:
            counted.append(mark._replace(depth=max(1, depth + mark.opens)))
            depth = counted[-1].depth - (not mark.opens)
        return counted


def _find_marks(text: str, levels: Sequence[Level]) -> list[Mark]:
    """Returns what may be quotation marks. The spaces around each tell if it opens, or else the mark itself does."""
    marks: list[Mark] = []
    for match in _MARK.finditer(text):
        neighbours = f"<>{_APOSTROPHES}{_OTHER_MARKS}"
        before = text[max(0, match.start() - 8) : match.start()].rstrip(neighbours)[-1:]
        after = text[match.end() : match.end() + 8].lstrip(neighbours)[:1]
        may_open, may_close = bool(_MAY_PRECEDE_OPENING.match(before)), bool(_MAY_FOLLOW_CLOSING.match(after))
        is_opening, is_closing = (any(level[side] == match[0] for level in levels) for side in (0, 1))
        if may_open != may_close:
            opens = may_open
        elif is_opening != is_closing and not (may_open and match[0] in "«»"):  # Spaced guillemets are French.
            opens = is_opening
        elif match[0] in "\"'":
            opens = not (marks and marks[-1].opens and marks[-1].text == match[0])
        else:
            opens = match[0][0] == "<" or unicodedata.category(match[0][0]) in ("Ps", "Pi")
        marks.append(Mark(match.start(), match[0], opens))
    return marks


def _without_letters(text: str, marks: Sequence[Mark], letters: frozenset[str]) -> list[Mark]:
    """Drops the marks that are `letters`, but for one that closes after a pause, or closes an open single mark."""
    kept: list[Mark] = []
    for mark in marks:
        closes_single = bool(kept) and kept[-1].opens and kept[-1].text in "‘‚" and mark.text != "'"
        if mark.text not in letters or (not mark.opens and (closes_single or _follows_pause(text, mark))):
            kept.append(mark)
    return kept


def _usual_pairs(verses: Sequence[tuple[str, Sequence[Mark]]]) -> dict[str, str]:
    """Returns the closing mark of each opening one. Apostrophes count only if many close after a pause."""
    counts, at_pause = collections.Counter[Level](), collections.Counter[Level]()
    for text, marks in verses:
        for is_single in (False, True):  # Apart, so that an apostrophe closes no other kind of quotation.
            for first, second in _pairs([mark for mark in marks if (mark.text in f"‚{_APOSTROPHES}") == is_single]):
                counts[first.text, second.text] += 1
                at_pause[first.text, second.text] += _follows_pause(text, second)
    pairs: dict[str, str] = {}
    for (opening, closing), count in counts.most_common():
        if count >= _FEWEST_QUOTATIONS and (opening not in _APOSTROPHES or 3 * at_pause[opening, closing] > count):
            pairs.setdefault(opening, closing)
    return pairs


def _pairs(marks: Sequence[Mark]) -> Iterator[tuple[Mark, Mark]]:
    """Yields each closing mark after the opening one that it closes."""
    still_open = []
    for mark in marks:
        if mark.opens:
            still_open.append(mark)
        elif still_open:
            yield still_open.pop(), mark


def _follows_pause(text: str, mark: Mark) -> bool:
    return bool(_PAUSE.match(text[max(0, mark.start - 4) : mark.start].rstrip(f" \xa0\u202f{_OTHER_MARKS}")[-1:]))
