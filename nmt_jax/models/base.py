"""`Model`, the base class of every architecture. It has the embeddings, the factors and the output projection."""

import abc
import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from nmt_jax.config.model import ModelConfig
from nmt_jax.errors import UserError
from nmt_jax.models import ops
from nmt_jax.models.attention import attention_mask
from nmt_jax.models.factors import Factors
from nmt_jax.models.layers import Linear
from nmt_jax.models.ops import DropoutRng
from nmt_jax.models.params import ParamKind
from nmt_jax.records import NO_FACTOR, SOURCE, TARGET, Batch, SpecialIds, Stream

Activations = Float[Array, "rows length embed"]
# A task's addition to the decoder's input. From the first source's encoding, that source, and a stream of the wanted
# segments and positions, it returns a vector for each of those positions.
DecoderInputFn = Callable[[Activations, Stream, Stream], Activations]


class ModelSpec(NamedTuple):
    """What a model is built for, apart from its config."""

    vocab_size: int
    special: SpecialIds
    dtype: str  # Of the inputs of `Linear`'s products: float32, bfloat16 or int8.
    decoder_input: DecoderInputFn | None = None


class GuidedHead(NamedTuple):
    """An attention head that is trained to follow the alignment."""

    offset: int  # It attends to the source of the token that is predicted (0), of the one before (-1), or of the next.
    attention: Float[Array, "rows length source"]


class DecoderOutput(NamedTuple):
    """The result of a teacher-forced pass."""

    features: Activations  # The input of the output projection.
    attention: Float[Array, "rows length source"] | None = None  # Probabilities over the first source's tokens.
    guided_heads: tuple[GuidedHead, ...] = ()  # What `train.guided_attention` trains in place of `attention`.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DecodeState:
    """What a model carries from one decoding step to the next. Each array has a row for each sentence."""

    cache: Any  # From the architecture's `init_cache`.
    # The factors of the token that the latest step read. They are predicted one step after their token, when it is
    # known, so search need not choose among them.
    factors: list[Int[Array, "batch beams"]]
    task_inputs: Activations | None  # The `DecoderInputFn`'s vector for each position.
    max_length: int = dataclasses.field(metadata={"static": True})


def shift_right(stream: Stream, steps: int, fill: int | Array) -> Int[Array, "rows length"]:
    """Shifts each example's tokens right by `steps`, and puts `fill` in its first positions."""
    return jnp.where(stream.positions < steps, fill, jnp.roll(stream.tokens, steps, axis=1))


