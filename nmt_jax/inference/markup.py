"""Translates sentences with their placeholders and their terms."""

import dataclasses
from collections.abc import Mapping, Sequence

from nmt_jax.config.schema import MAX_SOURCE_TOKENS
from nmt_jax.inference.backends.base import NO_OTHERS
from nmt_jax.inference.glossary import Glossary
from nmt_jax.inference.inputs import Line
from nmt_jax.inference.protecting import Marked, Protector, without_invented
from nmt_jax.inference.results import Found, Translation
from nmt_jax.inference.terminology import Search, Terming
from nmt_jax.text import placeholders
from nmt_jax.vocab import Vocabulary


@dataclasses.dataclass(frozen=True)
class Careful:
    search: Search
    vocab: Vocabulary
    glossary: Glossary | None
    takes_terms: bool  # Whether `search` does. If it does not, or fails, a term is handled as a placeholder is.
    knows_markers: bool

    def __call__(self, lines: Sequence[Line], as_is: bool, rewrites: bool) -> list[Found]:
        """Translates each sentence. One that has further streams goes to the model as it is.

        With `rewrites`, a term that the search did not produce is put in as a placeholder would be.
        """
        editable = {index: line.text for index, line in enumerate(lines) if not (line.others or as_is)}
        results, marked = dict[int, Found](), {}
        for index, text in editable.items():
            if (translation := self._without_model(text)) is not None:
                results[index] = Found([Translation(translation, 0.0)], [])
            elif spans := placeholders.find(text):
                marked[index] = Marked(text, spans)
        results |= self._protected(lines, marked)

        plain = [index for index in range(len(lines)) if index not in results]
        for index, outcome in zip(plain, self._with_terms([lines[index] for index in plain], False), strict=True):
            translation = outcome.translations[0].text
            cleaned = without_invented(translation) if index in editable else translation
            results[index] = outcome if cleaned == translation else outcome.rewritten(cleaned)

        if self.glossary and rewrites:
            lacking_terms = {
                index: Marked(line.text, sorted([*placeholders.find(line.text), *self.glossary.find(line.text)]))
                for index, line in enumerate(lines)
                if not line.others and self.glossary.lacks(line.text, results[index].translations[0].text)
            }
            results |= self._protected(lines, lacking_terms)
        return [results[index] for index in range(len(lines))]

    def _without_model(self, text: str) -> str | None:
        """The translation of a text that has no words, or none but one term, as a button's label may."""
        terms = self.glossary.find(text)[:1] if self.glossary else []
        if placeholders.has_words(placeholders.replace_spans(text, terms, [""] * len(terms))):
            return None
        return placeholders.replace_spans(text, terms, [term.text for term in terms])

    def _protected(self, lines: Sequence[Line], marked: Mapping[int, Marked]) -> dict[int, Found]:
        """Translates the `marked` texts, each of which stands for the sentence at its index in `lines`."""

        def search(texts: Mapping[int, str], aligns: bool) -> list[Found]:
            return self._with_terms([lines[index]._replace(text=text) for index, text in texts.items()], aligns)

        return Protector(search, self._can_read, self.knows_markers)(marked)

    def _can_read(self, text: str) -> bool:
        ids = self.vocab.encode([text])[0]
        return self.vocab.special.unknown not in ids and len(ids) <= MAX_SOURCE_TOKENS

    def _with_terms(self, lines: Sequence[Line], aligns: bool) -> list[Found]:
        if self.glossary and self.takes_terms:
            return Terming(self.glossary, self.vocab, self.search)(lines, aligns)
        return self.search(lines, aligns, NO_OTHERS)
