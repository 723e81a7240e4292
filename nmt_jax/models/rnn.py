"""An attentional RNN. The decoder's first layer is two cells with attention between them, as in Nematus and Marian."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from nmt_jax.config.schema import ModelConfig
from nmt_jax.models import ops
from nmt_jax.models.base import DecoderOutput, EncoderDecoder
from nmt_jax.models.cells import Cell, Hidden, along
from nmt_jax.models.layers import Linear, Norm
from nmt_jax.models.ops import DropoutRng
from nmt_jax.records import Batch, SpecialIds, Stream


class Source(NamedTuple):
    keys: Float[Array, "batch heads head length"]
    values: Float[Array, "batch heads length head"]


class Recollection(NamedTuple):
    """The state of decoding."""

    sources: list[Source]
    visible: list[Bool[Array, "batch 1 length"]]
    layers: list[Hidden]  # Each is [batch, beams, embed].


class EncoderLayer(nnx.Module):
    """Each of two directions gives half of the output."""

    def __init__(self, config: ModelConfig, dtype: str) -> None:
        width = config.width // (1 + config.bidirectional)
        self.forwards = Cell(config, config.width, width, dtype)
        self.backwards = Cell(config, config.width, width, dtype) if config.bidirectional else None

    def __call__(self, x: Array, rows: Stream, noise: DropoutRng | None) -> Array:
        y = self.forwards.over(x, rows, noise)
        if self.backwards is None:
            return y
        return jnp.concatenate([y, self.backwards.over(x, rows, noise, backwards=True)], axis=-1)


class Encoder(nnx.Module):
    """Reads one source, and has the decoder's attention to it."""

    def __init__(self, config: ModelConfig, dtype: str) -> None:
        embed, heads = ("embed", config.width), ("heads", config.heads * config.head_width)
        self.config = config
        self.layers = nnx.List([EncoderLayer(config, dtype) for _ in range(config.encoder_layers)])
        self.norm = Norm(config)
        self.query, self.key, self.value = (Linear(heads, embed, dtype=dtype) for _ in range(3))

    def __call__(self, x: Array, rows: Stream, noise: DropoutRng | None) -> Source:
        x = ops.dropout(x, self.config.dropout, noise)
        for layer in self.layers:
            y = ops.dropout(
                _recomputed(self.config, noise, EncoderLayer.__call__, layer, x, rows), self.config.dropout, noise
            )
            x = x + y if self.config.skip else y
        x = self.norm(x)
        return Source(self._split(self.key(x)).mT, self._split(self.value(x)))

    def attend(self, x: Float[Array, "batch queries embed"], source: Source, visible: Array) -> tuple[Array, Array]:
        """The context, and the attention of each head."""
        scores = ops.dot(self._split(self.query(x)) * self.config.head_width**-0.5, source.keys, 0)
        attention = jax.nn.softmax(jnp.where(visible[:, None], scores, ops.MASK_VALUE))
        mixed = ops.dot(attention, source.values, 0).swapaxes(1, 2)
        return mixed.reshape(*x.shape[:2], self.config.heads * self.config.head_width), attention

    def _split(self, x: Array) -> Float[Array, "batch heads length head"]:
        return x.reshape(*x.shape[:2], self.config.heads, self.config.head_width).swapaxes(1, 2)


class Decoder(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: str) -> None:
        width, context = config.width, config.sources * config.heads * config.head_width
        self.before, self.after = Cell(config, width, width, dtype), Cell(config, context, width, dtype)
        self.layers = nnx.List([Cell(config, width + context, width, dtype) for _ in range(config.decoder_layers - 1)])
        self.readout = Linear(("embed", width), ("mlp", 2 * width + context), dtype=dtype, bias=True)
        self.norm = Norm(config)

    def close(self, x: Array, context: Array, embedded: Array) -> Array:
        return self.norm(jnp.tanh(self.readout(jnp.concatenate([x, context, embedded], axis=-1))))


