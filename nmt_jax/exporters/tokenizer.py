"""A vocabulary as plain SentencePiece files, with what a program needs to know to use them."""

from typing import Any

from etils import epath

from nmt_jax.io import writing
from nmt_jax.records import SOURCE
from nmt_jax.vocab import Vocabulary

_SOURCE, _TARGET = "source.spm", "target.spm"


def save(folder: epath.Path, vocab: Vocabulary) -> dict[str, Any]:
    """Returns the entry for the export's manifest. It names tokens by their text."""
    spelling, special = vocab.tokenizer_spec(), vocab.special
    for name, model in zip((_SOURCE, _TARGET), (spelling.source_model, spelling.target_model), strict=True):
        if model:
            writing.write_bytes(folder / name, model)
    source_tokens = spelling.tokens_by_side[SOURCE]
    single = {"end": special.eos, "unknown": special.unknown}
    lists = {
        "target_prefix": special.forced_prefix,
        "suppressed": special.suppressed,
        "silent": spelling.control_ids,
    }
    return {
        "source_model": _SOURCE if spelling.source_model else None,
        "target_model": _TARGET if spelling.target_model else None,
        **{name: None if index is None else spelling.tokens[index] for name, index in single.items()},
        **{name: [spelling.tokens[index] for index in ids] for name, ids in lists.items()},
        "source_prefix": [source_tokens[index] for index in spelling.source_prefix],
        "source_end": source_tokens[special.eos],
        "tidy_spaces": spelling.tidy_spaces,
        "language_marks": spelling.language_marks,
        "languages": dict(spelling.languages),
    }
