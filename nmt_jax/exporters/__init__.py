"""Writers of a model for use elsewhere, one file a format."""

from collections.abc import Callable

from etils import epath

from nmt_jax.checkpoints import inventory, model_folder
from nmt_jax.checkpoints.load import with_dtype
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.errors import UserError, check_format
from nmt_jax.exporters import ctranslate2_folder, jax_functions
from nmt_jax.io import folders, reading, writing


def _converting(save: Callable[[epath.Path, StoredModel], None]) -> Callable[..., None]:
    def convert_and_save(folder: epath.Path, model: StoredModel, dtype: str | None) -> None:
        save(folder, with_dtype(model, dtype) if dtype else model)

    return convert_and_save


FORMATS = {
    "jax": _converting(jax_functions.save),
    "model": _converting(model_folder.save),
    "ctranslate2": ctranslate2_folder.save,
}


def export(model: StoredModel, folder: epath.Path, form: str, dtype: str | None = None) -> None:
    """Replaces `folder`, which must be new, empty or an earlier export, whole or not at all.

    With no `dtype`, the weights stay as they are stored.
    """
    task = model.config.data.task
    if form != "model" and task != "translation":
        raise UserError(
            f"--format={form} is for translation, and this model has data.task={task}. Give --format=model."
        )
    source = model_folder.checksum(model.weights)
    _check_replaceable(folder, form, source)
    with folders.replacing_folder(folder, inventory.model_files(folder), inventory.MANIFESTS) as staging:
        FORMATS[form](staging, model, dtype)
        manifest = staging / model_folder.MANIFEST
        writing.write_json(manifest, {**reading.read_json(manifest), inventory.EXPORTED_FROM: source})


def _check_replaceable(folder: epath.Path, form: str, source: str) -> None:
    """Weights may be the only copy of a model, so they give way only to the same model or to a like export.

    `source` is the checksum of the weights that are being exported.
    """
    if not (old_form := inventory.format_of(folder)):
        if not folders.is_vacant(folder):
            raise UserError(f"{folder} exists, and is not an earlier export. Give a new or empty folder as --output.")
        return
    manifest = reading.read_json(folder / model_folder.MANIFEST)
    check_format(folder, manifest["format_version"], model_folder.FORMAT_VERSION)
    if not (folder / model_folder.WEIGHTS).exists() or (form == old_form and inventory.is_export(folder)):
        return
    old_source = manifest.get(inventory.EXPORTED_FROM) or model_folder.checksum(model_folder.load(folder).weights)
    if old_source != source or (old_form, form) == ("model", "ctranslate2"):
        raise UserError(f"{folder} holds a model, whose weights would be lost. Give another --output, or remove it.")
