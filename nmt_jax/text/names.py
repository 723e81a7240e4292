"""Finds the names that a model has seen too seldom to spell, where its training text copies names."""

import collections
import functools
import itertools
from collections.abc import Iterator

import regex

from nmt_jax.text import languages
from nmt_jax.text.placeholders import Span
from nmt_jax.text.profile import TextProfile

# Where names are copied, about half of the rare capitalised words are: the rest are such as `Lithuanian` and `Mars`.
_MIN_COPY_RATE = 0.3
_RARE = 20  # A model spells a name that it has seen more often than this.
_CAPITALISES_NOUNS = frozenset(["de", "gsw", "lb", "nds", "bar"])
# Languages whose names take endings with nothing between, and those whose names take only a genitive s.
_INFLECTS_NAMES = frozenset(
    "be bs cs el et eu fi fo hr hu hy is ka kk la lt lv pl ro ru sk sl sq sr uk uz".split()  # noqa: SIM905
)
_HAS_GENITIVE_S = frozenset(["af", "da", "de", "nb", "nl", "nn", "no", "sv"])

_LETTER = r"[\p{LC}\p{M}]"
# The prefixes are those of O'Brien and D'Angelo. Any other apostrophe ends a name, as in Ann's and İzmir'de.
_CAPITALISED = regex.compile(
    rf"(?<!{_LETTER}|\d)(?:[OD]['’](?=\p{{Lu}}))?\p{{Lu}}{_LETTER}{{1,40}}+(?!{_LETTER}|['’]t\b)\d{{0,4}}+"
)
_BETWEEN_PARTS = regex.compile(r"-| (?:(?:van|von|de|der|den|del|da|di|du|dos|la|le|bin|ibn|\p{Lu}\.) ){0,2}(?:al-)?")
_OPENS_SENTENCE = regex.compile(r"""(?r)(?:^|[\p{Sentence_Terminal}:…]\W|["“„«‘])[\W\d]{0,20}""")
_SHORTEST_STEM, _LONGEST_ENDING = 4, 3


class NameFinder:
    """Finds rare names in the sources of one model. A word that the model translates, such as `Monday`, is none."""

    def __init__(self, profile: TextProfile | None, source_lang: str, target_lang: str) -> None:
        self._profile = profile if profile and _copies_names(profile, source_lang) else None
        self._inflects = any(languages.primary(code) in _INFLECTS_NAMES for code in (source_lang, target_lang))
        self._ending = name_ending(target_lang)

    def find(self, text: str) -> list[Span]:
        """Returns the names of `text` in order. The parts of one, such as a given name and a surname, make one span."""
        if not self._profile or text.isupper():
            return []
        words = list(_CAPITALISED.finditer(text))
        if not any(self._profile.source.count(word[0]) <= _RARE for word in words):
            return []
        return [Span(start, end, text[start:end]) for start, end in self._ranges(text, words)]

    def is_kept(self, name: str, translation: str) -> bool:
        """Returns whether `translation` has each word of `name`, in any form that the two languages allow."""
        for word in _CAPITALISED.findall(name):
            stem, ending = word, self._ending
            if self._inflects:
                stem, ending = word[: max(3, len(word) - _LONGEST_ENDING)], r"\p{Ll}{0,7}"
            pattern = rf"{regex.escape(stem)}{ending}(?!{_LETTER})"
            if stem not in translation or not regex.search(rf"(?<!{_LETTER}){pattern}", translation):
                return False
        return True

    def _ranges(self, text: str, words: list[regex.Match]) -> Iterator[tuple[int, int]]:
        """Yields the runs of words that have a rare name. A title before one, such as `Uncle`, is left out."""
        start = end = -1
        has_rare_name = False
        for word in words:
            continues = end >= 0 and bool(_BETWEEN_PARTS.fullmatch(text, end, word.start()))
            is_rare_name = self._is_rare_name(word[0], bool(_OPENS_SENTENCE.match(text, 0, word.start())))
            is_surname = continues and self._source_capitals(word[0]) == 0
            is_part = is_rare_name or is_surname or self._is_copied(word[0])
            if not (is_part and continues):
                if has_rare_name:
                    yield start, end
                start, has_rare_name = word.start(), False
            end = word.end() if is_part else -1
            has_rare_name |= is_rare_name or is_surname
        if has_rare_name:
            yield start, end

    def _is_rare_name(self, word: str, opens_sentence: bool) -> bool:
        assert self._profile
        if count := self._profile.source.count(word):
            return count <= _RARE and self._is_copied(word)
        return not (opens_sentence and self._is_derived(word.lower()))

    def _source_capitals(self, word: str) -> int:
        """Returns how often the sources have `word`, with its capital, within a line."""
        assert self._profile
        return self._profile.source.words.get(word, 0)

    def _is_copied(self, word: str) -> bool:
        """Returns whether the corpus has `word` as a name, and about as often in its targets as in its sources."""
        assert self._profile
        source, target = self._profile.source, self._profile.target
        in_targets = target.words.get(word, 0) + target.first_words.get(word, 0)
        return word.lower() not in source.words and in_targets >= 0.6 * source.count(word) > 0

    def _is_derived(self, word: str) -> bool:
        """Returns whether an unseen word is another form of an ordinary word, or a compound of two."""
        assert self._profile
        known = self._profile.source.words
        if f"{word}s" in known:
            return True
        for cut in range(_SHORTEST_STEM, len(word)):
            stem, rest = word[:cut], word[cut:]
            if stem in known and (rest in self._common_endings or (len(rest) >= _SHORTEST_STEM and rest in known)):
                return True
        return False

    @functools.cached_property
    def _common_endings(self) -> frozenset[str]:
        """The endings that most often make one word of the sources from another, such as `s`, `ed` and `ing`."""
        assert self._profile
        known = self._profile.source.words
        endings = collections.Counter(
            word[-length:]
            for word in itertools.islice(filter(str.islower, known), 20_000)
            for length in range(1, _LONGEST_ENDING + 2)
            if len(word) - length >= _SHORTEST_STEM and word[:-length] in known
        )
        commonest = endings.most_common(40)
        return frozenset(ending for ending, count in commonest if 50 * count >= commonest[0][1])


def name_ending(language: str) -> str:
    """Returns the pattern of the endings that `language` may join to a name."""
    primary = languages.primary(language)
    return r"\p{Ll}{0,4}" if primary in _INFLECTS_NAMES else "s?" if primary in _HAS_GENITIVE_S else ""


def _copies_names(profile: TextProfile, source_lang: str) -> bool:
    """Returns whether a capitalised word that the profile lacks is a name that is new to the model, and is copied."""
    if not profile.source.has_all_words or languages.primary(source_lang) in _CAPITALISES_NOUNS:
        return False
    if profile.names.rate is not None:
        return profile.names.rate >= _MIN_COPY_RATE
    return bool(profile.copied_names)
