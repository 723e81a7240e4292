"""T5, T5 1.1, flan-T5, mT5 and MADLAD-400.

T5 scales neither its embeddings nor its queries, and we scale both, so those weights take the inverse factors.
"""

import re
from typing import Any

from nmt_jax.checkpoints.inventory import HF_MANIFEST
from nmt_jax.checkpoints.pretrained import tokenizers
from nmt_jax.checkpoints.pretrained.mapping import Checkpoint, Converted, activation
from nmt_jax.checkpoints.pretrained.repository import Repository
from nmt_jax.errors import UserError
from nmt_jax.vocab.imported import SPACE, ImportedVocabulary
from nmt_jax.vocab.language_tokens import LanguageTokens

_PROJECTIONS = {"query": "q", "key": "k", "value": "v", "out": "o"}
_INSTRUCTION = "translate {} to {}:"
# MADLAD-400 has tokens of this form for languages (<2de>, <2zh_Hant>), and for scripts, regions and training tasks.
_CONTROL_TOKEN = re.compile(r"<2\w*>", re.ASCII)
_LANGUAGE_TOKEN = re.compile(r"<2([a-z]{2,3}(?:_\w+)?)>", re.ASCII)


def read(repository: Repository) -> Converted:
    """Converts a T5 model."""
    tokenizer, language_tokens = _find_language_tokens(_read_tokenizer(repository), repository)
    config, checkpoint = repository.config, Checkpoint(repository)
    width, is_original = config.size("d_model"), config["model_type"] == "t5"
    feed_forward = config.typed("feed_forward_proj", str, "relu" if is_original else "gated-gelu")
    gated = feed_forward.startswith("gated-")
    depths = {"encoder": config.depth("num_layers")}
    depths["decoder"] = config.depth("num_decoder_layers", depths["encoder"])
    # `transformers` 5 saves every T5 as tied, flan-T5 too, so only the weights tell whether it is.
    table, output = checkpoint.take_embeddings("")
    weights: dict[str, Any] = {"embedding.matrix": table * width**-0.5}
    for ours, theirs in weight_names(depths["encoder"], depths["decoder"], gated).items():
        weights[ours] = checkpoint.take(theirs) * (config.size("d_kv") ** 0.5 if theirs.endswith(".q.weight") else 1)
    if output:
        weights["untied.matrix"] = output
    scales_output = is_original and config.get("scale_decoder_outputs", config.get("tie_word_embeddings") is not False)
    weights["decoder.norm.scale"] *= (width**-0.5 if scales_output else 1) * (1 if output else width**0.5)
    checkpoint.check_all_taken("*.EncDecAttention.relative_attention_bias.weight")
    settings = {
        "encoder_layers": depths["encoder"],
        "decoder_layers": depths["decoder"],
        "width": width,
        "ffn_width": config.size("d_ff"),
        "heads": config.size("num_heads"),
        "head_size": config.size("d_kv"),
        "dropout": config.typed("dropout_rate", float, 0.1),
        "norm_epsilon": config.typed("layer_norm_epsilon", float, 1e-6),
        "positions": "relative",
        "relative_buckets": config.size("relative_attention_num_buckets", 32),
        "relative_distance": config.size("relative_attention_max_distance", 128),
        "activation": "gelu_tanh" if feed_forward == "gated-gelu" else activation(feed_forward.removeprefix("gated-")),
        "gated": gated,
        "tied_output": not output,
    }
    repository.generation.setdefault("decoder_start_token_id", tokenizer.pad_id(repository))
    vocab = ImportedVocabulary(
        **tokenizer.vocabulary_fields(repository, table.shape[0]), language_tokens=language_tokens
    )
    return Converted({f"model.{name}": value for name, value in settings.items()}, vocab, weights)


