"""A tiny model with random weights in the layout of NLLB-200, written without `transformers`."""

import json

import numpy as np
import safetensors.numpy

from tests import helpers
from tests.pretrained.published import pieces

CODES = ["arb_Arab", "eng_Latn", "por_Latn", "spa_Latn", "zho_Hans", "zho_Hant"]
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


def write_nllb(folder):
    """Its vocabulary has the English of the generated task, and so lacks some letters of the Spanish."""
    folder.mkdir(parents=True, exist_ok=True)
    model, own = pieces([source for source, _ in helpers.pairs(300, seed=1)], "bpe", 100)
    (folder / "sentencepiece.bpe.model").write_bytes(model)
    config = {"model_type": "m2m_100", "d_model": WIDTH, "scale_embedding": True, "activation_function": "relu"}
    config |= {"decoder_start_token_id": 2, "eos_token_id": 2, "dropout": 0.0}
    for stack in ("encoder", "decoder"):
        config |= {f"{stack}_layers": 1, f"{stack}_ffn_dim": FFN, f"{stack}_attention_heads": 2}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "special_tokens_map.json").write_text(json.dumps({"additional_special_tokens": CODES}))
    (folder / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    safetensors.numpy.save_file(weights(len(own) + 1 + len(CODES) + 2), folder / "model.safetensors")
    return folder
