"""The retry policy: how a sentence is translated again when its translation has lost something, or loops.

Each try is an `Attempt`, which goes through the stages from protect to restore. Its first fault decides the next:

1. A term is missing: a hint in the source, if the model knows those. Then constrained search, if the backend has it.
   A model that follows instructions has all hints in its first prompt.
2. A protected span is lost: the next plan of protection. The last plan cannot fail.
3. A name, a number, a rare symbol or a term that was left to the model is lost: it is protected too.
4. The translation loops: a search that repeats no n-gram. If that fails, the loop is collapsed.

A sound result may still get a rival, which wins if the model is surer of it. With no whole profile, a lost word that
may be a name gets a stand-in. A foreign word or an address, which may be no part of the grammar, is removed and
put back.
"""

import dataclasses
from collections.abc import Sequence

from nmt_jax.inference import terminology
from nmt_jax.inference.backends.base import EncodedTerm, Feature
from nmt_jax.inference.load import LoadedModel
from nmt_jax.inference.protected_spans import FoundSpans, SpanFinder, outside
from nmt_jax.inference.request import Request, Translation
from nmt_jax.inference.stages import restore
from nmt_jax.inference.stages.protect import ALL_REMOVED, Method, Plan, Protected
from nmt_jax.inference.stand_ins import VARIANTS
from nmt_jax.records import Issue
from nmt_jax.text import placeholders, repetition, verbatim
from nmt_jax.text.placeholders import Role, Span
from nmt_jax.text.profile import TextProfile
from nmt_jax.text.terms import has_form

RETRY_NGRAMS = (1, 2)  # Those that a search after a loop may not repeat: of a short source, and of any other.
_SHORT_SOURCE = 3  # In words. Its translation has no need of any token twice.
# In nats. A model is unsure of a word that it garbles, and of a sentence with a noun too many.
_MIN_GAIN_OF_A_NAME, _MIN_GAIN_OF_AN_ASIDE = 3.0, 0.25
_WELL_KNOWN = 50  # Uses of a name in the training text.
_HINT_OPENING = "[="
_COLLAPSED = Issue("repetition", "the model repeated itself, and the repeats were cut from the translation.")


@dataclasses.dataclass(frozen=True, slots=True)
class Attempt:
    """One try at translating a sentence, with its protection and its search constraints."""

    sentence: Request
    plans: Sequence[Plan] = ()  # The plan of protection, and then its fallbacks. With none, nothing is edited.
    spans: Sequence[Span] = ()  # The ranges of the sentence to protect.
    found: FoundSpans = FoundSpans()
    may_hint: bool = False  # Whether the model can read a target term after its source term.
    hints: frozenset[str] = frozenset()  # The target terms that are hinted in this attempt.
    masked_terms: Sequence[Span] = ()  # Those of `spans` that are terms.
    constraints: Sequence[EncodedTerm] = ()
    unconstrained: Sequence[Translation] = ()  # For a constrained search, the drafts of the attempt before it.
    rival: Sequence[Translation] = ()  # If this attempt tests a guess about the sentence, the result without it.
    min_gain: float = 0.0  # By how much its log-probability must then be higher than the rival's.
    no_repeat_ngram: int = 0  # After a loop, the length of the n-grams that may not come twice.
    collapsed: Sequence[Translation] = ()  # After a loop, the result if this attempt is no better.


