"""Turns an ICU message into whole sentences for a model, and their translations into a message again.

Words around a `plural` or `select` agree with it in most languages, so they are moved into its branches:
`You have {n, plural, one {# file} other {# files}}.` becomes `{n, plural, one {You have # file.} other {…}}`, with the
target language's plural categories. The model reads `#` as a number of the branch's category, so that it inflects for
it. It may spell that number out, so each such sentence is also translated with a marker, which is sure to come back.
"""

import bisect
import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nmt_jax.inference.request import Alignment, Translation
from nmt_jax.records import Issue
from nmt_jax.text import icu, languages, line_markup, placeholders, plural_categories, profile, segmentation, word_lists
from nmt_jax.text.icu import Argument, Branch, Choice, Message, Text

_MAX_CHARACTERS = 20_000  # Of a message.
_MAX_CHOICES = 50  # Of a message.
_MAX_BRANCHES = 100  # That lifting may give one sentence.
_MAX_VARIANTS = 500  # Of a message.
_ENGLISH_ORDINALS = {"one": "st", "two": "nd", "few": "rd", "other": "th"}
_ORDINAL_ENDINGS = {"es": ".º", "gl": ".º", "pt": "º", "it": "º", "fr": "e", "nl": "e"}
_ORDINAL_ENDING = re.compile(r"(?:st|nd|rd|th|\.?[ºª]|er|re|e)(?!\w)")
_STAND_IN = re.compile(r"\{\d+\}|\d+(?:[.,]\d+)*")
_WORD_START = re.compile(r"(?<!\S)(?=\S)")
_IN_PIECES = Issue("split", "an ICU message cannot be made whole sentences, and is translated in pieces.")
_LOST_ARGUMENT = Issue("untranslated", "a branch of an ICU message is copied, since its translation lost an argument.")


class CannotTranslateError(Exception):
    """The message is invalid or too large. The text of the error says which."""


class _CannotLiftError(Exception):
    """A sentence would have too many branches, or a `#` where it cannot be written."""


class _Count(NamedTuple):
    """What a branch implies about the value of its plural."""

    numbers: Sequence[float]  # That `#` may show, with the most typical first.
    ordinal_ending: str | None = None  # For a `selectordinal`, what follows the number in the target language.


_Counts = Mapping[tuple[str, int], _Count]  # By the name and the offset of a plural.


class _Reading(NamedTuple):
    """A text for the model, in which a marker or a number stands for each argument."""

    text: str
    stand_ins: Mapping[str, list[Message]]  # What each marks, once for each time that it occurs.
    origins: Sequence[tuple[int, Text | Argument]]  # Each part of the message, with its offset in `text`.
    banned: str = ""  # A pattern of what would show that the source's ordinal ending was copied.

    def fill(self, translation: str) -> Message | None:
        """Returns a translation with the arguments back in it, or None if it does not have each as often."""
        parts: list[icu.Part] = []
        remaining, done = {key: list(values) for key, values in self.stand_ins.items()}, 0
        for match in _STAND_IN.finditer(translation):
            if (key := match[0].replace(",", ".")) in remaining or key[0] == "{":
                if not remaining.get(key):
                    return None
                parts += [Text(translation[done : match.start()], 0), *remaining[key].pop()]
                done = match.end()
        if any(remaining.values()) or (self.banned and re.search(self.banned, translation)):
            return None
        return *parts, Text(translation[done:], 0)


@dataclasses.dataclass(frozen=True)
class Assembled:
    """A translated message."""

    text: str
    used: list[int]  # The indices of the texts whose translations it has.
    issues: tuple[Issue, ...]
    # If it was asked for: the links, and the index in `used` and the word there, of each word that is translated.
    alignment: Alignment | None = None
    word_origins: Mapping[int, tuple[int, int]] = dataclasses.field(default_factory=dict)


