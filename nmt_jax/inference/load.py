"""Loads a MODEL, or an ensemble of them, into a backend that is ready to decode."""

import dataclasses
import functools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

from nmt_jax import tasks
from nmt_jax.checkpoints import model_folder, pretrained
from nmt_jax.checkpoints.load import (
    Step,
    describe_model,
    log_origin,
    needs_jax,
    network_of,
    only_one_step_error,
    open_model,
    with_direction,
    with_dtype,
)
from nmt_jax.checkpoints.model_folder import StoredModel, profile_for
from nmt_jax.config.schema import Config, check_argument
from nmt_jax.errors import UserError
from nmt_jax.inference import terminology
from nmt_jax.inference.backends import ctranslate2_backend
from nmt_jax.inference.backends.base import MIXINGS, Backend, Feature
from nmt_jax.inference.backends.ctranslate2_backend import CTranslate2Backend
from nmt_jax.inference.backends.ctranslate2_generator import CTranslate2Generator
from nmt_jax.inference.shortlist import OWN, Shortlist, require_own
from nmt_jax.io import paths
from nmt_jax.parallel import hosts
from nmt_jax.records import TARGET, Direction
from nmt_jax.tasks.codecs import Codec
from nmt_jax.text.profile import TextProfile
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.factored import factors_of
from nmt_jax.vocab.word_annotations import WordAnnotator

_NO_DIRECTION = Direction()


@dataclasses.dataclass(frozen=True)
class LoadedModel:
    """A model that is ready to translate in one direction."""

    config: Config
    vocab: Vocabulary
    step: int
    backend: Backend
    profiles: Mapping[str, TextProfile] = dataclasses.field(default_factory=dict)  # As `StoredModel` has them.

    @functools.cached_property
    def profile(self) -> TextProfile | None:
        """How the training text of this direction was written, or None if that is unknown."""
        return profile_for(self.profiles, self.config.data.source_lang, self.config.data.target_lang)

    @functools.cached_property
    def task(self) -> tasks.Task:
        return tasks.get(self.config.data.task)

    @functools.cached_property
    def codec(self) -> Codec:
        return self.task.codec(self.config, self.vocab)

    @functools.cached_property
    def annotator(self) -> WordAnnotator:
        return WordAnnotator(self.vocab)

    @property
    def can_align(self) -> bool:
        """Whether it gives alignments and factors."""
        return self.task.can_align(self.config) and Feature.ALIGNMENT in self.backend.features

    def for_languages(self, source_lang: str, target_lang: str) -> "LoadedModel":
        """Returns the model for another direction. It shares the weights."""
        model = with_direction(StoredModel(self.config, self.vocab, {}, self.step), Direction(source_lang, target_lang))
        backend = self.backend.with_special_ids(model.vocab.special)
        return LoadedModel(model.config, model.vocab, self.step, backend, self.profiles)


@dataclasses.dataclass(frozen=True)
class LoadOptions:
    """The less usual choices in opening a model. `Translator` describes them."""

    average: int | None = None
    weights: Sequence[float] | None = None
    ensemble: str = MIXINGS[0]
    shortlist: str | None = None
    shortlist_size: int | None = None
    devices: Sequence[str] = ()


def model_names(model: Any) -> list[str]:
    """Returns a caller's MODEL, or list of them, as a list of texts. Raises UserError for anything else."""
    models = model if isinstance(model, list | tuple) else [model]
    if not (models and all(isinstance(name, str | os.PathLike) for name in models)):
        raise UserError(f"model is {model!r:.80}. Give a folder or hf:NAME, or a list of them.")
    return list(map(os.fspath, models))


def trained_directions(name: str) -> list[Direction]:
    """Returns the directions of a multilingual model that we trained, and none for any other."""
    if name.startswith(pretrained.PREFIX):
        return []
    return list(map(Direction.parse, describe_model(name).config.data.directions))


