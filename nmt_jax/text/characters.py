"""Character normalisation: rewrites what a model has not seen as the equivalent that its training text has."""

import collections
import functools
import html
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Literal

import regex

from nmt_jax.text import placeholders, scripts, verbatim
from nmt_jax.text.profile import SideProfile

_LEARNT = 100  # A character that occurs this often is left alone, however much commoner its equivalents are.
_APOSTROPHES = "'’‘ʼ´"  # Any of them may be a letter.
# Characters that can stand for each other. A model may know any one of them, and the first wins a tie.
_FAMILIES = (_APOSTROPHES, '"“”„‟«»', "-‐‑‒–—―−")
_ONE_WAY = "´„‟«»"  # These are replaced, but replace nothing.
_SPACES = "\t\xa0\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000"
_ZERO_WIDTH_SPACE = "\u200b"
# The soft hyphen, the word joiner, the byte order mark, and the marks of writing direction.
_INVISIBLE = "\xad\u2060\ufeff\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
# The ellipsis, Latin ligatures, full-width ASCII, and the presentation forms of Arabic letters.
_COMPATIBILITY_FORMS = (range(0x2026, 0x2027), range(0xFB00, 0xFB07), range(0xFF01, 0xFF5F), range(0xFE80, 0xFEFD))
_KANA_VOICING_MARKS = "\u3099\u309a"

_ALPHABETIC = r"\p{Latin}\p{Cyrillic}\p{Greek}"
# In these alphabets a joiner only affects ligatures. In Persian, Sinhala or an emoji, it is part of the spelling.
_IDLE_JOINER = regex.compile(rf"(?<=[{_ALPHABETIC}][ .,]?)[\u200c\u200d]++(?=[{_ALPHABETIC}\s\p{{P}}]|$)")
_IDLE_ZERO_WIDTH_SPACE = regex.compile(rf"(?<![{scripts.SOUTHEAST_ASIAN}])\u200b(?![{scripts.SOUTHEAST_ASIAN}])")
_DASH_BETWEEN_WORDS = regex.compile(r"(?<=\p{L})(?:[—―]| [—―–] )(?=\p{L})")
_PILE_OF_MARKS = regex.compile(r"\p{M}{31}")  # No language has one, and normalising it takes quadratic time.
_SPACE_RUN = re.compile(" {2,}")
_ENTITY = r"&#?\w{2,8};"
_ENTITY_RUN = re.compile(f"(?:{_ENTITY})+")
_ESCAPED_QUOTE = re.compile(r"""&apos;|&quot;|(?<!\\)\\['"]""")
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_WORD_INTERNAL = regex.compile(r"[\p{L}\p{M}\xad\u200c\u200d'’]+")
_UNSPACED = regex.compile(rf"[{scripts.UNSPACED}]")


