"""`nmt-jax train`."""

import argparse
import shlex
from typing import Any

from nmt_jax import api
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.cli import flags as shared
from nmt_jax.config.loading import validate_settings
from nmt_jax.config.schema import Config
from nmt_jax.evaluation.run_corpora import Run
from nmt_jax.io import reading, url_secrets
from nmt_jax.metrics import format_scores
from nmt_jax.problems import word_tokenizers


def add_settings(parser: shared.Parser) -> None:
    parser.add_argument("--config", metavar="FILE|NAME[:VARIANT]", help="a .py or .json file, or a shipped config")
    parser.add_argument("--train", action="append", default=[], metavar="CORPUS", help=f"{shared.CORPUS}; repeatable")
    parser.add_argument(
        "--dev",
        action="append",
        default=[],
        metavar="CORPUS",
        help="the validation set (default: held out); repeatable",
    )
    parser.add_argument(
        "--test", action="append", metavar="CORPUS", help="a test set to keep out of training; repeatable"
    )
    parser.add_argument(
        "--init", metavar="MODEL", help="a model to fine-tune: a workdir, a model folder, or hf:NAME_OR_FOLDER"
    )
    shared.add_reading(parser)
    shared.add_prefix(parser)
    parser.epilog = "--config.KEY=VALUE sets any key, as in --config.train.minutes=5. `nmt-jax config` prints them all."


def add_flags(parser: shared.Parser) -> None:
    add_settings(parser)
    parser.add_argument(
        "--workdir", metavar="FOLDER", help="local or gs://; where the run is kept (default: runs/NAME)"
    )
    parser.add_argument("--overwrite", action="store_true", help="start afresh, replacing the run in the workdir")
    shared.add_hosts(parser)


def settings(flags: argparse.Namespace) -> dict[str, Any]:
    data = api.data_settings(flags.train, flags.dev, flags.source_lang, flags.target_lang)
    others = validate_settings(
        {"data.encoding": flags.encoding or None, "data.prefix": flags.prefix, "init.model": flags.init}
    )
    others |= validate_settings(
        {"mesh.devices": vars(flags).get("devices") or None}
        | {"data.columns": flags.columns, "data.exclude": flags.test or None}
    )
    return api.gather(flags.config, {**flags.overrides, **data, **others})


def run(flags: argparse.Namespace) -> None:
    given = settings(flags)
    workdir = flags.workdir or api.default_workdir(flags.config, given)
    shared.join_hosts(flags, given.get("mesh.devices", ()))
    result = api.train_with(given, workdir, flags.overwrite, flags.started)
    trained = Run(Workdir(workdir))
    validation = reading.read_json(trained.workdir.data)["dev"]
    if validation.get("in_training") == validation["kept"]:
        quality = ". It was trained on all of its validation sentences, so it has no meaningful score"
    else:
        quality = f", with validation {format_scores(result.dev_scores)}"
    print(f"The best model is that of step {result.best_step}{quality}. To use it:")
    model_flags = [f"--model={workdir}"]
    if trained.data.tokenizer not in word_tokenizers.BUILT_IN:
        model_flags.append(f"--config={flags.config or 'FILE'}")
    print(" ", shlex.join(["nmt-jax", "translate", *model_flags, *_input_flags(Config().updated(trained.settings))]))
    if trained.tests or trained.workdir.test.exists():
        test_flags = ["--test=URL"] if any(map(url_secrets.has_hidden_part, trained.data.exclude)) else []
        print(" ", shlex.join(["nmt-jax", "evaluate", *model_flags, *test_flags]))


def _input_flags(config: Config) -> list[str]:
    """What `translate` must be told for a multilingual model, or for one that reads several streams."""
    needed = []
    if config.data.directions and not config.data.target_lang:
        needed.append(f"--target_lang={config.data.directions[0].partition(':')[2]}")
    if streams := config.model.other_inputs:
        needed.append(",".join(["--input=FILE", *(f"{name}=FILE" for name in streams)]))
    return needed
