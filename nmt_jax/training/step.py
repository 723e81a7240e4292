"""One step of training, compiled once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array

from nmt_jax import runtime
from nmt_jax.config.schema import Config
from nmt_jax.models.network import Weights
from nmt_jax.models.ops import DropoutRng
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import Batch
from nmt_jax.training.loss import Losses, training_losses
from nmt_jax.training.optimizers import Moments, Optimizer
from nmt_jax.training.trainable import TrainableParams
from nmt_jax.training.utilisation import peak_flops, real_flops


class TrainState(NamedTuple):
    weights: Weights
    average: Weights  # What is validated and shipped.
    optimizer: Moments


class StepMetrics(NamedTuple):
    losses: Losses
    gradient_norm: Array
    learning_rate: Array
    flops: Array
    applied: Array  # False if the step was skipped because its loss or gradient was not finite.


class _Shared(NamedTuple):
    """What every row of a batch needs."""

    weights: Weights
    frozen: Weights
    step: Array


def summed_over_rows(mesh: Mesh, function: Callable[[Any, Batch, Array | int], Any]) -> Callable[[Any, Batch], Any]:
    """Turns `function(shared, rows, shard)`, whose results add up over rows, into a function of a whole batch.

    With whole weights on each device, each runs on its own rows, as fast as it would alone. Otherwise the compiler
    splits the work.
    """

    def partitioned(shared: Any, batch: Batch) -> Any:
        with meshes.partitioning(mesh):
            return function(shared, batch, 0)

    if meshes.shards_weights(mesh) or mesh.size == 1:
        return partitioned

    def on_device(shared: Any, rows: Batch) -> Any:
        return jax.lax.psum(function(shared, rows, jax.lax.axis_index("data")), "data")

    whole = PartitionSpec()
    return jax.shard_map(
        on_device, mesh=mesh, in_specs=(whole, PartitionSpec("data")), out_specs=whole, check_vma=False
    )


class TrainStep:
    """`start()` makes the first state, and `step(state, batch, step, rate)` consumes one to make the next.

    A state holds only the weights that are trained. If others are frozen, call `freeze` first.
    """

    def __init__(self, config: Config, tuning: TrainableParams, mesh: Mesh) -> None:
        self._config, self._tuning, self._mesh = config, tuning, mesh
        self.peak_flops = peak_flops(mesh)
        network, whole = tuning.network, meshes.replicated(mesh)
        self._shardings = by_name = meshes.weight_shardings(mesh, tuning.axes, tuning.shapes)
        stored = meshes.weight_shardings(mesh, network.axes, network.shapes)
        self.abstract_weights = {
            name: jax.ShapeDtypeStruct(shape, jnp.float32, sharding=stored[name])
            for name, shape in network.shapes.items()
        }
        self._frozen: Weights = {name: self.abstract_weights[name] for name in tuning.frozen}
        self._optimizer = Optimizer(config.optimizer, tuning.axes, by_name, config.model.dtype)
        shapes = jax.eval_shape(self._first_state, {}, self._frozen)

        def sharding(path: Any, array: jax.ShapeDtypeStruct) -> Any:
            name = getattr(path[-1], "key", "")
            return by_name[name] if tuning.shapes.get(name) == array.shape else whole

        shardings = jax.tree.map_with_path(sharding, shapes)
        self.abstract_state: TrainState = jax.tree.map(lambda shape, on: shape.update(sharding=on), shapes, shardings)
        self._start = jax.jit(self._first_state, out_shardings=shardings)
        self._step = jax.jit(
            self._next_state,
            in_shardings=(shardings, None, meshes.batch_sharding(mesh), whole, whole),
            out_shardings=(shardings, whole),
            donate_argnums=0,
            compiler_options=runtime.compiler_options(mesh, config.train.deterministic),
        )

    def freeze(self, model: Weights) -> None:
        """On a CPU, `model` is left with views of the frozen weights, so that they are in memory only once."""
        for name, like in self._frozen.items():
            self._frozen[name] = meshes.put_sharded(model[name], like.sharding)
            if runtime.device_kind(self._mesh) == "cpu" and like.sharding.is_fully_replicated:
                model[name] = np.asarray(self._frozen[name].addressable_data(0))

    def start(self, parent: Weights | None = None) -> TrainState:
        """The weights that `parent` lacks start at random."""
        given = self._tuning.trained_of(parent or {})
        return self._start(
            {name: meshes.put_sharded(given[name], self._shardings[name]) for name in given}, self._frozen
        )

    def step(self, state: TrainState, batch: Batch, step: Any, rate: Any) -> tuple[TrainState, StepMetrics]:
        return self._step(state, self._frozen, batch, step, rate)

    def whole(self, trained: Weights) -> Weights:
        """The weights of the network, laid out as `abstract_weights` are."""
        weights = self._tuning.whole(self._frozen, trained)
        return jax.device_put(weights, {name: like.sharding for name, like in self.abstract_weights.items()})

    def lower_start(self, parent: Weights | None = None) -> jax.stages.Lowered:
        given = self._tuning.trained_of(parent or {})
        return self._start.lower({name: self.abstract_state.weights[name] for name in given}, self._frozen)

    def trace_step(self, batch: Batch) -> jax.stages.Traced:
        return self._step.trace(self.abstract_state, self._frozen, batch, np.int32(0), np.float32(0))

    def _first_state(self, given: Weights, frozen: Weights) -> TrainState:
        random = self._tuning.network.initial_weights(self._config.seed) | given
        weights = {name: random.get(name, jnp.zeros(shape)) for name, shape in self._tuning.shapes.items()}
        return TrainState(weights, weights, self._optimizer.start(weights, frozen))

    def _gradients(self, shared: _Shared, batch: Batch, shard: Array | int) -> tuple[Weights, Losses]:
        def objective(weights: Weights) -> tuple[Array, Losses]:
            model = self._tuning.network.bind(self._tuning.whole(shared.frozen, weights))
            noise = DropoutRng(self._config.seed, shared.step, shard=shard)
            losses = training_losses(model, batch, self._config.train, noise)
            return losses.smoothed, losses

        gradients, losses = jax.grad(objective, has_aux=True)(shared.weights)
        if meshes.is_partitioning():
            gradients = jax.lax.with_sharding_constraint(gradients, self._shardings)
        return gradients, losses

    def _accumulated(self, shared: _Shared, batch: Batch, shard: Array | int) -> tuple[Weights, Losses]:
        """Each part draws the dropout that its rows would get in the whole batch."""
        count = self._config.train.accumulate
        if count == 1:
            return self._gradients(shared, batch, shard)

        def add(total: Any, part: tuple[Array, Batch]) -> tuple[Any, None]:
            return optax.tree.add(total, self._gradients(shared, part[1], shard * count + part[0])), None

        parts = jax.tree.map(
            lambda rows: meshes.constrain(rows.reshape(count, -1, *rows.shape[1:]), None, "rows"), batch
        )
        nothing = optax.tree.zeros_like(shared.weights), Losses(*jnp.zeros(3))
        return jax.lax.scan(add, nothing, (jnp.arange(count), parts))[0]

    def _next_state(
        self, state: TrainState, frozen: Weights, batch: Batch, step: Array, rate: Array
    ) -> tuple[TrainState, StepMetrics]:
        config = self._config.optimizer
        gradients, losses = summed_over_rows(self._mesh, self._accumulated)(_Shared(state.weights, frozen, step), batch)
        norm = optax.tree.norm(gradients) / losses.tokens
        finite = jnp.isfinite(norm) & jnp.isfinite(losses.smoothed)
        scale = jnp.minimum(1, config.clip_norm / norm if config.clip_norm else 1) / losses.tokens
        gradients = optax.tree.scale(scale, gradients)
        weights, moments = self._optimizer.update(state.weights, state.optimizer, gradients, rate, finite)
        average = optax.incremental_update(weights, state.average, finite / jnp.maximum(1, config.average * (step + 1)))
        flops = real_flops(self._config.model, self._tuning, batch)
        return TrainState(weights, average, moments), StepMetrics(losses, norm, rate, flops, finite)
