"""The loss and the scores of greedy search, of a model on the validation set."""

import math
import time
from typing import NamedTuple

import jax
from jax.sharding import Mesh

from nmt_jax import mesh as meshes
from nmt_jax import runtime
from nmt_jax.config.schema import Config
from nmt_jax.data.batches import Batches
from nmt_jax.data.dataset import Dataset
from nmt_jax.inference.backend import Decoding
from nmt_jax.inference.jax_backend import JaxBackend
from nmt_jax.metrics.judge import Judge
from nmt_jax.models.network import Network, Weights
from nmt_jax.records import SOURCE, TARGET
from nmt_jax.training.feed import Feed
from nmt_jax.training.loss import batch_losses
from nmt_jax.training.step import summed_over_rows


class Validation(NamedTuple):
    loss: float  # For a target token, with no label smoothing.
    scores: dict[str, float]  # In the order of `train.metrics`.


class Validator:
    """Has one shape for the loss and one for the search, so that both compile before training starts."""

    def __init__(self, config: Config, network: Network, dataset: Dataset, mesh: Mesh) -> None:
        self._vocab = dataset.vocab
        self._sources = [ids.tolist() for ids in dataset.dev[SOURCE].take(slice(None))]
        self._metrics = config.train.metric_names
        self._judge = Judge([example.references for example in dataset.dev_examples], config.data.target_lang)
        batches = Batches(
            dataset.dev, config.data.batch_tokens // config.train.accumulate or 1, 0, meshes.batch_shards(mesh)
        )
        self._batches = list(Feed(batches, mesh).once())
        losses = summed_over_rows(mesh, lambda weights, batch, _: batch_losses(network.bind(weights), batch))
        self._losses = jax.jit(
            losses, in_shardings=(None, meshes.by_rows(mesh)), compiler_options=runtime.compiler_options(mesh)
        )
        longest = -(-int(dataset.dev[SOURCE].lengths.max()) // 8) * 8
        self._backend = JaxBackend(network, dataset.vocab.special, config.decode, mesh, buckets=[longest])
        self._decoding = Decoding(beam=1, length_penalty=config.decode.length_penalty)
        self.tokens = int(dataset.dev[TARGET].lengths.sum())
        self.seconds: list[float] = []  # What each validation took.
        self.tokeniser = self._judge.overlap.tokeniser

    def __call__(self, weights: Weights) -> Validation:
        start = time.monotonic()
        self._backend.weights = weights
        loss = sum(float(self._losses(weights, batch).plain) for batch in self._batches) / self.tokens
        found = self._backend.search(self._sources, self._decoding)
        translations = [self._vocab.decode(candidates[0].ids) if candidates else "" for candidates in found]
        scores = self._judge.scores(translations, self._metrics)
        self.seconds.append(time.monotonic() - start)
        return Validation(loss, scores)

    def compile(self, weights: Weights) -> None:
        """`weights` may be abstract."""
        self._backend.weights = weights
        self._losses.lower(weights, self._batches[0]).compile()
        self._backend.compile_search(self._sources, self._decoding)

    def estimate_seconds(self, weights: Weights) -> float:
        """A validation's time, from one batch of middling sentences. Each is searched as far as a reference goes."""
        self._backend.weights = weights
        float(self._losses(weights, self._batches[0]).plain)
        start = time.monotonic()
        float(self._losses(weights, self._batches[0]).plain)
        loss_seconds = (time.monotonic() - start) * len(self._batches)
        rows = min(len(self._sources), self._backend.batch_rows(None, self._decoding.beam))
        middle = (len(self._sources) - rows) // 2
        start = time.monotonic()
        found = self._backend.search(sorted(self._sources, key=len)[middle : middle + rows], self._decoding)
        search_seconds = time.monotonic() - start
        searched = max((len(candidates[0].ids) + 1 for candidates in found if candidates), default=1)
        needed = 1.5 * self.tokens / len(self._sources)  # A batch runs until its longest translation ends.
        share = min(2.0, needed / searched)
        return loss_seconds + search_seconds * share * math.ceil(len(self._sources) / rows) + 0.3
