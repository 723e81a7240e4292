"""Embedding tables that start from word vectors."""

import logging
from typing import Any

import numpy as np

from nmt_jax.config.schema import Config, Settings
from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE, TARGET
from nmt_jax.vocab import Vocabulary, vectors

log = logging.getLogger(__name__)

_FILES = ("init.vectors", "init.target_vectors")


def with_vectors(given: Settings) -> dict[str, Any]:
    """`given`, with the defaults that its vectors call for."""
    sizes = {given[key]: vectors.dimension(given[key]) for key in _FILES if given.get(key)}
    if not sizes:
        return dict(given)
    name = max(sizes, key=sizes.__getitem__)
    defaults: dict[str, Any] = {"model.width": sizes[name] + sizes[name] % 2}
    if given.get("model.width", sizes[name]) < sizes[name]:
        raise UserError(f"{name} has vectors of size {sizes[name]}. Raise model.width to that, or leave it out.")
    if given.get("init.target_vectors"):
        defaults["vocab.shared"] = False
    if given.get("init.fixed_vectors"):
        defaults["model.tied_output"] = False  # Or the output could not learn either.
    return {**defaults, **given}


def tables(config: Config) -> dict[str, tuple[str, str]]:
    """For each weight that starts from vectors, their file and their side."""
    init = config.init
    if not config.model.source_vocab:
        if init.target_vectors:
            raise UserError("init.target_vectors needs a vocabulary for each side. Set vocab.shared=false.")
        return {"embedding.matrix": (init.vectors, SOURCE)} if init.vectors else {}
    both = {"source_embedding.matrix": (init.vectors, SOURCE), "embedding.matrix": (init.target_vectors, TARGET)}
    return {name: origin for name, origin in both.items() if origin[0]}


def first_tables(config: Config, vocab: Vocabulary) -> dict[str, np.ndarray]:
    """One factor brings all vectors to the size of the random numbers that fill the rest."""
    found, deviation, rng = {}, config.model.width**-0.5, np.random.default_rng(config.seed)
    for name, (file, side) in tables(config).items():
        size = (side == SOURCE and vocab.source_size) or vocab.size
        rows = vectors.read_vectors(file, [vocab.decode([index], side).strip() for index in range(size)])
        if not rows:
            raise UserError(f"{file} has a vector for no token of the {side}. Check its language, and vocab.kind.")
        log.info("%s has vectors for %d of the %d tokens. The rest start at random.", file, len(rows), size)
        given = np.stack(list(rows.values()))
        found[name] = table = deviation * rng.standard_normal((size, config.model.width), np.float32)
        table[list(rows), : given.shape[1]] = given * deviation / (np.sqrt(np.mean(given**2)) or 1)
    return found
