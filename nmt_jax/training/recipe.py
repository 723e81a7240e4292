"""The automatic recipe: settings as a rule of the corpus's size, the time allowed and the kind of device.

The number of devices and their measured speed play no part, so a command means the same model wherever it meets the
same chip. The constants were fitted on the validation sets of Multi30k and Tatoeba on a CPU; larger sizes follow
published practice.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nmt_jax import tasks
from nmt_jax.config.keys import Settings
from nmt_jax.config.layers import PartialConfig
from nmt_jax.config.model import MODEL_CONFIGS, ModelConfig
from nmt_jax.config.schema import MAX_SOURCE_TOKENS

_OPERATIONS_A_SECOND = {"cpu": 6e10, "gpu": 1.5e13, "tpu": 5e13}  # What a small machine sustains in float32.
_SUSTAINED_SHARE = 0.3  # Of an accelerator's known peak in bfloat16.
# Published recipes for about 200 thousand, 1 million, 4.5 million and 40 million pairs: fairseq's for IWSLT14, the base
# model for WMT16 English to Romanian, and the big one for WMT14 English to German and to French (Ott and others, 2018).
_PUBLISHED_TOKENS = (4e6, 3e7, 1e8, 1.3e9)  # Of the target side.
_PUBLISHED_WEIGHTS = (4.5e7, 8e7, 2.2e8, 2.2e8)  # At most.
_PUBLISHED_EPOCHS = (50, 40, 30, 6)
_FITTED_TOKENS, _FITTED_WEIGHTS = 5e5, 2e7  # Our own runs had about that much text, and fewer weights.
_SMALLEST_BATCH = {"cpu": 512, "gpu": 2048, "tpu": 4096}
_UNSTATED_MINUTES = {"cpu": 60, "gpu": 48 * 60, "tpu": 48 * 60}  # The time to size a model for, if none is given.
_BYTES_A_TOKEN = 4.5
_SPELT_OUT = ("character", "byte")  # These kinds of vocabulary have about one byte a token.
_WIDEST_STUDENT, _NARROWEST_LIMIT = 256, 128  # The teacher's width limits its student's only down to the second.
_FINAL_EPOCHS = 1.2  # Of real pairs alone, after synthetic ones.
_FEWEST_STEPS = 600
_FEWEST_TUNING_STEPS = 200
_SHORT_AND_LONG_RUN = (1e5, 4e6)  # In target tokens, for the rate of LoRA.
_MOST_TUNED_WHOLE = {"cpu": 2e8, "gpu": 1.5e9, "tpu": math.inf}  # A larger parent's training state would not fit.
# An optimizer's rate, as a multiple of AdamW's. Those that are listed get no weight decay, which would follow the rate.
_RATE_FACTORS = {"adafactor": 1.0, "adagrad": 8.0, "sgd": 60.0}
_FEWEST_ALIGNED_TOKENS = 20_000  # Of the target side, for guided attention. No smaller corpus was measured.
_FINE_TUNING: dict[str, Any] = {
    "train.guided_attention": False,
    "optimizer.name": "adamw",
    "optimizer.relative": True,
    "optimizer.warmup": 0.1,
    "optimizer.weight_decay": 0.0,
}


class _ParentKind(NamedTuple):
    """How one kind of parent is fine-tuned."""

    epochs: int  # For a corpus of 500,000 target tokens.
    lora_rates: tuple[float, float]  # Relative to the size of the weights, for a short run and for a long one.
    regularisation: float  # Dropout and label smoothing, for a run of more than two epochs.
    cpu_batch_tokens: int | None = None  # If it does not follow from the run's length.
    remat_above: int | None = None  # Layers times width, above which the activations are too large to keep.


_TRANSLATOR = _ParentKind(epochs=8, lora_rates=(0.01, 0.01), regularisation=0.1)
# It has never met dropout or label smoothing. On a CPU its steps are few, and its prompts add as many tokens again.
# Remat begins at about a billion weights.
_LANGUAGE_MODEL = _ParentKind(
    epochs=2, lora_rates=(0.008, 0.003), regularisation=0.0, cpu_batch_tokens=512, remat_above=28_000
)


class Size(NamedTuple):
    """The `model` keys that set a Transformer's size."""

    width: int
    encoder_layers: int
    decoder_layers: int
    ffn_width: int
    heads: int

    def num_parameters(self, vocab_size: int) -> int:
        attention, ffn = 4 * self.width**2, 3 * self.width * self.ffn_width
        layers = self.encoder_layers * (attention + ffn) + self.decoder_layers * (2 * attention + ffn)
        return layers + vocab_size * self.width


