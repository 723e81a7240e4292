"""The Transformer: a decoder, and an encoder for each source unless `model.encoder_layers` is 0."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.config.model import ModelConfig, TransformerConfig
from nmt_jax.models import fused_attention, ops
from nmt_jax.models.attention import (
    Attention,
    AttentionFn,
    KeyValues,
    attention_mask,
    count_attended_pairs,
    masked_attention,
)
from nmt_jax.models.base import Activations, DecoderOutput, GuidedHead, Model, ModelSpec
from nmt_jax.models.kv_cache import KVCache
from nmt_jax.models.layers import FeedForward, Norm
from nmt_jax.models.ops import DropoutRng
from nmt_jax.models.params import param
from nmt_jax.models.positions import NO_POSITIONS, PositionEncoding, relative_position_buckets, sinusoids
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import Batch, Stream

# A deeper stack trains as a scan, which compiles sooner. That copies its weights into one array, so decoding does not.
_MAX_UNROLLED_LAYERS = 12
_FURTHER_SOURCE_BRANCH = 1000  # Further sources take the dropout branches from this one on, which no layer reaches.


class TransformerCache(NamedTuple):
    """The Transformer's state in decoding.

    A sentence's beams share one KV cache, in which beam b's token at position p has the slot p * beams + b. Each beam
    attends to the slots of its ancestors, so reordering beams moves a mask and no keys or values.
    """

    cross_kv: list[list[KVCache]]  # By layer, and then by source.
    source_masks: list[Bool[Array, "batch 1 source"]]
    self_kv: list[KVCache]  # By layer.
    ancestors: Bool[Array, "batch beams slots"]


class CrossAttentionBlock(nnx.Module):
    """A decoder layer's attention to one of the further sources."""

    def __init__(self, config: TransformerConfig, make_attention: Callable[[], Attention]) -> None:
        self.cross_norm = Norm(config)
        self.cross_attention = make_attention()


class Layer(nnx.Module):
    """Self-attention, then cross-attention to each source if this is a decoder's layer, then a feed-forward block."""

    def __init__(
        self, config: TransformerConfig, dtype: str, make_attention: Callable[[], Attention], *, sources: int
    ) -> None:
        self.config, self.sources = config, sources
        self.self_norm = Norm(config)
        self.self_attention = make_attention()
        if sources:
            self.cross_norm = Norm(config)
            self.cross_attention = make_attention()
        self.further = nnx.List([CrossAttentionBlock(config, make_attention) for _ in range(sources - 1)])
        self.ffn_norm = Norm(config)
        self.ffn = FeedForward(config, dtype)
        self.self_output_norm = Norm(config) if config.branch_norms else None
        self.ffn_output_norm = Norm(config) if config.branch_norms else None

    @property
    def cross_blocks(self) -> list[tuple[Norm, Attention]]:
        """The norm and the cross-attention for each source."""
        blocks: list[Any] = [self, *self.further] if self.sources else []
        return [(block.cross_norm, block.cross_attention) for block in blocks]

    def project_cross_kv(self, encoded: Sequence[Activations]) -> list[KeyValues]:
        return [attention.project_kv(x) for (_, attention), x in zip(self.cross_blocks, encoded, strict=True)]

    def __call__(
        self,
        x: Activations,
        self_fn: AttentionFn,
        positions: PositionEncoding,
        *,
        cross_kv: Sequence[KeyValues | KVCache] = (),
        cross_fns: Sequence[AttentionFn] = (),
        rng: DropoutRng | None = None,
    ) -> Activations:
        def residual(x: Array, norm: Norm, branch: Callable[[Array], Array], output_norm: Norm | None = None) -> Array:
            y = branch(norm(x) if self.config.norm_first else x)
            y = x + ops.dropout(y if output_norm is None else output_norm(y), self.config.dropout, rng)
            return meshes.constrain(ops.store_as(y if self.config.norm_first else norm(y), x.dtype), "rows")

        def self_attend(x: Array) -> Array:
            return self.self_attention(x, self.self_attention.project_kv(x, positions), self_fn, positions)

        def cross_attend(attention: Attention, kv: Any, attention_fn: AttentionFn, x: Array) -> Array:
            return attention(x, kv, attention_fn, NO_POSITIONS)

        x = residual(x, self.self_norm, self_attend, self.self_output_norm)
        for (norm, attention), kv, attention_fn in zip(self.cross_blocks, cross_kv, cross_fns, strict=True):
            x = residual(x, norm, functools.partial(cross_attend, attention, kv, attention_fn))
        return residual(x, self.ffn_norm, self.ffn, self.ffn_output_norm)


