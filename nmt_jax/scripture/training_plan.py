"""Chooses how to train on this machine, and what that will take, before any weights are downloaded."""

import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import psutil

from nmt_jax import runtime
from nmt_jax.checkpoints import model_folder, pretrained
from nmt_jax.checkpoints.load import open_model
from nmt_jax.checkpoints.pretrained.repository import Repository
from nmt_jax.config.loading import override
from nmt_jax.config.schema import Settings
from nmt_jax.errors import UserError
from nmt_jax.io import paths
from nmt_jax.parallel import mesh
from nmt_jax.training import recipe

log = logging.getLogger(__name__)

SERVAL = {
    "optimizer.name": "adamw",
    "optimizer.relative": False,
    "optimizer.learning_rate": 2e-4,
    "optimizer.schedule": "cosine",
    "optimizer.warmup": 0.2,
    "train.steps": 5000,
    "data.batch_sentences": 64,
    "train.label_smoothing": 0.2,
    "decode.beam": 2,
}
LONGEST_HOURS = 72
_PADDED_LENGTH = 128  # Of a verse in a batch that is not packed.
_USUAL_VOCABULARY = 50_000
_MOST_ON_EACH_CORE = 1e8  # Each device needs room of its own. A larger model has one, whose work all cores share.
_COMPILING_SECONDS = 4e-7  # For each weight, with reading and saving it.
_BESIDES = 2 * 2**30  # The program, the compiler and the loss.
_BYTES_A_WEIGHT = {"whole": 28, "lora": 14, "none": 10}
_ELSEWHERE = "prepare here with --prepare_only, and run the same job on a machine with a GPU"


class Shape(NamedTuple):
    width: int
    encoder_layers: int
    decoder_layers: int
    ffn_width: int
    vocab_size: int

    @property
    def weights(self) -> int:
        attention, ffn = 4 * self.width**2, 2 * self.width * self.ffn_width
        layers = self.encoder_layers * (attention + ffn) + self.decoder_layers * (2 * attention + ffn)
        return layers + self.vocab_size * self.width

    def activations(self, tokens: float) -> float:
        """The bytes that a training step keeps for its backward pass."""
        return 4 * tokens * (self.encoder_layers + 1.5 * self.decoder_layers) * (10 * self.width + 2 * self.ffn_width)


_PUBLISHED = {
    "facebook/nllb-200-distilled-600M": Shape(1024, 12, 12, 4096, 256206),
    "facebook/nllb-200-distilled-1.3B": Shape(1024, 24, 24, 8192, 256206),
    "facebook/nllb-200-1.3B": Shape(1024, 24, 24, 8192, 256206),
    "facebook/nllb-200-3.3B": Shape(2048, 24, 24, 8192, 256206),
}
_SIZE_KEYS = (
    ["d_model"],
    ["encoder_layers", "num_layers"],
    ["decoder_layers", "num_decoder_layers", "num_layers"],
    ["encoder_ffn_dim", "d_ff"],
    ["vocab_size"],
)


class Machine(NamedTuple):
    kind: str
    bfloat16: bool
    memory: float  # Of one device.

    @classmethod
    def this(cls, devices: Sequence[str]) -> "Machine":
        memory = mesh.device_memory(mesh.select_devices(devices)[0]) or psutil.virtual_memory().total
        return cls(runtime.device_kind(), runtime.gains_from_bfloat16(), memory)


class Amounts(NamedTuple):
    pairs: int
    target_bytes: int
    bytes_to_draft: int


class Plan(NamedTuple):
    settings: dict[str, Any]
    way: str
    memory: float
    seconds: float


def shape_of(parent: str) -> Shape:
    """Of any other model on the hub than NLLB-200, it fetches config.json."""
    if not parent.startswith(pretrained.PREFIX):
        folder = paths.path(parent)
        if model_folder.is_model(folder):
            config, vocab = model_folder.load_description(folder)
        else:
            config, vocab = (model := open_model(parent)).config, model.vocab
        return Shape._make([*(getattr(config.model, name) for name in Shape._fields[:-1]), vocab.size])
    if known := _PUBLISHED.get(parent.removeprefix(pretrained.PREFIX).partition("@")[0]):
        return known
    stated = {"vocab_size": _USUAL_VOCABULARY, **Repository(parent).config}
    sizes = [next((stated[key] for key in keys if isinstance(stated.get(key), int)), 0) for keys in _SIZE_KEYS]
    if not all(sizes):
        raise UserError(f"{parent} does not state its size as a T5, mT5, Marian, M2M-100 or NLLB-200 model does.")
    return Shape(*sizes)