_SIZES = (
    Size(64, 2, 1, 192, 2),
    Size(96, 2, 2, 256, 3),
    Size(128, 3, 2, 256, 4),
    Size(128, 3, 2, 384, 4),
    Size(192, 4, 2, 512, 6),
    Size(256, 4, 3, 768, 4),
    Size(384, 6, 3, 1024, 6),
    Size(512, 6, 3, 1536, 8),
    Size(768, 6, 4, 2048, 12),
    Size(1024, 6, 6, 2816, 16),
)


@dataclasses.dataclass(frozen=True)
class RecipeInputs:
    """What the recipe knows beside the config."""

    target_bytes: int
    device_kind: str
    bfloat16: bool  # Whether the device multiplies faster in it.
    parent_weights: int = 0  # How many the model to fine-tune has.
    peak_flops: float | None = None  # Of one accelerator in bfloat16, if that is known.
    real_share: float = 1.0  # Of the pairs, those that are not synthetic.

    @property
    def operations_a_second(self) -> float:
        if self.peak_flops and self.bfloat16:
            return _SUSTAINED_SHARE * self.peak_flops
        return _OPERATIONS_A_SECOND[self.kind] * (2 if self.bfloat16 else 1)

    @property
    def kind(self) -> str:
        """`cpu`, `gpu` or `tpu`. Any other accelerator counts as a GPU."""
        return self.device_kind if self.device_kind in _OPERATIONS_A_SECOND else "gpu"


def choose_recipe(config: PartialConfig, inputs: RecipeInputs) -> dict[str, Any]:
    """Returns the recipe's config layer, but for the keys of `choose_lengths`, which need the encoded text."""
    train, corpus_tokens = config.train, _corpus_tokens(config, inputs.target_bytes)
    operations = 60 * (train.minutes or _UNSTATED_MINUTES[inputs.kind]) * inputs.operations_a_second
    budget = _Budget(corpus_tokens, operations, inputs.kind)
    if inputs.parent_weights:
        layer, run_tokens = _fine_tuning_recipe(config, budget, inputs.parent_weights)
    else:
        layer, run_tokens = _from_scratch_recipe(config, budget)

    if inputs.real_share < 1:
        layer |= _synthetic_recipe(config, layer, run_tokens / corpus_tokens, inputs.real_share)
    layer["model.dtype"] = dtype(inputs.bfloat16)
    if factor := _RATE_FACTORS.get(config.optimizer.name):
        rate = _two_digits(factor * layer["optimizer.learning_rate"])
        layer |= {"optimizer.learning_rate": rate, "optimizer.weight_decay": 0.0}
    if train.r_drop:
        layer["model.dropout"] = max(0.1, layer["model.dropout"])
    if not (train.steps or train.epochs or train.minutes):
        fewest_steps = _FEWEST_TUNING_STEPS if inputs.parent_weights else _FEWEST_STEPS
        if run_tokens < fewest_steps * config.stated("data.batch_tokens", layer["data.batch_tokens"]):
            layer["train.steps"] = fewest_steps
        else:
            layer["train.epochs"] = round(run_tokens / corpus_tokens, 2)
    return layer


def choose_student(config: PartialConfig, inputs: RecipeInputs, minutes: float, teacher_width: int) -> dict[str, Any]:
    """Returns the `model` keys of a student: narrower than its teacher, with nearly all layers in its encoder.

    The encoder runs once for a sentence, and the decoder once for each token (Kasai and others, 2021).
    """
    operations = 60 * (minutes or _UNSTATED_MINUTES[inputs.kind]) * inputs.operations_a_second
    affordable = _size(_corpus_tokens(config, inputs.target_bytes), operations)
    widest = min(_WIDEST_STUDENT, max(_NARROWEST_LIMIT, teacher_width - 1))
    size = max(size for size in _SIZES if size <= affordable and size.width <= widest)
    decoder_layers = 1 if size.width < _WIDEST_STUDENT else 2
    encoder_layers = min(6, size.encoder_layers + size.decoder_layers - decoder_layers)
    return {"model.width": size.width, "model.encoder_layers": encoder_layers, "model.decoder_layers": decoder_layers}


