"""`nmt-jax serve`."""

import argparse
import logging
import signal
import sys

from nmt_jax.checkpoints.load import needs_jax
from nmt_jax.cli import flags as shared


def add_flags(parser: shared.Parser) -> None:
    parser.add_argument("--model", action="append", required=True, help=f"{shared.MODEL}; repeat it to serve several")
    parser.takes_several_models = True
    shared.add_config(parser)
    parser.add_argument("--host", help="any but this machine's own, the default, needs --api_key_file")
    parser.add_argument("--port", type=int, metavar="N", help="0 takes a free one (default: 8500)")
    parser.add_argument("--api_key_file", metavar="FILE", help="a key on each line, of which requests must give one")
    parser.add_argument(
        "--glossary",
        action="append",
        metavar="FILE",
        help="terms and their translations; with several directions, one for each, as in en:de:terms.tsv",
    )
    shared.add_memory(parser)
    shared.add_languages(parser)
    shared.add_prefix(parser)
    shared.add_dtype(parser)
    shared.add_search(parser)
    shared.add_devices(parser)


def run(flags: argparse.Namespace) -> None:
    from nmt_jax.server import serve

    if any(map(needs_jax, flags.model)):
        from nmt_jax import runtime

        runtime.configure_process(flags.devices)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # It quotes what it cannot parse.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn raises it again once its requests are answered.
    names = "host", "port", "api_key_file", "glossary", "memory", "beam", "length_penalty", "batch_size", "dtype"
    options = {name: value for name in (*names, "devices") if (value := getattr(flags, name)) is not None}
    serve(flags.model, **options, **shared.direction(flags)._asdict())
