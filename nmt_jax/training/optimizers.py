"""The optimizers and the schedule of their rate."""

from collections.abc import Mapping

import jax.numpy as jnp
import optax
from jax.sharding import NamedSharding
from jaxtyping import Array

from nmt_jax.config.schema import OptimizerConfig
from nmt_jax.models import deltas
from nmt_jax.models.network import Weights
from nmt_jax.training.muon import orthogonalise

_BESIDE_MUON = 3.0  # Embeddings keep up with Muon's matrices only at a higher rate.
_LEAST_SIZE = 0.01  # A weight that is all zeros must move too.


def learning_rate(config: OptimizerConfig, step: int, steps: int) -> float:
    """A linear rate rises, holds, then falls to reach zero just after the last step. `step` counts from 0."""
    rise = (step + 1) / max(1, config.warmup_steps or config.warmup * steps)
    fall = (steps - step) / max(1, config.decay * steps) if config.schedule == "linear" else rise**-0.5
    return config.learning_rate * min(1, rise, fall)


def make_optimizer(
    config: OptimizerConfig,
    axes: Mapping[str, tuple[str, ...]],
    shardings: Mapping[str, NamedSharding],
    dtype: str,
    frozen: Weights,
) -> optax.GradientTransformation:
    """Turns gradients into the change to subtract at a rate of 1."""
    matrices = {name: name.endswith(deltas.MATRIX) for name in axes}
    adam = optax.chain(
        optax.scale_by_adam(b1=0.9, b2=0.98, eps=1e-9), optax.scale(_BESIDE_MUON if config.name == "muon" else 1.0)
    )
    muon = optax.chain(optax.trace(0.9, nesterov=True), orthogonalise(shardings, dtype))
    by_muon = {name for name in axes if config.name == "muon" and matrices[name] and "vocab" not in axes[name]}
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        optax.partition({"muon": muon, "adam": adam}, {name: "muon" if name in by_muon else "adam" for name in axes}),
        _by_first_size(frozen) if config.relative else optax.identity(),
        optax.add_decayed_weights(config.weight_decay, matrices),
    )


def _by_first_size(frozen: Weights) -> optax.GradientTransformation:
    """Published models differ a hundredfold in the size of their weights, and so do the weights within one."""

    def init(weights: Weights) -> Array:
        # The half of an adapter that starts at zero takes the size of the matrix that it changes.
        sized = (
            frozen[deltas.base_of(name)] if name.endswith(deltas.UP) else weights[name] for name in sorted(weights)
        )
        return jnp.stack([jnp.sqrt(jnp.mean(weight**2)) for weight in sized]).clip(_LEAST_SIZE)

    def update(changes: Weights, sizes: Array, _: Weights | None = None) -> tuple[Weights, Array]:
        return {name: changes[name] * sizes[index] for index, name in enumerate(sorted(changes))}, sizes

    return optax.GradientTransformation(init, update)
