"""Reads the files of a tokenizer as a SentencePiece model and a list of tokens."""

import base64
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import sentencepiece

from nmt_jax.checkpoints.pretrained.json_objects import JsonObject
from nmt_jax.checkpoints.pretrained.repository import Repository
from nmt_jax.errors import UserError
from nmt_jax.vocab.subwords import model_proto_class

_BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]


class Tokenizer(NamedTuple):
    """A serialised SentencePiece model, with the ids that the network gives its tokens."""

    model: bytes
    ids: dict[str, int]
    special: list[str]  # Tokens that stand for no text.

    def pad_id(self, repository: Repository) -> int:
        """Returns the id of padding. MADLAD-400 has no token named `<pad>`."""
        return self.ids["<pad>"] if "<pad>" in self.ids else repository.generation.typed("pad_token_id", int)

    def vocabulary_fields(self, repository: Repository, rows: int) -> dict[str, Any]:
        """Returns the arguments of `ImportedVocabulary` for an embedding table of `rows` rows, some perhaps unused."""
        for token in ("</s>", "<unk>"):
            if token not in self.ids:
                raise UserError(f"{repository.name}: its tokenizer has no {token}. Put the publisher's in its place.")
        if not 0 <= min(self.ids.values()) <= max(self.ids.values()) < rows:
            raise UserError(
                f"{repository.name}: its tokenizer has ids from {min(self.ids.values())} to {max(self.ids.values())}, "
                f"but its model has {rows} embeddings. Save the model with its own tokenizer."
            )
        tokens_by_id = {index: token for token, index in self.ids.items()}
        control_ids = {self.ids[token] for token in self.special if token in self.ids} | (
            set(range(rows)) - tokens_by_id.keys()
        )
        generation = repository.generation
        bad_words = generation.typed("bad_words_ids", list[list[int]], [])
        suppressed = [self.pad_id(repository), *(ids[0] for ids in bad_words if len(ids) == 1)]
        bos = generation.typed("decoder_start_token_id", int)
        eos = generation.typed("eos_token_id", int | list[int], [])
        if isinstance(eos, list):
            eos = eos[0] if eos else self.ids["</s>"]
        for index in (bos, eos, *suppressed):
            if not 0 <= index < rows:
                raise generation.damaged(f"the special token {index} is not in the vocabulary")
        return {
            "models": (self.model,),
            "tokens": tuple(tokens_by_id.get(index, f"<unused {index}>") for index in range(rows)),
            "control_ids": tuple(sorted({*control_ids, eos, self.ids["<unk>"]})),
            "bos": bos,
            "eos": eos,
            "unknown": self.ids["<unk>"],
            "suppressed": tuple(sorted(set(suppressed) - {eos})),
        }


class _AddedToken(NamedTuple):
    text: str
    id: int
    is_special: bool


def sentencepiece_file(repository: Repository, name: str) -> Tokenizer:
    """Reads a SentencePiece model, with its own ids."""
    model = repository.file(name).read_bytes()
    processor = _load_processor(model, f"{repository.name}: its {name}")
    pieces = processor.id_to_piece(list(range(processor.get_piece_size())))
    special = [piece for index, piece in enumerate(pieces) if processor.is_control(index)]
    return Tokenizer(model, {piece: index for index, piece in enumerate(pieces)}, special)


def vocab_json(repository: Repository) -> dict[str, int]:
    """Returns the id of each token, for the families whose ids are not those of their SentencePiece model."""
    vocab = repository.json("vocab.json")
    return {token: vocab.typed(token, int) for token in vocab}


def with_added(tokenizer: Tokenizer, repository: Repository) -> Tokenizer:
    """Adds the tokens to which tokenizer_config.json gives an id."""
    tokens_by_id = repository.json("tokenizer_config.json", optional=True).child("added_tokens_decoder")
    if not all(index.isdecimal() for index in tokens_by_id):
        raise tokens_by_id.damaged("a key is no token id")
    return _with_tokens(tokenizer, [_added_token(tokens_by_id.child(index), int(index)) for index in tokens_by_id])


def with_special(tokenizer: Tokenizer, tokens: Collection[str]) -> Tokenizer:
    """Makes `tokens` special, so that text which spells one is cut into ordinary pieces."""
    proto, wanted = model_proto_class().FromString(tokenizer.model), set(tokens)
    for piece in proto.pieces:
        if piece.piece in wanted:
            piece.type = piece.CONTROL
    return Tokenizer(proto.SerializeToString(), tokenizer.ids, [*tokenizer.special, *tokens])


