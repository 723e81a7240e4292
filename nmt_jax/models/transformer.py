"""The Transformer: a decoder, and an encoder unless that has no layers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.config.schema import ModelConfig
from nmt_jax.models import fused_attention, ops
from nmt_jax.models.attention import UNORDERED, Attention, AttentionFn, KeyValues, PositionEncoding
from nmt_jax.models.base import DecoderOutput, EncoderDecoder
from nmt_jax.models.kv_cache import KVCache
from nmt_jax.models.layers import FeedForward, Norm, weight
from nmt_jax.models.ops import DropoutRng
from nmt_jax.models.positions import relative_position_buckets, sinusoids
from nmt_jax.models.words import word_means
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import Batch, SpecialIds, Stream

# A deeper stack trains as a loop, which compiles sooner. It copies the weights into one array, so decoding never does.
_MOST_UNROLLED = 12
_FURTHER_SOURCES = 1000  # Their dropout is of the branches from this one on, which no layer has.


class Cache(NamedTuple):
    """The state of decoding.

    A sentence's beams share one memory, in which beam b's token at position p has the slot p * beams + b. Each beam
    sees the slots of its own ancestors, so reordering beams moves a mask and no keys or values.
    """

    sources: list[list[KVCache]]  # For each layer, of each source.
    visible: list[Bool[Array, "batch 1 source"]]
    past: list[KVCache]
    ancestors: Bool[Array, "batch beams slots"]
    words: Float[Array, "batch source embed"] | None  # A tagger reads the word that it is to tag.


class FurtherSource(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: str) -> None:
        self.cross_norm, self.cross_attention = Norm(config), Attention(config, dtype)


class Layer(nnx.Module):
    """Self-attention, then attention to each source if this is a decoder's layer, then a feed-forward block."""

    def __init__(self, config: ModelConfig, dtype: str, *, decoder: bool) -> None:
        self.config = config
        self.self_norm, self.self_attention = Norm(config), Attention(config, dtype)
        if decoder and config.encoder_layers:
            self.cross_norm, self.cross_attention = Norm(config), Attention(config, dtype)
        self.further = nnx.List([FurtherSource(config, dtype) for _ in range(decoder * (config.sources - 1))])
        self.ffn_norm, self.ffn = Norm(config), FeedForward(config, dtype)

    @property
    def readers(self) -> list[Any]:
        """What has the attention to each source."""
        return [self, *self.further]

    def remember(self, encoded: Sequence[Array]) -> list[KeyValues]:
        return [own.cross_attention.remember(x) for own, x in zip(self.readers, encoded, strict=False)]

    def __call__(
        self,
        x: Float[Array, "batch length embed"],
        look: AttentionFn,
        order: PositionEncoding,
        *,
        sources: Sequence[tuple[KeyValues | KVCache, AttentionFn]] = (),
        noise: DropoutRng | None = None,
    ) -> Float[Array, "batch length embed"]:
        def block(x: Array, norm: Norm, function: Callable[[Array], Array]) -> Array:
            y = x + ops.dropout(function(norm(x) if self.config.norm_first else x), self.config.dropout, noise)
            return meshes.constrain(y if self.config.norm_first else norm(y), "rows")

        attention = self.self_attention
        x = block(x, self.self_norm, lambda x: attention(x, attention.remember(x, order), look, order))
        for own, (memory, other) in zip(self.readers, sources, strict=False):
            x = block(x, own.cross_norm, functools.partial(own.cross_attention, memory=memory, look=other))
        return block(x, self.ffn_norm, self.ffn)


