"""The text profile: how a model's training text was written, and what its training has taught it to copy.

Translation normalises its input towards this text, and protects what the model has never seen. A model folder stores
one profile for each direction. An imported model has none, nor has one of release 0.1.0.

A profile goes wherever its model does, so it does not spell out the corpus's rare words, which may be people's names.
It has only their hashes, which confirm a guess but cannot be read.
"""

import collections
import dataclasses
import functools
import itertools
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import regex

from nmt_jax.text import scripts

_LETTER = rf"[[\p{{L}}\p{{M}}\u200c\u200d]--[{scripts.UNSPACED}{scripts.LONG_VOWEL_MARK}]]"
_WORD = rf"(?=\p{{L}}){_LETTER}+(?:['’]{_LETTER}+)*"
WORD = regex.compile(f"(?V1){_WORD}")  # Of a script that has spaces.
_END_MARK = regex.compile(r"""(?r)([\p{Sentence_Terminal}…])["'\p{Pe}\p{Pf}\p{Pi}\s]*""")
# A word that starts a later sentence of its line. A stop after a short word may be an abbreviation's, as in Mr. Smith.
_LATER_FIRST_WORD = regex.compile(rf"""(?V1)[.?!](?<=\p{{Ll}}{{3}}\.|[?!])["'”’»]? ["'“‘„«¿¡]?(?=\p{{Lu}})({_WORD})""")
_PAUSES = frozenset(",;:，、；：،؛")
_QUESTION_MARKS = frozenset("?？؟")
_MAX_WORDS = 150_000  # Of one side, in each table. The rarest are left out.
_MIN_LISTED_COUNT = 3  # A word that occurs less often, in any case, is stored only as a hash.
_MAX_OPENERS = 2_000
_RARE = 3  # A word that occurs at most this often shows how the corpus treats new ones.
_STAND_INS = 8
# How a rare word was written, which is the last two bits of its hash.
_FIRST, _SMALL, _CAPITALISED, _CAPITALS = range(4)


@dataclasses.dataclass(frozen=True)
class SideProfile:
    """Counts from one side of the training text."""

    lines: int
    words: Mapping[str, int]  # Each `WORD` as it is written, wherever it does not start a sentence.
    first_words: Mapping[str, int]  # The same for the first, whose capital says nothing about the word.
    characters: Mapping[str, int]
    end_marks: Mapping[str, int]  # The lines by their final mark, or "" for none.
    question_openers: Sequence[str]  # The first words, in lower case, of lines that mostly end in a question mark.
    has_all_words: bool  # Whether the model has seen no word but these, so that any other is new to it.
    rare_words: Sequence[int] = ()  # The sorted hashes of the words that are too rare for the tables above.
    # The lines that end in a comma, a semicolon or a colon, as verses often do. `end_marks` has them under "".
    pauses: Mapping[str, int] = dataclasses.field(default_factory=dict)

    def count(self, word: str) -> int:
        """Returns how often `word` occurs, in any case and at any place. A word that is only hashed counts as 1."""
        if count := self._folded.get(_fold(word)):
            return count
        code = _hash(word)
        return int(not self._rare.isdisjoint(range(code, code + 4)))

    def count_within(self, word: str) -> int:
        """Returns how often `word` occurs in just this case within a sentence: `words`, with the rare ones as 1."""
        return self.words.get(word) or int((_hash(word) | _case_of(word)) in self._rare)

    @functools.cached_property
    def rare_counts(self) -> tuple[int, int]:
        """The numbers of rare words that occur within a sentence in lower case, and with a capital."""
        cases = collections.Counter(code & 3 for code in self.rare_words)
        return cases[_SMALL], cases[_CAPITALISED]

    @functools.cached_property
    def _folded(self) -> Mapping[str, int]:
        counts: collections.Counter[str] = collections.Counter()
        for word, count in itertools.chain(self.words.items(), self.first_words.items()):
            counts[_fold(word)] += count
        return counts

    @functools.cached_property
    def _rare(self) -> frozenset[int]:
        return frozenset(self.rare_words)


@dataclasses.dataclass(frozen=True)
class CopyCounts:
    """How often something in a source stands unchanged in its target."""

    copied: int = 0
    total: int = 0

    @property
    def rate(self) -> float | None:
        """The share that is copied, or None if there are too few cases to tell."""
        return self.copied / self.total if self.total >= 10 else None


