"""The edits that make a variant of a sentence pair. Each returns the new pair, or None if it does not suit this one."""

import collections
import itertools
import random
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from nmt_jax.data.augmentation.phrases import AlignedPair, Phrase, Range
from nmt_jax.records import Direction
from nmt_jax.text import casing, placeholders, profile, scripts, terms

Pair = tuple[str, str]
Change = tuple[Range, str]  # A range of a text, and what replaces it.

_EMOJI = "😀😂🙂😉😎😢👍👏🎉🔥💡📌✅⭐🚀🌍"
_TAGS = (("<b>", "</b>"), ("<i>", "</i>"), ("<em>", "</em>"), ("<a>", "</a>"), ("**", "**"))
_FORMAT_FIELDS = ("%s", "%d", "%1$s", "{name}", "{count}")
_FULL_STOPS = (".", "。", "।", "۔", "።", "։")
_FUNCTION_WORD_SHARE = 0.004  # A phrase that is more than this share of all is taken for a function word.


class Editor:
    """Edits the pairs of one direction, at random, with what it has learnt from them of words and translations."""

    def __init__(self, pairs: Sequence[AlignedPair], direction: Direction, rng: random.Random) -> None:
        self._rng, self._direction = rng, direction
        phrases = [phrase for pair in pairs for phrase in pair.phrases]
        self._counts = collections.Counter(phrase.source.lower() for phrase in phrases)
        self._target_counts = collections.Counter(phrase.target for phrase in phrases)
        self._max_content_count = max(3, _FUNCTION_WORD_SHARE * len(phrases))
        # A sentence's first word has a capital of its own, so it shows no spelling.
        self._translations: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for phrase in phrases:
            if phrase.target_start > 1:
                self._translations[phrase.source.lower()][phrase.target] += 1
        self._source_words = _long_words(self._counts)
        self._target_words = _long_words(itertools.chain.from_iterable(self._translations.values()))

    # How the source is written.

    def change_case(self, pair: AlignedPair) -> Pair | None:
        """Writes the source in lower case or Title Case, which the target ignores, or both sides in capitals."""
        choice, (source_lang, target_lang, _) = self._rng.random(), self._direction
        if choice < 0.6:
            source, target = casing.lower(pair.source, source_lang), pair.target
        elif choice < 0.8:
            source, target = (
                profile.WORD.sub(lambda word: casing.capitalise(word[0], source_lang), pair.source),
                pair.target,
            )
        else:
            source, target = casing.upper(pair.source, source_lang), casing.upper(pair.target, target_lang)
        return (source, target) if source != pair.source else None

    def drop_full_stop(self, pair: AlignedPair) -> Pair | None:
        """Takes the final full stop off both sides. A target may have had none, as in Thai."""
        source, target = (text[:-1].rstrip() if text.endswith(_FULL_STOPS) else text for text in pair[:2])
        is_bare = source and target and not (profile.end_mark(source) or profile.end_mark(target))
        return (source, target) if is_bare and source != pair.source else None

    def add_typo(self, pair: AlignedPair) -> Pair | None:
        """Drops, doubles, swaps or replaces a letter of a source word, unless the target copies that word."""
        words = [word for word in profile.WORD.finditer(pair.source) if len(word[0]) > 3 and word[0] not in pair.target]
        if not words:
            return None
        word = self._rng.choice(words)
        index = self._rng.randrange(word.start() + 1, word.end() - 1)
        first, second = pair.source[index], pair.source[index + 1]
        typo = self._rng.choice(
            [second, first + first + second, second + first, self._rng.choice(word[0][1:]) + second]
        )
        return _apply(pair.source, [((index, index + 2), typo)]), pair.target

    # What must be copied.

    def swap_names(self, pair: AlignedPair) -> Pair | None:
        """Replaces the names and numbers that this pair copies with invented ones."""
        changes = []
        for phrase in filter(_is_copied, pair.phrases):
            if phrase.source.isdecimal():  # The last digit stays, for the grammar of a count may depend on it.
                changes.append((phrase, str(self._rng.randrange(2, 10 ** self._rng.randint(1, 3))) + phrase.source[-1]))
            elif phrase.source.istitle() and self._source_words and self._is_name(phrase):
                changes.append(
                    (phrase, self._invent(self._rng.choice(self._source_words), self._source_words).capitalize())
                )
        return _replace_on_both_sides(pair, changes) if changes else None

    def add_markers(self, pair: AlignedPair) -> Pair | None:
        """Puts `{0}`, `{1}` and so on in place of phrases and beside them, as protection does."""
        copied = [phrase for phrase in pair.phrases if _is_copied(phrase)]
        count = self._rng.choices([1, 2, 3, 4], [5, 3, 1.5, 0.5])[0]
        chosen = list(dict.fromkeys([*copied, *self._content_phrases(pair, count)]))[:count]
        markers = map(placeholders.marker, itertools.count())
        changes: list[tuple[Phrase, str, str]] = []
        for phrase in sorted(chosen, key=lambda phrase: phrase.source_start):
            choice, marker = self._rng.random(), next(markers)
            if phrase in copied or choice < 0.6:
                changes.append((phrase, marker, marker))
            elif choice < 0.87:
                changes.append(_surround(phrase, "", f" {marker}"))
            else:
                changes.append(_surround(phrase, f"{marker} ", ""))
        return _replace(pair, changes) if changes else None

    def add_markup(self, pair: AlignedPair) -> Pair | None:
        """Adds a tag, an emoji or a format field as it is written, for programs that run an export by itself."""
        if not (chosen := self._content_phrases(pair, 1)):
            return None
        choice = self._rng.random()
        if choice < 0.4:
            return _replace(pair, [_surround(chosen[0], *self._rng.choice(_TAGS))])
        if choice < 0.8:
            return _replace(pair, [_surround(chosen[0], "", " " + self._rng.choice(_EMOJI))])
        return _replace_on_both_sides(pair, [(chosen[0], self._rng.choice(_FORMAT_FIELDS))])

    # Words and terms.

    def take_phrase(self, pair: AlignedPair) -> Pair | None:
        """Returns a word, or two or three adjacent ones, as a pair of its own."""
        usable = [phrase for phrase in pair.phrases if min(phrase[2:]) > 1 and self._is_usual(phrase)]
        if not usable:
            return None
        (phrase,) = self._rng.choices(usable, [self._counts[phrase.source.lower()] ** -0.7 for phrase in usable])
        while self._rng.random() < 0.35 and len(phrase.source.split()) < 3:
            longer = [joined for other in usable if (joined := _join(pair, phrase, other))]
            phrase = self._rng.choice(longer) if longer else phrase
        if self._rng.random() < 0.2:
            source, target = map(casing.capitalise, phrase[:2], self._direction[:2])
            return source, target
        return phrase.source, phrase.target

    def hint_terms(self, pair: AlignedPair) -> Pair | None:
        """Annotates source words with their translation, often in another form than the target has."""
        changes = []
        for phrase in self._content_phrases(pair, self._rng.choices([1, 2, 3, 4, 5], [4, 3, 2, 1, 0.5])[0]):
            target, term = phrase.target, self._dictionary_form(phrase)
            if self._rng.random() < 0.15 and self._target_words and term == target and len(term) > 4 and term.isalpha():
                # A word that cannot be guessed teaches the model to obey. Its ending keeps the grammar right.
                invented = self._invent(term, self._target_words)
                target = term = (
                    casing.capitalise(invented, self._direction.target_lang) if term[0].isupper() else invented
                )
            changes.append((phrase, phrase.source + terms.hint(term), target))
        return _replace(pair, changes) if changes else None

    def _dictionary_form(self, phrase: Phrase) -> str:
        """Returns a term that a glossary could have for a phrase: its translation, or a form or a part of that."""
        word = phrase.source.lower()
        if scripts.UNSPACED_CHARACTER.match(phrase.target):
            return phrase.target
        related = dict.fromkeys([word, word[:-1], word[:-2], word.rpartition(" ")[2]])
        known = itertools.chain.from_iterable(self._translations[name].most_common(4) for name in related)
        forms = [(form, count) for form, count in known if count > 1 and terms.is_form(phrase.target, form)]
        if not forms or (self._rng.random() < 0.3 and phrase.target_start > 1):
            return phrase.target
        return self._rng.choices([form for form, _ in forms], [count for _, count in forms])[0]

    def _content_phrases(self, pair: AlignedPair, count: int) -> list[Phrase]:
        """Returns up to `count` phrases, drawn so that rarer ones come more often."""
        counts = ((phrase, self._counts[phrase.source.lower()]) for phrase in pair.phrases)
        keys = {
            phrase: self._rng.expovariate(1) * seen**0.4
            for phrase, seen in counts
            if seen <= self._max_content_count or len(phrase.source) > 4 or self._rng.random() < 0.1
            if " " not in phrase.source + phrase.target or self._is_usual(phrase)
        }
        return sorted(keys, key=keys.__getitem__)[:count]

    def _is_usual(self, phrase: Phrase) -> bool:
        """Returns whether the phrase's translation is a common one, and so holds with no context."""
        translations = self._translations[phrase.source.lower()]
        count = translations[phrase.target]
        if " " in phrase.source and count < 0.2 * self._target_counts[phrase.target]:  # It has caught a neighbour.
            return False
        return count >= max(2, 0.25 * translations.total())

    def _is_name(self, phrase: Phrase) -> bool:
        translations = self._translations[phrase.source.lower()]
        return len(phrase.source) > 2 and translations[phrase.source] >= 0.8 * translations.total()

    def _invent(self, word: str, words: Sequence[str]) -> str:
        """Returns the second half of `word`, after the beginning of one of `words`."""
        return self._rng.choice(words)[: self._rng.randint(2, 4)] + word[len(word) // 2 :]


class Edit(NamedTuple):
    apply: Callable[[Editor, AlignedPair], Pair | None]
    weight: float  # Its share of the variants.


# Translation sees to case, end marks and names by itself, so those need few variants. A workdir stores each variant's
# edit by its place here, so add new ones at the end.
EDITS = {
    "term_hints": Edit(Editor.hint_terms, 0.36),
    "markers": Edit(Editor.add_markers, 0.22),
    "phrases": Edit(Editor.take_phrase, 0.3),
    "case": Edit(Editor.change_case, 0.02),
    "full_stop": Edit(Editor.drop_full_stop, 0.03),
    "typo": Edit(Editor.add_typo, 0.03),
    "names": Edit(Editor.swap_names, 0.02),
    "markup": Edit(Editor.add_markup, 0.02),
}


def _long_words(texts: Iterable[str]) -> list[str]:
    """Returns the distinct single words of a script with letter case, in lower case."""
    return sorted({text.lower() for text in texts if len(text) > 3 and text.isalpha() and text.lower().islower()})


def _is_copied(phrase: Phrase) -> bool:
    return phrase.source == phrase.target and not phrase.source.islower()


def _surround(phrase: Phrase, before: str, after: str) -> tuple[Phrase, str, str]:
    def around(text: str) -> str:
        return (
            f"{before.strip()}{text}{after.strip()}"
            if scripts.UNSPACED_CHARACTER.match(text)
            else f"{before}{text}{after}"
        )

    return phrase, around(phrase.source), around(phrase.target)


def _join(pair: AlignedPair, first: Phrase, second: Phrase) -> Phrase | None:
    """Returns two phrases as one, if they are neighbours on both sides, in whatever order."""
    texts, starts = [], []
    for text, ranges in (
        (pair.source, sorted([first.source_range, second.source_range])),
        (pair.target, sorted([first.target_range, second.target_range])),
    ):
        (start, gap_start), (gap_end, end) = ranges
        if gap_start > gap_end or text[gap_start:gap_end].strip():
            return None
        texts.append(text[start:end])
        starts.append(start)
    return Phrase(texts[0], texts[1], starts[0], starts[1])


def _replace_on_both_sides(pair: AlignedPair, changes: Sequence[tuple[Phrase, str]]) -> Pair:
    return _replace(pair, [(phrase, text, text) for phrase, text in changes])


def _replace(pair: AlignedPair, changes: Sequence[tuple[Phrase, str, str]]) -> Pair:
    """Returns the pair with a new source and a new target for each of some phrases."""
    return (
        _apply(pair.source, [(phrase.source_range, source) for phrase, source, _ in changes]),
        _apply(pair.target, [(phrase.target_range, target) for phrase, _, target in changes]),
    )


def _apply(text: str, changes: Sequence[Change]) -> str:
    for (start, end), replacement in sorted(changes, reverse=True):
        text = text[:start] + replacement + text[end:]
    return text
