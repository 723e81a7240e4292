"""The names of settings and weights that Marian, M2M-100 and NLLB-200 have in common with BART."""

from typing import Any

import numpy as np

from nmt_jax.errors import UserError
from nmt_jax.pretrained.mapping import Checkpoint, activation
from nmt_jax.pretrained.repository import Repository

_PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "out": "out_proj"}
_ATTENTIONS = {"encoder": {"self": "self_attn"}, "decoder": {"self": "self_attn", "cross": "encoder_attn"}}


def read(repository: Repository, *, norm_first: bool, positions: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings and the weights."""
    config, checkpoint = repository.config, Checkpoint(repository)
    for size in ("ffn_dim", "attention_heads"):
        if config[f"encoder_{size}"] != config[f"decoder_{size}"]:
            raise UserError(f"{repository.name}: encoder_{size} and decoder_{size} differ. Give a model with one size.")
    table, output = checkpoint.tables("model.")
    if not config["scale_embedding"]:  # We always scale them, so the two uses of the table need one each.
        table, output = table * config["d_model"] ** -0.5, output or table
    weights: dict[str, Any] = {"embedding.matrix": table, **({"untied.matrix": output} if output else {})}
    if output_bias := "final_logits_bias" in checkpoint:
        weights["untied.bias" if output else "embedding.bias"] = np.ravel(checkpoint.take("final_logits_bias"))

    def take(ours: str, theirs: str) -> None:
        weights[f"{ours}.{'scale' if ours.endswith('norm') else 'matrix'}"] = checkpoint.take(f"model.{theirs}.weight")
        weights[f"{ours}.bias"] = checkpoint.take(f"model.{theirs}.bias")

    for stack, attentions in _ATTENTIONS.items():
        names = {"ffn_norm": "final_layer_norm", "ffn.up": "fc1", "ffn.down": "fc2"}
        for ours, theirs in attentions.items():
            names[f"{ours}_norm"] = f"{theirs}_layer_norm"
            names |= {f"{ours}_attention.{part}": f"{theirs}.{their_part}" for part, their_part in _PROJECTIONS.items()}
        for layer in range(config[f"{stack}_layers"]):
            for ours, theirs in names.items():
                take(f"{stack}.layers.{layer}.{ours}", f"{stack}.layers.{layer}.{theirs}")
        if norm_first:
            take(f"{stack}.norm", f"{stack}.layer_norm")
    checkpoint.close("*.embed_positions.*")
    settings = {
        "encoder_layers": config["encoder_layers"],
        "decoder_layers": config["decoder_layers"],
        "width": config["d_model"],
        "ffn_width": config["encoder_ffn_dim"],
        "heads": config["encoder_attention_heads"],
        "dropout": config.get("dropout", 0.1),
        "norm": "layer",
        "norm_epsilon": 1e-5,
        "norm_first": norm_first,
        "positions": positions,
        "activation": activation(config["activation_function"]),
        "gated": False,
        "biases": True,
        "tied_output": not output,
        "output_bias": output_bias,
    }
    return {f"model.{name}": value for name, value in settings.items()}, weights
