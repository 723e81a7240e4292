"""The vocabulary of an imported model: SentencePiece splits the text, and the publisher's list gives the ids."""

import base64
import collections
import dataclasses
import functools
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import sentencepiece

from nmt_jax.errors import UserError, argument
from nmt_jax.records import SIDES, SOURCE, TARGET, Direction, SpecialIds
from nmt_jax.vocab.base import (
    SPACE,
    CorpusReader,
    Coverage,
    LossCounts,
    TokenizerSpec,
    Vocabulary,
    empty_loss_counts,
    mean_mixture,
    newline_ids,
)
from nmt_jax.vocab.language_tokens import LanguageTokens
from nmt_jax.vocab.subwords import encoding_threads, model_proto_class

_MODEL_INDEX = {SOURCE: 0, TARGET: -1}  # Of each side, in `ImportedVocabulary.models`.
_NEVER_PRESERVED = {" ", SPACE, "\ufeff", "\ufffd"}
_MAX_SIMILAR_CHARACTERS = 32
_LEAN = 0.75  # How much an added letter takes of what sets a similar letter's pieces apart from those of its script.
_MAX_PIECES_OF_INITIAL = 64


@dataclasses.dataclass(frozen=True, repr=False)
class ImportedVocabulary(Vocabulary):
    """A publisher's tokenizer, which may normalise text and lose characters until `extend` adds them."""

    kind = "imported"
    is_pretrained = True

    models: tuple[bytes, ...]  # SentencePiece models: one for both sides, or the source's and the target's.
    tokens: tuple[str, ...]
    control_ids: tuple[int, ...]  # The tokens that stand for no text.
    bos: int
    eos: int
    unknown: int
    suppressed: tuple[int, ...]  # The ids that the publisher bars from the output.
    language_tokens: LanguageTokens = LanguageTokens()
    direction: Direction | None = None  # None until a direction is set.
    added_token_origins: tuple[tuple[int, ...], ...] = ()

    @property
    def size(self) -> int:
        return len(self.tokens)

    @functools.cached_property
    def special(self) -> SpecialIds:
        suppressed = tuple(sorted({*self.suppressed, *newline_ids(self.tokens)}))
        return SpecialIds(self.bos, self.eos, suppressed, self.unknown, self._prefix_ids[TARGET])

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        return [[*self._prefix_ids[side], *ids, self.eos] for ids in self._encode_text(texts, side)]

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        text_ids = ids[len(self._prefix_ids[side]) :]
        pieces = [self.tokens[token_id] for token_id in text_ids if token_id not in self._control_set]
        return self._tokenizers[side].decode_pieces(pieces).replace(SPACE, " ").strip() if pieces else ""

    def has_gap(self, ids: Sequence[int]) -> bool:
        """`decode` drops every control token, so T5's `<extra_id_0>` leaves a gap as the unknown token does."""
        return not self._control_set.isdisjoint(set(ids).difference(self._prefix_ids[TARGET]))

    def for_direction(self, direction: Direction) -> "ImportedVocabulary":
        direction = self.language_tokens.override_direction(self.direction or Direction(), direction)
        self.language_tokens.log_direction(direction)
        return self if direction == self.direction else dataclasses.replace(self, direction=direction)

    def with_languages(self, *directions: Direction, related: str = "") -> "ImportedVocabulary":
        scheme = self.language_tokens
        is_multilingual = len(directions) > 1
        if is_multilingual and directions[0].prefix:
            raise UserError(
                f"A multilingual run makes each direction's prefix from its languages. Leave out {argument('prefix')}."
            )
        target_langs = {direction.target_lang for direction in directions}
        if scheme.marks == "none" and not scheme.instruction and len(target_langs) > 1:
            raise UserError("This parent cannot be told which language to write. Train one target language at a time.")
        first = scheme.override_direction(self.direction or Direction(), directions[0])
        new_codes = scheme.new_languages([first, *directions[1:]], related)
        origins = {
            scheme.token(code): [self.tokens.index(scheme.token(relative)) for relative in relatives]
            for code, relatives in new_codes.items()
        }
        vocab = dataclasses.replace(
            dataclasses.replace(self, added_token_origins=())._append_tokens(origins),
            control_ids=(*self.control_ids, *range(self.size, self.size + len(new_codes))),
            language_tokens=dataclasses.replace(scheme, codes=(*scheme.codes, *new_codes), known_prefixes=()),
            direction=None if is_multilingual else first,
        )
        return vocab if is_multilingual else vocab.for_direction(first)

    def extend(self, corpus: CorpusReader) -> tuple["ImportedVocabulary", Coverage]:
        before, missing = self._count_losses(corpus)
        target_characters = {character for side, texts in corpus() if side == TARGET for character in "".join(texts)}
        vocab = self._preserve_characters(target_characters)
        after, missing = (before, missing) if vocab is self else vocab._count_losses(corpus)
        # Any word may begin a sentence, and a short text does not show every capital.
        capitals = [letter.title() for letter in target_characters if letter.islower() and letter.title() != letter]
        missing[TARGET] |= {piece for pieces in vocab._tokenize(capitals, TARGET) for piece in pieces}.difference(
            vocab._piece_ids
        )
        # A new character can change how the text around it is split, so this repeats until nothing is missing.
        while (larger := vocab._add_pieces(missing)) != vocab:
            vocab = larger
            after, missing = vocab._count_losses(corpus)
        added = vocab.tokens[vocab.size - len(vocab.added_token_origins) :]
        return vocab, {"before": before, "after": after, "added": list(added)}

    def added_token_mixtures(self) -> list[dict[int, float]]:
        """An added letter starts as the unknown token, and leans towards the pieces that begin with a similar letter.

        The parent read and wrote the unknown token in its place, so it knows where one belongs and what follows it.
        The lean puts `Ä` ahead of both `Ö` and the unknown token wherever a word with `ä` would fit. Other tokens start
        as a mean, well behind: a symbol such as `{` can be frequent, and would rise to take the places of rare letters.
        """
        parent_size = self.size - len(self.added_token_origins)
        parents_pieces = {token: token_id for token, token_id in self._piece_ids.items() if token_id < parent_size}
        alphabet, by_initial = Alphabet(parents_pieces), collections.defaultdict(list)
        for piece, token_id in parents_pieces.items():
            by_initial[piece.removeprefix(SPACE)[:1]].append(token_id)

        def leaning_towards(letter: str) -> dict[int, float]:
            mixture, peers = collections.defaultdict(float, {self.unknown: 1.0}), alphabet.peers(letter)
            for initial, weight in [(letter, _LEAN), *((peer, -_LEAN / len(peers)) for peer in peers)]:
                for token_id, share in mean_mixture(by_initial[initial][:_MAX_PIECES_OF_INITIAL]).items():
                    mixture[token_id] += weight * share
            return dict(mixture)

        mixtures = []
        for token, origins in zip(self.tokens[parent_size:], self.added_token_origins, strict=True):
            if origins[0] != self.unknown or not token.isalpha():
                mixtures.append(mean_mixture(origins))
            elif len(origins) == 2:
                mixtures.append(leaning_towards(self.tokens[origins[1]]))
            else:  # No one letter is like it.
                mixtures.append({self.unknown: 1.0})
        return mixtures

    def tokenizer_spec(self) -> TokenizerSpec:
        return TokenizerSpec(
            source_model=self.models[_MODEL_INDEX[SOURCE]],
            target_model=self.models[_MODEL_INDEX[TARGET]],
            tokens=self.tokens,
            control_ids=self.control_ids,
            source_prefix=self._prefix_ids[SOURCE],
            languages={code: self.language_tokens.token(code) for code in self.language_tokens.codes},
            language_marks=self.language_tokens.marks,
            tidy_spaces=True,
        )

    def to_bytes(self) -> bytes:
        stored = {
            "models": [base64.b64encode(model).decode() for model in self.models],
            "tokens": self.tokens,
            "silent": self.control_ids,
            "start": self.bos,
            "end": self.eos,
            "unknown": self.unknown,
            "barred": self.suppressed,
            "cues": self.language_tokens.to_json(),
            "direction": self.direction,
            "origins": self.added_token_origins,
        }
        return json.dumps(stored, ensure_ascii=False).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        stored = json.loads(content)
        return cls(
            models=tuple(map(base64.b64decode, stored["models"])),
            tokens=tuple(stored["tokens"]),
            control_ids=tuple(stored["silent"]),
            bos=stored["start"],
            eos=stored["end"],
            unknown=stored["unknown"],
            suppressed=tuple(stored["barred"]),
            language_tokens=LanguageTokens.from_json(stored["cues"]),
            direction=Direction(*stored["direction"]) if stored["direction"] else None,
            added_token_origins=tuple(map(tuple, stored["origins"])),
        )

    @functools.cached_property
    def _tokenizers(self) -> dict[str, sentencepiece.SentencePieceProcessor]:
        tokenizers = [sentencepiece.SentencePieceProcessor(model_proto=model) for model in self.models]
        return {side: tokenizers[index] for side, index in _MODEL_INDEX.items()}

    @functools.cached_property
    def _control_set(self) -> frozenset[int]:
        return frozenset(self.control_ids)

    @functools.cached_property
    def _piece_ids(self) -> dict[str, int]:
        """The id of each piece. Control tokens are left out, so that no text has a special meaning."""
        return {token: token_id for token_id, token in enumerate(self.tokens) if token_id not in self._control_set}

    @functools.cached_property
    def _prefix_ids(self) -> dict[str, tuple[int, ...]]:
        """The ids that begin each side: the language tokens, and on the source the prefix."""
        if self.direction is None:
            return dict.fromkeys(SIDES, ())
        scheme = self.language_tokens
        language_ids = tuple(map(self.tokens.index, scheme.tokens(self.direction)))
        prefix = scheme.prefix(self.direction).strip()
        # A prefix may be a control token itself, such as `>>deu<<` or `<2de>`.
        control_prefix = [token_id for token_id in self.control_ids if self.tokens[token_id] == prefix]
        source_ids: list[int] = []
        for token_id in (*language_ids[:1], *control_prefix):
            if scheme.before_token:
                source_ids.append(self.tokens.index(scheme.before_token))
            source_ids.append(token_id)
        if not control_prefix:
            source_ids += self._encode_text([prefix], SOURCE)[0]
        return {SOURCE: tuple(source_ids), TARGET: language_ids[1:]}

    def _tokenize(self, texts: Sequence[str], side: str) -> list[list[str]]:
        return self._tokenizers[side].encode(list(texts), out_type=str, num_threads=encoding_threads(texts))

    def _encode_text(self, texts: Sequence[str], side: str) -> list[list[int]]:
        """Returns the ids of each text, with no prefix or EOS."""
        look_up, unknown = self._piece_ids.get, self.unknown
        return [[look_up(piece, unknown) for piece in pieces] for pieces in self._tokenize(texts, side)]

    def _count_losses(self, corpus: CorpusReader) -> tuple[LossCounts, dict[str, set[str]]]:
        """Returns, for each side, the counts of what is lost, and the pieces that have no id."""
        counts = empty_loss_counts()
        missing: dict[str, set[str]] = {side: set() for side in SIDES}
        for side, texts in corpus():
            pieces = collections.Counter(piece for line in self._tokenize(texts, side) for piece in line)
            unknown_pieces = pieces.keys() - self._piece_ids.keys()
            missing[side] |= unknown_pieces
            counts[side]["tokens"] += pieces.total()
            counts[side]["unknown"] += sum(pieces[piece] for piece in unknown_pieces)
            counts[side]["lines"] += len(texts)
            for text in texts:
                if self._tokenizers[side].normalize(text).replace(SPACE, " ").split() != text.split():
                    counts[side]["normalised_lines"] += 1
        return counts, missing

    def _preserve_characters(self, characters: set[str]) -> "ImportedVocabulary":
        """Returns a vocabulary whose target tokenizer normalises none of `characters`.

        They become user-defined pieces, which SentencePiece leaves as they are.
        """
        tokenizer = self._tokenizers[TARGET]
        normalised = sorted(
            character
            for character in characters - _NEVER_PRESERVED
            if unicodedata.category(character) not in ("Cc", "Zl", "Zp")
            and character not in "".join(tokenizer.encode(f"0{character}0", out_type=str))
        )
        if not normalised:
            return self
        proto = model_proto_class().FromString(self.models[_MODEL_INDEX[TARGET]])
        existing = {piece.piece: piece for piece in proto.pieces}
        for character in normalised:
            piece = existing.get(character) or proto.pieces.add(piece=character)
            piece.type = piece.USER_DEFINED
        return dataclasses.replace(self, models=(self.models[_MODEL_INDEX[SOURCE]], proto.SerializeToString()))

    def _add_pieces(self, missing: Mapping[str, set[str]]) -> "ImportedVocabulary":
        """Returns a vocabulary with tokens for each side's `missing` pieces.

        Such a piece is a run of characters that SentencePiece lacks, or one of its own pieces that has no id.
        """
        models = list(self.models)
        new_tokens: set[str] = set()
        for side, index in _MODEL_INDEX.items():
            tokenizer = sentencepiece.SentencePieceProcessor(model_proto=models[index])
            unknown_id = tokenizer.unk_id()
            runs = {piece for piece in missing[side] if tokenizer.piece_to_id(piece) == unknown_id}
            characters = set("".join(runs)) - {"\0"}  # SentencePiece refuses a piece with a null.
            new_tokens |= characters | (missing[side] - runs)
            if new := sorted(character for character in characters if tokenizer.piece_to_id(character) == unknown_id):
                models[index] = _add_characters(models[index], new)
        alphabet = Alphabet(self._piece_ids)
        origins = {}
        for token in sorted(new_tokens - self._piece_ids.keys()):
            similar_ids = [self._piece_ids[similar] for character in token for similar in alphabet.similar(character)]
            origins[token] = [self.unknown, *similar_ids]
        return dataclasses.replace(self._append_tokens(origins), models=tuple(models))

    def _append_tokens(self, origins: Mapping[str, Sequence[int]]) -> "ImportedVocabulary":
        """Appends the keys of `origins`. Of the ids that each starts from, only those of the parent are kept."""
        parent_size = self.size - len(self.added_token_origins)
        parent_ids = (tuple(token_id for token_id in ids if token_id < parent_size) for ids in origins.values())
        return dataclasses.replace(
            self, tokens=(*self.tokens, *origins), added_token_origins=(*self.added_token_origins, *parent_ids)
        )


