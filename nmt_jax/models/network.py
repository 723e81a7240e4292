"""A model apart from its weights, which travel as one flat dict: the cheapest thing to pass through `jax.jit`."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from nmt_jax.config.schema import ModelConfig
from nmt_jax.models.base import DecoderOutput, DecodeState
from nmt_jax.models.layers import Adapter, Linear, is_embedding_table
from nmt_jax.models.ops import DropoutRng
from nmt_jax.models.rnn import Rnn
from nmt_jax.models.transformer import Transformer
from nmt_jax.records import Batch, SpecialIds

Weights: TypeAlias = dict[str, Any]  # Arrays by dotted name, on the host or on devices.


class Model(Protocol):
    """What training and search need of an architecture. A packed batch's logits are `output(features(batch))`."""

    config: ModelConfig

    @property
    def output(self) -> Linear:
        """The projection onto the vocabulary. It stands apart so that the loss can fuse it with the softmax."""

    def features(self, batch: Batch, noise: DropoutRng | None = None) -> Float[Array, "rows length embed"]:
        """What predicts each target token from the source and the tokens before it. `noise` turns dropout on."""

    def read(self, batch: Batch, noise: DropoutRng | None = None, *, aligns: bool = False) -> DecoderOutput:
        """The features and, if it `aligns`, the attention that serves as each target token's alignment."""

    def factor_outputs(self, features: Array) -> list[tuple[Array, Linear]]:
        """For each target factor, what gives its logits: the second applied to the first. They are one place late."""

    def prefill(self, batch: Batch, beams: int, length: int) -> DecodeState:
        """Reads one source a row, and returns the state in which `beams` hypotheses of up to `length` tokens grow."""

    def step(
        self, state: Any, tokens: Int[Array, "batch beams"], position: Int[Array, " #batch"], /
    ) -> tuple[Float[Array, "batch beams vocab"], Any]:
        """Takes each hypothesis's latest token, and returns the logits of its token at `position`."""

    def step_features(
        self, state: Any, tokens: Array, position: Array, /
    ) -> tuple[Float[Array, "batch beams embed"], DecodeState]:
        """As `step`, but with the features in place of the logits."""

    def reorder_cache(self, state: Any, parents: Int[Array, "batch beams"], /) -> Any:
        """Makes each hypothesis the continuation of its parent."""


_ARCHITECTURES = {"transformer": Transformer, "rnn": Rnn}


class Network:
    """The structure of a model: the shapes and logical axes of its weights, and the means to run it on some."""

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        special: SpecialIds,
        dtype: str,
        ranks: Mapping[str, int] | None = None,
    ) -> None:
        """Each matrix that `ranks` names gets an adapter of that rank."""
        self.config, self.dtype = config, dtype
        model = _ARCHITECTURES[config.name](config, vocab_size, special, dtype)
        for path, module in list(nnx.iter_modules(model)) if ranks else ():
            if ranks and (rank := ranks.get(".".join(map(str, (*path, "matrix"))))):
                assert isinstance(module, Linear)
                outputs, inputs = module.matrix.get_raw_value().shape
                module.adapter = Adapter(outputs, inputs, rank)
        self._graph, state = nnx.split(model)
        self._tree = jax.tree.structure(state)
        self._declared = {".".join(map(str, path)): declared for path, declared in nnx.to_flat_state(state)}
        self.shapes = {name: declared.get_raw_value().shape for name, declared in self._declared.items()}
        self.axes: dict[str, tuple[str, ...]] = {name: declared.axes for name, declared in self._declared.items()}
        self.layer_matrices = [
            name for name in self.axes if name.endswith(".matrix") and not is_embedding_table(self.axes[name])
        ]

    def initial_weights(self, seed: int | Array) -> Weights:
        noise = DropoutRng(seed)
        return {
            name: noise.uniform(self.shapes[name], declared.deviation)
            if declared.deviation
            else jnp.full(self.shapes[name], declared.mean, jnp.float32)
            for name, declared in self._declared.items()
        }

    def rounded(self, weights: Weights) -> Weights:
        """With the layers' matrices as their products take them, which changes no result."""
        return {**weights, **{name: weights[name].astype(self.dtype) for name in self.layer_matrices}}

    def bind(self, weights: Weights) -> Model:
        return nnx.merge(self._graph, jax.tree.unflatten(self._tree, [weights[name] for name in self._declared]))
