"""An attentional RNN. The decoder's first layer is two cells with attention between them, as in Nematus and Marian."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.config.model import ModelConfig, RnnConfig
from nmt_jax.models import ops
from nmt_jax.models.attention import count_attended_pairs
from nmt_jax.models.base import Activations, DecoderOutput, Model, ModelSpec
from nmt_jax.models.layers import Linear, Norm
from nmt_jax.models.ops import DropoutRng
from nmt_jax.models.params import param
from nmt_jax.records import Batch, Stream

CellState = tuple[Float[Array, "*batch embed"], ...]  # The hidden state, and in an LSTM then the cell state.
_FORGET_BIAS = 1.0  # An LSTM starts by keeping its cell state.


class SourceKV(NamedTuple):
    """The keys and values of one encoded source."""

    keys: Float[Array, "batch heads head length"]
    values: Float[Array, "batch heads length head"]


class RnnCache(NamedTuple):
    """The RNN's state in decoding."""

    source_kv: list[SourceKV]
    source_masks: list[Bool[Array, "batch 1 length"]]
    states: list[CellState]  # By layer. Each array is [batch, beams, embed].


class Gates(nnx.Module):
    """A projection onto all of a cell's gates, with LayerNorm if `model.cell_norm` is set."""

    def __init__(self, config: RnnConfig, inputs: int, outputs: int, dtype: str) -> None:
        self.epsilon = max(config.norm_epsilon, 1e-5)
        self.projection = Linear(("mlp", outputs), ("embed", inputs), dtype=dtype)
        self.scale = param({"mlp": outputs}, mean=1.0) if config.cell_norm else None
        self.bias = param({"mlp": outputs})

    def __call__(self, x: Array) -> Array:
        y = self.projection(x)
        if self.scale is not None:
            y = ops.unit_rms(y - y.mean(-1, keepdims=True), self.epsilon) * self.scale[...]
        return y + self.bias[...]


class Cell(nnx.Module):
    """A GRU or LSTM cell. The caller first projects its input with `inputs`, which can take all positions at once."""

    def __init__(self, config: RnnConfig, inputs: int, width: int, dtype: str) -> None:
        self.is_lstm, self.width, self.dropout = config.cell == "lstm", width, config.recurrent_dropout
        gates = (4 if self.is_lstm else 3) * width
        self.inputs = Gates(config, inputs, gates, dtype)
        self.recurrent = Gates(config, width, gates, dtype)

    def zero_state(self, *batch_shape: int) -> CellState:
        hidden = jnp.zeros((*batch_shape, self.width))
        return (hidden, hidden) if self.is_lstm else (hidden,)

    def dropout_masks(self, stream: Stream, rng: DropoutRng | None) -> Activations | None:
        """Returns the masks of recurrent dropout, in which an example loses the same units at each of its steps."""
        if rng is None or not self.dropout:
            return None
        masks = ops.dropout(jnp.ones((*stream.tokens.shape, self.width)), self.dropout, rng)
        example_starts = jnp.arange(masks.shape[1]) - stream.positions
        return jnp.take_along_axis(masks, example_starts[..., None], axis=1)

    def __call__(self, state: CellState, projected: Array, dropout_mask: Array | None = None) -> CellState:
        hidden, width = state[0], self.width
        recurrent = self.recurrent(hidden if dropout_mask is None else hidden * dropout_mask)
        if self.is_lstm:
            input_gate, forget_gate, candidate, output_gate = jnp.split(projected + recurrent, 4, axis=-1)
            kept = jax.nn.sigmoid(forget_gate + _FORGET_BIAS) * state[1]
            cell_state = kept + jax.nn.sigmoid(input_gate) * jnp.tanh(candidate)
            return jax.nn.sigmoid(output_gate) * jnp.tanh(cell_state), cell_state
        reset, update = jnp.split(jax.nn.sigmoid(projected[..., :-width] + recurrent[..., :-width]), 2, axis=-1)
        candidate = jnp.tanh(projected[..., -width:] + reset * recurrent[..., -width:])
        return (update * hidden + (1 - update) * candidate,)

    def unroll(self, x: Array, stream: Stream, rng: DropoutRng | None, *, reverse: bool = False) -> Array:
        """Runs the cell along packed rows, and returns its hidden state at each position."""

        def step(state: CellState, inputs: Any) -> tuple[CellState, Array]:
            state = self(state, *inputs)
            return state, state[0]

        inputs = self.inputs(x), self.dropout_masks(stream, rng)
        return _scan_packed(step, self.zero_state(x.shape[0]), inputs, stream, reverse)