def choose_lengths(lengths: np.ndarray, vocab_kind: str = "", *, are_prompts: bool = False) -> dict[str, Any]:
    """Returns the limits of length for training and search, given the source and target tokens of each pair.

    The longest pair sets the length of every packed row, so the longest thousandth is left out. A prompt needs
    more room, and a language model may spell a rare script in bytes.
    """
    least, most = (
        (256, MAX_SOURCE_TOKENS) if are_prompts else (64, MAX_SOURCE_TOKENS if vocab_kind in _SPELT_OUT else 256)
    )
    longest = np.quantile(lengths.max(axis=1), 0.999, method="higher")
    ratio = np.quantile((lengths[:, 1] - 5) / lengths[:, 0], 0.99)
    return {
        "data.max_length": int(np.clip(longest, least, most)),
        "decode.length_ratio": float(np.clip(math.ceil(2 * ratio) / 2, 1.5, 16)),
    }


def vocab_size_for_corpus(config: PartialConfig, target_bytes: int) -> int:
    """Returns the vocabulary size of the largest model that the text can fill, whatever the device and the time."""
    corpus_tokens = _corpus_tokens(config, target_bytes)
    return _vocab_size_of_kind(config, corpus_tokens, _size(corpus_tokens, math.inf).width)


def seconds(operations: float, inputs: RecipeInputs) -> float:
    """Returns roughly how long one device takes for that many floating-point operations."""
    return operations / inputs.operations_a_second


def tokens_in(size: int) -> float:
    """Returns roughly how many subwords there are in `size` bytes of text."""
    return size / _BYTES_A_TOKEN


def dtype(bfloat16: bool) -> str:
    """Returns `model.dtype` for a device that does or does not multiply faster in bfloat16."""
    return "bfloat16" if bfloat16 else "float32"


class _Budget(NamedTuple):
    """The text and the compute that a run has."""

    corpus_tokens: float  # Of the target side.
    operations: float
    device_kind: str

    def run_and_batch_tokens(self, config: PartialConfig, parameters: int, epochs: float) -> tuple[float, int]:
        """Returns the target tokens of the whole run and of a batch.

        A run with no limit gets `epochs`, if there is time for them.
        """
        train, affordable = config.train, self.operations / (6 * parameters)
        if train.minutes:
            tokens = min(affordable, train.epochs * self.corpus_tokens or math.inf)
        else:
            chosen_epochs = round(float(np.clip(min(epochs, affordable / self.corpus_tokens), 1, 60)))
            tokens = self.corpus_tokens * (train.epochs or chosen_epochs)
        batch = config.stated("data.batch_tokens", _batch_tokens(tokens, self.corpus_tokens, self.device_kind))
        if train.steps:
            tokens = min(tokens if train.minutes or train.epochs else math.inf, train.steps * batch)
        return tokens, batch


