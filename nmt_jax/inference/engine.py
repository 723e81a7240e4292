"""Text in, text out."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nmt_jax.config.schema import MAX_SOURCE_TOKENS
from nmt_jax.errors import UserError, out_of_memory
from nmt_jax.inference import alignment
from nmt_jax.inference.backends.base import NO_OTHERS, Candidate, Ids, Others, SearchOptions, check_batch, length_limit
from nmt_jax.inference.glossary import Glossary
from nmt_jax.inference.inputs import Input, Inputs, Line
from nmt_jax.inference.load import LoadedModel
from nmt_jax.inference.markup import Careful
from nmt_jax.inference.notices import Held, Notices
from nmt_jax.inference.results import Found, Translation
from nmt_jax.inference.terminology import LEAST_BEAM
from nmt_jax.records import SOURCE, TARGET
from nmt_jax.streams import TARGET_PREFIX
from nmt_jax.text import numbers, placeholders, segmentation


class Engine:
    """Translates windows of lines with one model. `Translator` is its public face.

    A call keeps no state here, so several threads may use one engine at once.
    """

    _output = "translation"
    _longest_scored: int | None = MAX_SOURCE_TOKENS

    def __init__(self, model: LoadedModel) -> None:
        self.config, self.vocab, self.step, self._backend = model
        self._language_tokens = tuple(self.vocab.tokenizer_spec().languages.values())
        self._inputs = Inputs(self.config, self.vocab)
        self._glossary: Glossary | None = None
        self._unknown = "it has words or characters that the model does not know."
        if self.vocab.kind == "imported":
            self._unknown = "it has characters that the model does not know. `train --init` can add them."

    @property
    def can_explain(self) -> bool:
        """Whether it gives alignments and factors."""
        attends = self.config.data.task == "translation" and not self.config.model.prepend_input
        return attends and self._backend.explains

    @property
    def takes_pairs(self) -> bool:
        """Whether a line is two texts with a tab between them."""
        return False

    def use_glossary(self, name: str) -> None:
        data = self.config.data
        if data.task != "translation":
            raise UserError(f"A glossary is for translation, and this model has data.task={data.task}. Leave it out.")
        self._glossary = Glossary.read(name, data.source_lang, data.target_lang)

    def translate(
        self,
        windows: Iterable[Sequence[Input]],
        decoding: SearchOptions,
        as_is: bool,
        whole: bool = False,
        notices: Notices | None = None,
    ) -> Iterator[list[tuple[str, list[Translation]]]]:
        """Yields each window's sources with their translations, best first. Every line has at least one.

        No line is split into sentences with `whole`, with several translations a line, or if it has other streams.
        """
        if decoding.explains and not self.can_explain:
            raise UserError("Alignments and factors need a translation model with no prepended input, run by JAX.")
        if decoding.no_repeat and self.config.data.has_labels:
            raise UserError("no_repeat_ngram does not apply to a model that writes labels. Leave it out.")
        notices, first = notices or Notices(), 1
        whole = whole or decoding.n_best > 1 or self.config.decode.as_is
        as_is = as_is or (self.config.data.task == "translation" and whole)
        for window in windows:
            lines = [self._inputs.line(number, given, notices) for number, given in enumerate(window, first)]
            if self._glossary and first == 1:
                self._glossary.check_direction([line.text for line in lines])
            with out_of_memory(memory_remedy(decoding.batch_size, decoding.beam)):
                found = self._window(lines, decoding, as_is, notices)
            yield [(line.text, translations) for line, translations in zip(lines, found, strict=True)]
            first += len(lines)
        notices.close()

    def as_examples(self, pairs: Iterable[tuple[Input, str]]) -> Iterable[tuple[Input, str]]:
        """Raw pairs, as a corpus would be read for this model."""
        return pairs

    def score(self, windows: Iterable[Sequence[tuple[Input, str]]], batch_size: int | None) -> Iterator[list[float]]:
        notices, first = Notices(), 1
        for pairs in windows:
            pairs = list(map(self._as_trained, pairs))
            places, texts = range(first, first + len(pairs)), [target for _, target in pairs]
            given = (source if isinstance(source, str) else {**source, TARGET: target} for source, target in pairs)
            lines = [self._inputs.line(*own, notices, of_pair=True) for own in zip(places, given, strict=True)]
            sources = self._encode([line.text for line in lines], places, notices, SOURCE, self._longest_scored)
            targets = self._encode(texts, places, notices, TARGET, self._longest_scored)
            others, batch_size = self._inputs.encode(lines, notices, texts), check_batch(batch_size)
            with out_of_memory(memory_remedy(batch_size)):
                scores = self._scores(sources, targets, batch_size, others)
            yield scores
            first += len(pairs)
        notices.close()

    def _as_trained(self, pair: tuple[Input, str]) -> tuple[Input, str]:
        data = self.config.data
        if not (isinstance(pair[0], str) and data.placeholders and data.task == "translation"):
            return pair
        source, target = placeholders.mask(pair[0], [pair[1]])
        return source, target

    def _scores(self, sources: list[Ids], targets: list[Ids], batch_size: int | None, others: Others) -> list[float]:
        return self._backend.score(sources, targets, batch_size, others)

    def _window(
        self, lines: Sequence[Line], decoding: SearchOptions, as_is: bool, notices: Notices
    ) -> list[list[Translation]]:
        """Splits the lines into sentences, translates them all together, and joins each line's again."""
        parts = {line.number: self._split(line, as_is, notices) for line in lines}
        sentences = [
            line if as_is or line.others else line._replace(text=text.strip(), part=index)
            for line in lines
            for index, text in enumerate(parts[line.number])
        ]
        searched = self._careful(sentences, decoding, as_is)
        for sentence, outcome in zip(sentences, searched, strict=True):
            for notice in outcome.notices:
                notices.add(sentence.number, notice)
        remaining, results = (outcome.translations for outcome in searched), []
        for line in lines:
            if not parts[line.number]:
                translations = [_copied(line.text, decoding)]
            elif as_is or line.others:
                translations = next(remaining)
            else:
                translations = [_joined(parts[line.number], [next(remaining)[0] for _ in parts[line.number]])]
            for problem in self._problems(line.text, translations[0].text, as_is):
                notices.add(line.number, problem)
            results.append(translations)
        return results

    def _problems(self, source: str, translation: str, as_is: bool) -> Iterator[str]:
        """The warnings about what a line's translation has lost or left untranslated."""
        if placeholders.any_missing(source, translation):
            yield "a placeholder, a tag, or a web or mail address did not come through unchanged."
        if not as_is and placeholders.has_choices(source):
            yield "an ICU plural or select is copied, and not translated."
        if not self.config.decode.as_is and numbers.numbers_differ(source, translation):
            yield "a number is changed or missing in the translation."
        if self._glossary and self._glossary.lacks(source, translation):
            yield "a term of the glossary is missing in the translation."

    def _careful(self, lines: Sequence[Line], decoding: SearchOptions, as_is: bool) -> list[Found]:
        def search(own: Sequence[Line], aligns: bool, terms: Others) -> list[Found]:
            asked = dataclasses.replace(decoding, explains=decoding.explains or (aligns and self.can_explain))
            if terms and not asked.sampling:
                asked = dataclasses.replace(asked, beam=max(asked.beam, LEAST_BEAM))
            return self._search(asked, own, terms) if own else []

        careful = Careful(search, self.vocab, self._glossary, self._backend.takes_terms, self.config.data.placeholders)
        found = careful(lines, as_is, rewrites=decoding.n_best == 1)
        if decoding.explains and (
            changed := [at for at, own in enumerate(found) if own.translations[0].alignment is None]
        ):
            results = [found[at].translations for at in changed]
            targets = [[Candidate(ids[:-1], 0)] for ids in self.vocab.encode([own[0].text for own in results], TARGET)]
            sources = self._encode([lines[at].text for at in changed], changed, Held())
            self._explain([lines[at] for at in changed], sources, NO_OTHERS, targets, results, decoding.batch_size)
        return found

    def _split(self, line: Line, as_is: bool, notices: Notices) -> list[str]:
        """What goes to the model, which is nothing if the line has nothing to translate."""
        if as_is or not line.text.strip():
            return [line.text] if line.text.strip() else []
        if not (line.others or placeholders.has_words(line.text)):
            return []
        most = self.config.data.max_length
        parts = segmentation.split(
            line.text, lambda text: len(self.vocab.encode([text])[0]) <= most, self.config.data.source_lang
        )
        if line.others:
            if parts.texts[1:]:
                notices.add(line.number, f"it is not split into sentences, for it has a {min(line.others)}.")
            return [line.text]
        if parts.forced:
            notices.add(line.number, f"a sentence has more than the model's {most} tokens, and is translated in parts.")
        return parts.texts

    def _encode(
        self,
        texts: Sequence[str],
        places: Sequence[int],
        notices: Notices,
        side: str = SOURCE,
        most: int | None = MAX_SOURCE_TOKENS,
    ) -> list[Ids]:
        encoded: list[Ids] = []
        for number, text, ids in zip(places, texts, self.vocab.encode(texts, side), strict=True):
            if text.startswith(self._language_tokens):
                notices.add(number, "it begins with a language token, which is read as text. Use --target_lang.")
            if self.vocab.special.unknown in ids:
                is_label = side != SOURCE and self.config.data.has_labels
                notices.add(number, "it has a label that the model does not know." if is_label else self._unknown)
            if most and len(ids) > most:
                notices.add(number, f"cut to its first {most} tokens, the most that a model takes whole.")
                ids = ids[: most - 1] + ids[-1:]
            encoded.append(ids)
        return encoded

    def _search(self, decoding: SearchOptions, lines: Sequence[Line], terms: Others) -> list[Found]:
        origins, notices = [line.origin for line in lines], Held()
        lines = [line._replace(number=index) for index, line in enumerate(lines)]  # Notices are held by index.
        sources = self._encode([line.text for line in lines], range(len(lines)), notices)
        others = self._inputs.encode(lines, notices)
        found, results = self._run(sources, origins, decoding, {**others, **terms}), []
        for at, (line, candidates) in enumerate(zip(lines, found, strict=True)):
            longest = max([sources[at], *(others[name][at] for name in self.config.model.source_streams[1:])], key=len)
            given = len(others[TARGET_PREFIX][at]) if TARGET_PREFIX in others else 0
            self._check(line.number, longest, candidates[0].ids[given:], notices)
            results.append(
                [self._written(self._inputs.with_prefix(line, one.ids), one, decoding) for one in candidates]
            )
        if decoding.explains:
            self._explain(lines, sources, others, found, results, decoding.batch_size)
        return [Found(own, notices.by_line[at]) for at, own in enumerate(results)]

    def _explain(
        self,
        lines: Sequence[Line],
        sources: Sequence[Ids],
        others: Others,
        found: Sequence[Sequence[Candidate]],
        results: list[list[Translation]],
        batch_size: int | None,
    ) -> None:
        """Adds the alignment and the factors to each of `results`."""
        places = [(at, rank) for at, candidates in enumerate(found) for rank in range(len(candidates))]
        targets = [[*found[at][rank].ids[: MAX_SOURCE_TOKENS - 1], self.vocab.special.eos] for at, rank in places]
        inputs: Mapping[str, list[Ids]] = {
            name: [others[name][at] for at, _ in places] for name in self.config.model.other_inputs if places
        }
        told = self._backend.explain([sources[at] for at, _ in places], targets, batch_size, inputs)
        for (at, rank), target, own in zip(places, targets, told, strict=True):
            texts = lines[at].text, results[at][rank].text
            links, values = alignment.of_words(self._inputs.annotator, texts, (sources[at], target), own)
            results[at][rank] = dataclasses.replace(results[at][rank], alignment=links, factors=values)

    def _run(
        self,
        sources: Sequence[Ids],
        origins: Iterable[tuple[int, int]],
        decoding: SearchOptions,
        others: Others = NO_OTHERS,
    ) -> list[list[Candidate]]:
        """Searches each source. `origins` are as `SearchOptions` describes them."""
        candidates = self._backend.search(sources, dataclasses.replace(decoding, origins=tuple(origins)), others)
        if not all(candidates):
            raise UserError("The model's scores are not numbers, so its weights are unusable. Train it again.")
        return candidates

    def _check(self, number: int, source: Ids, written: Ids, notices: Notices) -> None:
        if len(written) + 1 >= length_limit(len(source), self.config.decode):
            key = "decode.length_ratio" if self.config.decode.length_ratio else "--max_tokens"
            notices.add(number, f"the {self._output} was stopped at its length limit (see {key}).")
        if self.vocab.special.unknown in written:
            notices.add(number, f"the {self._output} has a gap, where the model wrote its token for unknown text.")

    def _written(self, text: str, candidate: Candidate, decoding: SearchOptions) -> Translation:
        offset = self.config.decode.length_offset
        divisor = ((offset + len(candidate.ids) + 1) / (offset + 1)) ** decoding.length_penalty
        return Translation(text, candidate.score, log_probability=candidate.score * divisor)

    def _texts(self, candidates: Sequence[Candidate], decoding: SearchOptions) -> list[Translation]:
        return [self._written(self.vocab.decode(one.ids), one, decoding) for one in candidates]


