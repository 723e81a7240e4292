"""The train step: gradients of the loss, the optimizer's update and the EMA of the weights, compiled as one program."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from nmt_jax import runtime
from nmt_jax.config.schema import Config
from nmt_jax.models.ops import DropoutRng
from nmt_jax.models.params import Weights
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import Batch
from nmt_jax.training import sharded_update
from nmt_jax.training.distillation import WithDistillation
from nmt_jax.training.loss import LOSSES, LossSums, apply_loss
from nmt_jax.training.optimizers import Optimizer
from nmt_jax.training.trainable import TrainableParams


class TrainState(NamedTuple):
    """What a step changes and a checkpoint saves. It has only the weights that are trained."""

    weights: Weights
    average: Weights  # The EMA of the weights, which is what is validated and saved as the model.
    optimizer: Any  # An `OptimizerState`, unless a subclass of `TrainStep` keeps more.


class StepMetrics(NamedTuple):
    loss: LossSums
    gradient_norm: Array
    learning_rate: Array
    flops: Array
    applied: Array  # False if the step was skipped because its loss or gradient was not finite.


class LossInputs(NamedTuple):
    """The inputs of the loss that are the same for every row of a batch."""

    weights: Weights
    frozen: Weights
    step: Array


def sum_over_rows(mesh: Mesh, function: Callable[[Any, Batch, Array | int], Any]) -> Callable[[Any, Batch], Any]:
    """Turns `function(replicated, rows, shard)`, whose results add up over rows, into a function of a global batch.

    Under pure data parallelism, `shard_map` runs it on each device's rows, as fast as that device would be alone. When
    weights are sharded, the compiler partitions it.
    """

    def partitioned(replicated: Any, batch: Batch) -> Any:
        with meshes.partitioning(mesh):
            return function(replicated, batch, 0)

    def per_device(replicated: Any, rows: Batch) -> Any:
        return jax.lax.psum(function(replicated, rows, jax.lax.axis_index("data")), "data")

    if meshes.shards_weights(mesh) or mesh.size == 1:
        return partitioned
    in_specs = PartitionSpec(), PartitionSpec("data")
    return jax.shard_map(per_device, mesh=mesh, in_specs=in_specs, out_specs=PartitionSpec(), check_vma=False)


class TrainStep:
    """`init_state()` makes the first `TrainState`, and each call consumes one state to make the next.

    If some weights are frozen, give them to `set_frozen` first.
    """

    def __init__(self, config: Config, trainable: TrainableParams, mesh: Mesh) -> None:
        self._config, self._trainable, self._mesh = config, trainable, mesh
        loss = LOSSES[config.train.loss](config)
        self.distils = bool(config.init.distill)  # If so, each batch must have the streams of `ParentRows`.
        self._loss = WithDistillation(loss) if self.distils else loss
        self.peak_flops = runtime.peak_flops(mesh)

        network, replicated = trainable.network, meshes.replicated(mesh)
        network_shardings = meshes.weight_shardings(mesh, network.axes, network.shapes)
        self.abstract_weights = {
            name: jax.ShapeDtypeStruct(shape, jnp.dtype(trainable.dtypes[name]), sharding=network_shardings[name])
            for name, shape in network.shapes.items()
        }
        self._frozen: Weights = {name: self.abstract_weights[name] for name in trainable.frozen}
        self._shardings = self._weight_shardings()
        self._optimizer = self._make_optimizer()
        state_shapes = jax.eval_shape(self._init_state, {}, self._frozen)
        state_shardings = self._state_shardings(state_shapes)
        self.abstract_state: TrainState = jax.tree.map(
            lambda shape, sharding: shape.update(sharding=sharding), state_shapes, state_shardings
        )
        self._jit_init_state = jax.jit(self._init_state, out_shardings=state_shardings)
        self._jit_step = jax.jit(
            self._train_step,
            in_shardings=(state_shardings, None, meshes.batch_sharding(mesh), replicated, replicated),
            out_shardings=(state_shardings, replicated),
            donate_argnums=0,
            compiler_options=runtime.compiler_options(mesh, config.train.deterministic),
        )

    def __call__(self, state: TrainState, batch: Batch, step: Any, rate: Any) -> tuple[TrainState, StepMetrics]:
        """Takes step number `step` at the learning rate `rate`. The arrays of `state` are donated."""
        return self._jit_step(state, self._frozen, batch, step, rate)

    def set_frozen(self, weights: Weights) -> None:
        """Puts the frozen ones of `weights` on the mesh.

        On a CPU it replaces them in `weights` by views of the device's arrays, so that they are in memory only once.
        """
        for name, abstract in self._frozen.items():
            self._frozen[name] = meshes.put_sharded(weights[name], abstract.sharding)
            if runtime.device_kind(self._mesh) == "cpu" and abstract.sharding.is_fully_replicated:
                weights[name] = np.asarray(self._frozen[name].addressable_data(0))

    def init_state(self, initial_weights: Weights | None = None) -> TrainState:
        """Returns the state before the first step. The weights that `initial_weights` lacks start at random."""
        trained = self._trainable.select(initial_weights or {})
        sharded = {name: meshes.put_sharded(weight, self._shardings[name]) for name, weight in trained.items()}
        return self._jit_init_state(sharded, self._frozen)

    def network_weights(self, trained: Weights) -> Weights:
        """Returns `trained` together with the frozen weights, sharded as `abstract_weights` are."""
        weights = self._trainable.combine(self._frozen, trained)
        return jax.device_put(weights, {name: abstract.sharding for name, abstract in self.abstract_weights.items()})

    def lower_init_state(self, initial_weights: Weights | None = None) -> jax.stages.Lowered:
        """Lowers `init_state` for compiling ahead of time."""
        names = self._trainable.select(initial_weights or {})
        return self._jit_init_state.lower({name: self.abstract_state.weights[name] for name in names}, self._frozen)

    def trace(self, batch: Batch) -> jax.stages.Traced:
        """Traces the step for compiling ahead of time. `batch` may be abstract."""
        return self._jit_step.trace(self.abstract_state, self._frozen, batch, np.int32(0), np.float32(0))

    def _weight_shardings(self) -> dict[str, NamedSharding]:
        """Returns how the trained weights are stored."""
        if sharded_update.applies_to(self._mesh):
            return sharded_update.weight_shardings(self._mesh, self._trainable.shapes)
        return meshes.weight_shardings(self._mesh, self._trainable.axes, self._trainable.shapes)

    def _make_optimizer(self) -> Optimizer:
        return Optimizer(self._config.optimizer, self._trainable.params, self._shardings, self._config.model.dtype)

    def _state_shardings(self, shapes: TrainState) -> TrainState:
        """Shards each array of the state like the weight whose name and shape it has."""

        def sharding_of(path: Any, array: jax.ShapeDtypeStruct) -> NamedSharding:
            name = getattr(path[-1], "key", "")
            is_like_weight = self._trainable.shapes.get(name) == array.shape
            return self._shardings[name] if is_like_weight else meshes.replicated(self._mesh)

        return jax.tree.map_with_path(sharding_of, shapes)

    def _init_state(self, initial_weights: Weights, frozen: Weights) -> TrainState:
        weights = self._trainable.initial_weights(self._config.seed) | initial_weights
        return TrainState(weights, weights, self._optimizer.init(weights, frozen))

    def _train_step(
        self, state: TrainState, frozen: Weights, batch: Batch, step: Array, rate: Array
    ) -> tuple[TrainState, StepMetrics]:
        gradients, loss = self._sum_gradients(LossInputs(state.weights, frozen, step), batch)
        norm = optax.tree.norm(gradients)
        is_finite = jnp.isfinite(norm / loss.tokens) & jnp.isfinite(loss.objective)
        gradients = self._mean_and_clip(gradients, norm, loss.tokens)
        weights, optimizer_state = self._optimizer.update(state.weights, state.optimizer, gradients, rate, is_finite)
        average = self._update_average(state.average, weights, step, is_finite)
        metrics = StepMetrics(loss, norm / loss.tokens, rate, self._trainable.flops(batch), is_finite)
        return TrainState(weights, average, optimizer_state), metrics

    def _mean_and_clip(self, gradients: Weights, norm: Array, tokens: Array) -> Weights:
        """Turns a sum of gradients over `tokens`, which has that `norm`, into their mean, within `clip_norm`."""
        limit = self._config.optimizer.clip_norm
        clipping = jnp.minimum(1, limit / (norm / tokens) if limit else 1)
        return optax.tree.scale(clipping / tokens, gradients)

    def _update_average(self, average: Weights, weights: Weights, step: Array, applied: Array) -> Weights:
        rate = applied / jnp.maximum(1, self._config.optimizer.average * (step + 1))  # 0 for a skipped step.
        return optax.incremental_update(weights, average, rate)

    def _sum_gradients(self, inputs: LossInputs, batch: Batch) -> tuple[Weights, LossSums]:
        """Returns the gradients of the global batch, sharded as the weights are."""
        if not sharded_update.applies_to(self._mesh):
            return sum_over_rows(self._mesh, self._accumulate_gradients)(inputs, batch)

        def of_rows(weights: Weights, rest: LossInputs, rows: Batch, shard: Array) -> tuple[Weights, LossSums]:
            return self._accumulate_gradients(rest._replace(weights=weights), rows, shard)

        summed = sharded_update.sum_gradients(of_rows, self._shardings, self._config.model.dtype)
        return summed(inputs.weights, inputs._replace(weights={}), batch)

    def _accumulate_gradients(self, inputs: LossInputs, batch: Batch, shard: Array | int) -> tuple[Weights, LossSums]:
        """Sums over `train.accumulate` microbatches. Each draws the dropout that its rows would get in one batch."""
        count = self._config.train.accumulate
        if count == 1:
            return self._gradients(inputs, batch, shard)

        def split(rows: Array) -> Array:
            return meshes.constrain(rows.reshape(count, -1, *rows.shape[1:]), None, "rows")

        def add(total: Any, numbered: tuple[Array, Batch]) -> tuple[Any, None]:
            index, microbatch = numbered
            return optax.tree.add(total, self._gradients(inputs, microbatch, shard * count + index)), None

        zeros = optax.tree.zeros_like(inputs.weights), LossSums(*jnp.zeros(3))
        return jax.lax.scan(add, zeros, (jnp.arange(count), jax.tree.map(split, batch)))[0]

    def _gradients(self, inputs: LossInputs, batch: Batch, shard: Array | int) -> tuple[Weights, LossSums]:
        def objective(weights: Weights) -> tuple[Array, LossSums]:
            model = self._trainable.network.bind(self._trainable.combine(inputs.frozen, weights))
            loss = apply_loss(self._loss, model, batch, DropoutRng(self._config.seed, inputs.step, shard=shard))
            return loss.objective, loss

        gradients, loss = jax.grad(objective, has_aux=True)(inputs.weights)
        if meshes.is_partitioning():
            gradients = jax.lax.with_sharding_constraint(gradients, self._shardings)
        return gradients, loss
