"""Text in, text out."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from nmt_jax.config.schema import LONGEST_SOURCE
from nmt_jax.errors import UserError
from nmt_jax.inference import segmenting
from nmt_jax.inference.backend import Candidate, Decoding, Ids, check_batch, length_limit
from nmt_jax.inference.notices import Notices
from nmt_jax.inference.opening import Running
from nmt_jax.records import SIDES, SOURCE

_ADDRESS = re.compile(r"\b(?:https?://|www\.)\S*[\w/]|(?<![\w.+-])[\w.+-]{1,64}@[\w-]+\.[\w.-]*\w")


@dataclasses.dataclass(frozen=True)
class Translation:
    text: str
    score: float  # The log-probability over the length penalty. A line that was split has the mean of its parts.
    words: tuple[str, ...] = ()  # Those that a tagger has tagged.


class Engine:
    """Translates windows of lines with one model. `Translator` is its public face."""

    _output = "translation"
    _longest_scored: int | None = LONGEST_SOURCE

    def __init__(self, model: Running) -> None:
        self.config, self.vocab, self.step, self._backend = model
        self._language_tokens = tuple(self.vocab.spelling().languages.values())
        self._drawn = 0
        self._unknown = "it has words or characters that the model does not know."
        if self.vocab.kind == "imported":
            self._unknown = "it has characters that the model does not know. `train --init` can add them."

    def translate(
        self, windows: Iterable[Sequence[str]], decoding: Decoding, as_is: bool, whole: bool = False
    ) -> Iterator[list[tuple[str, list[Translation]]]]:
        """Yields each window's lines with their translations, best first. Every line has at least one.

        With `whole`, or with several translations a line, no line is split into sentences.
        """
        notices, first, self._drawn = Notices(), 1, 0
        as_is = as_is or (self.config.data.task == "translation" and (whole or decoding.n_best > 1))
        for lines in windows:
            found = self._window(lines, first, decoding, as_is, notices)
            yield list(zip(lines, found, strict=True))
            first += len(lines)
        notices.close()

    def as_examples(self, pairs: Iterable[tuple[str, str]]) -> Iterable[tuple[str, str]]:
        """Raw pairs, as a corpus would be read for this model."""
        return pairs

    def score(self, windows: Iterable[Sequence[tuple[str, str]]], batch_size: int | None) -> Iterator[list[float]]:
        notices, first = Notices(), 1
        for pairs in windows:
            numbers = range(first, first + len(pairs))
            sides = zip(zip(*pairs, strict=True), SIDES, strict=True)
            sources, targets = (
                self._encode(texts, numbers, notices, side, self._longest_scored) for texts, side in sides
            )
            yield self._scores(sources, targets, check_batch(batch_size))
            first += len(pairs)
        notices.close()

    def _scores(self, sources: list[Ids], targets: list[Ids], batch_size: int | None) -> list[float]:
        return self._backend.score(sources, targets, batch_size)

    def _window(
        self, lines: Sequence[str], first: int, decoding: Decoding, as_is: bool, notices: Notices
    ) -> list[list[Translation]]:
        parts = {
            number: [line] if as_is else self._split(line, number, notices)
            for number, line in enumerate(lines, first)
            if line.strip() and (as_is or any(map(str.isalnum, line)))
        }
        numbers = [number for number, texts in parts.items() for _ in texts]
        texts = [text if as_is else text.strip() for text in itertools.chain(*parts.values())]
        found = iter(self._search(self._encode(texts, numbers, notices), numbers, decoding, notices))
        results = []
        for number, line in enumerate(lines, first):
            if number not in parts:
                translations = [Translation(line if line.strip() else "", 0.0)]  # It has nothing to translate.
            elif as_is:
                translations = next(found)
            else:
                best = [next(found)[0] for _ in parts[number]]
                text = segmenting.join(parts[number], [part.text.strip() for part in best])
                translations = [Translation(text, sum(part.score for part in best) / len(best))]
            if any(address not in translations[0].text for address in _ADDRESS.findall(line)):
                notices.add(number, "a web or mail address did not come through unchanged.")
            results.append(translations)
        return results

    def _split(self, line: str, number: int, notices: Notices) -> list[str]:
        most = self.config.data.max_length
        parts = segmenting.split(
            line, lambda text: len(self.vocab.encode([text])[0]) <= most, self.config.data.source_lang
        )
        if parts.forced:
            notices.add(number, f"a sentence has more than the model's {most} tokens, and is translated in parts.")
        return parts.texts

    def _encode(
        self,
        texts: Sequence[str],
        numbers: Sequence[int],
        notices: Notices,
        side: str = SOURCE,
        most: int | None = LONGEST_SOURCE,
    ) -> list[Ids]:
        encoded: list[Ids] = []
        for number, text, ids in zip(numbers, texts, self.vocab.encode(texts, side), strict=True):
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

    def _search(
        self, sources: Sequence[Ids], numbers: Sequence[int], decoding: Decoding, notices: Notices
    ) -> list[list[Translation]]:
        found = self._run(sources, decoding)
        for number, source, (best, *_) in zip(numbers, sources, found, strict=True):
            self._check(number, source, best, notices)
        return list(map(self._texts, found))

    def _run(self, sources: Sequence[Ids], decoding: Decoding) -> list[list[Candidate]]:
        found = self._backend.search(sources, dataclasses.replace(decoding, drawn=self._drawn))
        self._drawn += len(sources)
        if not all(found):
            raise UserError("The model's scores are not numbers, so its weights are unusable. Train it again.")
        return found

    def _check(self, number: int, source: Ids, best: Candidate, notices: Notices) -> None:
        if len(best.ids) + 1 >= length_limit(len(source), self.config.decode):
            key = "decode.length_ratio" if self.config.decode.length_ratio else "--max_tokens"
            notices.add(number, f"the {self._output} was stopped at its length limit (see {key}).")
        if self.vocab.special.unknown in best.ids:
            notices.add(number, f"the {self._output} has a gap, where the model wrote its token for unknown text.")

    def _texts(self, candidates: Sequence[Candidate]) -> list[Translation]:
        return [Translation(self.vocab.decode(ids), score) for ids, score in candidates]
