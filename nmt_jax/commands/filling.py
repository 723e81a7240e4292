"""`nmt-jax translate` for a PO or an XLIFF file."""

import argparse
import logging
import sys
from typing import TYPE_CHECKING

from nmt_jax import hosts, languages
from nmt_jax.errors import UserError
from nmt_jax.inference.backend import Decoding
from nmt_jax.inference.notices import Notices
from nmt_jax.inference.windows import in_windows
from nmt_jax.io import writing

if TYPE_CHECKING:
    from nmt_jax.inference.catalogues import Catalogue
    from nmt_jax.inference.engine import Engine

log = logging.getLogger(__name__)

_FOR_LINES = {"as_is": False, "n_best": 1, "format": "text", "input_format": "text", "target_prefix": None}


def check_flags(flags: argparse.Namespace) -> None:
    if idle := [name for name, usual in _FOR_LINES.items() if getattr(flags, name) != usual]:
        raise UserError(
            f"--{idle[0]} is for lines of text, and {flags.input} is filled in its own format. Leave it out."
        )


def fill(flags: argparse.Namespace, catalogue: "Catalogue", engine: "Engine", decoding: Decoding) -> None:
    from nmt_jax.inference.catalogues.wrapping import paragraphs

    stated, own = catalogue.direction.target_lang, engine.config.data.target_lang
    if languages.differ(stated, own) and not flags.target_lang:
        raise UserError(
            f"{flags.input} is for {stated}, and the model writes {own}. Give a model for it, or --target_lang."
        )
    entries = [(number, paragraphs(text)) for number, text in catalogue.sources]
    numbers = [number for number, parts in entries for _ in parts]
    lines = in_windows(part.text for _, parts in entries for part in parts)
    windows = engine.translate(lines, decoding, False, notices=Notices(lambda at: f"Line {numbers[at - 1]}"))
    texts = iter([found[0].text or source for window in windows for source, found in window])
    content = catalogue.filled(["".join(part.wrapped(next(texts)) for part in parts) for _, parts in entries], own)
    if flags.output == "-":
        sys.stdout.buffer.write(content)
    else:
        hosts.from_lead(lambda: writing.write_packed(flags.output, content))
    log.info("Filled %d entries, and marked them for review.", len({number for number, _ in entries}))
