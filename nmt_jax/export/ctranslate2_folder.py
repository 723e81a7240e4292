"""The `ctranslate2` format: CTranslate2's own files, the tokenizer, and a model folder's description of the model."""

import dataclasses
import hashlib
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath

from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.errors import UserError
from nmt_jax.export import ctranslate2_spec, tokenizer
from nmt_jax.export.balancing import balanced
from nmt_jax.inference import precision
from nmt_jax.inference.backend import length_limit
from nmt_jax.inference.ctranslate2_backend import FORMAT_VERSION, MANIFEST, OWN_FILES, PATIENCE, library, own_files
from nmt_jax.io import writing

FILES = (MANIFEST, *OWN_FILES, *tokenizer.FILES)


def save(folder: epath.Path, model: StoredModel, dtype: str | None) -> None:
    """Whatever is refused, is refused before `folder` changes."""
    if dtype not in (None, "float32", "int8"):
        raise UserError(f"--dtype={dtype}: a CTranslate2 export is in float32 or int8. Give one of those.")
    version, stored = library().__version__, precision.dtype_of(model.weights)
    ctranslate2_spec.check(model.config)
    dtype = dtype or ("int8" if stored == "int8" else "float32")
    # CTranslate2 also maps each row's largest value to 127, so weights stored in int8 get the same integers again.
    spec = _spec(model, balance=dtype == "int8" and stored != "int8")
    spec.validate()
    spec.optimize(dtype)
    checksums = {}
    with tempfile.TemporaryDirectory() as local:  # CTranslate2 can write neither to a bucket nor atomically.
        spec.save(local)
        folder.mkdir(parents=True, exist_ok=True)
        for name in set(OWN_FILES) - set(own_files(model)):  # CTranslate2 would read those of an earlier export.
            (folder / name).unlink(missing_ok=True)
        for name in own_files(model):
            with Path(local, name).open("rb") as source, writing.replacing(folder / name) as copy:
                checksums[name] = hashlib.file_digest(source, "sha256").hexdigest()
                source.seek(0)
                shutil.copyfileobj(source, copy)
    decode = model.config.decode
    manifest = {
        "format_version": FORMAT_VERSION,
        "ctranslate2_version": version,
        "step": model.step,
        "dtype": dtype,
        "sha256": checksums,
        "search": {
            "beam_size": decode.beam,
            "patience": PATIENCE,
            "length_penalty": decode.length_penalty,
            "length_ratio": decode.length_ratio,
            "length_margin": length_limit(0, decode) - 1,  # CTranslate2's limit leaves out the end token.
        },
        "tokenizer": tokenizer.save(folder, model.vocab),
    }
    writing.write_json(folder / MANIFEST, manifest)
    model_folder.save_description(folder, model.config, model.vocab)


def _spec(model: StoredModel, *, balance: bool) -> Any:
    """It holds a copy of the weights, for CTranslate2 rounds them in place."""
    model = dataclasses.replace(
        model, weights={name: np.array(weight) for name, weight in precision.convert(model.weights, "float32").items()}
    )
    model = balanced(model) if balance else model
    return ctranslate2_spec.convert(model.config, model.vocab, model.weights)
