"""The names of settings and weights that Marian, M2M-100 and NLLB-200 have in common with BART."""

from typing import Any

import numpy as np

from nmt_jax.checkpoints.pretrained.mapping import HEAD, Checkpoint, activation
from nmt_jax.checkpoints.pretrained.repository import Repository
from nmt_jax.errors import UserError

_PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "out": "out_proj"}
_ATTENTIONS = {"encoder": {"self": "self_attn"}, "decoder": {"self": "self_attn", "cross": "encoder_attn"}}


def read(repository: Repository, *, norm_first: bool, positions: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the model's settings and its weights, under our names."""
    config, checkpoint = repository.config, Checkpoint(repository)
    for size in ("ffn_dim", "attention_heads"):
        if config.size(f"encoder_{size}") != config.size(f"decoder_{size}"):
            raise UserError(f"{repository.name}: encoder_{size} and decoder_{size} differ. Give a model with one size.")
    is_tied = config.typed("tie_word_embeddings", bool, True)
    if not is_tied and HEAD not in checkpoint:
        raise UserError(
            f"{repository.name} lacks the weight {HEAD}, though its config.json sets tie_word_embeddings to false. "
            "Give a whole model for translation."
        )
    table, output = checkpoint.take_embeddings("model.", drop_stale_head=is_tied)
    if not config.typed("scale_embedding", bool):  # We always scale embeddings, so the output needs its own table.
        table, output = table * config.size("d_model") ** -0.5, output or table
    weights: dict[str, Any] = {"embedding.matrix": table}
    if output:
        weights["untied.matrix"] = output
    if output_bias := "final_logits_bias" in checkpoint:
        weights["untied.bias" if output else "embedding.bias"] = np.ravel(checkpoint.take("final_logits_bias"))
    names = weight_names(config.depth("encoder_layers"), config.depth("decoder_layers"), norm_first)
    weights |= {ours: checkpoint.take(theirs) for ours, theirs in names.items()}
    checkpoint.check_all_taken("*.embed_positions.*")
    settings = {
        "encoder_layers": config.depth("encoder_layers"),
        "decoder_layers": config.depth("decoder_layers"),
        "width": config.size("d_model"),
        "ffn_width": config.size("encoder_ffn_dim"),
        "heads": config.size("encoder_attention_heads"),
        "dropout": config.typed("dropout", float, 0.1),
        "norm": "layer",
        "norm_epsilon": 1e-5,
        "norm_first": norm_first,
        "positions": positions,
        "activation": activation(config.typed("activation_function", str)),
        "gated": False,
        "biases": True,
        "tied_output": not output,
        "output_bias": output_bias,
    }
    return {f"model.{name}": value for name, value in settings.items()}, weights


def weight_names(encoder_layers: int, decoder_layers: int, norm_first: bool) -> dict[str, str]:
    """Returns the name in `transformers` of each weight but those of the embeddings and the output, by our name."""
    modules: dict[str, str] = {}
    for (stack, attentions), depth in zip(_ATTENTIONS.items(), (encoder_layers, decoder_layers), strict=True):
        layer = {"ffn_norm": "final_layer_norm", "ffn.up": "fc1", "ffn.down": "fc2"}
        for ours, theirs in attentions.items():
            layer[f"{ours}_norm"] = f"{theirs}_layer_norm"
            layer |= {f"{ours}_attention.{part}": f"{theirs}.{their_part}" for part, their_part in _PROJECTIONS.items()}
        for index in range(depth):
            modules |= {
                f"{stack}.layers.{index}.{ours}": f"{stack}.layers.{index}.{theirs}" for ours, theirs in layer.items()
            }
        if norm_first:
            modules[f"{stack}.norm"] = f"{stack}.layer_norm"
    names = {}
    for ours, theirs in modules.items():
        names[f"{ours}.{'scale' if ours.endswith('norm') else 'matrix'}"] = f"model.{theirs}.weight"
        names[f"{ours}.bias"] = f"model.{theirs}.bias"
    return names
