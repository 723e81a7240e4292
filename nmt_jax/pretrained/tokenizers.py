"""Reads the files of a tokenizer as a SentencePiece model and a list of tokens."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import sentencepiece

from nmt_jax.errors import UserError
from nmt_jax.pretrained.repository import Repository
from nmt_jax.vocab.pieces import model_type


class Tokenizer(NamedTuple):
    model: bytes
    ids: dict[str, int]
    special: list[str]  # Tokens that stand for no text.

    def pad(self, repository: Repository) -> int:
        """MADLAD-400 has no token of this name."""
        return self.ids["<pad>"] if "<pad>" in self.ids else int(repository.generation["pad_token_id"])

    def fields(self, repository: Repository, rows: int) -> dict[str, Any]:
        """The arguments of `Imported`, for a table of that many rows. Some tables have rows that no token uses."""
        if max(self.ids.values()) >= rows:
            raise UserError(
                f"{repository.name}: its tokenizer has ids up to {max(self.ids.values())}, but its model has {rows} "
                "embeddings. Save the model with its own tokenizer."
            )
        used = {index: token for token, index in self.ids.items()}
        silent = {self.ids[token] for token in self.special if token in self.ids} | (set(range(rows)) - used.keys())
        stated = repository.generation
        barred = [ids[0] for ids in stated.get("bad_words_ids") or () if len(ids) == 1]
        end = stated.get("eos_token_id", self.ids["</s>"])
        start, end = stated["decoder_start_token_id"], end[0] if isinstance(end, list) else end
        if not all(isinstance(index, int) and 0 <= index < rows for index in (start, end, *barred)):
            raise ValueError("a special token's id is not in the vocabulary")
        return {
            "models": (self.model,),
            "tokens": tuple(used.get(index, f"<unused {index}>") for index in range(rows)),
            "silent": tuple(sorted({*silent, end, self.ids["<unk>"]})),
            "start": start,
            "end": end,
            "unknown": self.ids["<unk>"],
            "barred": tuple(sorted({*barred, self.pad(repository)} - {end})),
        }


def sentencepiece_file(repository: Repository, name: str) -> Tokenizer:
    model = repository.file(name).read_bytes()
    try:
        cutter = sentencepiece.SentencePieceProcessor(model_proto=model)
    except (RuntimeError, ValueError):
        raise UserError(f"{repository.name}: its {name} is damaged. Download or save it again.") from None
    pieces = cutter.id_to_piece(list(range(cutter.get_piece_size())))
    special = [piece for index, piece in enumerate(pieces) if cutter.is_control(index)]
    return Tokenizer(model, {piece: index for index, piece in enumerate(pieces)}, special)


def with_added(tokenizer: Tokenizer, repository: Repository) -> Tokenizer:
    """Adds the tokens that the tokenizer's config gives an id."""
    stated = repository.json("tokenizer_config.json", optional=True).get("added_tokens_decoder", {})
    added = [{**token, "id": int(index)} for index, token in stated.items() if token["content"] not in tokenizer.ids]
    return _with_tokens(tokenizer, added)


def tokenizer_json(repository: Repository) -> Tokenizer | None:
    """`transformers` now saves only this file. It holds all that the SentencePiece model did, in another form."""
    if not (stated := repository.json("tokenizer.json", optional=True)):
        return None
    proto, model = model_type()(), stated["model"]
    if isinstance(model["vocab"], list):
        scores = dict(model["vocab"])
        ids = {piece: index for index, (piece, _) in enumerate(model["vocab"])}
    else:  # A pair is merged in the order of the piece that it makes.
        proto.trainer_spec.model_type, ids = proto.trainer_spec.BPE, model["vocab"]
        scores = {piece: -index for piece, index in ids.items()}
    special = ["<s>", "</s>", "<pad>", *(token["content"] for token in stated["added_tokens"] if token["special"])]
    proto.trainer_spec.byte_fallback = bool(model.get("byte_fallback"))
    kinds = dict.fromkeys(special, "CONTROL") | {"<unk>": "UNKNOWN"}
    kinds |= {f"<0x{byte:02X}>": "BYTE" for byte in range(256) if proto.trainer_spec.byte_fallback}
    for piece, score in scores.items():
        proto.pieces.add(piece=piece, score=score, type=kinds.get(piece, "NORMAL"))
    proto.normalizer_spec.precompiled_charsmap = _rules(repository, stated["normalizer"])
    return _with_tokens(Tokenizer(proto.SerializeToString(), ids, special), stated["added_tokens"])


def _rules(repository: Repository, normalizer: Mapping[str, Any] | None) -> bytes:
    """Steps that only tidy spaces are what SentencePiece does anyway."""
    rules = b""
    for step in normalizer.get("normalizers", [normalizer]) if normalizer else ():
        if step["type"] == "Precompiled":
            rules = base64.b64decode(step["precompiled_charsmap"] or "")
        elif step["type"] != "Strip" and (step["type"], step.get("pattern")) != ("Replace", {"Regex": " {2,}"}):
            raise UserError(
                f"{repository.name}: its tokenizer.json normalises text by {step['type']}, which nmt-jax cannot do. "
                "Put the publisher's tokenizer in its place."
            )
    return rules


def _with_tokens(tokenizer: Tokenizer, added: Iterable[Mapping[str, Any]]) -> Tokenizer:
    """An added token that is not special is matched whole wherever the text has it."""
    added = [token for token in added if token["content"] not in tokenizer.ids]
    proto = model_type().FromString(tokenizer.model)
    known = {piece.piece for piece in proto.pieces}
    for token in added:
        if not token["special"] and token["content"] not in known:
            proto.pieces.add(piece=token["content"], type="USER_DEFINED")
    ids = tokenizer.ids | {token["content"]: token["id"] for token in added}
    special = [*tokenizer.special, *(token["content"] for token in added if token["special"])]
    return Tokenizer(proto.SerializeToString(), ids, special)
