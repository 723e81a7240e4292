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
from nmt_jax.config.schema import ModelConfig, OriginConfig, check_argument
from nmt_jax.errors import UserError, suggest
from nmt_jax.io import paths, reading
from nmt_jax.records import Direction, SpecialIds
from nmt_jax.text import languages
from nmt_jax.vocab import Vocabulary

if TYPE_CHECKING:
    from nmt_jax.models.network import Network

log = logging.getLogger(__name__)


Step = int | Sequence[int] | None  # Of several checkpoints, the mean of the weights is taken.


def needs_jax(name: str) -> bool:
    return name.startswith(pretrained.PREFIX) or not (paths.path(name) / CTRANSLATE2_MANIFEST).exists()


def open_model(
    name: epath.PathLike, step: Step = None, dtype: str | None = None, average: int | None = None
) -> StoredModel:
    """A workdir gives its best model, or that of checkpoint `step`. With no `dtype`, the weights stay as stored."""
    if not needs_jax(name := str(name)):
        raise UserError(f"{name} is a CTranslate2 export, which only translates. Give the model that it was made from.")
    workdir = Workdir(name)
    if name.startswith(pretrained.PREFIX):
        model = pretrained.load(name)
    else:
        model = _load(workdir.path if model_folder.is_model(workdir.path) else _best_of(workdir))
    if average is not None or step not in (None, model.step):
        if not workdir.holds_run():
            raise only_one_step_error(name, model.step)
        steps = _steps(workdir, step, average)
        model = dataclasses.replace(model, weights=_mean(weights_at(workdir, one) for one in steps), step=steps[-1])
    shapes = {key: weight.shape for key, weight in model.weights.items()}
    if wrong := sorted(shapes.items() ^ network_of(model).shapes.items()):
        raise UserError(f"{name}: its weights do not fit its config, at {wrong[0][0]}. Copy or export the model again.")
    log_origin(model.config.origin)
    return model if dtype is None else with_dtype(model, dtype)


def with_dtype(model: StoredModel, dtype: str) -> StoredModel:
    """Returns `model` with its matrices converted to `dtype`."""
    return dataclasses.replace(model, weights=quantization.convert_weights(network_of(model), model.weights, dtype))


def _steps(workdir: Workdir, step: Step, average: int | None) -> list[int]:
    steps = [step] if isinstance(step, int) else sorted(set(step or ()))
    if average is not None:
        count, kept = check_argument("average", average, "train.keep_checkpoints"), workdir.steps()
        if steps[1:]:
            raise UserError("average and a list of steps both choose checkpoints. Give only one.")
        steps = [one for one in kept if not steps or one <= steps[0]][-count:]
        if len(steps) < count:
            raise UserError(
                f"{workdir.path} has the checkpoints {kept}, too few for average={count}. "
                "Lower it, or raise train.keep_checkpoints for the next run."
            )
    if steps[1:]:
        log.info("Averaging the checkpoints of steps %s.", ", ".join(map(str, steps)))
    return steps


