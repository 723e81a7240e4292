"""A model apart from its weights, which travel as one flat dict: the cheapest thing to pass through `jax.jit`."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from nmt_jax.config.model import ModelConfig
from nmt_jax.errors import UserError
from nmt_jax.models import lora
from nmt_jax.models.base import DecoderInputFn, Model, ModelSpec
from nmt_jax.models.layers import Linear
from nmt_jax.models.ops import DropoutRng
from nmt_jax.models.params import ParamKind, ParamSpec, Weights, annotate_stock_params
from nmt_jax.models.registry import ARCHITECTURES
from nmt_jax.records import SOURCE, TARGET, Batch, SpecialIds


class Network:
    """The structure of a model: its parameters' metadata, and the means to run it on given weights. It holds no array.

    Attributes:
        params: The metadata of each parameter, by dotted name. `shapes` and `axes` are views of it.
        quantizable: The name of each matrix that may be bfloat16 or int8, with the name of its int8 row scales.
        embedding_tables: The name of the target's embedding table, and of the source's if that has its own, by side.
    """

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        special: SpecialIds,
        dtype: str,
        *,
        decoder_input: DecoderInputFn | None = None,
        lora_ranks: Mapping[str, int] | None = None,
    ) -> None:
        """`decoder_input` comes from the task. Each matrix that `lora_ranks` names gets an adapter of that rank."""
        self.config, self.dtype = config, dtype
        self._model_class = ARCHITECTURES[config.name]
        self._spec = ModelSpec(vocab_size, special, dtype, decoder_input)
        # Stock layers make their arrays at once. In an abstract trace that costs nothing, and starts no backend.
        jax.eval_shape(lambda seed: self._record_structure(self._build(seed), lora_ranks or {}), 0)
        self.shapes = {name: spec.shape for name, spec in self.params.items()}
        self.axes = {name: spec.axes for name, spec in self.params.items()}

    @property
    def num_parameters(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def num_bytes(self) -> int:
        """Roughly the size of the weights in the network's dtype."""
        return self.num_parameters * jnp.dtype(self.dtype).itemsize

    def bind(self, weights: Weights) -> Model:
        """Returns the model with those weights. It copies no array, and is meant to be called inside `jax.jit`."""
        return self._merge(lora.fold_adapters(weights, self._detached_adapters))

    def initial_weights(self, seed: int | Array) -> Weights:
        """Returns random weights, which depend on the seed and not on the devices."""
        rng, weights = DropoutRng(seed), {}
        has_stock_layers = any(spec.std is None for spec in self.params.values())
        nodes = _nodes_by_name(self._build(seed)) if has_stock_layers else {}
        for name, spec in self.params.items():
            if spec.std is None:
                weights[name] = jnp.asarray(nodes[name][...], jnp.float32)
            elif spec.std:
                weights[name] = rng.uniform(spec.shape, spec.std)
            else:
                weights[name] = jnp.full(spec.shape, spec.mean, jnp.float32)
        return weights

    def cast_matrices(self, weights: Weights) -> Weights:
        """Returns `weights` with the layers' matrices in the dtype of their products, which changes no result."""
        names = [name for name in self.quantizable if self.params[name].kind is ParamKind.MATRIX]
        return weights | {name: weights[name].astype(self.dtype) for name in names}

    def flops(self, batch: Batch, without: Collection[str] = ()) -> Array:
        """Returns `Model.flops` for the batch, as if the parameters named in `without` were empty."""
        shapes = self.shapes | dict.fromkeys(without, (0,))
        abstract = {name: jax.ShapeDtypeStruct(shape, jnp.float32) for name, shape in shapes.items()}
        return self._merge(abstract).flops(batch)

    def _build(self, seed: int | Array) -> Model:
        with nnx.use_eager_sharding(False):  # Flax would otherwise want a mesh for a parameter with `out_sharding`.
            return self._model_class(self.config, self._spec, nnx.Rngs(jax.random.key(seed)))

    def _record_structure(self, model: Model, lora_ranks: Mapping[str, int]) -> None:
        if not hasattr(model, "embedding"):
            raise UserError(f"{type(model).__name__}.__init__ must call super().__init__(config, spec, rngs).")
        nodes = _nodes_by_name(model)
        modules = {name: node for name, node in nodes.items() if isinstance(node, nnx.Module)}
        annotate_stock_params(modules.values(), self.config.width, self._spec.vocab_size)
        params = {name: node for name, node in nodes.items() if isinstance(node, nnx.Param)}
        names = {id(variable): name for name, variable in params.items()}
        linears, self.quantizable = {}, {}
        for name, module in modules.items():
            if isinstance(module, Linear):
                linears[names[id(module.matrix)]] = module
                self.quantizable[names[id(module.matrix)]] = f"{name}.row_scale"
        tables = {SOURCE: model.source_embedding, TARGET: model.embedding}
        self.embedding_tables = {side: names[id(table.matrix)] for side, table in tables.items() if table is not None}
        self._detached_adapters = lora.add_adapters(lora_ranks, params, linears)

        self._graph, state = nnx.split(model)
        self._tree = jax.tree.structure(state)
        leaves = {_dotted(path): leaf for path, leaf in nnx.to_flat_state(state)}
        for name, leaf in leaves.items():
            if not isinstance(leaf, nnx.Param):
                raise UserError(
                    f"{self._model_class.__name__} keeps {name}, but a model's only state is its nnx.Params. "
                    "Compute a constant where it is used, and use nmt_jax.dropout in place of nnx.Dropout."
                )
        self._leaf_names = list(leaves)
        self.params: dict[str, ParamSpec] = {name: leaf.spec for name, leaf in leaves.items()} | self._detached_adapters

    def _merge(self, weights: Weights) -> Model:
        return nnx.merge(self._graph, jax.tree.unflatten(self._tree, [weights[name] for name in self._leaf_names]))


def _nodes_by_name(model: Model) -> dict[str, Any]:
    return {_dotted(path): node for path, node in nnx.iter_graph(model)}


def _dotted(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))