def tokenizer_json(repository: Repository) -> Tokenizer | None:
    """Rebuilds the SentencePiece model from tokenizer.json, if there is one. `transformers` 5 saves only that."""
    if not (content := repository.json("tokenizer.json", optional=True)):
        return None
    _check_sentencepiece(repository, content)
    proto, model = model_proto_class()(), content.child("model")
    vocab = model.typed("vocab", list[tuple[str, float]] | dict[str, int])
    if isinstance(vocab, list):
        scores = dict(vocab)
        ids = {piece: index for index, (piece, _) in enumerate(vocab)}
    else:  # A pair is merged in the order of the piece that it makes.
        proto.trainer_spec.model_type, ids = proto.trainer_spec.BPE, vocab
        scores = {piece: -index for piece, index in ids.items()}
    added = [_added_token(token, token.typed("id", int)) for token in content.children("added_tokens")]
    special = ["<s>", "</s>", "<pad>", *(token.text for token in added if token.is_special)]
    kinds = dict.fromkeys(special, "CONTROL") | {"<unk>": "UNKNOWN"}
    # The byte pieces show that the model was trained with byte fallback, even where the converted file omits it.
    if all(piece in ids for piece in _BYTE_PIECES):
        proto.trainer_spec.byte_fallback = True
        kinds |= dict.fromkeys(_BYTE_PIECES, "BYTE")
    for piece, score in scores.items():
        proto.pieces.add(piece=piece, score=score, type=kinds.get(piece, "NORMAL"))
    proto.normalizer_spec.precompiled_charsmap = _normalization_rules(repository, content.child("normalizer"))
    tokenizer = _with_tokens(Tokenizer(proto.SerializeToString(), ids, special), added)
    _load_processor(tokenizer.model, content.place)
    return tokenizer


def not_sentencepiece(repository: Repository, kind: str) -> UserError:
    """Returns the error for a tokenizer of another kind."""
    return UserError(
        f"{repository.name}: its tokenizer is of the kind {kind}. nmt-jax imports only models with a SentencePiece "
        "vocabulary. Give another model."
    )


def _check_sentencepiece(repository: Repository, content: JsonObject) -> None:
    """Refuses a tokenizer.json that is no converted SentencePiece model, as we would cut its text wrongly."""
    model_kind = content.child("model").typed("type", str, "Unigram")  # Early files do not name it.
    if model_kind not in ("Unigram", "BPE"):
        raise not_sentencepiece(repository, model_kind)
    for step in _steps(content.child("pre_tokenizer"), "pretokenizers"):
        if step.typed("type", str) not in ("Metaspace", "WhitespaceSplit"):
            raise not_sentencepiece(repository, step["type"])


def _steps(stage: JsonObject, key: str) -> list[JsonObject]:
    """Returns the steps of a stage of tokenizer.json, which is null, one step, or a sequence under `key`."""
    if key in stage:
        return stage.children(key)
    return [stage] if stage else []


def _normalization_rules(repository: Repository, normalizer: JsonObject) -> bytes:
    """Returns SentencePiece's character map. Steps that only tidy spaces are what SentencePiece does anyway."""
    rules = b""
    for step in _steps(normalizer, "normalizers"):
        kind = step.typed("type", str)
        if kind == "Precompiled":
            encoded = step.typed("precompiled_charsmap", str, "")
            try:
                rules = base64.b64decode(encoded)
            except ValueError:
                raise step.damaged("precompiled_charsmap is not in Base64") from None
        elif kind != "Strip" and (kind, step.get("pattern")) != ("Replace", {"Regex": " {2,}"}):
            raise UserError(
                f"{repository.name}: its tokenizer.json normalises text by {kind}, which nmt-jax cannot do. "
                "Put the publisher's tokenizer in its place."
            )
    return rules


def _load_processor(model: bytes, place: str) -> sentencepiece.SentencePieceProcessor:
    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(model)
    except (RuntimeError, ValueError):
        raise UserError(f"{place} is damaged. Download or save it again.") from None
    return processor


def _added_token(token: JsonObject, index: int) -> _AddedToken:
    return _AddedToken(token.typed("content", str), index, token.typed("special", bool, False))


def _with_tokens(tokenizer: Tokenizer, added: Iterable[_AddedToken]) -> Tokenizer:
    """Adds tokens. One that is not special is matched whole wherever the text has it."""
    added = [token for token in added if token.text and token.text not in tokenizer.ids]
    proto = model_proto_class().FromString(tokenizer.model)
    pieces = {piece.piece for piece in proto.pieces}
    for token in added:
        if not token.is_special and token.text not in pieces:
            proto.pieces.add(piece=token.text, type="USER_DEFINED")
    ids = tokenizer.ids | {token.text: token.id for token in added}
    special = [*tokenizer.special, *(token.text for token in added if token.is_special)]
    return Tokenizer(proto.SerializeToString(), ids, special)
