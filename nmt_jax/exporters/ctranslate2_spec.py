"""Our Transformer as a CTranslate2 specification. Every imported family is that Transformer, so this serves all."""

import dataclasses
from typing import Any

import numpy as np

from nmt_jax.checkpoints.load import with_dtype
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.config.schema import MAX_SOURCE_TOKENS, Config, ModelConfig
from nmt_jax.errors import UserError
from nmt_jax.exporters import int8
from nmt_jax.exporters.smooth_quant import balanced
from nmt_jax.inference.backends.base import length_limit
from nmt_jax.inference.backends.ctranslate2_backend import check_search, library
from nmt_jax.models.positions import relative_position_buckets, sinusoids
from nmt_jax.vocab import Vocabulary

_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "swish": "SWISH"}
# A key or a choice that is added to the schema is refused until it is handled here.
_CHOICES: dict[str, tuple[Any, ...]] = {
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
    *("cell", "bidirectional", "skip", "cell_norm", "recurrent_dropout"),  # What they describe is refused above.
    *("source_factor_combine", "source_factor_widths", "target_factor_combine", "target_factor_widths"),
}
_REMEDY = "Export it with --format=jax or --format=model."


def check(config: Config) -> None:
    for name, value in dataclasses.asdict(config.model).items():
        if name not in _ANY_VALUE and value not in _CHOICES.get(name, ()):
            raise UserError(f"This model has model.{name}={value}, which a CTranslate2 export cannot hold. {_REMEDY}")
    if config.model.positions == "relative" and not all(
        _same_classes(config.model, causal) for causal in (False, True)
    ):
        raise UserError(
            f"With model.relative_buckets={config.model.relative_buckets} and model.relative_distance="
            f"{config.model.relative_distance}, CTranslate2 would put a distance in another class. {_REMEDY}"
        )
    check_search(config.decode)


def build(model: StoredModel, dtype: str) -> Any:
    """Returns the specification of `model` in float32 or int8, ready to save. Its config has passed `check`."""
    weights = {name: np.asarray(weight) for name, weight in with_dtype(model, "float32").weights.items()}
    if dtype == "int8":
        model = balanced(dataclasses.replace(model, weights=weights))
        weights = model.weights
    spec = _convert(model.config, model.vocab, weights)
    if dtype == "int8":
        int8.quantize(spec)
    spec.validate()
    spec.optimize()  # Stores a tied table once.
    return spec


def _convert(config: Config, vocab: Vocabulary, weights: dict[str, np.ndarray]) -> Any:
    """Moves the float32 `weights` into a new specification, and leaves the dict empty."""
    specs, model = library().specs, config.model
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
    decoder = specs.TransformerDecoderSpec(model.decoder_layers, **shared)
    decoder.embeddings.weight = weights["embedding.matrix"]
    encoder.embeddings[0].weight = weights.pop("source_embedding.matrix", decoder.embeddings.weight)
    _linear(decoder.projection, weights, "embedding" if model.tied_output else "untied")
    weights.pop("embedding.matrix", None)
    if model.positions in ("sinusoidal", "fairseq"):
        longest = max(MAX_SOURCE_TOKENS, length_limit(MAX_SOURCE_TOKENS, config.decode))
        encoder.position_encodings.encodings = decoder.position_encodings.encodings = sinusoids(model, longest)
    _stack(encoder, weights, "encoder", model)
    _stack(decoder, weights, "decoder", model)
    if weights:
        raise UserError(f"A CTranslate2 export has no place for this model's weight {min(weights)}. {_REMEDY}")

    spec, special = specs.TransformerSpec(encoder, decoder), vocab.special
    source_tokens, tokens = map(list, vocab.tokenizer_spec().tokens_by_side.values())
    if any(len(set(side)) < len(side) for side in (source_tokens, tokens)):
        raise UserError(f"Two of this model's tokens have one text, by which CTranslate2 would know both. {_REMEDY}")
    spec.register_source_vocabulary(source_tokens)
    spec.register_target_vocabulary(tokens)
    spec.config.layer_norm_epsilon = model.norm_epsilon
    spec.config.bos_token = spec.config.decoder_start_token = tokens[special.bos]
    spec.config.eos_token = tokens[special.eos]
    spec.config.unk_token = tokens[special.eos if special.unknown is None else special.unknown]
    return spec


def _same_classes(model: ModelConfig, causal: bool) -> bool:
    """CTranslate2 works in float32, so a distance on the very border of two classes may fall on the other side."""
    count = model.relative_buckets if causal else model.relative_buckets // 2
    single, longest = count // 2, min(model.relative_distance, 100 * MAX_SOURCE_TOKENS)
    ratios = np.append(np.arange(single, longest + 1), model.relative_distance).astype(np.float32) / single
    logs = np.log(ratios.astype(np.float64)).astype(np.float32)
    theirs = np.minimum((single + logs[:-1] / logs[-1] * (count - single)).astype(int), count - 1)
    return np.array_equal(theirs, relative_position_buckets(model, longest, causal=causal)[longest - single :: -1])


def _stack(spec: Any, weights: dict[str, np.ndarray], stack: str, model: ModelConfig) -> None:
    bias = weights.pop(f"{stack}.relative_bias", None)
    for index, layer in enumerate(spec.layer):
        at = f"{stack}.layers.{index}"
        _attention(layer.self_attention, weights, f"{at}.self", ("query", "key", "value"))
        if bias is not None:
            layer.self_attention.relative_attention_bias = bias
            layer.self_attention.relative_attention_max_distance = np.int32(model.relative_distance)
        if stack == "decoder":
            _attention(layer.attention, weights, f"{at}.cross", ("query",), ("key", "value"))
        _norm(layer.ffn.layer_norm, weights, f"{at}.ffn_norm")
        _linear(layer.ffn.linear_0, weights, f"{at}.ffn.{'gate' if model.gated else 'up'}")
        if model.gated:
            _linear(layer.ffn.linear_0_noact, weights, f"{at}.ffn.up")
        _linear(layer.ffn.linear_1, weights, f"{at}.ffn.down")
    if model.norm_first:
        _norm(spec.layer_norm, weights, f"{stack}.norm")


def _attention(spec: Any, weights: dict[str, np.ndarray], name: str, *inputs: tuple[str, ...]) -> None:
    """Each of `inputs` has the projections that CTranslate2 makes in one product."""
    _norm(spec.layer_norm, weights, f"{name}_norm")
    for linear, parts in zip(spec.linear, (*inputs, ("out",)), strict=True):
        _linear(linear, weights, *(f"{name}_attention.{part}" for part in parts))


def _linear(spec: Any, weights: dict[str, np.ndarray], *names: str) -> None:
    matrices = [weights.pop(f"{name}.matrix") for name in names]
    spec.weight = np.concatenate(matrices) if len(names) > 1 else matrices[0]
    if f"{names[0]}.bias" in weights:
        spec.bias = np.concatenate([weights.pop(f"{name}.bias") for name in names])


def _norm(spec: Any, weights: dict[str, np.ndarray], name: str) -> None:
    spec.gamma = weights.pop(f"{name}.scale")
    if f"{name}.bias" in weights:
        spec.beta = weights.pop(f"{name}.bias")
