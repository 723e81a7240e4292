"""A vocabulary as plain SentencePiece files or a `tokenizer.json`, with what a program needs to know to use them."""

from typing import Any

from etils import epath

from nmt_jax.io import writing
from nmt_jax.records import SOURCE
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.prompted import PromptedVocabulary

_SOURCE, _TARGET, _JSON = "source.spm", "target.spm", "tokenizer.json"


def save(folder: epath.Path, vocab: Vocabulary) -> dict[str, Any]:
    """Writes the tokenizer's files, and returns the manifest's entry, which names tokens by their text."""
    spec, special = vocab.tokenizer_spec(), vocab.special
    if isinstance(vocab, PromptedVocabulary):
        writing.write_bytes(folder / _JSON, vocab.tokenizer_json.encode())
        end_tokens = [spec.tokens[index] for index in (special.eos, *special.other_eos)]
        return {"model": _JSON, "prompt": vocab.prompt, "end_tokens": end_tokens}
    for name, model in zip((_SOURCE, _TARGET), (spec.source_model, spec.target_model), strict=True):
        if model:
            writing.write_bytes(folder / name, model)
    source_tokens = spec.tokens_by_side[SOURCE]
    single_ids = {"end": special.eos, "unknown": special.unknown}
    id_lists = {
        "target_prefix": special.forced_prefix,
        "suppressed": special.suppressed,
        "silent": spec.control_ids,
    }
    return {
        "source_model": _SOURCE if spec.source_model else None,
        "target_model": _TARGET if spec.target_model else None,
        **{name: None if index is None else spec.tokens[index] for name, index in single_ids.items()},
        **{name: [spec.tokens[index] for index in ids] for name, ids in id_lists.items()},
        "source_prefix": [source_tokens[index] for index in spec.source_prefix],
        "source_end": source_tokens[special.eos],
        "tidy_spaces": spec.tidy_spaces,
        "language_marks": spec.language_marks,
        "languages": dict(spec.languages),
    }
