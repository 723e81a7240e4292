"""The loss and the scores of greedy search, of a model on the validation set."""

import collections
import functools
import math
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
from jax.sharding import Mesh

from nmt_jax import mesh as meshes
from nmt_jax import runtime
from nmt_jax.config.schema import Config
from nmt_jax.data.batches import Batches
from nmt_jax.data.dataset import Dataset
from nmt_jax.inference.backend import Decoding, Ids
from nmt_jax.inference.jax_backend import JaxBackend
from nmt_jax.metrics.judge import Judge
from nmt_jax.metrics.perplexity import perplexities
from nmt_jax.models.network import Network, Weights
from nmt_jax.records import TARGET, Direction, SpecialIds
from nmt_jax.training.feed import Feed
from nmt_jax.training.loss import batch_losses
from nmt_jax.training.step import summed_over_rows
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.multilingual import Directed


class Validation(NamedTuple):
    loss: float  # For a target token, with no label smoothing.
    scores: dict[str, float]  # In the order of `train.metrics`. Those of each direction follow, as in `en-de/bleu`.


class _Trial(NamedTuple):
    """The examples of one direction."""

    name: str
    sources: list[Ids]
    vocab: Vocabulary
    backend: JaxBackend
    judge: Judge


class Validator:
    """Has one shape for the loss and one for the search, so that both compile before training starts."""

    def __init__(self, config: Config, network: Network, dataset: Dataset, mesh: Mesh) -> None:
        self._metrics, self._lines = config.train.metric_names, [example.target for example in dataset.dev_examples]
        size, labels = config.data.batch_tokens // config.train.accumulate or 1, config.model.writes == "label"
        self._batches = list(Feed(Batches(dataset.dev, size, 0, meshes.batch_shards(mesh), labels=labels), mesh).once())
        losses = summed_over_rows(mesh, lambda weights, batch, _: batch_losses(network.bind(weights), batch))
        self._losses = jax.jit(
            losses, in_shardings=(None, meshes.by_rows(mesh)), compiler_options=runtime.compiler_options(mesh)
        )
        longest = -(-max(map(len, dataset.dev_sources), default=0) // 8) * 8
        backend = functools.cache(lambda special: JaxBackend(network, special, config.decode, mesh, buckets=[longest]))
        self._trials = _trials(config, dataset, backend)
        self._decoding = Decoding(beam=1, length_penalty=config.decode.length_penalty)
        self._tokens = int(dataset.dev[TARGET].lengths.sum())
        self.tokens = sum(map(len, dataset.dev_sources)) if labels else self._tokens  # As `data.batch_tokens` counts.
        self.seconds: list[float] = []  # What each validation took.

    @property
    def tokenisers(self) -> list[str]:
        """Those of BLEU."""
        return sorted({trial.judge.overlap.tokeniser for trial in self._trials})

    def __call__(self, weights: Weights) -> Validation:
        start = time.monotonic()
        loss = sum(float(self._losses(weights, batch).plain) for batch in self._batches)
        each = {trial.name: self._scores(trial, weights) for trial in self._trials}
        each = each or {"": perplexities(loss, self._tokens, self._lines)}
        scores = {name: statistics.fmean(own[name] for own in each.values()) for name in self._metrics}
        scores |= {f"{pair}/{name}": own[name] for pair, own in each.items() for name in self._metrics if pair}
        self.seconds.append(time.monotonic() - start)
        return Validation(loss / self._tokens, scores)

    def compile(self, weights: Weights) -> None:
        """`weights` may be abstract."""
        self._losses.lower(weights, self._batches[0]).compile()
        for trial in self._trials:
            trial.backend.weights = weights
            trial.backend.compile_search(trial.sources, self._decoding)

    def estimate_seconds(self, weights: Weights) -> float:
        """A validation's time, from one batch of middling sentences. Each is searched as far as a reference goes."""
        float(self._losses(weights, self._batches[0]).plain)
        start = time.monotonic()
        float(self._losses(weights, self._batches[0]).plain)
        seconds = (time.monotonic() - start) * len(self._batches) + 0.3
        for _, sources, _, backend, _ in self._trials:
            backend.weights = weights
            rows = min(len(sources), backend.batch_rows(None, self._decoding.beam))
            middle, start = (len(sources) - rows) // 2, time.monotonic()
            found = backend.search(sorted(sources, key=len)[middle : middle + rows], self._decoding)
            searched = max((len(candidates[0].ids) + 1 for candidates in found if candidates), default=1)
            needed = 1.5 * self._tokens / len(self._lines)  # A batch runs until its longest translation ends.
            seconds += (time.monotonic() - start) * min(2.0, needed / searched) * math.ceil(len(sources) / rows)
        return seconds

    def _scores(self, trial: _Trial, weights: Weights) -> dict[str, float]:
        trial.backend.weights = weights
        found = trial.backend.search(trial.sources, self._decoding)
        return trial.judge.scores([trial.vocab.decode(best[0].ids) if best else "" for best in found], self._metrics)


def _trials(config: Config, dataset: Dataset, backend: Callable[[SpecialIds], JaxBackend]) -> list[_Trial]:
    """A language model has none."""
    groups, vocabs, trials = collections.defaultdict(list), Directed(dataset.vocab), []
    for source, example in zip(dataset.dev_sources, dataset.dev_examples, strict=False):
        groups[example.direction].append((source, example.references))
    for direction, members in sorted(groups.items()):
        sources, references = zip(*members, strict=True)
        language, vocab = Direction.parse(direction).target_lang or config.data.target_lang, vocabs[direction]
        most = max(map(len, references))  # Corpora may differ in their number of references.
        judge = Judge([own + own[:1] * (most - len(own)) for own in references], language, config.data.task)
        trials.append(_Trial(direction.replace(":", "-"), list(sources), vocab, backend(vocab.special), judge))
    return trials