def _from_scratch_recipe(config: PartialConfig, budget: _Budget) -> tuple[dict[str, Any], float]:
    """Returns the layer of a model that starts at random, and the target tokens of its run."""
    corpus_tokens = budget.corpus_tokens
    size = _size(corpus_tokens, budget.operations)
    width = config.stated("model.width", size.width)
    if width != size.width:
        nearest = min(_SIZES, key=lambda candidate: abs(candidate.width - width))
        heads = max(count for count in range(1, nearest.heads + 1) if count == 1 or width % (2 * count) == 0)
        size = nearest._replace(width=width, ffn_width=3 * width, heads=heads)
    if config.stated("model.encoder_layers") == 0:
        size = size._replace(encoder_layers=0, decoder_layers=size.encoder_layers + size.decoder_layers - 1)
    architecture = MODEL_CONFIGS[config.stated("model.name", ModelConfig.name)]
    encoder_layers, decoder_layers = architecture.recipe_depths(size.encoder_layers, size.decoder_layers)
    size = size._replace(encoder_layers=encoder_layers, decoder_layers=decoder_layers)

    vocab_size = config.stated("vocab.size", _vocab_size_of_kind(config, corpus_tokens, width))
    parameters = size.num_parameters(vocab_size)
    task = tasks.get(config.data.task)
    epochs = _useful_epochs(task.default_epochs, corpus_tokens)
    if task.has_language_pair and parameters > _FITTED_WEIGHTS:
        epochs = max(epochs, _interpolate(corpus_tokens, _PUBLISHED_TOKENS, _PUBLISHED_EPOCHS))
    tokens, batch = budget.run_and_batch_tokens(config, parameters, epochs)
    layer = {
        **{f"model.{name}": value for name, value in size._asdict().items()},
        "vocab.size": vocab_size,
        "data.batch_tokens": batch,
        "model.dropout": _dropout(tokens / corpus_tokens, parameters, corpus_tokens),
        "train.guided_attention": gains_from_alignment(config, budget.device_kind, corpus_tokens),
        "optimizer.learning_rate": _learning_rate(width, tokens),
        "optimizer.weight_decay": 0.1,
    }
    return layer, tokens


def gains_from_alignment(config: PartialConfig, device_kind: str, corpus_tokens: float = math.inf) -> bool:
    """Returns whether to guide attention. The host aligns each batch, which an accelerator would have to wait for."""
    return (
        device_kind == "cpu"
        and not config.init.model
        and corpus_tokens >= _FEWEST_ALIGNED_TOKENS
        and tasks.get(config.data.task).has_language_pair
        and config.vocab.kind not in _SPELT_OUT
        and config.stated("model.name", ModelConfig.name) == ModelConfig.name
        and not config.stated("model.prepend_input")
        and config.stated("model.alignment_weight") != 0
    )


def _fine_tuning_recipe(config: PartialConfig, budget: _Budget, parameters: int) -> tuple[dict[str, Any], float]:
    """Returns the layer of a run whose parent has that many parameters, and the target tokens of the run."""
    kind = _kind_of_parent(config)
    epochs = _useful_epochs(kind.epochs, budget.corpus_tokens)
    tokens, batch = budget.run_and_batch_tokens(config, parameters, epochs)
    if budget.device_kind == "cpu" and kind.cpu_batch_tokens:
        batch = kind.cpu_batch_tokens
    elif budget.corpus_tokens > 20_000:  # Updating all the weights of a large model is slow, so a batch should pay.
        batch = max(batch, 1024)
    is_too_large = parameters > _MOST_TUNED_WHOLE[budget.device_kind] and not config.init.freeze
    lora_rank = config.stated("init.lora_rank", 16 if is_too_large else 0)
    relative_rate = _two_digits(_interpolate(tokens, _SHORT_AND_LONG_RUN, kind.lora_rates)) if lora_rank else 0.002
    regularisation = kind.regularisation if tokens > 2 * budget.corpus_tokens else 0.0  # Two epochs do not overfit.
    layer = {
        **fine_tuning_without_data(config),
        "init.lora_rank": lora_rank,
        "data.batch_tokens": batch,
        "model.dropout": regularisation,
        "train.label_smoothing": regularisation,
        "optimizer.learning_rate": relative_rate if config.stated("optimizer.relative", True) else 1e-4,
    }
    return layer, tokens


def fine_tuning_without_data(config: PartialConfig) -> dict[str, Any]:
    """Returns those settings of the fine-tuning recipe that follow from the parent alone."""
    kind, layer = _kind_of_parent(config), dict(_FINE_TUNING)
    if kind.remat_above:
        layer["model.remat"] = config.stated("model.decoder_layers") * config.stated("model.width") > kind.remat_above
    if not kind.regularisation:
        layer |= {"model.dropout": 0.0, "train.label_smoothing": 0.0}
    return layer


def _kind_of_parent(config: PartialConfig) -> _ParentKind:
    return _LANGUAGE_MODEL if config.reads_prompt else _TRANSLATOR


