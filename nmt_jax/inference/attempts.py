"""Which attempt at a sentence comes first, and which follows one that failed. Each goes through the same stages.

A sentence's placeholders are protected by one method after another until a translation has them all. A translation
that lacks a term is searched again under constraints, and failing that, the term is protected as a placeholder is.
"""

import dataclasses
from collections.abc import Sequence

from nmt_jax.inference import terminology
from nmt_jax.inference.backends.base import EncodedTerm, Feature
from nmt_jax.inference.load import LoadedModel
from nmt_jax.inference.request import Request, Translation
from nmt_jax.inference.stages.protect import Method, Protected
from nmt_jax.text import placeholders
from nmt_jax.text.placeholders import Span


@dataclasses.dataclass(frozen=True, slots=True)
class Attempt:
    """A request for one sentence, and the way in which to try it."""

    sentence: Request
    methods: tuple[Method, ...]  # Of protection: the one to use, and then its fallbacks.
    spans: Sequence[Span] = ()  # What to protect.
    protects_terms: bool = False  # Whether `spans` has the terms as well as the placeholders.
    constraints: Sequence[EncodedTerm] = ()
    unconstrained: Sequence[Translation] = ()  # With `constraints`, the drafts that the search gave without them.


@dataclasses.dataclass(frozen=True)
class RetryPolicy:
    """Chooses the attempts of one call of the pipeline."""

    model: LoadedModel
    protects: bool  # Whether placeholders are protected.
    n_best: int

    def first(self, sentence: Request) -> Attempt:
        if not (self.protects and sentence.is_plain):
            return Attempt(sentence, (Method.AS_IS,))
        # A text may have no words, or none but one term, as a button's label does.
        term = terminology.find_terms(sentence)[:1]
        if not placeholders.has_words(placeholders.replace_spans(sentence.text, term, [""]) if term else sentence.text):
            return Attempt(sentence, (Method.NO_MODEL,), term)
        if spans := placeholders.find(sentence.text):
            return Attempt(sentence, self._methods, spans)
        return Attempt(sentence, (Method.NO_SPANS,))

    def needs_constraints(self, attempt: Attempt, protected: Protected, drafts: Sequence[Translation]) -> bool:
        """Returns whether a draft lacks a term that a constrained search has yet to try for."""
        if attempt.constraints or not protected.request.terms or Feature.TERMS not in self.model.backend.features:
            return False
        return any(terminology.lacks_term(protected.request, draft.text) for draft in drafts)

    def retry(
        self, attempt: Attempt, protected: Protected, drafts: Sequence[Translation], restored: Sequence[Translation]
    ) -> Attempt | None:
        """Returns the next attempt, or None if `restored` is the sentence's result.

        `drafts` are what the model wrote for the `protected` text, and `restored` has them with their spans put back.
        """
        sentence = attempt.sentence
        if self.needs_constraints(attempt, protected, drafts):
            constraints = terminology.encode_terms(protected.request, drafts[0], self.model.vocab)
            if constraints:
                return dataclasses.replace(attempt, constraints=constraints, unconstrained=drafts)
        if not restored:
            fallbacks = attempt.methods[attempt.methods.index(protected.method) + 1 :]
            return Attempt(sentence, fallbacks, attempt.spans, attempt.protects_terms)
        may_protect_terms = self.n_best == 1 and sentence.is_plain and not attempt.protects_terms
        if may_protect_terms and terminology.lacks_term(sentence, restored[0].text):
            spans = sorted([*placeholders.find(sentence.text), *terminology.find_terms(sentence)])
            return Attempt(sentence, self._methods, spans, protects_terms=True)
        return None

    @property
    def _methods(self) -> tuple[Method, ...]:
        """The methods of protection in order. The way in which the model was trained comes first."""
        if self.model.config.data.placeholders:
            return Method.MARKERS, Method.INLINE, Method.REMOVED
        return Method.INLINE, Method.MARKERS, Method.REMOVED
