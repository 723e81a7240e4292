"""`nmt-jax build`."""

import argparse
import contextlib
import logging
from collections.abc import Iterator
from pathlib import PurePath
from typing import TYPE_CHECKING

from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.cli import flags as shared
from nmt_jax.cli.output import json_line
from nmt_jax.config.schema import KEYS, find_key
from nmt_jax.errors import UserError
from nmt_jax.io import paths, writing

if TYPE_CHECKING:
    from nmt_jax.scripture.prepare import PreparedJob

_IN_PLACE_OF_A_FILE = ("source", "target", "draft", "trial", "parent", "source_lang", "target_lang")


def add_flags(parser: shared.Parser) -> None:
    project = "a Paratext project's folder, a zip of it, or an eBible extract"
    parser.add_argument("--source", action="append", metavar="PROJECT", help=f"what to translate from: {project}")
    parser.add_argument("--target", metavar="PROJECT", help="your translation, which is only read")
    parser.add_argument("--draft", action="append", metavar="BOOK[,BOOK]", help="such as JON,RUT or 'GEN 1-11'")
    parser.add_argument("--trial", action="append", metavar="BOOK", help="one that you have, to compare with its draft")
    parser.add_argument("--parent", metavar="MODEL|none", help="the model to start from (default: NLLB-200)")
    shared.add_languages(parser)
    parser.add_argument("--minutes", metavar="N", help="how long to train (default: as long as it helps)")
    parser.add_argument("job", nargs="?", metavar="JOB.json", help="a job file, in place of the projects and books")
    parser.add_argument("--workdir", metavar="FOLDER", help="where the model and the drafts go (default: in runs/)")
    parser.add_argument("--prepare_only", action="store_true", help="check and write the verses, and load no model")
    parser.add_argument("--overwrite", action="store_true", help="train afresh, replacing the model in the workdir")
    shared.add_config(parser, KEYS)


def run(flags: argparse.Namespace) -> None:
    import nmt_jax.corpora.verses  # noqa: F401 (it says which extra to install)

    prepared, workdir = _prepare(flags)
    print(json_line(prepared.summary()), flush=True)
    if flags.prepare_only:
        return
    from nmt_jax import runtime
    from nmt_jax.scripture.build import Build
    from nmt_jax.scripture.messages import PlainMessages

    runtime.configure_process(prepared.job.devices)
    build = Build(prepared, workdir, flags.overwrite)
    with _filtering_console(PlainMessages(build.reword)):
        drafter = build.train(flags.started)
    if calibration := build.calibrate(drafter):
        print(calibration.summary(), flush=True)
    outcome = build.draft(drafter, calibration)
    print(*(f"Wrote {file}" for file in outcome.files), *outcome.verdicts, sep="\n")


def _prepare(flags: argparse.Namespace) -> tuple["PreparedJob", Workdir]:
    from nmt_jax.scripture import discovery
    from nmt_jax.scripture.job import parse_job, read_job
    from nmt_jax.scripture.outputs import JOB_FILE, is_saved_job
    from nmt_jax.scripture.prepare import prepare_job

    config = {**flags.file_settings, **flags.overrides, **_time_limit(flags.minutes)}
    if flags.job:
        if given := [name for name in _IN_PLACE_OF_A_FILE if getattr(flags, name)]:
            raise UserError(
                f"{flags.job} is taken for a job file, which goes in place of --{given[0]}. Give only one of the two. "
                "List books with commas and no spaces, and put a name that has spaces in quotation marks."
            )
        if not paths.path(flags.job).is_file():
            raise UserError(f"There is no job file {flags.job}. Check the name, or give --source and --target.")
        file = PurePath(flags.job)
        workdir = Workdir(flags.workdir or (file.parent if is_saved_job(flags.job) else PurePath("runs", file.stem)))
        return prepare_job(read_job(flags.job, config), workdir), workdir
    if not (flags.source and flags.target and (flags.draft or flags.trial)):
        raise UserError(
            "Name the two projects and the books, as in: nmt-jax build --source=WEB --target=OURS --draft=JON,RUT. "
            "In place of --draft, --trial=MRK tries a book that you have. Or give a job file."
        )
    languages = flags.source_lang or "", flags.target_lang or ""
    order = discovery.Order(
        flags.source, flags.target, flags.draft or (), flags.trial or (), flags.parent or "", *languages
    )
    values = discovery.discover_job(order, config)
    workdir = Workdir(flags.workdir or discovery.default_workdir(values))
    job = parse_job(str(workdir.path / JOB_FILE), values, workdir.path)
    return prepare_job(job, workdir, job_file=writing.json_bytes(values)), workdir


def _time_limit(minutes: str | None) -> dict[str, float]:
    try:
        return {} if minutes is None else {"train.minutes": find_key("train.minutes").parse(minutes)}
    except UserError:
        raise UserError(f"--minutes is {minutes!r:.40}, but it takes a number, such as 90.") from None


@contextlib.contextmanager
def _filtering_console(messages: logging.Filter) -> Iterator[None]:
    handlers = list(logging.getLogger("nmt_jax").handlers)
    for handler in handlers:
        handler.addFilter(messages)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(messages)
