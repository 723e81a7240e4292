"""Lexicons: what is known of how a model's training text writes each word, from its profile or from its vocabulary."""

import abc
import collections
import functools
import math
from collections.abc import Callable, Mapping, Sequence

from nmt_jax.text import casing, languages
from nmt_jax.text.profile import SideProfile

_ORDER = 4  # Of the character n-gram models.
_MAX_MODELLED_WORDS = 8_000  # More would take over a tenth of a second to count.
_MAX_WORD_LENGTH = 40
_MIN_STEM_LENGTH = 4
_OPENER_SHARE = 0.15  # It was chosen on the short sentences of validation text.
_LEARNT_COUNT = 20  # A model has learnt a form that occurs this often.
_CAPITAL_COST = 2.5  # A subword with a capital also owes its rank to the starts of sentences.
_COMMON_CAPITALS = ("A", "E", "I", "S", "В", "С", "Ο", "Ա")  # Latin, Cyrillic, Greek and Armenian.
_ENGLISH_PRONOUN = frozenset({"i", "i'm", "i'd", "i'll", "i've"})


class Lexicon(abc.ABC):
    """The words of one side of a model's training text."""

    language: str
    is_reliable = True  # Whether its word on a single capital is enough to change a sentence that may be clean.

    @abc.abstractmethod
    def usual_form(self, word: str) -> str | None:
        """Returns `word` in the case that it usually has within a sentence, or None if the model has not seen it."""

    @abc.abstractmethod
    def share(self, word: str) -> float:
        """Returns the share of a word's uses within a sentence that have exactly this case."""

    @abc.abstractmethod
    def knows_with_capital(self, word: str) -> bool:
        """Returns whether a capital does a word no harm. One that was never seen so may fall into other subwords."""

    def opens_sentences(self, word: str) -> bool:
        """Returns whether a word is known to start many of the sentences that have it, as `She` and `Don't` do."""
        return False

    @abc.abstractmethod
    def looks_like_name(self, word: str) -> bool:
        """Returns whether an unseen word would probably have a capital within a sentence, as a German noun does too."""

    @abc.abstractmethod
    def is_shouted(self, word: str) -> bool:
        """Returns whether a word in capitals, among others that are not, is an ordinary word and no acronym."""

    @property
    @abc.abstractmethod
    def capital_starts(self) -> float:
        """The share of sentences that start with a capital."""


