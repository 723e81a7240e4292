"""Glossary terms in running text: their inflected forms, and the hints by which a source asks for them."""

import itertools
import operator
import unicodedata

import regex

from nmt_jax.text import scripts

HINT = regex.compile(r"\[= ([^\[\]]*)\]")
_WORD_CHARACTER = rf"[\w--[{scripts.UNSPACED}{scripts.LONG_VOWEL_MARK}]]"
_UNIT = regex.compile(rf"(?V1){_WORD_CHARACTER}+|[{scripts.UNSPACED}{scripts.LONG_VOWEL_MARK}]")
_MAX_WORD = 200  # Normalising a long run of marks takes quadratic time.
_MIN_COMPOUND_PART = 4


def hint(term: str) -> str:
    """Returns what follows a source term, with no space, to ask for `term`: the end of `dog[= Hund]`.

    Models are trained on this form, so it cannot change.
    """
    return f"[= {term}]"


def has_form(text: str, term: str) -> bool:
    """Returns whether `text` has the words of `term` in a row, in any case, each perhaps inflected or in a compound."""
    if term in text and len(term) >= _MIN_COMPOUND_PART:
        return True
    wanted, words = _UNIT.findall(term), _UNIT.findall(text)
    if not wanted or regex.search(r"[^\w\s'’\p{Pd}]", term):  # A name such as C++ has one form.
        return term.casefold() in text.casefold()
    if len(wanted) > 1 and any(is_form(word, "".join(wanted)) for word in words):
        return True
    starts = range(len(words) - len(wanted) + 1)
    return any(all(map(is_form, words[start : start + len(wanted)], wanted)) for start in starts)


def is_form(word: str, lemma: str) -> bool:
    """Returns whether `word` can be `lemma` with another ending, or a compound that has it.

    It knows no grammar. Accents are ignored in a word of some length, as `Bälle` is a form of `Ball`.
    """
    if word.casefold() == lemma.casefold():
        return True
    if len(lemma) < 3 or any(map(str.isdigit, lemma)) or max(len(word), len(lemma)) > _MAX_WORD:
        return False
    word, lemma = _fold(word), _fold(lemma)
    if len(lemma) >= _MIN_COMPOUND_PART and lemma in word:
        return True
    stem = sum(itertools.takewhile(bool, map(operator.eq, word, lemma)))
    if stem >= max(3, len(lemma) - 1 - len(lemma) // 5) and len(word) - stem <= 3 and 2 * stem > len(word):
        return True
    return len(lemma) > _MIN_COMPOUND_PART and lemma[: -1 - len(lemma) // 7] in word


def _fold(word: str) -> str:
    if word.isascii():
        return word.lower()
    return regex.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFD", word.casefold()))
