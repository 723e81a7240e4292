"""Opens the `Translator` that a command's flags describe."""

import argparse

from nmt_jax import problems
from nmt_jax.checkpoints.load import Step, needs_jax
from nmt_jax.cli import flags as shared
from nmt_jax.corpora import CorpusSpec
from nmt_jax.errors import UserError
from nmt_jax.inference.translator import Translator
from nmt_jax.records import Direction

# The keywords of `Translator` that only some commands have flags for.
_OPTIONAL = (
    "max_tokens",
    "average",
    "weights",
    "ensemble",
    "shortlist",
    "shortlist_size",
    "devices",
    "glossary",
    "memory",
)


def join_hosts(flags: argparse.Namespace) -> None:
    """Sets up the process and joins the other hosts, unless the model runs without JAX."""
    if all(map(needs_jax, flags.model)):
        shared.join_hosts(flags, flags.devices)
    elif flags.coordinator_address or (flags.num_processes or 1) > 1:
        raise UserError(
            f"{flags.model[0]} is a CTranslate2 export, which runs on one host. Give each a part of the text."
        )


def open_translator(flags: argparse.Namespace, step: Step, corpus: str | Direction = "") -> Translator:
    """Opens `--model`. A model that states no languages takes those of `corpus`, or those its files are named for."""
    fallback = Direction(*problems.languages_of(CorpusSpec.parse(corpus))) if isinstance(corpus, str) else corpus
    direction = shared.direction(flags)
    return Translator(
        flags.model,
        step=step,
        dtype=flags.dtype,
        source_lang=direction.source_lang,
        target_lang=direction.target_lang,
        prefix=direction.prefix,
        fallback_languages=(fallback.source_lang, fallback.target_lang),
        **{name: value for name in _OPTIONAL if (value := getattr(flags, name, None)) not in (None, "")},
    )