class CharacterModel:
    """A character n-gram model of a list of words, with Witten-Bell smoothing."""

    def __init__(self, words: Sequence[str]) -> None:
        self._ngrams: collections.Counter[str] = collections.Counter()
        padded = list(map(self._pad, words[:: 1 + len(words) // _MAX_MODELLED_WORDS]))
        longest = collections.Counter(
            word[start : start + _ORDER] for word in padded for start in range(len(word) - _ORDER + 1)
        )
        for ngram, count in longest.items():
            for start in range(_ORDER):
                self._ngrams[ngram[start:]] += count
        self._totals: collections.Counter[str] = collections.Counter()
        for ngram, count in self._ngrams.items():
            self._totals[ngram[:-1]] += count
        self._continuations = collections.Counter(ngram[:-1] for ngram in self._ngrams)

    def log_probability(self, word: str) -> float:
        padded, total = self._pad(word), 0.0
        for end in range(_ORDER - 1, len(padded)):
            probability = 1 / 50
            for start in range(end, end - _ORDER, -1):
                history = padded[start:end]
                if not (continuations := self._continuations[history]):
                    break
                count = self._ngrams[padded[start : end + 1]]
                probability = (count + continuations * probability) / (self._totals[history] + continuations)
            total += math.log(probability)
        return total

    @staticmethod
    def _pad(word: str) -> str:
        return f"{'^' * (_ORDER - 1)}{word[:_MAX_WORD_LENGTH]}$"


class ProfileLexicon(Lexicon):
    """A lexicon from word counts. Its tables are built when a sentence first needs them.

    If the counts are of only some of the training text, `fallback` answers for the words that they lack.
    """

    def __init__(self, side: SideProfile, language: str, fallback: Lexicon | None = None) -> None:
        self._fallback = None if side.has_all_words else fallback
        self.side = side
        self.language = language

    def usual_form(self, word: str) -> str | None:
        forms = self._forms_of(word)
        if counted := list(filter(self.side.count_within, forms)):
            return max(counted, key=lambda form: (self.side.count_within(form), form.islower()))
        if _is_english_pronoun(word, self.language):
            return word.capitalize()
        stem, apostrophe, clitic = word.replace("’", "'").partition("'")
        if apostrophe and "'" not in clitic and (usual_stem := self.usual_form(stem)):  # Tom's, or Turkish Ali'nin.
            return usual_stem + casing.lower(word[len(stem) :], self.language)
        if not forms:
            return self._fallback.usual_form(word) if self._fallback else None
        form = max(forms, key=lambda form: self.side.first_words.get(form, 0))
        return casing.lower(form, self.language) if casing.is_capitalised(form) else form

    def share(self, word: str) -> float:
        total = sum(map(self.side.count_within, self._forms_of(word)))
        return self.side.count_within(word) / total if total else float(word == self.usual_form(word))

    def knows_with_capital(self, word: str) -> bool:
        small = casing.lower(word, self.language)
        capitalised = casing.capitalise(small, self.language)
        count = self.side.first_words.get(capitalised, 0) + self.side.words.get(capitalised, 0)
        return count >= min(_LEARNT_COUNT, self.side.words.get(small, 0))

    def opens_sentences(self, word: str) -> bool:
        count = self.side.first_words.get(casing.capitalise(word, self.language), 0)
        return count >= max(_LEARNT_COUNT, _OPENER_SHARE * self.side.count(word))

    def looks_like_name(self, word: str) -> bool:
        word = casing.lower(word, self.language).replace("’", "'").partition("'")[0]
        for stem in (word[:-length] for length in (1, 2, 3) if len(word) - length >= _MIN_STEM_LENGTH):
            if any(map(self.side.count_within, self._forms_of(stem))):  # It may be a form of that word.
                return casing.is_capitalised(self.usual_form(stem) or "")
        return self.log_probability_as_new(word, is_name=True) > self.log_probability_as_new(word, is_name=False)

    def is_shouted(self, word: str) -> bool:
        usual = self.usual_form(word)
        # Short acronyms often spell a word by chance, so a short word has to be one of the commonest.
        least_count = self.total / 1000 if len(word) <= 3 else 1
        return usual is not None and self.share(word) < 0.1 and self.side.count(usual) >= least_count

    @functools.cached_property
    def capital_starts(self) -> float:
        counts = self.side.first_words
        capitals = sum(count for word, count in counts.items() if word[0].istitle())
        # Rare words are not among these. In Chinese or Arabic, most lines have no first word with a case.
        total = sum(counts.values())
        return capitals / total if total > self.side.lines / 2 else 0.0

    @functools.cached_property
    def total(self) -> int:
        """The number of running words."""
        return sum(self.side.words.values()) + sum(self.side.first_words.values()) + len(self.side.rare_words)

    def log_probability_as_new(self, word: str, *, is_name: bool) -> float:
        """Returns the log-probability that a word of running text is unseen, is a name or not, and is spelt so."""
        # As in Good-Turing estimation, new words come about as often as the rarest words do.
        prior = (self.side.rare_counts[is_name] + 1) / (self.total + 2)
        return math.log(prior) + (self._name_model if is_name else self._word_model).log_probability(word)

    @functools.cached_property
    def _name_model(self) -> CharacterModel:
        words = self.side.words
        names = [word for word in words if casing.is_capitalised(word) and word.lower() not in words]
        return CharacterModel([casing.lower(name, self.language) for name in names])

    @functools.cached_property
    def _word_model(self) -> CharacterModel:
        return CharacterModel(list(filter(str.islower, self.side.words)))

    def _forms_of(self, word: str) -> list[str]:
        """Returns the seen words that differ from this one only by case. Capitals also hide `ß` and Greek accents."""
        forms, small = self._forms_by_capitals.get(self._in_capitals(word), []), casing.lower(word, self.language)
        if not casing.is_in_capitals(word):
            forms = [form for form in forms if casing.lower(form, self.language) == small]
        if forms or not self.side.count(word):
            return forms
        # It is one of the rare words, which are only hashed.
        return list(dict.fromkeys([small, casing.capitalise(small, self.language), casing.upper(word, self.language)]))

    @functools.cached_property
    def _forms_by_capitals(self) -> Mapping[str, list[str]]:
        forms = collections.defaultdict(list)
        for word in {**self.side.words, **self.side.first_words}:
            forms[self._in_capitals(word)].append(word)
        return dict(forms)

    def _in_capitals(self, word: str) -> str:
        return casing.upper(word, self.language).replace("ẞ", "SS")


class SubwordLexicon(Lexicon):
    """A lexicon for a model with no profile: a word's usual form is the one with the fewest and commonest subwords.

    `encode` gives the subword ids of each of some words, or None for one that the vocabulary cannot spell. A pretrained
    model `reads_capitals` well enough that a single word in capitals, which may be a keyword such as `POST`, is left.
    """

    is_reliable = False

    def __init__(
        self, encode: Callable[[Sequence[str]], Sequence[Sequence[int] | None]], language: str, *, reads_capitals: bool
    ) -> None:
        self.language = language
        self._encode = encode
        self._reads_capitals = reads_capitals

    def usual_form(self, word: str) -> str:
        small = casing.lower(word, self.language)
        capitalised = casing.capitalise(small, self.language)
        if _is_english_pronoun(word, self.language):
            return capitalised
        if len(word) <= 2:  # Too short to be a name, and both of its forms are common.
            forms = [small, word] if len(word) == 2 and word.isupper() else [small]
        else:
            forms = [small, capitalised, word] if word.isupper() else [small, capitalised]
        costs = [
            _cost(ids) + (form != small) * _CAPITAL_COST for form, ids in zip(forms, self._encode(forms), strict=True)
        ]
        return forms[costs.index(min(costs))]

    def share(self, word: str) -> float:
        return float(word == self.usual_form(word))

    def knows_with_capital(self, word: str) -> bool:
        small = casing.lower(word, self.language)
        plain, capitalised = self._encode([small, casing.capitalise(small, self.language)])
        return self._reads_capitals or plain is None or (capitalised is not None and len(capitalised) <= len(plain))

    def looks_like_name(self, word: str) -> bool:
        return not self.usual_form(word).islower()

    def is_shouted(self, word: str) -> bool:
        if self._reads_capitals or len(word) <= 3:
            return False
        as_written, usual = self._encode([word, self.usual_form(word)])
        return len(usual or ()) == 1 and len(as_written or ()) != 1

    @functools.cached_property
    def capital_starts(self) -> float:
        # A model of lower-case text, or of a script with no case, has no subword for any of these.
        return float(any(ids is not None and len(ids) == 1 for ids in self._encode(_COMMON_CAPITALS)))


def _is_english_pronoun(word: str, language: str) -> bool:
    return word.lower().replace("’", "'") in _ENGLISH_PRONOUN and languages.primary(language) == "en"


def _cost(ids: Sequence[int] | None) -> float:
    """Estimates the negative log-probability of some subwords, by Zipf's law, since ids go by falling frequency."""
    return math.inf if ids is None else sum(math.log(10 * (token_id + 1)) for token_id in ids)