class Rnn(EncoderDecoder):
    def __init__(self, config: ModelConfig, vocab_size: int, special: SpecialIds, dtype: str) -> None:
        super().__init__(config, vocab_size, special, dtype)
        self.encoders = nnx.List([Encoder(config, dtype) for _ in range(config.sources)])
        self.decoder = Decoder(config, dtype)

    def _read(self, batch: Batch, noise: DropoutRng | None, aligns: bool) -> DecoderOutput:
        config, decoder, target, sources = self.config, self.decoder, batch.target, self._encode(batch, noise)
        embedded = ops.dropout(self._target(batch, noise), config.dropout, noise)

        def step(hidden: Hidden, given: Any) -> tuple[Hidden, Any]:
            segment, projected, masks = jax.tree.map(lambda x: x[:, None], given)
            visible = [segment[..., None] == batch.streams[name].segments[:, None] for name in config.source_streams]
            own = tuple(part[:, None] for part in hidden)
            own, context, attention = self._attend(own, projected, sources, visible, masks)
            chosen = attention[:, 0] if config.alignment_weight else attention.mean(1)
            return jax.tree.map(lambda x: x[:, 0], (own, (own[0], context, chosen if aligns else None)))

        masks = decoder.before.masks(target, noise), decoder.after.masks(target, noise)
        given = jnp.asarray(target.segments), decoder.before.inputs(embedded), masks
        empty = decoder.before.empty(embedded.shape[0])
        x, context, attention = along(jax.checkpoint(step) if config.remat else step, empty, given, target)
        x = ops.dropout(x, config.dropout, noise)
        for cell in decoder.layers:
            y = _recomputed(config, noise, Cell.over, cell, jnp.concatenate([x, context], axis=-1), target)
            y = ops.dropout(y, config.dropout, noise)
            x = x + y if config.skip else y
        return DecoderOutput(decoder.close(x, context, embedded), attention)

    def _prefill(self, batch: Batch, beams: int, length: int) -> Recollection:
        visible = [jnp.asarray(batch.streams[name].segments)[:, None] > 0 for name in self.config.source_streams]
        empty = self.decoder.before.empty(visible[0].shape[0], beams)
        return Recollection(self._encode(batch, None), visible, [empty] * self.config.decoder_layers)

    def _step_features(self, own: Recollection, embedded: Array, position: Array) -> tuple[Array, Recollection]:
        projected = self.decoder.before.inputs(embedded)
        hidden, context, _ = self._attend(own.layers[0], projected, own.sources, own.visible, (None, None))
        x, layers = hidden[0], [hidden]
        for cell, hidden in zip(self.decoder.layers, own.layers[1:], strict=True):
            layers.append(cell(hidden, cell.inputs(jnp.concatenate([x, context], axis=-1))))
            x = x + layers[-1][0] if self.config.skip else layers[-1][0]
        return self.decoder.close(x, context, embedded), own._replace(layers=layers)

    def _reorder_cache(self, own: Recollection, parents: Array) -> Recollection:
        return own._replace(layers=jax.tree.map(lambda x: jnp.take_along_axis(x, parents[..., None], 1), own.layers))

    def _encode(self, batch: Batch, noise: DropoutRng | None) -> list[Source]:
        each = zip(self.encoders, self.config.source_streams, strict=True)
        return [encoder(self._source(batch, name, noise), batch.streams[name], noise) for encoder, name in each]

    def _attend(
        self, hidden: Hidden, projected: Array, sources: Sequence[Source], visible: Sequence[Array], masks: Any
    ) -> tuple[Hidden, Array, Array]:
        """One step of the first layer: its state, the contexts side by side, and the attention to the first source."""
        hidden = self.decoder.before(hidden, projected, masks[0])
        each = [own.attend(hidden[0], sources[at], visible[at]) for at, own in enumerate(self.encoders)]
        context = jnp.concatenate([context for context, _ in each], axis=-1)
        return self.decoder.after(hidden, self.decoder.after.inputs(context), masks[1]), context, each[0][1]


def _recomputed(config: ModelConfig, noise: DropoutRng | None, run: Any, layer: Any, x: Array, rows: Stream) -> Array:
    """`run(layer, x, rows, noise)`. With `model.remat`, it keeps nothing for the backward pass."""
    return jax.checkpoint(lambda x: run(layer, x, rows, noise))(x) if config.remat else run(layer, x, rows, noise)
