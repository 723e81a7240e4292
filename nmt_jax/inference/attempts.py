"""The retry policy: how a sentence is translated again when its translation loses a placeholder or a term.

Each try is an `Attempt`, which goes through the stages from protect to restore. If a placeholder is lost, the next
attempt uses the next protection method. If a term is missing, the next attempt uses constrained search. If that fails
too, or the backend lacks it, the term is protected as a placeholder is.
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
    """One try at translating a sentence, with its protection and its search constraints."""

    sentence: Request
    methods: tuple[Method, ...]  # The protection method to use, followed by its fallbacks.
    spans: Sequence[Span] = ()  # The ranges of the sentence to protect.
    protects_terms: bool = False  # Whether `spans` has the terms as well as the placeholders.
    constraints: Sequence[EncodedTerm] = ()
    unconstrained: Sequence[Translation] = ()  # For a constrained search, the drafts of the attempt before it.


@dataclasses.dataclass(frozen=True)
class RetryPolicy:
    """Chooses each sentence's first attempt, and decides whether a finished attempt needs another."""

    model: LoadedModel
    protects: bool  # Whether placeholders are protected.
    n_best: int

    def first(self, sentence: Request) -> Attempt:
        """Returns the first attempt for a sentence."""
        if not (self.protects and sentence.is_plain):
            return Attempt(sentence, (Method.AS_IS,))
        # The model is skipped for a text with no words, and for one that is a single term, such as a button's label.
        term_spans = terminology.find_terms(sentence)[:1]
        other_text = placeholders.replace_spans(sentence.text, term_spans, [""]) if term_spans else sentence.text
        if not placeholders.has_words(other_text):
            return Attempt(sentence, (Method.NO_MODEL,), term_spans)
        if spans := placeholders.find(sentence.text):
            return Attempt(sentence, self._methods, spans)
        return Attempt(sentence, (Method.NO_SPANS,))

    def needs_constraints(self, attempt: Attempt, protected: Protected, drafts: Sequence[Translation]) -> bool:
        """Returns whether a draft lacks a term, and constrained search is available and not yet tried."""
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
        """The protection methods in the order to try. Markers come first if the model was trained on them."""
        if self.model.config.data.placeholders:
            return Method.MARKERS, Method.INLINE, Method.REMOVED
        return Method.INLINE, Method.MARKERS, Method.REMOVED