class Stack(nnx.Module):
    """The layers of the encoder or of the decoder. With pre-norm, one more norm closes them."""

    def __init__(self, config: ModelConfig, dtype: str, *, decoder: bool) -> None:
        depth = config.decoder_layers if decoder else config.encoder_layers
        self.layers = nnx.List([Layer(config, dtype, decoder=decoder) for _ in range(depth)])
        self.norm = Norm(config) if config.norm_first else None
        self.config, self.causal = config, decoder
        table = {"classes": config.relative_buckets, "each_head": config.heads}
        self.relative_bias = weight(table) if config.positions == "relative" else None

    def order(self, positions: Any, longest: int, after: Int[Array, "queries keys"]) -> PositionEncoding:
        """`after` says how far each key lies after each query. Both it and `positions` stay below `longest`."""
        if self.relative_bias is not None:
            classes = jnp.asarray(relative_position_buckets(self.config, longest, causal=self.causal))
            return PositionEncoding(bias=self.relative_bias[...].T[:, classes[after + longest]])
        if self.config.positions == "rotary":
            return PositionEncoding(waves=jnp.asarray(sinusoids(self.config, longest))[positions])
        return UNORDERED

    def order_of_rows(self, rows: Stream) -> PositionEncoding:
        """An example's tokens lie side by side, so their distances are those of their places in the row."""
        places = jnp.arange(rows.tokens.shape[1])
        return self.order(rows.positions, len(places), places - places[:, None])

    def run(
        self, function: Callable[..., Any], noise: DropoutRng | None, *values: Any, part: slice = slice(None)
    ) -> Any:
        """Passes `values` through `function(layer, noise, *values)` for each layer of `part`."""
        numbers, layers = list(range(len(self.layers)))[part], list(self.layers)[part]

        def through(values: Any, numbered: tuple[Any, Layer]) -> tuple[Any, None]:
            number, layer = numbered
            own = noise and noise.branch(2 * number + self.causal)
            if not self.config.remat:
                return function(layer, own, *values), None
            # Without the barrier, a compiler may put off the weights' gradients and keep every layer's values for them.
            layer, values = lax.optimization_barrier((layer, values))
            # JAX would reuse its trace of a function that it has seen, and with it the dropout of another layer.
            return jax.checkpoint(functools.partial(function, layer, own))(*values), None

        if noise and len(layers) > _MOST_UNROLLED and len(set(map(jax.tree.structure, layers))) == 1:
            stacked = jax.tree.map(lambda *weights: jnp.stack(weights), *layers)
            return lax.scan(through, values, (jnp.array(numbers), stacked))[0]
        for numbered in zip(numbers, layers, strict=True):
            values, _ = through(values, numbered)
        return values

    def close(self, x: Array) -> Array:
        return x if self.norm is None else self.norm(x)