class EncoderLayer(nnx.Module):
    """One recurrent layer. If it is bidirectional, each direction gives half of the output."""

    def __init__(self, config: RnnConfig, dtype: str) -> None:
        width = config.width // 2 if config.bidirectional else config.width
        self.forwards = Cell(config, config.width, width, dtype)
        self.backwards = Cell(config, config.width, width, dtype) if config.bidirectional else None

    def __call__(self, x: Activations, stream: Stream, rng: DropoutRng | None) -> Activations:
        y = self.forwards.unroll(x, stream, rng)
        if self.backwards is None:
            return y
        return jnp.concatenate([y, self.backwards.unroll(x, stream, rng, reverse=True)], axis=-1)


class Encoder(nnx.Module):
    """The encoder of one source, with the decoder's attention to it."""

    def __init__(self, config: RnnConfig, dtype: str) -> None:
        embed, heads = ("embed", config.width), ("heads", config.heads * config.head_width)
        self.config = config
        self.layers = nnx.List([EncoderLayer(config, dtype) for _ in range(config.encoder_layers)])
        self.norm = Norm(config)
        self.query, self.key, self.value = (Linear(heads, embed, dtype=dtype) for _ in range(3))

    def __call__(self, x: Activations, stream: Stream, rng: DropoutRng | None) -> Activations:
        for layer in self.layers:
            y = _run_layer(self.config, layer, x, stream, rng)
            x = x + y if self.config.skip else y
        return self.norm(x)

    def project_kv(self, encoded: Activations) -> SourceKV:
        return SourceKV(self._split_heads(self.key(encoded)).mT, self._split_heads(self.value(encoded)))

    def attend(self, x: Float[Array, "batch queries embed"], kv: SourceKV, mask: Array) -> tuple[Array, Array]:
        """Returns the context vector of each query, and the attention weights of each head."""
        scores = ops.dot(self._split_heads(self.query(x)) * self.config.head_width**-0.5, kv.keys, 0)
        weights = jax.nn.softmax(jnp.where(mask[:, None], scores, ops.MASK_VALUE))
        context = ops.dot(weights, kv.values, 0).swapaxes(1, 2)
        return context.reshape(*x.shape[:2], self.config.heads * self.config.head_width), weights

    def _split_heads(self, x: Array) -> Float[Array, "batch heads length head"]:
        return x.reshape(*x.shape[:2], self.config.heads, self.config.head_width).swapaxes(1, 2)


class Decoder(nnx.Module):
    """The cells before and after attention, the layers above them, and the deep output layer."""

    def __init__(self, config: RnnConfig, dtype: str) -> None:
        width, context = config.width, config.sources * config.heads * config.head_width
        self.before = Cell(config, width, width, dtype)
        self.after = Cell(config, context, width, dtype)
        self.layers = nnx.List([Cell(config, width + context, width, dtype) for _ in range(config.decoder_layers - 1)])
        self.readout = Linear(("embed", width), ("mlp", 2 * width + context), dtype=dtype, bias=True)
        self.norm = Norm(config)

    def deep_output(self, hidden: Array, context: Array, embedded: Array) -> Array:
        return self.norm(jnp.tanh(self.readout(jnp.concatenate([hidden, context, embedded], axis=-1))))


