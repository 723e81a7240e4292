"""Data parallelism for slow links: each device takes steps of its own, and sends only its largest changes.

The devices share one copy of the weights, and each keeps its drift from that copy. It trains on their sum, with its own
optimizer state. Every `optimizer.sync_every` steps, the mean of what the devices send moves into the shared copy.
With `optimizer.drop_rate`, a device sends only the largest entries of its drift. The rest stay as its residual, as in
Aji and Heafield (2017). Changes are sent in place of gradients, because Adam and Muon would magnify a sparse gradient.
"""

import logging
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from nmt_jax.config.schema import Config
from nmt_jax.errors import UserError
from nmt_jax.models.params import Weights
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import Batch
from nmt_jax.training.optimizers import Optimizer, OptimizerState
from nmt_jax.training.step import LossInputs, StepMetrics, TrainState, TrainStep
from nmt_jax.training.trainable import TrainableParams

log = logging.getLogger(__name__)

_CHUNK = 4096  # The largest entries are chosen within each chunk of this many, so a place takes two bytes.


class Replicas(NamedTuple):
    """What differs between the devices. Each array has a leading axis with one entry for each."""

    drift: Weights  # A device's own weights less the shared ones.
    optimizer: OptimizerState


def make_train_step(config: Config, trainable: TrainableParams, mesh: Mesh) -> TrainStep:
    """Returns the step that `config.optimizer` asks for. One device has nothing to send, so it takes ordinary steps."""
    takes_local_steps = config.optimizer.takes_local_steps and mesh.size > 1
    return (LocalStep if takes_local_steps else TrainStep)(config, trainable, mesh)


def check_plan(config: Config, mesh: Mesh) -> None:
    """Refuses a planned run that would end, or be validated twice, with no exchange: its model would not have moved."""
    if config.optimizer.takes_local_steps and mesh.size == 1:
        log.info("One device has nothing to send, so optimizer.sync_every and optimizer.drop_rate have no effect.")
        return
    for name, steps in (("train.steps", config.train.steps), ("train.eval_every", config.train.eval_every)):
        if steps < config.optimizer.sync_every:
            raise UserError(
                f"{name} is {steps}, but the model changes only every {config.optimizer.sync_every} steps, when the "
                f"devices exchange. Lower optimizer.sync_every, or raise {name}."
            )


class LocalStep(TrainStep):
    """A train step whose state has the shared weights, their EMA, and `Replicas` in the optimizer's place."""

    def _weight_shardings(self) -> dict[str, NamedSharding]:
        return dict.fromkeys(self._trainable.shapes, meshes.replicated(self._mesh))

    def _make_optimizer(self) -> Optimizer:
        return Optimizer(self._config.optimizer, self._trainable.params, None, self._config.model.dtype)

    def _state_shardings(self, shapes: TrainState) -> TrainState:
        by_device = NamedSharding(self._mesh, PartitionSpec("data"))
        return TrainState(self._shardings, self._shardings, jax.tree.map(lambda _: by_device, shapes.optimizer))

    def _init_state(self, initial_weights: Weights, frozen: Weights) -> TrainState:
        state = super()._init_state(initial_weights, frozen)
        replica = Replicas(optax.tree.zeros_like(state.weights), state.optimizer)
        replicas = jax.tree.map(lambda x: jnp.broadcast_to(x, (self._mesh.size, *x.shape)), replica)
        return state._replace(optimizer=replicas)

    def _train_step(
        self, state: TrainState, frozen: Weights, batch: Batch, step: Array, rate: Array
    ) -> tuple[TrainState, StepMetrics]:
        whole, by_device = PartitionSpec(), PartitionSpec("data")
        state_specs = TrainState(whole, whole, by_device)  # type: ignore[arg-type]
        return jax.shard_map(
            self._step_on_device,
            mesh=self._mesh,
            in_specs=(state_specs, whole, by_device, whole, whole),
            out_specs=(state_specs, whole),
            check_vma=False,
        )(state, frozen, batch, step, rate)

    def _step_on_device(
        self, state: TrainState, frozen: Weights, rows: Batch, step: Array, rate: Array
    ) -> tuple[TrainState, StepMetrics]:
        config, devices = self._config.optimizer, self._mesh.size
        drift, optimizer_state = jax.tree.map(lambda x: x[0], state.optimizer)
        own = optax.tree.add(state.weights, drift)
        gradients, loss = self._accumulate_gradients(LossInputs(own, frozen, step), rows, lax.axis_index("data"))

        # These few numbers cross the links in every step, so that all devices log one loss and skip the same steps.
        own_norm = optax.tree.norm(gradients)
        loss, norms, flops = lax.psum((loss, own_norm, self._trainable.flops(rows)), "data")
        is_finite = jnp.isfinite(norms / loss.tokens) & jnp.isfinite(loss.objective)
        gradients = self._mean_and_clip(gradients, own_norm, loss.tokens / devices)
        updated, optimizer_state = self._optimizer.update(own, optimizer_state, gradients, rate, is_finite)
        drift = optax.tree.add(drift, optax.tree.sub(updated, own))

        def exchange(shared: Weights, drift: Weights) -> tuple[Weights, Weights]:
            flat, unravel = ravel_pytree(drift)
            mean, residual = _exchange(flat, config.drop_rate)
            return optax.tree.add(shared, unravel(mean)), unravel(residual)

        is_due = (step + 1) % config.sync_every == 0
        weights, drift = lax.cond(is_due, exchange, lambda *unchanged: unchanged, state.weights, drift)
        replicas: Any = jax.tree.map(lambda x: x[None], Replicas(drift, optimizer_state))
        average = self._update_average(state.average, weights, step, is_finite)
        return TrainState(weights, average, replicas), StepMetrics(loss, norms / loss.tokens, rate, flops, is_finite)


def _exchange(drift: Float[Array, " weights"], drop_rate: float) -> tuple[Array, Array]:
    """Returns the mean of what all devices send of their drift, and what this one keeps, rounding errors too."""
    if not drop_rate:
        return lax.pmean(drift, "data"), jnp.zeros_like(drift)
    chunks = jnp.pad(drift, (0, -drift.size % _CHUNK)).reshape(-1, _CHUNK)
    _, places = lax.top_k(jnp.abs(chunks), math.ceil((1 - drop_rate) * _CHUNK))
    # One word holds a place in its lower half. Its upper half is that of the value, which is the value in bfloat16.
    words = (jnp.take_along_axis(chunks, places, 1).view(jnp.uint32) & jnp.uint32(0xFFFF0000)) | places.view(jnp.uint32)

    def add(total: Array, words: Array) -> tuple[Array, None]:
        values = (words & jnp.uint32(0xFFFF0000)).view(jnp.float32)
        return total.at[jnp.arange(len(chunks))[:, None], words & 0xFFFF].add(values, unique_indices=True), None

    # They are added one device at a time, so that every device rounds the sum alike.
    everyones, zeros = lax.all_gather(words, "data"), jnp.zeros_like(chunks)
    mean, sent = lax.scan(add, zeros, everyones)[0] / len(everyones), add(zeros, words)[0]
    return mean.ravel()[: drift.size], drift - sent.ravel()[: drift.size]
