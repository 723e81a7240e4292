"""The way of a batch of requests through the stages, from segment to check, with their retries."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from nmt_jax.config.schema import MAX_SOURCE_TOKENS
from nmt_jax.errors import UserError, out_of_memory
from nmt_jax.inference import alignment, minimum_bayes_risk, reinsertion, terminology
from nmt_jax.inference.attempts import Attempt, RetryPolicy
from nmt_jax.inference.backends.base import EncodedRequest, Hypothesis, Ids, SearchOptions
from nmt_jax.inference.load import LoadedModel
from nmt_jax.inference.memory import TranslationMemory
from nmt_jax.inference.protected_spans import SpanFinder
from nmt_jax.inference.request import MemoryMatch, Request, Term, TokenScore, Translation, fit_to_model, requests_from
from nmt_jax.inference.stages import check, encode, join, protect, restore, segment
from nmt_jax.inference.stages.normalise import Normaliser
from nmt_jax.inference.stages.protect import Protected
from nmt_jax.inference.stand_ins import StandIns
from nmt_jax.inference.terminology import Glossary
from nmt_jax.records import TARGET, Issue
from nmt_jax.text import match_repair, placeholders
from nmt_jax.text.terms import GUIDE_SEPARATOR

_MAX_REPAIRED_CHARACTERS = 1000
_Matches = dict[str, MemoryMatch | None]  # The close match of each text that has been looked up.


@dataclasses.dataclass(frozen=True)
class TranslateOptions:
    """The settings that all requests of one call share. `Translator.options` makes them."""

    search: SearchOptions
    as_is: bool = False  # Whether the text goes to the model untouched: not tokenised, split or edited.
    whole_lines: bool = False  # Whether lines are neither split nor edited, so that each may have several outputs.
    normalises: bool = False  # Whether such a line still gets the case, spelling and end mark of the training text.
    align: bool = False  # Whether translations get alignments and factors.
    mbr: int = 0  # Above 0, each search draws this many samples, and gives the one that agrees best with them all.


class Score(NamedTuple):
    log_probability: float
    tokens: int  # Those that are scored, with EOS.
    issues: tuple[Issue, ...]


class _Draft(NamedTuple):
    """A hypothesis as text, with the ids by which it can be aligned."""

    translation: Translation
    encoded: EncodedRequest
    ids: Ids


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """Translates and scores batches with one model, in one direction. It has no state, so threads may share it."""

    model: LoadedModel
    glossary: Glossary | None = None
    memory: TranslationMemory | None = None

    def translate(self, requests: Sequence[Request], options: TranslateOptions) -> list[list[Translation]]:
        """Returns each request's translations, best first. There is always at least one."""
        matches: _Matches = {}  # Most lines are one sentence, which is then looked up only once.
        return self._memory_first(requests, options, functools.partial(self._translate_lines, matches=matches), matches)

    def _translate_lines(
        self, requests: Sequence[Request], options: TranslateOptions, matches: _Matches
    ) -> list[list[Translation]]:
        edits = self.model.task.uses_text_stages and not (options.as_is or options.whole_lines)
        lines = [self._segment(self._admit(request, edits), options, edits) for request in requests]
        sentences = [sentence for line in lines for sentence in line.sentences]
        with _reporting_memory(options.search.batch_size, options.search.beam):
            if edits:
                translate = functools.partial(self._translate_normalised, finder=self._span_finder)
                results = self._memory_first(sentences, options, translate, matches)
                results = self._with_repaired_matches(sentences, results, functools.partial(translate, options=options))
            elif options.normalises:
                results = self._translate_normalised(sentences, options)
            else:
                results = self._translate_sentences(sentences, options)
            remaining = iter(self._finish_alignments(sentences, results, options))
        translations = []
        for line in lines:
            joined = join.join(line, [next(remaining) for _ in line.sentences], options.align)
            translations.append([self._check(candidate, edits) for candidate in joined])
        return translations

    def score(self, pairs: Sequence[tuple[Request, str]], batch_size: int | None) -> list[Score]:
        """Returns the log-probability of each target. The pairs are as a corpus would be read for this model."""
        model, requests, targets = self.model, [], []
        for request, target in pairs:
            request = fit_to_model(request, model.config, takes_prefix=False, target=target)
            if model.config.data.placeholders and model.task.uses_text_stages and request.is_plain:
                source, target = placeholders.mask(request.text, [target])
                request = dataclasses.replace(request, text=source)
            requests.append(request)
            targets.append(target)
        encoded = model.codec.encode_pairs([request.text for request in requests], targets)
        rows = list(zip(requests, encoded, encode.encode_streams(requests, model, targets), strict=True))
        chunk_requests = [EncodedRequest(source, streams.ids) for _, pair, streams in rows for source, _ in pair.chunks]
        chunk_targets = [target_ids for pair in encoded for _, target_ids in pair.chunks]
        scores = iter(self.score_ids(chunk_requests, chunk_targets, batch_size))
        return [
            Score(
                math.fsum(itertools.islice(scores, len(pair.chunks))),
                sum(len(ids) - len(model.vocab.special.forced_prefix) for _, ids in pair.chunks),
                (*request.issues, *pair.issues, *streams.issues),
            )
            for request, pair, streams in rows
        ]

    def score_tokens(self, sources: Sequence[str], targets: Sequence[str]) -> list[list[TokenScore]]:
        """Scores each token of each target, with both texts as they are. What is too long for the model is cut."""
        vocab, model = self.model.vocab, self.model
        requests = [encoded.request for encoded in encode.encode(list(requests_from(sources)), model)]
        all_ids = [[*ids[:-1][: MAX_SOURCE_TOKENS - 1], ids[-1]] for ids in vocab.encode(targets, TARGET)]
        with _reporting_memory(None):
            all_scores = model.backend.token_scores(requests, all_ids)
        scored = []
        for text, ids, scores in zip(targets, all_ids, all_scores, strict=True):
            ranges = alignment.target_ranges(vocab, model.annotator, text, ids)
            tokens = [TokenScore(*span, score) for span, score in zip(ranges, scores, strict=True)]
            scored.append(tokens[len(vocab.special.forced_prefix) :])
        return scored

    def score_ids(
        self, requests: Sequence[EncodedRequest], targets: Sequence[Ids], batch_size: int | None
    ) -> list[float]:
        with _reporting_memory(batch_size):
            return self.model.backend.score(requests, targets, batch_size)

    @functools.cached_property
    def _checker(self) -> check.Checker:
        return check.Checker.for_model(self.model)

    @functools.cached_property
    def _normaliser(self) -> Normaliser:
        return Normaliser(self.model)

    @functools.cached_property
    def _span_finder(self) -> SpanFinder:
        return SpanFinder(self.model)

    @functools.cached_property
    def _stand_ins(self) -> StandIns:
        return StandIns(self.model.profile, self.model.config.data.source_lang, self.model.config.data.target_lang)

    def _admit(self, request: Request, edits: bool) -> Request:
        """Checks a request against the model, and adds the glossary's terms that its text has."""
        request = fit_to_model(request, self.model.config, takes_prefix=self.model.task.uses_text_stages)
        if edits:  # A language token looks like markup, so the encode stage may never see it.
            request = request.with_issues(self.model.codec.language_token_issues(request.text))
        if request.terms:
            self.model.task.check_glossary()
        if self.glossary:
            return self._with_glossary(request, self._normaliser.clean(request.text) if edits else request.text)
        return request

    def _with_glossary(self, request: Request, text: str) -> Request:
        """Returns the request with the glossary's terms that `text` has."""
        terms = self.glossary.terms_in(text) if self.glossary else ()
        return dataclasses.replace(request, terms=terminology.merge_terms(request.terms, terms)) if terms else request

    def _segment(self, request: Request, options: TranslateOptions, splits_sentences: bool) -> segment.Segmented:
        if not splits_sentences:
            return segment.split_for_task(request, self.model.codec, tokenize=not options.as_is)
        return segment.split_prose(request, self.model, self.glossary)

    def _memory_first(
        self,
        requests: Sequence[Request],
        options: TranslateOptions,
        translate: Callable[[Sequence[Request], TranslateOptions], list[list[Translation]]],
        known_matches: _Matches,
    ) -> list[list[Translation]]:
        """Takes from the memory the lines or sentences that it has. The others are translated, and get their match.

        It adds the texts that it looks up to `known_matches`.
        """
        if self.memory is None:
            return translate(requests, options)
        results, rest = {}, []
        for index, request in enumerate(requests):
            if request.is_plain and (reused := self.memory.reuse(request.text, request.context)):
                results[index] = [dataclasses.replace(reused, alignment=() if options.align else None)]
            else:
                rest.append(index)
        if new_texts := list({requests[index].text for index in rest} - known_matches.keys()):
            known_matches.update(zip(new_texts, self.memory.close_matches(new_texts), strict=True))
        matches = [known_matches[requests[index].text] for index in rest]
        guided = [self._with_guide(requests[index], match) for index, match in zip(rest, matches, strict=True)]
        for index, match, translations in zip(rest, matches, translate(guided, options), strict=True):
            results[index] = [
                dataclasses.replace(translation, match=match) if match and not translation.match else translation
                for translation in translations
            ]
        return [results[index] for index in range(len(requests))]

    def _with_repaired_matches(
        self,
        sentences: Sequence[Request],
        results: list[list[Translation]],
        translate: Callable[[Sequence[Request]], list[list[Translation]]],
    ) -> list[list[Translation]]:
        """Gives each translation the approved wording of its close match, where their sources do not differ.

        It is for a model that was trained on a memory, and so knows such text. One that reads guides does it by itself.
        """
        reads_matches = self.model.vocab.takes_examples or (self.model.profile and self.model.profile.knows_guides)
        if reads_matches or not self.model.config.data.placeholders:
            return results
        matched = {
            index: match_repair.without_accelerators(best.match.source, best.match.target)
            for index, (best, *_) in enumerate(results)
            if best.match and not best.is_from_memory and sentences[index].is_plain
            if len(best.match.source) <= _MAX_REPAIRED_CHARACTERS
        }
        reworded = {
            index: dataclasses.replace(sentences[index], text=source)
            for index, (source, _) in matched.items()
            if not match_repair.has_same_wording(source, sentences[index].text)
        }
        bases, repaired = dict(zip(reworded, translate(list(reworded.values())), strict=True)), list(results)
        for index, (source, approved) in matched.items():
            sentence, best = sentences[index], results[index][0]
            if index not in bases:
                text = match_repair.with_ending_of(source, approved, best.text)
            else:
                text = match_repair.repair(base := bases[index][0].text, approved, best.text)
                if match_repair.has_leftovers(text, best.text, (source, base), (sentence.text, best.text)):
                    continue
            if text != best.text and not placeholders.any_missing(text, best.text):  # It brings none of the match's.
                before, after = (self._checker.check(sentence, version) for version in (best.text, text))
                repaired[index] = [best.with_text(text)] if set(after) <= set(before) else [best]
        return repaired

    def _with_guide(self, request: Request, match: MemoryMatch | None) -> Request:
        """Shows the model a request's match: as an example, or as a guide if it was trained on such and has room."""
        if self.model.vocab.takes_examples:
            return dataclasses.replace(request, examples=(Term(match.source, match.target),) if match else ())
        guide = ""
        if match and request.is_plain and self.model.profile and self.model.profile.knows_guides:
            guide = " ".join(placeholders.mask(match.source, [match.target])[1].split())
            (ids,) = self.model.vocab.encode([request.text + GUIDE_SEPARATOR + guide])
            guide = guide if len(ids) <= self.model.config.data.max_length else ""
        return dataclasses.replace(request, guide=guide) if guide != request.guide else request

    def _translate_normalised(
        self, sentences: Sequence[Request], options: TranslateOptions, finder: SpanFinder | None = None
    ) -> list[list[Translation]]:
        all_normalised = list(map(self._normaliser.normalise, sentences))
        requests = [  # A corrected typo may be a term.
            self._with_glossary(normalised.request, normalised.request.text)
            if normalised.issues
            else normalised.request
            for normalised in all_normalised
        ]
        results = self._translate_sentences(requests, options, finder)
        return [
            [self._normaliser.restore(normalised, translation) for translation in translations]
            for normalised, translations in zip(all_normalised, results, strict=True)
        ]

    def _translate_sentences(
        self, sentences: Sequence[Request], options: TranslateOptions, finder: SpanFinder | None = None
    ) -> list[list[Translation]]:
        """Sends every sentence from protect to restore, and then all retries together, until none is left."""
        policy = RetryPolicy(self.model, finder, options.search.n_best)
        results: dict[int, list[Translation]] = {}
        pending = {index: policy.first(sentence) for index, sentence in enumerate(sentences)}
        while pending:
            indices, attempts, pending = list(pending), list(pending.values()), {}
            all_protected = [
                protect.protect(attempt.sentence, attempt.spans, attempt.plans, self._stand_ins, self._can_read)
                for attempt in attempts
            ]
            all_drafts = self._draft(attempts, all_protected, options, policy)
            for index, attempt, protected, drafts in zip(indices, attempts, all_protected, all_drafts, strict=True):
                if attempt.constraints:
                    drafts = terminology.best_with_terms(protected.request, attempt.unconstrained, drafts)
                outcome = policy.conclude(attempt, protected, drafts)
                if isinstance(outcome, Attempt):
                    pending[index] = outcome
                else:
                    results[index] = outcome
        return [results[index] for index in range(len(sentences))]

    def _draft(
        self,
        attempts: Sequence[Attempt],
        all_protected: Sequence[Protected],
        options: TranslateOptions,
        policy: RetryPolicy,
    ) -> list[list[Translation]]:
        """Encodes, searches and decodes the protected sentences. Returns what the model wrote for each."""
        requests = {index: protected.request for index, protected in enumerate(all_protected) if protected.needs_model}
        plain = self._encode(requests)
        # Only search reads hints and guides. Alignments are to the words of the sentence alone.
        augmented = (index for index, request in requests.items() if attempts[index].hints or request.guide)
        hinted = self._encode(
            {index: self._with_hints_and_guide(requests[index], attempts[index].hints) for index in augmented}
        )
        searches = [
            (index, variant)
            for index, encoded in (plain | hinted).items()
            for variant in terminology.constrained_requests(encoded.request, attempts[index].constraints)
        ]
        ngrams = [attempts[index].no_repeat_ngram for index, _ in searches]
        all_hypotheses = self._search([encoded for _, encoded in searches], ngrams, options)

        drafts: list[list[_Draft]] = [[] for _ in attempts]
        for (index, encoded), hypotheses in zip(searches, all_hypotheses, strict=True):
            penalty, issues = options.search.length_penalty, plain[index].issues
            for hypothesis in hypotheses:
                translation = restore.decode(requests[index], encoded, hypothesis, self.model, penalty, issues)
                if attempts[index].hints and (text := terminology.without_hints(translation.text)) != translation.text:
                    translation = translation.with_text(text)
                    hypothesis = hypothesis._replace(ids=self.model.vocab.encode([text], TARGET)[0][:-1])
                drafts[index].append(_Draft(translation, plain[index].request, hypothesis.ids))
        results = [[draft.translation for draft in row] for row in drafts]

        def needs_alignment(index: int) -> bool:
            """Spans are put back by the alignment, and a missing term finds its rival by it."""
            protected = all_protected[index]
            if options.align or reinsertion.needs_alignment(protected.request.text, protected.insertions):
                return True
            return policy.needs_constraints(attempts[index], protected, results[index])

        wanted = list(filter(needs_alignment, requests)) if self.model.task.can_align(self.model.config) else []
        pairs = [(requests[index].text, draft) for index in wanted for draft in drafts[index]]
        aligned = iter(self._align(pairs, options))
        for index in wanted:
            results[index] = [next(aligned) for _ in drafts[index]]
        return results

    def _with_hints_and_guide(self, request: Request, hints: Collection[str]) -> Request:
        """Returns a request that has the hints for these target terms, and whose text ends with any guide."""
        if self.model.vocab.takes_examples:
            return terminology.with_examples(request, hints)
        request = terminology.with_hints(request, hints)
        return (
            dataclasses.replace(request, text=request.text + GUIDE_SEPARATOR + request.guide)
            if request.guide
            else request
        )

    def _encode(self, requests: dict[int, Request]) -> dict[int, encode.Encoded]:
        return dict(zip(requests, encode.encode(list(requests.values()), self.model), strict=True)) if requests else {}

    def _search(
        self, requests: Sequence[EncodedRequest], no_repeat_ngrams: Sequence[int], options: TranslateOptions
    ) -> list[list[Hypothesis]]:
        """Searches together the requests that block n-grams of one length. For a length of 0, `options` decides."""
        groups, results = collections.defaultdict(list), dict[int, list[Hypothesis]]()
        for index, ngram in enumerate(no_repeat_ngrams):
            groups[min(filter(None, (ngram, options.search.no_repeat_ngram)), default=0)].append(index)
        for ngram, indices in groups.items():
            group_options = dataclasses.replace(
                options.search, no_repeat_ngram=ngram, n_best=options.mbr or options.search.n_best
            )
            found = self.model.backend.search([requests[index] for index in indices], group_options)
            results |= dict(zip(indices, found, strict=True))
        if not all(results.values()):
            raise UserError("The model's scores are not numbers, so its weights are unusable. Train it again.")
        in_order = [results[index] for index in range(len(requests))]
        return [[self._consensus(samples)] for samples in in_order] if options.mbr else in_order

    def _consensus(self, samples: Sequence[Hypothesis]) -> Hypothesis:
        return samples[minimum_bayes_risk.consensus([self.model.vocab.decode(sample.ids) for sample in samples])]

    def _finish_alignments(
        self, sentences: Sequence[Request], results: list[list[Translation]], options: TranslateOptions
    ) -> list[list[Translation]]:
        """Aligns the translations that were edited after decoding, or drops the alignments that nobody asked for."""
        if not options.align:
            return [list(map(_without_alignment, translations)) for translations in results]
        edited = [index for index, translations in enumerate(results) if translations[0].alignment is None]
        requests, finals = [sentences[index] for index in edited], [results[index][0] for index in edited]
        model = self.model.config.model
        if model.other_inputs or model.target_factors:  # Their streams follow the words of the text with its markup.
            realigned = self._align_texts(requests, finals, options)
        else:
            realigned = self._align_without_placeholders(requests, finals, options)
        aligned = dict(zip(edited, realigned, strict=True))
        return [[aligned[index]] if index in aligned else translations for index, translations in enumerate(results)]

    def _align_without_placeholders(
        self, requests: Sequence[Request], translations: Sequence[Translation], options: TranslateOptions
    ) -> list[Translation]:
        sources, targets = ([alignment.PlainWords(item.text) for item in side] for side in (requests, translations))
        plain = self._align_texts(
            [dataclasses.replace(request, text=source.text) for request, source in zip(requests, sources, strict=True)],
            [Translation(target.text, 0.0) for target in targets],
            options,
        )
        return [
            dataclasses.replace(translation, alignment=source.links_to(target, found.alignment or ()), factors=())
            for translation, source, target, found in zip(translations, sources, targets, plain, strict=True)
        ]

    def _align_texts(
        self, requests: Sequence[Request], translations: Sequence[Translation], options: TranslateOptions
    ) -> list[Translation]:
        all_encoded = encode.encode(requests, self.model)
        targets = self.model.vocab.encode([translation.text for translation in translations], TARGET)
        pairs = [
            (request.text, _Draft(translation, encoded.request, ids[:-1]))
            for request, translation, encoded, ids in zip(requests, translations, all_encoded, targets, strict=True)
        ]
        return self._align(pairs, options)

    def _align(self, pairs: Sequence[tuple[str, _Draft]], options: TranslateOptions) -> list[Translation]:
        """Returns each draft with its word alignment to its source text, and its factors."""
        if not pairs:
            return []
        requests = [EncodedRequest(draft.encoded.source, draft.encoded.streams) for _, draft in pairs]
        targets = [[*draft.ids[: MAX_SOURCE_TOKENS - 1], self.model.vocab.special.eos] for _, draft in pairs]
        by_token, aligned = self.model.backend.attend(requests, targets, options.search.batch_size), []
        for (source, draft), target, tokens in zip(pairs, targets, by_token, strict=True):
            texts, ids = (source, draft.translation.text), (draft.encoded.source, target)
            links, factors = alignment.align_words(self.model.annotator, texts, ids, tokens)
            origins = alignment.character_origins(self.model.vocab, texts, ids, tokens)
            aligned.append(dataclasses.replace(draft.translation, alignment=links, factors=factors, origins=origins))
        return aligned

    def _check(self, joined: join.Joined, edits: bool) -> Translation:
        translation, request, text = joined
        issues = [*request.issues, *translation.issues]
        if self.model.task.uses_text_stages:
            if edits and ("&" in request.text or not request.text.isascii()):  # `caf&eacute;` has lost no entity.
                request = dataclasses.replace(request, text=self._normaliser.clean(request.text))
            issues += self._checker.check(request, text, issues)
        return dataclasses.replace(translation, issues=tuple(dict.fromkeys(issues))) if issues else translation

    def _can_read(self, text: str) -> bool:
        (ids,) = self.model.vocab.encode([text])
        return self.model.vocab.special.unknown not in ids and len(ids) <= MAX_SOURCE_TOKENS


def _without_alignment(translation: Translation) -> Translation:
    if translation.alignment is None and not translation.factors:
        return translation
    return dataclasses.replace(translation, alignment=None, factors=())


def _reporting_memory(batch_size: int | None, beam: int = 1) -> contextlib.AbstractContextManager[None]:
    """Turns a failed allocation into advice on what to lower. A batch holds `batch_size` times `beam` hypotheses."""
    remedies = []
    if batch_size is None:
        remedies.append("give a small batch_size, such as 8")
    elif batch_size > 1:
        remedies.append(f"lower batch_size, which is {batch_size}")
    if beam > 1:
        remedies.append(f"lower beam, which is {beam}")
    if batch_size == 1:
        remedies.append("use shorter lines, a lower max_tokens or a smaller dtype")
    return out_of_memory(f"{', or '.join(remedies).capitalize()}.")
