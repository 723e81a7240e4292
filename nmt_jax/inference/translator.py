"""Text in, text out."""

import dataclasses
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence

from nmt_jax.config.schema import LONGEST_SOURCE
from nmt_jax.errors import UserError
from nmt_jax.inference import segmenting
from nmt_jax.inference.backend import Decoding, Ids, check_batch, checked_like, length_limit
from nmt_jax.inference.notices import Notices
from nmt_jax.inference.opening import Running, start
from nmt_jax.inference.windows import in_windows
from nmt_jax.records import SIDES, SOURCE, Direction, is_text

_ADDRESS = re.compile(r"\b(?:https?://|www\.)\S*[\w/]|(?<![\w.+-])[\w.+-]{1,64}@[\w-]+\.[\w.-]*\w")


@dataclasses.dataclass(frozen=True)
class Translation:
    text: str
    score: float  # The log-probability over the length penalty. A line that was split has the mean of its parts.


class Engine:
    """Translates windows of lines with one model. `Translator` is its public face."""

    def __init__(self, model: Running) -> None:
        self.config, self.vocab, self.step, self._backend = model
        self._language_tokens = tuple(self.vocab.spelling().languages.values())
        self._unknown = "it has words or characters that the model does not know."
        if self.vocab.kind == "imported":
            self._unknown = "it has characters that the model does not know. `train --init` can add them."

    def translate(
        self, windows: Iterable[Sequence[str]], decoding: Decoding, as_is: bool
    ) -> Iterator[list[tuple[str, list[Translation]]]]:
        """Yields each window's lines with their translations, best first. Every line has at least one."""
        notices, first = Notices(), 1
        for lines in windows:
            found = self._window(lines, first, decoding, as_is or decoding.n_best > 1, notices)
            yield list(zip(lines, found, strict=True))
            first += len(lines)
        notices.close()

    def score(self, windows: Iterable[Sequence[tuple[str, str]]], batch_size: int | None) -> Iterator[list[float]]:
        notices, first = Notices(), 1
        for pairs in windows:
            numbers = range(first, first + len(pairs))
            sides = zip(zip(*pairs, strict=True), SIDES, strict=True)
            sources, targets = (self._encode(texts, numbers, notices, side) for texts, side in sides)
            yield self._backend.score(sources, targets, check_batch(batch_size))
            first += len(pairs)
        notices.close()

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

    def _encode(self, texts: Sequence[str], numbers: Sequence[int], notices: Notices, side: str = SOURCE) -> list[Ids]:
        encoded: list[Ids] = []
        for number, text, ids in zip(numbers, texts, self.vocab.encode(texts, side), strict=True):
            if text.startswith(self._language_tokens):
                notices.add(number, "it begins with a language token, which is read as text. Use --target_lang.")
            if self.vocab.special.unknown in ids:
                notices.add(number, self._unknown)
            if len(ids) > LONGEST_SOURCE:
                notices.add(number, f"cut to its first {LONGEST_SOURCE} tokens, the most that a model takes whole.")
            encoded.append(ids[: min(len(ids), LONGEST_SOURCE) - 1] + ids[-1:])
        return encoded

    def _search(
        self, sources: Sequence[Ids], numbers: Sequence[int], decoding: Decoding, notices: Notices
    ) -> list[list[Translation]]:
        found = self._backend.search(sources, decoding)
        if not all(found):
            raise UserError("The model's scores are not numbers, so its weights are unusable. Train it again.")
        for number, source, (best, *_) in zip(numbers, sources, found, strict=True):
            if len(best.ids) + 1 >= length_limit(len(source), self.config.decode):
                notices.add(number, "the translation was stopped at its length limit (see decode.length_ratio).")
            if self.vocab.special.unknown in best.ids:
                notices.add(number, "the translation has a gap, where the model wrote its token for unknown text.")
        return [[Translation(self.vocab.decode(ids), score) for ids, score in candidates] for candidates in found]


class Translator:
    """A trained model, ready to translate.

    `model` is a workdir, a model folder, an exported folder or `hf:NAME_OR_FOLDER`. A workdir gives its best model, or
    the checkpoint of `step`. `dtype` is `float32`, `bfloat16` or `int8`; by default the weights are used as they are
    stored. The languages and `prefix` tell an imported model what to translate.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        step: int | None = None,
        dtype: str | None = None,
        source_lang: str | None = None,
        target_lang: str | None = None,
        prefix: str | None = None,
    ) -> None:
        step = None if step is None else checked_like("step", step, "train.steps")
        for name, text in {"source_lang": source_lang, "target_lang": target_lang, "prefix": prefix}.items():
            checked_like(name, "" if text is None else text, "data.prefix")
        direction = Direction(source_lang or "", target_lang or "", prefix)
        self._engine = Engine(start(os.fspath(model), step, dtype, direction))

    def translate(
        self,
        lines: Iterable[str],
        *,
        beam: int | None = None,
        length_penalty: float | None = None,
        batch_size: int | None = None,
        as_is: bool = False,
    ) -> list[str]:
        """One translation for each line. Lines are split into sentences first, unless `as_is` is set."""
        decoding = Decoding.choose(self._engine.config.decode, beam, length_penalty, 1, batch_size)
        return [translations[0].text for translations in self._translate(lines, decoding, as_is)]

    def n_best(
        self,
        lines: Iterable[str],
        n: int,
        *,
        beam: int | None = None,
        length_penalty: float | None = None,
        batch_size: int | None = None,
    ) -> list[list[Translation]]:
        """Up to `n` translations of each whole line, best first."""
        decoding = Decoding.choose(self._engine.config.decode, beam, length_penalty, n, batch_size)
        return self._translate(lines, decoding, as_is=True)

    def score(self, sources: Iterable[str], targets: Iterable[str], *, batch_size: int | None = None) -> list[float]:
        """The natural logarithm of each target's probability, given its source."""
        sources, targets = list(_texts(sources)), list(_texts(targets))
        if len(sources) != len(targets):
            raise UserError(f"There are {len(sources)} sources but {len(targets)} targets. Give one of each a pair.")
        windows = in_windows(zip(sources, targets, strict=True))
        return list(itertools.chain.from_iterable(self._engine.score(windows, batch_size)))

    def _translate(self, lines: Iterable[str], decoding: Decoding, as_is: bool) -> list[list[Translation]]:
        windows = self._engine.translate(in_windows(_texts(lines)), decoding, as_is)
        return [translations for window in windows for _, translations in window]


def _texts(lines: Iterable[str]) -> Iterator[str]:
    """The lines without their line ends, so that an open file will do."""
    if isinstance(lines, str) or not isinstance(lines, Iterable):
        raise UserError(f'Give a list of lines, such as ["Hello."], and not {lines!r:.80}.')
    for number, line in enumerate(lines, 1):
        if not is_text(line):
            raise UserError(f"Line {number} is {line!r:.80}, which is not text. Give a string for each line.")
        yield line.rstrip("\r\n")
