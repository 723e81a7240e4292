"""Reads a vocabulary that was made elsewhere. Its tokens keep their order, behind our three special ones."""

import contextlib
import json
import logging

import yaml

from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading
from nmt_jax.vocab import KINDS
from nmt_jax.vocab.base import unpacked
from nmt_jax.vocab.pieces import SentencePieceVocabulary, model_type, special_pieces
from nmt_jax.vocab.sides import SeparateVocabularies
from nmt_jax.vocab.words import WordVocabulary

log = logging.getLogger(__name__)

_MOST_BYTES, _MOST_TOKENS = 100_000_000, 1_000_000
_RESERVED = ("<pad>", "<s>", "</s>", "<unk>")  # By Sockeye and Marian.
_WANTED = "Give a SentencePiece .model, a Sockeye .json or a Marian .yml vocabulary."


def read_vocabulary(name: str, side: str) -> SentencePieceVocabulary | WordVocabulary:
    """`side` chooses, if the file is one of ours that has a vocabulary for each."""
    with reading.open_bytes(name) as stream:
        content = stream.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise UserError(f"{name} is larger than the limit of {_MOST_BYTES // 10**6} MB. {_WANTED}")
    suffix = paths.plain_name(name).suffix
    if suffix in (".model", ".spm"):
        vocab = _of_model(name, content, side)
    elif suffix in (".json", ".yml", ".yaml"):
        vocab = _of_ids(name, _json_ids(name, content) if suffix == ".json" else _yaml_ids(name, content))
    else:
        raise UserError(f"{name}: its suffix names no format of vocabulary. {_WANTED}")
    if vocab.size > _MOST_TOKENS:
        raise UserError(f"{name} has {vocab.size:,} tokens, and the limit is {_MOST_TOKENS:,}. Give a smaller one.")
    log.info("Vocabulary: %d tokens, from %s.", vocab.size, name)
    return vocab


def _of_model(name: str, content: bytes, side: str) -> SentencePieceVocabulary | WordVocabulary:
    from google.protobuf.message import DecodeError

    with contextlib.suppress(DecodeError, RuntimeError, OSError, ValueError, KeyError, TypeError):
        if not content.startswith(b"{"):
            return SentencePieceVocabulary(_renumbered(content))
        if "words" in (parts := json.loads(content)):
            return WordVocabulary.from_bytes(content)
        inner = unpacked(parts.get("plain") or parts[side], KINDS)
        return inner.of[side] if isinstance(inner, SeparateVocabularies) else inner
    raise UserError(f"{name} is no SentencePiece model, or is damaged. {_WANTED}")


def _renumbered(content: bytes) -> bytes:
    """SentencePiece cuts text by its pieces' scores, so their places are free to change."""
    model = model_type()
    proto, piece = model.FromString(content), model.SentencePiece
    first = special_pieces()
    kept = [old for old in proto.pieces if old.type not in first.values() and old.piece not in first]
    if not kept:
        raise ValueError("no pieces")
    pieces = [*(piece(piece=text, score=0, type=kind) for text, kind in first.items()), *kept]
    result = model(pieces=pieces)
    proto.ClearField("pieces")
    result.MergeFrom(proto)
    spec = result.trainer_spec
    spec.pad_piece, spec.eos_piece, spec.unk_piece = first
    return result.SerializeToString()


def _json_ids(name: str, content: bytes) -> list[tuple[str, object]]:
    try:
        ids = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} is not JSON: {error}. {_WANTED}") from None
    return list(ids.items()) if isinstance(ids, dict) else []


def _yaml_ids(name: str, content: bytes) -> list[tuple[str, object]]:
    """Takes the parser's plain text, for a loader would turn the words `no`, `null` and `1.0` into other things."""
    texts, collections = [], 0
    try:
        for event in yaml.parse(content, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            collections += isinstance(event, yaml.CollectionStartEvent)
            if collections > 1 or isinstance(event, yaml.SequenceStartEvent | yaml.AliasEvent):
                return []
            if isinstance(event, yaml.ScalarEvent):
                texts.append(event.value)
    except yaml.YAMLError as error:
        raise UserError(f"{name} is not YAML: {' '.join(str(error).split())}. {_WANTED}") from None
    return list(zip(texts[::2], texts[1::2], strict=False))


def _of_ids(name: str, ids: list[tuple[str, object]]) -> WordVocabulary:
    if not ids:
        raise UserError(f"{name} is not a plain list of tokens with their ids. {_WANTED}")
    for token, number in ids:
        if not (str(number).isdecimal() and len(str(number)) < 20):
            raise UserError(f"{name}: the id of {token!r:.60} is {number!r:.60}, and not a whole number. {_WANTED}")
    tokens = [token for token, _ in sorted(ids, key=lambda entry: int(str(entry[1]))) if token not in _RESERVED]
    words = [token for token in tokens if token.encode(errors="ignore").decode().split() == [token]]
    if len(words) < len(tokens):
        log.warning("%s: left out %d tokens that are no word, as with a space in them.", name, len(tokens) - len(words))
    if 10 * sum(word.startswith("\u2581") or word.endswith("@@") for word in words) > len(words):
        log.warning("%s lists subwords, but not how to make them. The text must be split into them already.", name)
    return WordVocabulary(words)
