"""The way of a batch of requests through the stages: segment, protect, encode, backend, restore and check."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from nmt_jax.config.schema import MAX_SOURCE_TOKENS
from nmt_jax.errors import UserError, out_of_memory
from nmt_jax.inference import alignment, terminology
from nmt_jax.inference.attempts import Attempt, RetryPolicy
from nmt_jax.inference.backends.base import EncodedRequest, Ids, SearchOptions
from nmt_jax.inference.load import LoadedModel
from nmt_jax.inference.request import Request, Translation, fit_to_model
from nmt_jax.inference.stages import check, encode, join, protect, restore, segment
from nmt_jax.inference.stages.protect import Method, Protected
from nmt_jax.inference.terminology import Glossary
from nmt_jax.records import TARGET, Issue
from nmt_jax.text import placeholders


@dataclasses.dataclass(frozen=True)
class TranslateOptions:
    """The settings that all requests of one call share. `Translator.options` makes them."""

    search: SearchOptions
    as_is: bool = False  # Whether the text goes to the model untouched: not tokenised, split or protected.
    whole_lines: bool = False  # Whether lines are neither split nor protected, so that each may have several outputs.
    align: bool = False  # Whether translations get alignments and factors.


class Score(NamedTuple):
    log_probability: float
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

    def translate(self, requests: Sequence[Request], options: TranslateOptions) -> list[list[Translation]]:
        """Returns each request's translations, best first. There is always at least one."""
        edits = self.model.task.uses_text_stages and not (options.as_is or options.whole_lines)
        lines = [self._segment(self._admit(request), options, edits) for request in requests]
        sentences = [sentence for line in lines for sentence in line.sentences]
        with _reporting_memory(options.search.batch_size, options.search.beam):
            results = self._translate_sentences(
                sentences, options, RetryPolicy(self.model, edits, options.search.n_best)
            )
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
                math.fsum(itertools.islice(scores, len(pair.chunks))), (*request.issues, *pair.issues, *streams.issues)
            )
            for request, pair, streams in rows
        ]

    def score_ids(
        self, requests: Sequence[EncodedRequest], targets: Sequence[Ids], batch_size: int | None
    ) -> list[float]:
        with _reporting_memory(batch_size):
            return self.model.backend.score(requests, targets, batch_size)

    def _admit(self, request: Request) -> Request:
        """Checks a request against the model, and adds the glossary's terms that its text has."""
        request = fit_to_model(request, self.model.config, takes_prefix=self.model.task.uses_text_stages)
        if request.terms:
            self.model.task.check_glossary()
        if self.glossary and (terms := self.glossary.terms_in(request.text)):
            request = dataclasses.replace(request, terms=terminology.merge_terms(request.terms, terms))
        return request

    def _segment(self, request: Request, options: TranslateOptions, splits_sentences: bool) -> segment.Segmented:
        if not splits_sentences:
            return segment.split_for_task(request, self.model.codec, tokenize=not options.as_is)
        return segment.split_prose(request, self.model, self.glossary)

    def _translate_sentences(
        self, sentences: Sequence[Request], options: TranslateOptions, policy: RetryPolicy
    ) -> list[list[Translation]]:
        """Sends every sentence from protect to restore, and then every retry, until none is left."""
        results: dict[int, list[Translation]] = {}
        pending = {index: policy.first(sentence) for index, sentence in enumerate(sentences)}
        while pending:
            indices, attempts, pending = list(pending), list(pending.values()), {}
            all_protected = [
                protect.protect(attempt.sentence, attempt.spans, attempt.methods, self._can_read)
                for attempt in attempts
            ]
            all_drafts = self._draft(attempts, all_protected, options, policy)
            for index, attempt, protected, drafts in zip(indices, attempts, all_protected, all_drafts, strict=True):
                if attempt.constraints:
                    drafts = terminology.best_with_terms(protected.request, attempt.unconstrained, drafts)
                restored = restore.unprotect(protected, drafts)
                if retry := policy.retry(attempt, protected, drafts, restored):
                    pending[index] = retry
                else:
                    results[index] = restored
        return [results[index] for index in range(len(sentences))]

    def _draft(
        self,
        attempts: Sequence[Attempt],
        all_protected: Sequence[Protected],
        options: TranslateOptions,
        policy: RetryPolicy,
    ) -> list[list[Translation]]:
        """Encodes, searches and decodes the protected sentences. Returns what the model wrote for each."""
        indices = [index for index, protected in enumerate(all_protected) if protected.method is not Method.NO_MODEL]
        all_encoded = encode.encode([all_protected[index].request for index in indices], self.model)
        searches = [
            (index, variant, issues)
            for index, (encoded, issues) in zip(indices, all_encoded, strict=True)
            for variant in terminology.constrained_requests(encoded, attempts[index].constraints)
        ]
        all_hypotheses = self.model.backend.search([encoded for _, encoded, _ in searches], options.search)
        if not all(all_hypotheses):
            raise UserError("The model's scores are not numbers, so its weights are unusable. Train it again.")

        drafts: list[list[_Draft]] = [[] for _ in attempts]
        for (index, encoded, issues), hypotheses in zip(searches, all_hypotheses, strict=True):
            request, penalty = all_protected[index].request, options.search.length_penalty
            for hypothesis in hypotheses:
                translation = restore.decode(request, encoded, hypothesis, self.model, penalty, issues)
                drafts[index].append(_Draft(translation, encoded, hypothesis.ids))
        results = [[draft.translation for draft in row] for row in drafts]

        def needs_alignment(index: int) -> bool:
            """Spans are put back by the alignment, and a missing term finds its rival by it."""
            protected = all_protected[index]
            if options.align or protected.method is Method.REMOVED:
                return True
            return policy.needs_constraints(attempts[index], protected, results[index])

        wanted = list(filter(needs_alignment, indices)) if self.model.can_align else []
        pairs = [(all_protected[index].request.text, draft) for index in wanted for draft in drafts[index]]
        aligned = iter(self._align(pairs, options))
        for index in wanted:
            results[index] = [next(aligned) for _ in drafts[index]]
        return results

    def _finish_alignments(
        self, sentences: Sequence[Request], results: list[list[Translation]], options: TranslateOptions
    ) -> list[list[Translation]]:
        """Aligns the translations that were edited after decoding, or drops the alignments that nobody asked for."""
        if not options.align:
            return [list(map(_without_alignment, translations)) for translations in results]
        edited = [index for index, translations in enumerate(results) if translations[0].alignment is None]
        all_encoded = encode.encode([sentences[index] for index in edited], self.model)
        targets = self.model.vocab.encode([results[index][0].text for index in edited], TARGET)
        pairs = [
            (sentences[index].text, _Draft(results[index][0], encoded.request, ids[:-1]))
            for index, encoded, ids in zip(edited, all_encoded, targets, strict=True)
        ]
        aligned = dict(zip(edited, self._align(pairs, options), strict=True))
        return [[aligned[index]] if index in aligned else translations for index, translations in enumerate(results)]

    def _align(self, pairs: Sequence[tuple[str, _Draft]], options: TranslateOptions) -> list[Translation]:
        """Returns each draft with its word alignment to its source text, and its factors."""
        if not pairs:
            return []
        requests = [EncodedRequest(draft.encoded.source, draft.encoded.streams) for _, draft in pairs]
        targets = [[*draft.ids[: MAX_SOURCE_TOKENS - 1], self.model.vocab.special.eos] for _, draft in pairs]
        by_token, aligned = self.model.backend.align(requests, targets, options.search.batch_size), []
        for (source, draft), target, tokens in zip(pairs, targets, by_token, strict=True):
            texts, ids = (source, draft.translation.text), (draft.encoded.source, target)
            links, factors = alignment.align_words(self.model.annotator, texts, ids, tokens)
            aligned.append(dataclasses.replace(draft.translation, alignment=links, factors=factors))
        return aligned

    def _check(self, joined: join.Joined, was_protected: bool) -> Translation:
        translation, request, text = joined
        issues = [*request.issues, *translation.issues]
        if self.model.task.uses_text_stages:
            keeps_numbers = not self.model.config.decode.as_is
            issues += check.check(request, text, was_protected=was_protected, keeps_numbers=keeps_numbers)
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
