"""Opens the model of a command's flags."""

import argparse

from nmt_jax import problems
from nmt_jax.checkpoints.load import needs_jax
from nmt_jax.cli import flags as shared
from nmt_jax.errors import UserError
from nmt_jax.inference import load
from nmt_jax.inference.engine import Engine
from nmt_jax.inference.tasks import engine_for
from nmt_jax.records import Direction


def join_hosts(flags: argparse.Namespace) -> None:
    if all(map(needs_jax, flags.model)):
        shared.join_hosts(flags, flags.devices)
    elif flags.coordinator_address or (flags.num_processes or 1) > 1:
        raise UserError(
            f"{flags.model[0]} is a CTranslate2 export, which runs on one host. Give each a part of the text."
        )


def open_engine(flags: argparse.Namespace, step: load.Step, corpus: str | Direction = "") -> Engine:
    """If the model has no languages of its own, it takes those that the files of `corpus` are named for."""
    guess, given = Direction(*problems.languages_of(corpus)) if isinstance(corpus, str) else corpus, vars(flags)
    options = load.LoadOptions(*map(given.get, load.LoadOptions._fields))  # type: ignore[arg-type]
    engine = engine_for(
        load.load_model(
            flags.model, step, flags.dtype, shared.direction(flags), guess, given.get("max_tokens"), options
        )
    )
    if given.get("glossary"):
        engine.use_glossary(flags.glossary)
    return engine