def load_model(
    model: str | Sequence[str],
    step: Step = None,
    dtype: str | None = None,
    direction: Direction = _NO_DIRECTION,
    fallback: Direction | None = None,
    max_tokens: int | None = None,
    options: LoadOptions = LoadOptions(),
) -> LoadedModel:
    """Opens a model on every host. Several models make an ensemble, which has the settings of the first.

    `fallback` has the languages to take if neither `direction` nor the model has any.
    """
    names = [model] if isinstance(model, str) else model
    weights = _ensemble_weights(options.weights, len(names))
    if options.ensemble not in MIXINGS:
        raise UserError(f"ensemble is {options.ensemble!r}, but it takes {' or '.join(MIXINGS)}.")
    if options.shortlist_size is not None and not options.shortlist:
        raise UserError("shortlist_size has no shortlist to size. Give its table too.")

    def prepare(stored: StoredModel) -> StoredModel:
        return _with_max_tokens(with_direction(stored, direction, fallback), max_tokens)

    backend: Backend
    if exports := [name for name in names if not needs_jax(name)]:
        uses_own = options.shortlist == OWN and options.shortlist_size is None
        wanted = {
            Feature.ENSEMBLE: names[1:],
            Feature.SHORTLIST: options.shortlist and not uses_own,
            Feature.AVERAGE: options.average,
        }
        for feature in filter(wanted.get, wanted):
            CTranslate2Backend.require(feature)
        first = prepare(_describe_export(exports[0], step))
        if uses_own:
            require_own(first.shortlist)
        runtime = ctranslate2_backend.open_runtime(paths.path(exports[0]), first, dtype, options.devices)
        backend_class = CTranslate2Generator if first.config.model.reads_prompt else CTranslate2Backend
        backend = backend_class(runtime, first, uses_own)
    else:
        first, *rest = (prepare(_open_on_all_hosts(name, step, dtype, options.average)) for name in names)
        for name, member in zip(names[1:], rest, strict=True):
            _check_compatible(names[0], first, name, member)
        if dtype is None:
            first, *rest = (_in_default_dtype(member, options.devices) for member in (first, *rest))
        backend = _start_jax([first, *rest], weights, options)
    return LoadedModel(first.config, first.vocab, first.step, backend, first.profiles)


def _describe_export(name: str, step: Step) -> StoredModel:
    """Returns the config, the vocabulary and the step of a CTranslate2 export, with no weights."""
    folder = paths.path(name)
    model = dataclasses.replace(model_folder.load_description(folder), step=ctranslate2_backend.step_of(folder))
    if step not in (None, model.step):
        raise only_one_step_error(name, model.step)
    log_origin(model.config.origin)
    return model


def _open_on_all_hosts(name: str, step: Step, dtype: str | None, average: int | None) -> StoredModel:
    model = hosts.on_each_host(lambda: open_model(name, step, dtype, average))
    if hosts.count() > 1 and len(set(hosts.all_gather(model_folder.checksum(model.weights)))) > 1:
        raise UserError(f"{name} is not the same model on every host. Copy it to each again, or put it in a bucket.")
    return model


def _in_default_dtype(model: StoredModel, devices: Sequence[str]) -> StoredModel:
    """Returns a float32 model in bfloat16 for an accelerator, which is several times faster in that.

    A language model is published in bfloat16. On a CPU it is in float32 only if that is faster, and there is room.
    """
    import psutil

    from nmt_jax import runtime
    from nmt_jax.checkpoints import quantization
    from nmt_jax.parallel import mesh as meshes

    device = meshes.select_devices(devices)[0]
    if model.config.model.reads_prompt and quantization.dtype_of(model.weights) != "int8":
        float32_bytes = 4 * sum(math.prod(weight.shape) for weight in model.weights.values())
        has_room = float32_bytes < (meshes.device_memory(device) or psutil.virtual_memory().total) / 2
        return with_dtype(model, "float32" if has_room and not runtime.gains_from_bfloat16(device) else "bfloat16")
    is_faster = device.platform != "cpu" and runtime.gains_from_bfloat16(device)
    return with_dtype(model, "bfloat16") if is_faster and quantization.dtype_of(model.weights) == "float32" else model


