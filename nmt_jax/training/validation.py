"""The loss and the scores of a model on the validation set."""

import collections
import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from nmt_jax import hosts, placeholders, runtime
from nmt_jax import mesh as meshes
from nmt_jax.config.schema import COMMAND, MODEL_METRICS, OUTPUT_METRICS, Config
from nmt_jax.data.batches import Batches
from nmt_jax.data.dataset import Dataset
from nmt_jax.inference.backend import Decoding, Ids
from nmt_jax.inference.jax_backend import JaxBackend
from nmt_jax.metrics.command import run_command
from nmt_jax.metrics.judge import Judge
from nmt_jax.metrics.perplexity import perplexities
from nmt_jax.models.network import Network, Weights
from nmt_jax.records import TARGET, Batch, Direction, Example, SpecialIds
from nmt_jax.training.feed import Feed
from nmt_jax.training.loss import batch_losses, hits
from nmt_jax.training.step import summed_over_rows
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.multilingual import Directed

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
    judge: Judge


class Validator:
    """Has one shape for the loss and one for the search, so that both compile before training starts."""

    def __init__(self, config: Config, network: Network, dataset: Dataset, mesh: Mesh) -> None:
        self._metrics, self._lines = config.train.metric_names, [example.target for example in dataset.dev_examples]
        size, labels = config.data.batch_tokens // config.train.accumulate or 1, config.model.writes == "label"
        self._batches = list(Feed(Batches(dataset.dev, size, 0, meshes.batch_shards(mesh), labels=labels), mesh).once())

        def sums(weights: Weights, batch: Batch, _: Any) -> tuple[Any, Any]:
            model, counts = network.bind(weights), set(_ACCURACIES) & set(self._metrics)
            return batch_losses(model, batch).plain, hits(model, batch) if counts else jax.numpy.zeros(2)

        self._sums = jax.jit(
            summed_over_rows(mesh, sums),
            in_shardings=(None, meshes.by_rows(mesh)),
            compiler_options=runtime.compiler_options(mesh),
        )
        inputs = itertools.chain(dataset.dev_sources, *dataset.dev_others.values())
        longest = -(-max(map(len, inputs), default=0) // 8) * 8
        backend = functools.cache(lambda special: JaxBackend(network, special, config.decode, mesh, buckets=[longest]))
        self.searches = not set(self._metrics) <= MODEL_METRICS.keys()
        self._trials = _trials(config, dataset, backend) if self.searches else []
        penalty, self._command = config.train.validation_length_penalty, config.train.validation_command
        self._decoding = Decoding(
            config.train.validation_beam, config.decode.length_penalty if penalty < 0 else penalty
        )
        self._tokens = int(dataset.dev[TARGET].lengths.sum())
        self.tokens = sum(map(len, dataset.dev_sources)) if labels else self._tokens  # As `data.batch_tokens` counts.
        self.seconds: list[float] = []  # What each validation took.
        self.samples: list[list[str]] = []  # Some sources of the last, each with its reference and its output.

    @property
    def tokenisers(self) -> list[str]:
        """Those of BLEU."""
        return sorted({trial.judge.overlap.tokeniser for trial in self._trials})

    def __call__(self, weights: Weights) -> Validation:
        start, self.samples = time.monotonic(), []
        losses, counts = zip(*(jax.device_get(self._sums(weights, batch)) for batch in self._batches), strict=True)
        loss, each = sum(map(float, losses)), {trial.name: self._scores(trial, weights) for trial in self._trials}
        found = {"cross_entropy": loss / self._tokens, **perplexities(loss, self._tokens, self._lines)}
        found |= {
            name: 100 * float(count) / self._tokens for name, count in zip(_ACCURACIES, np.sum(counts, 0), strict=True)
        }
        scores = {
            name: found[name] if name in found else statistics.fmean(own[name] for own in each.values())
            for name in self._metrics
        }
        scores |= {f"{pair}/{name}": score for pair, own in each.items() for name, score in own.items() if pair}
        self.seconds.append(time.monotonic() - start)
        return Validation(loss / self._tokens, scores)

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
            needed = 1.5 * self._tokens / len(self._lines)  # A batch runs until its longest translation ends.
            seconds += (time.monotonic() - start) * min(2.0, needed / searched) * math.ceil(len(sources) / rows)
        return seconds

    def _scores(self, trial: _Trial, weights: Weights) -> dict[str, float]:
        trial.backend.weights = weights
        found = trial.backend.search(trial.sources, self._decoding, trial.others)
        texts = [trial.vocab.decode(best[0].ids) if best else "" for best in found]
        every = math.ceil(len(texts) / max(1, _SAMPLES // len(self._trials)))
        for pair, text in zip(trial.examples[::every], texts[::every], strict=True):
            self.samples.append([placeholders.unmasked(own, pair.hidden) for own in (pair.source, pair.target, text)])
        scores = trial.judge.scores(texts, [name for name in self._metrics if name in OUTPUT_METRICS])
        return scores | ({COMMAND: self._run_command(trial, texts)} if COMMAND in self._metrics else {})

    def _run_command(self, trial: _Trial, texts: list[str]) -> float:
        sources, references = zip(*((example.source, example.target) for example in trial.examples), strict=True)
        return hosts.from_lead(lambda: run_command(self._command, texts, {"source": sources, "reference": references}))


def _picked(items: Sequence[Any], places: Sequence[int]) -> list[Any]:
    return [items[at] for at in places]


def _each_picked(streams: dict[str, Any], places: Sequence[int]) -> dict[str, list[Ids]]:
    return {name: _picked(own, places) for name, own in streams.items()}


def _trials(config: Config, dataset: Dataset, backend: Callable[[SpecialIds], JaxBackend]) -> list[_Trial]:
    groups, vocabs, trials = collections.defaultdict(list), Directed(dataset.vocab), []
    for at, example in enumerate(dataset.dev_examples):
        groups[example.direction].append(at)
    for direction, places in sorted(groups.items()):
        examples = _picked(dataset.dev_examples, places)
        references = [example.references for example in examples]
        language, vocab = Direction.parse(direction).target_lang or config.data.target_lang, vocabs[direction]
        most = max(map(len, references))  # Corpora may differ in their number of references.
        judge = Judge([own + own[:1] * (most - len(own)) for own in references], language, config.data.task)
        inputs = _picked(dataset.dev_sources, places), _each_picked(dataset.dev_others, places)
        trials.append(_Trial(direction.replace(":", "-"), examples, *inputs, vocab, backend(vocab.special), judge))
    return trials
