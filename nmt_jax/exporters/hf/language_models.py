"""A decoder-only model as `transformers` holds it."""

import dataclasses
import math
import textwrap
from collections.abc import Mapping
from typing import Any

from nmt_jax.checkpoints.pretrained.language_models import FAMILIES, FULL, SLIDING, weight_names
from nmt_jax.config.model import PromptedConfig
from nmt_jax.config.schema import Config
from nmt_jax.exporters.hf.published import Published
from nmt_jax.vocab.prompted import PromptedVocabulary

_ACTIVATIONS = {"swish": "silu", "gelu_tanh": "gelu_pytorch_tanh"}


def convert(config: Config, vocab: PromptedVocabulary, weights: Mapping[str, Any]) -> Published:
    model = config.model
    assert isinstance(model, PromptedConfig)
    renamed = {"model.embed_tokens.weight": weights["embedding.matrix"]}
    if not model.tied_output:
        renamed["lm_head.weight"] = weights["untied.matrix"]
    for ours, theirs in weight_names(dataclasses.asdict(model)).items():
        is_stored_less_one = model.branch_norms and ours.endswith(".scale")
        renamed[f"model.{theirs}"] = weights[ours] + -1.0 if is_stored_less_one else weights[ours]
    tokenizer_files = {
        "tokenizer.json": vocab.tokenizer_json.encode(),
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", **vocab.special_tokens},
        **({"chat_template.jinja": vocab.chat_template.encode()} if vocab.chat_template else {}),
    }
    ids = {
        f"{name}_id": vocab.tokenizer.id_of(vocab.special_tokens.get(name, "")) for name in ("bos_token", "pad_token")
    }
    usage = f"Its whole prompt, with the source in place of {{text}}:\n\n{textwrap.indent(vocab.prompt, '    ')}"
    return Published(
        _config(model, vocab.size),
        renamed,
        tokenizer_files,
        special_ids={**ids, "eos_token_id": list(vocab.eos_ids)},
        usage=usage,
        manifest={"style": vocab.style},
    )


def _model_type(model: PromptedConfig) -> str:
    if model.branch_norms:
        return "gemma2" if model.qk_norm == "none" else "gemma3_text"
    if model.qk_norm != "none":
        return "qwen3" if model.qk_norm == "before_rope" else "hunyuan_v1_dense"
    if model.attention_biases == "qkv":
        return "qwen2"
    return "mistral" if model.window_layers else "llama"


def _config(model: PromptedConfig, vocab_size: int) -> dict[str, Any]:
    """Returns config.json in the keys of `transformers` 4, which version 5 reads too."""
    model_type, yarn_gain = _model_type(model), 1.0
    family = FAMILIES[model_type]
    config: dict[str, Any] = {
        "model_type": model_type,
        "architectures": [family.architecture],
        "vocab_size": vocab_size,
        "hidden_size": model.width,
        "intermediate_size": model.ffn_width,
        "num_hidden_layers": model.decoder_layers,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.num_kv_heads,
        "head_dim": model.head_width,
        "hidden_activation" if family.is_gemma else "hidden_act": _ACTIVATIONS.get(model.activation, model.activation),
        "rms_norm_eps": model.norm_epsilon,
        "tie_word_embeddings": model.tied_output,
        "attention_bias": model.attention_biases == "all",
        "max_position_embeddings": model.context_length,
        "rope_theta": model.rope_base,
    }
    if model.biases:
        config["mlp_bias"] = True
    if model.rope_scaling != "none":
        config["rope_scaling"] = scaling = {"rope_type": model.rope_scaling, "factor": model.rope_factor}
        if model.rope_scaling != "linear":
            names = (
                ("beta_slow", "beta_fast") if model.rope_scaling == "yarn" else ("low_freq_factor", "high_freq_factor")
            )
            scaling |= dict(
                zip(names, model.rope_turns, strict=True), original_max_position_embeddings=model.rope_length
            )
        if model.rope_scaling == "yarn":
            yarn_gain, scaling["attention_factor"] = model.query_gain, math.sqrt(model.query_gain)
    if model.window_layers:
        config["sliding_window"] = model.window
    if model_type.startswith("qwen"):
        config["use_sliding_window"] = bool(model.window_layers)
    if family.is_gemma or model_type.startswith("qwen"):
        config["layer_types"] = [
            SLIDING if layer in model.window_layers else FULL for layer in range(model.decoder_layers)
        ]
    if family.is_gemma:
        config["query_pre_attn_scalar"] = round(model.head_width * (yarn_gain / model.query_gain) ** 2)
        config["attn_logit_softcapping"] = model.attention_cap or None
        config["final_logit_softcapping"] = model.logit_cap or None
    if model.window_rope_base:
        config["rope_local_base_freq"] = model.window_rope_base
    return config
