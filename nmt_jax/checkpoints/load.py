"""Opens any MODEL: a workdir, a model folder, an export or an import. JAX is imported only if it is needed."""

import concurrent.futures
import dataclasses
import functools
import importlib
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from etils import epath

from nmt_jax import tasks
from nmt_jax.checkpoints import model_folder, pretrained, quantization, restore
from nmt_jax.checkpoints.inventory import CTRANSLATE2_MANIFEST
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.model import ModelConfig
from nmt_jax.config.schema import OriginConfig, check_argument
from nmt_jax.errors import UserError, argument, suggest
from nmt_jax.io import paths, reading
from nmt_jax.records import Direction, SpecialIds
from nmt_jax.text import languages
from nmt_jax.vocab import Vocabulary

if TYPE_CHECKING:
    from nmt_jax.models.network import Network

log = logging.getLogger(__name__)

_LANGUAGES = ("source_lang", "target_lang")

Step = int | Sequence[int] | None  # A checkpoint's step, or several whose weights are averaged.


def needs_jax(name: str) -> bool:
    """Whether the model runs on JAX, as all but a CTranslate2 export do."""
    return name.startswith(pretrained.PREFIX) or not (paths.path(name) / CTRANSLATE2_MANIFEST).exists()


def open_model(
    name: epath.PathLike, step: Step = None, dtype: str | None = None, average: int | None = None
) -> StoredModel:
    """Opens a model. A workdir gives its best, or that of `step`, or the mean of its `average` newest checkpoints.

    With no `dtype`, the weights stay as they are stored.
    """
    if not needs_jax(name := str(name)):
        raise UserError(f"{name} is a CTranslate2 export, which only translates. Give the model that it was made from.")
    workdir = Workdir(name)
    if name.startswith(pretrained.PREFIX):
        model = pretrained.load(name)
    else:
        model = _load_folder(workdir.path if model_folder.is_model(workdir.path) else _best_model_folder(workdir))
    if average is not None or step not in (None, model.step):
        if not workdir.holds_run():
            raise only_one_step_error(name, model.step)
        steps = _choose_steps(workdir, step, average)
        weights = _mean_weights(weights_at(workdir, chosen) for chosen in steps)
        model = dataclasses.replace(model, weights=weights, step=steps[-1])
    shapes = {key: weight.shape for key, weight in model.weights.items()}
    if mismatched := sorted(shapes.items() ^ network_of(model).shapes.items()):
        raise UserError(
            f"{name}: its weights do not fit its config, at {mismatched[0][0]}. Copy or export the model again. "
            "If the architecture is your own, register it as it was in training."
        )
    log_origin(model.config.origin)
    return with_dtype(model, dtype)


def describe_model(name: str) -> StoredModel:
    """Returns the config and the vocabulary of any MODEL. Unless it is imported, its weights are not read."""
    if name.startswith(pretrained.PREFIX):
        return pretrained.load(name)
    workdir = Workdir(name)
    return model_folder.load_description(
        workdir.path if model_folder.is_model(workdir.path) else _best_model_folder(workdir)
    )


def with_dtype(model: StoredModel, dtype: str | None) -> StoredModel:
    """Returns `model` with its matrices converted to `dtype`, or as it is if that is None."""
    if dtype is None:
        return model
    return dataclasses.replace(model, weights=quantization.convert_weights(network_of(model), model.weights, dtype))


def _choose_steps(workdir: Workdir, step: Step, average: int | None) -> list[int]:
    steps = [step] if isinstance(step, int) else sorted(set(step or ()))
    if average is not None:
        count, kept = check_argument("average", average, "train.keep_checkpoints"), workdir.steps()
        if len(steps) > 1:
            raise UserError("average and a list of steps both choose checkpoints. Give only one.")
        steps = [candidate for candidate in kept if not steps or candidate <= steps[0]][-count:]
        if len(steps) < count:
            raise UserError(
                f"{workdir.path} has the checkpoints {kept}, too few for average={count}. "
                "Lower it, or raise train.keep_checkpoints for the next run."
            )
    if len(steps) > 1:
        log.info("Averaging the checkpoints of steps %s.", ", ".join(map(str, steps)))
    return steps