@dataclasses.dataclass(frozen=True)
class RetryPolicy:
    """Chooses each sentence's first attempt, and decides whether a finished attempt needs another."""

    model: LoadedModel
    finder: SpanFinder | None  # None if sentences go to the model as they are, but for their terms.
    n_best: int

    def first(self, sentence: Request) -> Attempt:
        """Returns the first attempt for a sentence."""
        terms = terminology.find_terms(sentence)
        hints = frozenset(term.text for term in terms if self.model.vocab.takes_examples)
        if not (self.finder and sentence.is_plain):
            return Attempt(sentence, hints=hints)
        found = self.finder.find(sentence.text, terms)
        # The model is skipped for a sentence that is one term, such as a button's label.
        if len(terms) == 1 and terminology.is_listed(sentence, terms[0]):
            spans = sorted([*found.certain, *terms])
            if not any(map(str.isalpha, placeholders.replace_spans(sentence.text, spans, [""] * len(spans)))):
                return Attempt(sentence, [ALL_REMOVED], spans, masked_terms=terms)
        may_hint = bool(terms and self.model.profile and self.model.profile.knows_term_hints)
        return Attempt(sentence, self._plans(sentence.text, found.certain), found.certain, found, may_hint, hints)

    def needs_constraints(self, attempt: Attempt, protected: Protected, drafts: Sequence[Translation]) -> bool:
        """Returns whether a draft lacks a term that no hint can bring, and constrained search is still to be tried."""
        if attempt.constraints or not protected.request.terms or Feature.TERMS not in self.model.backend.features:
            return False
        if self._further_hints(attempt, protected, drafts[0]):
            return False
        return any(terminology.missing_terms(protected.request, draft.text) for draft in drafts)

    def conclude(
        self, attempt: Attempt, protected: Protected, drafts: Sequence[Translation]
    ) -> Attempt | list[Translation]:
        """Returns the sentence's translations, or its next attempt. `drafts` are the model's for `protected`."""
        if not protected.needs_model:
            return restore.unprotect(protected, drafts)
        if attempt.hints and _HINT_OPENING in drafts[0].text:  # The model has garbled a hint.
            return dataclasses.replace(attempt, may_hint=False, hints=frozenset(), constraints=())
        if hints := self._further_hints(attempt, protected, drafts[0]):
            return dataclasses.replace(attempt, hints=attempt.hints | hints)
        if self.needs_constraints(attempt, protected, drafts):
            constraints = terminology.encode_terms(protected.request, drafts[0], self.model.vocab)
            if constraints:
                return dataclasses.replace(attempt, constraints=constraints, unconstrained=drafts)

        restored = restore.unprotect(protected, drafts, self._languages)
        if not restored or not all(has_form(restored[0].text, term.text) for term in attempt.masked_terms):
            assert protected.plan
            if plans := attempt.plans[attempt.plans.index(protected.plan) + 1 :]:
                return dataclasses.replace(attempt, plans=plans, constraints=())
            return list(attempt.collapsed or attempt.rival or restored)
        return self._review(attempt, protected, drafts[0], restored)

    def _further_hints(self, attempt: Attempt, protected: Protected, draft: Translation) -> frozenset[str]:
        """Returns the missing terms that have had no hint. One for a term that the model writes anyway costs BLEU."""
        if not attempt.may_hint or attempt.constraints:
            return frozenset()
        return terminology.missing_terms(protected.request, draft.text) - attempt.hints

    def _review(
        self, attempt: Attempt, protected: Protected, draft: Translation, restored: list[Translation]
    ) -> Attempt | list[Translation]:
        """Concludes an attempt whose protected spans have all come through."""
        lost = self._lost(attempt, restored[0])
        missing_terms = self._missing_terms(attempt, restored[0])
        may_edit = self.finder is not None and bool(attempt.plans)
        loops = may_edit and _loops(protected, draft)
        if attempt.collapsed:
            return list(attempt.collapsed) if lost or missing_terms or loops else restored
        if attempt.rival:
            gain = restored[0].log_probability - attempt.rival[0].log_probability
            is_better = (
                protected.plan in attempt.plans and gain > attempt.min_gain and not (lost or missing_terms or loops)
            )
            return restored if is_better else list(attempt.rival)
        if lost or missing_terms:
            return self._protect_too(attempt, lost, missing_terms)
        if loops:
            return self._without_repeats(attempt, protected, draft, restored)
        return (may_edit and self._guess(attempt, protected, restored)) or restored

    def _guess(self, attempt: Attempt, protected: Protected, restored: list[Translation]) -> Attempt | None:
        """Returns an attempt that reads a sound sentence in another way, which the model's confidence is to judge."""
        assert self.finder and protected.plan
        if names := self.finder.lost_guesses(attempt.sentence.text, self._taken(attempt), restored[0].text):
            guess = self._protect_too(attempt, names)
            return dataclasses.replace(guess, plans=guess.plans[:-1], rival=restored, min_gain=_MIN_GAIN_OF_A_NAME)
        if protected.plan.words is not Method.STAND_INS:  # A model that knows markers has met them between words too.
            return None
        if asides := {span for span, _ in protected.replaced if span in attempt.found.may_be_asides}:
            spans = [span._replace(role=Role.SYMBOL) if span in asides else span for span in attempt.spans]
            plans, min_gain = [protected.plan._replace(marks=Method.REMOVED)], _MIN_GAIN_OF_AN_ASIDE
            return dataclasses.replace(
                attempt, spans=spans, plans=plans, constraints=(), rival=restored, min_gain=min_gain
            )
        return None

    @property
    def _languages(self) -> tuple[str, str]:
        return self.model.config.data.source_lang, self.model.config.data.target_lang

    def _missing_terms(self, attempt: Attempt, translation: Translation) -> list[Span]:
        """Returns the missing terms that could be masked. Those of an n-best list or a sentence with streams cannot."""
        if self.n_best > 1 or not attempt.sentence.is_plain:
            return []
        terms = outside(terminology.find_terms(attempt.sentence), attempt.spans)
        return [term for term in terms if not has_form(translation.text, term.text)]

    def _lost(self, attempt: Attempt, translation: Translation) -> list[Span]:
        """Returns the names, numbers and symbols that the model was left to copy, and did not."""
        if not (self.finder and attempt.plans):
            return []
        return self.finder.lost(attempt.sentence.text, attempt.found, self._taken(attempt), translation.text)

    def _taken(self, attempt: Attempt) -> Sequence[Span]:
        """Returns the spans that are protected already, and the terms, which outrank names and numbers."""
        return [*attempt.spans, *outside(terminology.find_terms(attempt.sentence), attempt.spans)]

    def _protect_too(self, attempt: Attempt, lost: Sequence[Span], terms: Sequence[Span] = ()) -> Attempt:
        """Returns an attempt that also protects these. The other terms stay with the model, which can inflect them."""
        sentence, spans = attempt.sentence, attempt.spans
        if not attempt.plans:  # Nothing was protected, but masking a term must not cost a placeholder.
            spans = outside(verbatim.find(sentence.text), terminology.find_terms(sentence))
        spans = sorted([*spans, *lost, *terms])
        plans = self._plans(sentence.text, spans, may_copy=not lost)
        masked_terms = [*attempt.masked_terms, *terms]
        return Attempt(sentence, plans, spans, attempt.found, attempt.may_hint, attempt.hints, masked_terms)

    def _without_repeats(
        self, attempt: Attempt, protected: Protected, draft: Translation, restored: list[Translation]
    ) -> Attempt:
        source = protected.request.text
        if (text := repetition.collapse(source, draft.text)) != draft.text:
            shorter = dataclasses.replace(draft.with_text(text), issues=(*draft.issues, _COLLAPSED))
            candidates = restore.unprotect(protected, [shorter], self._languages)
            if candidates and not self._lost(attempt, candidates[0]):
                restored = candidates
        is_short = len(source.split()) <= _SHORT_SOURCE and len(source) <= 10 * _SHORT_SOURCE
        assert protected.plan
        return dataclasses.replace(
            attempt,
            plans=[protected.plan],
            constraints=(),
            no_repeat_ngram=RETRY_NGRAMS[0 if is_short else 1],
            collapsed=restored,
        )

    def _plans(self, text: str, spans: Sequence[Span], may_copy: bool = True) -> list[Plan]:
        """Returns the plans in the order to try. Those that would give the model the same text twice are left out."""
        if not spans:
            return [ALL_REMOVED]
        words, marks = ([span for span in spans if (span.role is Role.WORD) is wanted] for wanted in (True, False))
        # Marks in the model's input cost BLEU, and are placed little better than by the alignment. Only tags stay in,
        # since a model may have been trained on them.
        are_tags = all(placeholders.find(span.text) == [Span(0, len(span.text), span.text)] for span in marks)
        markers = Plan(Method.MARKERS, Method.REMOVED)
        stand_ins = [Plan(Method.STAND_INS, Method.REMOVED, variant) for variant in range(VARIANTS)]
        inline = []
        if may_copy and (not self.finder or self.finder.may_copy(words)):
            if are_tags and (not self.finder or self.finder.may_copy(marks)):
                inline.append(Plan(Method.INLINE, Method.INLINE))
            inline.append(Plan(Method.INLINE, Method.REMOVED))

        profile = self.model.profile
        if self.model.config.data.placeholders:
            plans = [Plan(Method.MARKERS, Method.MARKERS if are_tags else Method.REMOVED), markers, *inline, *stand_ins]
        elif profile and profile.knows_markers:
            plans = [*(stand_ins[:1] if _suits_common_name(text, words, profile) else ()), markers, *inline, *stand_ins]
        elif profile and profile.source.has_all_words:
            plans = [*inline, *stand_ins]
        else:  # It may have learnt markers elsewhere.
            plans = [*inline, stand_ins[0], markers, *stand_ins[1:]]
        if not marks:
            plans = [plan._replace(marks=Method.REMOVED) for plan in plans]
        if not words:
            plans = [Plan(Method.REMOVED, plan.marks) for plan in plans]
        return list(dict.fromkeys([*plans, ALL_REMOVED]))


def _suits_common_name(text: str, spans: Sequence[Span], profile: TextProfile) -> bool:
    """Returns whether a stand-in serves better than a marker, which may be any word and has not been met as `{0}'s`.

    A name that the model knows well brings the grammar of a person with it.
    """
    if any(text.startswith(("'", "’"), span.end) for span in spans):
        return True
    has_name = any(span.text.istitle() and text.startswith(span.text, span.start) for span in spans)
    return has_name and any(profile.source.count(name) >= _WELL_KNOWN for name in profile.copied_names[:1])


def _loops(protected: Protected, draft: Translation) -> bool:
    """Returns whether a draft repeats itself. One that was stopped at its length limit has mostly lost its way too."""
    is_cut_off = any(issue.kind == "length_limit" for issue in draft.issues)
    return is_cut_off or repetition.loops(protected.request.text, draft.text)
