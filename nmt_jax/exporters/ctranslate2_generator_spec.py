"""Maps a decoder-only Transformer onto the specification that CTranslate2's `Generator` runs."""

from typing import Any

import numpy as np

from nmt_jax.config.model import PromptedConfig
from nmt_jax.exporters.ctranslate2_layers import ACTIVATIONS, fill_linear, fill_norm, refusal
from nmt_jax.inference.backends.ctranslate2_backend import library
from nmt_jax.vocab import Vocabulary

_ROPE_SCALING = {"none": "Linear", "linear": "Linear", "llama3": "Llama3"}
_NORMS_AROUND_BLOCKS = {
    "input_layer_norm": "self_norm",
    "post_attention_layer_norm": "self_output_norm",
    "pre_feedforward_layer_norm": "ffn_norm",
    "post_feedforward_layer_norm": "ffn_output_norm",
}
SUPPORTED_VALUES: dict[str, tuple[Any, ...]] = {
    "name": ("prompted",),
    "norm": ("rms",),
    "norm_first": (True,),
    "gated": (True,),
    "qk_norm": ("none", "before_rope"),
    "rope_scaling": tuple(_ROPE_SCALING),
}
ANY_VALUE = {
    *("attention_biases", "kv_heads", "branch_norms", "scaled_embeddings", "query_gain", "attention_cap", "logit_cap"),
    *("window", "window_layers", "window_rope_base", "rope_base", "rope_factor", "rope_length", "rope_turns"),
    "context_length",
}


def convert(model: PromptedConfig, vocab: Vocabulary, weights: dict[str, np.ndarray]) -> Any:
    """Moves the float32 `weights` into a new specification, and leaves the dict empty."""
    specs = library().specs
    decoder = specs.TransformerDecoderSpec(
        model.decoder_layers,
        model.heads,
        activation=specs.Activation[ACTIVATIONS[model.activation]],
        with_encoder_attention=False,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=model.head_width,
        rotary_interleave=False,
        rotary_scaling_type=specs.RotaryScalingType[_ROPE_SCALING[model.rope_scaling]],
        rotary_scaling_factor=model.rope_factor if model.rope_scaling != "none" else 1,
        original_max_position_embeddings=model.rope_length,
        pre_post_layer_norm=model.branch_norms,
        num_heads_kv=None if model.num_kv_heads == model.heads else model.num_kv_heads,
        head_dim=model.head_width,
        qk_norm=model.qk_norm != "none",
    )
    decoder.scale_embeddings = model.scaled_embeddings
    decoder.embeddings.weight = weights["embedding.matrix"]
    fill_linear(decoder.projection, weights, "embedding" if model.tied_output else "untied")
    weights.pop("embedding.matrix", None)
    fill_norm(decoder.layer_norm, weights, "decoder.norm")
    if model.logit_cap:
        decoder.final_logit_softcapping = np.float32(model.logit_cap)
    for index, layer in enumerate(decoder.layer):
        _fill_layer(layer, weights, f"decoder.layers.{index}", model)
        _set_attention_options(layer.self_attention, model, has_window=index in model.window_layers)
    if weights:
        raise refusal(f"A CTranslate2 export has no place for this model's weight {min(weights)}.")

    spec, tokens = specs.TransformerDecoderModelSpec(decoder), list(vocab.tokenizer_spec().tokens)
    spec.register_vocabulary(tokens)
    spec.config.layer_norm_epsilon = model.norm_epsilon
    spec.config.bos_token = spec.config.eos_token = spec.config.unk_token = tokens[vocab.special.eos]
    return spec


def _fill_layer(layer: Any, weights: dict[str, np.ndarray], name: str, model: PromptedConfig) -> None:
    attention, ffn = layer.self_attention, layer.ffn
    if model.branch_norms:
        norms = [(getattr(layer, theirs), ours) for theirs, ours in _NORMS_AROUND_BLOCKS.items()]
    else:
        norms = [(attention.layer_norm, "self_norm"), (ffn.layer_norm, "ffn_norm")]
    if model.qk_norm != "none":
        norms += [(attention.q_norm, "self_attention.query_norm"), (attention.k_norm, "self_attention.key_norm")]
    for norm, ours in norms:
        fill_norm(norm, weights, f"{name}.{ours}")
    fill_linear(attention.linear[0], weights, *(f"{name}.self_attention.{part}" for part in ("query", "key", "value")))
    fill_linear(attention.linear[1], weights, f"{name}.self_attention.out")
    for linear, part in ((ffn.linear_0, "gate"), (ffn.linear_0_noact, "up"), (ffn.linear_1, "down")):
        fill_linear(linear, weights, f"{name}.ffn.{part}")


def _set_attention_options(attention: Any, model: PromptedConfig, *, has_window: bool) -> None:
    attention.queries_scale = np.float32(model.query_gain * model.head_width**-0.5)
    if model.attention_cap:
        attention.attn_logit_softcapping = np.float32(model.attention_cap)
    if has_window:
        attention.sliding_window, attention.absolute_window = np.int32(model.window), True
    has_own_rope = has_window and model.window_rope_base
    attention.rotary_base = np.float32(model.window_rope_base if has_own_rope else model.rope_base)
    if has_own_rope:
        attention.rotary_scaling_factor = np.float32(1)
    if model.rope_scaling == "llama3":
        attention.rotary_low_freq_factor, attention.rotary_high_freq_factor = map(np.float32, model.rope_turns)
