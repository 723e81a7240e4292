"""Finds the names that a model has seen too seldom to spell, where its training text copies names."""

import collections
import functools
import itertools
from collections.abc import Callable, Sequence

import regex

from nmt_jax.text import casing, languages
from nmt_jax.text.placeholders import Span
from nmt_jax.text.profile import TextProfile

# Where names are copied, about half of the rare capitalised words are: the rest are such as `Lithuanian` and `Mars`.
_MIN_COPY_RATE = 0.3
_RARE = 20  # A model spells a name that it has seen more often than this.
# Languages whose names take endings with nothing between, and those whose names take only a genitive s.
_INFLECTS_NAMES = frozenset(
    "be bs cs el et eu fi fo hr hu hy is ka kk la lt lv pl ro ru sk sl sq sr uk uz".split()  # noqa: SIM905
)
_HAS_GENITIVE_S = frozenset(["af", "da", "de", "nb", "nl", "nn", "no", "sv"])
_RESPELLS_NAMES = frozenset(["az", "lt", "lv", "sq", "sr", "tk", "uz"])  # Though they are written in Latin letters.
_COMPANY_FORMS = frozenset(["AG", "Bros", "Co", "Corp", "GmbH", "Inc", "LLC", "Ltd", "Ltda", "PLC", "SA"])

_COMPANY_FORM = regex.compile(rf",? (?:{'|'.join(sorted(_COMPANY_FORMS))})\b")
_LETTER = r"[\p{LC}\p{M}]"
# The prefixes are those of O'Brien and D'Angelo. Any other apostrophe ends a name, as in Ann's and İzmir'de.
_CAPITALISED = regex.compile(
    rf"(?<!{_LETTER}|\d)(?:[OD]['’](?=\p{{Lu}}))?\p{{Lu}}{_LETTER}{{1,40}}+(?!{_LETTER}|['’]t\b)\d{{0,4}}+"
)
_BETWEEN_PARTS = regex.compile(r"-| (?:(?:van|von|de|der|den|del|da|di|du|dos|la|le|bin|ibn|\p{Lu}\.) ){0,2}(?:al-)?")
_OPENS_SENTENCE = regex.compile(r"""(?r)(?:^|[\p{Sentence_Terminal}:…]\W|["“„«‘])[\W\d]{0,20}""")
_SHORTEST_STEM, _LONGEST_ENDING = 4, 3
_WORDS_FOR_AFFIXES = 20_000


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
        if all(self._profile.source.count(word[0]) > _RARE for word in words):
            return []
        return _join_parts(text, words, self._is_rare_name, self._may_be_part)

    def is_kept(self, name: str, translation: str) -> bool:
        """Returns whether `translation` has `name`, in any form that the two languages allow."""
        if self._inflects:
            stems = [word[: max(3, len(word) - _LONGEST_ENDING)] for word in _CAPITALISED.findall(name)]
            return all(_has_word(translation, stem, r"\p{Ll}{0,7}") for stem in stems)
        return _has_word(translation, name, self._ending)

    def _is_rare_name(self, word: str, opens_sentence: bool) -> bool:
        assert self._profile
        if count := self._profile.source.count(word):
            return count <= _RARE and self._is_copied(word)
        return not (opens_sentence and self._is_derived(word.lower()))

    def _may_be_part(self, word: str, follows_name: bool) -> bool:
        """Returns whether a known word belongs to a name beside it. A title before one, such as `Uncle`, does not."""
        assert self._profile
        return self._is_copied(word) or (follows_name and not self._profile.source.count_within(word))

    def _is_copied(self, word: str) -> bool:
        """Returns whether the corpus has `word` as a name, and about as often in its targets as in its sources."""
        assert self._profile
        source, target = self._profile.source, self._profile.target
        return not source.count_within(word.lower()) and target.count(word) >= 0.6 * source.count(word) > 0

    def _is_derived(self, word: str) -> bool:
        """Returns whether an unseen word is another form of an ordinary word, or a compound of two."""
        assert self._profile
        is_known, (prefixes, endings) = self._profile.source.count_within, self._common_affixes

        def is_stem(part: str) -> bool:
            return len(part) >= _SHORTEST_STEM and bool(is_known(part))

        cuts = ((word[:cut], word[cut:]) for cut in range(2, len(word)))
        return bool(is_known(f"{word}s")) or any(
            (is_stem(head) and (tail in endings or is_stem(tail))) or (head in prefixes and is_stem(tail))
            for head, tail in cuts
        )

    @functools.cached_property
    def _common_affixes(self) -> tuple[set[str], set[str]]:
        """The prefixes and the endings that most often make one word of the sources from another: `un`, `s`, `ing`."""
        assert self._profile
        known = self._profile.source.words
        prefixes, endings = collections.Counter[str](), collections.Counter[str]()
        for word in itertools.islice(filter(str.islower, known), _WORDS_FOR_AFFIXES):
            for length in range(1, min(_LONGEST_ENDING + 1, len(word) - _SHORTEST_STEM) + 1):
                endings[word[-length:]] += word[:-length] in known
                prefixes[word[:length]] += length > 1 and word[length:] in known
        least = max(2, max(endings.values(), default=0) / 50)
        common = ({affix for affix, count in counts.items() if count >= least} for counts in (prefixes, endings))
        return next(common), next(common)


