"""NLLB-200: the network of M2M-100, with another vocabulary which lists its language codes."""

import re

from nmt_jax.checkpoints.pretrained import bart, tokenizers
from nmt_jax.checkpoints.pretrained.mapping import Converted
from nmt_jax.checkpoints.pretrained.repository import Repository
from nmt_jax.errors import UserError
from nmt_jax.vocab.imported import ImportedVocabulary
from nmt_jax.vocab.language_tokens import LanguageTokens


def read(repository: Repository) -> Converted:
    """Converts an NLLB-200 model."""
    tokenizer_config = repository.json("tokenizer_config.json", optional=True)
    if tokenizer_config.get("legacy_behaviour"):
        raise UserError(
            f"{repository.name}: its tokenizer has legacy_behaviour, which puts the language after the text. "
            "If the model was not trained that way, set it to false in tokenizer_config.json."
        )
    settings, weights = bart.read(repository, norm_first=True, positions="fairseq")
    tokenizer = tokenizers.tokenizer_json(repository) or _from_sentencepiece(repository)
    codes = tuple(dict.fromkeys(token for token in tokenizer.special if re.fullmatch(r"\w+_[A-Z][a-z]{3}", token)))
    if not codes:
        raise UserError(f"{repository.name}: its tokenizer has no language codes. Put the publisher's in its place.")
    fields = tokenizer.vocabulary_fields(repository, weights["embedding.matrix"].shape[0])
    return Converted(
        {**settings, "decode.length_ratio": 3.0},
        ImportedVocabulary(**fields, language_tokens=LanguageTokens("both", codes=codes)),
        weights,
    )


def _from_sentencepiece(repository: Repository) -> tokenizers.Tokenizer:
    """Builds fairseq's ids: four special tokens in place of SentencePiece's three, the pieces, then the languages."""
    model, pieces, _ = tokenizers.sentencepiece_file(repository, "sentencepiece.bpe.model")
    ids = {piece: index + 1 for piece, index in pieces.items()} | {"<s>": 0, "<pad>": 1, "</s>": 2, "<unk>": 3}
    tokenizer = tokenizers.with_added(tokenizers.Tokenizer(model, ids, ["<s>", "<pad>"]), repository)
    if len(tokenizer.ids) > len(ids):
        return tokenizer
    special_tokens = repository.json("special_tokens_map.json", optional=True)
    codes = special_tokens.typed("additional_special_tokens", list[str], [])
    language_ids = {code: index for index, code in enumerate(codes, len(ids))}
    return tokenizers.Tokenizer(model, ids | language_ids, [*tokenizer.special, *language_ids])
