"""The optimizers and the schedule of their rate."""

from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.sharding import NamedSharding
from jaxtyping import Array

from nmt_jax.config.schema import OptimizerConfig
from nmt_jax.models import deltas
from nmt_jax.models.network import Weights
from nmt_jax.training.muon import orthogonalised

_FIRST_DECAY, _SECOND_DECAY, _EPSILON = 0.9, 0.98, 1e-9
_BESIDE_MUON = 3.0  # Embeddings keep up with Muon's matrices only at a higher rate.
_LEAST_SIZE = 0.01  # A weight that is all zeros must move too.


def learning_rate(config: OptimizerConfig, step: int, steps: int) -> float:
    """A linear rate rises, holds, then falls to reach zero just after the last step. `step` counts from 0."""
    rise = (step + 1) / max(1, config.warmup_steps or config.warmup * steps)
    fall = (steps - step) / max(1, config.decay * steps) if config.schedule == "linear" else rise**-0.5
    return config.learning_rate * min(1, rise, fall)


class Moments(NamedTuple):
    first: Weights
    second: Weights  # Of the weights that AdamW trains.
    updates: Array
    rates: Array  # For each weight, in the order of their names, what the learning rate is multiplied by.


class Optimizer:
    """AdamW, and Muon for the layers' matrices if it is asked for.

    Each array is finished behind a barrier before the next is made from it. Otherwise XLA derives them all from the old
    values, and so copies those and works them out again: Optax's update takes twice as long for that reason.
    """

    def __init__(
        self,
        config: OptimizerConfig,
        axes: Mapping[str, tuple[str, ...]],
        shardings: Mapping[str, NamedSharding],
        dtype: str,
    ) -> None:
        self._config, self._shardings, self._dtype, self._names = config, shardings, dtype, sorted(axes)
        matrices = [name for name in self._names if name.endswith(deltas.MATRIX)]
        self._decays = dict.fromkeys(matrices, config.weight_decay)
        self._by_muon = [name for name in matrices if config.name == "muon" and "vocab" not in axes[name]]

    def start(self, weights: Weights, frozen: Weights) -> Moments:
        def rate(name: str) -> Array | float:
            factor = _BESIDE_MUON if self._config.name == "muon" and name not in self._by_muon else 1.0
            if not self._config.relative:
                return factor
            # Published models differ a hundredfold in the size of their weights, and so do the weights within one.
            # The half of an adapter that starts at zero takes the size of the matrix that it changes.
            sized = frozen[deltas.base_of(name)] if name.endswith(deltas.UP) else weights[name]
            return factor * jnp.sqrt(jnp.mean(sized**2)).clip(_LEAST_SIZE)

        zeros = {name: jnp.zeros_like(weight) for name, weight in weights.items()}
        second = {name: zero for name, zero in zeros.items() if name not in self._by_muon}
        return Moments(zeros, second, jnp.float32(0), jnp.array(list(map(rate, self._names)), jnp.float32))

    def update(
        self, weights: Weights, moments: Moments, gradients: Weights, rate: Array, applies: Array
    ) -> tuple[Weights, Moments]:
        """Unless it `applies`, nothing changes, whatever the gradients hold."""

        def moved(old: Weights, new: Weights) -> Weights:
            return {name: lax.optimization_barrier(jnp.where(applies, new[name], old[name])) for name in old}

        def mean(old: Weights, decay: float, power: int) -> Weights:
            return {name: decay * old[name] + (1 - decay) * gradients[name] ** power for name in old}

        first = moved(moments.first, mean(moments.first, _FIRST_DECAY, 1))
        second = moved(moments.second, mean(moments.second, _SECOND_DECAY, 2))
        updates = moments.updates + applies
        of_first, of_second = (1 / (1 - decay**updates) for decay in (_FIRST_DECAY, _SECOND_DECAY))
        changes = {name: first[name] * of_first / (jnp.sqrt(second[name] * of_second) + _EPSILON) for name in second}
        ahead = mean({name: first[name] for name in self._by_muon}, _FIRST_DECAY, 1)  # Nesterov's momentum.
        changes |= orthogonalised(ahead, self._shardings, self._dtype)
        new = {
            name: weights[name] * (1 - rate * self._decays.get(name, 0)) - rate * moments.rates[place] * changes[name]
            for place, name in enumerate(self._names)
        }
        return moved(weights, new), Moments(first, second, updates, moments.rates)
