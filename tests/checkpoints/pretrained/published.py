"""Small random models of each family, built and saved by `transformers`."""

import io
import json

import pytest
import sentencepiece

from tests import helpers

FAMILIES = ("t5", "flan-t5", "mt5", "marian", "marian-multilingual", "m2m100", "nllb")
# What each family is asked, in our terms.
DIRECTIONS = dict.fromkeys(FAMILIES, ("en", "es", None)) | dict.fromkeys(FAMILIES[:3], ("en", "es", "say:"))
# What `transformers` is given before each source to ask the same.
SOURCE_PREFIXES = dict.fromkeys(FAMILIES[:3], "say: ") | {"marian-multilingual": ">>spa<< ", "madlad": "<2es> "}
_TEXTS = list(helpers.pairs(300, seed=1))
_BART = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 1, "scale_embedding": True}
_BART |= {f"{stack}_ffn_dim": 48 for stack in ("encoder", "decoder")}
_BART |= {f"{stack}_attention_heads": 4 for stack in ("encoder", "decoder")}


def train_sentencepiece(texts, kind, size, **options):
    """Returns the serialised model and its pieces."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type=kind,
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        minloglevel=2,
        **options,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return model.getvalue(), processor.id_to_piece(list(range(len(processor))))


def build(family, folder, texts=_TEXTS, size=120, **saving):
    """Saves a model in `folder`, with a vocabulary learnt from the pairs `texts`. Returns it and its tokenizer."""
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    builder = _t5 if "t5" in family else _marian if "marian" in family else _m2m100
    model, tokenizer = builder(transformers, family, folder, texts, size)
    with torch.no_grad():  # As built, biases and norms are all alike, and the model repeats one token.
        for name, weight in [*model.named_parameters(), *model.named_buffers()]:
            if "embed_positions" not in name:
                weight += torch.randn_like(weight) * (0.1 if "t5" in family or weight.ndim == 1 else 0.25)
    model.eval().save_pretrained(folder, **saving)
    tokenizer.save_pretrained(folder)
    (folder / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\nA model with random weights.\n")
    return model, tokenizer


def _t5(transformers, family, folder, texts, size):
    both = [*(text for pair in texts for text in pair), "say:"]
    (folder / "spiece.model").write_bytes(
        train_sentencepiece(both, "unigram", size, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)[0]
    )
    tokenizer = transformers.T5Tokenizer.from_pretrained(folder, extra_ids=0)
    sizes = {"vocab_size": len(tokenizer) + 3, "d_model": 32, "d_ff": 48, "num_layers": 2, "num_decoder_layers": 1}
    sizes |= {"decoder_start_token_id": 0}
    if family == "t5":
        config = transformers.T5Config(**sizes, d_kv=8, num_heads=4)
        return transformers.T5ForConditionalGeneration(config), tokenizer
    sizes |= {"d_kv": 6, "num_heads": 4, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    sizes |= {"relative_attention_num_buckets": 12, "relative_attention_max_distance": 20}
    if family == "mt5":
        model = transformers.MT5ForConditionalGeneration(transformers.MT5Config(**sizes))
    else:
        model = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes))
    model.lm_head.weight = type(model.lm_head.weight)(model.lm_head.weight.detach().flip(0) * 0.3)
    return model, tokenizer


def _marian(transformers, family, folder, texts, size):
    tokens = ["</s>", "<unk>", *([">>spa<<", ">>por<<"] if "multi" in family else [])]
    for name, side in zip(("source.spm", "target.spm"), zip(*texts, strict=True), strict=True):
        model, pieces = train_sentencepiece(side, "unigram", size)
        (folder / name).write_bytes(model)
        tokens += pieces[3:]
    ids = {token: index for index, token in enumerate(dict.fromkeys([*tokens, "<pad>"]))}
    (folder / "vocab.json").write_text(json.dumps(ids))
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    tokenizer = transformers.MarianTokenizer(*files, source_lang="en", target_lang="roa" if "multi" in family else "es")
    pad = ids["<pad>"]
    special = {"vocab_size": len(ids), "pad_token_id": pad, "decoder_start_token_id": pad, "forced_eos_token_id": None}
    config = transformers.MarianConfig(**_BART, **special, activation_function="swish")
    model = transformers.MarianMTModel(config)
    model.generation_config.bad_words_ids = [[pad]]
    return model, tokenizer


def _m2m100(transformers, family, folder, texts, size):
    model, pieces = train_sentencepiece([text for pair in texts for text in pair], "bpe", size)
    (folder / "sentencepiece.bpe.model").write_bytes(model)
    if family == "nllb":
        codes = ["eng_Latn", "spa_Latn", "por_Latn", "arb_Arab", "zho_Hans", "zho_Hant"]
        languages = {"src_lang": "eng_Latn", "tgt_lang": "spa_Latn", "extra_special_tokens": codes}
        tokenizer = transformers.NllbTokenizer.from_pretrained(folder, **languages)
        rows = len(tokenizer) + 2
    else:
        ids = {token: index for index, token in enumerate(["<s>", "<pad>", "</s>", "<unk>", *sorted(pieces[3:])])}
        (folder / "vocab.json").write_text(json.dumps(ids))
        files = str(folder / "vocab.json"), str(folder / "sentencepiece.bpe.model")
        tokenizer, rows = transformers.M2M100Tokenizer(*files, src_lang="en", tgt_lang="es"), len(ids) + 108
    return transformers.M2M100ForConditionalGeneration(transformers.M2M100Config(**_BART, vocab_size=rows)), tokenizer
