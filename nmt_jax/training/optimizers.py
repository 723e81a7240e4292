"""The optimizers."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.sharding import NamedSharding
from jaxtyping import Array

from nmt_jax.config.schema import OptimizerConfig
from nmt_jax.models import lora
from nmt_jax.models.layers import is_embedding_table
from nmt_jax.models.network import Weights
from nmt_jax.training.muon import orthogonalised

_EPSILON = 1e-9
_BESIDE_MUON = 3.0  # Embeddings keep up with Muon's matrices only at a higher rate.
_LEAST_SIZE = 0.01  # A weight that is all zeros must move too.
_OF_OPTAX: dict[str, Callable[[OptimizerConfig], optax.GradientTransformation]] = {
    "sgd": lambda config: optax.trace(config.momentum),
    "adagrad": lambda _: optax.scale_by_rss(initial_accumulator_value=0.0, eps=1e-12),
    "adafactor": lambda _: optax.chain(optax.scale_by_factored_rms(), optax.clip_by_block_rms(1.0)),
}


class Moments(NamedTuple):
    first: Any  # Mean gradients by name, or the state of an optimizer of Optax.
    second: Weights  # Of the weights that AdamW trains.
    updates: Array
    rates: Array  # For each weight, in the order of their names, what the learning rate is multiplied by.


class Optimizer:
    """AdamW, with Muon for the layers' matrices if it is asked for, or one of Optax.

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
        matrices = [name for name in self._names if name.endswith(lora.MATRIX)]
        self._decays = dict.fromkeys(matrices, config.weight_decay * (config.name != "adam"))
        self._by_muon = [name for name in matrices if config.name == "muon" and not is_embedding_table(axes[name])]
        self._optax = _OF_OPTAX[config.name](config) if config.name in _OF_OPTAX else None

    def start(self, weights: Weights, frozen: Weights) -> Moments:
        def rate(name: str) -> Array | float:
            factor = _BESIDE_MUON if self._config.name == "muon" and name not in self._by_muon else 1.0
            if not self._config.relative:
                return factor
            # Published models differ a hundredfold in the size of their weights, and so do the weights within one.
            # The half of an adapter that starts at zero takes the size of the matrix that it changes.
            sized = frozen[lora.base_of(name)] if name.endswith(lora.UP) else weights[name]
            return factor * jnp.sqrt(jnp.mean(sized**2)).clip(_LEAST_SIZE)

        rates = jnp.array(list(map(rate, self._names)), jnp.float32)
        if self._optax:
            return Moments(self._optax.init(weights), {}, jnp.float32(0), rates)
        zeros = {name: jnp.zeros_like(weight) for name, weight in weights.items()}
        second = {name: zero for name, zero in zeros.items() if name not in self._by_muon}
        return Moments(zeros, second, jnp.float32(0), rates)

    def update(
        self, weights: Weights, moments: Moments, gradients: Weights, rate: Array, applies: Array
    ) -> tuple[Weights, Moments]:
        """Unless it `applies`, nothing changes, whatever the gradients hold."""

        def moved(old: Any, new: Any) -> Any:
            return jax.tree.map(lambda old, new: lax.optimization_barrier(jnp.where(applies, new, old)), old, new)

        if self._optax:
            changes, state = self._optax.update(gradients, moments.first, weights)
            moments = moments._replace(first=moved(moments.first, state), updates=moments.updates + applies)
        else:
            changes, moments = self._adam(moments._replace(updates=moments.updates + applies), gradients, moved)
        new = {
            name: weights[name] * (1 - rate * self._decays.get(name, 0)) - rate * moments.rates[place] * changes[name]
            for place, name in enumerate(self._names)
        }
        return moved(weights, new), moments

    def _adam(self, moments: Moments, gradients: Weights, moved: Callable[[Any, Any], Any]) -> tuple[Any, Moments]:
        def mean(old: Weights, decay: float, power: int) -> Weights:
            return {name: decay * old[name] + (1 - decay) * gradients[name] ** power for name in old}

        decays = self._config.momentum, self._config.variance_decay
        first = moved(moments.first, mean(moments.first, decays[0], 1))
        second = moved(moments.second, mean(moments.second, decays[1], 2))
        of_first, of_second = (1 / (1 - decay**moments.updates) for decay in decays)
        changes = {name: first[name] * of_first / (jnp.sqrt(second[name] * of_second) + _EPSILON) for name in second}
        ahead = mean({name: first[name] for name in self._by_muon}, decays[0], 1)  # Nesterov's momentum.
        return changes | orthogonalised(ahead, self._shardings, self._dtype), moments._replace(
            first=first, second=second
        )
