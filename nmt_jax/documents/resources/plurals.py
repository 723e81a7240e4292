"""The plural forms of a resource, translated as one ICU message so that they become the target language's own.

The pipeline shows the model a number of each of that language's categories, and the model inflects for it.
"""

import itertools
import re
from collections.abc import Collection, Iterable, Mapping

from nmt_jax.documents.slots import DoesNotFitError, Filling
from nmt_jax.documents.tags import TAG, Part, TaggedText
from nmt_jax.text import icu, languages, placeholders
from nmt_jax.text.plural_categories import CATEGORIES

# CLDR gives these a `many` for whole millions. It is written as `other` is, but tools expect to find it.
_MANY_FOR_MILLIONS = ("ca", "es", "fr", "it", "pt")
_WORD = re.compile(r"[^\W\d_]{3,}")
_NEXT_WORDS = re.compile(r"(?:\s[^\W\d_]+){1,2}")
_PLACEHOLDER_ARGUMENT = re.compile(r"\{value-(\d+)\}")


class PluralForms:
    """The source's forms of one resource.

    Attributes:
        text: The ICU message to translate.
    """

    def __init__(
        self, forms: Mapping[str, Iterable[Part]], count: re.Pattern[str], *, is_ordinal: bool = False
    ) -> None:
        """`forms` are by category, and include `other`. `count` matches a placeholder that may show the number."""
        numbers = itertools.count()
        self._forms = {category: TaggedText(parts, numbers=numbers) for category, parts in forms.items()}
        found = [span.text for form in self._forms.values() for span in placeholders.find(form.text)]
        counts = set(filter(count.fullmatch, found))
        self._count = counts.pop() if len(counts) == 1 else self._before_plural_noun(counts or set(found))
        # Braces are ICU's own syntax, so a placeholder that has them becomes an argument.
        self._values = list(dict.fromkeys(text for text in found if "{" in text and not TAG.fullmatch(text)))
        branches = tuple(icu.Branch(category, self._message(form.text)) for category, form in self._forms.items())
        kind = "selectordinal" if is_ordinal else "plural"
        self.text = icu.write([icu.Choice("count", kind, 0, branches, 0, f"{{count, {kind}, ", " ", " ", "}")])
        self._is_ordinal = is_ordinal

    @property
    def has_words(self) -> bool:
        return any(form.has_words for form in self._forms.values())

    def translated(self, translation: str, filling: Filling) -> dict[str, list[Part]]:
        """Returns the parts of each form that the target language has, in CLDR's order."""
        try:
            (choice,) = icu.parse(translation)
        except ValueError:
            raise DoesNotFitError from None
        if not isinstance(choice, icu.Choice):
            raise DoesNotFitError
        texts = {key: "".join(map(self._text, message)) for key, message in choice.branches}
        if not self._is_ordinal and languages.primary(filling.target_lang) in _MANY_FOR_MILLIONS:
            texts.setdefault("many", texts["other"])
        return {category: self._parts(texts[category], filling) for category in CATEGORIES if category in texts}

    def _before_plural_noun(self, candidates: Collection[str]) -> str:
        """Returns the one candidate that stands before a word that grows in the plural, as in `%s new files`, or ""."""
        plural = self._forms["other"].text
        singular_words = set(_WORD.findall(self._forms["one"].text.lower())) if "one" in self._forms else set()
        counts = []
        for span in placeholders.find(plural):
            following = _NEXT_WORDS.match(plural, span.end)
            words = set(following[0].lower().split()) - singular_words if following else set()
            grows = any(
                word.startswith(stem[:-1]) and len(word) > len(stem) for word in words for stem in singular_words
            )
            if grows and span.text in candidates and plural.count(span.text) == 1 and not span.text.startswith("<"):
                counts.append(span.text)
        return counts[0] if len(counts) == 1 and not TAG.fullmatch(counts[0]) else ""

    def _message(self, text: str) -> icu.Message:
        parts, done = list[icu.Part](), 0
        for span in placeholders.find(text):
            if span.text == self._count:
                argument = icu.Argument("#", 0, "count")
            elif span.text in self._values:
                argument = icu.Argument(f"{{value-{self._values.index(span.text)}}}", 0, "")
            elif span.text.startswith("{"):
                argument = icu.Argument(span.text, 0, "")
            else:
                continue
            parts += [icu.Text(text[done : span.start], 0), argument]
            done = span.end
        return *parts, icu.Text(text[done:], 0)

    def _text(self, part: icu.Part) -> str:
        if isinstance(part, icu.Choice):
            raise DoesNotFitError
        if isinstance(part, icu.Argument) and (match := _PLACEHOLDER_ARGUMENT.fullmatch(part.text)):
            return self._values[int(match[1])]
        return self._count if isinstance(part, icu.Argument) and part.text == "#" else part.text

    def _parts(self, text: str, filling: Filling) -> list[Part]:
        """Gives a translated form the codes of the source's form that has the same placeholders."""
        for category in sorted(self._forms, key=lambda category: category != "other"):
            if placeholders.are_kept(self._forms[category].text, text):
                return filling.parts(self._forms[category], text)
        raise DoesNotFitError