@dataclasses.dataclass(frozen=True)
class TextProfile:
    """What is known of the training text of one direction."""

    source: SideProfile
    target: SideProfile
    names: CopyCounts  # Rare words that have a capital within their line. In German, most are nouns.
    foreign_words: CopyCounts  # Words in another script than the source's usual one.
    numbers: CopyCounts
    copied_names: Sequence[str]  # The commonest names that are nearly always copied, which can stand in for others.
    # What augmentation has added to the training text.
    knows_markers: bool = False  # `{0}`, `{1}` and so on, in place of words and between them.
    knows_phrases: bool = False  # Single words and short phrases, with no end mark.
    knows_term_hints: bool = False  # A target term after its source term.
    knows_guides: bool = False  # The translation of a similar source, after the source.

    def to_record(self) -> dict[str, Any]:
        """Returns the profile as JSON values. The names of the fields are part of the stored format."""
        parts = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: _fields_of(part) if dataclasses.is_dataclass(part) else part for name, part in parts.items()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "TextProfile":
        parts: dict[str, Any] = {side: SideProfile(**record[side]) for side in ("source", "target")}
        parts |= {name: CopyCounts(**record[name]) for name in ("names", "foreign_words", "numbers")}
        return cls(**{**record, **parts})


def _fields_of(part: Any) -> dict[str, Any]:
    return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}


def _fold(word: str) -> str:
    """Returns one spelling for a word in any case, whether or not its language has a dotless i."""
    return word.lower() if word.isascii() else word.casefold().replace("i\u0307", "i").replace("ı", "i")


def _hash(word: str) -> int:
    return zlib.crc32(_fold(word).encode(errors="replace")) & ~3


def _case_of(word: str) -> int:
    return _CAPITALS if len(word) > 1 and word.isupper() else _CAPITALISED if word[:1].istitle() else _SMALL


def end_mark(line: str) -> str:
    """Returns the mark that ends a line's last sentence, before any closing quote or bracket, or "" if it has none."""
    match = _END_MARK.match(line)
    return match[1] if match else ""


def measure(sources: Sequence[str], targets: Sequence[str], *, is_all_text: bool) -> TextProfile:
    """Returns the profile of some pairs. `is_all_text` says that they are all of the corpus, and no sample."""
    source, target = _measure_side(sources, is_all_text), _measure_side(targets, is_all_text)
    names, foreign_words, numbers, copied_names = _count_copies(sources, targets, source)
    return TextProfile(_hash_rare_words(source), _hash_rare_words(target), names, foreign_words, numbers, copied_names)


def after_fine_tuning(parent: TextProfile | None, new: TextProfile) -> TextProfile:
    """Returns the profile of a model that was trained on the text of `parent`, which may be unknown, and then `new`."""
    if parent is None:
        source, target = (dataclasses.replace(side, has_all_words=False) for side in (new.source, new.target))
        return dataclasses.replace(new, source=source, target=target)

    def add(first: CopyCounts, second: CopyCounts) -> CopyCounts:
        return CopyCounts(first.copied + second.copied, first.total + second.total)

    return TextProfile(
        _add_sides(parent.source, new.source),
        _add_sides(parent.target, new.target),
        add(parent.names, new.names),
        add(parent.foreign_words, new.foreign_words),
        add(parent.numbers, new.numbers),
        list(dict.fromkeys([*parent.copied_names, *new.copied_names]))[:_STAND_INS],
        parent.knows_markers or new.knows_markers,
        parent.knows_phrases or new.knows_phrases,
        parent.knows_term_hints or new.knows_term_hints,
        parent.knows_guides or new.knows_guides,
    )


