"""Compiles a run's programs with no data and no weights, to learn what they need."""

import dataclasses
import logging
import math
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params

from nmt_jax import streams, tasks
from nmt_jax.config.layers import Layers, resolve
from nmt_jax.config.model import ModelConfig
from nmt_jax.config.schema import Config
from nmt_jax.corpora import CorpusSpec
from nmt_jax.data.extra_streams import with_alignment_weight
from nmt_jax.errors import UserError
from nmt_jax.inference.backends.base import SearchOptions
from nmt_jax.inference.backends.jax_backend import JaxBackend
from nmt_jax.parallel import mesh as meshes
from nmt_jax.parallel.gpus import GPUS_BY_KIND
from nmt_jax.records import SIDES, TARGET, Batch, SpecialIds, Stream
from nmt_jax.training import distillation, gpu_kernels, recipe
from nmt_jax.training.finetune import ParentConfig
from nmt_jax.training.local_steps import make_train_step
from nmt_jax.training.run_setup import add_layers_of_parent
from nmt_jax.training.step import TrainStep
from nmt_jax.training.trainable import TrainableParams

log = logging.getLogger(__name__)

_KEYS_THAT_NEED_DATA = (*(f"model.{name}" for name in recipe.Size._fields), "vocab.size", "data.batch_tokens")
_SENTENCE_TOKENS = 32
_SPECIAL = SpecialIds(bos=1, eos=1, suppressed=(0,))  # Which ids they are changes no shape.


@dataclasses.dataclass(frozen=True)
class CompileReport:
    """What a run would need. Bytes are for one device, and None if the compiler refused and gave no figure."""

    mesh: dict[str, int]
    weights: int
    dtype: str
    rows: int
    padding_rows: int
    row_lengths: tuple[int, int]
    flops_per_step: int  # Over all devices, without what they spend on padding rows.
    step_bytes: int | None
    search_bytes: int | None  # With the training state, which stays during validation.
    bytes_per_device: int | None
    device_bytes: int | None
    fits: bool
    advice: list[str]
    step_seconds: float | None = None  # Estimated, and only for GPUs.
    utilisation: float | None = None  # As `train/utilisation` would be at that speed.
    hlo: str = ""  # The optimised train step, unless the compiler refused it.


def config_without_data(layers: Layers) -> Config:
    """Returns the config of a run on accelerators. By default, `data.max_length` is the most that a recipe takes."""
    parent = ParentConfig.open(layers.partial())
    layers = add_layers_of_parent(layers, parent)
    partial = layers.partial()
    if missing := [name for name in _KEYS_THAT_NEED_DATA if partial.stated(name) is None]:
        raise UserError(
            f"`compile` reads no data, so the recipe cannot choose {', '.join(missing)}. Set each, "
            "or give a config that does, such as wmt:big or a run's config.json."
        )
    layers = layers.replace(recipe={"model.dtype": recipe.dtype(bfloat16=True)})
    if parent:
        layers = layers.replace(
            recipe={**recipe.fine_tuning_without_data(partial), **layers.recipe},
            derived={"vocab.size": parent.vocab_size},
        )
    config = resolve(with_alignment_weight(layers))
    task = tasks.get(config.data.task)
    task.check_sizable_without_data()
    if config.data.fit_memory:
        raise UserError("`compile` sizes one batch. Give data.batch_tokens in place of data.fit_memory.")

    sized_streams = [*config.model.other_inputs, *config.model.factor_streams(TARGET)]
    if partial.stated("model.alignment_weight") is not None:
        sized_streams.append(streams.ALIGNMENT)
    for corpus in config.data.train:
        if unsized := [name for name in CorpusSpec.parse(corpus).stream_files if name not in sized_streams]:
            raise UserError(
                f"`compile` reads no data, so it cannot size {unsized[0]}. Give what `nmt-jax config` prints."
            )
    if task.has_source_table(config) and not config.model.source_vocab:
        return config.updated({"model.source_vocab": config.vocab.size})
    return config


