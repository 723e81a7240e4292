"""Rewrites the lines of a test set as people really write: in capitals, with typos, new names, emoji or markup.

Each perturbation also says how to recognise a translation that has coped. None of it uses the text stages, which it
judges, and neither training nor those stages may use the names and symbols here.
"""

import dataclasses
import html.entities
import random
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import regex

from nmt_jax.text import languages, scripts

_SPACED_LETTER = rf"[[\p{{L}}\p{{M}}]--[{scripts.UNSPACED}{scripts.LONG_VOWEL_MARK}]]"
# A word that stands between spaces or punctuation, and so is no part of an address, a contraction or a compound.
_WORD = regex.compile(rf"""(?V1)(?<![^\s"“„«(¿¡]){_SPACED_LETTER}+(?=[.,;:!?"”“»)]*(?:\s|$))""")
_UNSPACED_PAIR = regex.compile(rf"(?:(?=\p{{L}})[{scripts.UNSPACED}]\p{{M}}*){{2}}")
_NUMBER = regex.compile(r"(?<![^\s(])[1-9]\d*(?=[.,;!?)]?(?:\s|$))")
FINAL_STOP = regex.compile(r"(?<![.。])[.。।۔։።។။]\s*$")
_QUESTION_MARKS = regex.compile(r"¿|\s?[?？؟]\s*$")
_END = regex.compile(r"(?r)[\p{Sentence_Terminal}…\s]*")
_KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm", "йцукенгшщзх", "фывапролджэ", "ячсмитьбю")
# How a name and an amount join a sentence. Any other language takes them after a comma, and in brackets.
_PREPOSITIONS = {
    "de": ("mit", "für"),
    "en": ("with", "for"),
    "es": ("con", "por"),
    "fr": ("avec", "pour"),
    "it": ("con", "per"),
    "nl": ("met", "voor"),
    "pt": ("com", "por"),
}


@dataclasses.dataclass(frozen=True)
class Materials:
    """What the perturbations put into lines. Each field but the seed has its items between spaces."""

    seed: int = 2718
    names: str = (
        "Anselm Bartholomew Chidubem Dagfinn Eudora Fumiko Gwendolyn Hrothgar Ifeoma Jaroslava Kwabena Leocadia "
        "Marjolein Nkechi Oyelaran Perpetua Quirino Radoslaw Saoirse Thandiwe Ulrikke Venkatesh Wojtek Xiadani "
        "Yevgenia Zbigniew Abernathy Brzezinski Csordas Drummond Etxeberria Featherstone Haraldsen Lindqvist "
        "Mukherjee Nakagawa Papadakis Rautenbach Tuiasosopo Vasconcelos"
    )
    accented_names: str = "Bérénice Gonçalo Jürgen Loïc Maëlle Núria Océane Sébastien Thaís Väinö"
    companies: str = "Brightwell Corvane Halcyra Norvik Ostrander Quillon"
    abbreviations: str = "Inc. Ltd. Corp. Co."
    regions: str = "Nordic Pacifica Iberia Benelux"
    emoji: str = "🦊 🥳 🧭 🌵 🛶 🥨 🪁 ☔ ⚓ ✌️ 👋🏽 🧑‍🚀 🇳🇿"
    foreign_words: str = "Байкал самовар θάλασσα φιλοξενία 富士山 饺子 ありがとう 김치 שלום قهوة नमस्ते თბილისი"
    currency_signs: str = "£ ¥ ₹ ₩ ₦ ₱"
    bullets: str = "• ‣ ◦ - * ▪"
    headings: str = "## ### ####"
    entities: str = "&ndash; &middot; &rarr; &#8226;"
    addresses: str = "https://example.org/guide/start https://docs.example.net/a?b=7 https://example.com/faq#returns"
    code: str = "`fsync()` `rows[0]` `kubectl` `len(queue)` `--help`"
    options: str = "--no-verify --keep-going --jobs=12 --follow-symlinks"
    identifiers: str = "retry_budget page_size_hint is_stale parse_header_row"
    files: str = "ledger.csv notes_final.txt backup.tar.gz /var/log/relay.log src/widget.cpp"
    placeholders: str = "<%s> <%d>"


class Pair(NamedTuple):
    source: str
    references: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Case:
    """A perturbed line, and how to judge its translation."""

    text: str
    clean: str  # The line without the perturbation, whose translation is the baseline.
    references: Sequence[str] = ()  # Of `clean`. Without any, the case counts for no BLEU.
    is_kept: Callable[[str], object] = bool  # Whether a translation has what was put in, in a sensible place.
    undo: Callable[[str], str] = str  # Takes that out of a translation again.


