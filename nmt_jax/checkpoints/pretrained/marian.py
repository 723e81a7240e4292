"""Marian, which the OPUS-MT models are. One with several target languages reads a token such as `>>deu<<` first."""

import re

from nmt_jax.checkpoints.pretrained import bart, tokenizers
from nmt_jax.checkpoints.pretrained.mapping import Mapped
from nmt_jax.checkpoints.pretrained.repository import Repository
from nmt_jax.errors import UserError
from nmt_jax.text import languages
from nmt_jax.vocab.imported import ImportedVocabulary
from nmt_jax.vocab.language_tokens import LanguageTokens


def read(repository: Repository) -> Mapped:
    stated = repository.json("tokenizer_config.json", optional=True)
    if stated.get("separate_vocabs"):
        raise UserError(
            f"{repository.name} has separate_vocabs for source and target. Give a model with one vocabulary."
        )
    settings, weights = bart.read(repository, norm_first=False, positions="sinusoidal")
    source, target = (tokenizers.sentencepiece_file(repository, name) for name in ("source.spm", "target.spm"))
    ids = tokenizers.vocab_json(repository)
    marks = {match[1]: token for token in ids if (match := re.fullmatch(">>(.+)<<", token))}
    tokenizer = tokenizers.with_added(tokenizers.Tokenizer(source.model, ids, ["<pad>", *marks.values()]), repository)
    fields = tokenizer.fields(repository, weights["embedding.matrix"].shape[0])
    cues = LanguageTokens("target", ">>{}<<", tuple(marks)) if marks else LanguageTokens()
    for side in ("source_lang", "target_lang"):  # Some name a group of languages, which is no default.
        code = stated.typed(side, str, "")
        askable = side == "source_lang" or not marks or languages.offered_for(code, cues.codes)
        if languages.is_one_language(code) and askable:
            settings[f"data.{side}"] = code
    return Mapped(
        settings,
        ImportedVocabulary(**{**fields, "models": (tokenizer.model, target.model)}, language_tokens=cues),
        weights,
    )
