"""Refuses the options of a model or of its training that cannot work together."""

from nmt_jax.config.layers import PartialConfig
from nmt_jax.config.model import MODEL_CONFIGS, MODEL_KEYS, ModelConfig
from nmt_jax.config.schema import Config, OptimizerConfig
from nmt_jax.errors import UserError
from nmt_jax.metrics import COMMAND
from nmt_jax.records import SIDES, TARGET
from nmt_jax.streams import ALIGNMENT
from nmt_jax.training.callback import CALLBACKS
from nmt_jax.training.loss import LOSSES


def check_before_data(config: PartialConfig) -> None:
    """Makes the checks that need no data, so that a mistake is reported before a large corpus is read."""
    train, optimizer = config.train, config.optimizer
    _check_keys_of_architecture(config)
    LOSSES.require(train.loss)
    for name in train.callbacks:
        CALLBACKS.require(name)
    dropouts = (config.stated(name, key.default) for name, key in MODEL_KEYS.items() if name.endswith("dropout"))
    if train.r_drop and not any(dropouts):
        raise UserError("train.r_drop compares two passes with dropout, and there is none. Raise model.dropout.")
    if (COMMAND in train.metric_names) != bool(train.validation_command):
        raise UserError(f"train.validation_command gives the metric {COMMAND}. Set it, and add that to train.metrics.")
    if optimizer.schedule != "plateau":
        for field in ("plateau_patience", "plateau_factor"):
            if getattr(optimizer, field) != getattr(OptimizerConfig, field):
                raise UserError(f"optimizer.{field} is for optimizer.schedule=plateau. Set that too.")
    elif 0 < train.patience <= optimizer.plateau_patience:
        raise UserError("train.patience would stop the run before its rate falls. Raise it above plateau_patience.")


def check_streams(model: ModelConfig) -> None:
    """Checks the keys of factors and further sources, once the data has said which streams there are."""
    for side in SIDES:
        model.factors(side)
    extra_streams = [*model.other_inputs, *model.factor_streams(TARGET)]
    if model.alignment_weight:
        extra_streams.append(f"a guided {ALIGNMENT}")
    if extra_streams and model.prepend_input:
        raise UserError(f"model.prepend_input does not work with {extra_streams[0]}. Leave out one of them.")
    if extra_streams and model.reads_prompt:
        raise UserError(f"A decoder-only model does not work with {extra_streams[0]}. Leave it out.")


def _check_keys_of_architecture(config: PartialConfig) -> None:
    """Builds the architecture's config from only the keys that it may not take, since its sizes are not known yet."""
    architecture = config.stated("model.name", ModelConfig.name)
    config_class = MODEL_CONFIGS[architecture]
    doubtful = {
        name: value
        for name, value in config.settings.items()
        if name == "model.prepend_input" or (name in MODEL_KEYS and not hasattr(config_class, name.partition(".")[2]))
    }
    Config().updated({**doubtful, "model.name": architecture})