class LiftedMessage:
    """An ICU message whose branches are whole sentences.

    Attributes:
        texts: What the model is to translate.
    """

    def __init__(self, text: str, source_lang: str, target_lang: str) -> None:
        """Raises CannotTranslateError if `text` is no valid message, or too large."""
        self._text, self._source_lang, self._target_lang = text, source_lang, target_lang
        # In `_template`, an argument with no text stands for the variant whose index is its `start`.
        self._variants: list[list[_Reading]] = []  # The readings of each, best first.
        self._issues: list[Issue] = []
        self._branches_left = 0
        self._template = self._plan(_parse(text), None, {})
        self.texts = list(dict.fromkeys(reading.text for readings in self._variants for reading in readings))

    def assemble(self, translations: Sequence[Translation], align: bool) -> Assembled:
        """Returns the message in the target language, given a translation of each of `texts`."""
        index_of = {text: index for index, text in enumerate(self.texts)}
        chosen, issues = list[tuple[_Reading, Translation]](), list(self._issues)
        for readings in self._variants:
            candidates = [(reading, translations[index_of[reading.text]]) for reading in readings]
            candidates.sort(key=lambda pair: not pair[1].is_from_memory)
            best = next((pair for pair in candidates if pair[0].fill(pair[1].text) is not None), None)
            if not best:
                issues.append(_LOST_ARGUMENT)
            chosen.append(best or (readings[-1], Translation(readings[-1].text, 0.0)))
        text = self._write([reading.fill(translation.text) for reading, translation in chosen])
        assembled = Assembled(text, [index_of[reading.text] for reading, _ in chosen], tuple(issues))
        return self._aligned(assembled, chosen) if align else assembled

    def with_digit(self, source: str, translation: Translation) -> Translation:
        """Writes a 1 as a digit again where the model has spelt it out, if only one word can be that."""
        if "1" not in _STAND_IN.findall(source) or "1" in _STAND_IN.findall(translation.text):
            return translation
        words = _find_one(translation.text, self._target_lang)
        if len(words) != 1 or _find_one(source, self._source_lang):
            return translation
        start, end = words[0].span()
        return dataclasses.replace(translation, text=f"{translation.text[:start]}1{translation.text[end:]}")

    def _plan(self, message: Message, parent: Choice | None, counts: _Counts) -> Message:
        """Lifts each sentence of a message, or else keeps its structure and has its pieces translated."""
        planned: list[icu.Part] = []
        for sentence in self._sentences(message):
            variant_count, self._branches_left = len(self._variants), _MAX_BRANCHES
            try:
                planned += self._lift(sentence, parent, counts)
            except _CannotLiftError:
                del self._variants[variant_count:]
                self._issues.append(_IN_PIECES)
                planned += self._in_pieces(sentence, parent, counts)
            if len(self._variants) > _MAX_VARIANTS:
                raise CannotTranslateError("it has too many branches")
        return tuple(planned)

    def _lift(self, sentence: Message, parent: Choice | None, counts: _Counts) -> Message:
        """Returns a sentence as one choice, in whose branches all the rest of it is."""
        choices = [part for part in sentence if isinstance(part, Choice)]
        if not choices:
            return self._variant(sentence, parent, counts)
        # A `#` works only in the innermost choice, so selects go outside.
        first = min(choices, key=lambda choice: choice.is_plural)
        alike = [choice for choice in choices if choice[:3] == first[:3]]
        keys = dict.fromkeys(branch.key for choice in alike for branch in choice.branches)

        def resolved(key: str) -> Message:
            parts = (
                self._pick(part, key) if isinstance(part, Choice) and part in alike else (part,) for part in sentence
            )
            return tuple(itertools.chain.from_iterable(parts))

        whole = first._replace(branches=tuple(Branch(key, resolved(key)) for key in keys))
        branches = []
        for (key, message), count in self._target_branches(whole):
            self._branches_left -= 1
            if self._branches_left < 0:
                raise _CannotLiftError
            inner = {**counts, (whole.name, whole.offset): count} if count else counts
            lifted = (self._lift(part, whole, inner) for part in self._sentences(message))
            branches.append(Branch(key, tuple(itertools.chain.from_iterable(lifted))))
        return (whole._replace(branches=tuple(branches)),)

    def _in_pieces(self, sentence: Message, parent: Choice | None, counts: _Counts) -> Iterator[icu.Part]:
        for is_choice, run in itertools.groupby(sentence, lambda part: isinstance(part, Choice)):
            parts = tuple(run)
            if not is_choice:
                yield from self._variant(parts, parent, counts)
            for choice in (part for part in parts if isinstance(part, Choice)):
                branches = []
                for (key, message), count in self._target_branches(choice):
                    inner = {**counts, (choice.name, choice.offset): count} if count else counts
                    branches.append(Branch(key, self._plan(message, choice, inner)))
                yield choice._replace(branches=tuple(branches))

    def _pick(self, choice: Choice, key: str) -> Message:
        """Returns the branch that a choice takes when another choice on the same value takes that of `key`."""
        rule, number = self._rule(self._source_lang, choice), _exact_number(choice, key)
        if rule and number is not None and all(branch.key != key for branch in choice.branches):
            key = rule.category(number)
        return choice.branch(key)

    def _target_branches(self, choice: Choice) -> Iterator[tuple[Branch, _Count | None]]:
        """Yields the branches that a choice has in the target language."""
        if not choice.is_plural:
            yield from ((branch, None) for branch in choice.branches)
            return
        source, target = self._rule(self._source_lang, choice), self._rule(self._target_lang, choice)
        branches = _with_categories(choice, source, target) if source and target else choice.branches
        rule = (source and target) or source
        taken = {_exact_number(choice, branch.key) for branch in branches}
        for branch in branches:
            exact = _exact_number(choice, branch.key)
            samples = [number for number in rule.samples(branch.key) if number not in taken] if rule else []
            numbers = samples if exact is None else [exact]
            yield branch, _Count(numbers, self._ordinal_ending(branch.key) if choice.kind == "selectordinal" else None)

    def _ordinal_ending(self, category: str) -> str:
        language = languages.primary(self._target_lang)
        if language == "en":
            return _ENGLISH_ORDINALS.get(category, "")
        return "." if segmentation.has_dotted_ordinals(language) else _ORDINAL_ENDINGS.get(language, "")

    @staticmethod
    def _rule(language: str, choice: Choice) -> plural_categories.Rule | None:
        return plural_categories.rule_of(language, ordinal=choice.kind == "selectordinal")

    def _sentences(self, message: Message) -> Iterator[Message]:
        """Splits a message into each sentence that has a choice, and the text between those."""
        if not any(isinstance(part, Choice) for part in message):
            yield message
            return
        proxies = list(map(_proxy, message))
        text = "".join(proxies)
        starts = [0, *itertools.accumulate(map(len, proxies))]
        choice_starts = [start for start, part in zip(starts, message, strict=False) if isinstance(part, Choice)]
        cuts, offset = {0, starts[-1]}, 0
        for before, cell, after in line_markup.cells(text):
            offset += len(before)
            for sentence in segmentation.split(cell, lambda _: True, self._source_lang).texts:
                if any(offset <= start < offset + len(sentence) for start in choice_starts):
                    cuts |= {offset + len(line_markup.leading_marks(sentence)), offset + len(sentence.rstrip())}
                offset += len(sentence)
            offset += len(after)
        has_spaces = languages.script(self._target_lang) not in ("Hans", "Hant", "Jpan")
        for start, end in itertools.pairwise(sorted(cuts)):
            if has_spaces and start and text[start - 1] in "。！？" and not text[start].isspace():
                yield (Text(" ", 0),)
            yield tuple(_slice(message, starts, start, end))

    def _variant(self, parts: Message, parent: Choice | None, counts: _Counts) -> Message:
        """Records text with no choice in it for the model. Returns what stands for it in the template."""
        flat = [part for part in parts if not isinstance(part, Choice)]
        if any(isinstance(part, Argument) and part.offset and icu.is_stray_count(part, parent) for part in flat):
            raise _CannotLiftError
        if not any(isinstance(part, Text) and part.text.strip() for part in flat):
            return parts
        readings = [_read(flat, counts, with_numbers=True), _read(flat, counts, with_numbers=False)]
        self._variants.append(readings[1:] if readings[0].text == readings[1].text else readings)
        return (Argument("", len(self._variants) - 1, ""),)

    def _write(self, variants: Sequence[Message | None]) -> str:
        def filled(message: Message) -> Iterator[icu.Part]:
            for part in message:
                if isinstance(part, Choice):
                    yield part._replace(
                        branches=tuple(Branch(key, tuple(filled(inner))) for key, inner in part.branches)
                    )
                elif isinstance(part, Argument) and not part.text:
                    yield from variants[part.start] or ()
                else:
                    yield part

        return icu.write(tuple(filled(self._template)))

    def _aligned(self, assembled: Assembled, chosen: Sequence[tuple[_Reading, Translation]]) -> Assembled:
        """Adds the alignment. The message is written again with a flag on each translated word, to find them."""
        flag = "\0"
        flagged = [reading.fill(_WORD_START.sub(flag, best.text.replace(flag, "?"))) for reading, best in chosen]
        words = self._write(flagged).split()
        target_words = (index for index, word in enumerate(words) for _ in range(word.count(flag)))
        source_starts = [match.start() for match in _WORD_START.finditer(self._text)]
        links, word_origins = set[tuple[int, int]](), dict[int, tuple[int, int]]()
        for variant, (reading, translation) in enumerate(chosen):
            targets = list(itertools.islice(target_words, len(translation.text.split())))
            sources = [bisect.bisect_right(source_starts, offset) - 1 for offset in _word_origins(reading)]
            links |= {(sources[source], targets[target]) for source, target in translation.alignment or ()}
            word_origins |= {target: (variant, word) for word, target in enumerate(targets)}
        return dataclasses.replace(assembled, alignment=tuple(sorted(links)), word_origins=word_origins)


