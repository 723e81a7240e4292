"""Scores the model on the validation set, keeps the best model by each metric, and stops a run that has stalled."""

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
import jax.numpy as jnp
import numpy as np
from etils import epath
from jax.experimental import multihost_utils
from jax.sharding import Mesh
from jaxtyping import Array

from nmt_jax import runtime, tasks
from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.schema import Config
from nmt_jax.data.dataset import Dataset
from nmt_jax.inference.backends.base import EncodedRequest, SearchOptions, encoded_requests
from nmt_jax.inference.backends.jax_backend import JaxBackend
from nmt_jax.metrics import COMMAND, METRICS, Likelihood, LikelihoodMetric, MetricSet
from nmt_jax.models import lora
from nmt_jax.models.base import Model
from nmt_jax.models.network import Network
from nmt_jax.models.params import Weights
from nmt_jax.parallel import hosts
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import Batch, Direction, Example, SpecialIds
from nmt_jax.text import placeholders
from nmt_jax.training.callback import Callback, Record
from nmt_jax.training.loader import BatchLoader
from nmt_jax.training.loss import cross_entropy
from nmt_jax.training.step import sum_over_rows
from nmt_jax.training.trainer import Diverged, Trainer
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.multilingual import DirectedVocabulary

log = logging.getLogger(__name__)

_SAMPLES = 8  # Sentences that the report shows at each validation.


class Validation(NamedTuple):
    loss: float  # Cross-entropy for a target token, with no label smoothing.
    scores: dict[str, float]  # In the order of `train.metrics`. Those of each direction follow, as in `en-de/bleu`.


class Sample(NamedTuple):
    source: str
    reference: str
    hypothesis: str


class _DevDirection(NamedTuple):
    """The validation examples of one direction, with what decodes and scores them."""

    name: str  # Such as `en-de`. It is "" unless the model is multilingual.
    examples: list[Example]
    requests: list[EncodedRequest]
    vocab: Vocabulary
    backend: JaxBackend
    metric_set: MetricSet


def likelihood_sums(model: Model, batch: Batch, count_hits: bool) -> tuple[Array, Array]:
    """Returns a batch's total cross-entropy, and how many tokens the model ranks first and among its first five."""
    labels, mask = jnp.asarray(batch.target.tokens), jnp.asarray(batch.loss_mask)
    features = model.features(batch)
    loss = cross_entropy(features, model.output, labels, mask).cross_entropy
    if not count_hits:
        return loss, jnp.zeros(2, jnp.int32)
    logits = model.output(features)
    # A comparison with NaN is false, so counting the logits above the label's would rank a diverged model first.
    rank = logits.shape[-1] - (logits <= jnp.take_along_axis(logits, labels[..., None], axis=-1)).sum(-1)
    return loss, jnp.stack([((rank < top) & mask).sum() for top in (1, 5)])