def measure(config: Config, devices: Sequence[Any]) -> CompileReport:
    """Compiles the train step and the search for `devices`, which need not exist, and reports what they need.

    It assumes a corpus whose two sides are equally long, and in which some pair reaches `data.max_length`.
    """
    if devices[0].platform == "gpu" and config.settings().get("model.attention") == "auto":
        config = config.updated({"model.attention": "fused"})  # As a run's trial is expected to choose.
    task = tasks.get(config.data.task)
    trainable = TrainableParams(config, config.vocab.target_size or config.vocab.size, _SPECIAL)
    network, mesh = trainable.network, trainable.make_mesh(config, devices)
    if config.data.batch_sentences:
        rows, lengths = config.data.batch_sentences, task.longest_lengths(config)
    else:
        rows, lengths = task.batch_shape(np.array([task.longest_lengths(config)]), config.data.batch_tokens)
    shards = meshes.batch_shards(mesh) * config.train.accumulate
    padding = -rows % shards

    log.info("Compiling the train step for %d × %s.", mesh.size, devices[0].device_kind)
    train_step = make_train_step(config, trainable, mesh)
    step, step_bytes = try_to_compile(lower_step(train_step, config.model, rows + padding, lengths))
    hlo, seconds, utilisation = (step and step.as_text()) or "", None, None
    if (gpu := GPUS_BY_KIND.get(devices[0].device_kind)) and (peak := train_step.peak_flops):
        seconds = gpu_kernels.estimate_seconds(gpu_kernels.read_kernels(hlo), gpu, peak / mesh.size, mesh.size)
        utilisation = float(trainable.flops(_typical_batch(config.model, rows, lengths))) / seconds / peak
    log.info("Compiling the beam search.")
    backend = JaxBackend(network, _SPECIAL, config, mesh)
    backend.weights = train_step.abstract_weights
    search_bytes = peak_bytes(backend.lower_search(config.data.max_length, SearchOptions.choose(config.decode)))
    search_bytes += _stored_bytes((train_step.abstract_state.weights, train_step.abstract_state.optimizer))

    memory, advice = meshes.device_memory(devices[0]), []
    step_fits, search_fits = (needed < (memory or math.inf) for needed in (step_bytes, search_bytes))
    if not step_fits:
        remedies = []
        if not config.model.remat:
            remedies.append("set model.remat=true")
        if rows > shards:
            remedies.append("raise train.accumulate")
        if mesh.shape["data"] > 1:
            remedies.append("raise mesh.fsdp or mesh.tensor")
        advice.append(f"The train step does not fit: {', or '.join([*remedies, 'take more devices'])}.")
    if not search_fits:
        advice.append(
            "The search does not fit beside the training state: "
            "lower decode.beam or data.max_length, raise mesh.fsdp, or take a smaller model or chips with more memory."
        )
    if padding:
        advice.append(
            f"{padding} of the {rows + padding} rows are padding, which takes time and teaches nothing: "
            f"set data.batch_tokens={(rows + padding) * lengths[1]} to fill them, or raise mesh.tensor."
        )
    return CompileReport(
        mesh=dict(mesh.shape),
        weights=network.num_parameters,
        dtype=config.model.dtype,
        rows=rows,
        padding_rows=padding,
        row_lengths=lengths,
        flops_per_step=_flops(config, trainable, rows, lengths),
        step_bytes=_bytes_or_none(step_bytes),
        search_bytes=_bytes_or_none(search_bytes),
        bytes_per_device=_bytes_or_none(max(step_bytes, search_bytes)),
        device_bytes=memory,
        fits=step_fits and search_fits,
        advice=advice,
        step_seconds=seconds,
        utilisation=utilisation,
        hlo=hlo,
    )


def lower_step(train_step: TrainStep, model: ModelConfig, rows: int, lengths: tuple[int, int]) -> jax.stages.Lowered:
    """Lowers the step for a batch of `rows` rows, with those source and target lengths."""
    return _trace_step(train_step, model, rows, lengths).lower()


