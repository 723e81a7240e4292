"""Compiles a run's programs with no data and no weights, to learn what they need."""

import dataclasses
import logging
import math
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from nmt_jax import streams
from nmt_jax.config.schema import Config, ModelConfig, Settings
from nmt_jax.corpora.files import split_files
from nmt_jax.data.batches import batch_shape
from nmt_jax.errors import UserError
from nmt_jax.inference.backends.base import SearchOptions
from nmt_jax.inference.backends.jax_backend import JaxBackend
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import SIDES, TARGET, Batch, SpecialIds, Stream
from nmt_jax.training import options, recipe
from nmt_jax.training.finetune import ParentModel
from nmt_jax.training.step import TrainStep
from nmt_jax.training.trainable import TrainableParams

log = logging.getLogger(__name__)

_FROM_DATA = (*(f"model.{name}" for name in recipe.Size._fields), "vocab.size", "data.batch_tokens")
_SPECIAL = SpecialIds(bos=1, eos=1, suppressed=(0,))  # Which ids they are changes no shape.


@dataclasses.dataclass(frozen=True)
class Needs:
    """A count of bytes is for one device. It is None if the compiler ran out of memory and gave no figure."""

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


def config_without_data(given: Settings) -> Config:
    """The config of a run on a TPU. The default `data.max_length` is the most that the recipe would choose."""
    if parent := ParentModel.open(given):
        given = {**recipe.FINE_TUNING, **parent.inherited(given)}
    given = options.settled(given)
    if missing := [name for name in _FROM_DATA if name not in given]:
        raise UserError(
            f"`compile` reads no data, so the recipe cannot choose {', '.join(missing)}. Set each as in "
            f"--config.{missing[0]}=VALUE, or give a --config that does, such as wmt:big or a run's config.json."
        )
    config = Config().updated({"model.dtype": recipe.dtype(bfloat16=True), **given})
    if config.data.has_labels:
        raise UserError(
            f"`compile` reads no data, so it cannot size data.task={config.data.task}, whose labels it lacks."
        )
    if config.data.fit_memory:
        raise UserError("`compile` sizes one batch. Give data.batch_tokens in place of data.fit_memory.")
    known = [*config.model.other_inputs, *config.model.factor_streams(TARGET)]
    known += [streams.ALIGNMENT] * ("model.alignment_weight" in given)
    if unknown := [name for corpus in config.data.train for name in split_files(corpus)[1] if name not in known]:
        raise UserError(f"`compile` reads no data, so it cannot size {unknown[0]}. Give what `nmt-jax config` prints.")
    return config.updated(
        {"model.source_vocab": config.model.source_vocab or config.vocab.size * config.has_source_table}
    )


def measure(config: Config, devices: Sequence[Any]) -> Needs:
    """For a corpus whose two sides are equally long, and in which some pair reaches `data.max_length`."""
    tuning = TrainableParams(config, config.vocab.target_size or config.vocab.size, _SPECIAL)
    network, mesh = tuning.network, tuning.mesh(config, devices)
    longest = config.data.max_length * np.array([[1, 1 + config.model.prepend_input]])
    rows, lengths = batch_shape(longest, config.data.batch_tokens)
    if config.data.batch_sentences:
        rows, lengths = config.data.batch_sentences, (int(longest[0, 0]), int(longest[0, 1]))
    parts = meshes.batch_shards(mesh) * config.train.accumulate
    padding = -rows % parts

    log.info("Compiling the train step for %d × %s.", mesh.size, devices[0].device_kind)
    stepper = TrainStep(config, tuning, mesh)
    step, state = peak_bytes(lower_step(stepper, config.model, rows + padding, lengths)), stepper.abstract_state
    log.info("Compiling the beam search.")
    backend = JaxBackend(network, _SPECIAL, config.decode, mesh)
    backend.weights = stepper.abstract_weights
    search = peak_bytes(backend.lower_search(config.data.max_length, SearchOptions.choose(config.decode)))
    search += _stored_bytes((state.weights, state.optimizer))

    memory, advice = meshes.device_memory(devices[0]), []
    step_fits, search_fits = (needed < (memory or math.inf) for needed in (step, search))
    if not step_fits:
        remedies = ["set model.remat=true"] * (not config.model.remat) + ["raise train.accumulate"] * (rows > parts)
        remedies += ["raise mesh.fsdp or mesh.tensor"] * (mesh.shape["data"] > 1)
        advice.append(f"The train step does not fit: {', or '.join([*remedies, 'take a larger slice'])}.")
    if not search_fits:
        advice.append(
            "The search, which gives each device the whole model, does not fit beside the training state: "
            "lower decode.beam or data.max_length, raise mesh.fsdp, or take a smaller model or chips with more memory."
        )
    if padding:
        advice.append(
            f"{padding} of the {rows + padding} rows are padding, which takes time and teaches nothing: "
            f"set data.batch_tokens={(rows + padding) * lengths[1]} to fill them, or raise mesh.tensor."
        )
    return Needs(
        mesh=dict(mesh.shape),
        weights=sum(map(math.prod, network.shapes.values())),
        dtype=config.model.dtype,
        rows=rows,
        padding_rows=padding,
        row_lengths=lengths,
        flops_per_step=_flops(config, tuning, rows, lengths),
        step_bytes=_known(step),
        search_bytes=_known(search),
        bytes_per_device=_known(max(step, search)),
        device_bytes=memory,
        fits=step_fits and search_fits,
        advice=advice,
    )


def lower_step(stepper: TrainStep, model: ModelConfig, rows: int, lengths: tuple[int, int]) -> jax.stages.Lowered:
    arrays: list[Any] = [jax.ShapeDtypeStruct((rows, length), np.int32) for length in lengths]
    sides = {side: Stream(array, array, array) for side, array in zip(SIDES, arrays, strict=True)}
    batch = {
        name: sides[streams.side_of(name)] for name in (*SIDES, *model.other_inputs, *model.factor_streams(TARGET))
    }
    if model.alignment_weight:
        links: Any = jax.ShapeDtypeStruct((rows, *lengths[::-1]), np.int8)
        batch[streams.ALIGNMENT] = sides[TARGET]._replace(tokens=links)
    loss_mask: Any = jax.ShapeDtypeStruct((rows, lengths[1]), bool)
    return stepper.trace_step(Batch(batch, loss_mask)).lower()


def _flops(config: Config, tuning: TrainableParams, rows: int, lengths: tuple[int, int]) -> int:
    """Counted for one device and a whole batch, because XLA counts one device's share, and a loop's body once."""
    alone = meshes.make_mesh(devices=jax.local_devices(backend="cpu")[:1])
    stepper = TrainStep(config.updated({"train.accumulate": 1}), tuning, alone)
    costs: Any = lower_step(stepper, config.model, rows, lengths).cost_analysis()
    return int(costs["flops"])


def peak_bytes(program: jax.stages.Lowered) -> float:
    try:
        used: Any = program.compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:  # The TPU compiler refuses a program that does not fit.
        if "RESOURCE_EXHAUSTED" not in str(error) or "hbm" not in str(error).lower():
            raise
        stated = re.search(r"Used ([\d.]+)([GT]) of", str(error))
        return float(stated[1]) * {"G": 2**30, "T": 2**40}[stated[2]] if stated else math.inf
    arrays = used.argument_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes
    return arrays + used.temp_size_in_bytes + used.generated_code_size_in_bytes


def _stored_bytes(tree: Any) -> int:
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def _known(count: float) -> int | None:
    return int(count) if math.isfinite(count) else None
