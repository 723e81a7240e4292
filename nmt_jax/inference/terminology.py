"""Glossaries: finding a user's terms in a text, and asking search for those that a translation lacks."""

import dataclasses
import functools
import itertools
import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence

import regex

from nmt_jax.corpora import CorpusSpec, ReadOptions, read_pairs
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.errors import UserError
from nmt_jax.inference.backends.base import EncodedRequest, EncodedTerm
from nmt_jax.inference.request import Request, Term, Translation
from nmt_jax.records import TARGET
from nmt_jax.text import placeholders, verbatim
from nmt_jax.text.placeholders import Span
from nmt_jax.text.segmentation import GRAPHEME
from nmt_jax.text.terms import HINT, IN_WORD, WORD_CHARACTER, find_form, has_form, hint, possible_singulars
from nmt_jax.vocab import Vocabulary

log = logging.getLogger(__name__)

_UNIT = regex.compile(rf"(?V1){WORD_CHARACTER}+|{GRAPHEME}(?<!\s)")  # A word, or any other visible character.
_BYTE_IN_WORD = re.compile(r"<0x(?:3\d|[4-7C-D].)>")  # The byte tokens that begin digits and most letters.
_MAX_TERM_UNITS = 50  # Of a source term.
_MAX_TERM_CHARACTERS = 500  # Of either side.
_MAX_CONSTRAINT_TOKENS = 512  # Of all terms of a sentence.
# Each search has a penalty for a missing term, and says whether the model may add an ending to one, or a further word.
# A weak penalty may never bring a term, and a strong one brings it too early. The model picks among their results.
_TERM_SEARCHES = ((2, True), (4, True), (7, True), (4, False), (12, False))


class Glossary:
    """A table of terms. A source term matches whole words in any case, or only in capitals if it is written so.

    Its last word may have a plural in -s. The longest match wins.
    """

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._terms: dict[tuple[str, ...], Term] = {}
        self._prefixes: set[tuple[str, ...]] = set()
        self._codes: set[str] = set()  # The parts of source terms that look like code, as `C++` does.
        conflicts = []
        for source, target in pairs:
            key = _key(source)
            if len(key) > _MAX_TERM_UNITS or max(len(source), len(target)) > _MAX_TERM_CHARACTERS:
                raise UserError(f"The glossary has {source!r:.60}, which is too long for a term. Remove it.")
            term = Term(source, " ".join(target.split()))
            if not (key and term.target):
                raise UserError(f"The term {(source, target)!r:.80} has an empty side. Give both, or remove it.")
            if self._terms.setdefault(key, term).target != term.target:
                conflicts.append(source)
            self._codes.update(span.text for span in verbatim.find(source) if not placeholders.find(span.text))
            self._prefixes.update(tuple(map(str.casefold, key[:end])) for end in range(1, len(key) + 1))
        if conflicts:
            message = "The glossary has %d term(s) twice, first %r. The first translation is used."
            log.warning(message, len(conflicts), conflicts[0])

    @classmethod
    def read(cls, corpus: str, source_lang: str, target_lang: str) -> "Glossary":
        """Reads a glossary from a CORPUS of any format."""
        spec, drops = CorpusSpec.parse(corpus, ReadOptions(source_lang, target_lang, is_glossary=True)), DropCounts()
        pairs = drops.usable(pair for pair in read_pairs(spec) if (pair.source + pair.target).strip())
        glossary = cls((pair.source, pair.target) for pair in pairs)
        drops.report("Glossary")
        return glossary

    def find(self, text: str) -> list[Span]:
        """Returns where `text` has source terms, outside its placeholders. A span's `text` is the target term."""
        return [Span(start, end, term.target) for start, end, term in self._matches(text)]

    def terms_in(self, text: str) -> tuple[Term, ...]:
        """Returns the entries that `text` uses, each once."""
        return tuple(dict.fromkeys(term for _, _, term in self._matches(text)))

    def warn_if_reversed(self, sources: Sequence[str]) -> None:
        """Warns if the texts have a target term and no source term."""
        if not any(map(self.find, sources)) and (example := next(filter(self._target_terms.find, sources), None)):
            log.warning(
                "The text has no source term of the glossary, but it has a target term, in %.60r. "
                "If its columns are the other way round, give it a header such as target,source.",
                example,
            )

    @functools.cached_property
    def _target_terms(self) -> "Glossary":
        targets = {" ".join(_UNIT.findall(_normalise(term.target))).casefold() for term in self._terms.values()}
        return Glossary((target, target) for target in targets if len(target) <= _MAX_TERM_UNITS)

    def _matches(self, text: str) -> Iterator[tuple[int, int, Term]]:
        if not self._terms:
            return
        spans = [span for span in verbatim.find(text) if not (span.text.isalnum() or span.text in self._codes)]
        matches = list(_UNIT.finditer(verbatim.blank(text, spans)))
        units = [_normalise(match[0]) for match in matches]
        folded, start = list(map(str.casefold, units)), 0
        while start < len(units):
            longest, longest_end, end = None, start + 1, start + 1
            while end <= len(units):
                key = tuple(folded[start:end])
                if term := self._look_up(tuple(units[start:end]), key):
                    longest, longest_end = term, end
                if key not in self._prefixes:
                    break
                end += 1
            if longest:
                yield matches[start].start(), matches[longest_end - 1].end(), longest
            start = longest_end

    def _look_up(self, *keys: tuple[str, ...]) -> Term | None:
        """Returns the entry for the first of `keys` that has one, or else for its singular."""
        singulars = ((*key[:-1], singular) for key in keys for singular in possible_singulars(key[-1]))
        return next(filter(None, map(self._terms.get, itertools.chain(keys, singulars))), None)


