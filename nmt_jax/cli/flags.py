"""The flags that several commands share."""

import argparse
import dataclasses
import os
import sys
from collections.abc import Container, Sequence
from typing import Any

from nmt_jax.cli.parser import Parser
from nmt_jax.config.keys import Settings
from nmt_jax.config.loading import validate_settings
from nmt_jax.config.schema import KEYS, DataConfig
from nmt_jax.corpora import ReadOptions
from nmt_jax.errors import UserError
from nmt_jax.inference.backends.base import MIXINGS, UNKNOWNS
from nmt_jax.parallel import hosts
from nmt_jax.records import Direction

CORPUS = (
    "SOURCE,TARGET (two line-aligned files) or one TSV, CSV, XLSX, JSONL, Parquet, TMX, XLIFF, TBX, PO or MO file; "
    "each may be compressed or a URL, or a folder or a glob of them; "
    "aligned files may add ,source2=FILE, ,source_factor=FILE, ,target_factor=FILE and ,alignment=FILE; "
    "or two Paratext projects, a prepared folder, tfds:NAME:SPLIT or problem:NAME:SPLIT"
)
MODEL = "a workdir, a model folder, an exported folder, or hf:NAME_OR_FOLDER"
_DIFFERS_BETWEEN_HOSTS = ("process_id", "coordinator_address", "started", "file_settings")  # A file may use its path.


def add_config(parser: Parser, keys: Container[str] = ()) -> None:
    """Adds `--config`, for what the file registers, and lets the command take `--config.KEY` for each of `keys`."""
    if "--config" not in parser.flag_names:
        about = "a config that registers your own problems, architectures or metrics"
        parser.add_argument("--config", metavar="FILE|NAME", help=about)
    parser.config_keys = keys or parser.config_keys


def add_reading(parser: Parser) -> None:
    add_languages(parser)
    parser.add_argument(
        "--columns", metavar="SOURCE,TARGET", help="of a table, by title or number (default: by its header)"
    )
    add_encoding(parser)


def add_languages(parser: Parser) -> None:
    parser.add_argument("--source_lang", metavar="TAG", help="the source language, such as en or eng_Latn")
    parser.add_argument("--target_lang", metavar="TAG", help="the target language")


def add_prefix(parser: Parser) -> None:
    parser.add_argument("--prefix", metavar="TEXT", help="what a T5 model reads first (default: from the languages)")


def direction(flags: argparse.Namespace) -> Direction:
    return Direction(flags.source_lang or "", flags.target_lang or "", flags.prefix)


def add_encoding(parser: Parser) -> None:
    parser.add_argument("--encoding", metavar="NAME", help="of files with no byte-order mark (default: utf-8)")


def reading_settings(settings: Settings, names: Sequence[str] = ("columns", "encoding")) -> dict[str, Any]:
    """Returns those of the `ReadOptions` fields `names` that `settings` state."""
    keys = {name: KEYS[f"data.{name}"] for name in names}
    stated = {name: key.check(settings[key.name]) for name, key in keys.items() if key.name in settings}
    DataConfig(**stated)  # It refuses columns that are not two.
    return stated


def reading_flags(flags: argparse.Namespace) -> dict[str, Any]:
    """Returns the fields of `ReadOptions` that the command line states, other than the languages."""
    stated = validate_settings({"data.columns": vars(flags).get("columns"), "data.encoding": flags.encoding or None})
    return reading_settings({**flags.overrides, **stated}, ("columns", "encoding", "fields"))


def read_options(flags: argparse.Namespace, data: DataConfig) -> ReadOptions:
    """Returns how to read a corpus: as the flags say, or else as `data` does. For a run's own, see `run_corpora`."""
    return dataclasses.replace(
        ReadOptions.of(data),
        source_lang=flags.source_lang or data.source_lang,
        target_lang=flags.target_lang or data.target_lang,
        multilingual=False,
        **reading_flags(flags),
    )


def add_model(parser: Parser, required: bool = True, all_steps: bool = False) -> None:
    """Adds the flags that choose a model and its weights. `flags.model` is a list."""
    parser.add_argument("--model", action="append", required=required, help=MODEL)
    add_config(parser)
    add_prefix(parser)
    parser.add_argument(
        "--step",
        type=(lambda text: text if text == "all" else _parse_steps(text)) if all_steps else _parse_steps,
        metavar="N[,N]|all" if all_steps else "N[,N]",
        help="a checkpoint of the workdir, or several to average (default: the best model)",
    )
    parser.add_argument("--average", type=int, metavar="N", help="average the N newest checkpoints, up to --step")
    add_dtype(parser)


def add_dtype(parser: Parser) -> None:
    parser.add_argument(
        "--dtype",
        choices=("float32", "bfloat16", "int8"),
        help="of the weights (default: as stored, but an accelerator decodes float32 in bfloat16)",
    )


