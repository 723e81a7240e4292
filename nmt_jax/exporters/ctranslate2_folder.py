"""The `ctranslate2` format: CTranslate2's own files, the tokenizer, and a model folder's description of the model."""

import hashlib
import os
from pathlib import Path
from typing import Any

from etils import epath

from nmt_jax.checkpoints import model_folder, quantization
from nmt_jax.checkpoints.inventory import VOCABULARY_MAP
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.errors import UserError, argument
from nmt_jax.exporters import ctranslate2_spec, tokenizer
from nmt_jax.inference import shortlist
from nmt_jax.inference.backends.base import length_limit
from nmt_jax.inference.backends.ctranslate2_backend import FORMAT_VERSION, MANIFEST, PATIENCE, library, own_files
from nmt_jax.io import writing


def convert(model: StoredModel, dtype: str | None) -> tuple[Any, str]:
    """Returns CTranslate2's specification of a model, and its dtype. Raises UserError if it cannot have one."""
    if dtype not in (None, "float32", "int8"):
        raise UserError(f"{argument('dtype', dtype)}: a CTranslate2 export is in float32 or int8. Give one of those.")
    library()
    ctranslate2_spec.check(model.config)
    dtype = dtype or ("int8" if quantization.dtype_of(model.weights) == "int8" else "float32")
    return ctranslate2_spec.build(model, dtype), dtype


def save(folder: epath.Path, model: StoredModel, dtype: str | None) -> None:
    """Writes the export into `folder`, which is empty and local: CTranslate2 cannot write to a bucket."""
    spec, dtype = convert(model, dtype)
    spec.save(os.fspath(folder))
    if model.shortlist:
        writing.write_bytes(folder / VOCABULARY_MAP, shortlist.vocabulary_map(model))
    checksums = {}
    for name in own_files(model):
        with Path(folder, name).open("rb") as stream:
            checksums[name] = hashlib.file_digest(stream, "sha256").hexdigest()
    decode = model.config.decode
    manifest = {
        "format_version": FORMAT_VERSION,
        "ctranslate2_version": library().__version__,
        "step": model.step,
        "dtype": dtype,
        "sha256": checksums,
        "search": {
            "beam_size": decode.beam,
            "patience": PATIENCE,
            "length_penalty": decode.length_penalty,
            "length_ratio": decode.length_ratio,
            "length_margin": length_limit(0, decode) - 1,  # CTranslate2's limit leaves out EOS.
        },
        "tokenizer": tokenizer.save(folder, model.vocab),
    }
    writing.write_json(folder / MANIFEST, manifest)
    model_folder.save_description(folder, model)
