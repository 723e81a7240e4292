"""The loss and the scores of a model on the validation set."""

import collections
import functools
import itertools
import logging
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from nmt_jax import runtime
from nmt_jax.config.schema import COMMAND, MODEL_METRICS, OUTPUT_METRICS, Config
from nmt_jax.data.batches import Batches
from nmt_jax.data.dataset import Dataset
from nmt_jax.inference.backends.base import Ids, SearchOptions
from nmt_jax.inference.backends.jax_backend import JaxBackend
from nmt_jax.metrics.command import run_command
from nmt_jax.metrics.metric_set import MetricSet
from nmt_jax.metrics.perplexity import perplexities
from nmt_jax.models.network import Network, Weights
from nmt_jax.parallel import hosts
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import TARGET, Batch, Direction, Example, SpecialIds
from nmt_jax.text import placeholders
from nmt_jax.training.loader import BatchLoader
from nmt_jax.training.loss import validation_sums
from nmt_jax.training.step import summed_over_rows
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.multilingual import DirectedVocabulary

log = logging.getLogger(__name__)

_SAMPLES = 8
_ACCURACIES = ("token_accuracy", "top5_accuracy")


class Validation(NamedTuple):
    loss: float  # For a target token, with no label smoothing.
    scores: dict[str, float]  # In the order of `train.metrics`. Those of each direction follow, as in `en-de/bleu`.


class _Trial(NamedTuple):
    """The examples of one direction."""

    name: str
    examples: list[Example]
    sources: list[Ids]
    others: dict[str, list[Ids]]
    vocab: Vocabulary
    backend: JaxBackend
    judge: MetricSet


