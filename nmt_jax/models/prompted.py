"""The Transformer with no encoder, whose decoder continues a prompt. Every imported language model is one.

The prompt is the batch's source, so packing, the loss and search are those of any translation model, and logits are
computed for the target alone. Three runs of tokens go through the decoder's layers:

- the shared prefix, such as a system message and an instruction, once for the whole batch;
- the rest of each prompt, but for its last token;
- the shifted target, whose first input is that last token.
"""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.config.model import ModelConfig, PromptedConfig
from nmt_jax.models.attention import KeyValues, attention_mask, count_attended_pairs, masked_attention
from nmt_jax.models.base import Activations, DecoderOutput, DecodeState, ModelSpec
from nmt_jax.models.kv_cache import KVCache
from nmt_jax.models.ops import DropoutRng
from nmt_jax.models.positions import PositionEncoding, rope_tables
from nmt_jax.models.transformer import Layer, Transformer
from nmt_jax.records import SHARED_PREFIX, SOURCE, Batch

_NO_WINDOW = 2**30


class _AttentionLayout(NamedTuple):
    """Where some tokens stand, and which keys they may attend to: those of the shared prefix, and then their own."""

    positions: Int[Array, "rows queries"]
    key_positions: Int[Array, "rows keys"]
    mask: Bool[Array, "rows queries keys"]  # Before any sliding window.


