"""A vocabulary as plain SentencePiece files, with what a program needs to know to use them."""

from typing import Any

from etils import epath

from nmt_jax import files
from nmt_jax.vocab import Vocabulary

FILES = _SOURCE, _TARGET = "source.spm", "target.spm"


def save(folder: epath.Path, vocab: Vocabulary) -> dict[str, Any]:
    """Returns the entry for the export's manifest. It names tokens by their text."""
    spelling, special = vocab.spelling(), vocab.special
    files.write_bytes(folder / _SOURCE, spelling.source_model)
    files.write_bytes(folder / _TARGET, spelling.target_model)
    single = {"end": special.end, "unknown": special.unknown}
    lists = {
        "source_prefix": spelling.source_lead,
        "target_prefix": special.forced,
        "suppressed": special.never,
        "silent": spelling.silent,
    }
    return {
        "source_model": _SOURCE,
        "target_model": _TARGET,
        **{name: None if index is None else spelling.tokens[index] for name, index in single.items()},
        **{name: [spelling.tokens[index] for index in ids] for name, ids in lists.items()},
        "tidy_spaces": spelling.tidy_spaces,
        "language_marks": spelling.marks,
        "languages": dict(spelling.languages),
    }
