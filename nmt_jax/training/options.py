"""Refuses, by name, the options of a model or of its training that cannot work together."""

from typing import Any

from nmt_jax.config.schema import COMMAND, KEYS, Config, Settings, listed
from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, TARGET
from nmt_jax.tasks import kinds

_DROPOUTS = ("model.dropout", "model.recurrent_dropout", "model.source_word_dropout", "model.target_word_dropout")


def settled(given: Settings) -> dict[str, Any]:
    """`given` with the settings of its task. It needs no data."""
    settings = kinds.settled(given)

    def value(name: str) -> Any:
        return settings.get(name, KEYS[name].default)

    architecture = value("model.name")
    if architecture == "rnn" and value("data.task") in ("language_model", "tagging"):
        raise UserError(f"model.name=rnn does not work with data.task={value('data.task')}. Leave it out.")
    Config().updated({name: settings[name] for name in settings if name.startswith("model.") and not KEYS[name].recipe})
    if value("train.r_drop") and not any(map(value, _DROPOUTS)):
        raise UserError("train.r_drop compares two passes with dropout, and there is none. Raise model.dropout.")
    if (COMMAND in ",".join(listed(value("train.metrics"))).lower()) != bool(value("train.validation_command")):
        raise UserError(f"train.validation_command gives the metric {COMMAND}. Set it, and add that to train.metrics.")
    for name in ("optimizer.plateau_patience", "optimizer.plateau_factor"):
        if value(name) != KEYS[name].default and value("optimizer.schedule") != "plateau":
            raise UserError(f"{name} is for optimizer.schedule=plateau. Set that too.")
    if value("optimizer.schedule") == "plateau" and 0 < value("train.patience") <= value("optimizer.plateau_patience"):
        raise UserError("train.patience would stop the run before its rate falls. Raise it above plateau_patience.")
    return settings


def check_streams(config: Config) -> None:
    """`config` has what the data settles."""
    model = config.model
    for side in SIDES:
        model.factors(side)
    others = [*model.other_inputs, *model.factor_streams(TARGET), *["alignment"] * bool(model.alignment_weight)]
    if others and model.prepend_input:
        raise UserError(f"model.prepend_input does not work with {others[0]}. Leave out one of them.")