_glossary_of_terms = functools.lru_cache(maxsize=256)(Glossary)


def glossary_of(request: Request) -> Glossary:
    return _glossary_of_terms(tuple(request.terms))


def find_terms(request: Request) -> list[Span]:
    """Returns where the request's text has its terms."""
    return glossary_of(request).find(request.text) if request.terms else []


def is_listed(request: Request, span: Span) -> bool:
    """Returns whether the request's text has a term just as the glossary does, and not in the plural."""
    written = _key(request.text[span.start : span.end].lower())
    return any(_key(source.lower()) == written for source, _ in request.terms)


def missing_terms(request: Request, translation: str) -> frozenset[str]:
    """Returns the target terms that the request's text asks for, and that are in `translation` in no form."""
    return frozenset(term for term in {span.text for span in find_terms(request)} if not has_form(translation, term))


def merge_terms(preferred: Sequence[tuple[str, str]], fallback: Sequence[Term]) -> tuple[Term, ...]:
    """Returns the `preferred` terms, and those of `fallback` that have another source term."""
    taken = {_key(source) for source, _ in preferred}
    return *map(Term._make, preferred), *(term for term in fallback if _key(term.source) not in taken)


def with_hints(request: Request, terms: Collection[str]) -> Request:
    """Returns the request with these target terms written after their source terms, for a model trained on that."""
    spans = [span for span in find_terms(request) if span.text in terms]
    hinted = [request.text[span.start : span.end] + hint(span.text) for span in spans]
    return dataclasses.replace(request, text=placeholders.replace_spans(request.text, spans, hinted))


def with_examples(request: Request, terms: Collection[str]) -> Request:
    """Returns the request with these target terms among its examples, for a model that follows instructions."""
    entries = (term for term in glossary_of(request).terms_in(request.text) if term.target in terms)
    return dataclasses.replace(request, examples=(*entries, *request.examples))


def without_hints(translation: str) -> str:
    """Removes the hints that a model has copied into its translation."""
    return HINT.sub("", translation) if "[=" in translation else translation


def _key(source: str) -> tuple[str, ...]:
    """Returns the units by which a source term is matched."""
    units = _UNIT.findall(_normalise(source))
    return tuple(units if source.isupper() else map(str.casefold, units))


