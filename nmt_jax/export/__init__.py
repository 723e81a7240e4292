"""Writers of a model for use elsewhere, one file a format."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from etils import epath

from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.errors import UserError
from nmt_jax.export import ctranslate2_folder, jax_functions
from nmt_jax.inference import precision
from nmt_jax.io import reading


class Format(NamedTuple):
    save: Callable[[epath.Path, StoredModel, str | None], None]
    files: tuple[str, ...]  # All but the model's description. The first marks a folder as holding the rest.


def _converting(save: Callable[[epath.Path, StoredModel], None]) -> Callable[..., None]:
    def convert_and_save(folder: epath.Path, model: StoredModel, dtype: str | None) -> None:
        save(folder, dataclasses.replace(model, weights=precision.convert(model.weights, dtype)) if dtype else model)

    return convert_and_save


FORMATS = {
    "jax": Format(_converting(jax_functions.save), jax_functions.FILES),
    "model": Format(_converting(model_folder.save), (model_folder.WEIGHTS,)),
    "ctranslate2": Format(ctranslate2_folder.save, ctranslate2_folder.FILES),
}


def export(model: StoredModel, folder: epath.Path, form: str, dtype: str | None = None) -> None:
    """`folder` must be new, empty or an earlier export. With no `dtype`, the weights stay as they are stored."""
    task = model.config.data.task
    if form != "model" and task != "translation":
        raise UserError(
            f"--format={form} is for translation, and this model has data.task={task}. Give --format=model."
        )
    earlier = reading.is_json_with(folder / model_folder.MANIFEST, "format_version", "config", "vocab")
    if folder.exists() and not earlier and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists, and is not an earlier export. Give a new or empty folder as --output.")
    held = [name for other in FORMATS.values() if (folder / other.files[0]).exists() for name in other.files]
    FORMATS[form].save(folder, model, dtype)
    for name in held:
        if name not in FORMATS[form].files and (folder / name).exists():
            (folder / name).unlink()
