"""The engines of models that do not translate."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from nmt_jax.data.tokens import Sequences, model_streams
from nmt_jax.errors import out_of_memory
from nmt_jax.inference.backends.base import Candidate, Ids, Others, SearchOptions, check_batch
from nmt_jax.inference.engine import Engine, Translation, memory_remedy
from nmt_jax.inference.inputs import Input, Line
from nmt_jax.inference.load import LoadedModel
from nmt_jax.inference.notices import Notices
from nmt_jax.metrics.perplexity import perplexities
from nmt_jax.problems import word_tokenizers
from nmt_jax.records import TARGET
from nmt_jax.vocab.labels import LabelVocabulary

_NOTHING = [Translation("", 0.0)]


class _Tokenizing(Engine):
    """With `as_is`, the lines have passed the model's tokenizer already."""

    def tokenized(self, line: str) -> str:
        name = self.config.data.tokenizer
        return "\t".join(" ".join(word_tokenizers.find(name)(part)) for part in line.split("\t")) if name else line

    def as_examples(self, pairs: Iterable[tuple[Input, str]]) -> Iterable[tuple[Input, str]]:
        notices = Notices()
        for number, (source, target) in enumerate(pairs, 1):
            text = self.tokenized(self._inputs.line(number, source, notices).text)
            yield text, target if self.config.data.has_labels else self.tokenized(target)
        notices.close()

    def _window(
        self, lines: Sequence[Line], decoding: SearchOptions, as_is: bool, notices: Notices
    ) -> list[list[Translation]]:
        texts = {line.number: line.text if as_is else self.tokenized(line.text) for line in lines}
        found = self._outputs(texts, decoding, notices)
        return [found.get(number, _NOTHING) for number in texts]

    def _outputs(
        self, texts: dict[int, str], decoding: SearchOptions, notices: Notices
    ) -> dict[int, list[Translation]]:
        raise NotImplementedError


class TextGenerator(_Tokenizing):
    """A language model: it completes each line, which may be empty."""

    _output, _longest_scored = "text", None

    def _outputs(
        self, texts: dict[int, str], decoding: SearchOptions, notices: Notices
    ) -> dict[int, list[Translation]]:
        prompts = [text.rstrip() for text in texts.values()]
        encoded, most = self._encode(prompts, list(texts), notices, most=None), self.config.data.max_length
        for number in (number for number, ids in zip(texts, encoded, strict=True) if len(ids) > most):
            notices.add(number, f"the model reads only its last {most} tokens (see data.max_length).")
        encoded = [ids[-most:] for ids in encoded]
        continuations, found = self._run(encoded, [(number, 0) for number in texts], decoding), {}
        for number, prompt, ids, candidates in zip(texts, prompts, encoded, continuations, strict=True):
            self._check(number, ids, candidates[0].ids, notices)
            known = len(self.vocab.decode(ids[:-1]))  # The prompt comes back as it was given.
            found[number] = [
                self._written(prompt + self.vocab.decode([*ids[:-1], *one.ids])[known:], one, decoding)
                for one in candidates
            ]
        return found

    def _scores(self, sources: list[Ids], targets: list[Ids], batch_size: int | None, others: Others) -> list[float]:
        """A long text is split as in training. Its prompt goes before the first chunk."""
        most, end = self.config.data.max_length, [self.vocab.special.eos]
        chunks, counts = _lists(Sequences.of(targets).in_chunks(most)), [-(-len(ids) // most) for ids in targets]
        prompts = [
            end if at else ids[-most:] for ids, count in zip(sources, counts, strict=True) for at in range(count)
        ]
        scores = iter(self._backend.score(prompts, chunks, batch_size))
        return [math.fsum(itertools.islice(scores, count)) for count in counts]

    def perplexities(self, lines: Sequence[str], batch_size: int | None) -> dict[str, float]:
        """The lines are split or joined as in training."""
        text = Sequences.of(self._encode(lines, range(1, len(lines) + 1), notices := Notices(), TARGET, most=None))
        notices.close()
        chunks = _lists(model_streams({TARGET: text}, self.config)[TARGET])
        with out_of_memory(memory_remedy(batch_size := check_batch(batch_size))):
            scores = self._backend.score([[self.vocab.special.eos]] * len(chunks), chunks, batch_size)
        return perplexities(-math.fsum(scores), int(text.lengths.sum()), lines)


class Classifier(_Tokenizing):
    @property
    def takes_pairs(self) -> bool:
        assert isinstance(self.vocab, LabelVocabulary)
        return self.vocab.pairs

    def _outputs(
        self, texts: dict[int, str], decoding: SearchOptions, notices: Notices
    ) -> dict[int, list[Translation]]:
        texts, most = {number: text for number, text in texts.items() if text.strip()}, self.config.data.max_length
        sources = self._encode(list(texts.values()), list(texts), notices, most=None)
        for (number, text), ids in zip(texts.items(), sources, strict=True):
            if self.takes_pairs and "\t" not in text.strip():
                notices.add(number, "the model takes two texts with a tab between them, and this is one.")
            if len(ids) > most:
                notices.add(number, f"the model reads only {most} of its tokens (see data.max_length).")
        sources = _lists(Sequences.of(sources).cut(most, self.vocab.special.eos))
        found = self._run(sources, [(number, 0) for number in texts], decoding)
        return {number: self._texts(candidates, decoding) for number, candidates in zip(texts, found, strict=True)}


class Tagger(_Tokenizing):
    def _outputs(
        self, texts: dict[int, str], decoding: SearchOptions, notices: Notices
    ) -> dict[int, list[Translation]]:
        assert isinstance(self.vocab, LabelVocabulary)
        words = {number: text.split() for number, text in texts.items() if text.strip()}
        spelt = self.vocab.words(set(itertools.chain(*words.values())))
        parts = {number: list(self._parts([spelt[word] for word in own])) for number, own in words.items()}
        origins = [(number, index) for number, sources in parts.items() for index in range(len(sources))]
        found, results = iter(self._run(list(itertools.chain(*parts.values())), origins, decoding)), {}
        for number, own in parts.items():
            each = [next(found) for _ in own]
            if len(own) > 1:
                notices.add(
                    number,
                    f"it has more than the model's {self.config.data.max_length} tokens, and is tagged in parts.",
                )
                best = [candidates[0] for candidates in each]
                each = [[Candidate([tag for part in best for tag in part.ids], sum(part.score for part in best))]]
            tokens = tuple(words[number])
            results[number] = [dataclasses.replace(one, words=tokens) for one in self._texts(each[0], decoding)]
        return results

    def _parts(self, words: Sequence[list[int]]) -> Iterator[Ids]:
        """Sources of whole words. A word that fills a source alone is cut."""
        most, part = self.config.data.max_length, list[int]()
        for ids in words:
            if part and len(part) + len(ids) >= most:
                yield [*part, self.vocab.special.eos]
                part = []
            part += ids[: most - 1 - most % 2]  # An odd count, so that it does not end in glue.
        yield [*part, self.vocab.special.eos]


def _lists(sequences: Sequences) -> list[Ids]:
    return [ids.tolist() for ids in sequences.take(slice(None))]


def engine_for(model: LoadedModel) -> Engine:
    engines = {"translation": Engine, "language_model": TextGenerator, "classification": Classifier, "tagging": Tagger}
    return engines[model.config.data.task](model)
