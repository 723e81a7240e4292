"""Tiny models with random weights in the layouts of the published families, written without `transformers`."""

import json

import numpy as np
import safetensors.numpy

from nmt_jax.vocab.subwords import model_proto_class
from tests import helpers
from tests.checkpoints.pretrained.published import train_sentencepiece

CODES = ["arb_Arab", "eng_Latn", "por_Latn", "spa_Latn", "zho_Hans", "zho_Hant"]
MADLAD_TOKENS = [
    *("<2>", "<2CA>", "<2Latn>", "<2ar>", "<2back_translated>", "<2de>", "<2en>", "<2en_xx_simple>", "<2es>", "<2fil>"),
    *("<2fr>", "<2fr_CA>", "<2no>", "<2ru>", "<2ru_Latn>", "<2translate>", "<2zh>", "<2zh_Hant>", "<2zh_Latn>"),
]
WIDTH, FFN = 32, 64


def weights(rows):
    shapes = {"shared.weight": (rows, WIDTH)}
    for stack, attentions in {"encoder": ["self_attn"], "decoder": ["self_attn", "encoder_attn"]}.items():
        layer = {"final_layer_norm": (WIDTH,), "fc1": (FFN, WIDTH), "fc2": (WIDTH, FFN)}
        for attention in attentions:
            layer |= {f"{attention}.{part}_proj": (WIDTH, WIDTH) for part in ("q", "k", "v", "out")}
            layer[f"{attention}_layer_norm"] = (WIDTH,)
        modules = {f"layers.0.{name}": shape for name, shape in layer.items()} | {"layer_norm": (WIDTH,)}
        for name, shape in modules.items():
            shapes |= {f"{stack}.{name}.weight": shape, f"{stack}.{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    return {
        f"model.{name}": rng.normal(name.endswith("norm.weight"), 0.15, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def bart_config(family):
    config = {"model_type": family, "d_model": WIDTH, "scale_embedding": True, "activation_function": "relu"}
    config |= {"decoder_start_token_id": 2, "eos_token_id": 2, "dropout": 0.0}
    for stack in ("encoder", "decoder"):
        config |= {f"{stack}_layers": 1, f"{stack}_ffn_dim": FFN, f"{stack}_attention_heads": 2}
    return config


def write_nllb(folder, codes=CODES):
    """Writes an NLLB-200 whose vocabulary has the generated task's English, and lacks some letters of its Spanish."""
    folder.mkdir(parents=True, exist_ok=True)
    model, pieces = train_sentencepiece([source for source, _ in helpers.pairs(300, seed=1)], "bpe", 100)
    (folder / "sentencepiece.bpe.model").write_bytes(model)
    (folder / "config.json").write_text(json.dumps(bart_config("m2m_100")))
    (folder / "special_tokens_map.json").write_text(json.dumps({"additional_special_tokens": codes}))
    (folder / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    safetensors.numpy.save_file(weights(len(pieces) + 1 + len(codes) + 2), folder / "model.safetensors")
    return folder


def write_with_vocab_json(folder, family):
    """Writes a Marian model or an M2M-100."""
    folder.mkdir(parents=True, exist_ok=True)
    model, tokens = train_sentencepiece([text for pair in helpers.pairs(100, seed=1) for text in pair], "bpe", 80)
    ids = {token: index for index, token in enumerate(["<s>", "<pad>", "</s>", "<unk>", *tokens[3:]])}
    if family == "marian":
        models, rows = ["source.spm", "target.spm"], len(ids)
        stored = {name: weight for name, weight in weights(rows).items() if "coder.layer_norm" not in name}
        tokenizer_config = {"source_lang": "en", "target_lang": "es"}
    else:
        models, stored = ["sentencepiece.bpe.model"], weights(len(ids) + 108)
        tokenizer_config = {"tokenizer_class": "M2M100Tokenizer", "language_codes": "m2m100"}
    for name in models:
        (folder / name).write_bytes(model)
    files = {"config": bart_config(family), "vocab": ids, "tokenizer_config": tokenizer_config}
    return _write(folder, files, stored)


def write_madlad(folder, control_tokens=MADLAD_TOKENS):
    """Writes a T5 with the special ids of MADLAD-400, which stores its embeddings under the decoder's name only."""
    folder.mkdir(parents=True, exist_ok=True)
    texts = [*(text for pair in helpers.pairs(100, seed=1) for text in pair), "translate English to German: <2>"]
    options = {"user_defined_symbols": control_tokens, "byte_fallback": True, "normalization_rule_name": "identity"}
    model, tokens = train_sentencepiece(texts, "unigram", 360, **options)
    (folder / "spiece.model").write_bytes(model)
    shapes = dict.fromkeys(["decoder.embed_tokens", "lm_head"], (len(tokens), WIDTH))
    for stack, attentions in {"encoder": ["SelfAttention"], "decoder": ["SelfAttention", "EncDecAttention"]}.items():
        layer, last = f"{stack}.block.0.layer", len(attentions)
        for index, attention in enumerate(attentions):
            shapes |= {f"{layer}.{index}.{attention}.{part}": (WIDTH, WIDTH) for part in "qkvo"}
        shapes |= {f"{layer}.{index}.layer_norm": (WIDTH,) for index in range(last + 1)}
        dense = {"wi_0": (FFN, WIDTH), "wi_1": (FFN, WIDTH), "wo": (WIDTH, FFN)}
        shapes |= {f"{layer}.{last}.DenseReluDense.{name}": shape for name, shape in dense.items()}
        shapes |= {f"{layer}.0.SelfAttention.relative_attention_bias": (32, 2), f"{stack}.final_layer_norm": (WIDTH,)}
    rng = np.random.default_rng(0)
    stored = {
        f"{name}.weight": rng.normal(name.endswith("norm"), 0.15, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    config = {"model_type": "t5", "d_model": WIDTH, "d_ff": FFN, "d_kv": WIDTH // 2, "num_heads": 2, "num_layers": 1}
    config |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "vocab_size": len(tokens)}
    config |= {"decoder_start_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    tokenizer_config = {"tokenizer_class": "T5Tokenizer", "pad_token": "<s>", "extra_ids": 0}
    return _write(folder, {"config": config, "tokenizer_config": tokenizer_config}, stored)


def write_tokenizer_json(folder):
    """Converts the spiece.model of `folder` as `transformers` does."""
    proto = model_proto_class().FromString((folder / "spiece.model").read_bytes())
    special = ["<unk>", "<s>", "</s>"]
    spaces = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
    tokenizer = {
        "added_tokens": [{"id": index, "content": token, "special": True} for index, token in enumerate(special)],
        "normalizer": {"type": "Sequence", "normalizers": [spaces]},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True},
        "model": {"type": "Unigram", "unk_id": 0, "vocab": [[piece.piece, piece.score] for piece in proto.pieces]},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def update_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def _write(folder, json_files, stored):
    for name, content in json_files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    safetensors.numpy.save_file(stored, folder / "model.safetensors")
    return folder