def _parse(text: str) -> Message:
    if len(text) > _MAX_CHARACTERS:
        raise CannotTranslateError("it is too long")
    try:
        message = icu.parse(text)
    except icu.IcuSyntaxError as error:
        raise CannotTranslateError(str(error)) from None
    choice_count = sum(isinstance(part, Choice) for part in icu.walk(message))
    if not choice_count:
        raise CannotTranslateError("an apostrophe quotes its choice")
    if choice_count > _MAX_CHOICES:
        raise CannotTranslateError("it has too many choices")
    return message


def _with_categories(choice: Choice, source: plural_categories.Rule, target: plural_categories.Rule) -> list[Branch]:
    """Returns the branches of a plural, with the categories of the target language in place of the source's."""
    if source is target:
        return list(choice.branches)
    kept, by_category = list[Branch](), dict[str, Message]()
    for branch in choice.branches:
        numbers = source.numbers(branch.key)
        shows_count = any(_is_count(part, choice.name, choice.offset) for part in icu.walk(branch.message))
        if branch.key not in source.categories():  # It is exact, or one such as `zero` that a library adds to English.
            if len(target.numbers(branch.key)) <= 1:
                kept.append(branch)
        elif len(numbers) == 1 and not shows_count and numbers != target.numbers(branch.key):
            # "One file" is wrong for 21 in Russian, for 0 in French, and for all numbers in Chinese.
            if all(_exact_number(choice, key) != numbers[0] for key, _ in choice.branches):
                kept.append(Branch(f"={numbers[0] + choice.offset}", branch.message))
        else:
            by_category[branch.key] = branch.message
    taken = {_exact_number(choice, branch.key) for branch in kept}
    for category in target.categories():
        number = next((number for number in target.samples(category) if number not in taken), None)
        if category == "other" or (number is not None and all(branch.key != category for branch in kept)):
            source_category = "other" if number is None else source.category(number)
            kept.append(Branch(category, by_category.get(source_category, by_category["other"])))
    return kept


