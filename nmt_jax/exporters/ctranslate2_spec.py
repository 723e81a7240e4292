"""Maps the built-in Transformer onto a CTranslate2 specification, and refuses what that cannot hold."""

import dataclasses
from typing import Any

import numpy as np

from nmt_jax.checkpoints.load import with_dtype
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.config.model import PromptedConfig, TransformerConfig
from nmt_jax.config.schema import MAX_SOURCE_TOKENS, Config
from nmt_jax.exporters import ctranslate2_generator_spec, ctranslate2_int8
from nmt_jax.exporters.ctranslate2_layers import ACTIVATIONS, fill_linear, fill_norm, refusal
from nmt_jax.inference.backends.base import length_limit
from nmt_jax.inference.backends.ctranslate2_backend import check_search, library
from nmt_jax.models.positions import relative_position_buckets, sinusoids
from nmt_jax.models.transformer import alignment_layer
from nmt_jax.vocab import Vocabulary

# A key or a choice that is added to the schema is refused until it is handled here.
_SUPPORTED_VALUES: dict[str, tuple[Any, ...]] = {
    "name": ("transformer",),
    "norm": ("rms", "layer"),
    "positions": ("rotary", "sinusoidal", "fairseq", "relative"),
    "prepend_input": (False,),
    "writes": ("text",),
    "activation": tuple(ACTIVATIONS),
    "sources": (1,),
    "source_factors": ((),),
    "target_factors": ((),),
    "attention_biases": ("none",),
    "kv_heads": (0,),
    "qk_norm": ("none",),
    "branch_norms": (False,),
}
_ANY_VALUE = {
    *("encoder_layers", "decoder_layers", "width", "ffn_width", "heads", "head_size", "norm_epsilon", "norm_first"),
    *("relative_buckets", "relative_distance", "gated", "biases", "tied_output", "output_bias", "source_vocab"),
    *("dropout", "dtype", "remat", "attention"),  # They act only in training.
    *("source_word_dropout", "target_word_dropout", "alignment_weight"),
    *("source_factor_combine", "source_factor_widths", "target_factor_combine", "target_factor_widths"),
}


def check(config: Config) -> None:
    """Raises UserError unless CTranslate2 can express the model and its search."""
    model, supported, any_value = config.model, _SUPPORTED_VALUES, _ANY_VALUE
    if model.reads_prompt:
        supported = supported | ctranslate2_generator_spec.SUPPORTED_VALUES
        any_value = (
            any_value | ctranslate2_generator_spec.ANY_VALUE
        ) - ctranslate2_generator_spec.SUPPORTED_VALUES.keys()
    for name, value in dataclasses.asdict(model).items():
        if name not in any_value and value not in supported.get(name, ()):
            cause = f"This model has model.{name}={value}, which a CTranslate2 export cannot hold."
            raise refusal(cause, "hf" if model.reads_prompt else "jax")
    assert isinstance(model, TransformerConfig)
    if model.positions == "relative" and not (_same_buckets(model, causal=False) and _same_buckets(model, causal=True)):
        raise refusal(
            f"With model.relative_buckets={model.relative_buckets} and model.relative_distance="
            f"{model.relative_distance}, CTranslate2 would put a distance in another bucket."
        )
    check_search(config.decode)


def build(model: StoredModel, dtype: str) -> Any:
    """Returns the specification of `model` in float32 or int8, ready to save. Its config has passed `check`."""
    weights = {name: np.asarray(weight) for name, weight in with_dtype(model, "float32").weights.items()}
    if dtype == "int8" and not getattr(model.config.model, "logit_cap", 0):  # A cap would not let all logits shift.
        model = ctranslate2_int8.smooth_output(dataclasses.replace(model, weights=weights))
        weights = model.weights
    if isinstance(model.config.model, PromptedConfig):
        spec = ctranslate2_generator_spec.convert(model.config.model, model.vocab, weights)
    else:
        spec = _convert(model.config, model.vocab, weights)
    if dtype == "int8":
        ctranslate2_int8.quantize(spec)
    spec.validate()
    spec.optimize()  # Stores a tied table once.
    return spec


