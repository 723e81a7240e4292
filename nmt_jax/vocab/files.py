"""Reads a vocabulary file that was made elsewhere. Its tokens keep their order, after our three special ones."""

import contextlib
import json
import logging

from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading
from nmt_jax.vocab.base import SPACE, from_nested_json
from nmt_jax.vocab.native import NativeVocabulary
from nmt_jax.vocab.separate import SeparateVocabularies
from nmt_jax.vocab.subwords import SentencePieceVocabulary, model_proto_class, special_pieces
from nmt_jax.vocab.words import WordVocabulary

log = logging.getLogger(__name__)

_MAX_BYTES, _MAX_TOKENS = 100_000_000, 1_000_000
_RESERVED = ("<pad>", "<s>", "</s>", "<unk>")  # By Sockeye and Marian.
_REMEDY = "Give a SentencePiece .model, a Sockeye .json or a Marian .yml vocabulary."


def read_vocabulary(name: str, side: str) -> NativeVocabulary:
    """Reads the file `name`. If it is one of ours with a vocabulary for each side, `side` says which to take."""
    with reading.open_bytes(name) as stream:
        content = stream.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise UserError(f"{name} is larger than the limit of {_MAX_BYTES // 10**6} MB. {_REMEDY}")
    suffix = paths.plain_name(name).suffix
    if suffix in (".model", ".spm"):
        vocab = _read_model(name, content, side)
    elif suffix in (".json", ".yml", ".yaml"):
        vocab = _word_vocabulary(name, _parse_json(name, content) if suffix == ".json" else _parse_yaml(name, content))
    else:
        raise UserError(f"{name}: its suffix names no format of vocabulary. {_REMEDY}")
    if vocab.size > _MAX_TOKENS:
        raise UserError(f"{name} has {vocab.size:,} tokens, and the limit is {_MAX_TOKENS:,}. Give a smaller one.")
    log.info("Vocabulary: %d tokens, from %s.", vocab.size, name)
    return vocab


def _read_model(name: str, content: bytes, side: str) -> NativeVocabulary:
    """Reads a SentencePiece model, or the `vocab.model` of a model that was trained from scratch."""
    from google.protobuf.message import DecodeError

    with contextlib.suppress(DecodeError, RuntimeError, OSError, ValueError, KeyError, TypeError):
        if not content.startswith(b"{"):
            return SentencePieceVocabulary(_renumber_pieces(content))
        if "words" in (stored := json.loads(content)):
            return WordVocabulary.from_bytes(content)
        inner = from_nested_json(stored.get("plain") or stored[side])
        return inner.by_side[side] if isinstance(inner, SeparateVocabularies) else inner
    raise UserError(f"{name} is no SentencePiece model, or is damaged. {_REMEDY}")


def _renumber_pieces(content: bytes) -> bytes:
    """Puts our special pieces first. SentencePiece splits text by scores, so the ids are free to change."""
    proto_class = model_proto_class()
    proto = proto_class.FromString(content)
    special = special_pieces()
    kept = [piece for piece in proto.pieces if piece.type not in special.values() and piece.piece not in special]
    if not kept:
        raise ValueError("no pieces")
    first = [proto_class.SentencePiece(piece=text, score=0, type=piece_type) for text, piece_type in special.items()]
    result = proto_class(pieces=[*first, *kept])
    proto.ClearField("pieces")
    result.MergeFrom(proto)
    spec = result.trainer_spec
    spec.pad_piece, spec.eos_piece, spec.unk_piece = special
    return result.SerializeToString()


def _parse_json(name: str, content: bytes) -> list[tuple[str, object]]:
    try:
        ids = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} is not JSON: {error}. {_REMEDY}") from None
    return list(ids.items()) if isinstance(ids, dict) else []


def _parse_yaml(name: str, content: bytes) -> list[tuple[str, object]]:
    """Reads the parser's events, since a YAML loader would turn the words `no`, `null` and `1.0` into other types."""
    import yaml  # It is slow to import, and few runs need it.

    texts, collections = [], 0
    try:
        for event in yaml.parse(content, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            if isinstance(event, yaml.CollectionStartEvent):
                collections += 1
            if collections > 1 or isinstance(event, yaml.SequenceStartEvent | yaml.AliasEvent):
                return []
            if isinstance(event, yaml.ScalarEvent):
                texts.append(event.value)
    except yaml.YAMLError as error:
        raise UserError(f"{name} is not YAML: {' '.join(str(error).split())}. {_REMEDY}") from None
    return list(zip(texts[::2], texts[1::2], strict=False))


def _word_vocabulary(name: str, entries: list[tuple[str, object]]) -> WordVocabulary:
    if not entries:
        raise UserError(f"{name} is not a plain list of tokens with their ids. {_REMEDY}")
    for token, token_id in entries:
        if not (str(token_id).isdecimal() and len(str(token_id)) < 20):
            raise UserError(f"{name}: the id of {token!r:.60} is {token_id!r:.60}, and not a whole number. {_REMEDY}")
    tokens = [token for token, _ in sorted(entries, key=lambda entry: int(str(entry[1]))) if token not in _RESERVED]
    words = [token for token in tokens if token.encode(errors="ignore").decode().split() == [token]]
    if len(words) < len(tokens):
        log.warning("%s: left out %d tokens that are no word, as with a space in them.", name, len(tokens) - len(words))
    if 10 * sum(word.startswith(SPACE) or word.endswith("@@") for word in words) > len(words):
        log.warning("%s lists subwords, but not how to make them. The text must be split into them already.", name)
    return WordVocabulary(words)