class Validator:
    """Has one shape for the loss and one for the search, so that both compile before training starts."""

    def __init__(self, config: Config, network: Network, dataset: Dataset, mesh: Mesh) -> None:
        self._metrics, self._lines = config.train.metric_names, [example.target for example in dataset.dev_examples]
        size, labels = config.data.batch_tokens // config.train.accumulate or 1, config.model.writes == "label"
        self._batches = list(
            BatchLoader(Batches(dataset.dev, size, 0, meshes.batch_shards(mesh), labels=labels), mesh).once()
        )

        def sums(weights: Weights, batch: Batch, _: Any) -> tuple[Any, Any]:
            count_hits = any(name in self._metrics for name in _ACCURACIES)
            return validation_sums(network.bind(weights), batch, dataset.vocab.special.eos, count_hits)

        self._sums = jax.jit(
            summed_over_rows(mesh, sums),
            in_shardings=(None, meshes.batch_sharding(mesh)),
            compiler_options=runtime.compiler_options(mesh),
        )
        inputs = itertools.chain(dataset.dev_sources, *dataset.dev_others.values())
        longest = -(-max(map(len, inputs), default=0) // 8) * 8
        backend = functools.cache(lambda special: JaxBackend(network, special, config.decode, mesh, buckets=[longest]))
        self.searches = not set(self._metrics) <= MODEL_METRICS.keys()
        self._trials = _trials(config, dataset, backend) if self.searches else []
        penalty, self._command = config.train.validation_length_penalty, config.train.validation_command
        self._decoding = SearchOptions(
            config.train.validation_beam, config.decode.length_penalty if penalty < 0 else penalty
        )
        source_tokens, decoder_tokens = sum(map(len, dataset.dev_sources)), int(dataset.dev[TARGET].lengths.sum())
        self._target_tokens = decoder_tokens - source_tokens if config.model.prepend_input else decoder_tokens
        self.tokens = source_tokens if labels else decoder_tokens  # As `data.batch_tokens` counts.
        self._noted_unicode_forms = False
        self.seconds: list[float] = []  # What each validation took.
        self.samples: list[list[str]] = []  # Some sources of the last, each with its reference and its output.

    @property
    def tokenisers(self) -> list[str]:
        """Those of BLEU."""
        return sorted({trial.judge.overlap.tokeniser for trial in self._trials})

    def __call__(self, weights: Weights) -> Validation:
        start, self.samples = time.monotonic(), []
        losses, hits = zip(*(jax.device_get(self._sums(weights, batch)) for batch in self._batches), strict=True)
        loss, tokens = sum(map(float, losses)), self._target_tokens
        model_scores = {"cross_entropy": loss / tokens, **perplexities(loss, tokens, self._lines)}
        for name, count in zip(_ACCURACIES, np.sum(hits, 0), strict=True):
            model_scores[name] = 100 * float(count) / tokens
        by_direction = {trial.name: self._scores(trial, weights) for trial in self._trials}
        scores = {}
        for name in self._metrics:
            if name in model_scores:
                scores[name] = model_scores[name]
            else:
                scores[name] = statistics.fmean(output_scores[name] for output_scores in by_direction.values())
        for direction, output_scores in by_direction.items():
            if direction:
                scores |= {f"{direction}/{name}": score for name, score in output_scores.items()}
        self.seconds.append(time.monotonic() - start)
        return Validation(loss / tokens, scores)

    def compile(self, weights: Weights) -> None:
        """`weights` may be abstract. It also tries the user's command, on the references, so that it fails early."""
        for trial in self._trials[: COMMAND in self._metrics]:
            self._run_command(trial, [example.target for example in trial.examples])
        self._sums.lower(weights, self._batches[0]).compile()
        for trial in self._trials:
            trial.backend.weights = weights
            trial.backend.compile_search(trial.sources, self._decoding, trial.others)

    def estimate_seconds(self, weights: Weights) -> float:
        """A validation's time, from one batch of middling sentences. Each is searched as far as a reference goes."""
        jax.block_until_ready(self._sums(weights, self._batches[0]))
        start = time.monotonic()
        jax.block_until_ready(self._sums(weights, self._batches[0]))
        seconds = (time.monotonic() - start) * len(self._batches) + 0.3
        for _, _, sources, others, _, backend, _ in self._trials:
            backend.weights = weights
            rows = min(len(sources), backend.batch_rows(None, self._decoding.beam))
            middle, start = (len(sources) - rows) // 2, time.monotonic()
            chosen = sorted(range(len(sources)), key=lambda at: len(sources[at]))[middle : middle + rows]
            found = backend.search(_picked(sources, chosen), self._decoding, _each_picked(others, chosen))
            searched = max((len(candidates[0].ids) + 1 for candidates in found if candidates), default=1)
            needed = 1.5 * self._target_tokens / len(self._lines)  # A batch runs until its longest translation ends.
            seconds += (time.monotonic() - start) * min(2.0, needed / searched) * math.ceil(len(sources) / rows)
        return seconds

    def _scores(self, trial: _Trial, weights: Weights) -> dict[str, float]:
        trial.backend.weights = weights
        candidates = trial.backend.search(trial.sources, self._decoding, trial.others)
        hypotheses = [trial.vocab.decode(ranked[0].ids) if ranked else "" for ranked in candidates]
        every = math.ceil(len(hypotheses) / max(1, _SAMPLES // len(self._trials)))
        for pair, hypothesis in zip(trial.examples[::every], hypotheses[::every], strict=True):
            texts = pair.source, pair.target, hypothesis
            self.samples.append([placeholders.unmask(text, pair.placeholders) for text in texts])
        if not self._noted_unicode_forms and (note := trial.judge.normal_form.note(hypotheses)):
            log.info("Validation: %s", note)
            self._noted_unicode_forms = True
        scores = trial.judge.scores(hypotheses, [name for name in self._metrics if name in OUTPUT_METRICS])
        if COMMAND in self._metrics:
            scores[COMMAND] = self._run_command(trial, hypotheses)
        return scores

    def _run_command(self, trial: _Trial, hypotheses: list[str]) -> float:
        normalised = trial.judge.normal_form
        beside = {
            "source": [example.source for example in trial.examples],
            "reference": normalised(example.target for example in trial.examples),
        }
        return hosts.from_primary(lambda: run_command(self._command, normalised(hypotheses), beside))


def _picked(items: Sequence[Any], places: Sequence[int]) -> list[Any]:
    return [items[at] for at in places]


def _each_picked(streams: dict[str, Any], places: Sequence[int]) -> dict[str, list[Ids]]:
    return {name: _picked(own, places) for name, own in streams.items()}


def _trials(config: Config, dataset: Dataset, backend: Callable[[SpecialIds], JaxBackend]) -> list[_Trial]:
    groups, vocabs, trials = collections.defaultdict(list), DirectedVocabulary(dataset.vocab), []
    for at, example in enumerate(dataset.dev_examples):
        groups[example.direction].append(at)
    for direction, places in sorted(groups.items()):
        examples = _picked(dataset.dev_examples, places)
        references = [example.references for example in examples]
        language, vocab = Direction.parse(direction).target_lang or config.data.target_lang, vocabs[direction]
        judge = MetricSet(references, language, config.data.task)
        inputs = _picked(dataset.dev_sources, places), _each_picked(dataset.dev_others, places)
        trials.append(_Trial(direction.replace(":", "-"), examples, *inputs, vocab, backend(vocab.special), judge))
    return trials