class Model(nnx.Module):
    """An architecture. A subclass sets `name` and `config_class`, and implements the five abstract methods.

    Those methods take embeddings and return features. Rows are packed, so no token may depend on one of another
    segment. Everywhere, `rng` is None outside training, which turns dropout off.
    """

    name: ClassVar[str]  # The value of `model.name` that selects it.
    config_class: ClassVar[type[ModelConfig]] = ModelConfig

    def __init__(self, config: ModelConfig, spec: ModelSpec, rngs: nnx.Rngs) -> None:
        """`rngs` initialises the stock `nnx` layers of a subclass."""
        self.config, self.dtype = config, spec.dtype
        self._bos, self._decoder_input = spec.special.bos, spec.decoder_input
        dtype, vocab, embed = spec.dtype, ("vocab", spec.vocab_size), ("embed", config.width)
        self.embedding = Linear(vocab, embed, dtype=dtype, bias=config.output_bias and config.tied_output)
        self.source_embedding = (
            Linear(("vocab", config.source_vocab), embed, dtype=dtype) if config.source_vocab else None
        )
        self.untied = None if config.tied_output else Linear(vocab, embed, dtype=dtype, bias=config.output_bias)
        self.source_factors = Factors(config.factors(SOURCE), config.width, dtype)
        self.target_factors = Factors(config.factors(TARGET), config.width, dtype, predicted=True)

    # What an architecture implements.

    @abc.abstractmethod
    def encode(self, batch: Batch, rng: DropoutRng | None) -> list[Activations]:
        """Returns the encoding of each of `config.source_streams`, starting from `embed_source`."""

    @abc.abstractmethod
    def decode(
        self, x: Activations, encoded: list[Activations], batch: Batch, rng: DropoutRng | None, align: bool
    ) -> DecoderOutput:
        """Runs the decoder over all positions of `x`, the embedded and shifted target.

        With `align`, it should also return the attention that best shows each target token's source.
        """

    @abc.abstractmethod
    def init_cache(self, encoded: list[Activations], batch: Batch, beams: int, length: int) -> Any:
        """Returns the decoder's state before its first token: any pytree whose arrays have a row for each sentence."""

    @abc.abstractmethod
    def decode_step(
        self, cache: Any, x: Float[Array, "batch beams embed"], position: Int[Array, " #batch"]
    ) -> tuple[Float[Array, "batch beams embed"], Any]:
        """Runs the decoder on one embedded token of each hypothesis, and returns the features and the new cache."""

    @abc.abstractmethod
    def reorder_beams(self, cache: Any, parents: Int[Array, "batch beams"]) -> Any:
        """Returns the cache in which beam `b` of each sentence continues its beam `parents[:, b]`."""

    # What an architecture may override.

    def add_positions(self, x: Array, positions: Any, max_length: int) -> Array:
        """Adds an absolute position encoding to embeddings. By default there is none."""
        return x

    @property
    def embedding_scale(self) -> float:
        """What a token's embedding is multiplied by."""
        return float(self.config.width**0.5)

    def first_inputs(self, batch: Batch) -> int | Int[Array, "rows length"]:
        """Returns the token that the decoder reads at the first position of each target. By default it is BOS."""
        return self._bos

    def encode_shared(self, batch: Batch) -> Any:
        """Returns whatever `prefill` can use for every sentence of `batch`. Search calls it once."""
        return None

    def source_modules(self) -> list[nnx.Module]:
        """Returns the modules that run once for each source token. `flops` takes the rest to run for each target's."""
        return []

    def attention_flops(self, batch: Batch) -> Array | float:
        """Returns the forward FLOPs of the products between activations, which no parameter's size shows."""
        return 0.0

    def flops(self, batch: Batch) -> Array:
        """Returns the FLOPs of the matrix products in a forward pass over the batch's tokens, without its padding."""
        factor_heads = [table.head for table in self.target_factors.tables if table.head is not None]
        projections = _projections([self]) | {id(layer.matrix): layer.matrix for layer in (self.output, *factor_heads)}
        on_source = _projections([self.source_factors, *self.source_modules()])
        on_target = {key: matrix for key, matrix in projections.items() if key not in on_source}
        total = jnp.asarray(self.attention_flops(batch))
        for side, matrices in ((SOURCE, on_source), (TARGET, on_target)):
            if size := sum(math.prod(matrix.get_raw_value().shape) for matrix in matrices.values()):
                total += 2.0 * size * (batch.streams[side].segments > 0).sum(dtype=jnp.float32)
        return total

    @staticmethod
    def projection_size(modules: Iterable[nnx.Module]) -> int:
        """Returns the number of weights under `modules` that multiply activations."""
        return sum(math.prod(matrix.get_raw_value().shape) for matrix in _projections(modules).values())

    # What training and scoring call.

    @property
    def output(self) -> Linear:
        """The projection onto the vocabulary. It stands apart so that the loss can fuse it with the softmax."""
        return self.embedding if self.untied is None else self.untied

    def logits(self, batch: Batch, rng: DropoutRng | None = None) -> Float[Array, "rows length vocab"]:
        """Returns the logits of each target token, given the source and the target tokens before it."""
        return self.output(self.features(batch, rng))

    def features(self, batch: Batch, rng: DropoutRng | None = None) -> Activations:
        """Returns the vectors that `output` turns into logits."""
        return self.forward(batch, rng).features

    def forward(self, batch: Batch, rng: DropoutRng | None = None, *, align: bool = False) -> DecoderOutput:
        """Runs the model with teacher forcing. With `align`, the result also has the attention to the source."""
        encoded = self.encode(batch, rng)
        self._require(isinstance(encoded, list | tuple), "encode", "a list with an array for each source")
        x = self._embed_target(batch, rng)
        if self._decoder_input is not None:
            x += self._decoder_input(encoded[0], batch.source, batch.target)
        output = self.decode(x, encoded, batch, rng, align)
        has_features = isinstance(output, DecoderOutput) and output.features.shape == x.shape
        self._require(has_features, "decode", f"a DecoderOutput whose features have the shape of x, {x.shape}")
        if align and output.attention is None:
            return output._replace(attention=_diagonal_alignment(batch.source, batch.target))
        return output

    def factor_outputs(self, features: Array) -> list[tuple[Array, Linear]]:
        """Returns, for each target factor, the features and the projection that give the previous token's logits."""
        return [table.output(features, self.output) for table in self.target_factors.tables]

    # What search calls.

    def prefill(self, batch: Batch, beams: int, length: int, shared: Any = None) -> DecodeState:
        """Encodes one source in each row, and returns the state for `beams` hypotheses of up to `length` tokens.

        `shared` is the result of `encode_shared`, if the caller has it.
        """
        source, encoded = batch.source, self.encode(batch, None)
        no_factor = jnp.full((source.tokens.shape[0], beams), NO_FACTOR, jnp.int32)
        return DecodeState(
            cache=self.init_cache(encoded, batch, beams, length),
            factors=[no_factor for _ in self.target_factors.tables],
            task_inputs=None if self._decoder_input is None else self._decoder_input(encoded[0], source, source),
            max_length=length,
        )

    def step(
        self, state: DecodeState, tokens: Int[Array, "batch beams"], position: Int[Array, " #batch"]
    ) -> tuple[Float[Array, "batch beams vocab"], DecodeState]:
        """Reads each hypothesis's latest token, and returns the logits of its token at `position`."""
        features, state = self.step_features(state, tokens, position)
        return self.output(features), state

    def step_features(
        self, state: DecodeState, tokens: Int[Array, "batch beams"], position: Int[Array, " #batch"]
    ) -> tuple[Float[Array, "batch beams embed"], DecodeState]:
        """Takes a decoding step as `step` does, but returns the features before the output projection."""
        x = self._embed(tokens, self.embedding, self.target_factors, state.factors)
        x = self.add_positions(x, position[:, None], state.max_length)
        if state.task_inputs is not None:
            x += jnp.take_along_axis(state.task_inputs, position[:, None, None], axis=1, mode="clip")
        result = self.decode_step(state.cache, x, position)
        is_pair = isinstance(result, tuple) and len(result) == 2 and getattr(result[0], "shape", None) == x.shape
        self._require(is_pair, "decode_step", f"features of the shape of x, {x.shape}, and the cache")
        features, cache = result
        factors = [
            jnp.where(position[:, None] > 0, table.predict(features, self.output), NO_FACTOR)  # BOS has no factors.
            for table in self.target_factors.tables
        ]
        return features, dataclasses.replace(state, cache=cache, factors=factors)

    def reorder_cache(self, state: DecodeState, parents: Int[Array, "batch beams"]) -> DecodeState:
        """Returns the state in which each hypothesis continues its parent."""
        factors = [jnp.take_along_axis(ids, parents, axis=1) for ids in state.factors]
        return dataclasses.replace(state, cache=self.reorder_beams(state.cache, parents), factors=factors)

    def _require(self, condition: bool, method: str, expected: str) -> None:
        """Checks a result of an architecture's method while it is traced, which costs a run nothing."""
        if not condition:
            raise UserError(f"{type(self).__name__}.{method} must return {expected}. See docs/extending.md.")

    # Embeddings.

    def embed_source(self, batch: Batch, name: str, rng: DropoutRng | None) -> Activations:
        """Returns the encoder's input for the source stream `name`, with its positions and dropout."""
        source = batch.streams[name]
        table = self.embedding if self.source_embedding is None else self.source_embedding
        factors = self.source_factors if name == SOURCE else None  # Only the first source has any.
        factor_ids = [batch.streams[factor].tokens for factor in self.config.factor_streams(SOURCE)]
        x = self._embed(source.tokens, table, factors, factor_ids)
        return self._finish_embedding(x, source, self.config.source_word_dropout, rng)

    def _embed_target(self, batch: Batch, rng: DropoutRng | None) -> Activations:
        # A factor is predicted one step after its token, so the decoder reads it one step later too.
        factor_ids = [shift_right(batch.streams[name], 2, NO_FACTOR) for name in self.config.factor_streams(TARGET)]
        tokens = shift_right(batch.target, 1, self.first_inputs(batch))
        x = self._embed(tokens, self.embedding, self.target_factors, factor_ids)
        return self._finish_embedding(x, batch.target, self.config.target_word_dropout, rng)

    def _embed(self, tokens: Any, table: Linear, factors: Factors | None, factor_ids: Sequence[Any]) -> Array:
        x = table.rows(tokens) * self.embedding_scale
        return x if factors is None else factors(x, factor_ids, table)

    def _finish_embedding(self, x: Array, stream: Stream, word_dropout: float, rng: DropoutRng | None) -> Array:
        if rng and word_dropout:
            x *= ops.dropout(jnp.ones((*x.shape[:2], 1)), word_dropout, rng)
        x = self.add_positions(x, stream.positions, stream.tokens.shape[1])
        return ops.dropout(x, self.config.dropout, rng)


def _projections(modules: Iterable[nnx.Module]) -> dict[int, nnx.Param]:
    """Returns, by identity, the parameters under `modules` that multiply activations."""
    return {
        id(node): node
        for module in modules
        for _, node in nnx.iter_graph(module)
        if isinstance(node, nnx.Param) and node.spec.kind in (ParamKind.MATRIX, ParamKind.ADAPTER)
    }


def _diagonal_alignment(source: Stream, target: Stream) -> Float[Array, "rows target source"]:
    """Aligns each target token with the source's nearest position, for an architecture that gives no attention."""
    distance = jnp.abs(jnp.asarray(target.positions)[:, :, None] - jnp.asarray(source.positions)[:, None, :])
    return jax.nn.softmax(jnp.where(attention_mask(target.segments, source.segments), -distance, ops.MASK_VALUE))
