"""The Transformer: a decoder, and an encoder unless that has no layers."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from nmt_jax import mesh as meshes
from nmt_jax.config.schema import ModelConfig
from nmt_jax.models import fused, ops
from nmt_jax.models.attention import UNORDERED, Attention, Look, Memory, Order
from nmt_jax.models.layers import FeedForward, Linear, Norm, weight
from nmt_jax.models.ops import Noise
from nmt_jax.models.positions import distance_classes, sinusoids
from nmt_jax.models.recall import Pages
from nmt_jax.models.words import word_means
from nmt_jax.records import SOURCE, TARGET, Batch, SpecialIds, Stream

# A deeper stack trains as a loop, which compiles sooner. It copies the weights into one array, so decoding never does.
_MOST_UNROLLED = 12


class Cache(NamedTuple):
    """The state of decoding.

    A sentence's beams share one memory, in which beam b's token at position p has the slot p * beams + b. Each beam
    sees the slots of its own ancestors, so reordering beams moves a mask and no keys or values.
    """

    source: list[Pages]
    source_visible: Bool[Array, "batch 1 source"]
    past: list[Pages]
    ancestors: Bool[Array, "batch beams slots"]
    words: Float[Array, "batch source embed"] | None  # A tagger reads the word that it is to tag.


class Layer(nnx.Module):
    """Self-attention, then attention to the source if this is a decoder's layer, then a feed-forward block."""

    def __init__(self, config: ModelConfig, dtype: str, *, decoder: bool) -> None:
        self.config = config
        self.self_norm, self.self_attention = Norm(config), Attention(config, dtype)
        if decoder and config.encoder_layers:
            self.cross_norm, self.cross_attention = Norm(config), Attention(config, dtype)
        self.ffn_norm, self.ffn = Norm(config), FeedForward(config, dtype)

    def __call__(
        self,
        x: Float[Array, "batch length embed"],
        look: Look,
        order: Order,
        *,
        source: tuple[Memory | Pages, Look] | None = None,
        noise: Noise | None = None,
    ) -> Float[Array, "batch length embed"]:
        def block(x: Array, norm: Norm, function: Callable[[Array], Array]) -> Array:
            y = x + ops.dropout(function(norm(x) if self.config.norm_first else x), self.config.dropout, noise)
            return meshes.split(y if self.config.norm_first else norm(y), "rows")

        attention = self.self_attention
        x = block(x, self.self_norm, lambda x: attention(x, attention.remember(x, order), look, order))
        if source is not None:
            x = block(x, self.cross_norm, lambda x: self.cross_attention(x, *source))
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

    def order(self, positions: Any, longest: int, after: Int[Array, "queries keys"]) -> Order:
        """`after` says how far each key lies after each query. Both it and `positions` stay below `longest`."""
        if self.relative_bias is not None:
            classes = jnp.asarray(distance_classes(self.config, longest, causal=self.causal))
            return Order(bias=self.relative_bias[...].T[:, classes[after + longest]])
        if self.config.positions == "rotary":
            return Order(waves=jnp.asarray(sinusoids(self.config, longest))[positions])
        return UNORDERED

    def order_of_rows(self, rows: Stream) -> Order:
        """An example's tokens lie side by side, so their distances are those of their places in the row."""
        places = jnp.arange(rows.tokens.shape[1])
        return self.order(rows.positions, len(places), places - places[:, None])

    def run(self, function: Callable[..., tuple[Array, ...]], noise: Noise | None, *values: Array) -> tuple[Array, ...]:
        """Passes `values` through `function(layer, noise, *values)` for each layer."""

        def through(values: tuple[Array, ...], numbered: tuple[Any, Layer]) -> tuple[tuple[Array, ...], None]:
            number, layer = numbered
            own = noise and noise.branch(2 * number + self.causal)
            if not self.config.remat:
                return function(layer, own, *values), None
            # Without the barrier, a compiler may put off the weights' gradients and keep every layer's values for them.
            layer, values = lax.optimization_barrier((layer, values))
            # JAX would reuse its trace of a function that it has seen, and with it the dropout of another layer.
            return jax.checkpoint(functools.partial(function, layer, own))(*values), None

        if noise and len(self.layers) > _MOST_UNROLLED and len(set(map(jax.tree.structure, self.layers))) == 1:
            stacked = jax.tree.map(lambda *weights: jnp.stack(weights), *self.layers)
            return lax.scan(through, values, (jnp.arange(len(self.layers)), stacked))[0]
        for numbered in enumerate(self.layers):
            values, _ = through(values, numbered)
        return values

    def close(self, x: Array) -> Array:
        return x if self.norm is None else self.norm(x)