def _normalise(text: str) -> str:
    if text.isascii() or len(text) > _MAX_TERM_CHARACTERS:  # Normalising a long run of marks takes quadratic time.
        return text
    return unicodedata.normalize("NFC", text).replace("’", "'")


def _is_in_word(character: str) -> bool:
    """Returns whether a character is a letter or a digit of a script that has spaces."""
    return bool(IN_WORD.match(character))


# Constrained search.


def encode_terms(request: Request, draft: Translation, vocab: Vocabulary) -> list[EncodedTerm]:
    """Returns the constraints for a request whose `draft` lacks a term, or none if the model cannot meet them."""
    spans = {span.text: span for span in find_terms(request)}
    if len(spans) > _MAX_CONSTRAINT_TOKENS:  # They cannot fit, and comparing each with every other would take long.
        return []
    constraints = []
    for term, span in spans.items():
        if any(other != term and has_form(other, term) for other in spans):
            continue
        form = find_form(draft.text, term)  # A term that the draft has is kept as it stands there.
        rival = "" if form else _rival_word(request.text, span, draft)
        is_free = rival and not any(has_form(other, rival) for other in spans)
        rival_ids = _encode_within_sentence(rival, vocab) if is_free else []
        ids = _encode_within_sentence(term if draft.text.startswith(form) else form, vocab)
        constraints.append(EncodedTerm(ids, _is_in_word(term[-1]), rival_ids[0] if rival_ids else None))
    unwritable = {vocab.special.unknown, *vocab.special.suppressed}
    if sum(len(constraint.ids) + 1 for constraint in constraints) > _MAX_CONSTRAINT_TOKENS:
        return []
    return constraints if all(ids and unwritable.isdisjoint(ids) for ids, _, _ in constraints) else []


def constrained_requests(request: EncodedRequest, constraints: Sequence[EncodedTerm]) -> list[EncodedRequest]:
    """Returns the searches that try for `constraints`. With none, it is the request alone."""
    if not constraints:
        return [request]
    open_ended = [term._replace(ends_word=False) for term in constraints]
    return [
        dataclasses.replace(request, terms=open_ended if may_go_on else constraints, term_penalty=penalty)
        for penalty, may_go_on in _TERM_SEARCHES
    ]


def best_with_terms(
    request: Request, unconstrained: Sequence[Translation], constrained: Sequence[Translation]
) -> list[Translation]:
    """Returns the best drafts that have all terms, as many as `unconstrained`, or else those if none has them."""
    complete = {draft.text: draft for draft in (*unconstrained, *constrained) if not missing_terms(request, draft.text)}
    # This product has half of the length penalty. All of it would favour drafts that ramble on after a term.
    best = sorted(complete.values(), key=lambda draft: draft.score * draft.log_probability)[: len(unconstrained)]
    return sorted(best, key=lambda draft: -draft.score) or list(unconstrained)


def continues_word(vocab: Vocabulary) -> list[bool]:
    """Returns, for each target token, whether it would lengthen the word before it."""
    spec = vocab.tokenizer_spec()
    if spec.has_whole_words(TARGET):
        return [False] * len(spec.tokens)
    return [_is_in_word(token[:1]) or bool(_BYTE_IN_WORD.match(token)) for token in spec.pieces_by_side[TARGET]]


def _encode_within_sentence(text: str, vocab: Vocabulary) -> list[int]:
    """Returns the ids that `text` has after another word, which may differ from those that it has alone."""
    space = " " if _is_in_word(text[0]) else ""
    context, with_text = vocab.encode(["0", f"0{space}{text}"], TARGET)
    return with_text[len(context) - 1 : -1]


def _rival_word(source: str, span: Span, draft: Translation) -> str:
    """Returns the word that the model wrote for a source term: the longest that is aligned with it."""
    term_words = range(len(f"{source[: span.start]}.".split()) - 1, len(source[: span.end].split()))
    words = draft.text.split()
    aligned = [words[target_word] for source_word, target_word in draft.alignment or () if source_word in term_words]
    return max((word.strip(".,;:!?") for word in aligned), key=len, default="")
