"""An imported encoder-decoder as `transformers` holds it: a T5, a Marian, or an M2M-100, which NLLB-200 is too."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nmt_jax.checkpoints.pretrained import bart, t5
from nmt_jax.config.model import TransformerConfig
from nmt_jax.config.schema import MAX_SOURCE_TOKENS, Config
from nmt_jax.exporters.hf import tokenizers
from nmt_jax.exporters.hf.published import Published
from nmt_jax.vocab.imported import ImportedVocabulary

_TABLES = ("shared", "encoder.embed_tokens", "decoder.embed_tokens")


def convert(config: Config, vocab: ImportedVocabulary, weights: Mapping[str, Any]) -> Published:
    model = config.model
    assert isinstance(model, TransformerConfig)
    if model.positions == "relative":
        settings, renamed = _t5(model, weights)
        files = tokenizers.t5(vocab)
    elif model.positions == "sinusoidal":
        settings, renamed = _bart(model, weights, "marian", "MarianMTModel")
        files = tokenizers.marian(vocab)
    else:
        if vocab.language_tokens.template == "{}":
            files = tokenizers.nllb(vocab)
        else:
            vocab, order = tokenizers.with_pieces_first(vocab)
            weights = {
                **weights,
                **{
                    name: np.asarray(weights[name])[order]
                    for name in ("embedding.matrix", "untied.matrix")
                    if name in weights
                },
            }
            files = tokenizers.m2m100(vocab)
        settings, renamed = _bart(model, weights, "m2m_100", "M2M100ForConditionalGeneration")

    pad = tokenizers.pad_id(vocab)
    generation: dict[str, Any] = {"bad_words_ids": [[token] for token in vocab.suppressed]}
    if forced := vocab.special.forced_prefix:
        generation["forced_bos_token_id"] = forced[0]
    usage = ""
    if vocab.direction:
        scheme = vocab.language_tokens
        tokens = [] if model.positions == "fairseq" else scheme.tokens(vocab.direction)  # Its tokenizer adds them.
        if prefix := " ".join(filter(None, [*tokens, scheme.prefix(vocab.direction).strip()])):
            usage = f"Put this and a space before each source:\n\n    {prefix}"
    return Published(
        {**settings, "vocab_size": vocab.size, "is_encoder_decoder": True, "tie_word_embeddings": model.tied_output},
        renamed,
        files,
        special_ids={"decoder_start_token_id": vocab.bos, "eos_token_id": vocab.eos, "pad_token_id": pad},
        generation=generation,
        usage=usage,
        manifest={
            "instruction": bool(vocab.language_tokens.instruction),
            "language_marks": vocab.language_tokens.marks,
        },
    )


def _embeddings(root: str, table: Any, weights: Mapping[str, Any]) -> dict[str, Any]:
    """`transformers` may not share the tables of an untied model, so such a one has each."""
    if "untied.matrix" not in weights:
        return {f"{root}shared.weight": table}
    return {f"{root}{name}.weight": table for name in _TABLES} | {"lm_head.weight": weights["untied.matrix"]}


def _times(weight: Any, factor: float) -> Any:
    return (weight * factor).astype(weight.dtype)


def _t5(model: TransformerConfig, weights: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A tied T5 scales its last norm's output by just the factor that its embeddings lack, so that norm is ours."""
    renamed = _embeddings("", _times(weights["embedding.matrix"], model.width**0.5), weights)
    for ours, theirs in t5.weight_names(model.encoder_layers, model.decoder_layers, model.gated).items():
        renamed[theirs] = (
            _times(weights[ours], model.head_width**-0.5) if theirs.endswith(".q.weight") else weights[ours]
        )
    activation = {"swish": "silu", "gelu_tanh": "gelu" if model.gated else "gelu_new"}.get(
        model.activation, model.activation
    )
    settings = {
        "model_type": "t5",
        "architectures": ["T5ForConditionalGeneration"],
        "num_layers": model.encoder_layers,
        "num_decoder_layers": model.decoder_layers,
        "d_model": model.width,
        "d_ff": model.ffn_width,
        "num_heads": model.heads,
        "d_kv": model.head_width,
        "layer_norm_epsilon": model.norm_epsilon,
        "relative_attention_num_buckets": model.relative_buckets,
        "relative_attention_max_distance": model.relative_distance,
        "feed_forward_proj": f"gated-{activation}" if model.gated else activation,
    }
    return settings, renamed


def _bart(
    model: TransformerConfig, weights: Mapping[str, Any], model_type: str, architecture: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    renamed = _embeddings("model.", weights["embedding.matrix"], weights)
    names = bart.weight_names(model.encoder_layers, model.decoder_layers, model.norm_first)
    renamed |= {theirs: weights[ours] for ours, theirs in names.items()}
    if model.output_bias:
        renamed["final_logits_bias"] = np.asarray(weights["embedding.bias" if model.tied_output else "untied.bias"])[
            None
        ]
    settings = {
        "model_type": model_type,
        "architectures": [architecture],
        "d_model": model.width,
        "encoder_layers": model.encoder_layers,
        "decoder_layers": model.decoder_layers,
        **{f"{stack}_ffn_dim": model.ffn_width for stack in ("encoder", "decoder")},
        **{f"{stack}_attention_heads": model.heads for stack in ("encoder", "decoder")},
        "activation_function": {"gelu_tanh": "gelu_new"}.get(model.activation, model.activation),
        "scale_embedding": True,
        "max_position_embeddings": MAX_SOURCE_TOKENS,
        "forced_eos_token_id": None,
    }
    return settings, renamed
