"""Writes a corpus's vocabulary and token shards to a folder, from which any number of runs can train."""

import dataclasses
import os

from etils import epath

from nmt_jax import preparation
from nmt_jax.checkpoints.workdir import run_that_owns
from nmt_jax.config.layers import Layers
from nmt_jax.config.schema import DataConfig, select
from nmt_jax.data.store import Manifest, files_of
from nmt_jax.errors import NewerFormat, UserError, argument
from nmt_jax.io import folders, writing
from nmt_jax.preparation import corpus_records
from nmt_jax.training import recipe, run_setup
from nmt_jax.training.config_layers import add_prepared_layer


@dataclasses.dataclass(frozen=True)
class PrepareResult:
    """What `prepare` has written."""

    folder: str  # Give it to `train` as the corpus.
    pairs: int  # The training pairs that were kept.
    vocab_size: int  # That of the source, if it has its own vocabulary.


def write_prepared(layers: Layers, folder: epath.Path, overwrite: bool = False) -> PrepareResult:
    """Prepares the data of `layers` in `folder`. Only `overwrite` replaces the prepared data of other corpora.

    The folder records the data keys, and a run on it takes them as its defaults.
    """
    writing.check_writable(folder, "output")
    if run_that_owns(folder):
        raise UserError(f"{argument('output', folder)} would replace a part of a run. Give another folder.")
    if not (files_of(folder) or folders.is_vacant(folder)):
        raise UserError(f"{argument('output', folder)} holds other files. Give a new or empty folder.")
    existing = _read_manifest_if_whole(folder)

    layers, parent = run_setup.add_model_layers(add_prepared_layer(layers))
    config = layers.partial()
    store = run_setup.read_data(config, parent, recipe.vocab_size_for_corpus, [folder])
    if existing and not overwrite and not _is_same_corpus(existing, store.manifest, folder, config.data):
        corpora = " and ".join(name for name, _ in existing.corpora)
        raise UserError(
            f"{folder} holds the prepared data of {corpora}. Give another {argument('output')}, "
            f"or add {argument('overwrite', True)}."
        )

    # Of the model's keys, only three change the examples. The rest need not fit each other until the recipe has run.
    shaping = ("data.", "vocab.", "model.name", "model.encoder_layers", "model.prepend_input")
    of_data = select(config.settings, lambda key: key.name.startswith(shaping))
    dataset = preparation.load_dataset(store, run_setup.resolve_with_data(Layers(saved=of_data), store))
    store.with_manifest(settings=select(config.settings, lambda key: key.from_prepared != "no")).save(
        folder, dataset.record
    )
    pairs = sum(corpus["pairs"] for corpus in dataset.record["corpora"])
    return PrepareResult(os.fspath(folder), pairs, dataset.vocab.source_size or dataset.vocab.size)


def _read_manifest_if_whole(folder: epath.Path) -> Manifest | None:
    try:
        return Manifest.read(folder)
    except NewerFormat:
        raise
    except UserError:  # Damaged data is of no use to anyone.
        return None


def _is_same_corpus(old: Manifest, new: Manifest, folder: epath.Path, data: DataConfig) -> bool:
    """Returns whether the data in `folder` has the new text, or came from the same files, since edited."""
    old_records = corpus_records.stored(folder / "data.json")
    return old.fingerprint == new.fingerprint or corpus_records.same_training_files(old_records, data)
