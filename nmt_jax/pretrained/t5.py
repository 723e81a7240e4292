"""T5, T5 1.1, flan-T5 and mT5.

T5 scales neither its embeddings nor its queries, and we scale both, so those weights take the inverse factors.
"""

from typing import Any

from nmt_jax.pretrained import tokenizers
from nmt_jax.pretrained.mapping import Checkpoint, Mapped, activation
from nmt_jax.pretrained.repository import Repository
from nmt_jax.vocab.cues import Cues
from nmt_jax.vocab.imported import Imported

_PROJECTIONS = {"query": "q", "key": "k", "value": "v", "out": "o"}


def read(repository: Repository) -> Mapped:
    config, checkpoint = repository.config, Checkpoint(repository)
    width, original = config["d_model"], config["model_type"] == "t5"
    feed_forward = config.get("feed_forward_proj", "relu" if original else "gated-gelu")
    gated = feed_forward.startswith("gated-")
    depths = {"encoder": config["num_layers"], "decoder": config.get("num_decoder_layers") or config["num_layers"]}
    table, output = checkpoint.tables("")
    weights: dict[str, Any] = {"embedding.matrix": table * width**-0.5}
    for stack, depth in depths.items():
        weights[f"{stack}.norm.scale"] = checkpoint.take(f"{stack}.final_layer_norm.weight")
        bias = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        weights[f"{stack}.relative_bias"] = checkpoint.take(bias)
        for layer in range(depth):
            for ours, theirs in _layer(stack, gated).items():
                weight = checkpoint.take(f"{stack}.block.{layer}.layer.{theirs}.weight")
                weights[f"{stack}.layers.{layer}.{ours}"] = (
                    weight * config["d_kv"] ** 0.5 if "query" in ours else weight
                )
    if output:
        weights["untied.matrix"] = output
    scaled = original and config.get("scale_decoder_outputs", config.get("tie_word_embeddings") is not False)
    weights["decoder.norm.scale"] *= (width**-0.5 if scaled else 1) * (1 if output else width**0.5)
    checkpoint.close("*.EncDecAttention.relative_attention_bias.weight")
    settings = {
        "encoder_layers": depths["encoder"],
        "decoder_layers": depths["decoder"],
        "width": width,
        "ffn_width": config["d_ff"],
        "heads": config["num_heads"],
        "head_size": config["d_kv"],
        "dropout": config.get("dropout_rate", 0.1),
        "norm_epsilon": config.get("layer_norm_epsilon", 1e-6),
        "positions": "relative",
        "relative_buckets": config.get("relative_attention_num_buckets", 32),
        "relative_distance": config.get("relative_attention_max_distance", 128),
        "activation": "gelu_tanh" if feed_forward == "gated-gelu" else activation(feed_forward.removeprefix("gated-")),
        "gated": gated,
        "tied_output": not output,
    }
    vocab = _vocabulary(repository, table.shape[0])
    return Mapped({f"model.{name}": value for name, value in settings.items()}, vocab, weights)


def _layer(stack: str, gated: bool) -> dict[str, str]:
    """Their name for each of a layer's weights."""
    blocks = {"self": "SelfAttention", "cross": "EncDecAttention"} if stack == "decoder" else {"self": "SelfAttention"}
    names = {}
    for place, (ours, theirs) in enumerate(blocks.items()):
        names[f"{ours}_norm.scale"] = f"{place}.layer_norm"
        names |= {
            f"{ours}_attention.{part}.matrix": f"{place}.{theirs}.{short}" for part, short in _PROJECTIONS.items()
        }
    dense = {"gate": "wi_0", "up": "wi_1", "down": "wo"} if gated else {"up": "wi", "down": "wo"}
    names |= {f"ffn.{ours}.matrix": f"{len(blocks)}.DenseReluDense.{theirs}" for ours, theirs in dense.items()}
    return {**names, "ffn_norm.scale": f"{len(blocks)}.layer_norm"}


def _vocabulary(repository: Repository, rows: int) -> Imported:
    tokenizer = tokenizers.tokenizer_json(repository) or tokenizers.with_added(
        tokenizers.sentencepiece_file(repository, "spiece.model"), repository
    )
    repository.generation.setdefault("decoder_start_token_id", tokenizer.pad(repository))
    tasks = repository.config.get("task_specific_params") or {}
    known = tuple(task["prefix"].strip() for name, task in tasks.items() if name.startswith("translation_"))
    cues = Cues(instruction="translate {} to {}:", instructed=known) if known else Cues()
    return Imported(**tokenizer.fields(repository, rows), cues=cues)
