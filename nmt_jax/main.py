"""The command line: picks a command, and turns a user's mistake into a message."""

import argparse
import gc
import importlib
import io
import logging
import os
import sys
import time
import traceback
import warnings
from collections.abc import Sequence

from nmt_jax.errors import Outage, UserError, as_user_error, out_of_memory, spelling_arguments, suggest
from nmt_jax.io import url_secrets
from nmt_jax.parallel import hosts

_STARTED = time.monotonic()
COMMANDS = {
    "train": "Train a model from parallel text, or go on with a run.",
    "clean": "Part a corpus into its good pairs and its noise.",
    "distill": "Train a small, fast student on a teacher's translations.",
    "translate": "Translate lines of text, or a document in its own format.",
    "serve": "Answer requests over HTTP, as LibreTranslate, DeepL and OPUS-CAT do, and on a page.",
    "evaluate": "Score a model or its translations with BLEU and chrF.",
    "score": "Print the log-probability of each pair under a model.",
    "export": "Write a model for use elsewhere.",
    "shortlist": "Learn the lexical table by which `translate --shortlist` goes faster.",
    "build": "Train on the books that a Bible translation has, and draft the next.",
    "prepare": "Write the vocabulary and token shards of a corpus, for `train` to use.",
    "compile": "Compile for a TPU slice or for GPUs without having them, and report the memory that it needs.",
    "read": "Show the pairs of a corpus as they are read.",
    "config": "Print the complete config that `train` would use.",
    "problems": "List the tasks that are known by name.",
}


def main(arguments: Sequence[str], started: float | None = None) -> int:
    """Runs a command and returns its exit status."""
    try:
        _dispatch(list(arguments), time.monotonic() if started is None else started)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has had enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as caught:
        error = as_user_error(caught)
        print(f"Error: {url_secrets.redact(str(error))}", file=sys.stderr)
        return 1 if isinstance(error, Outage) else 2
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def _dispatch(arguments: list[str], started: float) -> None:
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        listing = "\n".join(f"  {name:<10} {summary}" for name, summary in COMMANDS.items())
        print(f"usage: nmt-jax COMMAND [FLAGS]\n\n{listing}\n\nWith no command, the flags go to `train`.")
        print("`nmt-jax COMMAND --help` lists a command's flags.")
        return
    if arguments[0] == "--version":
        from importlib import metadata

        print(metadata.version("nmt-jax"))
        return
    name = "train" if arguments[0].startswith("-") else arguments.pop(0)
    if name not in COMMANDS:
        raise UserError(f"There is no command {name}.{suggest(name, COMMANDS)} `nmt-jax --help` lists them.")
    _run_command(name, arguments, started)


def _run_command(name: str, arguments: list[str], started: float) -> None:
    """Imports only what this command needs, so that each starts quickly."""
    from nmt_jax.cli.parser import Parser, as_flag
    from nmt_jax.io import downloads

    memory_remedy = "Close other programs, or give less input at a time."
    with spelling_arguments(as_flag), downloads.same_versions(), out_of_memory(memory_remedy):
        command = importlib.import_module(f"nmt_jax.cli.{name}")
        parser = Parser(f"nmt-jax {name}", COMMANDS[name])
        command.add_flags(parser)
        command.run(parser.read(arguments, argparse.Namespace(started=started)))


class _ConsoleHandler(logging.Handler):
    """Prints the log to standard error, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        import tqdm

        label = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.tqdm.write(label + url_secrets.redact(record.getMessage()), sys.stderr)


def _ignore_abandoned_reads(event: "sys.UnraisableHookArgs") -> None:
    """Hides the errors of the reads that Orbax abandons when it meets a damaged file, which has been reported."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def run() -> None:
    """Is the `nmt-jax` program: sets up its streams and its log, runs the command, and exits."""
    gc.set_threshold(200_000)  # Importing and tracing make many objects that stay, and Python would search them often.
    for stream in (sys.stdout, sys.stderr):  # A file name that is not UTF-8 is printed with escapes.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    logger = logging.getLogger("nmt_jax")
    logger.addHandler(_ConsoleHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logging.getLogger("absl").setLevel(logging.ERROR)  # Orbax warns of things that a user cannot act on.
    # After a failed save, which has been reported, asyncio logs each write that Orbax abandoned, as late as the exit.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    logging.getLogger("huggingface_hub").propagate = False  # It has a handler of its own.
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")
    sys.unraisablehook = _ignore_abandoned_reads
    try:
        status = main(sys.argv[1:], _STARTED)
    except Exception as error:
        if hosts.is_lost_peer(error):
            print(f"Error: another host has stopped ({str(error)[:300]}). Start all hosts again.", file=sys.stderr)
        else:
            traceback.print_exc()
        status = 1
    hosts.shutdown(status)
    gc.freeze()  # Spares the search at exit.
    sys.exit(status)


if __name__ == "__main__":
    run()
