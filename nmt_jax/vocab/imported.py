"""The vocabulary of an imported model: SentencePiece cuts the text, and a list gives each piece its id."""

import base64
import collections
import dataclasses
import functools
import json
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import sentencepiece

from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, SOURCE, TARGET, Direction, SpecialIds
from nmt_jax.vocab.base import Sample, TokenizerSpec, line_ends
from nmt_jax.vocab.characters import Alphabet
from nmt_jax.vocab.language_tokens import LanguageTokens
from nmt_jax.vocab.pieces import model_type

SPACE = "\u2581"
_NOT_KEPT = f" {SPACE}\ufeff\ufffd"


@dataclasses.dataclass(frozen=True, repr=False)
class ImportedVocabulary:
    """Implements `Vocabulary`. It normalises text as its publisher did, and has an unknown token."""

    kind: ClassVar[str] = "imported"
    source_size: ClassVar[int] = 0

    models: tuple[bytes, ...]  # One for both sides, or the source's and the target's.
    tokens: tuple[str, ...]
    silent: tuple[int, ...]
    start: int
    end: int
    unknown: int
    barred: tuple[int, ...]
    cues: LanguageTokens = LanguageTokens()
    direction: Direction | None = None  # None until it is directed.
    origins: tuple[tuple[int, ...], ...] = ()

    @property
    def size(self) -> int:
        return len(self.tokens)

    @functools.cached_property
    def special(self) -> SpecialIds:
        never = tuple(sorted({*self.barred, *line_ends(self.tokens)}))
        return SpecialIds(self.start, self.end, never, self.unknown, self._leads[TARGET])

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        return [[*self._leads[side], *ids, self.end] for ids in self._bare(texts, side)]

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        pieces = [self.tokens[index] for index in ids[len(self._leads[side]) :] if index not in self._silent]
        return self._cutters[side].decode_pieces(pieces).replace(SPACE, " ").strip() if pieces else ""

    def for_direction(self, direction: Direction) -> "ImportedVocabulary":
        direction = self.cues.redirected(direction, self.direction or Direction())
        self.cues.report(direction)
        return self if direction == self.direction else dataclasses.replace(self, direction=direction)

    def with_languages(self, *directions: Direction, related: str = "") -> "ImportedVocabulary":
        cues, (direction, *others) = self.cues, directions
        if others and direction.prefix:
            raise UserError("A multilingual run makes each direction's prefix from its languages. Leave out --prefix.")
        if cues.marks == "none" and not cues.instruction and len({one.target_lang for one in directions}) > 1:
            raise UserError("This parent cannot be told which language to write. Train one target language at a time.")
        direction = cues.redirected(direction, self.direction or Direction())
        new = cues.new_languages([direction, *others], related)
        origins = {cues.token(code): [self._id(cues.token(other)) for other in like] for code, like in new.items()}
        grown = dataclasses.replace(
            dataclasses.replace(self, origins=())._with_tokens(origins),
            silent=(*self.silent, *range(self.size, self.size + len(new))),
            cues=dataclasses.replace(cues, codes=(*cues.codes, *new), instructed=()),
            direction=None if others else direction,
        )
        return grown if others else grown.for_direction(direction)

    def extended(self, sample: Sample) -> tuple["ImportedVocabulary", dict[str, Any]]:
        """A new character can change how the text around it is cut, so it looks again until nothing is missing."""
        before, missing = self._survey(sample)
        grown = self._keeping({character for side, texts in sample() if side == TARGET for character in "".join(texts)})
        after, missing = (before, missing) if grown is self else grown._survey(sample)
        while (larger := grown._with_pieces(missing)) != grown:
            grown = larger
            after, missing = grown._survey(sample)
        added = grown.tokens[grown.size - len(grown.origins) :]
        return grown, {"before": before, "after": after, "added": list(added)}

    def tokenizer_spec(self) -> TokenizerSpec:
        languages = {code: self.cues.token(code) for code in self.cues.codes}
        return TokenizerSpec(
            self.models[0],
            self.models[-1],
            self.tokens,
            self.silent,
            self._leads[SOURCE],
            languages,
            self.cues.marks,
            tidy_spaces=True,
        )

    def to_bytes(self) -> bytes:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        fields |= {"models": [base64.b64encode(model).decode() for model in self.models], "cues": self.cues.stored()}
        return json.dumps(fields, ensure_ascii=False).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> "ImportedVocabulary":
        fields = json.loads(content, object_hook=lambda found: {name: _frozen(item) for name, item in found.items()})
        fields["models"] = tuple(map(base64.b64decode, fields["models"]))
        fields["direction"] = fields["direction"] and Direction(*fields["direction"])
        return cls(**{**fields, "cues": LanguageTokens(**fields["cues"])})

    @functools.cached_property
    def _cutters(self) -> dict[str, sentencepiece.SentencePieceProcessor]:
        cutters = [sentencepiece.SentencePieceProcessor(model_proto=model) for model in self.models]
        return {SOURCE: cutters[0], TARGET: cutters[-1]}

    @functools.cached_property
    def _silent(self) -> frozenset[int]:
        return frozenset(self.silent)

    @functools.cached_property
    def _text_ids(self) -> dict[str, int]:
        """Without the silent tokens, so that no text has a special meaning."""
        return {token: index for index, token in enumerate(self.tokens) if index not in self._silent}

    @functools.cached_property
    def _leads(self) -> dict[str, tuple[int, ...]]:
        """The ids that begin each side: the language tokens, and on the source the prefix."""
        if self.direction is None:
            return dict.fromkeys(SIDES, ())
        language_ids = tuple(map(self._id, self.cues.tokens(self.direction)))
        prefix = self.cues.prefix(self.direction).strip()
        # A prefix may be a special token itself, such as `>>deu<<` or `<2de>`.
        special_prefix = [index for index in self.silent if self.tokens[index] == prefix]
        source: list[int] = []
        for index in (*language_ids[:1], *special_prefix):
            if self.cues.before_token:
                source.append(self._id(self.cues.before_token))
            source.append(index)
        if not special_prefix:
            source += self._bare([prefix], SOURCE)[0]
        return {SOURCE: tuple(source), TARGET: language_ids[1:]}

    def _id(self, token: str) -> int:
        return self.tokens.index(token)

    def _cut(self, texts: Sequence[str], side: str) -> list[list[str]]:
        return self._cutters[side].encode(list(texts), out_type=str, num_threads=1 if len(texts) < 256 else -1)

    def _bare(self, texts: Sequence[str], side: str) -> list[list[int]]:
        find, unknown = self._text_ids.get, self.unknown
        return [[find(piece, unknown) for piece in pieces] for pieces in self._cut(texts, side)]

    def _survey(self, sample: Sample) -> tuple[dict[str, dict[str, int]], dict[str, set[str]]]:
        """For each side, counts of what is lost, and the pieces that have no id."""
        counts = {side: dict.fromkeys(("tokens", "unknown", "lines", "normalised_lines"), 0) for side in SIDES}
        missing: dict[str, set[str]] = {side: set() for side in SIDES}
        for side, texts in sample():
            cut = self._cut(texts, side)
            pieces = collections.Counter(piece for line in cut for piece in line)
            lacking = pieces.keys() - self._text_ids.keys()
            missing[side] |= lacking
            counts[side]["tokens"] += pieces.total()
            counts[side]["unknown"] += sum(pieces[piece] for piece in lacking)
            counts[side]["lines"] += len(texts)
            normal = (self._cutters[side].normalize(text).replace(SPACE, " ") for text in texts)
            counts[side]["normalised_lines"] += sum(a.split() != b.split() for a, b in zip(normal, texts, strict=True))
        return counts, missing

    def _keeping(self, characters: set[str]) -> "ImportedVocabulary":
        """The target's characters must come out as they went in. SentencePiece does not normalise a user's piece."""
        cutter = self._cutters[TARGET]
        printed = (one for one in characters - {*_NOT_KEPT} if unicodedata.category(one) not in ("Cc", "Zl", "Zp"))
        changed = sorted(one for one in printed if one not in "".join(cutter.encode(f"0{one}0", out_type=str)))
        if not changed:
            return self
        proto = model_type().FromString(self.models[-1])
        own = {piece.piece: piece for piece in proto.pieces}
        for character in changed:
            piece = own.get(character) or proto.pieces.add(piece=character)
            piece.type = piece.USER_DEFINED
        return dataclasses.replace(self, models=(self.models[0], proto.SerializeToString()))

    def _with_pieces(self, missing: Mapping[str, set[str]]) -> "ImportedVocabulary":
        """A missing piece is a run of characters that SentencePiece lacks, or one of its own that has no id."""
        models, wanted = list(self.models), set()
        for place, side in zip((0, -1), SIDES, strict=True):
            cutter = sentencepiece.SentencePieceProcessor(model_proto=models[place])
            runs = {piece for piece in missing[side] if cutter.piece_to_id(piece) == cutter.unk_id()}
            characters = set("".join(runs)) - {"\0"}  # SentencePiece refuses a piece with a null.
            wanted |= characters | (missing[side] - runs)
            new = sorted(character for character in characters if cutter.piece_to_id(character) == cutter.unk_id())
            models[place] = _with_characters(models[place], new) if new else models[place]
        alphabet, ids = Alphabet(self._text_ids), self._text_ids
        origins = {  # Partly the unknown token, so that a new piece does not start as likely as the one it is like.
            piece: [self.unknown, *(ids[near] for character in piece for near in alphabet.like(character))]
            for piece in sorted(wanted - ids.keys())
        }
        return dataclasses.replace(self._with_tokens(origins), models=tuple(models))

    def _with_tokens(self, origins: Mapping[str, Sequence[int]]) -> "ImportedVocabulary":
        older = (tuple(index for index in like if index < self.size - len(self.origins)) for like in origins.values())
        return dataclasses.replace(self, tokens=(*self.tokens, *origins), origins=(*self.origins, *older))


def _with_characters(model: bytes, characters: Sequence[str]) -> bytes:
    """They get the lowest score, so text that had no unknown character is cut as before."""
    proto = model_type().FromString(model)
    lowest = min(piece.score for piece in proto.pieces)
    for character in characters:
        proto.pieces.add(piece=character, score=lowest)
    return proto.SerializeToString()


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
