"""Writes a model for use elsewhere, as a model folder, as `jax.export` functions, or for another runtime."""

import logging
import os
from collections.abc import Callable

from etils import epath

from nmt_jax import tasks
from nmt_jax.checkpoints import inventory, model_folder, pretrained
from nmt_jax.checkpoints.load import Step, open_model, with_direction, with_dtype
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.checkpoints.workdir import run_that_owns
from nmt_jax.config.loading import load_settings
from nmt_jax.errors import UserError, argument, check_format
from nmt_jax.exporters import argos_package, ctranslate2_folder, hf, jax_functions
from nmt_jax.io import folders, paths, reading, writing
from nmt_jax.records import Direction

log = logging.getLogger(__name__)


def _save_model_folder(folder: epath.Path, model: StoredModel, dtype: str | None) -> None:
    model_folder.save(folder, with_dtype(model, dtype))


# Each writer fills an empty local folder. With a dtype of None, it keeps the weights as they are stored.
FORMATS: dict[str, Callable[[epath.Path, StoredModel, str | None], None]] = {
    "jax": jax_functions.save,
    "model": _save_model_folder,
    "ctranslate2": ctranslate2_folder.save,
    "hf": hf.save,
}
ARGOS = "argos"  # It is one file, and no folder.


def export(
    model: epath.PathLike,
    output: epath.PathLike,
    *,
    format: str = "jax",
    dtype: str | None = None,
    step: Step = None,
    average: int | None = None,
    source_lang: str = "",
    target_lang: str = "",
    prefix: str | None = None,
    config: epath.PathLike | None = None,
) -> epath.Path:
    """Exports a model, whole or not at all, and returns where it is.

    Args:
        model: A workdir, a model folder or `hf:NAME`.
        output: A folder that is new, empty or an earlier export. For `argos`, a file that ends in `.argosmodel`.
        format: `jax`, `ctranslate2` and `argos` run without nmt-jax, and `hf` is for `transformers`. `model` is the
            weights, vocabulary and config.
        dtype: `float32`, `bfloat16` or `int8`. By default the weights stay as they are stored.
        step: A checkpoint of the workdir, or several to average. The default is the best model.
        average: Averages this many of the newest checkpoints, up to `step`.
        source_lang: The source language of the export, for a model that has several.
        target_lang: Its target language.
        prefix: What an imported model reads before each source.
        config: The config file that registers the model's architecture, if that is your own.
    """
    if config:
        load_settings(os.fspath(config))
    if format not in (*FORMATS, ARGOS):
        raise UserError(f"{argument('format', format)} is not a format. Give {' or '.join([*FORMATS, ARGOS])}.")
    folder = paths.path(output)
    source = paths.path(os.fspath(model).removeprefix(pretrained.PREFIX))
    if writing.destination(folder) == writing.destination(source) or run_that_owns(folder):
        raise UserError(
            f"{argument('output', output)} would replace a model or a part of its run. Give another folder."
        )
    if format == ARGOS:
        argos_package.check_output(folder)
    writing.check_writable(folder.parent if format == ARGOS else folder, "output")
    stored = open_model(model, step, average=average)
    direction = Direction(source_lang or "", target_lang or "", prefix)
    if direction != Direction() or format == "jax":  # Compiled functions fix the target language, so they need one.
        stored = with_direction(stored, direction)
    if format == ARGOS:
        argos_package.save(folder, stored, dtype)
    else:
        write_export(stored, folder, format, dtype)
    log.info("Exported the model of step %d to %s.", stored.step, folder)
    return folder


def write_export(model: StoredModel, folder: epath.Path, format: str, dtype: str | None = None) -> None:
    """Replaces `folder`, which must be new, empty or an earlier export, with an export of an opened model."""
    if format != "model":
        tasks.get(model.config.data.task).check_export(format)
    source_checksum = model_folder.checksum(model.weights)
    _check_replaceable(folder, format, source_checksum)
    with folders.replacing_folder(folder, inventory.model_files(folder), inventory.MANIFESTS) as staging:
        FORMATS[format](staging, model, dtype)
        manifest = staging / inventory.manifest_name(format)
        files = sorted(entry.name for entry in staging.iterdir() if entry.name != manifest.name)
        record = {inventory.EXPORTED_FROM: source_checksum, inventory.EXPORTED_FILES: files}
        writing.write_json(manifest, {**reading.read_json(manifest), **record})


def _check_replaceable(folder: epath.Path, format: str, source_checksum: str) -> None:
    """Refuses a folder whose weights may be the only copy of a model.

    Weights give way only to an export of the same weights, or to a new export in the format of the old.
    """
    output = argument("output")
    if not (old_format := inventory.format_of(folder)):
        if not folders.is_vacant(folder):
            raise UserError(f"{folder} exists, and is not an earlier export. Give a new or empty folder as {output}.")
        return
    is_hf = old_format == "hf"
    manifest = reading.read_json(folder / inventory.manifest_name(old_format))
    check_format(folder, manifest["format_version"], hf.FORMAT_VERSION if is_hf else model_folder.FORMAT_VERSION)
    if is_hf:
        hf.refuse_edited_card(folder, manifest)
    has_weights = is_hf or (folder / model_folder.WEIGHTS).exists()
    if not has_weights or (format == old_format and inventory.is_export(folder)):
        return
    old_checksum = manifest.get(inventory.EXPORTED_FROM) or model_folder.checksum(model_folder.load(folder).weights)
    if old_checksum != source_checksum or (old_format == "model" and format in ("ctranslate2", "hf")):
        raise UserError(f"{folder} holds a model, whose weights would be lost. Give another {output}, or remove it.")
