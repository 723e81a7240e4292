"""Which weights a run trains: all, those that are not frozen, or adapters."""

import fnmatch
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax.sharding import Mesh

from nmt_jax.config.schema import Config
from nmt_jax.errors import UserError, suggest
from nmt_jax.models import lora
from nmt_jax.models.network import Network, Weights
from nmt_jax.parallel.mesh import make_mesh, select_devices
from nmt_jax.records import SpecialIds
from nmt_jax.training import word_vectors


class TrainableParams:
    """`shapes` and `axes` are of the trained weights. With those that are `frozen`, they make the `network`'s."""

    def __init__(self, config: Config, vocab_size: int, special: SpecialIds, added: int = 0) -> None:
        """The last `added` tokens are new, so their rows are trained even in a frozen table."""
        network = Network(config.model, vocab_size, special, config.model.dtype)
        self.frozen = _matching(config.init.freeze, list(network.shapes))
        self.frozen += [name for name in word_vectors.tables(config) if config.init.fixed_vectors]
        if config.init.lora_rank:
            ranks = {name: config.init.lora_rank for name in network.layer_matrices if name not in self.frozen}
            self.frozen = list(network.shapes)
            network = Network(config.model, vocab_size, special, config.model.dtype, ranks)
        self.network = network
        self.shapes = {name: shape for name, shape in network.shapes.items() if name not in self.frozen}
        self.axes = {name: network.axes[name] for name in self.shapes}
        for name in self.frozen:
            if added and network.axes[name] == ("vocab", "embed"):
                rows = name.removesuffix(lora.MATRIX) + lora.NEW_ROWS
                self.shapes[rows], self.axes[rows] = (added, network.shapes[name][1]), ("new_tokens", "embed")
        if not self.shapes:
            raise UserError("init.freeze leaves nothing to train. Give fewer patterns.")

    def mesh(self, config: Config, devices: Sequence[Any] | None = None) -> Mesh:
        sizes, devices = (
            (config.mesh.data, config.mesh.fsdp, config.mesh.tensor),
            devices or select_devices(config.mesh.devices),
        )
        shapes, heads = self.network.shapes, config.model.heads
        return make_mesh(*sizes, network_shapes=shapes, frozen=self.frozen, heads=heads, devices=devices)

    def trained_of(self, model: Weights) -> Weights:
        """Those of the trained weights that a plain model has. Adapters are not among them."""
        rows = (name for name in self.shapes if name.endswith(lora.NEW_ROWS))
        new = {name: model[lora.base_of(name)][-self.shapes[name][0] :] for name in rows if model}
        return {name: model[name] for name in self.shapes if name in model} | new

    def whole(self, frozen: Weights, trained: Weights) -> Weights:
        weights = frozen | trained
        for name in trained:
            if name.endswith(lora.NEW_ROWS):
                table, rows = lora.base_of(name), weights.pop(name)
                weights[table] = jnp.concatenate([frozen[table][: -len(rows)], rows])
        return weights


def _matching(given: Sequence[str], names: list[str]) -> list[str]:
    """A pattern names a weight or any module above it."""
    found: set[str] = set()
    for pattern in filter(None, (part.strip() for text in given for part in text.split(","))):
        if not (matches := fnmatch.filter(names, pattern) + fnmatch.filter(names, f"{pattern}.*")):
            parts = {part for name in names for part in name.split(".")}
            inner = f" Did you mean *.{pattern}?" if pattern in parts else suggest(pattern, parts)
            raise UserError(
                f"init.freeze: no weight matches {pattern!r}.{inner} Their names are like "
                f"{names[0]} and {next(name for name in names if name.startswith('embedding'))}."
            )
        found.update(matches)
    return [name for name in names if name in found]
