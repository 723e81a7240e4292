"""Drafts passages as the team would write them: with its names, its quotation marks and its Unicode form."""

import contextlib
import functools
from collections.abc import Mapping, Sequence

from nmt_jax.corpora.verses.passages import Passage
from nmt_jax.errors import UserError
from nmt_jax.inference import notices
from nmt_jax.inference.request import Term
from nmt_jax.records import Issue
from nmt_jax.scripture.drafting import Draft, Drafter, detect_normal_form
from nmt_jax.scripture.key_terms import ExpectedTerm, TermIndex
from nmt_jax.scripture.names import ISSUE, NameSpeller
from nmt_jax.scripture.quotation_marks import QuoteStyle, Quoting
from nmt_jax.scripture.selection import SelectedCorpus


class HouseStyle:
    """What the target of a corpus shows of how its team writes."""

    def __init__(self, corpus: SelectedCorpus, other_targets: Sequence[str], use_key_terms: bool) -> None:
        """`other_targets` show the Unicode form if the corpus has no text of its own."""
        self._corpus = corpus
        self._written = [
            passage for row in corpus.rows for passage in row.targets if passage.text and not passage.is_machine_draft
        ]
        target = corpus.bibles[1] if corpus.bibles else None
        if target and not self._written:  # The job has read none of the target's text, so its first books show it.
            with contextlib.suppress(UserError):
                self._written = [passage for book in target.books[:3] for passage in target.passages(book)]
        texts = [passage.text for passage in self._written] or other_targets
        self.form = detect_normal_form(texts, target.normalisation if target else "")
        self._terms = TermIndex(*corpus.bibles) if corpus.bibles and use_key_terms else None
        self.expected_terms = functools.cache(self._expected_terms)

    def draft(self, drafter: Drafter, labels: Mapping[Passage, str]) -> dict[Passage, Draft]:
        """Drafts the keys of `labels`, whose values name them in warnings."""
        with notices.silenced():  # The review page has each verse's issues.
            drafts = self._with_names(drafter.draft_passages(labels, self.form))
            # Search is made to write only a name that the model has left out, for it may put it in the wrong place.
            names = {passage: self._names_to_ask_for(passage, draft) for passage, draft in drafts.items()}
            again = {passage: label for passage, label in labels.items() if names[passage]}
            for passage, draft in self._with_names(drafter.draft_passages(again, self.form, names)).items():
                if not self._names_to_ask_for(passage, draft):
                    forced = Issue(ISSUE, "the model had left out a name, and was made to write it. Check its place.")
                    drafts[passage] = draft._replace(issues=[*draft.issues, forced])
        if drafts and (style := QuoteStyle.of([passage.text for passage in self._written])):
            quoting = self._quoting_of_sources({passage.places[0].book for passage in drafts})
            for passage, draft in drafts.items():
                drafts[passage] = draft.edited(style.edits(draft.text, quoting.get(passage, Quoting())))
        return drafts

    def _expected_terms(self, passage: Passage) -> list[ExpectedTerm]:
        return self._terms.expected(passage) if self._terms else []

    def _names_to_ask_for(self, passage: Passage, draft: Draft) -> tuple[Term, ...]:
        """Returns nothing if the draft has all its names. Otherwise it returns them all, so that none is lost."""
        names = [term for term in self.expected_terms(passage) if term.is_name and term.source]
        found = [next((draft.text[start:end] for start, end in term.find(draft.text)), "") for term in names]
        if all(found):
            return ()
        wanted = {
            name.source: written or self._speller.spelling(name) for name, written in zip(names, found, strict=True)
        }
        return tuple(map(Term._make, wanted.items()))

    def _with_names(self, drafts: Mapping[Passage, Draft]) -> dict[Passage, Draft]:
        return {
            passage: self._speller.respelt(passage.text, draft, terms)
            if (terms := self.expected_terms(passage))
            else draft
            for passage, draft in drafts.items()
        }

    @functools.cached_property
    def _speller(self) -> NameSpeller:
        return NameSpeller([passage.text for passage in self._written], self.form)

    def _quoting_of_sources(self, books: set[int]) -> dict[Passage, Quoting]:
        sources = [passage for row in self._corpus.rows for passage in row.sources if passage.text]
        style = QuoteStyle.of([passage.text for passage in sources])
        return style.quoting_of([passage for passage in sources if passage.places[0].book in books]) if style else {}