class Stack(nnx.Module):
    """The layers of an encoder or of the decoder, with the final norm of a pre-norm model."""

    def __init__(
        self, config: TransformerConfig, dtype: str, make_attention: Callable[[], Attention], *, decoder: bool
    ) -> None:
        depth = config.decoder_layers if decoder else config.encoder_layers
        sources = config.sources if decoder and config.encoder_layers else 0
        self.config, self.causal = config, decoder
        self.layers = nnx.List([Layer(config, dtype, make_attention, sources=sources) for _ in range(depth)])
        self.norm = Norm(config) if config.norm_first else None
        bias_sizes = {"buckets": config.relative_buckets, "bias_heads": config.heads}
        self.relative_bias = param(bias_sizes) if config.positions == "relative" else None

    def encode_positions(self, positions: Any, length: int, offsets: Int[Array, "queries keys"]) -> PositionEncoding:
        """Returns the RoPE or relative bias for `positions` below `length`. `offsets` is key less query position."""
        if self.relative_bias is not None:
            buckets = jnp.asarray(relative_position_buckets(self.config, length, causal=self.causal))
            return PositionEncoding(bias=self.relative_bias[...].T[:, buckets[offsets + length]])
        if self.config.positions == "rotary":
            return PositionEncoding(rope=jnp.asarray(sinusoids(self.config, length))[positions])
        return NO_POSITIONS

    def encode_packed_positions(self, stream: Stream) -> PositionEncoding:
        """Returns the position encoding of packed rows."""
        # An example's tokens are adjacent, so the offsets between their positions are those between their columns.
        columns = jnp.arange(stream.tokens.shape[1])
        return self.encode_positions(stream.positions, len(columns), columns - columns[:, None])

    def run_layers(
        self, apply: Callable[..., Any], rng: DropoutRng | None, *carry: Any, span: slice = slice(None)
    ) -> Any:
        """Passes `carry` through `apply(layer, rng, *carry)` for each layer in `span`, with remat or scan if due."""
        indices, layers = list(range(len(self.layers)))[span], list(self.layers)[span]

        def step(carry: Any, indexed: tuple[Any, Layer]) -> tuple[Any, None]:
            index, layer = indexed
            layer_rng = rng and rng.branch(2 * index + int(self.causal))
            # Without a barrier, a compiler may defer the weights' gradients and keep every layer's values for them.
            if not self.config.remat:
                if rng and meshes.platform() == "gpu":
                    layer, carry = ops.gradient_barrier((layer, carry))
                return apply(layer, layer_rng, *carry), None
            layer, carry = lax.optimization_barrier((layer, carry))
            # The partial is a new function. JAX would reuse the trace of a known one, with another layer's dropout.
            return jax.checkpoint(functools.partial(apply, layer, layer_rng))(*carry), None

        if rng and len(layers) > _MAX_UNROLLED_LAYERS and len(set(map(jax.tree.structure, layers))) == 1:
            stacked = jax.tree.map(lambda *weights: jnp.stack(weights), *layers)
            return lax.scan(step, carry, (jnp.array(indices), stacked))[0]
        for indexed in zip(indices, layers, strict=True):
            carry, _ = step(carry, indexed)
        return carry

    def final_norm(self, x: Array) -> Array:
        x = x.astype(jnp.float32)
        return x if self.norm is None else self.norm(x)