class _DealtPrefix(NamedTuple):
    """The shared prefix in teacher forcing, dealt out over the first columns of the rows.

    So it goes through the same matrix products as they do. A pass of its own would read every weight a second time.
    """

    rows: int
    length: int

    @property
    def columns(self) -> int:
        return -(-self.length // self.rows)

    @property
    def positions(self) -> Int[Array, "rows columns"]:
        """Which of the prefix's tokens each row has. The last one fills what is left over."""
        return jnp.arange(self.rows * self.columns).reshape(self.rows, -1).clip(max=self.length - 1)

    def add_queries(self, layout: _AttentionLayout) -> _AttentionLayout:
        """Puts the prefix's tokens before the queries of `layout`. They attend only to the prefix, causally."""
        positions = self.positions
        mask = jnp.arange(layout.mask.shape[2]) <= positions[..., None]
        return layout._replace(
            positions=jnp.hstack([positions, layout.positions]), mask=jnp.hstack([mask, layout.mask])
        )

    def all_keys(self, kv: KeyValues) -> KeyValues:
        """Replaces each row's part of the prefix's keys and values by the whole."""

        def gather(x: Array) -> Array:
            _, heads, _, head_width = x.shape
            return x[:, :, : self.columns].swapaxes(0, 1).reshape(1, heads, -1, head_width)[:, :, : self.length]

        return _after_prefix(KeyValues(*map(gather, kv)), KeyValues(*(x[:, :, self.columns :] for x in kv)))


class PromptCache(NamedTuple):
    """The state in decoding. The KV cache holds the prompt once for all beams, and then as `TransformerCache` does."""

    self_kv: list[KVCache]  # By layer.
    ancestors: Bool[Array, "batch beams slots"]
    prompt_positions: Int[Array, "batch prompt_slots"]
    last_token: Int[Array, " batch"]  # Of the prompt. The first step reads it.
    last_position: Int[Array, " batch"]


class PromptedTransformer(Transformer):
    """A decoder-only Transformer that is trained on its target alone."""

    name = "prompted"
    config_class: ClassVar[type[ModelConfig]] = PromptedConfig
    config: PromptedConfig

    def __init__(self, config: PromptedConfig, spec: ModelSpec, rngs: nnx.Rngs) -> None:
        super().__init__(config, spec, rngs)
        self.output.cap = config.logit_cap

    @property
    def embedding_scale(self) -> float:
        return super().embedding_scale if self.config.scaled_embeddings else 1.0

    # Teacher forcing.

    def first_inputs(self, batch: Batch) -> Int[Array, "rows length"]:
        return _at_end_of_prompt(batch, jnp.asarray(batch.source.tokens))

    def encode(self, batch: Batch, rng: DropoutRng | None) -> list[Activations]:
        """Only embeds the prompts. They go through the layers together with the targets."""
        return [self.embed_source(batch, SOURCE, rng)]

    def decode(
        self, x: Activations, encoded: list[Activations], batch: Batch, rng: DropoutRng | None, align: bool
    ) -> DecoderOutput:
        source, target = batch.source, batch.target
        layout = _layout_of_rows(
            batch,
            segments=jnp.hstack([source.segments, target.segments]),
            positions=jnp.hstack([source.positions, _at_end_of_prompt(batch, source.positions) + target.positions]),
            is_key=jnp.hstack([~_ends_prompt(batch), jnp.ones(target.segments.shape, bool)]),
        )

        both, all_keys, prefix_columns = jnp.concatenate([encoded[0], x], axis=1), None, 0
        if prefix := batch.streams.get(SHARED_PREFIX):
            dealt = _DealtPrefix(*prefix.tokens.shape)
            tokens = jnp.take_along_axis(jnp.asarray(prefix.tokens), dealt.positions, axis=1)
            both, layout = jnp.hstack([self._embed(tokens, self.embedding, None, ()), both]), dealt.add_queries(layout)
            all_keys, prefix_columns = dealt.all_keys, dealt.columns

        def apply(layer: Layer, rng: DropoutRng | None, x: Array, index: Array) -> tuple[Array, Array]:
            rng = rng and rng.with_shared_columns(prefix_columns)
            return self._run_layer(layer, index, x, layout, all_keys, rng)[0], index + 1

        both, _ = self.decoder.run_layers(apply, rng, self._in_residual_dtype(both, rng), np.int32(0))
        return DecoderOutput(self.decoder.final_norm(both[:, -x.shape[1] :]))

    # Decoding.

    def encode_shared(self, batch: Batch) -> list[KeyValues] | None:
        """Returns each layer's keys and values of the shared prefix."""
        if not (prefix := batch.streams.get(SHARED_PREFIX)):
            return None
        x, by_layer = self._embed(jnp.asarray(prefix.tokens)[:1], self.embedding, None, ()), []
        for index, layer in enumerate(self.decoder.layers):
            x, kv = self._run_layer(layer, index, x, _causal(x.shape[1]))
            by_layer.append(kv)
        return by_layer

    def prefill(self, batch: Batch, beams: int, length: int, shared: Any = None) -> DecodeState:
        """Reads one prompt in each row, in a single pass."""
        source, is_last, (x,) = batch.source, _ends_prompt(batch), self.encode(batch, None)
        prefix_kv = shared or self.encode_shared(batch)
        layout = _layout_of_rows(batch, jnp.asarray(source.segments), jnp.asarray(source.positions), ~is_last)
        padding = (0, -layout.key_positions.shape[1] % beams)
        self_kv = []
        for index, layer in enumerate(self.decoder.layers):
            all_keys = functools.partial(_after_prefix, prefix_kv[index]) if prefix_kv else None
            x, kv = self._run_layer(layer, index, x, layout, all_keys)
            kv = KeyValues(*(jnp.pad(each, ((0, 0), (0, 0), padding, (0, 0))) for each in kv))
            self_kv.append(KVCache.after_prompt(kv, beams, length, self.dtype))
        # The first step stands where the prompt's last token does, and so sees the same keys.
        seen = (layout.mask & is_last[..., None]).any(1)
        seen = jnp.pad(seen, ((0, 0), (0, self_kv[0].slots - seen.shape[1])))
        cache = PromptCache(
            self_kv,
            ancestors=seen[:, None].repeat(beams, 1),
            prompt_positions=jnp.pad(layout.key_positions, ((0, 0), padding)),
            last_token=(source.tokens * is_last).sum(1),
            last_position=(layout.positions * is_last).sum(1),
        )
        return DecodeState(cache, factors=[], task_inputs=None, max_length=length)

    def step_features(
        self, state: DecodeState, tokens: Int[Array, "batch beams"], position: Int[Array, " #batch"]
    ) -> tuple[Float[Array, "batch beams embed"], DecodeState]:
        tokens = jnp.where(position[:, None] == 0, state.cache.last_token[:, None], tokens)
        return super().step_features(state, tokens, position)

    def decode_step(self, cache: Any, x: Float[Array, "batch beams embed"], position: Array) -> tuple[Array, Any]:
        (_, beams, slots), prompt_slots = cache.ancestors.shape, cache.prompt_positions.shape[1]
        slot = prompt_slots + position * beams
        ancestors = cache.ancestors | (jnp.arange(slots) == (slot[:, None] + jnp.arange(beams))[..., None])
        written_positions = cache.last_position[:, None] + jnp.arange(slots - prompt_slots) // beams
        key_positions = jnp.hstack([cache.prompt_positions, written_positions])
        layout = _AttentionLayout((cache.last_position + position)[:, None], key_positions, ancestors)
        self_kv = list(cache.self_kv)
        for index, layer in enumerate(self.decoder.layers):
            mask, rope = self._mask_and_rope(index, layout)

            def attend(queries: Array, kv: KeyValues, _: Any, index: int = index, mask: Array = mask) -> Array:
                self_kv[index] = cache.self_kv[index].update(kv, slot)
                queries *= self.config.query_gain
                return self_kv[index].attend(queries, mask, None, slot, self.config.attention_cap)

            x = layer(x, attend, rope)
        return self.decoder.final_norm(x), cache._replace(self_kv=self_kv, ancestors=ancestors)

    # FLOPs.

    def flops(self, batch: Batch) -> Array:
        """Adds the prompts' way through the layers. The shared prefix is left out: its cost depends on the mesh."""
        prompt_tokens = (jnp.asarray(batch.source.segments) > 0).sum(dtype=jnp.float32)
        return super().flops(batch) + 2.0 * self.projection_size([self.decoder]) * prompt_tokens

    def attention_flops(self, batch: Batch) -> Array:
        config, source, target = self.config, batch.source, batch.target
        pairs = count_attended_pairs(target, source)
        pairs += count_attended_pairs(source, source, causal=True) + count_attended_pairs(target, target, causal=True)
        return 4.0 * config.heads * config.head_width * config.decoder_layers * pairs

    # One layer.

    def _run_layer(
        self,
        layer: Layer,
        index: Array | int,
        x: Activations,
        layout: _AttentionLayout,
        all_keys: Callable[[KeyValues], KeyValues] | None = None,
        rng: DropoutRng | None = None,
    ) -> tuple[Activations, KeyValues]:
        """Returns the layer's output, and the keys and values that it attended to: `all_keys` of those of `x`."""
        mask, rope = self._mask_and_rope(index, layout)
        attention_fn, attended = masked_attention(mask, self.dtype, self.config.attention_cap), []

        def attend(queries: Array, kv: KeyValues, bias: Array | None) -> Array:
            attended.append(all_keys(kv) if all_keys else kv)
            return attention_fn(queries * self.config.query_gain, attended[0], bias)

        return layer(x, attend, rope, rng=rng), attended[0]

    def _mask_and_rope(self, index: Array | int, layout: _AttentionLayout) -> tuple[Array, PositionEncoding]:
        """Returns the attention mask and the RoPE of a layer, whose `index` is traced when the layers are a scan."""
        config, (positions, key_positions, mask) = self.config, layout
        has_window: Any = False
        if config.window_layers:
            has_window = (np.array(config.window_layers) == index).any()
            distances = positions[:, :, None] - key_positions[:, None, :]
            mask &= distances < jnp.where(has_window, config.window, _NO_WINDOW)
        tables = jnp.asarray(rope_tables(config, key_positions.shape[1]))  # No position passes the number of keys.
        return mask, PositionEncoding(rope=tables[jnp.int32(has_window), positions])


def _after_prefix(prefix: KeyValues, kv: KeyValues) -> KeyValues:
    """Puts the one row of `prefix` before each row of `kv`."""
    return jax.tree.map(lambda shared, rows: jnp.concatenate([shared.repeat(len(rows), 0), rows], axis=2), prefix, kv)


def _ends_prompt(batch: Batch) -> Bool[Array, "rows source"]:
    """Marks the last token of each prompt."""
    segments = jnp.asarray(batch.source.segments)
    return (segments > 0) & (segments != jnp.pad(segments[:, 1:], ((0, 0), (0, 1))))


def _at_end_of_prompt(batch: Batch, values: Any) -> Int[Array, "rows target"]:
    """Returns, for each target token, the one of the source's `values` that stands at its prompt's last token."""
    is_own_end = attention_mask(batch.target.segments, batch.source.segments) & _ends_prompt(batch)[:, None]
    return (is_own_end * values[:, None]).sum(-1)


def _causal(length: int) -> _AttentionLayout:
    positions = jnp.arange(length)[None]
    return _AttentionLayout(positions, positions, jnp.tri(length, dtype=bool)[None])


def _layout_of_rows(batch: Batch, segments: Array, positions: Array, is_key: Array) -> _AttentionLayout:
    """Returns causal attention within each example, and to the part of the shared prefix that goes before it."""
    mask = attention_mask(segments, segments) & (positions[:, None, :] <= positions[:, :, None]) & is_key[:, None]
    if SHARED_PREFIX not in batch.streams:
        return _AttentionLayout(positions, positions, mask)
    shared_prefix = batch.streams[SHARED_PREFIX]
    goes_before = jnp.asarray(shared_prefix.segments) > 0
    positions += goes_before.sum(1, keepdims=True)
    mask = jnp.concatenate([goes_before[:, None].repeat(positions.shape[1], 1), mask], axis=2)
    return _AttentionLayout(positions, jnp.hstack([shared_prefix.positions, positions]), mask)