def _find_one(text: str, language: str) -> list[re.Match[str]]:
    """Returns the words of a text that can mean the number 1."""
    words = word_lists.words_for_one(language)
    return [match for match in re.finditer(r"\w+", text) if match[0].lower() in words]


def _exact_number(choice: Choice, key: str) -> float | None:
    """Returns what `#` shows in a branch such as `=2`."""
    return float(key[1:]) - choice.offset if key.startswith("=") and choice.is_plural else None


def _is_count(part: icu.Part, name: str, offset: int) -> bool:
    """Returns whether a part shows the value of a plural: `#`, or with no offset also `{name}` or `{name, number}`."""
    if not isinstance(part, Argument) or (part.name, part.offset) != (name, offset):
        return False
    return part.text == "#" or "".join(part.text.split()) in (f"{{{name}}}", f"{{{name},number}}")


def _read(parts: Sequence[Text | Argument], counts: _Counts, *, with_numbers: bool) -> _Reading:
    """Returns parts as a text for the model, with markers for their arguments, or numbers where those are counts."""
    text, stand_ins, origins, banned = "", dict[str, list[Message]](), [], ""
    numbers_in_text = {number for part in parts if isinstance(part, Text) for number in re.findall(r"\d+", part.text)}
    numbers: dict[tuple[str, int], str] = {}
    skipped = 0  # The length of the ordinal ending that the last marker stands for too.
    for part, following in zip(parts, [*parts[1:], None], strict=True):
        origins.append((len(text), part))
        if isinstance(part, Text) and not part.is_quoted:
            text, skipped = text + part.text[skipped:], 0
            continue
        stand_in, meaning = "", tuple[icu.Part, ...]((part,))
        if (
            isinstance(part, Argument)
            and (count := counts.get(key := (part.name, part.offset)))
            and _is_count(part, *key)
        ):
            is_ordinal = count.ordinal_ending is not None and isinstance(following, Text)
            ending = _ORDINAL_ENDING.match(following.text) if is_ordinal and following else None
            if with_numbers and not text[-1:].isdigit():
                taken = {*numbers_in_text, *numbers.values()}
                free = (shown for shown in map("{:g}".format, count.numbers) if shown not in taken and shown[0] != "-")
                stand_in = numbers.get(key) or numbers.setdefault(key, next(free, ""))
            if stand_in and ending and ending[0] != count.ordinal_ending:
                banned = re.escape(stand_in + ending[0])
            elif ending and not stand_in:
                meaning, skipped = (part, Text(count.ordinal_ending or "", 0)), ending.end()
        stand_in = stand_in or placeholders.marker(sum(key[0] == "{" for key in stand_ins))
        stand_ins.setdefault(stand_in, []).append(meaning)
        text += stand_in
    return _Reading(text, stand_ins, origins, banned)


