"""Embedding tables that start from pretrained word vectors, such as GloVe's or fastText's."""

import logging
from typing import Any

import numpy as np

from nmt_jax.config.keys import Settings
from nmt_jax.config.schema import Config, InitConfig
from nmt_jax.errors import UserError
from nmt_jax.models.network import Network
from nmt_jax.records import SOURCE, TARGET
from nmt_jax.vocab import Vocabulary, vectors

log = logging.getLogger(__name__)


def default_settings(init: InitConfig, width: int | None) -> Settings:
    """Returns the config layer that the vectors call for. `width` is `model.width`, if the user has stated it."""
    sizes = {file: vectors.dimension(file) for file in (init.vectors, init.target_vectors) if file}
    if not sizes:
        return {}
    file, size = max(sizes.items(), key=lambda item: item[1])
    if width is not None and width < size:
        raise UserError(f"{file} has vectors of size {size}. Raise model.width to that, or leave it out.")
    settings: dict[str, Any] = {"model.width": size + size % 2}
    if init.target_vectors:
        settings["vocab.shared"] = False
    if init.fixed_vectors:
        settings["model.tied_output"] = False  # Otherwise the output projection would be frozen too.
    return settings


def files_by_side(config: Config) -> dict[str, str]:
    """Returns the file of vectors for each side that has one. A shared table takes the source's."""
    if config.init.target_vectors and not config.model.source_vocab:
        raise UserError("init.target_vectors needs a vocabulary for each side. Set vocab.shared=false.")
    files = {SOURCE: config.init.vectors, TARGET: config.init.target_vectors}
    return {side: file for side, file in files.items() if file}


def table_names(config: Config, network: Network) -> dict[str, str]:
    """Returns the name of the embedding table that each side's vectors go into."""
    tables = network.embedding_tables
    return {side: tables.get(side, tables[TARGET]) for side in files_by_side(config)}


def initial_tables(config: Config, vocab: Vocabulary, network: Network) -> dict[str, np.ndarray]:
    """Returns the embedding tables that start from vectors, by parameter name.

    Tokens with no vector start at random, and one factor scales all the vectors to the size of those random values.
    """
    tables, names = {}, table_names(config, network)
    std, rng = config.model.width**-0.5, np.random.default_rng(config.seed)
    for side, file in files_by_side(config).items():
        size = (side == SOURCE and vocab.source_size) or vocab.size
        rows = vectors.read_vectors(file, [vocab.decode([token], side).strip() for token in range(size)])
        if not rows:
            raise UserError(f"{file} has a vector for no token of the {side}. Check its language, and vocab.kind.")
        log.info("%s has vectors for %d of the %d tokens. The rest start at random.", file, len(rows), size)
        pretrained = np.stack(list(rows.values()))
        tables[names[side]] = table = std * rng.standard_normal((size, config.model.width), np.float32)
        table[list(rows), : pretrained.shape[1]] = pretrained * std / (np.sqrt(np.mean(pretrained**2)) or 1)
    return tables
