"""Runs an export with CTranslate2, and without JAX."""

from etils import epath

from nmt_jax.inference.backend import Backend
from nmt_jax.model_folder import StoredModel

MANIFEST = "ctranslate2.json"


def is_export(folder: epath.Path) -> bool:
    return (folder / MANIFEST).exists()


def step_of(folder: epath.Path) -> int:
    raise NotImplementedError


def start(folder: epath.Path, model: StoredModel, dtype: str | None) -> Backend:
    """`model` has the config and the directed vocabulary, and no weights."""
    raise NotImplementedError
