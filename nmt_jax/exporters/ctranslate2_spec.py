"""Maps the built-in Transformer onto a CTranslate2 specification. Every imported family is that Transformer."""

import dataclasses
from typing import Any

import numpy as np

from nmt_jax.checkpoints.load import with_dtype
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.config.model import TransformerConfig
from nmt_jax.config.schema import MAX_SOURCE_TOKENS, Config
from nmt_jax.errors import UserError, argument
from nmt_jax.exporters import ctranslate2_int8
from nmt_jax.inference.backends.base import length_limit
from nmt_jax.inference.backends.ctranslate2_backend import check_search, library
from nmt_jax.models.positions import relative_position_buckets, sinusoids
from nmt_jax.models.transformer import alignment_layer
from nmt_jax.vocab import Vocabulary

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "swish": "SWISH"}
# A key or a choice that is added to the schema is refused until it is handled here.
_SUPPORTED_VALUES: dict[str, tuple[Any, ...]] = {
    "name": ("transformer",),
    "norm": ("rms", "layer"),
    "positions": ("rotary", "sinusoidal", "fairseq", "relative"),
    "prepend_input": (False,),
    "writes": ("text",),
    "activation": tuple(_ACTIVATIONS),
    "sources": (1,),
    "source_factors": ((),),
    "target_factors": ((),),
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
    model = config.model
    for name, value in dataclasses.asdict(model).items():
        if name not in _ANY_VALUE and value not in _SUPPORTED_VALUES.get(name, ()):
            raise _refusal(f"This model has model.{name}={value}, which a CTranslate2 export cannot hold.")
    assert isinstance(model, TransformerConfig)
    if model.positions == "relative" and not (_same_buckets(model, causal=False) and _same_buckets(model, causal=True)):
        raise _refusal(
            f"With model.relative_buckets={model.relative_buckets} and model.relative_distance="
            f"{model.relative_distance}, CTranslate2 would put a distance in another bucket."
        )
    check_search(config.decode)


def build(model: StoredModel, dtype: str) -> Any:
    """Returns the specification of `model` in float32 or int8, ready to save. Its config has passed `check`."""
    weights = {name: np.asarray(weight) for name, weight in with_dtype(model, "float32").weights.items()}
    if dtype == "int8":
        model = ctranslate2_int8.smooth_output(dataclasses.replace(model, weights=weights))
        weights = model.weights
    spec = _convert(model.config, model.vocab, weights)
    if dtype == "int8":
        ctranslate2_int8.quantize(spec)
    spec.validate()
    spec.optimize()  # Stores a tied table once.
    return spec


def _refusal(cause: str) -> UserError:
    return UserError(f"{cause} Export it with {argument('format', 'jax')} or {argument('format', 'model')}.")


def _convert(config: Config, vocab: Vocabulary, weights: dict[str, np.ndarray]) -> Any:
    """Moves the float32 `weights` into a new specification, and leaves the dict empty."""
    specs, model = library().specs, config.model
    assert isinstance(model, TransformerConfig)
    shared = {
        "num_heads": model.heads,
        "head_dim": model.head_width,
        "pre_norm": model.norm_first,
        "rms_norm": model.norm == "rms",
        "activation": specs.Activation[_ACTIVATIONS[model.activation]],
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
    _fill_linear(decoder.projection, weights, "embedding" if model.tied_output else "untied")
    weights.pop("embedding.matrix", None)
    if model.positions in ("sinusoidal", "fairseq"):
        longest = max(MAX_SOURCE_TOKENS, length_limit(MAX_SOURCE_TOKENS, config.decode))
        encoder.position_encodings.encodings = decoder.position_encodings.encodings = sinusoids(model, longest)
    _fill_stack(encoder, weights, "encoder", model)
    _fill_stack(decoder, weights, "decoder", model)
    if weights:
        raise _refusal(f"A CTranslate2 export has no place for this model's weight {min(weights)}.")

    spec, special = specs.TransformerSpec(encoder, decoder), vocab.special
    source_tokens, tokens = map(list, vocab.tokenizer_spec().tokens_by_side.values())
    if any(len(set(side)) < len(side) for side in (source_tokens, tokens)):
        raise _refusal("Two of this model's tokens have one text, by which CTranslate2 would know both.")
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
        _fill_norm(layer.ffn.layer_norm, weights, f"{prefix}.ffn_norm")
        _fill_linear(layer.ffn.linear_0, weights, f"{prefix}.ffn.{'gate' if model.gated else 'up'}")
        if model.gated:
            _fill_linear(layer.ffn.linear_0_noact, weights, f"{prefix}.ffn.up")
        _fill_linear(layer.ffn.linear_1, weights, f"{prefix}.ffn.down")
    if model.norm_first:
        _fill_norm(spec.layer_norm, weights, f"{stack}.norm")


def _fill_attention(spec: Any, weights: dict[str, np.ndarray], name: str, *fused: tuple[str, ...]) -> None:
    """Moves an attention block into `spec`. Each of `fused` lists projections that CTranslate2 makes as one."""
    _fill_norm(spec.layer_norm, weights, f"{name}_norm")
    for linear, parts in zip(spec.linear, (*fused, ("out",)), strict=True):
        _fill_linear(linear, weights, *(f"{name}_attention.{part}" for part in parts))


def _fill_linear(spec: Any, weights: dict[str, np.ndarray], *names: str) -> None:
    matrices = [weights.pop(f"{name}.matrix") for name in names]
    spec.weight = np.concatenate(matrices) if len(names) > 1 else matrices[0]
    if f"{names[0]}.bias" in weights:
        spec.bias = np.concatenate([weights.pop(f"{name}.bias") for name in names])


def _fill_norm(spec: Any, weights: dict[str, np.ndarray], name: str) -> None:
    spec.gamma = weights.pop(f"{name}.scale")
    if f"{name}.bias" in weights:
        spec.beta = weights.pop(f"{name}.bias")
