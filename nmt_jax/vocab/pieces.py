"""A SentencePiece vocabulary. Those that are made here change no character."""

import collections
import io
import itertools
import logging
from collections.abc import Iterable, Sequence
from typing import Any

import sentencepiece

from nmt_jax.records import SOURCE, TARGET, SpecialIds
from nmt_jax.vocab.base import TokenizerSpec, line_ends
from nmt_jax.vocab.own import END, PAD, UNKNOWN, Own
from nmt_jax.vocab.words import commonest

log = logging.getLogger(__name__)

_FIXED = 3 + 256  # The special pieces, and one a byte.
_FRAGILE = " A  ½…\u2581\t\U0010fffd "  # Another's model normalises some of this, or has no piece for it.
# SentencePiece reads its own space mark as a space. These rules, stored in the model, spell it with noncharacters.
_ESCAPES = [("\u2581", "\ufdd0\ufdd1"), ("\ufdd0", "\ufdd0\ufdd2")]


class SentencePieceVocabulary(Own):
    """Implements `Vocabulary`."""

    kind = "sentencepiece"

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._processor = processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.size: int = processor.get_piece_size()
        self._tokens = processor.id_to_piece(list(range(self.size)))
        self.special = SpecialIds(END, END, suppressed=(PAD, UNKNOWN, *line_ends(self._tokens)), unknown=UNKNOWN)
        self.lossless = self.decode(self.encode([_FRAGILE])[0]) == _FRAGILE

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        return self._processor.encode(list(texts), add_eos=True, num_threads=1 if len(texts) < 256 else -1)

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        return self._processor.decode([int(index) for index in ids if index != END])

    def tokenizer_spec(self) -> TokenizerSpec:
        return TokenizerSpec(self._model, self._model, self._tokens, silent=(PAD, END, UNKNOWN))

    def to_bytes(self) -> bytes:
        return self._model


def train_pieces(texts: Sequence[str], size: int, kind: str = "bpe") -> SentencePieceVocabulary:
    """Learns subwords. There are fewer than `size` if `texts` have too few, but always enough to work."""
    # The trainer fails on a very long word, and gains nothing from the rest of a very long line.
    texts = [text[:2000] for text in texts]
    characters: collections.Counter[str] = collections.Counter()
    for start in range(0, len(texts), 10_000):
        characters.update(" ".join(texts[start : start + 10_000]))
    counts = sorted(characters.values(), reverse=True)
    # Rare characters are left to the byte pieces when they would crowd out the merges.
    alphabet = min(len(counts), max(200, (size - _FIXED) * 3 // 4))
    coverage = max(0.98, sum(counts[:alphabet]) / sum(counts))
    while sum(counts[:alphabet]) < coverage * sum(counts):
        alphabet += max(1, alphabet // 50)
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*texts, "a"]),  # It needs one line that it does not skip.
        model_writer=model,
        model_type=kind,
        vocab_size=max(size, _FIXED + alphabet + 8),
        hard_vocab_limit=False,
        character_coverage=coverage,
        byte_fallback=True,
        normalizer=_rules(_ESCAPES, spaces=True),
        max_sentence_length=10_000,
        pad_id=PAD,
        eos_id=END,
        unk_id=UNKNOWN,
        bos_id=-1,
        num_threads=1 if kind == "bpe" else 16,  # The pieces depend on this number.
        minloglevel=2,
    )
    pieces = _unescaping(model_type().FromString(model.getvalue()))
    if pieces.size == size:
        log.info("Vocabulary: %d pieces.", size)
    else:
        cause = "the corpus has no more" if pieces.size < size else "its characters and the 256 bytes need that many"
        log.info("Vocabulary: %d pieces, not %d: %s.", pieces.size, size, cause)
    return pieces


def single_characters(texts: Iterable[str], most: int, least_count: int = 1) -> SentencePieceVocabulary:
    """Has a piece for up to `most` of the characters of `texts`, and spells all others in bytes."""
    counts = collections.Counter(itertools.chain.from_iterable(texts))
    for character in " \0\u2581":  # The space has its piece in any case, and the others cannot be one.
        del counts[character]
    proto, kinds = model_type()(), model_type().SentencePiece
    proto.trainer_spec.model_type, proto.trainer_spec.byte_fallback = proto.trainer_spec.CHAR, True
    proto.normalizer_spec.ParseFromString(_rules(_ESCAPES, spaces=True).serialized_normalizer_spec())
    proto.normalizer_spec.add_dummy_prefix = False
    fixed = special_pieces() | {f"<0x{byte:02X}>": kinds.BYTE for byte in range(256)}
    characters = commonest(counts, most, least_count)
    for text, kind in (fixed | dict.fromkeys(["\u2581", *characters], kinds.NORMAL)).items():
        proto.pieces.add(piece=text, score=0, type=kind)
    log.info("Vocabulary: the 256 bytes%s.", f", and {len(characters)} of {len(counts)} characters" * bool(counts))
    return _unescaping(proto)


def model_type() -> Any:
    """The class of a SentencePiece model's file. Importing it takes time that translating need not spend."""
    from sentencepiece import sentencepiece_model_pb2

    return sentencepiece_model_pb2.ModelProto  # type: ignore[attr-defined]


def special_pieces() -> dict[str, int]:
    """The text and the type of `PAD`, `END` and `UNKNOWN`, in that order."""
    kinds = model_type().SentencePiece
    return {"<pad>": kinds.CONTROL, "</s>": kinds.CONTROL, "<unk>": kinds.UNKNOWN}


def _unescaping(proto: Any) -> SentencePieceVocabulary:
    undo = _rules([(escaped, plain) for plain, escaped in _ESCAPES], spaces=False)
    proto.denormalizer_spec.ParseFromString(undo.serialized_normalizer_spec())
    return SentencePieceVocabulary(proto.SerializeToString())


def _rules(pairs: list[tuple[str, str]], *, spaces: bool) -> sentencepiece.SentencePieceNormalizer:
    sentencepiece.set_min_log_level(2)
    return sentencepiece.SentencePieceNormalizer(
        norm_map=pairs, add_dummy_prefix=spaces, escape_whitespaces=spaces, remove_extra_whitespaces=False
    )