def _measure_side(lines: Sequence[str], is_all_text: bool) -> SideProfile:
    # Whole chunks between spaces are counted first, so that the pattern runs once for each distinct one.
    chunks = collections.Counter(itertools.chain.from_iterable(map(str.split, lines)))
    words: collections.Counter[str] = collections.Counter()
    characters: collections.Counter[str] = collections.Counter()
    for chunk, count in chunks.items():
        for word in WORD.findall(chunk):
            words[word] += count
        for character in chunk:
            characters[character] += count
    text = "\n".join(lines)
    characters.update({space: count for space in " \t\xa0\u202f\u2009\u3000" if (count := text.count(space))})

    firsts = [match[0] if (match := WORD.search(line)) else "" for line in lines]
    marks = list(map(end_mark, lines))
    first_words = collections.Counter(filter(None, firsts))
    first_words.update(_LATER_FIRST_WORD.findall(text))
    words -= first_words
    openers = collections.Counter(map(str.lower, firsts))
    questions = collections.Counter(
        word.lower() for word, mark in zip(firsts, marks, strict=True) if mark in _QUESTION_MARKS
    )
    question_openers = [word for word, count in questions.most_common(_MAX_OPENERS) if 2 * count > openers[word] > 2]
    return SideProfile(
        lines=len(lines),
        words=dict(words.most_common()),
        first_words=dict(first_words.most_common()),
        characters=dict(characters.most_common()),
        end_marks=dict(collections.Counter(marks).most_common()),
        question_openers=sorted(filter(None, question_openers)),
        has_all_words=is_all_text,
        pauses=dict(collections.Counter(line[-1] for line in lines if line[-1:] in _PAUSES).most_common()),
    )


def _hash_rare_words(side: SideProfile) -> SideProfile:
    """Returns the side with its rare words as hashes, and within the limits on its size."""
    rare = set(side.rare_words)
    rare |= {_hash(word) | _case_of(word) for word in side.words if side.count(word) < _MIN_LISTED_COUNT}
    rare |= {_hash(word) | _FIRST for word in side.first_words if side.count(word) < _MIN_LISTED_COUNT}
    words, first_words = (
        [(word, count) for word, count in counts.items() if side.count(word) >= _MIN_LISTED_COUNT]
        for counts in (side.words, side.first_words)
    )
    return dataclasses.replace(
        side,
        words=dict(words[:_MAX_WORDS]),
        first_words=dict(first_words[:_MAX_WORDS]),
        rare_words=sorted(rare)[:_MAX_WORDS],
        has_all_words=side.has_all_words and max(len(words), len(first_words), len(rare)) <= _MAX_WORDS,
    )


def _add_sides(first: SideProfile, second: SideProfile) -> SideProfile:
    def add(name: str) -> dict[str, int]:
        counts = collections.Counter(getattr(first, name)) + collections.Counter(getattr(second, name))
        return dict(counts.most_common())

    total = SideProfile(
        lines=first.lines + second.lines,
        words=add("words"),
        first_words=add("first_words"),
        characters=add("characters"),
        end_marks=add("end_marks"),
        question_openers=sorted({*first.question_openers, *second.question_openers}),
        has_all_words=first.has_all_words and second.has_all_words,
        rare_words=[*first.rare_words, *second.rare_words],
        pauses=add("pauses"),
    )
    return _hash_rare_words(total)


def _count_copies(
    sources: Sequence[str], targets: Sequence[str], side: SideProfile
) -> tuple[CopyCounts, CopyCounts, CopyCounts, list[str]]:
    """Returns the copy counts of names, foreign words and numbers, and the names that can stand in for others."""
    stride = 1 + len(sources) // 40_000
    pairs = list(zip(sources[::stride], targets[::stride], strict=True))
    names = {
        word for word, count in side.words.items() if word.istitle() and 10 * side.words.get(word.lower(), 0) < count
    }
    seen: collections.Counter[str] = collections.Counter()
    copied: collections.Counter[str] = collections.Counter()
    for source, target in pairs:
        if not source[1:].islower():
            for name in names.intersection(WORD.findall(source)[1:]):
                seen[name] += 1
                copied[name] += len(name) > 1 and name in target
    rare = [name for name in seen if side.count(name) <= _RARE]
    reliable = [name for name, count in seen.most_common(200) if count >= 5 and copied[name] >= 0.9 * count]

    def copy_counts(pattern: regex.Pattern) -> CopyCounts:
        found: Iterable[bool] = (match in target for source, target in pairs for match in pattern.findall(source))
        outcomes = collections.Counter(found)
        return CopyCounts(outcomes[True], outcomes.total())

    is_latin = sum(side.characters.get(letter, 0) for letter in "aeiou") > sum(side.characters.values()) / 10
    foreign_word = regex.compile(r"(?V1)[\p{L}--\p{Latin}]{2,}" if is_latin else r"\p{Latin}{2,}")
    return (
        CopyCounts(sum(map(copied.__getitem__, rare)), sum(map(seen.__getitem__, rare))),
        copy_counts(foreign_word),
        copy_counts(regex.compile(r"\d{2,}")),
        reliable[:_STAND_INS],
    )