def _convert(config: Config, vocab: Vocabulary, weights: dict[str, np.ndarray]) -> Any:
    """Moves the float32 `weights` into a new specification, and leaves the dict empty."""
    specs, model = library().specs, config.model
    assert isinstance(model, TransformerConfig)
    shared = {
        "num_heads": model.heads,
        "head_dim": model.head_width,
        "pre_norm": model.norm_first,
        "rms_norm": model.norm == "rms",
        "activation": specs.Activation[ACTIVATIONS[model.activation]],
        "ffn_glu": model.gated,
        "relative_attention_bias": model.positions == "relative",
        "rotary_dim": model.head_width if model.positions == "rotary" else None,
        "rotary_interleave": False,
    }
    encoder = specs.TransformerEncoderSpec(model.encoder_layers, **shared)
    # As `Transformer.decode` aligns: by one layer's guided head, or else by the mean of its heads.
    alignment = {
        "alignment_layer": alignment_layer(model),
        "alignment_heads": 1 if model.alignment_weight else model.heads,
    }
    decoder = specs.TransformerDecoderSpec(model.decoder_layers, **shared, **alignment)
    decoder.embeddings.weight = weights["embedding.matrix"]
    encoder.embeddings[0].weight = weights.pop("source_embedding.matrix", decoder.embeddings.weight)
    fill_linear(decoder.projection, weights, "embedding" if model.tied_output else "untied")
    weights.pop("embedding.matrix", None)
    if model.positions in ("sinusoidal", "fairseq"):
        longest = max(MAX_SOURCE_TOKENS, length_limit(MAX_SOURCE_TOKENS, config.decode))
        encoder.position_encodings.encodings = decoder.position_encodings.encodings = sinusoids(model, longest)
    _fill_stack(encoder, weights, "encoder", model)
    _fill_stack(decoder, weights, "decoder", model)
    if weights:
        raise refusal(f"A CTranslate2 export has no place for this model's weight {min(weights)}.")

    spec, special = specs.TransformerSpec(encoder, decoder), vocab.special
    source_tokens, tokens = map(list, vocab.tokenizer_spec().tokens_by_side.values())
    if any(len(set(side)) < len(side) for side in (source_tokens, tokens)):
        raise refusal("Two of this model's tokens have one text, by which CTranslate2 would know both.")
    spec.register_source_vocabulary(source_tokens)
    spec.register_target_vocabulary(tokens)
    spec.config.layer_norm_epsilon = model.norm_epsilon
    spec.config.bos_token = spec.config.decoder_start_token = tokens[special.bos]
    spec.config.eos_token = tokens[special.eos]
    spec.config.unk_token = tokens[special.eos if special.unknown is None else special.unknown]
    return spec


def _same_buckets(model: TransformerConfig, causal: bool) -> bool:
    """Whether CTranslate2 buckets each distance as we do. In its float32, one on a boundary may fall the other way."""
    count = model.relative_buckets if causal else model.relative_buckets // 2
    exact, longest = count // 2, min(model.relative_distance, 100 * MAX_SOURCE_TOKENS)
    ratios = np.append(np.arange(exact, longest + 1), model.relative_distance).astype(np.float32) / exact
    logs = np.log(ratios.astype(np.float64)).astype(np.float32)
    their_buckets = np.minimum((exact + logs[:-1] / logs[-1] * (count - exact)).astype(int), count - 1)
    our_buckets = relative_position_buckets(model, longest, causal=causal)[longest - exact :: -1]
    return np.array_equal(their_buckets, our_buckets)


def _fill_stack(spec: Any, weights: dict[str, np.ndarray], stack: str, model: TransformerConfig) -> None:
    bias = weights.pop(f"{stack}.relative_bias", None)
    for index, layer in enumerate(spec.layer):
        prefix = f"{stack}.layers.{index}"
        _fill_attention(layer.self_attention, weights, f"{prefix}.self", ("query", "key", "value"))
        if bias is not None:
            layer.self_attention.relative_attention_bias = bias
            layer.self_attention.relative_attention_max_distance = np.int32(model.relative_distance)
        if stack == "decoder":
            _fill_attention(layer.attention, weights, f"{prefix}.cross", ("query",), ("key", "value"))
        fill_norm(layer.ffn.layer_norm, weights, f"{prefix}.ffn_norm")
        fill_linear(layer.ffn.linear_0, weights, f"{prefix}.ffn.{'gate' if model.gated else 'up'}")
        if model.gated:
            fill_linear(layer.ffn.linear_0_noact, weights, f"{prefix}.ffn.up")
        fill_linear(layer.ffn.linear_1, weights, f"{prefix}.ffn.down")
    if model.norm_first:
        fill_norm(spec.layer_norm, weights, f"{stack}.norm")


def _fill_attention(spec: Any, weights: dict[str, np.ndarray], name: str, *fused: tuple[str, ...]) -> None:
    """Moves an attention block into `spec`. Each of `fused` lists projections that CTranslate2 makes as one."""
    fill_norm(spec.layer_norm, weights, f"{name}_norm")
    for linear, parts in zip(spec.linear, (*fused, ("out",)), strict=True):
        fill_linear(linear, weights, *(f"{name}_attention.{part}" for part in parts))
