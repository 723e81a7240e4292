"""`nmt-jax translate`."""

import argparse
import contextlib
import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from nmt_jax import streams
from nmt_jax.cli import flags as shared
from nmt_jax.cli import output_formats
from nmt_jax.cli.inputs import INPUT_FORMATS, TranslateInput
from nmt_jax.cli.overwriting import refuse_overwriting
from nmt_jax.errors import UserError
from nmt_jax.inference.backends.base import SearchOptions
from nmt_jax.io import writing
from nmt_jax.parallel import hosts
from nmt_jax.records import SOURCE

if TYPE_CHECKING:
    from nmt_jax.inference.engine import Engine
    from nmt_jax.inference.results import Translation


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
        "--input_format",
        choices=INPUT_FORMATS,
        help="text reads any file as lines; jsonl has an object of those streams a line "
        "(default: lines, but PO and XLIFF are filled and other structured files are refused)",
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
        choices=output_formats.FORMATS,
        default="text",
        help="jsonl adds sources, scores and alignments; moses is an n-best list; factors writes word|FACTOR",
    )
    shared.add_problems(parser)
    shared.add_sampling(parser)
    shared.add_ensemble(parser)
    shared.add_hosts(parser)


def run(flags: argparse.Namespace) -> None:
    from nmt_jax.cli import engines, fill

    shared.load_problems(flags, ["data.fields"])
    engines.join_hosts(flags)
    source = TranslateInput(flags)
    reader = source.catalogue_reader(may_wait=False)
    protected = [flags.shortlist or "", flags.glossary or ""]
    if not reader:  # Filling a catalogue in place loses nothing.
        protected.append(flags.input)
    hosts.from_primary(lambda: refuse_overwriting(flags.output, *protected, models=flags.model))
    job = fill.Job(flags, reader) if reader else None

    # A pipe is waited for only after this, so that neither a wrong flag nor loading the model waits for its writer.
    engine = engines.open_engine(flags, flags.step, job.direction if job else "")
    decoding = _decoding(flags, engine)
    if not job and (reader := source.catalogue_reader(may_wait=True)):
        job = fill.Job(flags, reader)
    if job:
        job.run(engine, decoding)
        return

    windows = source.windows(engine)
    if flags.target_prefix:
        windows = ([_prefixed(line, flags.target_prefix) for line in window] for window in windows)
    _write(engine.translate(windows, decoding, flags.as_is), flags.output, flags.format, decoding.n_best)


def _decoding(flags: argparse.Namespace, engine: "Engine") -> SearchOptions:
    if flags.format == "factors" and not engine.config.model.target_factors:
        raise UserError("--format=factors needs a model that was trained with a target_factor, and this one was not.")
    sampling = {name: getattr(flags, name) for name in ("temperature", "top_k", "top_p", "seed")}
    decoding = SearchOptions.choose(
        engine.config.decode, flags.beam, flags.length_penalty, flags.n_best, flags.batch_size, **sampling
    )
    explains = flags.format in ("jsonl", "factors") and engine.can_explain
    return decoding.steered(flags.unknown, flags.no_repeat_ngram, explains)


def _write(
    windows: "Iterable[Sequence[tuple[str, list[Translation]]]]", name: str, output_format: str, n_best: int
) -> None:
    """Flushes each window as it comes. A file is replaced only when all have come, so it may feed the input's pipe."""
    with contextlib.ExitStack() as stack:
        to_file = name != "-" and hosts.is_primary()
        output = hosts.on_each_host(
            lambda: stack.enter_context(writing.open_for_lines(name)) if to_file else sys.stdout
        )
        numbers = itertools.count(1)
        for window in windows:
            for (source, translations), number in zip(window, numbers, strict=False):
                lines = output_formats.lines(output_format, number, source, translations, n_best)
                output.writelines(f"{line}\n" for line in lines)
            output.flush()


def _prefixed(line: Any, prefix: str) -> dict[str, str]:
    """The line's streams, with `prefix` as its target prefix unless it has one."""
    texts = {SOURCE: line} if isinstance(line, str) else line
    return {**texts, streams.TARGET_PREFIX: texts.get(streams.TARGET_PREFIX) or prefix} if texts else texts