def weight_names(encoder_layers: int, decoder_layers: int, gated: bool) -> dict[str, str]:
    """Returns the name in `transformers` of each weight but the embeddings, by our name."""
    names = {}
    for stack, depth in (("encoder", encoder_layers), ("decoder", decoder_layers)):
        names[f"{stack}.norm.scale"] = f"{stack}.final_layer_norm.weight"
        names[f"{stack}.relative_bias"] = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        for layer in range(depth):
            for ours, theirs in _layer_names(stack, gated).items():
                names[f"{stack}.layers.{layer}.{ours}"] = f"{stack}.block.{layer}.layer.{theirs}.weight"
    return names


def _layer_names(stack: str, gated: bool) -> dict[str, str]:
    """Returns the name in `transformers` of each of a layer's parameters, by our name."""
    blocks = {"self": "SelfAttention", "cross": "EncDecAttention"} if stack == "decoder" else {"self": "SelfAttention"}
    names = {}
    for index, (ours, theirs) in enumerate(blocks.items()):
        names[f"{ours}_norm.scale"] = f"{index}.layer_norm"
        names |= {
            f"{ours}_attention.{part}.matrix": f"{index}.{theirs}.{short}" for part, short in _PROJECTIONS.items()
        }
    dense = {"gate": "wi_0", "up": "wi_1", "down": "wo"} if gated else {"up": "wi", "down": "wo"}
    names |= {f"ffn.{ours}.matrix": f"{len(blocks)}.DenseReluDense.{theirs}" for ours, theirs in dense.items()}
    return {**names, "ffn_norm.scale": f"{len(blocks)}.layer_norm"}


def _read_tokenizer(repository: Repository) -> tokenizers.Tokenizer:
    """Reads the tokenizer, and refuses those other than SentencePiece that are published with T5's network."""
    class_name = repository.tokenizer_class()
    if class_name == "ByT5Tokenizer":
        raise UserError(
            f"{repository.name} is a ByT5 model, which reads bytes. nmt-jax imports only models with a SentencePiece "
            "vocabulary. Give an mT5 model, or train one from nothing with vocab.kind=byte."
        )
    if tokenizer := tokenizers.tokenizer_json(repository):
        return tokenizer
    if class_name and "T5Tokenizer" not in class_name and not repository.find("spiece.model"):
        raise tokenizers.not_sentencepiece(repository, class_name)
    return tokenizers.with_added(tokenizers.sentencepiece_file(repository, "spiece.model"), repository)


def _find_language_tokens(
    tokenizer: tokenizers.Tokenizer, repository: Repository
) -> tuple[tokenizers.Tokenizer, LanguageTokens]:
    """Finds how the model is told its target language: by MADLAD-400's tokens, by an instruction, or not at all."""
    control_tokens = list(filter(_CONTROL_TOKEN.fullmatch, tokenizer.ids))
    codes = tuple(match[1] for match in map(_LANGUAGE_TOKEN.fullmatch, control_tokens) if match)
    if codes:
        # The token was part of the training text, so SentencePiece put its word boundary before it. A token that
        # was added to the tokenizer as a special one is split off first, and gets none.
        is_piece = f"<2{codes[0]}>" not in tokenizer.special and SPACE in tokenizer.ids
        language_tokens = LanguageTokens("target", "<2{}>", codes, before_token=SPACE if is_piece else "")
        return tokenizers.with_special(tokenizer, control_tokens), language_tokens
    tasks = repository.config.child("task_specific_params")
    translation_tasks = [tasks.child(name) for name in tasks if name.startswith("translation_")]
    prefixes = tuple(prefix.strip() for task in translation_tasks if (prefix := task.typed("prefix", str, "")))
    # The larger flan-T5 models follow the same instruction, though their config lists no tasks.
    is_our_export = repository.json(HF_MANIFEST, optional=True).typed("instruction", bool, False)
    if prefixes or is_our_export or "flan-" in repository.origin()["origin.model"].lower():
        return tokenizer, LanguageTokens(instruction=_INSTRUCTION, known_prefixes=prefixes)
    return tokenizer, LanguageTokens()
