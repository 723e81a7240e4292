"""`nmt-jax translate`."""

import argparse
import contextlib
import itertools
import logging
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from nmt_jax import files, hosts
from nmt_jax.commands import flags as shared
from nmt_jax.commands.output import json_line
from nmt_jax.config.schema import DataConfig
from nmt_jax.corpora.fields import read_records
from nmt_jax.errors import UserError
from nmt_jax.inference.backend import Decoding
from nmt_jax.inference.windows import as_they_come, in_windows
from nmt_jax.problems.tokenizers import whole_words

if TYPE_CHECKING:
    from nmt_jax.inference.engine import Translation

log = logging.getLogger(__name__)


def add_flags(parser: shared.Parser) -> None:
    shared.add_model(parser)
    parser.add_argument("--input", default="-", metavar="FILE", help="lines of text (default: standard input)")
    parser.add_argument("--output", default="-", metavar="FILE", help="(default: standard output)")
    shared.add_reading(parser)
    shared.add_decoding(parser)
    parser.add_argument("--max_tokens", type=int, metavar="N", help="the most to write (default: the model's limit)")
    parser.add_argument("--n_best", type=int, default=1, metavar="N", help="N lines for each line, which is not split")
    parser.add_argument("--format", choices=("text", "jsonl"), default="text", help="jsonl adds sources and scores")
    shared.add_problems(parser)
    shared.add_sampling(parser)
    shared.add_hosts(parser)


def run(flags: argparse.Namespace) -> None:
    from nmt_jax.commands import engines

    shared.load_problems(flags, ["data.fields"])
    engines.join_hosts(flags)
    hosts.from_lead(lambda: _refuse_same_file(flags.input, flags.output))
    engine = engines.open_engine(flags, flags.step)
    sampling = {name: getattr(flags, name) for name in ("temperature", "top_k", "top_p", "seed")}
    decoding = Decoding.choose(
        engine.config.decode, flags.beam, flags.length_penalty, flags.n_best, flags.batch_size, **sampling
    )
    windows = hosts.stream_from_lead(lambda: _input(flags, engine.config.data))
    first = list(itertools.islice(windows, 1))  # An input that cannot be read leaves the output as it was.
    with contextlib.ExitStack() as stack:
        to_file = flags.output != "-" and hosts.leads()
        output = hosts.on_each(
            lambda: stack.enter_context(files.open_for_lines(flags.output)) if to_file else sys.stdout
        )
        numbers = itertools.count(1)
        for window in engine.translate(itertools.chain(first, windows), decoding, flags.as_is):
            for (source, found), number in zip(window, numbers, strict=False):
                output.writelines(f"{line}\n" for line in _lines(number, source, found, decoding.n_best, flags.format))
            output.flush()


def _input(flags: argparse.Namespace, data: DataConfig) -> Iterator[list[str]]:
    """With `--config.data.fields`, each row of a table is a line."""
    if "data.fields" not in flags.overrides:
        if data.has_labels and files.plain_name(flags.input).suffix in (".csv", ".jsonl"):
            log.warning("Each whole line is read as a text. To read a column, add --config.data.fields=NAME.")
        return _windows(flags.input, flags.encoding or "utf-8")
    if data.task == "translation" or flags.input == "-":
        raise UserError("data.fields picks the columns of an --input file, in a task other than translation.")
    rows = read_records(flags.input, shared.read_options(flags, data))
    return in_windows("\t".join(map(_one_line, row.cells)) for row in rows)


def _one_line(cell: str | list[str]) -> str:
    return re.sub(r"[\t\r\n]", " ", cell) if isinstance(cell, str) else " ".join(whole_words(cell))


def _windows(name: str, encoding: str) -> Iterator[list[str]]:
    if name != "-":
        lines = files.read_lines(name, encoding)
        return in_windows(lines) if Path(name).is_file() else as_they_come(lines)
    if sys.stdin.isatty():
        log.info("Type a line and press Enter. End with %s.", "Ctrl-Z" if os.name == "nt" else "Ctrl-D")
    stream = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115 (a thread may still be reading at exit)
    return as_they_come(files.decode_lines(stream, "standard input", encoding))


def _lines(number: int, source: str, found: "list[Translation]", n_best: int, form: str) -> Iterator[str]:
    """Always `n_best` lines. If there are fewer translations, as for an empty line, the last is repeated."""
    for rank in range(n_best):
        translation = found[min(rank, len(found) - 1)]
        if form == "text":
            yield translation.text
        else:
            fields = {"source": source, "translation": translation.text, "score": round(translation.score, 6)}
            words = {"words": translation.words} if translation.words else {}
            yield json_line({"line": number, "rank": rank + 1, **fields, **words})


def _refuse_same_file(source: str, output: str) -> None:
    with contextlib.suppress(OSError):
        read = os.fstat(sys.stdin.fileno()) if source == "-" else Path(source).expanduser().stat()
        written = Path(output).expanduser()
        if output != "-" and written.is_file() and os.path.samestat(read, written.stat()):
            raise UserError(f"--output={output} is the input, which would be lost. Give another file.")
