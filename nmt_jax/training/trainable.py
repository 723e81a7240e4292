"""Which parameters a run trains: all of them, those that are not frozen, or LoRA adapters."""

import fnmatch
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array

from nmt_jax import tasks
from nmt_jax.config.keys import split_commas
from nmt_jax.config.schema import Config
from nmt_jax.errors import UserError, suggest
from nmt_jax.models import lora
from nmt_jax.models.network import Network
from nmt_jax.models.params import ParamKind, ParamSpec, Weights
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import TARGET, Batch, SpecialIds
from nmt_jax.training import word_vectors

_BYTES_PER_TRAINED = 20  # In float32: the weight, its EMA, its gradient and two moments.


class TrainableParams:
    """A run's network, with its parameters divided into the trained and the frozen.

    Attributes:
        network: The network, with its adapters.
        frozen: The names of its parameters that are not trained.
        dtypes: The dtype in which each of the network's parameters is held.
        params: The metadata of each trained parameter, by name. `shapes` and `axes` are views of it.
    """

    def __init__(self, config: Config, vocab_size: int, special: SpecialIds, added: int = 0) -> None:
        """The last `added` tokens of the vocabulary are new, so their rows are trained even in a frozen table."""

        def build_network(lora_ranks: dict[str, int] | None = None) -> Network:
            return Network(
                config.model,
                vocab_size,
                special,
                config.model.dtype,
                decoder_input=tasks.get(config.data.task).decoder_input,
                lora_ranks=lora_ranks,
            )

        self.network = base = build_network()
        self.frozen = _match_patterns(config.init.freeze, base)
        if config.init.fixed_vectors:
            self.frozen += word_vectors.table_names(config, base).values()
        if config.init.lora_rank:
            matrices = [
                name
                for name, spec in base.params.items()
                if spec.kind is ParamKind.MATRIX and len(spec.shape) == 2 and name not in self.frozen
            ]
            self.network = build_network(dict.fromkeys(matrices, config.init.lora_rank))
            self.frozen = list(base.params)
        self.dtypes = dict.fromkeys(self.network.params, "float32")
        if config.init.lora_rank and config.model.reads_prompt:  # Such a parent is published in bfloat16.
            self.dtypes |= dict.fromkeys(base.quantizable, config.model.dtype)
        self._new_rows: dict[str, ParamSpec] = {}
        for name in self.frozen:
            if added and base.axes[name] == ("vocab", "embed"):
                self._new_rows |= lora.declare_new_rows(name, base.params[name], added)
        self.params = {name: spec for name, spec in self.network.params.items() if name not in self.frozen}
        self.params |= self._new_rows
        if not self.params:
            raise UserError("init.freeze leaves nothing to train. Give fewer patterns.")
        self.shapes = {name: spec.shape for name, spec in self.params.items()}
        self.axes = {name: spec.axes for name, spec in self.params.items()}

    @property
    def num_parameters(self) -> int:
        """The number of trained values."""
        return sum(map(math.prod, self.shapes.values()))

    def make_mesh(self, config: Config, devices: Sequence[Any] | None = None) -> Mesh:
        """Returns the mesh that `config.mesh` asks for, with enough fsdp for the training state to fit."""
        state_bytes = sum(
            (jnp.dtype(self.dtypes[name]).itemsize if name in self.frozen else _BYTES_PER_TRAINED) * math.prod(shape)
            for name, shape in self.network.shapes.items()
        )
        needs = meshes.ModelNeeds(state_bytes, config.model.fsdp_sizes, config.model.tensor_sizes)
        devices = devices or meshes.select_devices(config.mesh.devices)
        mesh = meshes.make_mesh(config.mesh.data, config.mesh.fsdp, config.mesh.tensor, needs=needs, devices=devices)
        if config.optimizer.takes_local_steps and meshes.shards_weights(mesh):
            raise UserError(
                "optimizer.sync_every and optimizer.drop_rate need the whole model on each device. "
                "Leave them out, or set mesh.fsdp=1 and mesh.tensor=1."
            )
        return mesh

    def initial_weights(self, seed: int | Array) -> Weights:
        """Returns random values for the trained parameters. New rows are zeros, because a parent always gives them."""
        weights = self.network.initial_weights(seed)
        return {name: weights[name] if name in weights else jnp.zeros(shape) for name, shape in self.shapes.items()}

    def in_own_dtypes(self, weights: Weights) -> Weights:
        """Returns a plain model's `weights` in the dtypes in which the run holds them."""
        return {
            name: weight if weight.dtype == self.dtypes[name] else weight.astype(jnp.dtype(self.dtypes[name]))
            for name, weight in weights.items()
        }

    def select(self, weights: Weights) -> Weights:
        """Returns the values that a plain model's `weights` give the trained parameters. They give no adapter."""
        return {name: weights[name] for name in self.params if name in weights} | lora.take_new_rows(
            weights, self._new_rows
        )

    def combine(self, frozen: Weights, trained: Weights) -> Weights:
        """Returns the weights to bind to `network`."""
        return lora.insert_new_rows(frozen | trained, self._new_rows)

    def flops(self, batch: Batch) -> Array:
        """Returns the FLOPs of a training step, without padding, masked attention, remat or the optimizer."""
        # The backward pass has two products for each forward one, or only one if the matrix is frozen.
        forward = self.network.flops(batch)
        return 2 * forward + (self.network.flops(batch, without=self.frozen) if self.frozen else forward)


def _match_patterns(patterns: Sequence[str], network: Network) -> list[str]:
    """Returns the names of the parameters that `init.freeze` matches. A pattern names one, or any module above it."""
    names = list(network.params)
    matched: set[str] = set()
    for pattern in split_commas(patterns):
        matches = fnmatch.filter(names, pattern) + fnmatch.filter(names, f"{pattern}.*")
        if not matches:
            parts = {part for name in names for part in name.split(".")}
            hint = f" Did you mean *.{pattern}?" if pattern in parts else suggest(pattern, parts)
            raise UserError(
                f"init.freeze: no weight matches {pattern!r}.{hint} Their names are like "
                f"{names[0]} and {network.embedding_tables[TARGET]}."
            )
        matched.update(matches)
    return [name for name in names if name in matched]
