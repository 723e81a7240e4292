"""Marian, which the OPUS-MT models are. One with several target languages reads a token such as `>>deu<<` first."""

import re

from nmt_jax.checkpoints.pretrained import bart, tokenizers
from nmt_jax.checkpoints.pretrained.mapping import Converted
from nmt_jax.checkpoints.pretrained.repository import Repository
from nmt_jax.errors import UserError
from nmt_jax.text import languages
from nmt_jax.vocab.imported import ImportedVocabulary
from nmt_jax.vocab.language_tokens import LanguageTokens


def read(repository: Repository) -> Converted:
    """Converts a Marian model."""
    tokenizer_config = repository.json("tokenizer_config.json", optional=True)
    if tokenizer_config.get("separate_vocabs"):
        raise UserError(
            f"{repository.name} has separate_vocabs for source and target. Give a model with one vocabulary."
        )
    settings, weights = bart.read(repository, norm_first=False, positions="sinusoidal")
    source, target = (tokenizers.sentencepiece_file(repository, name) for name in ("source.spm", "target.spm"))
    ids = tokenizers.vocab_json(repository)
    tokens_by_code = {match[1]: token for token in ids if (match := re.fullmatch(">>(.+)<<", token))}
    tokenizer = tokenizers.with_added(
        tokenizers.Tokenizer(source.model, ids, ["<pad>", *tokens_by_code.values()]), repository
    )
    fields = tokenizer.vocabulary_fields(repository, weights["embedding.matrix"].shape[0])
    language_tokens = LanguageTokens("target", ">>{}<<", tuple(tokens_by_code)) if tokens_by_code else LanguageTokens()
    for side in ("source_lang", "target_lang"):  # Some name a group of languages, which is no default.
        code = tokenizer_config.typed(side, str, "")
        is_selectable = (
            side == "source_lang" or not tokens_by_code or languages.offered_for(code, language_tokens.codes)
        )
        if languages.is_one_language(code) and is_selectable:
            settings[f"data.{side}"] = code
    return Converted(
        settings,
        ImportedVocabulary(**{**fields, "models": (tokenizer.model, target.model)}, language_tokens=language_tokens),
        weights,
    )
