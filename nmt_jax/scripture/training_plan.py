"""Chooses how to train on this machine, and estimates what that will take, before any weights are downloaded."""

import logging
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import psutil

from nmt_jax import runtime
from nmt_jax.checkpoints import model_folder, pretrained
from nmt_jax.checkpoints.load import open_model
from nmt_jax.checkpoints.pretrained.repository import Repository
from nmt_jax.config.keys import Settings
from nmt_jax.config.layers import Layers, resolve
from nmt_jax.config.model import ModelConfig, TransformerConfig
from nmt_jax.config.schema import DecodeConfig
from nmt_jax.errors import UserError, argument
from nmt_jax.io import paths
from nmt_jax.parallel import mesh
from nmt_jax.training import recipe

log = logging.getLogger(__name__)

SERVAL_RECIPE = {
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
MAX_HOURS = 72
_PADDED_VERSE_TOKENS = 128  # In a batch that is not packed.
_USUAL_VOCAB_SIZE = 50_000
_MAX_PARAMETERS_PER_CORE = 1e8  # Each core's device needs room of its own. A larger model gets one for all cores.
_START_SECONDS_PER_PARAMETER = 4e-7  # For compiling, reading and saving.
_OVERHEAD_BYTES = 2 * 2**30  # The program, the compiler and the loss.
_BYTES_PER_PARAMETER = {"full": 28, "lora": 14, "none": 10}  # With gradients, optimizer state and copies.


class ModelShape(NamedTuple):
    """The size of a Transformer, which is all that the estimates need."""

    width: int
    encoder_layers: int
    decoder_layers: int
    ffn_width: int
    vocab_size: int

    @classmethod
    def of(cls, model: ModelConfig, vocab_size: int) -> "ModelShape":
        """Another architecture counts as a Transformer, with the default for any size that it lacks."""
        default = TransformerConfig()
        return cls._make([*(getattr(model, name, getattr(default, name)) for name in cls._fields[:-1]), vocab_size])

    @property
    def num_parameters(self) -> int:
        attention, ffn = 4 * self.width**2, 2 * self.width * self.ffn_width
        layers = self.encoder_layers * (attention + ffn) + self.decoder_layers * (2 * attention + ffn)
        return layers + self.vocab_size * self.width

    def activation_bytes(self, tokens: float) -> float:
        """Returns the memory that a training step on so many tokens keeps for its backward pass."""
        return 4 * tokens * (self.encoder_layers + 1.5 * self.decoder_layers) * (10 * self.width + 2 * self.ffn_width)


_PUBLISHED_SHAPES = {
    "facebook/nllb-200-distilled-600M": ModelShape(1024, 12, 12, 4096, 256206),
    "facebook/nllb-200-distilled-1.3B": ModelShape(1024, 24, 24, 8192, 256206),
    "facebook/nllb-200-1.3B": ModelShape(1024, 24, 24, 8192, 256206),
    "facebook/nllb-200-3.3B": ModelShape(2048, 24, 24, 8192, 256206),
}
_HUB_SIZE_KEYS = (  # For each field of `ModelShape`, its names in the config.json of a model on the hub.
    ["d_model"],
    ["encoder_layers", "num_layers"],
    ["decoder_layers", "num_decoder_layers", "num_layers"],
    ["encoder_ffn_dim", "d_ff"],
    ["vocab_size"],
)


class Machine(NamedTuple):
    """The device that a job would run on."""

    kind: str
    bfloat16: bool  # Whether it multiplies faster in that.
    memory: float  # In bytes, of one device.
    peak_flops: float | None = None  # Of one accelerator, if it is known.

    @classmethod
    def detect(cls, devices: Sequence[str]) -> "Machine":
        memory = mesh.device_memory(mesh.select_devices(devices)[0]) or psutil.virtual_memory().total
        return cls(runtime.device_kind(), runtime.gains_from_bfloat16(), memory, runtime.peak_flops())


class Workload(NamedTuple):
    """How much text a job trains on and drafts."""

    pairs: int
    target_bytes: int
    bytes_to_draft: int


class _Plan(NamedTuple):
    layer: Settings
    training: Literal["full", "lora", "none"]
    memory: float  # In bytes.
    seconds: float


def shape_of(parent: str) -> ModelShape:
    """Returns the size of the MODEL `parent`. Of a model on the hub, it fetches at most config.json."""
    if not parent.startswith(pretrained.PREFIX):
        folder = paths.path(parent)
        model = model_folder.load_description(folder) if model_folder.is_model(folder) else open_model(parent)
        return ModelShape.of(model.config.model, model.vocab.size)
    if shape := _PUBLISHED_SHAPES.get(parent.removeprefix(pretrained.PREFIX).partition("@")[0]):
        return shape
    stated = {"vocab_size": _USUAL_VOCAB_SIZE, **Repository(parent).config}
    sizes = [next((stated[key] for key in keys if isinstance(stated.get(key), int)), 0) for keys in _HUB_SIZE_KEYS]
    if not all(sizes):
        raise UserError(f"{parent} does not state its size as a T5, mT5, Marian, M2M-100 or NLLB-200 model does.")
    return ModelShape(*sizes)


def choose_plan(job_layer: Settings, parent: ModelShape | None, workload: Workload, machine: Machine) -> Settings:
    """Returns the config layer, to go under the job's, of the best way to train that fits in `machine`.

    It logs the estimates of memory and time. Raises UserError if nothing fits, or if it would take too long.
    """
    parameters = parent.num_parameters if parent else 0
    inputs = recipe.RecipeInputs(workload.target_bytes, machine.kind, machine.bfloat16, parameters, machine.peak_flops)
    plans = [
        _estimate(layer, job_layer, parent, workload, inputs)
        for layer in _candidate_layers(job_layer, parent, workload, inputs.kind)
    ]
    fitting = (plan for plan in plans if plan.memory <= machine.memory)
    plan = next(fitting, min(plans, key=lambda plan: plan.memory))

    job_config = Layers(file=plan.layer, flags=job_layer).partial()
    name = job_config.init.model
    activities = {"full": f"Fine-tuning {name}", "lora": f"Fine-tuning {name} by LoRA", "none": f"Drafting with {name}"}
    needs = (
        f"{activities[plan.training] if parent else 'Training from nothing'} needs about {plan.memory / 2**30:.1f} GB "
        f"of memory, and this {inputs.kind.upper()} has {machine.memory / 2**30:.1f} GB"
    )
    elsewhere = f"Or prepare here with {argument('prepare_only')}, and run the same job on a machine with a GPU."
    if plan.memory > machine.memory:
        raise UserError(
            f"{needs}. Give a smaller model as {argument('parent')}, or {argument('parent', 'none')} to train from "
            f"nothing. In a job file, that is parent_model_name. {elsewhere}"
        )
    estimate = f"{needs}. The job takes an estimated {_format_duration(plan.seconds)}"
    if plan.seconds > 3600 * MAX_HOURS and not job_config.train.minutes:
        raise UserError(
            f"{estimate}, and the limit is {MAX_HOURS} hours. Give the time that you have as {argument('minutes')}, "
            f"or fewer books. {elsewhere}"
        )
    log.info("%s.", estimate)
    return plan.layer


def _candidate_layers(
    job_layer: Settings, parent: ModelShape | None, workload: Workload, device_kind: str
) -> list[Settings]:
    """Returns the ways to train, the best first. A CPU takes the usual recipe, which has LoRA for a large parent."""
    needs_one_device = parent and device_kind == "cpu" and parent.num_parameters > _MAX_PARAMETERS_PER_CORE
    full: Settings = {"mesh.devices": ("0",)} if needs_one_device else {}
    if not (parent and workload.pairs):
        return [full]
    lora: Settings = {**full, "init.lora_rank": 16}
    if device_kind != "cpu":
        serval = dict(SERVAL_RECIPE)
        if "data.batch_tokens" in job_layer or "data.fit_memory" in job_layer:  # The job sizes its batches itself.
            del serval["data.batch_sentences"]
        full = {**serval, "init.lora_rank": 0}
        del serval["optimizer.relative"], serval["optimizer.learning_rate"]  # Adapters need a higher rate.
        lora = {**serval, **lora}
    return [{**layer, "train.accumulate": parts} for layer in (full, lora) for parts in (1, 2, 4, 8, 16)]


def _estimate(
    layer: Settings, job_layer: Settings, parent: ModelShape | None, workload: Workload, inputs: recipe.RecipeInputs
) -> _Plan:
    """Estimates the memory and the time of the job, with `layer` and the automatic recipe under its own settings."""
    layers = Layers(file=layer, flags=job_layer)
    layers = layers.replace(recipe=recipe.choose_recipe(layers.partial(), inputs))
    config = layers.partial()
    shape = parent or ModelShape.of(resolve(layers).model, config.vocab.size)
    parameters = shape.num_parameters

    drafted_tokens = config.stated("decode.beam", DecodeConfig.beam) * recipe.tokens_in(workload.bytes_to_draft)
    seconds = 60 + parameters * _START_SECONDS_PER_PARAMETER + recipe.seconds(6 * parameters * drafted_tokens, inputs)
    if not workload.pairs:
        return _Plan(layer, "none", _OVERHEAD_BYTES + _BYTES_PER_PARAMETER["none"] * parameters, seconds)

    training: Literal["full", "lora"] = "lora" if config.init.lora_rank else "full"
    batch_tokens = config.data.batch_sentences * _PADDED_VERSE_TOKENS or config.data.batch_tokens
    memory = _OVERHEAD_BYTES + _BYTES_PER_PARAMETER[training] * parameters
    activations = shape.activation_bytes(batch_tokens / config.train.accumulate)
    # A limit of 0 is none.
    trained_tokens = min(
        config.train.steps * batch_tokens or math.inf,
        config.train.epochs * recipe.tokens_in(workload.target_bytes) or math.inf,
    )
    seconds += min(recipe.seconds(6 * parameters * trained_tokens, inputs), 60 * config.train.minutes or math.inf)
    return _Plan(layer, training, memory + activations, seconds)


def _format_duration(seconds: float) -> str:
    return f"{math.ceil(seconds / 60)} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