def fit(given: Settings, parent: Shape | None, amounts: Amounts, machine: Machine) -> dict[str, Any]:
    """The first recipe that fits, under what the job has `given`. It raises UserError if none does."""
    at = recipe.RecipeInputs(amounts.target_bytes, machine.kind, machine.bfloat16, parent.weights if parent else 0)
    plans = [_plan(override(own, given), parent, amounts, at) for own in _recipes(parent, amounts, at)]
    plan = next((plan for plan in plans if plan.memory <= machine.memory), min(plans, key=lambda plan: plan.memory))
    name = given.get("init.model", "")
    what = {"whole": f"Fine-tuning {name}", "lora": f"Fine-tuning {name} by LoRA", "none": f"Drafting with {name}"}
    needs = (
        f"{what[plan.way] if parent else 'Training from nothing'} needs about {plan.memory / 2**30:.1f} GB of memory, "
        f"and this {at.kind.upper()} has {machine.memory / 2**30:.1f} GB"
    )
    if plan.memory > machine.memory:
        raise UserError(
            f"{needs}. Set parent_model_name to a smaller model, or to null to train from nothing. Or {_ELSEWHERE}."
        )
    estimate = f"{needs}. The job takes an estimated {_spoken(plan.seconds)}"
    if plan.seconds > 3600 * LONGEST_HOURS and not given.get("train.minutes"):
        raise UserError(
            f"{estimate}, and the limit is {LONGEST_HOURS} hours. Set train.minutes in options.config to the time "
            f"that you have, or select less text. Or {_ELSEWHERE}."
        )
    log.info("%s.", estimate)
    return plan.settings


def _recipes(parent: Shape | None, amounts: Amounts, at: recipe.RecipeInputs) -> list[dict[str, Any]]:
    """The best first. A CPU takes the usual recipe, which has LoRA for a large parent."""
    is_large = parent and at.kind == "cpu" and parent.weights > _MOST_ON_EACH_CORE
    whole: dict[str, Any] = {"mesh.devices": ("0",)} if is_large else {}
    if not (parent and amounts.pairs):
        return [whole]
    lora = {**whole, "init.lora_rank": 16}
    if at.kind != "cpu":
        absolute = ("optimizer.relative", "optimizer.learning_rate")  # Adapters need a higher rate.
        whole = {**SERVAL, "init.lora_rank": 0}
        lora = {**{key: value for key, value in SERVAL.items() if key not in absolute}, **lora}
    return [{**own, "train.accumulate": parts} for own in (whole, lora) for parts in (1, 2, 4, 8, 16)]


def _plan(settings: dict[str, Any], parent: Shape | None, amounts: Amounts, at: recipe.RecipeInputs) -> Plan:
    if "data.batch_tokens" in settings or "data.fit_memory" in settings:
        settings.pop("data.batch_sentences", None)
    chosen: dict[str, Any] = recipe.choose_recipe(settings, at)
    shape = parent or Shape._make([*(chosen[f"model.{name}"] for name in Shape._fields[:-1]), chosen["vocab.size"]])
    way = "none" if not amounts.pairs else "lora" if chosen.get("init.lora_rank") else "whole"
    corpus, sentences = recipe.tokens_in(amounts.target_bytes), chosen.get("data.batch_sentences", 0)
    batch = sentences * _PADDED_LENGTH or chosen["data.batch_tokens"]
    memory: float = _BESIDES + _BYTES_A_WEIGHT[way] * shape.weights
    drafting = 2 * shape.weights * 3 * chosen.get("decode.beam", 4) * recipe.tokens_in(amounts.bytes_to_draft)
    seconds = 60 + shape.weights * _COMPILING_SECONDS + recipe.seconds(drafting, at)
    if amounts.pairs:
        memory += shape.activations(batch / chosen.get("train.accumulate", 1))
        tokens = min(
            chosen.get("train.steps", 0) * batch or math.inf, chosen.get("train.epochs", 0) * corpus or math.inf
        )
        seconds += min(recipe.seconds(6 * shape.weights * tokens, at), 60 * chosen.get("train.minutes", 0) or math.inf)
    return Plan(settings, way, memory, seconds)


def _spoken(seconds: float) -> str:
    return f"{math.ceil(seconds / 60)} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