def _with_max_tokens(model: StoredModel, max_tokens: int | None) -> StoredModel:
    if max_tokens is None:
        return model
    if not tasks.get(model.config.data.task).writes_free_text:
        raise UserError("max_tokens does not apply to a model that writes labels. Leave it out.")
    max_tokens = check_argument("max_tokens", max_tokens, "decode.length_margin", least=1, below=4096)
    limit = len(model.vocab.special.forced_prefix) + max_tokens + 1  # With EOS.
    decode = dataclasses.replace(model.config.decode, length_ratio=0.0, length_margin=limit)
    return dataclasses.replace(model, config=dataclasses.replace(model.config, decode=decode))


def _start_jax(models: Sequence[StoredModel], ensemble_weights: tuple[float, ...], options: LoadOptions) -> Backend:
    import numpy as np

    from nmt_jax.inference.backends.jax_backend import JaxBackend
    from nmt_jax.inference.backends.jax_programs import WordBoundaries
    from nmt_jax.parallel import mesh as meshes
    from nmt_jax.search.scorer import Mixture

    config, vocab, network = models[0].config, models[0].vocab, network_of(models[0])
    needs = meshes.ModelNeeds(network.num_bytes, config.model.fsdp_sizes, config.model.tensor_sizes)
    mesh = meshes.mesh_for_search(needs, meshes.select_devices(options.devices))
    shortlist = None
    if table := options.shortlist:
        tasks.get(config.data.task).check_shortlist(config)
        shortlist = hosts.on_each_host(
            lambda: Shortlist.read(table, vocab, options.shortlist_size, models[0].shortlist)
        )

    def on_devices(model: StoredModel) -> dict[str, Any]:
        shardings = meshes.weight_shardings(mesh, network_of(model).axes, network_of(model).shapes)
        # The largest go first, so that their passing copies add nothing to the peak of the host's memory.
        names = sorted(model.weights, key=lambda name: -math.prod(model.weights[name].shape))
        return {name: meshes.put_sharded(model.weights[name], shardings[name]) for name in names}

    @functools.cache
    def word_boundaries() -> WordBoundaries:
        starts_word = WordAnnotator(vocab).word_starts[TARGET]
        return WordBoundaries(np.array(starts_word), np.array(terminology.continues_word(vocab)))

    backend = JaxBackend(
        network,
        vocab.special,
        config,
        mesh,
        ensemble=[(network_of(model), on_devices(model)) for model in models[1:]],
        mixture=Mixture(ensemble_weights, log_linear=options.ensemble == "log_linear"),
        shortlist=shortlist,
        word_boundaries=word_boundaries,
    )
    backend.weights = on_devices(models[0])
    return backend


def _ensemble_weights(weights: Sequence[float] | None, count: int) -> tuple[float, ...]:
    """Checks the weights of `count` models, and scales them to sum to 1."""
    checked = check_argument("weights", (1,) * count if weights is None else weights, "data.weights")
    if len(checked) != count or not all(checked) or not math.isfinite(sum(checked)):
        raise UserError(f"weights is {list(checked)}, and there are {count} model(s). Give one above 0 for each.")
    return tuple(weight / sum(checked) for weight in checked)


def _check_compatible(first_name: str, first: StoredModel, name: str, member: StoredModel) -> None:
    """Refuses two models that cannot be in one ensemble."""
    expected = _ensemble_traits(first)
    for trait, value in _ensemble_traits(member).items():
        if value != expected[trait]:
            remedy = " Train both on one folder of `nmt-jax prepare`." if trait == "vocabulary" else ""
            raise UserError(f"{first_name} and {name} cannot be an ensemble: they differ in their {trait}.{remedy}")


def _ensemble_traits(model: StoredModel) -> dict[str, Any]:
    """Returns all that the members of an ensemble must share, by its name in a message."""
    spec, config = model.vocab.tokenizer_spec(), model.config
    return {
        "data.task": config.data.task,
        "data.tokenizer": config.data.tokenizer,
        "model.prepend_input": config.model.prepend_input,
        "way of reading the source": config.model.reads_prompt,
        "sources and source factors": config.model.other_inputs,
        "vocabulary": (list(map(list, spec.tokens_by_side.values())), factors_of(model.vocab)),
        "languages or prefix": (list(spec.source_prefix), model.vocab.special),
    }
