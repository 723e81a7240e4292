"""`Translator`, the public interface of a trained model."""

import copy
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from nmt_jax.config.loading import load_settings
from nmt_jax.config.schema import Config, check_argument
from nmt_jax.data.tokens import Sequences
from nmt_jax.errors import UserError, argument
from nmt_jax.inference.backends.base import Backend, EncodedRequest, Feature, SearchOptions, check_batch_size
from nmt_jax.inference.load import LoadedModel, LoadOptions, load_model, model_names
from nmt_jax.inference.memory import TranslationMemory
from nmt_jax.inference.notices import Notices, is_silenced
from nmt_jax.inference.pipeline import Pipeline, TranslateOptions
from nmt_jax.inference.request import Line, Request, TokenScore, Translation, check_request, requests_from
from nmt_jax.inference.terminology import Glossary
from nmt_jax.inference.tokenizer import Tokenizer, refuse_table
from nmt_jax.inference.windows import in_windows
from nmt_jax.io import logs
from nmt_jax.io.paths import PathLike
from nmt_jax.metrics import Likelihood, likelihood
from nmt_jax.records import TARGET, Direction, is_text
from nmt_jax.text import languages

Result = tuple[Request, list[Translation]]
_Memory = PathLike | Sequence[PathLike] | TranslationMemory
_MBR_TEMPERATURE = 0.7  # At 1, label smoothing puts a random token into most samples.
_MAX_DIRECTIONS = 64  # Kept ready at a time, each with its compiled programs.


