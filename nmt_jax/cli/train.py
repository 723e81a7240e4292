"""`nmt-jax train`."""

import argparse
import shlex

from nmt_jax import api
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.cli import flags as shared
from nmt_jax.config.layers import Layers
from nmt_jax.config.loading import read_run_config
from nmt_jax.config.model import MODEL_CONFIGS
from nmt_jax.config.schema import KEYS, Config
from nmt_jax.evaluation.run_corpora import Run
from nmt_jax.io import reading, url_secrets
from nmt_jax.metrics import METRICS, format_scores
from nmt_jax.records import Direction
from nmt_jax.tasks import word_tokenizers
from nmt_jax.training.config_layers import default_workdir, user_layers


def add_settings(parser: shared.Parser) -> None:
    """Adds the flags that make a run's config, which `prepare` takes too."""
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
    parser.config_keys = KEYS
    parser.epilog = "--config.KEY=VALUE sets any key, as in --config.train.minutes=5. `nmt-jax config` prints them all."


def add_flags(parser: shared.Parser) -> None:
    add_settings(parser)
    add_mono(parser, "text in the target language, to back-translate and train on too")
    parser.add_argument(
        "--reverse_model", default="", metavar="MODEL", help="translates --mono (default: one is trained first)"
    )
    add_workdir(parser)
    shared.add_hosts(parser)


def add_mono(parser: shared.Parser, purpose: str) -> None:
    parser.add_argument(
        "--mono", action="append", default=[], type=url_secrets.redact, metavar="FILE", help=f"{purpose}; repeatable"
    )


def add_workdir(parser: shared.Parser) -> None:
    parser.add_argument(
        "--workdir", metavar="FOLDER", help="local or gs://; where the run is kept (default: runs/NAME)"
    )
    parser.add_argument("--overwrite", action="store_true", help="start afresh, replacing the run in the workdir")


def layers_of(flags: argparse.Namespace) -> Layers:
    """Returns the config layers of the flags that `add_settings` adds."""
    arguments = api.argument_settings(
        train=flags.train,
        dev=flags.dev,
        test=flags.test,
        source_lang=flags.source_lang,
        target_lang=flags.target_lang,
        columns=flags.columns,
        encoding=flags.encoding,
        init=flags.init,
        prefix=flags.prefix,
        devices=getattr(flags, "devices", None),
    )
    return user_layers(flags.file_settings, {**flags.overrides, **arguments})


def run(flags: argparse.Namespace) -> None:
    layers = layers_of(flags)
    workdir = flags.workdir or default_workdir(flags.config, layers.partial())
    shared.join_hosts(flags, layers.partial().mesh.devices)
    result = api.train_from_layers(
        layers, workdir, flags.mono, flags.reverse_model, overwrite=flags.overwrite, started=flags.started
    )
    print_next_steps(result, flags.config)


def print_next_steps(result: api.TrainResult, config_name: str | None) -> None:
    """Prints the best model's scores, and the commands that translate with it and evaluate it."""
    workdir = Workdir(result.workdir)
    config, dev_counts = read_run_config(workdir.config), reading.read_json(workdir.data)["dev"]
    if result.best_step and dev_counts.get("in_training") == dev_counts["kept"]:
        quality = ". It was trained on all of its validation sentences, so it has no meaningful score"
    else:
        quality = f", with validation {format_scores(result.dev_scores)}"
    if result.best_step == 0:
        print(f"No step beat the parent, so the model in {workdir.model} is the parent as it was{quality}.")
        print(f"Give more text or a lower optimizer.learning_rate, or see the last step with --step={result.steps}.")
        print("To use the model:")
    else:
        print(f"The best model is that of step {result.best_step}{quality}. To use it:")

    model_flag, config_flag = f"--model={result.workdir}", f"--config={config_name or 'FILE'}"
    is_built_in = config.data.tokenizer in word_tokenizers.BUILT_IN and MODEL_CONFIGS.is_built_in(config.model.name)
    model_flags = [model_flag] if is_built_in else [model_flag, config_flag]
    print(" ", shlex.join(["nmt-jax", "translate", *model_flags, *_input_flags(config)]))
    if Run(workdir).tests or workdir.test.exists():
        if not all(map(METRICS.is_built_in, config.train.metric_names)):
            model_flags = [model_flag, config_flag]
        test_flags = ["--test=URL"] if any(map(url_secrets.has_hidden_part, config.data.exclude)) else []
        print(" ", shlex.join(["nmt-jax", "evaluate", *model_flags, *test_flags]))


def _input_flags(config: Config) -> list[str]:
    """Returns the flags that `translate` needs for a multilingual model, or for one that reads several streams."""
    needed = []
    if config.data.directions and not config.data.target_lang:
        needed.append(f"--target_lang={Direction.parse(config.data.directions[0]).target_lang}")
    if streams := config.model.other_inputs:
        needed.append(",".join(["--input=FILE", *(f"{name}=FILE" for name in streams)]))
    return needed