def _trace_step(train_step: TrainStep, model: ModelConfig, rows: int, lengths: tuple[int, int]) -> Any:
    batch = _abstract_batch(model, rows, lengths)
    if train_step.distils:
        batch = batch.with_streams(distillation.abstract_streams(rows, lengths))
    return train_step.trace(batch)


def _abstract_batch(model: ModelConfig, rows: int, lengths: tuple[int, int]) -> Batch:
    arrays: list[Any] = [jax.ShapeDtypeStruct((rows, length), np.int32) for length in lengths]
    sides = {side: Stream(array, array, array) for side, array in zip(SIDES, arrays, strict=True)}
    batch = {
        name: sides[streams.side_of(name)] for name in (*SIDES, *model.other_inputs, *model.factor_streams(TARGET))
    }
    if model.alignment_weight:
        links: Any = jax.ShapeDtypeStruct((rows, *lengths[::-1]), np.int8)
        batch[streams.ALIGNMENT] = sides[TARGET]._replace(tokens=links)
    loss_mask: Any = jax.ShapeDtypeStruct((rows, lengths[1]), bool)
    return Batch(batch, loss_mask)


def _typical_batch(model: ModelConfig, rows: int, lengths: tuple[int, int]) -> Batch:
    """Returns full rows of sentences of an ordinary length. Only their segments mean anything."""

    def segments(array: jax.ShapeDtypeStruct) -> np.ndarray:
        return np.broadcast_to(1 + np.arange(array.shape[-1]) // _SENTENCE_TOKENS, array.shape).astype(array.dtype)

    return jax.tree.map(segments, _abstract_batch(model, rows, lengths))


def _flops(config: Config, trainable: TrainableParams, rows: int, lengths: tuple[int, int]) -> int:
    """Returns a step's FLOPs. It is lowered for one device, since XLA counts only one."""
    one_device = meshes.make_mesh(devices=jax.local_devices(backend="cpu")[:1])
    train_step = TrainStep(config.updated({"train.accumulate": 1}), trainable, one_device)
    traced = _trace_step(train_step, config.model, rows, lengths)
    costs: Any = traced.lower().cost_analysis()
    # XLA also counts a loop's body once, as that over the chunks of the output layer.
    return int(costs["flops"]) + _product_flops(traced.jaxpr.jaxpr, repeats=True) - _product_flops(traced.jaxpr.jaxpr)


def _product_flops(jaxpr: Any, *, repeats: bool = False) -> int:
    """Returns the FLOPs of a program's matrix products. With `repeats`, those of a scan count for each of its steps."""
    flops = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
            flops += 2 * depth * equation.outvars[0].aval.size
        steps = equation.params["length"] if repeats and equation.primitive.name == "scan" else 1
        flops += steps * sum(_product_flops(inner, repeats=repeats) for inner in jaxprs_in_params(equation.params))
    return flops


def peak_bytes(program: jax.stages.Lowered) -> float:
    """Compiles `program`, and returns the most memory that it uses on a device. It is infinite if too large to say."""
    return try_to_compile(program)[1]


def try_to_compile(program: jax.stages.Lowered) -> tuple[jax.stages.Compiled | None, float]:
    """Returns the compiled program, or None if it is refused for its size, and its `peak_bytes`."""
    try:
        compiled = program.compile()
    except jax.errors.JaxRuntimeError as error:  # The TPU compiler refuses a program that does not fit.
        if "RESOURCE_EXHAUSTED" not in str(error) or "hbm" not in str(error).lower():
            raise
        stated = re.search(r"Used ([\d.]+)([GT]) of", str(error))
        return None, float(stated[1]) * {"G": 2**30, "T": 2**40}[stated[2]] if stated else math.inf
    analysis: Any = compiled.memory_analysis()
    arrays = analysis.argument_size_in_bytes + analysis.output_size_in_bytes - analysis.alias_size_in_bytes
    return compiled, arrays + analysis.temp_size_in_bytes + analysis.generated_code_size_in_bytes


def _stored_bytes(tree: Any) -> int:
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def _bytes_or_none(count: float) -> int | None:
    return int(count) if math.isfinite(count) else None