class Perturber:
    """Perturbs pairs, each with draws from `random`. A method returns None for a pair that it cannot perturb."""

    def __init__(self, pairs: Sequence[Pair], source_lang: str, target_lang: str, materials: Materials) -> None:
        self.random, self._materials = random.Random(materials.seed), materials
        self._source_lang = languages.primary(source_lang)
        sides = " ".join(pair.source for pair in pairs), " ".join(pair.references[0] for pair in pairs)
        self._is_latin = all(languages.is_in_script_of(side, "en") for side in sides)
        # A few Latin names give a Chinese source neither case nor words.
        letters = "".join(filter(str.isalpha, sides[0]))
        self._has_case = has_case(letters)
        self._has_words = 2 * len(scripts.UNSPACED_CHARACTER.findall(letters)) < len(letters)
        characters = set("".join(sides))
        self._foreign_words = [word for word in materials.foreign_words.split() if characters.isdisjoint(word)]
        self._has_two_languages = not (source_lang and target_lang) or languages.differ(source_lang, target_lang)
        self._words = {word for pair in pairs for word in _WORD.findall(pair.source)}
        self._inner_words = {word for pair in pairs for word in _WORD.findall(pair.source)[1:]}
        self._used_words: set[str] = set()

    def start(self, name: str) -> None:
        """Seeds the draws for one kind of input, so that they do not depend on the kinds before it."""
        self.random.seed(f"{self._materials.seed} {name}")

    # Case and end marks.

    def unchanged(self, pair: Pair) -> Case:
        return Case(pair.source, *pair)

    def capitals(self, pair: Pair) -> Case | None:
        return _if_changed(self._upper(pair.source), pair) if self._has_case else None

    def title_case(self, pair: Pair) -> Case | None:
        initial = r"""(?<![^\s"“„«(¿¡])\p{Ll}"""
        text = regex.sub(initial, lambda letter: self._upper(letter[0]), pair.source)
        return _if_changed(text, pair) if self._has_case else None

    def no_stop(self, pair: Pair) -> Case | None:
        return _if_changed(without_stop(pair.source), pair, undo=without_stop)

    def lower_case_with_no_stop(self, pair: Pair) -> Case | None:
        text = without_stop(pair.source)
        lower = text.replace("İ", "i").replace("I", "ı").lower() if self._has_dotless_i else text.lower()
        return Case(lower, *pair, undo=without_stop) if self._has_case and lower != text != pair.source else None

    def no_question_mark(self, pair: Pair) -> Case | None:
        return _if_changed(_QUESTION_MARKS.sub("", pair.source), pair, undo=_without_question_marks)

    # Other ways to encode the same text.

    def other_unicode_form(self, pair: Pair) -> Case | None:
        composed = unicodedata.normalize("NFC", pair.source)
        return _if_changed(unicodedata.normalize("NFD", composed) if composed == pair.source else composed, pair)

    def entities_in_words(self, pair: Pair) -> Case | None:
        def escape(letter: regex.Match) -> str:
            name = html.entities.codepoint2name.get(ord(letter[0]))
            return f"&{name};" if name else letter[0]

        return _if_changed(regex.sub(r"(?<=\p{L})[À-ÖØ-öø-ÿ]|[À-ÖØ-öø-ÿ](?=\p{L})", escape, pair.source), pair)

    def with_accented_name(self, pair: Pair) -> Pair | None:
        """Returns the pair with a name that has accents, for a test set that has few."""
        case = self._swapped(pair, self._shared_name(pair), name := self._draw("accented_names"))
        case = case or self._with_name(pair, name)
        return Pair(case.text, ()) if case else None

    def soft_hyphen(self, pair: Pair) -> Case | None:
        if not (word := self._word(pair.source, 5)):
            return None
        middle = word.start() + len("".join(regex.findall(r"\X", word[0])[:2]))
        return Case(_splice(pair.source, middle, middle, "\xad"), *pair)

    def no_break_space(self, pair: Pair) -> Case | None:
        if not (spaces := list(regex.finditer(r"(?<=\w) (?=\w)", pair.source))):
            return None
        space = self.random.choice(spaces)
        return Case(_splice(pair.source, space.start(), space.end(), "\xa0"), *pair)

    def direction_marks(self, pair: Pair) -> Case | None:
        if not (word := self._word(pair.source, 1, any_script=True)):
            return None
        return Case("\u200e" + _splice(pair.source, word.end(), word.end(), "\u200f"), *pair)

    def other_quotes(self, pair: Pair) -> Case | None:
        """Makes straight quotes and apostrophes curly, or else curly ones straight."""
        curly = regex.sub(r'"([^"]*)"', r"“\1”", regex.sub(r"(?<=\p{L})'(?=\p{L})", "’", pair.source))
        return _if_changed(curly if curly != pair.source else _straighten(pair.source), pair, undo=_straighten)

    def typo(self, pair: Pair) -> Case | None:
        """Swaps two letters of one word, drops or doubles one, or hits the key beside it. The first stays right."""
        if not (word := self._word(pair.source, 4, may_be_name=False)):
            return None
        index = self.random.randrange(word.start() + 1, word.end() - 1)
        letter, following = pair.source[index], pair.source[index + 1]
        row = next((row for row in _KEYBOARD if letter in row), letter)
        neighbours = row[max(row.index(letter) - 1, 0) : row.index(letter) + 2].replace(letter, "")
        slips = [following, letter * 2 + following]
        if letter != following:
            slips.append(following + letter)
        if neighbours:
            slips.append(self.random.choice(neighbours) + following)
        return Case(_splice(pair.source, index, index + 2, self.random.choice(slips)), *pair)

    # Names and numbers. Each replaces one that the reference shares, or else joins the end of the sentence.

    def swap_name(self, pair: Pair) -> Case | None:
        return self._swapped(pair, self._shared_name(pair), self._draw("names"))

    def add_name(self, pair: Pair) -> Case | None:
        return self._with_name(pair, self._draw("names"))

    def swap_company(self, pair: Pair) -> Case | None:
        company, region = self._company()
        return _with_any_region(self._swapped(pair, self._shared_name(pair), f"{company} {region}"), company)

    def add_company(self, pair: Pair) -> Case | None:
        company, region = self._company()
        return _with_any_region(self._with_name(pair, f"{company} {region}"), company)

    def swap_number(self, pair: Pair) -> Case | None:
        amount = self._amount()
        case = self._swapped(pair, _shared_number(pair), amount)
        return case and dataclasses.replace(case, is_kept=lambda text: _has_amount(text, amount))

    def add_number(self, pair: Pair) -> Case:
        amount, prepositions = self._amount(), _PREPOSITIONS.get(self._source_lang)
        text = _before_end_mark(pair.source, f" {prepositions[1]} {amount}" if prepositions else f" ({amount})")
        return Case(text, pair.source, is_kept=lambda text: _has_amount(text, amount))

    def add_price(self, pair: Pair) -> Case:
        sign, amount = self._draw("currency_signs"), self.random.randrange(13, 1000)
        price = regex.compile(rf"[{sign}]\s?{amount}(?!\d)|(?<!\d){amount}\s?[{sign}]")
        added = regex.compile(rf"[(（]?(?:{price.pattern}|[{sign}]|{amount})[)）]?")
        text = _before_end_mark(pair.source, f" ({sign}{amount})")
        return Case(text, *pair, is_kept=price.search, undo=lambda text: added.sub(" ", text))

    # Symbols and markup.

    def emoji(self, pair: Pair) -> Case | None:
        return self.random.choice([self._insert, _append])(pair, self._draw("emoji"))

    def address(self, pair: Pair) -> Case:
        return _append(pair, self._draw("addresses"))

    def foreign_word(self, pair: Pair) -> Case | None:
        """Puts in a word whose letters the test set lacks: in place of a name, or else as a gloss in brackets."""
        if not self._foreign_words:
            return None
        word = self.random.choice(self._foreign_words)
        if swapped := self._swapped(pair, self._shared_name(pair), word):
            return swapped
        gloss, case = regex.compile(rf"[(（]?{word}[)）]?"), self._insert(pair, f"({word})")
        return case and Case(case.text, *pair, _stands_apart(word), lambda text: gloss.sub(" ", text))

    def between_words(self, pair: Pair, material: str) -> Case | None:
        return self._insert(pair, self._draw(material))

    def at_start(self, pair: Pair, material: str) -> Case:
        mark = self._draw(material) + " "
        return Case(mark + pair.source, *pair, lambda text: text.startswith(mark), lambda text: text.removeprefix(mark))

    def bold(self, pair: Pair) -> Case | None:
        return self._wrap_word(pair, "**", "**")

    def link(self, pair: Pair) -> Case | None:
        return self._wrap_word(pair, "[", f"]({self._draw('addresses')})")

    def accelerator(self, pair: Pair) -> Case | None:
        """Writes `_Open` or `d&oor`. The translation must have the mark once, before a letter."""
        mark, word = self.random.choice("&_"), self._word(pair.source, 3)
        if not word or mark in pair.source or not pair.source[0].isalpha():
            return None
        index = word.start() + self.random.randrange(2) if mark == "&" else 0
        on_letter = regex.compile(rf"[^{mark}]*{mark}\p{{L}}[^{mark}]*")
        added = regex.compile(rf"\({mark}\w\)|{mark}")  # Chinese and Japanese add the letter in brackets.
        text = _splice(pair.source, index, index, mark)
        return Case(text, *pair, on_letter.fullmatch, lambda text: added.sub("", text))

    # Prose within syntax. `undo` returns the prose of a translation, a line for each branch, or "" if the syntax broke.

    def angle_brackets(self, pair: Pair) -> Case | None:
        text = without_stop(pair.source)
        return self._enclosed(text, f"<{text}>", r"<(?<prose>[^<>]+)>") if " " in text else None

    def braces(self, pair: Pair) -> Case | None:
        text = without_stop(pair.source)
        return self._enclosed(text, f"{{note: {text}}}", r"\{(?:[^{}:：]*[:：])?(?<prose>[^{}]+)\}")

    def icu_choice(self, pair: Pair) -> Case | None:
        head, first = self.random.choice([("count, plural,", "one"), ("gender, select,", "female")])
        text = f"{{{head} {first} {{{pair.source}}} other {{{pair.source}}}}}"
        return self._enclosed(pair.source, text, rf"\{{{head}(?:\s*[=\w]+\s*\{{(?<prose>[^{{}}]+)\}})+\s*\}}")

    # Other input than a sentence of the source language.

    def single_word(self, pair: Pair) -> Case | None:
        words = [word for word in _WORD.findall(pair.source)[1:] if len(word) >= 3 and word not in self._used_words]
        if not (words and self._has_words):
            return None
        self._used_words.add(word := self.random.choice(words))
        return Case(word, word)

    def target_language(self, pair: Pair) -> Case | None:
        reference = pair.references[0]
        return Case(reference, reference) if self._has_two_languages and reference != pair.source else None

    @property
    def _has_dotless_i(self) -> bool:
        return self._source_lang in ("tr", "az")

    def _upper(self, text: str) -> str:
        return (text.replace("i", "İ") if self._has_dotless_i else text).upper()

    def _draw(self, material: str) -> str:
        return self.random.choice(getattr(self._materials, material).split(" "))

    def _company(self) -> tuple[str, str]:
        return f"{self._draw('companies')} {self._draw('abbreviations')}", self._draw("regions")

    def _amount(self) -> str:
        """Returns a whole number of two to six digits, or one with two decimals."""
        if self.random.random() < 0.25:
            return f"{self.random.randrange(1, 1000)}.{self.random.randrange(10)}{self.random.randrange(1, 10)}"
        return str(self.random.randrange(21, 10 ** self.random.randrange(2, 7)))

    def _word(
        self, text: str, min_length: int, *, any_script: bool = False, may_be_name: bool = True
    ) -> regex.Match | None:
        """Returns a random word. With `any_script`, two characters of a script with no spaces will do."""
        names = set() if may_be_name else set(self._names_of(text))
        words = [word for word in _WORD.finditer(text) if len(word[0]) >= min_length and word[0] not in names]
        if not self._has_words:
            words = list(_UNSPACED_PAIR.finditer(text)) if any_script else []
        return self.random.choice(words) if words else None

    def _names_of(self, text: str) -> list[str]:
        """Returns the words that the test set writes with a capital within a line, and never without."""
        capitalised = filter(str.istitle, _WORD.findall(text))
        return [word for word in capitalised if word in self._inner_words and word.lower() not in self._words]

    def _shared_name(self, pair: Pair) -> str:
        if not self._is_latin:
            return ""
        in_reference = _WORD.findall(pair.references[0])
        names = [name for name in self._names_of(pair.source) if len(name) > 2 and name in in_reference]
        return next((name for name in names if pair.source.count(name) == 1), "")

    def _swapped(self, pair: Pair, old: str, new: str) -> Case | None:
        if not old:
            return None
        return Case(pair.source.replace(old, new), *pair, lambda text: new in text, lambda text: text.replace(new, old))

    def _with_name(self, pair: Pair, name: str) -> Case | None:
        if not self._is_latin:  # Between scripts, a name is transliterated.
            return None
        prepositions = _PREPOSITIONS.get(self._source_lang)
        text = _before_end_mark(pair.source, f" {prepositions[0]} {name}" if prepositions else f", {name}")
        return Case(text, pair.source, is_kept=lambda text: name in text)

    def _insert(self, pair: Pair, item: str) -> Case | None:
        """Puts `item` after a word. The translation must have it once, and not within a word."""
        if item in pair.source or not (word := self._word(pair.source, 3, any_script=True)):
            return None
        padded = f" {item} " if pair.source[word.end() : word.end() + 1].isalpha() else f" {item}"
        text = _splice(pair.source, word.end(), word.end(), padded)
        return Case(text, *pair, _stands_apart(item), _remover(item))

    def _wrap_word(self, pair: Pair, opening: str, closing: str) -> Case | None:
        """The translation must have both marks once, around text, with no space within them, as Markdown needs."""
        if opening[0] in pair.source or not (word := self._word(pair.source, 4, any_script=True)):
            return None
        other = rf"[^{regex.escape(opening[0])}]*"
        marks = regex.escape(opening), regex.escape(closing)
        wrapped = regex.compile(rf"{other}{marks[0]}(?=\S){other}\w{other}(?<=\S){marks[1]}{other}")
        text = _splice(pair.source, word.start(), word.end(), opening + word[0] + closing)
        return Case(text, *pair, wrapped.fullmatch, lambda text: text.replace(closing, "").replace(opening, ""))

    def _enclosed(self, prose: str, text: str, syntax: str) -> Case | None:
        if regex.search(r"[<>{}#|=]", prose):
            return None

        def branches(translation: str) -> str:
            match = regex.fullmatch(syntax, translation.strip())
            return "\n".join(match.captures("prose")) if match else ""

        return Case(text, prose, undo=branches)