class Validator:
    """Computes the loss and `train.metrics` of some weights. Every host must call it.

    It has one shape for the loss and one for the search, so that both compile before training starts.
    """

    def __init__(self, config: Config, network: Network, dataset: Dataset, mesh: Mesh) -> None:
        task = tasks.get(config.data.task)
        self._metrics = [METRICS[name] for name in config.train.metric_names]
        self._output_metrics = [metric.name for metric in self._metrics if not isinstance(metric, LikelihoodMetric)]
        self._target_lines = [example.target for example in dataset.dev_examples]
        self.tokens = int(dataset.dev[task.batch_side].lengths.sum())  # Counted as `data.batch_tokens` counts.
        self.durations: list[float] = []  # The seconds that each validation took.
        self.samples: list[Sample] = []  # Of the latest validation.

        batches = task.validation_batches(dataset, config, meshes.batch_shards(mesh))
        self._batches = list(BatchLoader(batches, mesh).one_epoch())
        self._target_tokens = dataset.dev_target_tokens
        count_hits = any(isinstance(metric, LikelihoodMetric) and metric.needs_hits for metric in self._metrics)

        def sums(weights: Weights, batch: Batch, _shard: Any) -> tuple[Array, Array]:
            return likelihood_sums(network.bind(weights), batch, count_hits)

        self._likelihood_sums = jax.jit(
            sum_over_rows(mesh, sums),
            in_shardings=(None, meshes.batch_sharding(mesh)),
            compiler_options=runtime.compiler_options(mesh),
        )

        self._directions = _split_by_direction(config, network, dataset, mesh) if self._output_metrics else []
        penalty = config.train.validation_length_penalty
        self._search_options = SearchOptions(
            config.train.validation_beam, config.decode.length_penalty if penalty < 0 else penalty
        )
        self._has_noted_unicode_forms = False

    def __call__(self, weights: Weights) -> Validation:
        start, self.samples = time.monotonic(), []
        sums = [jax.device_get(self._likelihood_sums(weights, batch)) for batch in self._batches]
        top1_hits, top5_hits = map(int, np.sum([hits for _, hits in sums], axis=0))
        total_loss = sum(float(loss) for loss, _ in sums)
        likelihood = Likelihood(total_loss, self._target_tokens, self._target_lines, top1_hits, top5_hits)
        by_direction = {direction.name: self._score_outputs(direction, weights) for direction in self._directions}

        scores = {}
        for metric in self._metrics:
            if isinstance(metric, LikelihoodMetric):
                scores[metric.name] = metric.compute(likelihood)
            else:
                scores[metric.name] = statistics.fmean(each[metric.name] for each in by_direction.values())
        for direction, direction_scores in by_direction.items():
            if direction:
                scores |= {f"{direction}/{name}": score for name, score in direction_scores.items()}
        self.durations.append(time.monotonic() - start)
        return Validation(total_loss / self._target_tokens, scores)

    def describe(self) -> str:
        """Returns a phrase for the log, such as "greedy search, BLEU with the 13a tokeniser, chrF"."""
        parts = []
        if self._directions:
            beam = self._search_options.beam
            parts.append(f"a beam of {beam}" if beam > 1 else "greedy search")
        for metric in self._metrics:
            if metric.name == "bleu":
                tokenisers = {direction.metric_set.eval_set.sacrebleu.tokeniser for direction in self._directions}
                parts.append(f"BLEU with the {' or '.join(sorted(tokenisers))} tokeniser")
            else:
                parts.append(metric.title)
        return ", ".join(parts)

    def compile(self, weights: Weights) -> None:
        """Compiles for `weights`, which may be abstract. It also tries the user's metrics, so that they fail early."""
        users_metrics = [name for name in self._output_metrics if name == COMMAND or not METRICS.is_built_in(name)]
        if users_metrics:
            first = self._directions[0]
            references = [example.target for example in first.examples]
            hosts.from_primary(lambda: first.metric_set.scores(references, users_metrics))
        self._likelihood_sums.lower(weights, self._batches[0]).compile()
        for direction in self._directions:
            direction.backend.weights = weights
            direction.backend.compile_search(direction.requests, self._search_options)

    def estimate_seconds(self, weights: Weights) -> float:
        """Estimates the time of a validation, from one batch of the loss and one search of typical sentences."""
        jax.block_until_ready(self._likelihood_sums(weights, self._batches[0]))
        start = time.monotonic()
        jax.block_until_ready(self._likelihood_sums(weights, self._batches[0]))
        seconds = (time.monotonic() - start) * len(self._batches) + 0.3
        for direction in self._directions:
            direction.backend.weights = weights
            requests = sorted(direction.requests, key=lambda request: len(request.source))
            rows = min(len(requests), direction.backend.batch_rows(None, self._search_options.beam))
            first_row, start = (len(requests) - rows) // 2, time.monotonic()
            results = direction.backend.search(requests[first_row : first_row + rows], self._search_options)
            # An untrained model's outputs have no typical length, so the time is scaled to that of the references.
            searched_steps = max((len(n_best[0].ids) + 1 for n_best in results if n_best), default=1)
            typical_steps = 1.5 * self._target_tokens / len(self._target_lines)  # A batch lasts as its longest does.
            batch_seconds = (time.monotonic() - start) * min(2.0, typical_steps / searched_steps)
            seconds += batch_seconds * math.ceil(len(requests) / rows)
        return seconds

    def _score_outputs(self, direction: _DevDirection, weights: Weights) -> dict[str, float]:
        direction.backend.weights = weights
        results = direction.backend.search(direction.requests, self._search_options)
        hypotheses = [
            direction.vocab.read_answer(example.source, n_best[0].ids).translation if n_best else ""
            for example, n_best in zip(direction.examples, results, strict=True)
        ]
        stride = math.ceil(len(hypotheses) / max(1, _SAMPLES // len(self._directions)))
        for example, hypothesis in zip(direction.examples[::stride], hypotheses[::stride], strict=True):
            texts = example.source, example.target, hypothesis
            self.samples.append(Sample(*(placeholders.unmask(text, example.placeholders) for text in texts)))
        if not self._has_noted_unicode_forms and (note := direction.metric_set.eval_set.normal_form.note(hypotheses)):
            log.info("Validation: %s", note)
            self._has_noted_unicode_forms = True
        return hosts.from_primary(lambda: direction.metric_set.scores(hypotheses, self._output_metrics))


class KeepBestModels(Callback):
    """Validates every `train.eval_every` steps, saves the best model by each metric, and stops early.

    `stored_model` makes a model of weights and their step. `frozen` holds the weights that the train state lacks.

    A fine-tuning run gives `parent`, which returns the model that it starts from. That is validated at step 0, and
    stays the best until a step beats it. It is written only at the next validation or checkpoint, so a run that fails
    in its first steps leaves no result that would keep the workdir from being used with other settings.
    """

    def __init__(
        self,
        validator: Validator,
        workdir: Workdir,
        stored_model: Callable[[Weights, int], StoredModel],
        frozen: Weights,
        parent: Callable[[], StoredModel] | None = None,
    ) -> None:
        self._validator, self._workdir, self._stored_model, self._frozen = validator, workdir, stored_model, frozen
        self._parent = parent
        self._led_by_parent: list[str] = []  # The metrics by which the parent is the best, until it is written.

    def on_train_begin(self, trainer: Trainer) -> None:
        trainer.control.validate |= self._parent is not None and trainer.step == 0

    def on_step_end(self, trainer: Trainer) -> None:
        trainer.control.validate |= trainer.is_due(trainer.config.train.eval_every)

    def on_validate(self, trainer: Trainer) -> Record:
        config, progress = trainer.config, trainer.progress
        loss, scores = self._validator(trainer.ema_weights())
        if not math.isfinite(loss):
            raise Diverged(trainer.step, "the validation loss is not finite")
        improved = progress.add_validation(config.train.metric_names, scores, loss, config.optimizer.plateau_patience)
        if trainer.step <= trainer.first_phase * trainer.control.total_steps < trainer.control.total_steps:
            progress.stale = 0  # The run is to reach its real pairs.
        if trainer.step == 0 and self._parent:
            self._led_by_parent = improved
        else:
            self._save_parent(trainer, beaten_by=improved)
            if improved:
                self._save_models(trainer, improved)
        trainer.control.save |= progress.best_step == trainer.step  # The best model can then always be made again.
        trainer.control.stop |= progress.out_of_patience(config.train.patience)
        return {"dev/loss": loss, **{f"dev/{name}": score for name, score in scores.items()}}

    def on_save(self, trainer: Trainer) -> None:
        self._save_parent(trainer)
        if trainer.progress.out_of_patience(trainer.config.train.patience):
            log.info("Stopping early: %d validations brought no better model.", trainer.progress.stale)

    def _save_parent(self, trainer: Trainer, beaten_by: Sequence[str] = ()) -> None:
        if self._parent:
            self._write(trainer, self._parent, [metric for metric in self._led_by_parent if metric not in beaten_by])
        self._led_by_parent = []

    def _save_models(self, trainer: Trainer, improved_metrics: Sequence[str]) -> None:
        # The weights are gathered one at a time, because a device may not have room for all.
        gather = functools.partial(multihost_utils.process_allgather, tiled=True)
        fetch = jax.device_get if hosts.count() == 1 else gather
        trained = {name: fetch(weight) for name, weight in sorted(trainer.state.average.items())}
        weights = lora.merge_adapters(self._frozen, trained)
        self._write(trainer, lambda: self._stored_model(weights, trainer.step), improved_metrics)

    def _write(self, trainer: Trainer, model: Callable[[], StoredModel], metrics: Sequence[str]) -> None:
        """Has the primary host write `model()` as the best by each of `metrics`."""

        def save(folder: epath.Path) -> None:
            model_folder.save(folder, model())

        for metric in metrics:
            is_first = metric == trainer.config.train.metric_names[0]
            hosts.from_primary(
                functools.partial(save, self._workdir.model if is_first else self._workdir.best / metric)
            )


def _split_by_direction(config: Config, network: Network, dataset: Dataset, mesh: Mesh) -> list[_DevDirection]:
    longest = max(map(len, itertools.chain(dataset.dev_sources, *dataset.dev_streams.values())), default=0)

    @functools.cache
    def backend_for(special: SpecialIds) -> JaxBackend:
        return JaxBackend(
            network, special, config, mesh, buckets=[math.ceil((longest - len(special.shared_prefix)) / 8) * 8]
        )

    groups = collections.defaultdict(list)
    all_requests = encoded_requests(dataset.dev_sources, dataset.dev_streams)
    for example, request in zip(dataset.dev_examples, all_requests, strict=True):
        groups[example.direction].append((example, request))

    task, vocabs, directions = tasks.get(config.data.task), DirectedVocabulary(dataset.vocab), []
    for direction in sorted(groups):
        examples, requests = map(list, zip(*groups[direction], strict=True))
        language, vocab = Direction.parse(direction).target_lang or config.data.target_lang, vocabs[direction]
        metric_set = task.metric_set(examples, language, config.train.validation_command)
        name = direction.replace(":", "-")
        directions.append(_DevDirection(name, examples, requests, vocab, backend_for(vocab.special), metric_set))
    return directions