class CharacterNormaliser:
    """Normalises the characters of a text towards those that a model was trained on.

    `characters` counts those of the training text. `words` are its words or subwords, which show its Unicode normal
    form. They are None if nothing is known of how it was spelt, and then letters and apostrophes are left alone.
    """

    def __init__(self, characters: Mapping[str, int], words: Mapping[str, int] | None) -> None:
        self._characters = characters
        self._words = words

    @classmethod
    def from_profile(cls, side: SideProfile) -> "CharacterNormaliser":
        return cls(side.characters, {**side.first_words, **side.words})

    @classmethod
    def from_subwords(cls, subwords: Iterable[str], *, shows_spelling: bool) -> "CharacterNormaliser":
        """Takes a vocabulary as the evidence. It `shows_spelling` if it was learnt from raw text."""
        counts = dict.fromkeys(subwords, 1)
        characters = collections.Counter("".join(counts))
        # A character that is also part of longer subwords was common.
        estimates = {character: _LEARNT if count > 1 else 1 for character, count in characters.items()}
        return cls(
            estimates if shows_spelling else dict.fromkeys(characters, _LEARNT), counts if shows_spelling else None
        )

    def normalise(self, text: str) -> str:
        """Returns the normalised text, which must have no placeholders but `placeholders.STAND_IN`."""
        if text.isascii() and text.isprintable() and not self._replaces_ascii:
            return _SPACE_RUN.sub(" ", text) if "  " in text else text
        if self._replacements.get(ord("—")) == "-":  # The model knows hyphens only within words, and no such pause.
            text = _DASH_BETWEEN_WORDS.sub(", ", text)
        text = text.translate(self._replacements)
        if _ZERO_WIDTH_SPACE in text and not self._is_common(_ZERO_WIDTH_SPACE):
            text = _IDLE_ZERO_WIDTH_SPACE.sub("", text)
        if any(joiner in text and not self._is_common(joiner) for joiner in "\u200c\u200d"):
            text = _IDLE_JOINER.sub("", text)
        if not text.isascii() and self._normal_form and not _PILE_OF_MARKS.search(text):
            text = unicodedata.normalize(self._normal_form, text)
        return _SPACE_RUN.sub(" ", text).strip(" ")

    def unescape_quotes(self, text: str) -> tuple[str, dict[str, str]]:
        """Returns `text` with plain quotes for escaped ones, and how it had written each. Verbatim spans stay."""
        if not _ESCAPED_QUOTE.search(text):
            return text, {}
        collapsed, spans = verbatim.collapse(text)
        escapes = {}

        def unescape(match: re.Match[str]) -> str:
            if match[0][0] == "&" and self._reads_escaped_apostrophes:
                return match[0]
            escapes[quote := html.unescape(match[0])[-1]] = match[0]
            return quote

        return placeholders.expand([_ESCAPED_QUOTE.sub(unescape, collapsed)], spans)[0], escapes

    def unescape_words(self, text: str) -> str:
        """Decodes the entities that spell part of a word, as in `caf&eacute;`. Those between words are kept."""
        if "&" not in text or ";" not in text:
            return text
        others = [span for span in verbatim.find(text) if not re.fullmatch(_ENTITY, span.text)]
        blanks = [placeholders.STAND_IN * (span.end - span.start) for span in others]
        blanked, decoded_spans = placeholders.replace_spans(text, others, blanks), []
        for run in _ENTITY_RUN.finditer(blanked):
            decoded = html.unescape(run[0])
            neighbours = blanked[run.start() - 1 : run.start()], blanked[run.end() : run.end() + 1]
            letters_around = sum(map(str.isalpha, neighbours))
            is_letter = _LETTERS.fullmatch(decoded) and (letters_around or len(decoded) > 1)
            is_internal = letters_around == 2 and _WORD_INTERNAL.fullmatch(decoded)
            if (is_letter or is_internal) and not ("&apos;" in run[0] and self._reads_escaped_apostrophes):
                decoded_spans.append(placeholders.Span(*run.span(), decoded))
        return placeholders.replace_spans(text, decoded_spans, [span.text for span in decoded_spans])

    @functools.cached_property
    def _reads_escaped_apostrophes(self) -> bool:
        """Whether the training text was escaped as Moses does it."""
        return self._count("&") > 0 and any(word in (self._words or ()) for word in ("apos", "&apos;"))

    @functools.cached_property
    def _replaces_ascii(self) -> bool:
        return any(self._best_of_family(family[0], family) != family[0] for family in _FAMILIES)

    @functools.cached_property
    def _replacements(self) -> dict[int, str]:
        """The table for `str.translate`."""
        table = {space: " " for space in _SPACES if not self._is_common(space)}
        table |= {mark: "" for mark in _INVISIBLE if not self._is_common(mark)}
        if self._words is not None and not self._count(_ZERO_WIDTH_SPACE):
            table[_ZERO_WIDTH_SPACE] = ""
        for family in _FAMILIES:
            table |= {character: self._best_of_family(character, family) for character in family}
        for character in (chr(code) for codes in _COMPATIBILITY_FORMS for code in codes):
            plain = unicodedata.normalize("NFKC", character)
            is_punctuation = not plain.isalnum()
            if self._prefers(plain[0], character) or not (self._count(character) or is_punctuation):
                table[character] = table.get(plain, plain)
        return {ord(character): new for character, new in table.items() if new != character}

    def _best_of_family(self, character: str, family: str) -> str:
        """Returns the commonest equivalent of a character that the model hardly knows, or else the character."""
        if family is _APOSTROPHES and self._words is None:
            return character
        if character == "-" or (character == '"' and self._count("“")):  # Neither has just one equivalent.
            return character
        best = max((member for member in family if member not in _ONE_WAY), key=self._count)
        if self._prefers(best, character):
            return best
        # A model that knows none of them at least reads them all alike.
        return family[0] if not any(map(self._count, family)) and not character.isalpha() else character

    def _prefers(self, equivalent: str, character: str) -> bool:
        return self._count(character) < min(_LEARNT, self._count(equivalent) / 10)

    def _is_common(self, character: str) -> bool:
        """Returns whether a space or an invisible character is a regular part of the training text, and not noise."""
        return self._words is not None and self._count(character) >= max(1, self._total_characters / 2000)

    def _count(self, character: str) -> int:
        return self._characters.get(character, 0)

    @functools.cached_property
    def _total_characters(self) -> int:
        return sum(self._characters.values())

    @functools.cached_property
    def _normal_form(self) -> Literal["NFC", "NFD"] | None:
        """The form of nearly all the training text, or None if that is unknown, mixed, or neither."""
        if self._words is None:
            return None
        units = {word: count for word, count in self._words.items() if not word.isascii()}
        units |= {character: count for character, count in self._characters.items() if _UNSPACED.match(character)}
        not_nfc = sum(count for unit, count in units.items() if not unicodedata.is_normalized("NFC", unit))
        not_nfc += sum(map(self._count, _KANA_VOICING_MARKS))
        not_nfd = sum(count for unit, count in units.items() if not unicodedata.is_normalized("NFD", unit))
        if 20 * not_nfc <= not_nfd:
            return "NFC"
        return "NFD" if 20 * not_nfd <= not_nfc else None
