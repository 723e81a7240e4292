"""The kinds of task: the settings that each needs, and those with which it cannot work."""

from typing import Any, NamedTuple

from nmt_jax.config.schema import COMMAND, KEYS, Config, Settings
from nmt_jax.errors import UserError


class Kind(NamedTuple):
    metrics: tuple[str, ...]
    field_counts: tuple[int, ...]
    defaults: dict[str, Any]
    needs: dict[str, Any]  # No other value works.


def _unset(*names: str) -> dict[str, Any]:
    return {name: KEYS[name].default for name in names}


_OF_TRANSLATION = _unset("data.directions", "model.prepend_input", "data.max_ratio")
_ONE_TABLE = _unset("vocab.shared", "vocab.target_size", "vocab.target_file", "init.target_vectors")
_LABELS = {
    **_OF_TRANSLATION,
    **_unset("data.join_lines", "vocab.target_size", "vocab.target_file", "init.target_vectors"),
    **{"decode.length_penalty": 0.0, "decode.length_margin": 2},
}
_READER = {"train.metrics": ("accuracy", "f1"), "train.label_smoothing": 0.0, "model.decoder_layers": 1}
_PERPLEXITIES = ("perplexity", "word_perplexity")
_OF_TOKENS = ("cross_entropy", "token_accuracy", "top5_accuracy")
_OF_LABELS = ("accuracy", "f1", "cross_entropy", COMMAND)
KINDS = {
    "translation": Kind(
        ("bleu", "chrf", "ter", "rouge2", "rougel", "accuracy", *_PERPLEXITIES, *_OF_TOKENS, COMMAND),
        (),
        {},
        _unset("model.writes", "data.tokenizer", "data.join_lines"),
    ),
    "language_model": Kind(
        (*_PERPLEXITIES, *_OF_TOKENS),
        (1,),
        {
            **{"train.metrics": _PERPLEXITIES, "train.label_smoothing": 0.0},
            **{"decode.length_ratio": 0.0, "decode.length_margin": 128, "decode.temperature": 1.0},
        },
        {**_OF_TRANSLATION, **_ONE_TABLE, **_unset("model.writes", "data.cut_long"), "model.encoder_layers": 0},
    ),
    "classification": Kind(
        _OF_LABELS,
        (2, 3),
        {**_READER, "data.cut_long": True, "decode.beam": 1},
        {**_LABELS, "model.writes": "label", "decode.length_ratio": 0.0},
    ),
    "tagging": Kind(
        _OF_LABELS,
        (2,),
        _READER,
        {**_LABELS, **_unset("data.cut_long"), "model.writes": "tags", "decode.length_ratio": 1.0},
    ),
}


def settled(given: Settings) -> dict[str, Any]:
    """`given` with the settings of its task. Raises UserError for those that cannot work together."""
    task = given.get("data.task", "translation")
    kind = KINDS[task]
    for name, needed in kind.needs.items():
        if given.get(name, needed) != needed:
            raise UserError(f"{name}={_typed(given[name])} does not work with data.task={task}. Leave it out.")
    settings = {**kind.defaults, **{name: value for name, value in kind.needs.items() if value != KEYS[name].default}}
    settings |= given
    check_metrics(task, Config().updated({"train.metrics": settings.get("train.metrics", "bleu")}).train.metric_names)
    if (fields := settings.get("data.fields")) and len(fields) not in kind.field_counts:
        counts = " or ".join(map(str, kind.field_counts)) or "none"
        raise UserError(f"data.fields names {len(fields)} field(s), but data.task={task} takes {counts}.")
    prepends = settings.get("model.prepend_input")
    if settings.get("model.encoder_layers") == 0 and task != "language_model" and not prepends:
        remedy = "Set model.prepend_input=true too" if task == "translation" else f"data.task={task} needs an encoder"
        raise UserError(f"With model.encoder_layers=0, nothing reads the source. {remedy}.")
    for name, needed in _ONE_TABLE.items() if prepends else ():
        if settings.get(name, needed) != needed:
            raise UserError(f"model.prepend_input needs one vocabulary for both sides. Leave out {name}.")
    return settings


def check_metrics(task: str, names: list[str]) -> None:
    offered = KINDS[task].metrics
    if wrong := [name for name in names if name not in offered]:
        raise UserError(f"train.metrics has {wrong[0]}, but data.task={task} takes some of {', '.join(offered)}.")


def _typed(value: Any) -> str:
    return ",".join(value) if isinstance(value, tuple) else str(value).lower() if isinstance(value, bool) else value
