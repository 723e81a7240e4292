"""An imported SentencePiece vocabulary, with any tokens that fine-tuning added, as each family's tokenizer files."""

import base64
import dataclasses
from collections.abc import Sequence
from typing import Any

from nmt_jax.vocab.base import SPACE
from nmt_jax.vocab.imported import ImportedVocabulary
from nmt_jax.vocab.subwords import model_proto_class

_METASPACE = {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": "always", "split": True}
_ADDED_TOKEN = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}


def pad_id(vocab: ImportedVocabulary) -> int:
    """MADLAD-400 has no token named `<pad>`. Every import suppresses its padding."""
    return vocab.tokens.index("<pad>") if "<pad>" in vocab.tokens else vocab.suppressed[0]


def t5(vocab: ImportedVocabulary) -> dict[str, Any]:
    proto = model_proto_class().FromString(vocab.models[-1])
    scores = {piece.piece: piece.score for piece in proto.pieces}
    model = {
        "type": "Unigram",
        "unk_id": vocab.unknown,
        "vocab": [[token, scores.get(token, 0.0)] for token in vocab.tokens],
        "byte_fallback": proto.trainer_spec.byte_fallback,
    }
    return {
        "tokenizer.json": _tokenizer_json(vocab, proto, model, leading=()),
        "tokenizer_config.json": _tokenizer_config(vocab, "PreTrainedTokenizerFast"),
    }


def nllb(vocab: ImportedVocabulary) -> dict[str, Any]:
    proto, ids = model_proto_class().FromString(vocab.models[-1]), _ids(vocab)
    # SentencePiece merges any two pieces that make a third, and those with the highest score first.
    ranked = sorted((piece for piece in proto.pieces if piece.type == piece.NORMAL), key=lambda piece: -piece.score)
    splits = ((piece.piece[:cut], piece.piece[cut:]) for piece in ranked for cut in range(1, len(piece.piece)))
    merges = [split for split in splits if all(part in ids for part in (*split, "".join(split)))]
    model = {"type": "BPE", "vocab": ids, "merges": merges, "unk_token": vocab.tokens[vocab.unknown], "fuse_unk": True}
    languages = _language_tokens(vocab)
    settings = {"additional_special_tokens": list(vocab.language_tokens.codes), "legacy_behaviour": False}
    settings |= dict(zip(("src_lang", "tgt_lang"), languages, strict=False))
    return {
        "tokenizer.json": _tokenizer_json(vocab, proto, model, leading=languages[:1]),
        "tokenizer_config.json": _tokenizer_config(vocab, "NllbTokenizer") | settings,
    }


def marian(vocab: ImportedVocabulary) -> dict[str, Any]:
    files = {"source.spm": vocab.models[0], "target.spm": vocab.models[-1], "vocab.json": _ids(vocab)}
    return files | {"tokenizer_config.json": _tokenizer_config(vocab, "MarianTokenizer")}


def m2m100(vocab: ImportedVocabulary) -> dict[str, Any]:
    """`vocab` has its pieces first. SMaLL-100's source language is its target, whose token it reads first."""
    first_language = _first_language_id(vocab)
    tokens = {token: index for token, index in _ids(vocab).items() if index >= first_language}
    languages = [token.strip("_") for token in _language_tokens(vocab)]
    settings = {
        "language_codes": "wmt21" if vocab.tokens[first_language] == "__en__" else "m2m100",
        "additional_special_tokens": list(map(vocab.language_tokens.token, vocab.language_tokens.codes)),
        "added_tokens_decoder": {
            str(index): {"content": token, **_ADDED_TOKEN} for token, index in tokens.items() if token.startswith("__")
        },
        **dict(zip(("src_lang", "tgt_lang"), languages, strict=False)),
    }
    return {
        "sentencepiece.bpe.model": vocab.models[-1],
        "vocab.json": {token: index for token, index in _ids(vocab).items() if index < first_language},
        "tokenizer_config.json": _tokenizer_config(vocab, "M2M100Tokenizer") | settings,
    }


def with_pieces_first(vocab: ImportedVocabulary) -> tuple[ImportedVocabulary, list[int]]:
    """Moves added pieces before M2M-100's language tokens, which its tokenizer numbers on from its last piece.

    Returns the vocabulary, and the old id of each of its tokens.
    """
    first_language, control = _first_language_id(vocab), set(vocab.control_ids)
    order = sorted(range(vocab.size), key=lambda index: index >= first_language and index in control)
    moved = dataclasses.replace(
        vocab,
        tokens=tuple(vocab.tokens[index] for index in order),
        control_ids=tuple(new for new, old in enumerate(order) if old in control),
        suppressed=tuple(map(order.index, vocab.suppressed)),
    )
    return moved, order


def _first_language_id(vocab: ImportedVocabulary) -> int:
    return min(vocab.tokens.index(vocab.language_tokens.token(code)) for code in vocab.language_tokens.codes)


def _ids(vocab: ImportedVocabulary) -> dict[str, int]:
    return {token: index for index, token in enumerate(vocab.tokens)}


def _language_tokens(vocab: ImportedVocabulary) -> list[str]:
    return vocab.language_tokens.tokens(vocab.direction) if vocab.direction else []


def _tokenizer_config(vocab: ImportedVocabulary, class_name: str) -> dict[str, Any]:
    ids = {"eos_token": vocab.eos, "unk_token": vocab.unknown, "pad_token": pad_id(vocab)}
    return {"tokenizer_class": class_name, **{name: vocab.tokens[index] for name, index in ids.items()}}


def _tokenizer_json(
    vocab: ImportedVocabulary, proto: Any, model: dict[str, Any], leading: Sequence[str]
) -> dict[str, Any]:
    """Returns the pipeline around `model` that does as SentencePiece does. Each text gets `leading` tokens and EOS."""
    normalizers: list[dict[str, Any]] = [{"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}]
    if rules := proto.normalizer_spec.precompiled_charsmap:
        normalizers.insert(0, {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(rules).decode()})
    eos = vocab.tokens[vocab.eos]
    before, after = ([{"SpecialToken": {"id": token, "type_id": 0}} for token in side] for side in (leading, [eos]))
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    # MADLAD-400's language tokens are pieces, before which SentencePiece puts its word boundary.
    scheme = vocab.language_tokens
    pieces = set(map(scheme.token, scheme.codes)) if scheme.before_token else set()
    added = [index for index in sorted(vocab.control_ids) if vocab.tokens[index] not in pieces]
    bytes_decoder = [{"type": "ByteFallback"}] if proto.trainer_spec.byte_fallback else []
    return {
        "version": "1.0",
        "added_tokens": [{"id": index, "content": vocab.tokens[index], **_ADDED_TOKEN} for index in added],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, _METASPACE]},
        "model": model,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [*before, first, *after],
            "pair": [*before, first, second, *after],
            "special_tokens": {
                token: {"id": token, "ids": [vocab.tokens.index(token)], "tokens": [token]} for token in (*leading, eos)
            },
        },
        "decoder": {"type": "Sequence", "decoders": [*bytes_decoder, _METASPACE]},
    }