def memory_remedy(batch_size: int | None, beam: int = 1) -> str:
    """Says what to lower when a batch does not fit in memory. A batch holds `batch_size` times `beam` hypotheses."""
    remedies = []
    if batch_size is None:
        remedies.append("give a small batch_size, such as 8")
    elif batch_size > 1:
        remedies.append(f"lower batch_size, which is {batch_size}")
    if beam > 1:
        remedies.append(f"lower beam, which is {beam}")
    if batch_size == 1:
        remedies.append("use shorter lines, a lower max_tokens or a smaller dtype")
    return f"{', or '.join(remedies).capitalize()}."


def _copied(line: str, decoding: SearchOptions) -> Translation:
    links = tuple((word, word) for word in range(len(line.split()))) if decoding.explains else None
    return Translation(line if line.strip() else "", 0.0, alignment=links)


def _joined(sources: Sequence[str], parts: Sequence[Translation]) -> Translation:
    text = segmentation.join(sources, [part.text.strip() for part in parts])
    score, total = sum(part.score for part in parts) / len(parts), sum(part.log_probability for part in parts)
    if parts[0].alignment is None:
        return Translation(text, score, log_probability=total)
    each = [
        (source, part.text, part.alignment or (), part.factors) for source, part in zip(sources, parts, strict=True)
    ]
    return Translation(text, score, (), total, *alignment.joined(("".join(sources), text), each))
