"""SentencePiece vocabularies of subwords, characters or bytes. Those that are trained here normalise nothing."""

import collections
import io
import itertools
import logging
from collections.abc import Iterable, Sequence
from typing import Any, Self

import sentencepiece

from nmt_jax.records import SOURCE, TARGET, SpecialIds
from nmt_jax.vocab.base import SPACE, TokenizerSpec, most_frequent, newline_ids
from nmt_jax.vocab.native import EOS, PAD, UNKNOWN, NativeVocabulary

log = logging.getLogger(__name__)

_RESERVED_PIECES = 3 + 256  # The special tokens, and one for each byte.
_LOSSLESS_PROBE = " A  ½…\u2581\t\U0010fffd "  # A model made elsewhere normalises some of this, or has no piece for it.
# SentencePiece reads `SPACE` in the text as a space. These rules, stored in the model, escape it with noncharacters.
_ESCAPES = [(SPACE, "\ufdd0\ufdd1"), ("\ufdd0", "\ufdd0\ufdd2")]


class SentencePieceVocabulary(NativeVocabulary):
    """A SentencePiece model, whose ids are used as they are."""

    kind = "sentencepiece"

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._tokenizer = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._tokens = self._tokenizer.id_to_piece(list(range(self._tokenizer.get_piece_size())))
        self._special = SpecialIds(EOS, EOS, suppressed=(PAD, UNKNOWN, *newline_ids(self._tokens)), unknown=UNKNOWN)

    @property
    def size(self) -> int:
        return len(self._tokens)

    @property
    def special(self) -> SpecialIds:
        return self._special

    @property
    def lossless(self) -> bool:
        return self.decode(self.encode([_LOSSLESS_PROBE])[0]) == _LOSSLESS_PROBE

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        return self._tokenizer.encode(list(texts), add_eos=True, num_threads=encoding_threads(texts))

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        return self._tokenizer.decode([int(token_id) for token_id in ids if token_id != EOS])

    def tokenizer_spec(self) -> TokenizerSpec:
        return TokenizerSpec(self._model, self._model, self._tokens, control_ids=(PAD, EOS, UNKNOWN))

    def to_bytes(self) -> bytes:
        return self._model

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(content)


def train_subwords(texts: Sequence[str], size: int, algorithm: str = "bpe") -> SentencePieceVocabulary:
    """Learns `size` subwords with byte fallback: fewer if `texts` have too few, and more if their alphabet needs it."""
    # The trainer fails on a very long word, and gains nothing from the rest of a very long line.
    texts = [text[:2000] for text in texts]
    alphabet_size, character_coverage = _choose_alphabet(texts, size)
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*texts, "a"]),  # It needs one line that it does not skip.
        model_writer=model,
        model_type=algorithm,
        vocab_size=max(size, _RESERVED_PIECES + alphabet_size + 8),
        hard_vocab_limit=False,
        character_coverage=character_coverage,
        byte_fallback=True,
        normalizer=_normalizer(_ESCAPES, marks_spaces=True),
        max_sentence_length=10_000,
        pad_id=PAD,
        eos_id=EOS,
        unk_id=UNKNOWN,
        bos_id=-1,
        num_threads=1 if algorithm == "bpe" else 16,  # The subwords depend on this number.
        minloglevel=2,
    )
    vocab = _with_denormalizer(model_proto_class().FromString(model.getvalue()))
    if vocab.size == size:
        log.info("Vocabulary: %d pieces.", size)
    else:
        cause = "the corpus has no more" if vocab.size < size else "its characters and the 256 bytes need that many"
        log.info("Vocabulary: %d pieces, not %d: %s.", vocab.size, size, cause)
    return vocab


def train_characters(texts: Iterable[str], size: int, min_count: int = 1) -> SentencePieceVocabulary:
    """Gives a token to the `size` most frequent characters of `texts`. All others fall back to bytes."""
    counts = collections.Counter(itertools.chain.from_iterable(texts))
    for character in (" ", "\0", SPACE):  # The space has its piece in any case, and the other two cannot be pieces.
        del counts[character]
    characters = most_frequent(counts, size, min_count)

    proto = model_proto_class()()
    proto.trainer_spec.model_type = proto.trainer_spec.CHAR
    proto.trainer_spec.byte_fallback = True
    proto.normalizer_spec.ParseFromString(_normalizer(_ESCAPES, marks_spaces=True).serialized_normalizer_spec())
    proto.normalizer_spec.add_dummy_prefix = False
    piece_types = special_pieces()
    piece_types |= {f"<0x{byte:02X}>": proto.SentencePiece.BYTE for byte in range(256)}
    piece_types |= dict.fromkeys([SPACE, *characters], proto.SentencePiece.NORMAL)
    for piece, piece_type in piece_types.items():
        proto.pieces.add(piece=piece, score=0, type=piece_type)
    if counts:
        log.info("Vocabulary: the 256 bytes, and %d of %d characters.", len(characters), len(counts))
    else:
        log.info("Vocabulary: the 256 bytes.")
    return _with_denormalizer(proto)


def model_proto_class() -> Any:
    """Returns the protobuf class of a SentencePiece model. It is imported late, since translating does not need it."""
    from sentencepiece import sentencepiece_model_pb2

    return sentencepiece_model_pb2.ModelProto  # type: ignore[attr-defined]


def special_pieces() -> dict[str, int]:
    """Returns the text and the SentencePiece type of `PAD`, `EOS` and `UNKNOWN`, in that order."""
    types = model_proto_class().SentencePiece
    return {"<pad>": types.CONTROL, "</s>": types.CONTROL, "<unk>": types.UNKNOWN}


def encoding_threads(texts: Sequence[str]) -> int:
    """Returns SentencePiece's `num_threads` for `texts`: all cores, unless starting them costs more than it saves."""
    return 1 if len(texts) < 256 else -1


def _choose_alphabet(texts: Sequence[str], vocab_size: int) -> tuple[int, float]:
    """Returns how many characters get a token, and the share of the text that they cover.

    Rare characters are left to byte fallback when they would crowd out the merges.
    """
    characters: collections.Counter[str] = collections.Counter()
    for start in range(0, len(texts), 10_000):
        characters.update(" ".join(texts[start : start + 10_000]))
    counts = sorted(characters.values(), reverse=True)
    alphabet_size = min(len(counts), max(200, (vocab_size - _RESERVED_PIECES) * 3 // 4))
    coverage = max(0.98, sum(counts[:alphabet_size]) / sum(counts))
    while sum(counts[:alphabet_size]) < coverage * sum(counts):
        alphabet_size += max(1, alphabet_size // 50)
    return alphabet_size, coverage


def _with_denormalizer(proto: Any) -> SentencePieceVocabulary:
    """Returns the vocabulary of `proto`, with rules added that undo `_ESCAPES` when it decodes."""
    denormalizer = _normalizer([(escaped, plain) for plain, escaped in _ESCAPES], marks_spaces=False)
    proto.denormalizer_spec.ParseFromString(denormalizer.serialized_normalizer_spec())
    return SentencePieceVocabulary(proto.SerializeToString())


def _normalizer(rules: list[tuple[str, str]], *, marks_spaces: bool) -> sentencepiece.SentencePieceNormalizer:
    sentencepiece.set_min_log_level(2)
    return sentencepiece.SentencePieceNormalizer(
        norm_map=rules, add_dummy_prefix=marks_spaces, escape_whitespaces=marks_spaces, remove_extra_whitespaces=False
    )
