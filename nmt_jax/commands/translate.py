"""`nmt-jax translate`."""

import argparse
import contextlib
import itertools
import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nmt_jax import hosts, streams
from nmt_jax.commands import flags as shared
from nmt_jax.commands import formats
from nmt_jax.commands.overwriting import refuse_overwriting
from nmt_jax.config.schema import DataConfig
from nmt_jax.corpora import ReadOptions, is_several_files, wmt
from nmt_jax.corpora.aligned import Aligned
from nmt_jax.corpora.fields import read_records
from nmt_jax.errors import UserError
from nmt_jax.inference.backend import Decoding
from nmt_jax.inference.windows import as_they_come, in_windows
from nmt_jax.io import paths, reading, writing
from nmt_jax.problems.tokenizers import whole_words
from nmt_jax.records import SOURCE

log = logging.getLogger(__name__)


def add_flags(parser: shared.Parser) -> None:
    shared.add_model(parser)
    parser.add_argument(
        "--input",
        default="-",
        metavar="FILE",
        help="lines of text, or a PO or XLIFF file to fill; "
        "add ,source2=FILE, ,source_factor=FILE or ,target_prefix=FILE (default: standard input)",
    )
    parser.add_argument(
        "--input_format", choices=("text", "jsonl"), default="text", help="jsonl has an object of those streams a line"
    )
    parser.add_argument("--output", default="-", metavar="FILE", help="(default: standard output)")
    shared.add_languages(parser)
    shared.add_encoding(parser)
    shared.add_decoding(parser)
    parser.add_argument("--target_prefix", metavar="TEXT", help="what each translation begins with")
    parser.add_argument("--max_tokens", type=int, metavar="N", help="the most to write (default: the model's limit)")
    parser.add_argument("--n_best", type=int, default=1, metavar="N", help="N lines for each line, which is not split")
    parser.add_argument(
        "--format",
        choices=formats.FORMATS,
        default="text",
        help="jsonl adds sources, scores and alignments; moses is an n-best list; factors writes word|FACTOR",
    )
    shared.add_problems(parser)
    shared.add_sampling(parser)
    shared.add_ensemble(parser)
    shared.add_hosts(parser)


def run(flags: argparse.Namespace) -> None:
    from nmt_jax.commands import engines, filling
    from nmt_jax.inference import catalogues

    shared.load_problems(flags, ["data.fields"])
    engines.join_hosts(flags)
    hosts.from_lead(lambda: refuse_overwriting(flags.output, flags.input, flags.shortlist or "", flags.glossary or ""))
    catalogue = None
    if kind := catalogues.kind_of(flags.input):
        filling.check_flags(flags)
        catalogue = kind(flags.input, flags.encoding or "utf-8")
    elif paths.plain_name(flags.input).suffix in (".tmx", ".xlsx", ".parquet"):
        raise UserError(
            f"{flags.input} is a corpus. Give text, PO or XLIFF. `evaluate --test` translates and scores it."
        )
    engine = engines.open_engine(flags, flags.step, catalogue.direction if catalogue else "")
    if flags.format == "factors" and not engine.config.model.target_factors:
        raise UserError("--format=factors needs a model that was trained with a target_factor, and this one was not.")
    sampling = {name: getattr(flags, name) for name in ("temperature", "top_k", "top_p", "seed")}
    decoding = Decoding.choose(
        engine.config.decode, flags.beam, flags.length_penalty, flags.n_best, flags.batch_size, **sampling
    ).steered(flags.unknown, flags.no_repeat_ngram, flags.format in ("jsonl", "factors") and engine.can_explain)
    if catalogue:
        filling.fill(flags, catalogue, engine, decoding)
        return
    windows = hosts.stream_from_lead(lambda: _input(flags, engine.config.data))
    if flags.target_prefix:
        windows = ([_prefixed(line, flags.target_prefix) for line in window] for window in windows)
    translated = engine.translate(windows, decoding, flags.as_is)
    first = list(itertools.islice(translated, 1))  # An input that cannot be used leaves the output as it was.
    with contextlib.ExitStack() as stack:
        to_file = flags.output != "-" and hosts.leads()
        output = hosts.on_each(
            lambda: stack.enter_context(writing.open_for_lines(flags.output)) if to_file else sys.stdout
        )
        numbers = itertools.count(1)
        for window in itertools.chain(first, translated):
            for (source, found), number in zip(window, numbers, strict=False):
                lines = formats.lines(flags.format, number, source, found, decoding.n_best)
                output.writelines(f"{line}\n" for line in lines)
            output.flush()


def _prefixed(line: Any, prefix: str) -> dict[str, str]:
    """A line's own prefix wins."""
    given = {SOURCE: line} if isinstance(line, str) else line
    return {**given, streams.TARGET_PREFIX: given.get(streams.TARGET_PREFIX) or prefix} if given else given


def _input(flags: argparse.Namespace, data: DataConfig) -> Iterator[list[Any]]:
    """With `--config.data.fields`, each row of a table is a line."""
    if "data.fields" not in flags.overrides:
        if data.has_labels and paths.plain_name(flags.input).suffix in (".csv", ".jsonl"):
            log.warning("Each whole line is read as a text. To read a column, add --config.data.fields=NAME.")
        return _windows(flags.input, flags.encoding or "utf-8", flags.input_format)
    if data.task == "translation" or flags.input == "-":
        raise UserError("data.fields picks the columns of an --input file, in a task other than translation.")
    rows = read_records(flags.input, shared.read_options(flags, data))
    return in_windows("\t".join(map(_one_line, row.cells)) for row in rows)


def _one_line(cell: str | list[str]) -> str:
    return re.sub(r"[\t\r\n]", " ", cell) if isinstance(cell, str) else " ".join(whole_words(cell))


def _windows(given: str, encoding: str, form: str) -> Iterator[list[Any]]:
    name, others = streams.split_roles(given) if is_several_files(given) else (given, {})
    if is_several_files(name) and all(paths.path(part).exists() for part in name.split(",")):
        raise UserError(f"--input={given} is several files. Give each after the first its role, as in ,source2=FILE.")
    lines: Iterable[Any]
    if others:
        if name == "-" or form != "text":
            raise UserError(f"{min(others)}=FILE goes with a file of plain lines. In JSON Lines, make it a key.")
        lines = (example.streams for example in Aligned([name], ReadOptions(encoding=encoding), others))
    elif name != "-":
        lines = wmt.lines(name, encoding)
    else:
        if sys.stdin.isatty():
            log.info("Type a line and press Enter. End with %s.", "Ctrl-Z" if os.name == "nt" else "Ctrl-D")
        stream = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115 (a thread may still be reading at exit)
        lines = reading.decode_lines(stream, "standard input", encoding)
    if form == "jsonl":
        lines = (_object(line, number, name) for number, line in enumerate(lines, 1))
    return in_windows(lines) if name != "-" and Path(name).is_file() else as_they_come(lines)


def _object(line: str, number: int, name: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(line.strip() or "{}"), dict):
            return found
    place = "standard input" if name == "-" else name
    raise UserError(f'{place}, line {number}: this is no JSON object. Write each line as {{"source": "Text."}}.')
