"""The options of Serval's NMT jobs, as `NmtBuildOptions` of sil-machine 1.9.3 lists them, and our keys for them."""

import logging
from typing import Any, NamedTuple

from nmt_jax.config.keys import Settings
from nmt_jax.config.schema import find_key
from nmt_jax.errors import UserError
from nmt_jax.scripture.job_json import JsonObject

log = logging.getLogger(__name__)

KEYS = (
    *("max_steps", "train_params", "generate_params", "align_pretranslations", "post_edit_model"),
    *("tags", "tokenizer", "attn_implementation"),  # These have no effect.
)
_NUMBERS = {  # Of `train_params`: the type of each, and our key.
    "max_steps": (int, "train.steps"),
    "warmup_steps": (int, "optimizer.warmup_steps"),
    "learning_rate": (float, "optimizer.learning_rate"),
    "label_smoothing_factor": (float, "train.label_smoothing"),
}
_BATCH_SIZE, _ACCUMULATION = "per_device_train_batch_size", "gradient_accumulation_steps"
_TRAIN_KEYS = (
    *(*_NUMBERS, _BATCH_SIZE, _ACCUMULATION, "optim", "lr_scheduler_type", "do_train"),
    # These tune PyTorch's use of a GPU, and have no effect.
    *("group_by_length", "train_sampling_strategy", "gradient_checkpointing", "fp16", "bf16", "tf32", "save_strategy"),
)
_GENERATE_KEYS = ("num_beams", "batch_size", "oom_batch_size_backoff_mult", "device")
_SERVAL_BATCH_SIZE = 64
_OPTIMIZERS = ("adamw", "adafactor", "adagrad", "sgd")  # Each is a part of names such as `paged_adamw_8bit`.
_SCHEDULES: dict[str, dict[str, Any]] = {
    "cosine": {"optimizer.schedule": "cosine"},
    "inverse_sqrt": {"optimizer.schedule": "inverse_sqrt"},
    "linear": {"optimizer.schedule": "linear", "optimizer.decay": 1.0},
    "constant_with_warmup": {"optimizer.schedule": "linear", "optimizer.decay": 0.0},
    "constant": {"optimizer.schedule": "linear", "optimizer.decay": 0.0, "optimizer.warmup": 0.0},
    "reduce_lr_on_plateau": {"optimizer.schedule": "plateau"},
}


class ServalOptions(NamedTuple):
    """What Serval's options ask for."""

    settings: Settings
    trains: bool
    lists_alignments: bool

    def under(self, config: Settings) -> dict[str, Any]:
        """Returns `config`, with these settings where it says nothing of the same thing."""
        settings = dict(self.settings)
        if "data.batch_tokens" in config or "data.fit_memory" in config:
            settings.pop("data.batch_sentences", None)
        return {**settings, **config}


def read(options: JsonObject) -> ServalOptions:
    """Checks Serval's keys among a job's `options`."""
    train, generate = options.child("train_params", _TRAIN_KEYS), options.child("generate_params", _GENERATE_KEYS)
    settings: dict[str, Any] = {}

    def copy(owner: JsonObject, name: str, kind: type, key: str) -> None:
        if owner.has(name):
            value = owner.get(name, kind)
            try:
                settings[key] = find_key(key).check(value)
            except UserError as error:
                raise UserError(str(error).replace(key, name)) from None

    for name, (kind, key) in _NUMBERS.items():
        copy(train, name, kind, key)
    copy(options, "max_steps", int, "train.steps")
    copy(generate, "num_beams", int, "decode.beam")
    if settings.get("train.steps") == 0:
        raise UserError("max_steps is 0. Give at least 1, or set train_params.do_train to false.")
    if settings.get("optimizer.warmup_steps") == 0:
        settings["optimizer.warmup"] = 0.0
    if train.has(_BATCH_SIZE) or train.has(_ACCUMULATION):
        settings |= {"train.accumulate": 1, "data.batch_sentences": _SERVAL_BATCH_SIZE}
        copy(train, _ACCUMULATION, int, "train.accumulate")
        copy(train, _BATCH_SIZE, int, "data.batch_sentences")
        settings["data.batch_sentences"] *= settings["train.accumulate"]
    if "optimizer.learning_rate" in settings:  # Serval's is the rate of plain AdamW.
        settings |= {"optimizer.name": "adamw", "optimizer.relative": False}
    if optimizer := train.get("optim", str, "").lower():
        settings["optimizer.name"] = next((name for name in _OPTIMIZERS if name in optimizer), "adamw")
        if settings["optimizer.name"] not in optimizer:
            log.warning("There is no optimizer %.40r here, so AdamW takes its place.", optimizer)
    if schedule := train.get("lr_scheduler_type", str, "").lower():
        if schedule not in _SCHEDULES:
            log.warning("There is no schedule %.40r here, so a cosine takes its place.", schedule)
        settings |= _SCHEDULES.get(schedule, _SCHEDULES["cosine"])
    if options.has("post_edit_model"):
        log.warning("post_edit_model would send your text to an online service. The drafts are not post-edited.")
    return ServalOptions(settings, train.get("do_train", bool, True), options.get("align_pretranslations", bool, True))
