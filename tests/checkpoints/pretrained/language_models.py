"""Small random decoder-only models with the options of the published configs, and what `transformers` gave for them.

`language_models.tar.xz` holds both. To record them again, install the `peers` extra and run
`python -m tests.checkpoints.pretrained.language_models`.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from tests import helpers
from tests.checkpoints.pretrained.references import SOURCES, TARGETS, write_archive

ARCHIVE = Path(__file__).with_name("language_models.tar.xz")
GREEDY_TOKENS = 12
STRIDE = 16  # The logits of every sixteenth token of the vocabulary are kept, so that the archive stays small.

_SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
_SIZES |= {"num_key_value_heads": 2}
_WINDOW = 7  # Far shorter than a prompt.
_GEMMA = {"head_dim": 12, "query_pre_attn_scalar": 10, "sliding_window": _WINDOW}
_GEMMA3 = _GEMMA | {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
_LLAMA3 = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_LLAMA3 |= {"original_max_position_embeddings": 256}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
_NTK_ALPHA = {"type": "dynamic", "alpha": 1000.0, "factor": 1.0}
# In the keys of `transformers` 4, as the publishers saved them. The sizes, windows and caps are scaled down.
CONFIGS = {
    "llama": {"rope_theta": 500_000.0, "rope_scaling": _LLAMA3, "rms_norm_eps": 1e-5, "tie_word_embeddings": True},
    "mistral": {"rope_theta": 1e6, "sliding_window": _WINDOW, "rms_norm_eps": 1e-5},
    "qwen2": {"rope_theta": 1e6, "use_sliding_window": True, "sliding_window": _WINDOW, "max_window_layers": 1},
    "qwen3": {"rope_theta": 1e6, "head_dim": 16, "tie_word_embeddings": True},
    "qwen3-yarn": {"rope_theta": 1e6, "head_dim": 16, "rope_scaling": _YARN, "max_position_embeddings": 2048},
    "gemma2": _GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 4.0},
    "gemma3_text": _GEMMA3 | {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "num_key_value_heads": 1},
    "gemma3": _GEMMA3,  # The multimodal form, whose text_config leaves out all that is at its default.
    "hunyuan_v1_dense": {"head_dim": 8, "rope_theta": 1e4, "rope_scaling": _NTK_ALPHA, "tie_word_embeddings": True},
}
_VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
_VISION |= {"image_size": 4, "patch_size": 2}
SPECIAL_TOKENS = ["<pad>", "<eos>", "<bos>", "<start_of_turn>", "<end_of_turn>"]
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<start_of_turn>{{ message.role }}\n"
    "{{ message.content | trim }}<end_of_turn>\n{% endfor %}"
    "{% if add_generation_prompt %}<start_of_turn>assistant\n{% endif %}"
)
_PROMPT_WORDS = "Translate this English text into Spanish. Reply with the translation only. user assistant"


def train_tokenizer(*, byte_level):
    """Returns a tokenizer like Qwen's, or else one like Gemma's, which has SentencePiece's spaces and byte tokens."""
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

    texts = [text for pair in helpers.pairs(100, seed=1) for text in pair] + [_PROMPT_WORDS] * 50
    tokenizer, alphabet = Tokenizer(models.BPE(byte_fallback=not byte_level)), []
    if byte_level:
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        tokenizer.normalizer, tokenizer.pre_tokenizer = (
            normalizers.Replace(" ", "▁"),
            pre_tokenizers.Split("▁", "merged_with_next"),
        )
        tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    options = {"special_tokens": SPECIAL_TOKENS, "initial_alphabet": alphabet, "show_progress": False}
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=420 if byte_level else 200, **options))
    tokenizer.post_processor = processors.TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 2)])
    content = json.loads(tokenizer.to_str())
    if not byte_level:
        vocab = content["model"]["vocab"]
        vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    return Tokenizer.from_str(json.dumps(content))


def build(family, folder):
    """Saves a model in `folder`, with its config as the publisher's is written. Returns it and its tokenizer."""
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    model_type = family.partition("-")[0]
    folder.mkdir(parents=True, exist_ok=True)
    backend = train_tokenizer(byte_level=not model_type.startswith(("gemma", "mistral")))
    names = {"pad_token": "<pad>", "eos_token": "<eos>", "bos_token": "<bos>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=CHAT_TEMPLATE, **names)
    config = _SIZES | CONFIGS[family] | {"vocab_size": len(tokenizer) + 3}
    if model_type == "gemma3":
        config = {"text_config": config, "vision_config": _VISION, "mm_tokens_per_image": 1}
    config |= {"model_type": model_type, "pad_token_id": 0, "eos_token_id": [1, 4], "bos_token_id": 2}
    (folder / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    loaded = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_config(loaded, attn_implementation="eager").eval()
    with torch.no_grad():
        for weight in model.parameters():  # Few distinct values compress well, and bfloat16 holds them.
            weight.copy_(((weight + torch.randn_like(weight) * 0.2) * 8).round() / 8)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config))
    return model, tokenizer


def prompt_ids(tokenizer, source, target_name="Spanish"):
    """Returns what `transformers` makes of our default prompt."""
    message = f"Translate this English text into {target_name}. Reply with the translation only.\n\n{source}"
    messages = [{"role": "user", "content": message}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]


def target_logits(model, prompt, target):
    """Returns the logits of each of the `target` ids."""
    torch = pytest.importorskip("torch")
    with torch.no_grad():
        return model(torch.tensor([[*prompt, *target[:-1]]])).logits[0, len(prompt) - 1 :].numpy()


def record(family, folder):
    """Saves the family's model in `folder`, and beside it the results for `SOURCES` and `TARGETS`."""
    import torch

    model, tokenizer = build(family, folder)
    prompts = [prompt_ids(tokenizer, source) for source in SOURCES]
    targets = [[*ids, 4] for ids in tokenizer(TARGETS, add_special_tokens=False)["input_ids"]]
    logits = [target_logits(model, *pair) for pair in zip(prompts, targets, strict=True)]
    log_probs = [
        torch.tensor(each).log_softmax(-1)[range(len(ids)), ids].sum().item()
        for each, ids in zip(logits, targets, strict=True)
    ]
    greedy = []
    for prompt in prompts:
        ids = model.generate(torch.tensor([prompt]), max_new_tokens=GREEDY_TOKENS, min_new_tokens=1, do_sample=False)
        greedy.append([token for token in ids[0, len(prompt) :].tolist() if token not in (1, 4)])
    np.save(folder / "logits.npy", np.concatenate(logits)[:, ::STRIDE])
    expected = {"prompts": prompts, "targets": targets, "log_probs": log_probs, "greedy": greedy}
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    write_archive(ARCHIVE, CONFIGS, record)