def _word_origins(reading: _Reading) -> Iterator[int]:
    """Yields the offset in the message at which each word of a reading begins."""
    starts = [start for start, _ in reading.origins]
    for word in _WORD_START.finditer(reading.text):
        start, part = reading.origins[bisect.bisect_right(starts, word.start()) - 1]
        yield part.start + word.start() - start


def _proxy(part: icu.Part) -> str:
    """Returns what stands for a part when a message is split into sentences. A choice is a word, or a sentence."""
    if isinstance(part, Text):
        return placeholders.STAND_IN if part.is_quoted else part.text
    if isinstance(part, Argument):
        return "Xxx"
    texts = [text for branch in part.branches if (text := "".join(map(_proxy, branch.message)).strip())]
    word = "xxx" if any(text[0].islower() for text in texts) else "Xxx"
    return f"{word}." if texts and all(map(profile.end_mark, texts)) else word


def _slice(message: Message, starts: Sequence[int], start: int, end: int) -> Iterator[icu.Part]:
    """Yields the parts of a message between two offsets of their proxies, which begin at `starts`."""
    for part, (first, last) in zip(message, itertools.pairwise(starts), strict=True):
        if isinstance(part, Text) and not part.is_quoted:
            if first < end and start < last:
                skipped = max(start - first, 0)
                yield Text(part.text[skipped : end - first], part.start + skipped)
        elif start <= first < end:
            yield part