def _mean_weights(checkpoints: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Returns the mean of the checkpoints' weights. It is a running mean, so that they need not all be in memory."""
    remaining = iter(checkpoints)
    mean = dict(next(remaining))
    for count, weights in enumerate(remaining, 2):
        mean = {name: mean[name] + (weight - mean[name]) / count for name, weight in weights.items()}
    return mean


def _load_folder(folder: epath.Path) -> StoredModel:
    # Reading the weights and importing Flax each take a good part of a short command's time, so they overlap.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        loading = pool.submit(model_folder.load, folder)
        importlib.import_module("nmt_jax.models.network")
        return loading.result()


def weights_at(workdir: Workdir, step: int) -> dict[str, Any]:
    """Returns a whole model's weights at `step`: the checkpoint's, which are those trained, merged into the frozen."""
    from nmt_jax.models import lora

    trained = restore.weights_at(workdir, step)
    return lora.merge_adapters(model_folder.load(workdir.start).weights if workdir.start.exists() else {}, trained)


def with_direction(model: StoredModel, direction: Direction, guess: Direction | None = None) -> StoredModel:
    """Returns `model` set to translate in `direction`, and warns if it cannot be told to.

    A language that `direction` leaves out is the model's own, or else that of `guess`, which comes from file names.
    """
    data = model.config.data
    trained = Direction(data.source_lang, data.target_lang)
    guess = guess or trained
    for side in _LANGUAGES:
        known, named = getattr(trained, side), getattr(guess, side)
        if not getattr(direction, side) and languages.differ(known, named):
            log.warning(
                "A file is named for %s where the model has %s. To choose, give %s.", named, known, argument(side)
            )
    direction = direction.with_defaults(trained).with_defaults(guess)
    if data.directions:
        direction = _complete_multilingual(data.directions, direction)
    vocab = model.vocab.for_direction(direction)
    tokens_changed = vocab.encode([""]) != model.vocab.encode([""]) or vocab.special != model.vocab.special
    marks_source = tokens_changed and vocab.tokenizer_spec().language_marks != "target"
    for side, has_token in zip(_LANGUAGES, (marks_source, tokens_changed), strict=True):
        known, requested = getattr(trained, side), getattr(direction, side)
        if languages.differ(known, requested) and not has_token:
            log.warning("This model was made for %s, and has no token by which to ask for %s.", known, requested)
    if direction.target_lang and not data.target_lang and _lacks_language_prefix(vocab):
        log.warning(
            "This model states no target language, and has no token or known prefix by which to ask for %s. "
            "If it was trained with a prefix, give that as %s.",
            direction.target_lang,
            argument("prefix"),
        )
    settings = {"data.source_lang": direction.source_lang, "data.target_lang": direction.target_lang}
    return dataclasses.replace(model, config=model.config.updated(settings), vocab=vocab)


def _lacks_language_prefix(vocab: Vocabulary) -> bool:
    """Whether this is an imported vocabulary that gives the model neither a language token nor a prefix."""
    return vocab.kind == "imported" and not vocab.tokenizer_spec().source_prefix


def _complete_multilingual(trained: Sequence[str], requested: Direction) -> Direction:
    """Returns `requested` with its source language, if only one was trained with its target. The target is required."""
    pairs = list(map(Direction.parse, trained))
    if not requested.target_lang:
        targets = ", ".join(dict.fromkeys(pair.target_lang for pair in pairs))
        raise UserError(f"This model writes several languages. Choose with {argument('target_lang')}, from {targets}.")
    sources = [pair.source_lang for pair in pairs if languages.same(pair.target_lang, requested.target_lang)]
    if sources and requested.source_lang and not any(languages.same(requested.source_lang, code) for code in sources):
        log.warning("The model was not trained on %s to %s, but on %s.", *requested[:2], ", ".join(trained))
    return requested.with_defaults(Direction(sources[0] if len(sources) == 1 else ""))


def network_of(model: StoredModel) -> "Network":
    """Returns the network that a stored model's weights belong to. Asking again for the same one costs nothing."""
    from nmt_jax.models.registry import ARCHITECTURES

    config, vocab, dtype = model.config, model.vocab, quantization.dtype_of(model.weights)
    architecture = ARCHITECTURES[config.model.name]
    return _build_network(architecture, config.model, config.data.task, vocab.size, vocab.special, dtype)


@functools.lru_cache(1)
def _build_network(
    architecture: type, config: ModelConfig, task: str, vocab_size: int, special: SpecialIds, dtype: str
) -> "Network":
    """`architecture` is only for the cache's key, because a notebook may register a name again."""
    from nmt_jax.models.network import Network

    return Network(config, vocab_size, special, dtype, decoder_input=tasks.get(task).decoder_input)


def log_origin(origin: OriginConfig) -> None:
    """Logs the imported model that this one descends from, with its licence."""
    if origin.model:
        licence = origin.licence or "unknown, because no model card that states it was found"
        terms = ", which allows no commercial use of it" if "-nc" in licence.lower() else ""
        log.info("This model comes from %s, whose licence is %s%s.", origin.model, licence, terms)


def only_one_step_error(name: str, step: int) -> UserError:
    """Returns the error for asking a model folder or an export for another step."""
    return UserError(f"{name} holds only the model of step {step}. For another step, give the workdir.")


def _best_model_folder(workdir: Workdir) -> epath.Path:
    """Returns the folder of a run's best model, or raises UserError with what the path is instead."""
    folder = workdir.path
    if model_folder.is_model(workdir.model):
        return workdir.model
    if workdir.holds_run():
        raise UserError(f"{folder} has no model yet. Training saves one at its first validation.")
    if reading.is_json_with(folder / "config.json", "model_type"):
        raise UserError(f"{folder} is a model of the `transformers` library. Give it as {pretrained.PREFIX}{folder}.")
    remedy = f"Give the workdir of a run, a folder that `nmt-jax export` wrote, or {pretrained.PREFIX}NAME."
    if not folder.exists():
        if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(folder)) and not folder.parent.exists():
            remedy = f"If it is a model on the hub, give it as {pretrained.PREFIX}{folder}."
        neighbours = [entry.name for entry in folder.parent.iterdir()] if folder.parent.is_dir() else []
        raise UserError(f"{folder}: no such folder.{suggest(folder.name, neighbours)} {remedy}")
    raise UserError(f"{folder} is no model: it is not a folder that holds {model_folder.MANIFEST}. {remedy}")
