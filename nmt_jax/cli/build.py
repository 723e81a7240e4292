"""`nmt-jax build`."""

import argparse
from pathlib import PurePath

from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.cli import flags as shared
from nmt_jax.cli.output import json_line


def add_flags(parser: shared.Parser) -> None:
    parser.add_argument("job", metavar="JOB.json", help="the languages, the projects, and what to train on and draft")
    parser.add_argument("--workdir", metavar="FOLDER", help="where the model and the drafts go (default: runs/JOB)")
    parser.add_argument("--prepare_only", action="store_true", help="write the selected rows, and load no model")
    parser.add_argument("--overwrite", action="store_true", help="train afresh, replacing the model in the workdir")


def run(flags: argparse.Namespace) -> None:
    import nmt_jax.corpora.verses  # noqa: F401 (it says which extra to install)
    from nmt_jax.scripture.job import read_job
    from nmt_jax.scripture.prepare import prepare_job

    workdir = Workdir(flags.workdir or PurePath("runs", PurePath(flags.job).stem))
    prepared = prepare_job(read_job(flags.job), workdir)
    print(json_line(prepared.summary()), flush=True)
    if flags.prepare_only:
        return
    from nmt_jax import runtime
    from nmt_jax.scripture.build import Build

    runtime.configure_process(prepared.job.devices)
    build = Build(prepared, workdir)
    drafter = build.train(flags.overwrite, flags.started)
    if scores := build.score(drafter):
        print(
            f"On {scores.rows} held-out rows: chrF++ {scores.chrf_plus_plus:.1f}, BLEU {scores.bleu:.1f}.", flush=True
        )
    print(*(f"Wrote {file}" for file in build.draft(drafter)), sep="\n")