class Transformer(nnx.Module):
    """Implements `models.Model`."""

    def __init__(self, config: ModelConfig, vocab_size: int, special: SpecialIds, dtype: str) -> None:
        self.config, self.start_id, self.dtype = config, special.start, dtype
        vocab, embed = ("vocab", vocab_size), ("embed", config.width)
        self.embedding = Linear(vocab, embed, dtype=dtype, bias=config.output_bias and config.tied_output)
        self.source_embedding = (
            Linear(("vocab", config.source_vocab), embed, dtype=dtype) if config.source_vocab else None
        )
        self.encoder = Stack(config, dtype, decoder=False) if config.encoder_layers else None
        self.decoder = Stack(config, dtype, decoder=True)
        self.untied = None if config.tied_output else Linear(vocab, embed, dtype=dtype, bias=config.output_bias)

    @property
    def output(self) -> Linear:
        return self.embedding if self.untied is None else self.untied

    def features(self, batch: Batch, noise: Noise | None = None) -> Float[Array, "rows length embed"]:
        target = batch[TARGET]
        encoded = None if self.encoder is None else self._encode(batch[SOURCE], noise)
        previous = jnp.where(target.positions == 0, self.start_id, jnp.roll(target.tokens, 1, axis=1))
        x, order = self._embed(previous, target.positions, previous.shape[1], noise), self.decoder.order_of_rows(target)
        own = self._look(target, target, noise, causal=True)
        if encoded is None:
            (x,) = self.decoder.run(lambda layer, noise, x: (layer(x, own, order, noise=noise),), noise, x)
            return self.decoder.close(x)
        if self.config.writes == "tags":
            x += word_means(encoded, batch[SOURCE], target)
        other = self._look(target, batch[SOURCE], noise)

        def decode(layer: Layer, noise: Noise | None, x: Array, encoded: Array) -> tuple[Array, Array]:
            memory = layer.cross_attention.remember(encoded)
            return layer(x, own, order, source=(memory, other), noise=noise), encoded

        return self.decoder.close(self.decoder.run(decode, noise, x, encoded)[0])

    def start(self, batch: Batch, beams: int, length: int) -> Cache:
        source, memories, words = batch[SOURCE], [], None
        if self.encoder is not None:
            encoded = self._encode(source, None)
            memories = [Pages.of(layer.cross_attention.remember(encoded), self.dtype) for layer in self.decoder.layers]
            words = word_means(encoded, source, source) if self.config.writes == "tags" else None
        rows = source.tokens.shape[0]
        empty = Pages.empty(rows, self.config.heads, self.config.head_width, beams, length, self.dtype)
        return Cache(
            source=memories,
            source_visible=jnp.asarray(source.segments)[:, None, :] > 0,
            past=[empty for _ in self.decoder.layers],
            ancestors=jnp.zeros((rows, beams, empty.slots), bool),
            words=words,
        )

    def step(
        self, cache: Cache, tokens: Int[Array, "batch beams"], position: Int[Array, " #batch"]
    ) -> tuple[Float[Array, "batch beams vocab"], Cache]:
        _, beams, slots = cache.ancestors.shape
        ancestors = cache.ancestors | (jnp.arange(slots) == (position[:, None] * beams + jnp.arange(beams))[..., None])
        past: list[Pages] = []

        def own(queries: Array, new: Memory, bias: Array | None) -> Array:
            past.append(cache.past[len(past)].written(new, position * beams))
            return past[-1].attend(queries, ancestors, bias, position.max() * beams)

        def other(queries: Array, memory: Pages, bias: Array | None) -> Array:
            return memory.attend(queries, cache.source_visible, bias)

        x = self._embed(tokens, position[:, None], slots // beams, None)
        if cache.words is not None:
            x += jnp.take_along_axis(cache.words, position[:, None, None], axis=1, mode="clip")
        order = self.decoder.order(position[:, None], slots // beams, jnp.arange(slots) // beams - position[:, None])
        if order.bias is not None:  # Each row's beams are at one position.
            order = Order(bias=order.bias.swapaxes(0, 1)[:, :, None])
        for number, layer in enumerate(self.decoder.layers):
            x = layer(x, own, order, source=(cache.source[number], other) if cache.source else None)
        return self.output(self.decoder.close(x)), cache._replace(past=past, ancestors=ancestors)

    def follow(self, cache: Cache, parents: Int[Array, "batch beams"]) -> Cache:
        return cache._replace(ancestors=jnp.take_along_axis(cache.ancestors, parents[..., None], axis=1))

    def _encode(self, source: Stream, noise: Noise | None) -> Float[Array, "rows length embed"]:
        assert self.encoder is not None
        x = self._embed(source.tokens, source.positions, source.tokens.shape[1], noise, self.source_embedding)
        own, order = self._look(source, source, noise), self.encoder.order_of_rows(source)
        (x,) = self.encoder.run(lambda layer, noise, x: (layer(x, own, order, noise=noise),), noise, x)
        return self.encoder.close(x)

    def _look(self, queries: Stream, keys: Stream, noise: Noise | None, *, causal: bool = False) -> Look:
        """The fused kernel was chosen for the batches of training, which alone have noise."""
        segments: Any = queries.segments, keys.segments
        if noise and self.config.attention == "fused" and self.config.can_fuse:
            return lambda queries, memory, _: fused.attend(queries, memory.keys, memory.values, segments, causal)
        visible = fused.visibility(segments[0], segments[1], causal)
        return lambda queries, memory, bias: ops.attend(queries, *memory, visible, bias, self.dtype)

    def _embed(
        self, tokens: Any, positions: Any, longest: int, noise: Noise | None, table: Linear | None = None
    ) -> Array:
        x = (self.embedding if table is None else table).rows(tokens) * self.config.width**0.5
        if self.config.positions in ("sinusoidal", "fairseq"):
            x += jnp.asarray(sinusoids(self.config, longest))[positions]
        return ops.dropout(x, self.config.dropout, noise)