class Rnn(Model):
    """A recurrent encoder-decoder with multi-head dot-product attention."""

    name = "rnn"
    config_class: ClassVar[type[ModelConfig]] = RnnConfig
    config: RnnConfig

    def __init__(self, config: RnnConfig, spec: ModelSpec, rngs: nnx.Rngs) -> None:
        super().__init__(config, spec, rngs)
        self.encoders = nnx.List([Encoder(config, spec.dtype) for _ in range(config.sources)])
        self.decoder = Decoder(config, spec.dtype)

    def encode(self, batch: Batch, rng: DropoutRng | None) -> list[Activations]:
        return [
            encoder(self.embed_source(batch, name, rng), batch.streams[name], rng)
            for encoder, name in zip(self.encoders, self.config.source_streams, strict=True)
        ]

    def decode(
        self, x: Activations, encoded: list[Activations], batch: Batch, rng: DropoutRng | None, align: bool
    ) -> DecoderOutput:
        config, decoder, target, source_kv = self.config, self.decoder, batch.target, self._project_kv(encoded)

        def step(state: CellState, inputs: Any) -> tuple[CellState, Any]:
            # Attention takes a beam axis, which has size 1 here.
            state, (segment, projected, dropout_masks) = jax.tree.map(lambda x: x[:, None], (state, inputs))
            masks = [segment[..., None] == batch.streams[name].segments[:, None] for name in config.source_streams]
            state, context, weights = self._first_layer(state, projected, source_kv, masks, dropout_masks)
            alignment = weights[:, 0] if config.alignment_weight else weights.mean(1)
            return jax.tree.map(lambda x: x[:, 0], (state, (state[0], context, alignment if align else None)))

        dropout_masks = decoder.before.dropout_masks(target, rng), decoder.after.dropout_masks(target, rng)
        inputs = jnp.asarray(target.segments), decoder.before.inputs(x), dropout_masks
        hidden, context, attention = _scan_packed(
            jax.checkpoint(step) if config.remat else step, decoder.before.zero_state(x.shape[0]), inputs, target
        )
        hidden = ops.dropout(hidden, config.dropout, rng)
        for cell in decoder.layers:
            y = _run_layer(config, cell.unroll, jnp.concatenate([hidden, context], axis=-1), target, rng)
            hidden = hidden + y if config.skip else y
        return DecoderOutput(decoder.deep_output(hidden, context, x), attention)

    def init_cache(self, encoded: list[Activations], batch: Batch, beams: int, length: int) -> RnnCache:
        masks = [jnp.asarray(batch.streams[name].segments)[:, None] > 0 for name in self.config.source_streams]
        zero_state = self.decoder.before.zero_state(masks[0].shape[0], beams)
        return RnnCache(self._project_kv(encoded), masks, [zero_state] * self.config.decoder_layers)

    def decode_step(
        self, cache: RnnCache, x: Float[Array, "batch beams embed"], position: Int[Array, " #batch"]
    ) -> tuple[Float[Array, "batch beams embed"], RnnCache]:
        projected = self.decoder.before.inputs(x)
        state, context, _ = self._first_layer(cache.states[0], projected, cache.source_kv, cache.source_masks)
        hidden, states = state[0], [state]
        for cell, previous in zip(self.decoder.layers, cache.states[1:], strict=True):
            state = cell(previous, cell.inputs(jnp.concatenate([hidden, context], axis=-1)))
            hidden = hidden + state[0] if self.config.skip else state[0]
            states.append(state)
        return self.decoder.deep_output(hidden, context, x), cache._replace(states=states)

    def reorder_beams(self, cache: RnnCache, parents: Int[Array, "batch beams"]) -> RnnCache:
        states = jax.tree.map(lambda x: jnp.take_along_axis(x, parents[..., None], axis=1), cache.states)
        return cache._replace(states=states)

    def source_modules(self) -> list[nnx.Module]:
        return [module for encoder in self.encoders for module in (encoder.layers, encoder.key, encoder.value)]

    def attention_flops(self, batch: Batch) -> Array | float:
        pairs = sum(count_attended_pairs(batch.target, batch.streams[name]) for name in self.config.source_streams)
        return 4.0 * self.config.heads * self.config.head_width * pairs

    def _project_kv(self, encoded: list[Activations]) -> list[SourceKV]:
        return [encoder.project_kv(x) for encoder, x in zip(self.encoders, encoded, strict=True)]

    def _first_layer(
        self,
        state: CellState,
        projected: Array,
        source_kv: Sequence[SourceKV],
        masks: Sequence[Array],
        dropout_masks: Any = (None, None),
    ) -> tuple[CellState, Array, Array]:
        """Takes one step, and returns the state, all sources' contexts joined, and the first source's attention."""
        state = self.decoder.before(state, projected, dropout_masks[0])
        sources = zip(self.encoders, source_kv, masks, strict=True)
        contexts, weights = zip(*(encoder.attend(state[0], kv, mask) for encoder, kv, mask in sources), strict=True)
        context = jnp.concatenate(contexts, axis=-1)
        return self.decoder.after(state, self.decoder.after.inputs(context), dropout_masks[1]), context, weights[0]


def _run_layer(
    config: RnnConfig, layer: Callable[..., Array], x: Array, stream: Stream, rng: DropoutRng | None
) -> Array:
    """Returns `layer(x, stream, rng)` after dropout. With `model.remat`, the backward pass computes it again."""
    y = jax.checkpoint(lambda x: layer(x, stream, rng))(x) if config.remat else layer(x, stream, rng)
    return ops.dropout(y, config.dropout, rng)


def _scan_packed(
    step: Callable[..., Any], zero_state: CellState, inputs: Any, stream: Stream, reverse: bool = False
) -> Any:
    """Scans `step` along the length axis of `inputs`, and resets the state to zeros at the start of each example."""
    segments = jnp.asarray(stream.segments)
    continues = (segments == jnp.roll(segments, -1 if reverse else 1, axis=1)).astype(jnp.float32)

    def reset_and_step(state: CellState, column: Any) -> Any:
        keep, step_inputs = column
        return step(tuple(part * keep[:, None] for part in state), step_inputs)

    def swap_batch_and_length(tree: Any) -> Any:
        return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)

    _, outputs = lax.scan(reset_and_step, zero_state, swap_batch_and_length((continues, inputs)), reverse=reverse)
    return swap_batch_and_length(outputs)
