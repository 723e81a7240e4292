"""Keeps an output file from replacing its input, a model, or the data of a run."""

import contextlib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from etils import epath

from nmt_jax.checkpoints import inventory, pretrained
from nmt_jax.checkpoints.workdir import run_that_owns
from nmt_jax.data import store
from nmt_jax.errors import UserError, argument
from nmt_jax.evaluation.runs import Run, runs_of
from nmt_jax.io import paths, reading, writing
from nmt_jax.preparation import corpus_files

# The files of a model of the `transformers` library.
_PRETRAINED_FILE = re.compile(
    r".*\.(safetensors|bin|spm|model)(\.index\.json)?|(.*config|tokenizer|.*vocab|.*tokens(_map)?)\.json"
)


def refuse_overwriting(output: str, *inputs: str, models: Sequence[str] = (), name: str = "output") -> None:
    """Refuses, before any work is done, an `output` that cannot be written or that holds what must not be lost.

    Each of `inputs` is a file, a CORPUS, or `-` for standard input. The corpora that `models` were trained on are kept.
    `name` is that of the argument which gave `output`.
    """
    if output == "-":
        return
    file = paths.path(output)
    if file.is_dir():
        raise UserError(f"{argument(name, output)} is a folder. Give a file.")
    if not paths.in_bucket(file) and writing.is_stream(file) and not Path(file).is_file():
        return
    if content := _protected_content(file, inputs, models):
        raise UserError(f"{argument(name, output)} is {content}, which would be lost. Give another file.")
    if not file.exists():
        writing.check_writable(file.parent, name)
    elif not paths.in_bucket(file) and not os.access(file, os.W_OK):
        raise UserError(f"{argument(name, output)} is read-only. Give another file.")


def _protected_content(file: epath.Path, inputs: Sequence[str], models: Sequence[str]) -> str:
    """Says what `file` is if it must be kept, or returns ""."""
    if workdir := run_that_owns(file):
        return f"a file of the run in {workdir.path}"
    if not file.exists():
        return ""
    file = writing.destination(file)
    named_inputs = [name for name in inputs if name and name != "-"]
    if "-" in inputs and _is_standard_input(file):
        return "the input"
    if any(_is_same(file, input_file) for input_file in corpus_files(named_inputs)):
        return "the input"
    # A model's files may be links to a store of blobs, as in the hub's cache.
    for folder in (file.parent, *(paths.path(model.removeprefix(pretrained.PREFIX)) for model in models)):
        if any(_is_same(file, folder / name) for name in _model_files(folder)):
            return f"a part of the model in {folder}"
    is_at_top_of_bucket = paths.in_bucket(file) and len(file.parts) <= 4
    for folder in () if is_at_top_of_bucket else (file.parent, file.parent.parent):
        if file.relative_to(folder).as_posix() in store.files_of(folder):
            return f"a part of the prepared data in {folder}"
    for run in runs_of(models):
        if any(_is_same(file, corpus) for corpus in _files_of_run(run)):
            return f"a corpus of the run in {run.workdir.path}"
    return ""


def _model_files(folder: epath.Path) -> list[str]:
    if reading.is_json_with(folder / "config.json", "model_type"):
        return [entry.name for entry in folder.iterdir() if _PRETRAINED_FILE.fullmatch(entry.name)]
    return inventory.model_files(folder)


def _files_of_run(run: Run) -> list[epath.Path]:
    """Returns the files of a run's corpora."""
    # `Run.files` finds local files from any directory. The names also lead to a problem's files and to buckets.
    return [*map(epath.Path, run.files()), *corpus_files((*run.data.train, *run.data.dev, *run.data.exclude))]


def _is_same(first: epath.Path, second: epath.Path) -> bool:
    if paths.in_bucket(first) or paths.in_bucket(second):
        return first == second
    return second.exists() and Path(first).samefile(Path(second))


def _is_standard_input(file: epath.Path) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samestat(os.fstat(sys.stdin.fileno()), Path(file).stat())
    return False