class Alphabet:
    """The single characters among a vocabulary's tokens, which must come with the most frequent first."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self._characters = dict.fromkeys(token for token in tokens if len(token) == 1)
        self._by_script = collections.defaultdict(list)
        self._by_category = collections.defaultdict(list)
        for character in self._characters:
            self._by_script[_script_and_category(character)].append(character)
            self._by_category[unicodedata.category(character)[0]].append(character)

    def similar(self, character: str) -> list[str]:
        """Returns the known characters that are most like `character`.

        That is itself, its other case or its base letter, or else the most frequent of its script and category.
        """
        without_accents = unicodedata.normalize("NFD", character)[0]
        for candidate in (character, character.swapcase(), without_accents, _latin_base_letter(character)):
            if candidate in self._characters:
                return [candidate]
        return self.peers(character)

    def peers(self, character: str) -> list[str]:
        """Returns the most frequent characters of the script and category of `character`, or else of its category."""
        same_script = self._by_script[_script_and_category(character)]
        return (same_script or self._by_category[unicodedata.category(character)[0]])[:_MAX_SIMILAR_CHARACTERS]


def _script_and_category(character: str) -> tuple[str, str]:
    return unicodedata.name(character, "").partition(" ")[0], unicodedata.category(character)


def _latin_base_letter(character: str) -> str:
    """Returns the letter in a Unicode name such as LATIN SMALL LETTER B WITH HOOK, or "" if there is none."""
    match = re.fullmatch(r"LATIN (SMALL|CAPITAL) .*?\b([A-Z])\b.*", unicodedata.name(character, ""))
    if not match:
        return ""
    return match[2].lower() if match[1] == "SMALL" else match[2]


def _add_characters(model: bytes, characters: Sequence[str]) -> bytes:
    """Adds pieces to a SentencePiece model, with the lowest score, so that text without them is split as before."""
    proto = model_proto_class().FromString(model)
    lowest_score = min(piece.score for piece in proto.pieces)
    for character in characters:
        proto.pieces.add(piece=character, score=lowest_score)
    return proto.SerializeToString()