def _mean(each: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """It holds two models at a time."""
    mean: dict[str, Any] = {}
    for count, weights in enumerate(each, 1):
        mean = {name: own if count == 1 else mean[name] + (own - mean[name]) / count for name, own in weights.items()}
    return mean


def _load(folder: epath.Path) -> StoredModel:
    """Reading the weights and importing Flax each take a good part of a short command's time, so they overlap."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        loading = pool.submit(model_folder.load, folder)
        importlib.import_module("nmt_jax.models.network")
        return loading.result()


def weights_at(workdir: Workdir, step: int) -> dict[str, object]:
    """A checkpoint holds only what was trained, so it is merged with what was frozen."""
    from nmt_jax.models import lora

    trained = restore.weights_at(workdir, step)
    return lora.merge_adapters(model_folder.load(workdir.start).weights if workdir.start.exists() else {}, trained)


def with_direction(model: StoredModel, direction: Direction, guess: Direction | None = None) -> StoredModel:
    data = model.config.data
    own = Direction(data.source_lang, data.target_lang)
    for flag, asked, known, named in zip(
        ("--source_lang", "--target_lang"), direction[:2], own[:2], (guess or own)[:2], strict=True
    ):
        if not asked and languages.differ(known, named):
            log.warning("A file is named for %s where the model has %s. To choose, give %s.", named, known, flag)
    direction = direction.with_defaults(own).with_defaults(guess or own)
    if data.directions:
        direction = _among(data.directions, direction)
    vocab = model.vocab.for_direction(direction)
    changed = vocab.encode([""]) != model.vocab.encode([""]) or vocab.special != model.vocab.special
    told = (changed and vocab.tokenizer_spec().language_marks != "target", changed)
    for known, asked, has_token in zip(own[:2], direction[:2], told, strict=True):
        if languages.differ(known, asked) and not has_token:
            log.warning("This model was made for %s, and has no token by which to ask for %s.", known, asked)
    if direction.target_lang and not data.target_lang and _has_no_cue(vocab):
        log.warning(
            "This model states no target language, and has no token or known prefix by which to ask for %s. "
            "If it was trained with a prefix, give that as --prefix.",
            direction.target_lang,
        )
    settings = {"data.source_lang": direction.source_lang, "data.target_lang": direction.target_lang}
    return dataclasses.replace(model, config=model.config.updated(settings), vocab=vocab)


def _has_no_cue(vocab: Vocabulary) -> bool:
    """Whether this is an imported vocabulary that gives the model neither a language token nor a prefix."""
    return vocab.kind == "imported" and not vocab.tokenizer_spec().source_prefix


def _among(trained: Sequence[str], asked: Direction) -> Direction:
    """A multilingual model needs the target language. The source's follows from it, if only one was trained."""
    pairs = list(map(Direction.parse, trained))
    if not asked.target_lang:
        targets = ", ".join(dict.fromkeys(pair.target_lang for pair in pairs))
        raise UserError(f"This model writes several languages. Choose with --target_lang, from {targets}.")
    sources = [pair.source_lang for pair in pairs if languages.same(pair.target_lang, asked.target_lang)]
    if sources and asked.source_lang and not any(languages.same(asked.source_lang, code) for code in sources):
        log.warning("The model was not trained on %s to %s, but on %s.", *asked[:2], ", ".join(trained))
    return asked.with_defaults(Direction(sources[0] if len(sources) == 1 else ""))


def network_of(model: StoredModel) -> "Network":
    """Returns the network that a stored model's weights belong to."""
    config, vocab = model.config, model.vocab
    return _cached_network(
        config.model, config.data.task, vocab.size, vocab.special, quantization.dtype_of(model.weights)
    )


@functools.lru_cache(1)
def _cached_network(config: ModelConfig, task: str, vocab_size: int, special: SpecialIds, dtype: str) -> "Network":
    from nmt_jax.models.network import Network

    return Network(config, vocab_size, special, dtype, decoder_input=tasks.get(task).decoder_input)


def log_origin(origin: OriginConfig) -> None:
    if origin.model:
        licence = origin.licence or "unknown, for no model card that states it was found"
        terms = ", which allows no commercial use of it" if "-nc" in licence.lower() else ""
        log.info("This model comes from %s, whose licence is %s%s.", origin.model, licence, terms)


def only_one_step_error(name: str, step: int) -> UserError:
    return UserError(f"{name} holds only the model of step {step}. For another step, give the workdir.")


def _best_of(workdir: Workdir) -> epath.Path:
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
        neighbours = [other.name for other in folder.parent.iterdir()] if folder.parent.is_dir() else []
        raise UserError(f"{folder}: no such folder.{suggest(folder.name, neighbours)} {remedy}")
    raise UserError(f"{folder} is no model: it is not a folder that holds {model_folder.MANIFEST}. {remedy}")