def guess_names(text: str, is_rare: Callable[[str], bool]) -> list[Span]:
    """Returns the capitalised words that may be rare names, for a model whose training text is not known.

    Many are words that the model translates. One that opens a sentence mostly is, unless a capital follows it.
    """
    if text.isupper():
        return []
    words = list(_CAPITALISED.finditer(text))
    begin_names = {word[0] for word, following in itertools.pairwise(words) if following.start() == word.end() + 1}

    def is_rare_name(word: str, opens_sentence: bool) -> bool:
        return (not opens_sentence or word in begin_names) and is_rare(word)

    return _join_parts(text, words, is_rare_name, lambda _, follows_name: follows_name)


def may_copy_names(source_lang: str, target_lang: str) -> bool:
    """Returns whether, by the languages alone, a capital in a source shows a name that the target would copy."""
    source, target = languages.primary(source_lang), languages.primary(target_lang)
    if not (source and target) or casing.capitalises_nouns(source) or target in _RESPELLS_NAMES:
        return False
    return languages.script(source_lang) == languages.script(target_lang) == "Latn"


def name_ending(language: str) -> str:
    """Returns the pattern of the endings that `language` may join to a name."""
    primary = languages.primary(language)
    return r"\p{Ll}{0,4}" if primary in _INFLECTS_NAMES else "s?" if primary in _HAS_GENITIVE_S else ""


def _join_parts(
    text: str,
    words: Sequence[regex.Match],
    is_rare_name: Callable[[str, bool], bool],
    may_be_part: Callable[[str, bool], bool],
) -> list[Span]:
    """Returns the runs of capitalised `words` that have a rare name.

    `is_rare_name` is told whether its word opens a sentence, and `may_be_part` whether its word follows a name.
    """
    runs: list[tuple[int, int, bool]] = []  # The start, the end, and whether it has a rare name.
    for word in words:
        start, end = word.span()
        gap = text[runs[-1][1] : start] if runs and start - runs[-1][1] < 30 else ""
        follows_company_form = gap == ". " and text[max(0, start - 7) : start - 2].split()[-1] in _COMPANY_FORMS
        continues = follows_company_form or bool(_BETWEEN_PARTS.fullmatch(gap))
        may_be_ordinary = _OPENS_SENTENCE.match(text, 0, start) and not _COMPANY_FORM.match(text, end)
        is_rare = is_rare_name(word[0], bool(may_be_ordinary))
        is_hyphenated = (text[end : end + 1] == "-" and text[end + 1 : end + 2].isupper()) or (
            continues and text[start - 1] == "-"
        )
        is_company = follows_company_form or (continues and word[0] in _COMPANY_FORMS)
        if not (is_rare or is_hyphenated or is_company or may_be_part(word[0], continues)):
            continue
        if continues:
            start, _, had_rare = runs.pop()
            is_rare |= had_rare
        runs.append((start, end, is_rare))
    return [Span(start, end, text[start:end]) for start, end, has_rare in runs if has_rare]


def _has_word(text: str, word: str, ending: str) -> bool:
    """Returns whether `text` has `word` at the start of a word, with no letter after it but those of `ending`."""
    boundary = _boundary_after(ending)
    start = text.find(word)
    while start >= 0:
        before = text[start - 1 : start]
        if not (before.islower() or before.isupper()) and boundary.match(text, start + len(word)):
            return True
        start = text.find(word, start + 1)
    return False


@functools.cache
def _boundary_after(ending: str) -> regex.Pattern:
    return regex.compile(f"{ending}(?!{_LETTER})")


def _copies_names(profile: TextProfile, source_lang: str) -> bool:
    """Returns whether a capitalised word that the profile lacks is a name that is new to the model, and is copied."""
    if not profile.source.has_all_words or casing.capitalises_nouns(source_lang):
        return False
    if profile.names.rate is not None:
        return profile.names.rate >= _MIN_COPY_RATE
    return bool(profile.copied_names)
