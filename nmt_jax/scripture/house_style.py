"""Drafts passages as the team would write them: with its names, its quotation marks and its Unicode form."""

import contextlib
import functools
from collections.abc import Mapping, Sequence

import regex

from nmt_jax.corpora.verses.passages import Passage
from nmt_jax.errors import UserError
from nmt_jax.inference.request import Term
from nmt_jax.scripture.drafting import Draft, Drafter, detect_normal_form, in_normal_form
from nmt_jax.scripture.key_terms import ExpectedTerm, TermIndex
from nmt_jax.scripture.quotation_marks import QuoteStyle, Quoting
from nmt_jax.scripture.selection import SelectedCorpus
from nmt_jax.text.placeholders import Span
from nmt_jax.text.terms import WORD_CHARACTER, is_form

_WORD = regex.compile(rf"(?V1){WORD_CHARACTER}+")


class HouseStyle:
    """What the target of a corpus shows of how its team writes."""

    def __init__(self, corpus: SelectedCorpus, other_targets: Sequence[str], use_key_terms: bool) -> None:
        """`other_targets` show the Unicode form if the corpus has no text of its own."""
        self._corpus = corpus
        self._written = [passage for row in corpus.rows for passage in row.targets if passage.text]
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
        drafts = drafter.draft_passages(labels, self.form)
        # Only where the model has missed a name is it made to write one, for any of several renderings will do.
        names = {passage: self._names_to_ask_for(passage, draft) for passage, draft in drafts.items()}
        again = {passage: label for passage, label in labels.items() if names[passage]}
        for passage, draft in drafter.draft_passages(again, self.form, names).items():
            drafts[passage] = draft.edited(self._respellings(passage, draft.text))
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
        wanted = {name.source: written or name.preferred for name, written in zip(names, found, strict=True)}
        return tuple(Term(source, in_normal_form(target, self.form)) for source, target in wanted.items())

    def _respellings(self, passage: Passage, text: str) -> list[Span]:
        """Search takes any ending on a name. One that the team has never written gives way to its rendering."""
        terms, edits = self.expected_terms(passage), {}
        approved = {span for term in terms for span in term.find(text)}
        for name in (term for term in terms if term.is_name and term.source and not term.find(text)):
            for word in _WORD.finditer(text):
                if word.span() not in approved and is_form(word[0], name.preferred) and word[0] not in self._words:
                    edits[word.span()] = in_normal_form(name.preferred, self.form)
        return [Span(start, end, new) for (start, end), new in sorted(edits.items())]

    @functools.cached_property
    def _words(self) -> set[str]:
        return {word for passage in self._written for word in _WORD.findall(passage.text)}

    def _quoting_of_sources(self, books: set[int]) -> dict[Passage, Quoting]:
        sources = [passage for row in self._corpus.rows for passage in row.sources if passage.text]
        style = QuoteStyle.of([passage.text for passage in sources])
        return style.quoting_of([passage for passage in sources if passage.places[0].book in books]) if style else {}
