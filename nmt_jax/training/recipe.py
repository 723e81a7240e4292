"""The automatic recipe: settings as a rule of the corpus's size, the time allowed and the kind of device.

The number of devices and their measured speed play no part, so a command means the same model on any machine of a
kind. The constants were fitted on the validation sets of Multi30k and Tatoeba on a CPU; larger sizes follow
published practice.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from nmt_jax.config.schema import LIMITS, MAX_SOURCE_TOKENS, Settings

_OPERATIONS_A_SECOND = {"cpu": 6e10, "gpu": 1.5e13, "tpu": 5e13}  # What a small machine sustains in float32.
_SMALLEST_BATCH = {"cpu": 512, "gpu": 2048, "tpu": 4096}
_UNSTATED_MINUTES = {"cpu": 60, "gpu": 48 * 60, "tpu": 48 * 60}  # The time to size a model for, if none is given.
_BYTES_A_TOKEN = 4.5
_SPELT_OUT = ("character", "byte")  # These kinds of vocabulary have about one byte a token.
_EPOCHS = {"language_model": 12, "classification": 8, "tagging": 12}  # They overfit sooner than translation does.
_FEWEST_STEPS = 600
_FEWEST_TUNING_STEPS = 200
_MOST_TUNED_WHOLE = {"cpu": 2e8, "gpu": 1.5e9, "tpu": math.inf}  # A larger parent's training state would not fit.
# An optimizer's rate, as a multiple of AdamW's. Those that are listed get no weight decay, which would follow the rate.
_RATE_FACTORS = {"adafactor": 1.0, "adagrad": 8.0, "sgd": 60.0}
FINE_TUNING = {
    "optimizer.name": "adamw",
    "optimizer.relative": True,
    "optimizer.warmup": 0.1,
    "optimizer.weight_decay": 0.0,
}


class Size(NamedTuple):
    width: int
    encoder_layers: int
    decoder_layers: int
    ffn_width: int
    heads: int

    def weights(self, vocab_size: int) -> int:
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
    target_bytes: int
    device_kind: str
    bfloat16: bool  # Whether the device multiplies faster in it.
    parent_weights: int = 0  # How many the model to fine-tune has.

    @property
    def kind(self) -> str:
        return self.device_kind if self.device_kind in _OPERATIONS_A_SECOND else "gpu"


def choose_recipe(given: Settings, at: RecipeInputs) -> dict[str, object]:
    """`given`, completed with all that can be chosen before the text is encoded."""
    kind = at.kind
    corpus = _corpus_tokens(given, at.target_bytes)
    operations = 60 * (given.get("train.minutes") or _UNSTATED_MINUTES[kind]) * _OPERATIONS_A_SECOND[kind]
    operations *= 2 if at.bfloat16 else 1
    chosen, tokens = (_from_parent if at.parent_weights else _from_nothing)(
        given, at, _Budget(corpus, operations, kind)
    )
    if factor := _RATE_FACTORS.get(given.get("optimizer.name", "")):
        rate = float(f"{factor * chosen['optimizer.learning_rate']:.2g}")
        chosen |= {"optimizer.learning_rate": rate, "optimizer.weight_decay": 0.0}
    if given.get("train.r_drop"):
        chosen["model.dropout"] = max(0.1, chosen["model.dropout"])
    chosen |= {"model.dtype": dtype(at.bfloat16), **given}
    if any(given.get(limit) for limit in LIMITS):
        return chosen
    fewest = _FEWEST_TUNING_STEPS if at.parent_weights else _FEWEST_STEPS
    if tokens < fewest * chosen["data.batch_tokens"]:
        return {**chosen, "train.steps": fewest}
    return {**chosen, "train.epochs": round(tokens / corpus, 2)}


def vocab_size_for_corpus(settings: Settings, target_bytes: int) -> int:
    """The vocabulary of the largest model that the text can fill, whatever the device and the time."""
    corpus = _corpus_tokens(settings, target_bytes)
    return _entries_a_piece(settings) * _vocab_size(corpus, _size(corpus, math.inf).width)


def _corpus_tokens(settings: Settings, target_bytes: int) -> float:
    return max(1.0, target_bytes / (1 if settings.get("vocab.kind") in _SPELT_OUT else _BYTES_A_TOKEN))


def _entries_a_piece(settings: Settings) -> int:
    """A vocabulary of whole words needs more entries than one of subwords."""
    return 3 if settings.get("vocab.kind") == "word" else 1


class _Budget(NamedTuple):
    corpus: float  # Target tokens.
    operations: float
    kind: str

    def spend(self, given: Settings, weights: int, epochs: float) -> tuple[float, int]:
        """The tokens of the run and of a batch. With no limit, the run has `epochs` if the time allows."""
        affordable = self.operations / (6 * weights)
        if given.get("train.minutes"):
            tokens = min(affordable, given.get("train.epochs", 0) * self.corpus or math.inf)
        else:
            fitting = round(float(np.clip(min(epochs * (5e5 / self.corpus) ** 0.25, affordable / self.corpus), 1, 60)))
            tokens = self.corpus * (given.get("train.epochs") or fitting)
        batch = given.get("data.batch_tokens", _batch_tokens(tokens, self.corpus, self.kind))
        if given.get("train.steps"):
            others = given.get("train.minutes") or given.get("train.epochs")
            tokens = min(tokens if others else math.inf, given["train.steps"] * batch)
        return tokens, batch


def _from_nothing(given: Settings, at: RecipeInputs, budget: _Budget) -> tuple[dict[str, Any], float]:
    corpus, size = budget.corpus, _size(budget.corpus, budget.operations)
    width = given.get("model.width", size.width)
    if width != size.width:
        nearest = min(_SIZES, key=lambda other: abs(other.width - width))
        heads = max(count for count in range(1, nearest.heads + 1) if count == 1 or width % (2 * count) == 0)
        size = nearest._replace(width=width, ffn_width=3 * width, heads=heads)
    if given.get("model.encoder_layers") == 0:
        size = size._replace(encoder_layers=0, decoder_layers=size.encoder_layers + size.decoder_layers - 1)
    if given.get("model.name") == "rnn":
        size = size._replace(encoder_layers=-(-size.encoder_layers // 3), decoder_layers=-(-size.decoder_layers // 2))
    vocab_size = given.get("vocab.size", _entries_a_piece(given) * _vocab_size(corpus, width))
    tokens, batch = budget.spend(given, size.weights(vocab_size), _EPOCHS.get(given.get("data.task", ""), 40))
    return {
        **{f"model.{name}": value for name, value in size._asdict().items()},
        "vocab.size": vocab_size,
        "data.batch_tokens": batch,
        "model.dropout": _dropout(tokens / corpus, size.weights(vocab_size) / corpus),
        "optimizer.learning_rate": _learning_rate(width, tokens),
        "optimizer.weight_decay": 0.1,
    }, tokens


def _from_parent(given: Settings, at: RecipeInputs, budget: _Budget) -> tuple[dict[str, Any], float]:
    tokens, batch = budget.spend(given, at.parent_weights, epochs=8)
    too_large = at.parent_weights > _MOST_TUNED_WHOLE[budget.kind] and not given.get("init.freeze")
    rank = given.get("init.lora_rank", 16 if too_large else 0)
    rate = (0.01 if rank else 0.002) if given.get("optimizer.relative", True) else 1e-4
    repeats = tokens > 2 * budget.corpus  # Until then there is nothing to overfit.
    return {
        **FINE_TUNING,
        "init.lora_rank": rank,
        "data.batch_tokens": max(batch, 1024) if budget.corpus > 20_000 else batch,  # An update of all weights is slow.
        "model.dropout": 0.1 * repeats,
        "train.label_smoothing": 0.1 * repeats,
        "optimizer.learning_rate": rate,
    }, tokens


def seconds(operations: float, at: RecipeInputs) -> float:
    """A rough figure for a small machine."""
    return operations / _OPERATIONS_A_SECOND[at.kind] / (2 if at.bfloat16 else 1)


def tokens_in(size: int) -> float:
    """In so many bytes of text."""
    return size / _BYTES_A_TOKEN


def dtype(bfloat16: bool) -> str:
    return "bfloat16" if bfloat16 else "float32"


def choose_lengths(lengths: np.ndarray, vocab_kind: str = "") -> dict[str, Any]:
    """`lengths` holds the source and target tokens of each pair.

    The longest pair sets the length of every row, so the longest thousandth is left out.
    """
    longest = np.quantile(lengths.max(axis=1), 0.999, method="higher")
    ratio = np.quantile((lengths[:, 1] - 5) / lengths[:, 0], 0.99)
    return {
        "data.max_length": int(np.clip(longest, 64, MAX_SOURCE_TOKENS if vocab_kind in _SPELT_OUT else 256)),
        "decode.length_ratio": float(np.clip(math.ceil(2 * ratio) / 2, 1.5, 16)),
    }


def _size(corpus: float, operations: float) -> Size:
    """The largest model that the text can fill and the time can train."""

    def fits(size: Size) -> bool:
        weights = size.weights(_vocab_size(corpus, size.width))
        tokens_needed = weights * (weights / 1e6) ** 0.6
        return weights <= max(2e6, 20 * corpus) and 6 * weights * tokens_needed <= operations

    return max(filter(fits, _SIZES), default=_SIZES[0])


def _vocab_size(corpus: float, width: int) -> int:
    """Small enough that pieces are seen often, and that the output layer does not outweigh the rest."""
    return int(np.clip(round(min(6 * corpus**0.5, 32 * width) / 500) * 500, 500, 32000))


def _batch_tokens(tokens: float, corpus: float, kind: str) -> int:
    """Grows with the square root of the run's length, but stays a small part of the corpus."""
    batch = min(max(0.7 * tokens**0.5, _SMALLEST_BATCH[kind]), corpus / 100)
    return 2 ** round(math.log2(np.clip(batch, 512, 32768)))


def _learning_rate(width: int, tokens: float) -> float:
    """A narrow model and a short run both take a higher rate."""
    rate = 0.007 * (128 / max(width, 64)) ** 0.75 * np.clip((4e6 / max(tokens, 1)) ** 0.25, 0.6, 1)
    return float(f"{rate:.2g}")


def _dropout(epochs: float, weights_a_token: float) -> float:
    """A model overfits only if it sees the text many times, and has the weights to remember it."""
    rate = np.interp(math.log2(max(epochs, 1)), [2, 3, 4, 5.5], [0, 0.1, 0.2, 0.3])
    return round(float(rate * np.clip((weights_a_token / 8) ** 0.5, 0.5, 1)) * 20) / 20