def _synthetic_recipe(config: PartialConfig, layer: Settings, epochs: float, real_share: float) -> dict[str, Any]:
    """Returns what keeps a run with synthetic pairs from memorising its real ones, which it sees more often."""
    repeats = epochs * max(1, config.data.real_share / real_share)
    return {
        "data.first_phase": round(float(np.clip(1 - _FINAL_EPOCHS * real_share / epochs, 0.8, 0.98)), 2),
        "model.dropout": max(layer["model.dropout"], 0.1 if repeats > 4 else 0.0),
    }


def _corpus_tokens(config: PartialConfig, target_bytes: int) -> float:
    return max(1.0, target_bytes / (1 if config.vocab.kind in _SPELT_OUT else _BYTES_A_TOKEN))


def _vocab_size_of_kind(config: PartialConfig, corpus_tokens: float, width: int) -> int:
    """A vocabulary of whole words needs three times the entries of one of subwords."""
    return (3 if config.vocab.kind == "word" else 1) * _vocab_size(corpus_tokens, width)


def _size(corpus_tokens: float, operations: float) -> Size:
    """Returns the largest model that the text can fill and the time can train."""

    if corpus_tokens <= _FITTED_TOKENS:
        most_weights = max(2e6, 20 * corpus_tokens)
    else:
        most_weights = _interpolate(corpus_tokens, (_FITTED_TOKENS, *_PUBLISHED_TOKENS), (1e7, *_PUBLISHED_WEIGHTS))

    def fits(size: Size) -> bool:
        weights = size.num_parameters(_vocab_size(corpus_tokens, size.width))
        tokens_needed = weights * (weights / 1e6) ** 0.6
        return weights <= most_weights and 6 * weights * tokens_needed <= operations

    return max(filter(fits, _SIZES), default=_SIZES[0])


def _vocab_size(corpus_tokens: float, width: int) -> int:
    """Returns a size at which subwords are seen often, and the output layer does not outweigh the rest."""
    return int(np.clip(round(min(6 * corpus_tokens**0.5, 32 * width) / 500) * 500, 500, 32000))


def _batch_tokens(tokens: float, corpus_tokens: float, kind: str) -> int:
    """Returns a size that grows with the square root of the run's length, but stays a small part of the corpus."""
    batch = min(max(0.7 * tokens**0.5, _SMALLEST_BATCH[kind]), corpus_tokens / 100)
    return 2 ** round(math.log2(np.clip(batch, 512, 32768)))


def _learning_rate(width: int, tokens: float) -> float:
    """Returns the peak rate. A narrow model and a short run both take a higher one."""
    rate = 0.007 * (128 / max(width, 64)) ** 0.75 * np.clip((4e6 / max(tokens, 1)) ** 0.25, 0.6, 1)
    return _two_digits(float(rate))


def _useful_epochs(on_small_corpus: float, corpus_tokens: float) -> float:
    """Returns the epochs for a corpus, given those for one of 500,000 tokens. A larger one needs fewer."""
    return on_small_corpus * (_FITTED_TOKENS / corpus_tokens) ** 0.25


def _dropout(epochs: float, weights: int, corpus_tokens: float) -> float:
    """Returns the dropout. A model overfits only if it sees the text many times, and can memorise it."""
    weights_a_token = weights / corpus_tokens
    rate = float(np.interp(math.log2(max(epochs, 1)), [2, 3, 4, 5.5], [0, 0.1, 0.2, 0.3]))
    if weights <= _FITTED_WEIGHTS:
        rate *= float(np.clip((weights_a_token / 8) ** 0.5, 0.5, 1))
    elif epochs > 2:  # On WMT14 English to German, the base model takes 0.1 and the big one 0.3.
        rate = max(0.1, _interpolate(weights_a_token, (0.5, 1.25), (0.1, 0.3)) * min(1, epochs / 20))
    return round(rate * 20) / 20


def _interpolate(x: float, xs: Sequence[float], ys: Sequence[float]) -> float:
    """Interpolates between points on logarithmic scales. Beyond the first and the last, it keeps their values."""
    return math.exp(np.interp(math.log(x), np.log(xs), np.log(ys)))


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")