class Translator:
    """A trained model, ready to translate. Threads may share one, and opening it changes no setting of the process.

    `model` is a workdir, a model folder, an exported folder or `hf:NAME_OR_FOLDER`. A workdir gives its best model, or
    the checkpoint of `step`. `dtype` is `float32`, `bfloat16` or `int8`; by default the weights are used as they are
    stored, but an accelerator takes float32 ones in bfloat16. `devices` is "cpu" or a list of device numbers.

    The languages and `prefix` tell an imported or a multilingual model what to translate. `fallback_languages`, a
    source and a target, serve only a model that states none.

    A language model completes each line, a classifier gives its label, and a tagger gives a tag for each word.
    `max_tokens` replaces the model's limit on the length of what it writes.

    A list of models is an ensemble, with `weights`, whose probabilities mix in a `linear` or a `log_linear` way.
    A list of steps, or the `average` of the newest so many, takes the mean of those checkpoints.

    `glossary` is a file of source and target terms, in any format of a corpus. `shortlist` is a lexical table.
    `memory` is a corpus of approved translations, or a list of them, which are reused where a source recurs.
    `config` is a config file to run first, for the architecture or tokenizer that it registers. It sets nothing.

    A line is a text, or a dict of `source` and any of `source2`, `source_factor1`, `target_prefix` and their like.
    """

    def __init__(
        self,
        model: PathLike | Sequence[PathLike],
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
        shortlist: PathLike | None = None,
        shortlist_size: int | None = None,
        devices: Sequence[int | str] | str = (),
        glossary: PathLike | None = None,
        memory: PathLike | Sequence[PathLike] = (),
        config: PathLike | None = None,
        fallback_languages: tuple[str, str] | None = None,
    ) -> None:
        if config is not None:
            if not isinstance(config, str | os.PathLike):
                raise UserError(
                    f"config is {config!r:.80}. Give the name of the Python file that registers your parts."
                )
            load_settings(os.fspath(config))
        if isinstance(step, list | tuple):
            step = [check_argument("step", number, "train.steps") for number in step] or None
        elif step is not None:
            step = check_argument("step", step, "train.steps")
        names = model_names(model)
        for name, text in {"source_lang": source_lang, "target_lang": target_lang, "prefix": prefix}.items():
            check_argument(name, "" if text is None else text, "data.prefix")
        direction = Direction(source_lang or "", target_lang or "", prefix)
        fallback = Direction(*fallback_languages) if fallback_languages else None
        table = os.fspath(shortlist) if shortlist else None
        device_names = check_argument("mesh.devices", devices, "mesh.devices")
        options = LoadOptions(average, weights, ensemble, table, shortlist_size, device_names)
        with logs.preserve_root_logger():
            self._model = load_model(names, step, dtype, direction, fallback, max_tokens, options)
        self._use(self._pipeline_with(glossary, memory))

    @property
    def config(self) -> Config:
        """The model's config, with the languages that it was opened for."""
        return self._model.config

    @property
    def step(self) -> int:
        """The training step of the weights."""
        return self._model.step

    @property
    def tokenizer(self) -> Tokenizer:
        """The vocabulary, with `encode(texts, side="source")`, `decode(ids, side="target")`, `size` and `special`."""
        return Tokenizer(self._model.vocab)

    @property
    def weights(self) -> Mapping[str, Any]:
        """The JAX arrays by name, of an ensemble's first model. It is empty for a CTranslate2 export."""
        return dict(self._model.backend.weights)

    @property
    def memory(self) -> TranslationMemory | None:
        """The translation memory, if it was given one."""
        return self._pipeline.memory

    @property
    def can_align(self) -> bool:
        """Whether translations can have alignments and factors."""
        return self._model.can_align

    @property
    def takes_pairs(self) -> bool:
        """Whether a line is two texts with a tab between them."""
        return self._model.codec.takes_pairs

    @property
    def has_glossary(self) -> bool:
        return self._pipeline.glossary is not None

    # Copies, which share the weights.

    def for_languages(self, source_lang: str, target_lang: str) -> "Translator":
        """Returns the translator for another direction of a multilingual model, with no glossary or memory."""
        return copy.copy(self)._use(Pipeline(self._model.for_languages(source_lang, target_lang)))

    def with_resources(self, *, glossary: PathLike | None = None, memory: _Memory = ()) -> "Translator":
        """Returns a translator with this glossary and memory in place of its own. The memory may be another's."""
        return copy.copy(self)._use(self._pipeline_with(glossary, memory))

    def with_backend(self, make: Callable[[LoadedModel], Backend]) -> "Translator":
        """Returns a translator that calls `make(model)` in place of the model's backend, as the server does."""
        model = dataclasses.replace(self._model, backend=make(self._model))
        return copy.copy(self)._use(dataclasses.replace(self._pipeline, model=model))

    # Lists of lines.

    def translate(
        self,
        lines: Iterable[Line],
        *,
        beam: int | None = None,
        length_penalty: float | None = None,
        batch_size: int | None = None,
        as_is: bool = False,
        unknown: str | None = None,
        no_repeat_ngram: int = 0,
        mbr: int | None = None,
    ) -> list[str]:
        """Returns one translation for each line. Lines are split into sentences first, unless `as_is` is set.

        With `mbr`, it draws that many samples of each sentence, and takes the one that agrees best with them by chrF.
        """
        options = self.options(
            beam=beam,
            length_penalty=length_penalty,
            batch_size=batch_size,
            as_is=as_is,
            unknown=unknown,
            no_repeat_ngram=no_repeat_ngram,
            mbr=mbr,
        )
        return [translations[0].text for translations in self._translate_lines(lines, options)]

    def n_best(
        self,
        lines: Iterable[Line],
        n: int,
        *,
        beam: int | None = None,
        length_penalty: float | None = None,
        batch_size: int | None = None,
        unknown: str | None = None,
        no_repeat_ngram: int = 0,
        align: bool = False,
    ) -> list[list[Translation]]:
        """Returns up to `n` translations of each whole line, best first. `align` adds alignments and factors."""
        options = self.options(
            beam=beam,
            length_penalty=length_penalty,
            n_best=n,
            batch_size=batch_size,
            unknown=unknown,
            no_repeat_ngram=no_repeat_ngram,
            align=align,
        )
        return self._translate_lines(lines, dataclasses.replace(options, whole_lines=True))

    def sample(
        self,
        lines: Iterable[Line],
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
        """Returns `n` random outputs for each whole line, best first. The same lines and `seed` give the same again."""
        options = self.options(
            n_best=n,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            batch_size=batch_size,
            unknown=unknown,
            no_repeat_ngram=no_repeat_ngram,
            align=align,
        )
        return self._translate_lines(lines, dataclasses.replace(options, whole_lines=True), check_seed(seed))

    def score(
        self, sources: Iterable[Line], targets: Iterable[str], *, batch_size: int | None = None, per_token: bool = False
    ) -> list[float]:
        """Returns the natural logarithm of each target's probability, given its source or prompt.

        With `per_token`, that is divided by the number of the target's tokens, of which EOS is one.
        """
        requests, texts, codec = (
            list(requests_from(_check_lines(sources))),
            list(_check_lines(targets)),
            self._model.codec,
        )
        if not all(map(is_text, texts)):
            raise UserError("A target is not text. Give a string for each, and its factors in its source's dict.")
        if len(requests) != len(texts):
            raise UserError(f"There are {len(requests)} sources but {len(texts)} targets. Give one of each a pair.")
        pairs = (
            (dataclasses.replace(request, text=codec.tokenize(request.text)), codec.tokenize_target(target))
            for request, target in zip(requests, texts, strict=True)
        )
        return [score for scores in self.score_batches(in_windows(pairs), batch_size, per_token) for score in scores]

    def perplexities(self, lines: Sequence[str], batch_size: int | None = None) -> dict[str, float]:
        """Returns a language model's perplexities of tokenised lines, which are split or joined as in training."""
        encoded, notices = self._model.codec.encode_whole(lines, TARGET), Notices()
        for number, (_, issues) in enumerate(encoded, 1):
            notices.add_issues(number, issues)
        notices.close()
        text = Sequences.of([ids for ids, _ in encoded])
        chunks = [ids.tolist() for ids in self._model.task.model_streams({TARGET: text}, self.config)[TARGET]]
        no_prompts = [EncodedRequest([self.tokenizer.special.eos])] * len(chunks)
        loss = -math.fsum(self._pipeline.score_ids(no_prompts, chunks, check_batch_size(batch_size)))
        return likelihood.perplexities(Likelihood(loss, int(text.lengths.sum()), lines))

    # Streams of requests.

    def options(
        self,
        *,
        beam: int | None = None,
        length_penalty: float | None = None,
        n_best: int = 1,
        batch_size: int | None = None,
        unknown: str | None = None,
        no_repeat_ngram: int | None = 0,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        as_is: bool = False,
        align: bool = False,
        mbr: int | None = None,
        may_sample: bool = True,
    ) -> TranslateOptions:
        """Checks decoding choices for `stream`, and takes the model's defaults for those left out.

        Unless `may_sample`, a model whose default is to sample is searched.
        """
        defaults = self.config.decode if may_sample else dataclasses.replace(self.config.decode, temperature=0.0)
        if mbr is not None:
            mbr = check_argument("mbr", mbr, "decode.beam", least=2)
            if temperature == 0:
                raise UserError(f"{argument('mbr')} picks among samples, so it needs a temperature above 0.")
            if n_best != 1 or beam is not None:
                raise UserError(
                    f"{argument('mbr')} picks one among samples, so it has no beam or n_best. Leave those out."
                )
            temperature = _MBR_TEMPERATURE if temperature is None else temperature
        search = SearchOptions.choose(
            defaults,
            beam,
            length_penalty,
            n_best,
            batch_size,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            unknown=unknown,
            no_repeat_ngram=no_repeat_ngram,
        )
        if search.sampling:
            self._model.backend.require(Feature.SAMPLING)
        if align and not self.can_align:
            raise UserError("Alignments and factors need a translation model with no prepended input, run by JAX.")
        if search.no_repeat_ngram and not self._model.task.writes_free_text:
            raise UserError("no_repeat_ngram does not apply to a model that writes labels. Leave it out.")
        return TranslateOptions(
            search, as_is, whole_lines=search.n_best > 1 or defaults.as_is, align=align, mbr=mbr or 0
        )

    def stream(
        self,
        requests: Iterable[Request],
        options: TranslateOptions | None = None,
        name: Callable[[int], str] = "Line {}".format,
    ) -> Iterator[Result]:
        """Yields each request in order, with its translations, best first. There is always at least one.

        It reads some thousands of requests ahead. The issues of each best translation are logged under `name(id)`.
        """
        for results in self.stream_batches(in_windows(requests), options, name):
            yield from results

    def stream_batches(
        self,
        batches: Iterable[Sequence[Request]],
        options: TranslateOptions | None = None,
        name: Callable[[int], str] = "Line {}".format,
    ) -> Iterator[list[Result]]:
        """Like `stream`, for a caller that groups the requests. Each batch is answered before the next is read."""
        checked = ([check_request(request) for request in batch] for batch in batches)
        return self._translate_batches(checked, options or self.options(), Notices(name))

    def score_batches(
        self, batches: Iterable[Sequence[tuple[Request, str]]], batch_size: int | None = None, per_token: bool = False
    ) -> Iterator[list[float]]:
        """Yields the log-probabilities of each batch's targets. The texts have passed any word tokenizer already."""
        batch_size, notices = check_batch_size(batch_size), Notices()
        for batch in batches:
            requests = [request for request, _ in batch]
            scores = self._by_direction(
                requests, lambda pipeline, indices, batch=batch: pipeline.score([batch[i] for i in indices], batch_size)
            )
            for request, score in zip(requests, scores, strict=True):
                notices.add_issues(request.id, score.issues)
            yield [score.log_probability / (max(1, score.tokens) if per_token else 1) for score in scores]
        notices.close()

    def score_tokens(self, sources: Sequence[str], targets: Sequence[str]) -> list[list[TokenScore]]:
        """Returns the log-probability of each token of each target, with its place in that text. EOS comes last."""
        return self._pipeline.score_tokens(sources, targets)

    def _translate_batches(
        self, batches: Iterable[Sequence[Request]], options: TranslateOptions, notices: Notices
    ) -> Iterator[list[Result]]:
        for number, batch in enumerate(batches):
            if number == 0 and self._pipeline.glossary and not is_silenced():
                self._pipeline.glossary.warn_if_reversed([request.text for request in batch])
            translations = self._by_direction(
                batch, lambda pipeline, indices, batch=batch: pipeline.translate([batch[i] for i in indices], options)
            )
            results = list(zip(batch, translations, strict=True))
            for request, (best, *_) in results:
                notices.add_issues(request.id, best.issues)
            yield results
        notices.close()

    def _translate_lines(
        self, lines: Iterable[Line], options: TranslateOptions, seed: int = 0
    ) -> list[list[Translation]]:
        batches = in_windows(requests_from(_check_lines(lines), seed=seed))
        return [
            translations for batch in self._translate_batches(batches, options, Notices()) for _, translations in batch
        ]

    def _by_direction(self, requests: Sequence[Request], run: Callable[..., Sequence[Any]]) -> list[Any]:
        """Calls `run(pipeline, indices)` for the requests of each direction, and returns the results in order."""
        groups: dict[tuple[str, str], list[int]] = {}
        for index, request in enumerate(requests):
            groups.setdefault((request.source_lang, request.target_lang), []).append(index)
        results: dict[int, Any] = {}
        for direction, indices in groups.items():
            results.update(zip(indices, run(self._pipeline_for(*direction), indices), strict=True))
        return [results[index] for index in range(len(requests))]

    def _make_pipeline(self, source_lang: str, target_lang: str) -> Pipeline:
        """Returns the pipeline of a direction. The glossary, memory and shortlist serve only the opened one."""
        data = self.config.data
        pairs = (source_lang, data.source_lang), (target_lang, data.target_lang)
        if all(not wanted or languages.fold(wanted) == languages.fold(opened) for wanted, opened in pairs):
            return self._pipeline
        model = self._model.for_languages(source_lang, target_lang)
        if not all(not wanted or languages.same(wanted, opened) for wanted, opened in pairs):
            return Pipeline(model)
        # It is another spelling or region of the same languages, for which the model may have a token of its own.
        opened_vocab = self._model.vocab
        if model.vocab.special == opened_vocab.special and model.vocab.encode([""]) == opened_vocab.encode([""]):
            return self._pipeline
        return dataclasses.replace(self._pipeline, model=model)

    def _pipeline_with(self, glossary: PathLike | None, memory: _Memory) -> Pipeline:
        terms = None if glossary is None else self._read_glossary(glossary)
        return Pipeline(self._model, terms, self._read_memory(memory) if memory else None)

    def _use(self, pipeline: Pipeline) -> Self:
        self._model, self._pipeline = pipeline.model, pipeline
        self._pipeline_for = functools.lru_cache(_MAX_DIRECTIONS)(self._make_pipeline)
        return self

    def _read_glossary(self, glossary: PathLike) -> Glossary:
        self._model.task.check_glossary()
        name = check_argument(
            "glossary", os.fspath(glossary) if isinstance(glossary, os.PathLike) else glossary, "data.prefix"
        )
        return Glossary.read(name, self.config.data.source_lang, self.config.data.target_lang)

    def _read_memory(self, memory: _Memory) -> TranslationMemory:
        if isinstance(memory, TranslationMemory):
            return memory
        corpora: Sequence[Any] = memory if isinstance(memory, list | tuple) else [memory]
        if not all(isinstance(corpus, str | os.PathLike) for corpus in corpora):
            raise UserError(f"memory is {memory!r:.80}. Give a file, a folder or a glob, or a list of them.")
        if not self._model.task.has_language_pair:
            raise UserError(
                f"{argument('memory')} is for a model that translates, and this one does not. Leave it out."
            )
        data = self.config.data
        return TranslationMemory.read(list(map(os.fspath, corpora)), data.source_lang, data.target_lang)


def check_seed(seed: int | None) -> int:
    """Checks a user's seed for sampling. None is 0."""
    return int(check_argument("seed", seed or 0, "seed"))


def _check_lines(lines: Iterable[Any]) -> Iterator[Any]:
    """Yields a user's lines without their line ends, so that an open file will do."""
    refuse_table(lines)
    if isinstance(lines, str | Mapping) or not isinstance(lines, Iterable):
        raise UserError(f'Give a list of lines, such as ["Hello."], and not {lines!r:.80}.')
    for number, line in enumerate(lines, 1):
        if isinstance(line, Mapping):
            yield {name: text.rstrip("\r\n") if is_text(text) else text for name, text in line.items()}
        elif is_text(line):
            yield line.rstrip("\r\n")
        else:
            raise UserError(f"Line {number} is {line!r:.80}, which is not text. Give a string for each line.")
