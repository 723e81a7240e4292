"""The optimizers: Muon, AdamW and Adam, which are written out here, and those that come from Optax."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.sharding import NamedSharding
from jaxtyping import Array

from nmt_jax.config.schema import OptimizerConfig
from nmt_jax.models.params import ParamKind, ParamSpec, Weights
from nmt_jax.training.muon import orthogonalise

_EPSILON = 1e-9
_RATE_BESIDE_MUON = 3.0  # Embeddings keep up with Muon's matrices only at a higher rate.
_MIN_RMS = 0.01  # Under a relative rate, a parameter that is all zeros must move too.
_DECAYED = (ParamKind.MATRIX, ParamKind.EMBEDDING)
_OPTAX: dict[str, Callable[[OptimizerConfig], optax.GradientTransformation]] = {
    "sgd": lambda config: optax.trace(config.momentum),
    "adagrad": lambda _: optax.scale_by_rss(initial_accumulator_value=0.0, eps=1e-12),
    "adafactor": lambda _: optax.chain(optax.scale_by_factored_rms(), optax.clip_by_block_rms(1.0)),
}


class OptimizerState(NamedTuple):
    """What an optimizer carries between steps. Checkpoints store it under these field names."""

    first: Any  # The first moments by name, or the state of an Optax optimizer.
    second: Weights  # The second moments of the parameters that Adam trains.
    updates: Array  # How many have been applied.
    rates: Array  # Each parameter's multiple of the learning rate, in the order of their names.


class Optimizer:
    """Updates the trained parameters by the rule that `optimizer.name` gives.

    Each array is finished behind a barrier before the next is derived from it. Otherwise XLA derives them all from the
    old values, and so copies those and repeats work. That is why Optax's AdamW takes twice as long.
    """

    def __init__(
        self,
        config: OptimizerConfig,
        params: Mapping[str, ParamSpec],
        shardings: Mapping[str, NamedSharding] | None,
        dtype: str,
    ) -> None:
        """`dtype` is that of Muon's matrix products. With no `shardings`, each device updates weights of its own."""
        self._config, self._shardings, self._dtype = config, shardings, dtype
        self._params = dict(sorted(params.items()))
        self._optax = _OPTAX[config.name](config) if config.name in _OPTAX else None
        self._muon_names = [
            name
            for name, spec in self._params.items()
            if config.name == "muon" and spec.kind is ParamKind.MATRIX and len(spec.shape) == 2
        ]

    def init(self, weights: Weights, frozen: Weights) -> OptimizerState:
        """Returns the state before the first step. A relative rate is measured on these weights."""
        rates = jnp.array([self._rate_multiple(name, weights, frozen) for name in self._params], jnp.float32)
        if self._optax:
            return OptimizerState(self._optax.init(weights), {}, jnp.float32(0), rates)
        first = {name: jnp.zeros_like(weight) for name, weight in weights.items()}
        second = {name: zeros for name, zeros in first.items() if name not in self._muon_names}
        return OptimizerState(first, second, jnp.float32(0), rates)

    def update(
        self, weights: Weights, state: OptimizerState, gradients: Weights, rate: Array, applies: Array
    ) -> tuple[Weights, OptimizerState]:
        """Returns the new weights and state. If `applies` is false, both are unchanged, even by NaN gradients."""
        state = state._replace(updates=state.updates + applies)
        if self._optax:
            directions, optax_state = self._optax.update(gradients, state.first, weights)
            state = state._replace(first=_commit(applies, state.first, optax_state))
        else:
            directions, state = self._adam_and_muon(state, gradients, applies)
        new_weights = {
            name: weights[name] * (1 - rate * self._weight_decay(spec)) - rate * state.rates[index] * directions[name]
            for index, (name, spec) in enumerate(self._params.items())
        }
        return _commit(applies, weights, new_weights), state

    def _weight_decay(self, spec: ParamSpec) -> float:
        return self._config.weight_decay if spec.kind in _DECAYED and self._config.name != "adam" else 0

    def _rate_multiple(self, name: str, weights: Weights, frozen: Weights) -> Array | float:
        multiple = _RATE_BESIDE_MUON if self._config.name == "muon" and name not in self._muon_names else 1.0
        if not self._config.relative:
            return multiple
        # Published models differ a hundredfold in the size of their weights, and so do the weights within one.
        # The factor of an adapter that starts at zero takes the size of the matrix that it changes.
        spec = self._params[name]
        reference = (
            frozen[spec.base] if spec.base and spec.kind is ParamKind.ADAPTER and not spec.std else weights[name]
        )
        return multiple * jnp.sqrt(jnp.mean(reference.astype(jnp.float32) ** 2)).clip(_MIN_RMS)

    def _adam_and_muon(
        self, state: OptimizerState, gradients: Weights, applies: Array
    ) -> tuple[Weights, OptimizerState]:
        """Returns each parameter's direction of change, and the state with its new moments."""

        def ema(moments: Weights, decay: float, power: int) -> Weights:
            return {name: decay * moments[name] + (1 - decay) * gradients[name] ** power for name in moments}

        beta1, beta2 = self._config.momentum, self._config.variance_decay
        first = _commit(applies, state.first, ema(state.first, beta1, 1))
        second = _commit(applies, state.second, ema(state.second, beta2, 2))
        debias1, debias2 = 1 / (1 - beta1**state.updates), 1 / (1 - beta2**state.updates)
        directions = {name: first[name] * debias1 / (jnp.sqrt(second[name] * debias2) + _EPSILON) for name in second}
        nesterov = ema({name: first[name] for name in self._muon_names}, beta1, 1)
        directions |= orthogonalise(nesterov, self._shardings, self._dtype)
        return directions, state._replace(first=first, second=second)


def _commit(applies: Array, old: Any, new: Any) -> Any:
    """Returns the tree `new` if the update `applies`, and else `old`, with each array behind a barrier."""
    return jax.tree.map(lambda old, new: lax.optimization_barrier(jnp.where(applies, new, old)), old, new)
