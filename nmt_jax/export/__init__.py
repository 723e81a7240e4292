"""Writers of a model for use elsewhere, one file a format."""

from collections.abc import Callable

from etils import epath

from nmt_jax import files, model_folder
from nmt_jax.errors import UserError
from nmt_jax.export import jax_functions
from nmt_jax.model_folder import StoredModel

FORMATS: dict[str, Callable[[epath.Path, StoredModel], None]] = {"jax": jax_functions.save, "model": model_folder.save}


def export(model: StoredModel, folder: epath.Path, form: str) -> None:
    """`folder` must be new, empty or an earlier export."""
    earlier = files.is_json_with(folder / model_folder.MANIFEST, "format_version", "config", "vocab")
    if folder.exists() and not earlier and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists, and is not an earlier export. Give a new or empty folder as --output.")
    jax_functions.remove(folder)
    FORMATS[form](folder, model)
