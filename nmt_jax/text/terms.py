"""Glossary terms in running text: their inflected forms, and the hints by which a source asks for a wording."""

import itertools
import operator
import unicodedata

import regex

from nmt_jax.text import scripts

HINT = regex.compile(r"\[= ([^\[\]]*)\]")
# Between a source and the translation of a similar one. Models are trained on it, so it cannot change.
GUIDE_SEPARATOR = " || "
WORD_CHARACTER = rf"[\w--[{scripts.UNSPACED}{scripts.LONG_VOWEL_MARK}]]"
IN_WORD = regex.compile(rf"(?V1){WORD_CHARACTER}")
_UNIT = regex.compile(rf"(?V1){WORD_CHARACTER}+|[{scripts.UNSPACED}{scripts.LONG_VOWEL_MARK}]")
_MAX_WORD = 200  # Normalising a long run of marks takes quadratic time.
_MAX_ENDING = 3
_MIN_COMPOUND_PART = 3
_VOWELS = "aeiouyıаеиоуыэюяьαεηιουω"
_PLURAL_IN_ES = regex.compile(r"(?i)(?:[sxzo]|[cs]h|or|[ai]l|ad)es$")  # Not `planes`, `notes` or `cares`.
_NO_PLURALS = frozenset(["news", "means", "goods", "does", "this", "thus", "always", "sometimes", "canvas"])
_HAS_ONE_FORM = regex.compile(r"[^\p{L}\p{M}\s'’\p{Pd}]|\p{L}\p{Lu}")  # Such as C++, MP3, iPhone or USB.


def hint(term: str) -> str:
    """Returns what follows a source term, with no space, to ask for `term`: the end of `dog[= Hund]`.

    Models are trained on this form, so it cannot change.
    """
    return f"[= {term}]"


def possible_singulars(word: str) -> list[str]:
    """Returns the words of which `word` could be the plural in -s, as in English, French, Spanish or Portuguese."""
    if word[-1:] not in "sS" or word.lower() in _NO_PLURALS:
        return []
    singulars = [word[:-1]] if word[-2:].lower() != "ss" else []
    if _PLURAL_IN_ES.search(word):
        singulars.append(word[:-2])
    if word.endswith("ies"):
        singulars.append(f"{word[:-3]}y")
    return [singular for singular in singulars if len(singular) > 2 or (singular.isupper() and word[-1] == "s")]


def has_form(text: str, term: str) -> bool:
    """Returns whether `text` has `term` in some form."""
    return bool(find_form(text, term))


def find_form(text: str, term: str) -> str:
    """Returns the words of `text` that are `term`, each perhaps inflected or in a compound, or "" if it has none."""
    wanted, words = _UNIT.findall(term), list(_UNIT.finditer(text))
    if not wanted or _HAS_ONE_FORM.search(term):
        return _find_exactly(text, term) or (_find_exactly(text, term.upper()) if text.isupper() else "")
    spellings = [wanted] if len(wanted) == 1 else [wanted, ["".join(wanted)]]  # Two words may become one.
    for lemmas in spellings:
        for start in range(len(words) - len(lemmas) + 1):
            run = words[start : start + len(lemmas)]
            if all(is_form(word[0], lemma) for word, lemma in zip(run, lemmas, strict=True)):
                return text[run[0].start() : run[-1].end()]
    return ""


def is_form(word: str, lemma: str) -> bool:
    """Returns whether `word` can be `lemma` with another ending, or a compound that has it.

    It knows no grammar, only what endings look like. Accents are ignored, as `Bälle` is a form of `Ball`. A lemma's
    capital must stay, except within a compound.
    """
    lost_capital = lemma[:1].isupper() and word[:1].islower()
    if word.casefold() == lemma.casefold():
        return not lost_capital
    if len(lemma) < 3 or max(len(word), len(lemma)) > _MAX_WORD:
        return False
    word, lemma = _fold(word), _fold(lemma)
    if not lost_capital and (_is_inflected(word, lemma) or _is_inflected(word.removeprefix("ge"), lemma)):
        return True  # German and Dutch participles begin with ge.
    start = word.find(lemma, _MIN_COMPOUND_PART + (len(lemma) == 3))
    if start > 0 and (len(lemma) > 3 or _is_inflected(word[start:], lemma)):
        return True
    return not lost_capital and len(lemma) > 3 and word.startswith(lemma)


def _is_inflected(word: str, lemma: str) -> bool:
    """Returns whether `word` is `lemma` with an ending added, or with its own ending replaced."""
    stem = sum(itertools.takewhile(bool, map(operator.eq, word, lemma)))
    old, new = lemma[stem:], word[stem:]
    if stem < 3 or len(new) > _MAX_ENDING:
        return False
    if not old:
        return stem > 3 or new in ("", "s", "n") or new[0] in _VOWELS
    if old in _VOWELS and len(old) == 1:  # rojo and rojas, but not Datei and Daten.
        return not new or new[0] in _VOWELS
    return len(old) <= 2 and stem >= 4 and lemma[-1] in "nrtь"  # An infinitive, such as hablar or speichern.


def _find_exactly(text: str, term: str) -> str:
    before = rf"(?<!{WORD_CHARACTER})" if IN_WORD.match(term[0]) else ""
    after = rf"(?=(?:[’']?\p{{Ll}}{{1,2}})?(?!{WORD_CHARACTER}))" if IN_WORD.match(term[-1]) else ""
    if term[0].islower() and not regex.search(r"\p{Lu}", term) and (capitalised := term[0].upper() + term[1:]) in text:
        term = term if term in text else capitalised
    return term if term in text and regex.search(rf"(?V1){before}{regex.escape(term)}{after}", text) else ""


def _fold(word: str) -> str:
    if word.isascii():
        return word.lower()
    return regex.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFD", word.casefold()))
