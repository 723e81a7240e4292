"""A SentencePiece vocabulary that changes no character."""

import collections
import io
import logging
from collections.abc import Sequence
from typing import Any

import sentencepiece

from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE, TARGET, Direction, SpecialIds
from nmt_jax.vocab.base import Sample, Spelling, line_ends

log = logging.getLogger(__name__)

_PAD, _END, _UNKNOWN = 0, 1, 2
_FIXED = 3 + 256  # The three above, and one piece a byte.
# SentencePiece reads its own space mark as a space. These rules, stored in the model, spell it with noncharacters.
_ESCAPES = [("\u2581", "\ufdd0\ufdd1"), ("\ufdd0", "\ufdd0\ufdd2")]


class Pieces:
    """Implements `Vocabulary`."""

    kind = "sentencepiece"
    origins = ()

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._processor = processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.size: int = processor.get_piece_size()
        self._tokens = processor.id_to_piece(list(range(self.size)))
        self.special = SpecialIds(_END, _END, never=(_PAD, _UNKNOWN, *line_ends(self._tokens)), unknown=_UNKNOWN)

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        return self._processor.encode(list(texts), add_eos=True, num_threads=1 if len(texts) < 256 else -1)

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        return self._processor.decode([int(index) for index in ids if index != _END])

    def directed(self, direction: Direction) -> "Pieces":
        if direction.prefix:
            raise UserError("--prefix is for imported models, such as T5, and this one is not. Leave it out.")
        return self

    def with_languages(self, direction: Direction, related: str = "") -> "Pieces":
        return self.directed(direction)

    def extended(self, sample: Sample) -> tuple["Pieces", dict[str, Any]]:
        return self, {}  # Its byte pieces spell any text.

    def spelling(self) -> Spelling:
        return Spelling(self._model, self._model, self._tokens, silent=(_PAD, _END, _UNKNOWN))

    def to_bytes(self) -> bytes:
        return self._model


def train_pieces(texts: Sequence[str], size: int) -> Pieces:
    """Learns byte-pair merges. There are fewer than `size` if `texts` have too few, but always enough to work."""
    from sentencepiece import sentencepiece_model_pb2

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
        model_type="bpe",
        vocab_size=max(size, _FIXED + alphabet + 8),
        hard_vocab_limit=False,
        character_coverage=coverage,
        byte_fallback=True,
        normalizer=_rules(_ESCAPES, spaces=True),
        max_sentence_length=10_000,
        pad_id=_PAD,
        eos_id=_END,
        unk_id=_UNKNOWN,
        bos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    proto = sentencepiece_model_pb2.ModelProto.FromString(model.getvalue())  # type: ignore[attr-defined]
    undo = _rules([(escaped, plain) for plain, escaped in _ESCAPES], spaces=False)
    proto.denormalizer_spec.ParseFromString(undo.serialized_normalizer_spec())
    pieces = Pieces(proto.SerializeToString())
    if pieces.size == size:
        log.info("Vocabulary: %d pieces.", size)
    else:
        cause = "the corpus has no more" if pieces.size < size else "its characters and the 256 bytes need that many"
        log.info("Vocabulary: %d pieces, not %d: %s.", pieces.size, size, cause)
    return pieces


def _rules(pairs: list[tuple[str, str]], *, spaces: bool) -> sentencepiece.SentencePieceNormalizer:
    sentencepiece.set_min_log_level(2)
    return sentencepiece.SentencePieceNormalizer(
        norm_map=pairs, add_dummy_prefix=spaces, escape_whitespaces=spaces, remove_extra_whitespaces=False
    )
