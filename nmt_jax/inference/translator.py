"""The public face of a trained model."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from nmt_jax.config.schema import check_argument
from nmt_jax.errors import UserError
from nmt_jax.inference.backends.base import SearchOptions
from nmt_jax.inference.inputs import Input
from nmt_jax.inference.load import LoadOptions, load_model
from nmt_jax.inference.results import Translation
from nmt_jax.inference.tasks import engine_for
from nmt_jax.inference.windows import in_windows
from nmt_jax.io import logs
from nmt_jax.records import Direction, is_text

Name = str | os.PathLike[str]


class Translator:
    """A trained model, ready to translate.

    `model` is a workdir, a model folder, an exported folder or `hf:NAME_OR_FOLDER`. A workdir gives its best model, or
    the checkpoint of `step`. `dtype` is `float32`, `bfloat16` or `int8`; by default the weights are used as they are
    stored. The languages and `prefix` tell an imported or a multilingual model what to translate.

    A language model completes each line, a classifier gives its label, and a tagger gives a tag for each word.
    `max_tokens` replaces the model's limit on the length of what it writes.

    A list of models is an ensemble, with `weights`, whose probabilities mix in a `linear` or a `log_linear` way.
    A list of steps, or the `average` of the newest so many, takes the mean of those checkpoints.

    `glossary` is a file of source and target terms, in any format of a corpus.

    A line is a text, or a dict of `source` and any of `source2`, `source_factor1`, `target_prefix` and their like.
    """

    def __init__(
        self,
        model: Name | Sequence[Name],
        *,
        step: int | Sequence[int] | None = None,
        dtype: str | None = None,
        source_lang: str | None = None,
        target_lang: str | None = None,
        prefix: str | None = None,
        max_tokens: int | None = None,
        average: int | None = None,
        weights: Sequence[float] | None = None,
        ensemble: str = "linear",
        shortlist: Name | None = None,
        shortlist_size: int | None = None,
        devices: Sequence[int] | str = (),
        glossary: Name | None = None,
    ) -> None:
        if isinstance(step, list | tuple):
            step = [check_argument("step", one, "train.steps") for one in step] or None
        elif step is not None:
            step = check_argument("step", step, "train.steps")
        names = [model] if isinstance(model, str | os.PathLike) else model
        if not (isinstance(names, list | tuple) and names and all(isinstance(one, str | os.PathLike) for one in names)):
            raise UserError(f"model is {model!r:.80}. Give a folder or hf:NAME, or a list of them.")
        table, chosen = (
            os.fspath(shortlist) if shortlist else None,
            check_argument("mesh.devices", devices, "mesh.devices"),
        )
        options = LoadOptions(average, weights, ensemble, table, shortlist_size, chosen)
        for name, text in {"source_lang": source_lang, "target_lang": target_lang, "prefix": prefix}.items():
            check_argument(name, "" if text is None else text, "data.prefix")
        direction = Direction(source_lang or "", target_lang or "", prefix)
        with logs.preserve_root_logger():
            running = load_model(list(map(os.fspath, names)), step, dtype, direction, None, max_tokens, options)
        self._engine = engine_for(running)
        if glossary is not None:
            path = os.fspath(glossary) if isinstance(glossary, os.PathLike) else glossary
            self._engine.use_glossary(check_argument("glossary", path, "data.prefix"))

    def translate(
        self,
        lines: Iterable[Input],
        *,
        beam: int | None = None,
        length_penalty: float | None = None,
        batch_size: int | None = None,
        as_is: bool = False,
        unknown: str | None = None,
        no_repeat_ngram: int = 0,
    ) -> list[str]:
        """One translation for each line. Lines are split into sentences first, unless `as_is` is set."""
        decoding = SearchOptions.choose(self._engine.config.decode, beam, length_penalty, 1, batch_size)
        return [
            translations[0].text
            for translations in self._translate(lines, decoding.steered(unknown, no_repeat_ngram), as_is)
        ]

    def n_best(
        self,
        lines: Iterable[Input],
        n: int,
        *,
        beam: int | None = None,
        length_penalty: float | None = None,
        batch_size: int | None = None,
        unknown: str | None = None,
        no_repeat_ngram: int = 0,
        align: bool = False,
    ) -> list[list[Translation]]:
        """Up to `n` translations of each whole line, best first. With `align`, they have alignments and factors."""
        decoding = SearchOptions.choose(self._engine.config.decode, beam, length_penalty, n, batch_size)
        return self._translate(lines, decoding.steered(unknown, no_repeat_ngram, align), as_is=False, whole=True)

    def sample(
        self,
        lines: Iterable[Input],
        n: int = 1,
        *,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
        batch_size: int | None = None,
        unknown: str | None = None,
        no_repeat_ngram: int = 0,
        align: bool = False,
    ) -> list[list[Translation]]:
        """`n` random outputs for each whole line, best first. The same lines and `seed` give the same again."""
        decoding = SearchOptions.choose(
            self._engine.config.decode,
            None,
            None,
            n,
            batch_size,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
        )
        return self._translate(lines, decoding.steered(unknown, no_repeat_ngram, align), as_is=False, whole=True)

    def score(self, sources: Iterable[Input], targets: Iterable[str], *, batch_size: int | None = None) -> list[float]:
        """The natural logarithm of each target's probability, given its source. A language model's is a prompt."""
        sources, targets = list(_texts(sources)), list(_texts(targets))
        if not all(map(is_text, targets)):
            raise UserError("A target is not text. Give a string for each, and its factors in its source's dict.")
        if len(sources) != len(targets):
            raise UserError(f"There are {len(sources)} sources but {len(targets)} targets. Give one of each a pair.")
        windows = in_windows(self._engine.as_examples(zip(sources, targets, strict=True)))
        return list(itertools.chain.from_iterable(self._engine.score(windows, batch_size)))

    def _translate(
        self, lines: Iterable[Input], decoding: SearchOptions, as_is: bool, whole: bool = False
    ) -> list[list[Translation]]:
        windows = self._engine.translate(in_windows(_texts(lines)), decoding, as_is, whole)
        return [translations for window in windows for _, translations in window]


def _texts(lines: Iterable[Any]) -> Iterator[Any]:
    """The lines without their line ends, so that an open file will do."""
    if isinstance(lines, str | Mapping) or not isinstance(lines, Iterable):
        raise UserError(f'Give a list of lines, such as ["Hello."], and not {lines!r:.80}.')
    for number, line in enumerate(lines, 1):
        if isinstance(line, Mapping):
            yield {name: text.rstrip("\r\n") if is_text(text) else text for name, text in line.items()}
            continue
        if not is_text(line):
            raise UserError(f"Line {number} is {line!r:.80}, which is not text. Give a string for each line.")
        yield line.rstrip("\r\n")