def add_ensemble(parser: Parser, flag: str = "--model") -> None:
    parser.takes_several_models = True
    group = parser.add_argument_group("ensembles", f"Repeat {flag}, with models that share a vocabulary.")
    weights = dataclasses.replace(KEYS["data.weights"], name="--weights").parse
    group.add_argument("--weights", type=weights, metavar="X,X", help="of each model (default: equal)")
    group.add_argument(
        "--ensemble",
        choices=MIXINGS,
        default=MIXINGS[0],
        help="average probabilities (the default) or their logarithms",
    )


def add_batch_size(parser: Parser) -> None:
    parser.add_argument("--batch_size", type=int, metavar="N", help="sentences at a time, for speed or memory")


def add_memory(parser: Parser) -> None:
    about = "approved translations to reuse, such as a TMX or a folder of PO files; repeat it for more, the best first"
    parser.add_argument("--memory", action="append", metavar="CORPUS", help=about)


def add_search(parser: Parser) -> None:
    parser.add_argument("--beam", type=int, metavar="N", help="1 is greedy search (default: the model's, usually 4)")
    parser.add_argument("--length_penalty", type=float, metavar="X", help="higher favours longer translations")
    add_batch_size(parser)


def add_decoding(parser: Parser) -> None:
    add_search(parser)
    parser.add_argument(
        "--as_is", action="store_true", help="give each line to the model whole: no splitting, protecting or copying"
    )
    parser.add_argument(
        "--glossary", metavar="FILE", help="terms and the translations that they must get, as in terms.tsv"
    )
    parser.add_argument(
        "--mbr", type=int, metavar="N", help="draw N samples, and take the one that agrees best with them by chrF"
    )
    parser.add_argument("--unknown", choices=UNKNOWNS, help="the token for unknown text (default: only with words)")
    parser.add_argument("--no_repeat_ngram", type=int, metavar="N", help="write no run of N tokens twice in a sentence")
    parser.add_argument(
        "--shortlist",
        metavar="FILE",
        help="a lexical table that narrows the search, for speed; or `own`, for a student's",
    )
    parser.add_argument("--shortlist_size", type=int, metavar="N", help="candidates a source token (default: 16)")


def add_sampling(parser: Parser) -> None:
    group = parser.add_argument_group(
        "sampling", "It replaces the search. A language model samples unless given --beam."
    )
    group.add_argument("--temperature", type=float, metavar="X", help="lower is more predictable (default: 1)")
    group.add_argument("--top_k", type=int, metavar="N", help="draw among the N likeliest tokens")
    group.add_argument(
        "--top_p", type=float, metavar="X", help="draw among the likeliest that together have this share"
    )
    group.add_argument("--seed", type=int, metavar="N", help="another gives other samples (default: 0)")


def add_devices(parser: Parser) -> None:
    devices = KEYS["mesh.devices"].parse
    parser.add_argument("--devices", type=devices, default=(), metavar="N,N|cpu", help="which to use (default: all)")


def add_hosts(parser: Parser) -> None:
    add_devices(parser)
    group = parser.add_argument_group("several hosts", "Those of a TPU pod or a Slurm step need none of these.")
    group.add_argument("--coordinator_address", metavar="HOST:PORT", help="a free port of process 0")
    group.add_argument("--num_processes", type=int, metavar="N", help="1 keeps this process apart from any others")
    group.add_argument("--process_id", type=int, metavar="N", help="from 0")


def join_hosts(flags: argparse.Namespace, devices: Sequence[str]) -> None:
    """Sets up the process, joins any other hosts, and checks their flags. From then on, only host 0 prints results."""
    from nmt_jax import runtime

    runtime.configure_process(devices)
    hosts.initialize(flags.coordinator_address, flags.num_processes, flags.process_id)
    shared_flags = {name: value for name, value in vars(flags).items() if name not in _DIFFERS_BETWEEN_HOSTS}
    primary, *rest = hosts.all_gather(shared_flags)
    for host, host_flags in enumerate(rest, 1):
        for name, value in primary.items():
            if value != host_flags.get(name):
                raise UserError(
                    f"All hosts must run one command, but {name} is {value!r} on host 0 and {host_flags.get(name)!r} "
                    f"on host {host}. For separate jobs, add --num_processes=1."
                )
    if rest:  # Gloo writes notes to descriptor 1, so results get one of their own.
        results = os.dup(1) if hosts.is_primary() else os.devnull
        sys.stdout = open(results, "w", encoding="utf-8", newline="\n")  # noqa: PTH123, SIM115
        os.dup2(2, 1)


def _parse_steps(text: str) -> int | list[int]:
    steps = [part.strip() for part in text.split(",")]
    if not all(map(str.isdecimal, steps)):
        raise argparse.ArgumentTypeError(f"{text!r} is not the number of a step")
    return list(map(int, steps)) if steps[1:] else int(text)