class Transformer(EncoderDecoder):
    def __init__(self, config: ModelConfig, vocab_size: int, special: SpecialIds, dtype: str) -> None:
        super().__init__(config, vocab_size, special, dtype)
        self.encoder = Stack(config, dtype, decoder=False) if config.encoder_layers else None
        self.encoders = nnx.List([Stack(config, dtype, decoder=False) for _ in range(config.sources - 1)])
        self.decoder = Stack(config, dtype, decoder=True)

    def _read(self, batch: Batch, noise: DropoutRng | None, aligns: bool) -> DecoderOutput:
        target, encoded = batch.target, self._encode(batch, noise)
        x = self._placed(self._target(batch, noise), target.positions, target.tokens.shape[1], noise)
        order, own = self.decoder.order_of_rows(target), self._look(target, target, noise, causal=True)
        if self.config.writes == "tags":
            x += word_means(encoded[0], batch.source, target)
        others = [self._look(target, batch.streams[name], noise) for name in self.config.source_streams[: len(encoded)]]

        def decode(
            layer: Layer, noise: DropoutRng | None, x: Array, encoded: Any, looks: Sequence[AttentionFn] = others
        ) -> Any:
            sources = list(zip(layer.remember(encoded), looks, strict=True))
            return layer(x, own, order, sources=sources, noise=noise), encoded

        def decode_and_align(layer: Layer, noise: DropoutRng | None, x: Array, encoded: Any) -> tuple[Array, Array]:
            found = []

            def watched(queries: Array, memory: KeyValues, bias: Array | None) -> Array:
                found.append(self._alignment(queries, memory, target, batch.source))
                return others[0](queries, memory, bias)

            return decode(layer, noise, x, encoded, [watched, *others[1:]])[0], found[0]

        if not aligns:
            return DecoderOutput(self.decoder.close(self.decoder.run(decode, noise, x, encoded)[0]))
        at = max(0, self.config.decoder_layers - 2)  # The last layer but one follows the source best.
        x, _ = self.decoder.run(decode, noise, x, encoded, part=slice(at))
        x, attention = self.decoder.run(decode_and_align, noise, x, encoded, part=slice(at, at + 1))
        x, _ = self.decoder.run(decode, noise, x, encoded, part=slice(at + 1, None))
        return DecoderOutput(self.decoder.close(x), attention)

    def _prefill(self, batch: Batch, beams: int, length: int) -> Cache:
        source, encoded = batch.source, self._encode(batch, None)
        rows = source.tokens.shape[0]
        empty = KVCache.empty(rows, self.config.heads, self.config.head_width, beams, length, self.dtype)
        return Cache(
            sources=[[KVCache.of(own, self.dtype) for own in layer.remember(encoded)] for layer in self.decoder.layers],
            visible=[jnp.asarray(batch.streams[name].segments)[:, None, :] > 0 for name in self.config.source_streams],
            past=[empty for _ in self.decoder.layers],
            ancestors=jnp.zeros((rows, beams, empty.slots), bool),
            words=word_means(encoded[0], source, source) if self.config.writes == "tags" else None,
        )

    def _step_features(self, cache: Cache, x: Array, position: Int[Array, " #batch"]) -> tuple[Array, Cache]:
        _, beams, slots = cache.ancestors.shape
        ancestors = cache.ancestors | (jnp.arange(slots) == (position[:, None] * beams + jnp.arange(beams))[..., None])
        past: list[KVCache] = []

        def own(queries: Array, new: KeyValues, bias: Array | None) -> Array:
            past.append(cache.past[len(past)].written(new, position * beams))
            return past[-1].attend(queries, ancestors, bias, position.max() * beams)

        def other(visible: Array, queries: Array, memory: KVCache, bias: Array | None) -> Array:
            return memory.attend(queries, visible, bias)

        x = self._placed(x, position[:, None], slots // beams, None)
        if cache.words is not None:
            x += jnp.take_along_axis(cache.words, position[:, None, None], axis=1, mode="clip")
        order = self.decoder.order(position[:, None], slots // beams, jnp.arange(slots) // beams - position[:, None])
        if order.bias is not None:  # Each row's beams are at one position.
            order = PositionEncoding(bias=order.bias.swapaxes(0, 1)[:, :, None])
        others = [functools.partial(other, visible) for visible in cache.visible]
        for layer, memories in zip(self.decoder.layers, cache.sources, strict=True):
            x = layer(x, own, order, sources=list(zip(memories, others, strict=False)))
        return self.decoder.close(x), cache._replace(past=past, ancestors=ancestors)

    def _reorder_cache(self, cache: Cache, parents: Int[Array, "batch beams"]) -> Cache:
        return cache._replace(ancestors=jnp.take_along_axis(cache.ancestors, parents[..., None], axis=1))

    def _encode(self, batch: Batch, noise: DropoutRng | None) -> list[Float[Array, "rows length embed"]]:
        """Each source, or nothing if there is no encoder."""

        def encode(stack: Stack, name: str, noise: DropoutRng | None) -> Array:
            source = batch.streams[name]
            x = self._placed(self._source(batch, name, noise), source.positions, source.tokens.shape[1], noise)
            own, order = self._look(source, source, noise), stack.order_of_rows(source)
            return stack.close(stack.run(lambda layer, noise, x: (layer(x, own, order, noise=noise),), noise, x)[0])

        if self.encoder is None:
            return []
        noises = [noise, *(noise and noise.branch(_FURTHER_SOURCES + at) for at in range(len(self.encoders)))]
        return list(map(encode, (self.encoder, *self.encoders), self.config.source_streams, noises))

    def _alignment(self, queries: Array, memory: KeyValues, target: Stream, source: Stream) -> Array:
        """The attention of the head that training guides, or else the mean of all."""
        heads = slice(1 if self.config.alignment_weight else None)
        visible = fused_attention.attention_mask(jnp.asarray(target.segments), jnp.asarray(source.segments), False)[
            :, None
        ]
        return jax.nn.softmax(
            jnp.where(visible, ops.dot(queries[:, heads], memory.keys[:, heads], 1), ops.MASK_VALUE)
        ).mean(1)

    def _look(self, queries: Stream, keys: Stream, noise: DropoutRng | None, *, causal: bool = False) -> AttentionFn:
        """The fused kernel was chosen for the batches of training, which alone have noise."""
        segments: Any = queries.segments, keys.segments
        if noise and self.config.attention == "fused" and self.config.can_fuse:
            return lambda queries, memory, _: fused_attention.attend(
                queries, memory.keys, memory.values, segments, causal
            )
        visible = fused_attention.attention_mask(segments[0], segments[1], causal)
        return lambda queries, memory, bias: ops.attend(queries, *memory, visible, bias, self.dtype)

    def _placed(self, x: Array, positions: Any, longest: int, noise: DropoutRng | None) -> Array:
        if self.config.positions in ("sinusoidal", "fairseq"):
            x += jnp.asarray(sinusoids(self.config, longest))[positions]
        return ops.dropout(x, self.config.dropout, noise)