class Transformer(Model):
    """The default architecture, whose layers also express every imported model."""

    name = "transformer"
    config_class: ClassVar[type[ModelConfig]] = TransformerConfig
    attention_class: ClassVar[type[Attention]] = Attention  # Of all self-attention and cross-attention.
    config: TransformerConfig

    def __init__(self, config: TransformerConfig, spec: ModelSpec, rngs: nnx.Rngs) -> None:
        super().__init__(config, spec, rngs)
        make_attention = functools.partial(self.attention_class, config, spec.dtype, rngs)
        make_stack = functools.partial(Stack, config, spec.dtype, make_attention)
        self.encoder = make_stack(decoder=False) if config.encoder_layers else None
        self.encoders = nnx.List([make_stack(decoder=False) for _ in range(config.sources - 1)])  # Of further sources.
        self.decoder = make_stack(decoder=True)

    def add_positions(self, x: Array, positions: Any, max_length: int) -> Array:
        if self.config.positions in ("sinusoidal", "fairseq"):
            return x + jnp.asarray(sinusoids(self.config, max_length))[positions]
        return x

    def encode(self, batch: Batch, rng: DropoutRng | None) -> list[Activations]:
        if self.encoder is None:
            return []
        further_rngs = [rng and rng.branch(_FURTHER_SOURCE_BRANCH + index) for index in range(len(self.encoders))]
        sources = zip((self.encoder, *self.encoders), self.config.source_streams, (rng, *further_rngs), strict=True)
        return [self._encode_source(stack, batch, name, source_rng) for stack, name, source_rng in sources]

    def decode(
        self, x: Activations, encoded: list[Activations], batch: Batch, rng: DropoutRng | None, align: bool
    ) -> DecoderOutput:
        decoder, target = self.decoder, batch.target
        x, *encoded = (self._in_residual_dtype(each, rng) for each in (x, *encoded))
        positions = decoder.encode_packed_positions(target)
        self_fn = self._attention_fn(target, target, rng, causal=True)
        cross_fns = [self._attention_fn(target, source, rng) for source in self._sources(batch)]

        def apply(
            layer: Layer, rng: DropoutRng | None, x: Array, encoded: Any, cross_fns: Sequence[AttentionFn] = cross_fns
        ) -> tuple[Array, Any]:
            cross_kv = layer.project_cross_kv(encoded)
            return layer(x, self_fn, positions, cross_kv=cross_kv, cross_fns=cross_fns, rng=rng), encoded

        def apply_and_align(layer: Layer, rng: DropoutRng | None, x: Array, encoded: Any) -> tuple[Array, Array]:
            recorded = []

            def attend_and_record(queries: Array, kv: KeyValues, bias: Array | None) -> Array:
                recorded.append(self._attention_weights(queries, kv, target, batch.source))
                return cross_fns[0](queries, kv, bias)

            x, _ = apply(layer, rng, x, encoded, [attend_and_record, *cross_fns[1:]])
            return x, recorded[0]

        if not align:
            x, _ = decoder.run_layers(apply, rng, x, encoded)
            return DecoderOutput(decoder.final_norm(x))
        aligning, offsets, weights = alignment_layer(self.config), _guided_offsets(self.config), []
        end = self.config.decoder_layers if offsets else aligning + 1
        x, _ = decoder.run_layers(apply, rng, x, encoded, span=slice(aligning))
        for index in range(aligning, end):
            x, of_layer = decoder.run_layers(apply_and_align, rng, x, encoded, span=slice(index, index + 1))
            weights.append(of_layer)
        x, _ = decoder.run_layers(apply, rng, x, encoded, span=slice(end, None))
        guided = (GuidedHead(offset, of_layer[:, head]) for of_layer in weights for head, offset in enumerate(offsets))
        return DecoderOutput(decoder.final_norm(x), weights[0][:, 0] if offsets else weights[0].mean(1), tuple(guided))

    def init_cache(self, encoded: list[Activations], batch: Batch, beams: int, length: int) -> TransformerCache:
        rows, layers = batch.source.tokens.shape[0], self.decoder.layers
        empty = KVCache.empty(rows, self.config.num_kv_heads, self.config.head_width, beams, length, self.dtype)
        return TransformerCache(
            cross_kv=[[KVCache.from_kv(kv, self.dtype) for kv in layer.project_cross_kv(encoded)] for layer in layers],
            source_masks=[jnp.asarray(source.segments)[:, None, :] > 0 for source in self._sources(batch)],
            self_kv=[empty for _ in layers],
            ancestors=jnp.zeros((rows, beams, empty.slots), bool),
        )

    def decode_step(
        self, cache: TransformerCache, x: Float[Array, "batch beams embed"], position: Int[Array, " #batch"]
    ) -> tuple[Float[Array, "batch beams embed"], TransformerCache]:
        _, beams, slots = cache.ancestors.shape
        new_slots = position[:, None] * beams + jnp.arange(beams)
        ancestors = cache.ancestors | (jnp.arange(slots) == new_slots[..., None])
        self_kv = list(cache.self_kv)

        def self_attend(index: int, queries: Array, kv: KeyValues, bias: Array | None) -> Array:
            self_kv[index] = cache.self_kv[index].update(kv, position * beams)
            return self_kv[index].attend(queries, ancestors, bias, position * beams)

        def cross_attend(mask: Array, queries: Array, kv: KVCache, bias: Array | None) -> Array:
            return kv.attend(queries, mask, bias)

        offsets = jnp.arange(slots) // beams - position[:, None]
        positions = self.decoder.encode_positions(position[:, None], slots // beams, offsets)
        if positions.bias is not None:  # [heads, batch, slots] becomes [batch, heads, 1, slots]: beams share it.
            positions = PositionEncoding(bias=positions.bias.swapaxes(0, 1)[:, :, None])
        cross_fns = [functools.partial(cross_attend, mask) for mask in cache.source_masks]
        for index, layer in enumerate(self.decoder.layers):
            self_fn = functools.partial(self_attend, index)
            x = layer(x, self_fn, positions, cross_kv=cache.cross_kv[index], cross_fns=cross_fns)
        return self.decoder.final_norm(x), cache._replace(self_kv=self_kv, ancestors=ancestors)

    def reorder_beams(self, cache: TransformerCache, parents: Int[Array, "batch beams"]) -> TransformerCache:
        return cache._replace(ancestors=jnp.take_along_axis(cache.ancestors, parents[..., None], axis=1))

    def source_modules(self) -> list[nnx.Module]:
        modules: list[nnx.Module] = [] if self.encoder is None else [self.encoder, *self.encoders]
        for layer in self.decoder.layers:
            for _, attention in layer.cross_blocks:
                modules += [attention.key, attention.value]
        return modules

    def attention_flops(self, batch: Batch) -> Array:
        config, target = self.config, batch.target
        pairs = config.decoder_layers * count_attended_pairs(target, target, causal=True)
        for source in self._sources(batch):
            pairs += config.decoder_layers * count_attended_pairs(target, source)
            pairs += config.encoder_layers * count_attended_pairs(source, source)
        return 4.0 * config.heads * config.head_width * pairs  # A product for the scores, and one for the values.

    def _sources(self, batch: Batch) -> list[Stream]:
        """Returns the streams that have an encoder."""
        return [] if self.encoder is None else [batch.streams[name] for name in self.config.source_streams]

    def _in_residual_dtype(self, x: Activations, rng: DropoutRng | None) -> Activations:
        """Casts the input of a stack, whose layers keep its dtype. Only training on a GPU has it in bfloat16."""
        return ops.store_as(x, self.dtype) if rng and meshes.platform() == "gpu" else x

    def _encode_source(self, stack: Stack, batch: Batch, name: str, rng: DropoutRng | None) -> Activations:
        source, x = batch.streams[name], self._in_residual_dtype(self.embed_source(batch, name, rng), rng)
        self_fn, positions = self._attention_fn(source, source, rng), stack.encode_packed_positions(source)
        (x,) = stack.run_layers(lambda layer, rng, x: (layer(x, self_fn, positions, rng=rng),), rng, x)
        return stack.final_norm(x)

    def _attention_weights(
        self, queries: Array, kv: KeyValues, target: Stream, source: Stream
    ) -> Float[Array, "rows heads target source"]:
        """Returns the attention of the heads that guided alignment trains, or else of all heads."""
        heads = slice(len(_guided_offsets(self.config)) or None)
        keys = kv.keys.repeat(self.config.heads // self.config.num_kv_heads, 1) if self.config.kv_heads else kv.keys
        scores = ops.dot(queries[:, heads], keys[:, heads], 1)
        mask = attention_mask(target.segments, source.segments)
        return jax.nn.softmax(jnp.where(mask[:, None], scores, ops.MASK_VALUE))

    def _attention_fn(
        self, queries: Stream, keys: Stream, rng: DropoutRng | None, *, causal: bool = False
    ) -> AttentionFn:
        """Returns masked attention between two packed streams."""
        segments: Any = queries.segments, keys.segments
        # The fused kernel was tried only on the batches of training, which alone have an `rng`.
        if rng and self.config.attention == "fused" and self.config.can_fuse and meshes.platform() != "cpu":
            return lambda queries, kv, _: fused_attention.attend(queries, kv.keys, kv.values, segments, causal)
        return masked_attention(attention_mask(queries.segments, keys.segments, causal), self.dtype)


def alignment_layer(config: TransformerConfig) -> int:
    """Returns the decoder layer whose cross-attention gives alignments.

    The penultimate follows the source best, unless it is the first. A guided head is trained there in any case.
    """
    layers = config.decoder_layers
    return max(0, layers - 2) if config.alignment_weight or layers > 2 else layers - 1


def _guided_offsets(config: TransformerConfig) -> tuple[int, ...]:
    """Returns the `GuidedHead.offset` of the first heads of the last two layers. One of several heads is left free."""
    return (0, -1, 1)[: max(1, config.heads - 1)] if config.alignment_weight else ()
