"""Translates sentences with their placeholders and their terms."""

import dataclasses
from collections.abc import Mapping, Sequence

from nmt_jax import placeholders
from nmt_jax.config.schema import LONGEST_SOURCE
from nmt_jax.inference.backend import NO_OTHERS
from nmt_jax.inference.glossary import Glossary
from nmt_jax.inference.inputs import Line
from nmt_jax.inference.protecting import Marked, Protector, without_invented
from nmt_jax.inference.results import Found, Translation
from nmt_jax.inference.terming import Search, Terming
from nmt_jax.vocab import Vocabulary


@dataclasses.dataclass(frozen=True)
class Careful:
    search: Search
    vocab: Vocabulary
    glossary: Glossary | None
    takes_terms: bool  # Whether `search` does. If it does not, or fails, a term is handled as a placeholder is.
    knows_markers: bool

    def __call__(self, lines: Sequence[Line], as_is: bool, rewrites: bool) -> list[Found]:
        """A line that has other streams is searched as it is. So is a term, unless it `rewrites`."""
        free = {at: line.text for at, line in enumerate(lines) if not (line.others or as_is)}
        known = {at: done for at, text in free.items() if (done := self._without_model(text)) is not None}
        found = {at: Found([Translation(text, 0.0)], []) for at, text in known.items()}
        spans = {at: placeholders.find(text) for at, text in free.items() if at not in found}
        found |= self._protected({at: Marked(free[at], own) for at, own in spans.items() if own})
        plain = [at for at in range(len(lines)) if at not in found]
        for at, own in zip(plain, self._with_terms([lines[at] for at in plain], False), strict=True):
            text = own.translations[0].text
            found[at] = own.rewritten(cleaned) if at in free and (cleaned := without_invented(text)) != text else own
        if self.glossary and rewrites:
            lacking = {
                at: Marked(text, sorted([*placeholders.find(text), *self.glossary.find(text)]))
                for at, (_, text, others) in enumerate(lines)
                if not others and self.glossary.lacks(text, found[at].translations[0].text)
            }
            found |= self._protected(lacking)
        return [found[at] for at in range(len(lines))]

    def _without_model(self, text: str) -> str | None:
        """The translation of a text that has no words, or none but one term, as a button's label may."""
        terms = self.glossary.find(text)[:1] if self.glossary else []
        if placeholders.has_words(placeholders.replaced(text, terms, [""] * len(terms))):
            return None
        return placeholders.replaced(text, terms, [term.text for term in terms])

    def _protected(self, marked: Mapping[int, Marked]) -> dict[int, Found]:
        def search(texts: Sequence[str], aligns: bool) -> list[Found]:
            return self._with_terms([Line(0, text, {}) for text in texts], aligns)

        return dict(
            zip(marked, Protector(search, self._can_read, self.knows_markers)(list(marked.values())), strict=True)
        )

    def _can_read(self, text: str) -> bool:
        ids = self.vocab.encode([text])[0]
        return self.vocab.special.unknown not in ids and len(ids) <= LONGEST_SOURCE

    def _with_terms(self, lines: Sequence[Line], aligns: bool) -> list[Found]:
        if self.glossary and self.takes_terms:
            return Terming(self.glossary, self.vocab, self.search)(lines, aligns)
        return self.search(lines, aligns, NO_OTHERS)