def has_case(text: str) -> bool:
    """Returns whether most letters of `text` are of a script that has capitals."""
    return 2 * len(regex.findall(r"\p{LC}", text)) > sum(map(str.isalpha, text))


def without_stop(text: str) -> str:
    return FINAL_STOP.sub("", text)


def _without_question_marks(text: str) -> str:
    return without_stop(_QUESTION_MARKS.sub("", text))


def _straighten(text: str) -> str:
    return regex.sub("[“”„]", '"', regex.sub("[‘’]", "'", text))


def _if_changed(text: str, pair: Pair, undo: Callable[[str], str] = str) -> Case | None:
    return Case(text, *pair, undo=undo) if text != pair.source and text.strip() else None


def _splice(text: str, start: int, end: int, new: str) -> str:
    return text[:start] + new + text[end:]


def _before_end_mark(text: str, addition: str) -> str:
    end = _END.match(text).start()
    return _splice(text, end, end, addition)


def _append(pair: Pair, item: str) -> Case:
    """Puts `item` after the sentence, where the translation must have it too."""
    return Case(
        f"{pair.source} {item}", *pair, lambda text: 0 < text.find(item) == len(text) - len(item), _remover(item)
    )


def _stands_apart(item: str) -> Callable[[str], object]:
    apart = regex.compile(rf"(?V1)(?<!{_SPACED_LETTER}){regex.escape(item)}(?!{_SPACED_LETTER})")
    return lambda text: text.count(item) == 1 and apart.search(text)


def _remover(item: str) -> Callable[[str], str]:
    return lambda text: text.replace(item, " ")


def _with_any_region(case: Case | None, company: str) -> Case | None:
    """Lets `Acme Inc. Europe` become `Acme Inc. Europa`, as long as the name stays in one piece."""
    return case and dataclasses.replace(case, is_kept=regex.compile(rf"{regex.escape(company)} \p{{Lu}}").search)


def _shared_number(pair: Pair) -> str:
    in_reference = regex.findall(r"\d+", pair.references[0])
    numbers = [number for number in _NUMBER.findall(pair.source) if number in in_reference]
    return next((number for number in numbers if pair.source.count(number) == 1), "")


def _has_amount(text: str, amount: str) -> bool:
    """Returns whether `text` has the amount, with any digits, any decimal mark and any grouping of thousands."""
    text = "".join(str(unicodedata.decimal(character, character)) for character in text)
    whole, _, decimals = amount.partition(".")
    pattern = r"[\s.,'’٬]?".join(f"{int(whole):,}".split(",")) + (rf"[.,٫]{decimals}" if decimals else "")
    return bool(regex.search(rf"(?<!\d[.,]?){pattern}(?![.,]?\d)", text))
