"""Which files of a model folder or an export are ours. Only those are replaced, and none by a stray output file."""

import re

from etils import epath

from nmt_jax.checkpoints import model_folder
from nmt_jax.io import reading

JAX_MANIFEST, CTRANSLATE2_MANIFEST = "export.json", "ctranslate2.json"
HF_MANIFEST = "nmt_jax.json"  # An export for `transformers` has this in place of a model.json.
VOCABULARY_MAP = "vmap.txt"  # A shortlist, as CTranslate2 reads it.
MANIFESTS = (JAX_MANIFEST, CTRANSLATE2_MANIFEST, HF_MANIFEST, model_folder.MANIFEST)
EXPORTED_FROM = "exported_from"  # In the manifest of an export: the checksum of the weights that it was made from.
EXPORTED_FILES = "files"  # Likewise: the names of the other files that it wrote.
_TOKENIZER = r"(source|target)\.spm"
# For a folder whose manifest lists no files: a run's model, or an export of release 0.1.0.
_FILES_OF_FORMAT = {
    "model": r"weights\.safetensors",
    "jax": rf"export\.json|weights\.safetensors|translate\.py|tokens\.json|search_\d+\.jaxexport|{_TOKENIZER}",
    "ctranslate2": rf"ctranslate2\.json|model\.bin|config\.json|(shared|source|target)_vocabulary\.json|{_TOKENIZER}",
}


def format_of(folder: epath.Path) -> str | None:
    """Returns `model`, `jax`, `ctranslate2` or `hf`, or None if nmt-jax has written no model to `folder`."""
    if reading.is_json_with(folder / HF_MANIFEST, "format_version", EXPORTED_FROM, EXPORTED_FILES):
        return "hf"
    if not reading.is_json_with(folder / model_folder.MANIFEST, "format_version", "config", "vocab"):
        return None
    if (folder / CTRANSLATE2_MANIFEST).exists():
        return "ctranslate2"
    return "jax" if (folder / JAX_MANIFEST).exists() else "model"


def manifest_name(export_format: str) -> str:
    """Returns the name of the file that has a folder's format version, and what `export` has recorded of it."""
    return HF_MANIFEST if export_format == "hf" else model_folder.MANIFEST


def is_export(folder: epath.Path) -> bool:
    """Returns whether `export` wrote `folder`. Release 0.1.0 did not mark an export in the `model` format as one."""
    is_marked = reading.is_json_with(folder / model_folder.MANIFEST, EXPORTED_FROM)
    return is_marked or format_of(folder) in ("jax", "ctranslate2", "hf")


def model_files(folder: epath.Path) -> list[str]:
    """Returns the names of the files that make up the model or export in `folder`."""
    if not (export_format := format_of(folder)):
        return []
    manifest_file, names = manifest_name(export_format), [entry.name for entry in folder.iterdir()]
    manifest = reading.read_json(folder / manifest_file)
    if isinstance(listed := manifest.get(EXPORTED_FILES), list):
        return [manifest_file, *(name for name in names if name in listed)]
    usual = [name for name in names if re.fullmatch(_FILES_OF_FORMAT.get(export_format, ""), name)]
    optional = {"text_profile": model_folder.TEXT_PROFILE, "shortlist": model_folder.SHORTLIST}
    return [manifest_file, model_folder.VOCAB, *usual, *(name for key, name in optional.items() if key in manifest)]
