"""The decoder-only families: Llama, Mistral, Qwen 2 and 3, Gemma 2 and 3, and dense Hunyuan.

They differ only in the options of one network. `FAMILIES` says which each has, and the rest is read from config.json.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from nmt_jax.checkpoints.pretrained import language_model_tokenizers
from nmt_jax.checkpoints.pretrained.json_objects import JsonObject
from nmt_jax.checkpoints.pretrained.mapping import Checkpoint, Converted, activation
from nmt_jax.checkpoints.pretrained.repository import Repository
from nmt_jax.config.schema import MAX_SOURCE_TOKENS
from nmt_jax.errors import UserError

FULL, SLIDING = "full_attention", "sliding_attention"  # The values of `layer_types`.
_PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "out": "o_proj"}
_OF_OTHER_MODALITIES = ("*vision_tower.*", "*multi_modal_projector.*")
_SEARCH = {"decode.length_ratio": 3.0, "data.max_length": 512}  # Both count the whole prompt.


class Family(NamedTuple):
    """What a `model_type` fixes."""

    architecture: str  # Its class in `transformers`.
    defaults: Mapping[str, Any] = {}  # For the keys that its config.json may leave out.
    qk_norm: str = "none"
    attention_biases: str = "none"
    is_gemma: bool = False  # It scales embeddings, normalises each block's output, and stores a norm's scale less 1.


_GEMMA = {"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8}
_GEMMA |= {"num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096}
_GEMMA2 = {"vocab_size": 256_000, "sliding_window_pattern": 2, "max_position_embeddings": 8192}
_GEMMA2 |= {"attn_logit_softcapping": 50, "final_logit_softcapping": 30}
_GEMMA3 = {"vocab_size": 262_208, "sliding_window_pattern": 6, "max_position_embeddings": 131_072}
_GEMMA3 |= {"rope_theta": 1_000_000, "rope_local_base_freq": 10_000}
_QWEN = {"num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28}
FAMILIES = {
    "llama": Family("LlamaForCausalLM"),
    "mistral": Family("MistralForCausalLM", {"num_key_value_heads": 8, "sliding_window": 4096}),
    "qwen2": Family("Qwen2ForCausalLM", _QWEN, attention_biases="qkv"),
    "qwen3": Family("Qwen3ForCausalLM", _QWEN | {"head_dim": 128}, "before_rope"),
    "gemma2": Family("Gemma2ForCausalLM", _GEMMA | _GEMMA2, is_gemma=True),
    "gemma3_text": Family("Gemma3ForCausalLM", _GEMMA | _GEMMA3, "before_rope", is_gemma=True),
    "hunyuan_v1_dense": Family("HunYuanDenseV1ForCausalLM", {"rms_norm_eps": 1e-5}, "after_rope"),
}
_TEXT_MODELS = {"gemma3": "gemma3_text"}  # Of the multimodal types, whose other weights are left out.
MODEL_TYPES = (*FAMILIES, *_TEXT_MODELS)


def read(repository: Repository) -> Converted:
    """Converts a decoder-only model."""
    settings, checkpoint = read_settings(repository), Checkpoint(repository)
    model = {name.removeprefix("model."): value for name, value in settings.items()}
    roots = ("language_model.model.", "model.language_model.", "model.", "")
    root = next((root for root in roots if f"{root}embed_tokens.weight" in checkpoint), "model.")
    head = "language_model.lm_head.weight" if root == roots[0] else "lm_head.weight"
    weights: dict[str, Any] = {"embedding.matrix": checkpoint.take(f"{root}embed_tokens.weight")}
    if not model["tied_output"] or head in checkpoint:
        output = checkpoint.take(head)
        settings["model.tied_output"] = model["tied_output"] and output.equals(weights["embedding.matrix"])
        if not settings["model.tied_output"]:
            weights["untied.matrix"] = output
    for ours, theirs in weight_names(model).items():
        weights[ours] = checkpoint.take(root + theirs)
        if model["branch_norms"] and ours.endswith(".scale"):
            weights[ours] += 1
    checkpoint.check_all_taken("*.rotary_emb.inv_freq", *_OF_OTHER_MODALITIES)
    vocab = language_model_tokenizers.read(repository, weights["embedding.matrix"].shape[0])
    return Converted(settings, vocab, weights)


def read_settings(repository: Repository) -> dict[str, Any]:
    """Returns the config layer of a decoder-only model. It needs no file but config.json."""
    config, model_type = repository.config, repository.config["model_type"]
    if model_type in _TEXT_MODELS:
        config, model_type = config.child("text_config"), _TEXT_MODELS[model_type]
    family = FAMILIES[model_type]
    config = JsonObject(config.place, {**family.defaults, **config})
    for key in ("quantization_config", "use_bidirectional_attention", "use_cla", "use_mla", "rope_interleaved"):
        if config.get(key) or repository.config.get(key):
            raise _refusal(repository, key)
    has_attention_bias = config.typed("attention_bias", bool, False) and model_type not in ("mistral", "qwen2")
    has_ffn_bias = model_type == "llama" and config.typed("mlp_bias", bool, False)
    if has_ffn_bias and not has_attention_bias:
        raise _refusal(repository, "mlp_bias without attention_bias")

    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    head_size, function = (
        config.size("head_dim", width // heads or 1),
        "hidden_activation" if family.is_gemma else "hidden_act",
    )
    model = {
        "name": "prompted",
        "encoder_layers": 0,
        "decoder_layers": config.depth("num_hidden_layers"),
        "width": width,
        "ffn_width": config.size("intermediate_size"),
        "heads": heads,
        "kv_heads": config.size("num_key_value_heads", heads),
        "head_size": head_size,
        "dropout": 0.0,
        "norm_epsilon": config.typed("rms_norm_eps", float, 1e-6),
        "activation": activation(config.typed(function, str, "gelu_pytorch_tanh" if family.is_gemma else "silu")),
        "tied_output": config.typed("tie_word_embeddings", bool, family.is_gemma),
        "biases": has_ffn_bias,
        "attention_biases": "all" if has_attention_bias else family.attention_biases,
        "qk_norm": family.qk_norm,
        "branch_norms": family.is_gemma,
        "scaled_embeddings": family.is_gemma,
        "context_length": config.size("max_position_embeddings", 2048),
        **_window_settings(repository, config, model_type),
        **_rope_settings(repository, config, head_size),
    }
    if family.is_gemma:
        model["query_gain"] = (
            model.get("query_gain", 1.0) * (head_size / config.typed("query_pre_attn_scalar", float)) ** 0.5
        )
        model["logit_cap"] = config.typed("final_logit_softcapping", float, 0.0)
        # Gemma 3's attention ignores this key.
        model["attention_cap"] = config.typed("attn_logit_softcapping", float, 0.0) if model_type == "gemma2" else 0.0
    return {
        "vocab.size": config.size("vocab_size"),
        **_SEARCH,
        **{f"model.{name}": value for name, value in model.items()},
    }


def weight_names(model: Mapping[str, Any]) -> dict[str, str]:
    """Returns the name in `transformers` of each weight but the embeddings. `model` has the keys of our config."""
    norms = {"self_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm"}
    if model["branch_norms"]:
        norms |= {"self_output_norm": "post_attention_layernorm", "ffn_norm": "pre_feedforward_layernorm"}
        norms |= {"ffn_output_norm": "post_feedforward_layernorm"}
    if model["qk_norm"] != "none":
        theirs = ("query_layernorm", "key_layernorm") if model["qk_norm"] == "after_rope" else ("q_norm", "k_norm")
        norms |= {
            "self_attention.query_norm": f"self_attn.{theirs[0]}",
            "self_attention.key_norm": f"self_attn.{theirs[1]}",
        }
    linears = {f"self_attention.{ours}": f"self_attn.{theirs}" for ours, theirs in _PROJECTIONS.items()}
    linears |= {f"ffn.{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")}
    biased = list(linears)[
        : len(linears) if model["biases"] else {"none": 0, "qkv": 3, "all": 4}[model["attention_biases"]]
    ]
    layer = {f"{ours}.scale": f"{theirs}.weight" for ours, theirs in norms.items()}
    layer |= {f"{ours}.matrix": f"{theirs}.weight" for ours, theirs in linears.items()}
    layer |= {f"{ours}.bias": f"{linears[ours]}.bias" for ours in biased}
    names = {"decoder.norm.scale": "norm.weight"}
    for index in range(model["decoder_layers"]):
        names |= {f"decoder.layers.{index}.{ours}": f"layers.{index}.{theirs}" for ours, theirs in layer.items()}
    return names


def _window_settings(repository: Repository, config: JsonObject, model_type: str) -> dict[str, Any]:
    layers, window = range(config.depth("num_hidden_layers")), config.typed("sliding_window", int, 0)
    if model_type.startswith("qwen"):
        window *= config.typed("use_sliding_window", bool, False)
        sliding = [layer for layer in layers if layer >= config.typed("max_window_layers", int)]
    elif FAMILIES[model_type].is_gemma:
        sliding = [layer for layer in layers if (layer + 1) % config.size("sliding_window_pattern")]
    else:
        sliding = list(layers) if model_type == "mistral" else []
    if (types := config.typed("layer_types", list[str], [])) and model_type not in ("llama", "hunyuan_v1_dense"):
        if unknown := set(types) - {FULL, SLIDING}:
            raise _refusal(repository, f"layers of the type {min(unknown)}")
        sliding = [layer for layer, kind in enumerate(types) if kind == SLIDING]
    return {"window": window, "window_layers": tuple(sliding)} if window and sliding else {}


def _rope_settings(repository: Repository, config: JsonObject, head_size: int) -> dict[str, Any]:
    """Reads RoPE as `transformers` 4 or 5 saved it."""
    parameters, settings = config.child("rope_parameters"), dict[str, Any]()
    if "rope_local_base_freq" in config:
        local, parameters = parameters.child(SLIDING), parameters.child(FULL)
        if local.get("rope_type", "default") != "default":
            raise _refusal(repository, f"RoPE scaling in its {SLIDING}")
        settings["window_rope_base"] = local.typed("rope_theta", float, config.typed("rope_local_base_freq", float))
    rope = JsonObject(config.place, {**parameters, **config.child("rope_scaling")})
    if {rope.get("partial_rotary_factor"), config.get("partial_rotary_factor")} - {None, 1}:
        raise _refusal(repository, "partial_rotary_factor")
    settings["rope_base"] = rope.typed("rope_theta", float, config.typed("rope_theta", float, 10_000))
    kind, context = (
        rope.typed("rope_type", str, rope.typed("type", str, "default")),
        config.size("max_position_embeddings", 2048),
    )
    if kind == "dynamic" and rope.get("alpha"):  # Hunyuan's, which is a fixed change of the base.
        settings["rope_base"] *= rope.typed("alpha", float) ** (head_size / (head_size - 2))
    elif kind in ("linear", "llama3", "yarn"):
        settings |= {"rope_scaling": kind, "rope_factor": rope.typed("factor", float)}
    elif kind != "default" and not (kind == "dynamic" and context >= 4 * MAX_SOURCE_TOKENS):  # It acts only past that.
        raise _refusal(repository, f"RoPE scaling of the type {kind}")
    if kind == "llama3":
        settings["rope_turns"] = rope.typed("low_freq_factor", float), rope.typed("high_freq_factor", float)
    elif kind == "yarn":
        if rope.get("mscale") or rope.get("truncate") is False:
            raise _refusal(repository, "YaRN with mscale, or with no truncate")
        settings["rope_turns"] = rope.typed("beta_slow", float, 1), rope.typed("beta_fast", float, 32)
        settings["query_gain"] = (
            rope.typed("attention_factor", float, 1 + 0.1 * math.log(max(1, settings["rope_factor"]))) ** 2
        )
    if "rope_turns" in settings:
        settings["rope_length"] = rope.size("original_max_position_embeddings", context)
    return settings


def _refusal(repository: Repository, feature: str) -> UserError:
    return UserError(f"{repository.name} has {feature}, which nmt-jax cannot express. Give a model without it.")
