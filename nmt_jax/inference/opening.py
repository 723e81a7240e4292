"""Opens a MODEL: a workdir, a model folder, an exported folder or an imported model. JAX is imported only if needed."""

import concurrent.futures
import dataclasses
import functools
import importlib
import logging
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from etils import epath

from nmt_jax import files, hosts, languages, model_folder, pretrained
from nmt_jax.config.schema import Config, ModelConfig, OriginConfig
from nmt_jax.errors import UserError, suggest
from nmt_jax.inference import ctranslate2_backend, precision
from nmt_jax.inference.backend import Backend, checked_like
from nmt_jax.model_folder import StoredModel
from nmt_jax.models import deltas
from nmt_jax.records import Direction, SpecialIds
from nmt_jax.vocab import Vocabulary
from nmt_jax.workdir import Workdir

if TYPE_CHECKING:
    from nmt_jax.models.network import Network

log = logging.getLogger(__name__)


class Running(NamedTuple):
    """A model that is ready to translate."""

    config: Config
    vocab: Vocabulary
    step: int
    backend: Backend


def needs_jax(name: str) -> bool:
    return name.startswith(pretrained.PREFIX) or not ctranslate2_backend.is_export(files.path(name))


def start(
    name: str,
    step: int | None,
    dtype: str | None,
    direction: Direction,
    guess: Direction | None = None,
    max_tokens: int | None = None,
) -> Running:
    """Every host calls it. `guess` has the languages to take if neither `direction` nor the model has any."""
    if needs_jax(name):
        model = hosts.on_each(lambda: open_model(name, step, dtype))
        if hosts.count() > 1 and len(set(hosts.gathered(model_folder.checksum(model.weights)))) > 1:
            raise UserError(
                f"{name} is not the same model on every host. Copy it to each again, or put it in a bucket."
            )
        model = _limited(directed(model, direction, guess), max_tokens)
        return Running(model.config, model.vocab, model.step, _jax_backend(model))
    folder = files.path(name)
    model = StoredModel(*model_folder.load_description(folder), {}, ctranslate2_backend.step_of(folder))
    if step not in (None, model.step):
        raise _only_one_step(name, model.step)
    show_origin(model.config.origin)
    model = _limited(directed(model, direction, guess), max_tokens)
    return Running(model.config, model.vocab, model.step, ctranslate2_backend.start(folder, model, dtype))


def _limited(model: StoredModel, max_tokens: int | None) -> StoredModel:
    if max_tokens is None:
        return model
    if model.config.data.has_labels:
        raise UserError("max_tokens does not apply to a model that writes labels. Leave it out.")
    margin = checked_like("max_tokens", max_tokens, "decode.length_margin", least=1, below=4096) + 1  # For the end.
    limit = {"decode.length_ratio": 0, "decode.length_margin": margin + len(model.vocab.special.forced)}
    return dataclasses.replace(model, config=model.config.updated(limit))


def open_model(name: epath.PathLike, step: int | None = None, dtype: str | None = None) -> StoredModel:
    """A workdir gives its best model, or that of checkpoint `step`. With no `dtype`, the weights stay as stored."""
    if not needs_jax(name := str(name)):
        raise UserError(f"{name} is a CTranslate2 export, which only translates. Give the model that it was made from.")
    workdir = Workdir(name)
    if name.startswith(pretrained.PREFIX):
        model = pretrained.load(name)
    else:
        model = _load(workdir.path if model_folder.is_model(workdir.path) else _best_of(workdir))
    if step is not None and step != model.step:
        if not workdir.holds_run():
            raise _only_one_step(name, model.step)
        model = dataclasses.replace(model, weights=weights_at(workdir, step), step=step)
    shapes = {key: weight.shape for key, weight in model.weights.items()}
    if wrong := sorted(shapes.items() ^ network_of(model).shapes.items()):
        raise UserError(f"{name}: its weights do not fit its config, at {wrong[0][0]}. Copy or export the model again.")
    show_origin(model.config.origin)
    return model if dtype is None else dataclasses.replace(model, weights=precision.convert(model.weights, dtype))


def _load(folder: epath.Path) -> StoredModel:
    """Reading the weights and importing Flax each take a good part of a short command's time, so they overlap."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        loading = pool.submit(model_folder.load, folder)
        importlib.import_module("nmt_jax.models.network")
        return loading.result()


def weights_at(workdir: Workdir, step: int) -> dict[str, object]:
    """A checkpoint holds only what was trained, so it is merged with what was frozen."""
    trained = workdir.weights_at(step)
    return deltas.merged(model_folder.load(workdir.start).weights if workdir.start.exists() else {}, trained)


def directed(model: StoredModel, direction: Direction, guess: Direction | None = None) -> StoredModel:
    data = model.config.data
    own = Direction(data.source_lang, data.target_lang)
    for flag, asked, known, named in zip(
        ("--source_lang", "--target_lang"), direction[:2], own[:2], (guess or own)[:2], strict=True
    ):
        if not asked and languages.differ(known, named):
            log.warning("A file is named for %s where the model has %s. To choose, give %s.", named, known, flag)
    direction = direction.over(own).over(guess or own)
    if data.directions:
        direction = _among(data.directions, direction)
    vocab = model.vocab.directed(direction)
    changed = vocab.encode([""]) != model.vocab.encode([""]) or vocab.special != model.vocab.special
    told = (changed and vocab.spelling().marks != "target", changed)
    for known, asked, has_token in zip(own[:2], direction[:2], told, strict=True):
        if languages.differ(known, asked) and not has_token:
            log.warning("This model was made for %s, and has no token by which to ask for %s.", known, asked)
    settings = {"data.source_lang": direction.source_lang, "data.target_lang": direction.target_lang}
    return dataclasses.replace(model, config=model.config.updated(settings), vocab=vocab)


def _among(trained: Sequence[str], asked: Direction) -> Direction:
    """A multilingual model needs the target language. The source's follows from it, if only one was trained."""
    pairs = list(map(Direction.parse, trained))
    if not asked.target_lang:
        targets = ", ".join(dict.fromkeys(pair.target_lang for pair in pairs))
        raise UserError(f"This model writes several languages. Choose with --target_lang, from {targets}.")
    sources = [pair.source_lang for pair in pairs if languages.same(pair.target_lang, asked.target_lang)]
    if sources and asked.source_lang and not any(languages.same(asked.source_lang, code) for code in sources):
        log.warning("The model was not trained on %s to %s, but on %s.", *asked[:2], ", ".join(trained))
    return asked.over(Direction(sources[0] if len(sources) == 1 else ""))


def network_of(model: StoredModel) -> "Network":
    return _network(model.config.model, model.vocab.size, model.vocab.special, precision.dtype_of(model.weights))


@functools.lru_cache(1)
def _network(config: ModelConfig, vocab_size: int, special: SpecialIds, dtype: str) -> "Network":
    from nmt_jax.models.network import Network

    return Network(config, vocab_size, special, dtype)


def _jax_backend(model: StoredModel) -> Backend:
    from nmt_jax import mesh as meshes
    from nmt_jax import runtime
    from nmt_jax.inference.jax_backend import JaxBackend

    runtime.prepare()
    mesh = meshes.make_mesh()
    backend = JaxBackend(network_of(model), model.vocab.special, model.config.decode, mesh)
    backend.weights = {name: meshes.placed(weight, meshes.replicated(mesh)) for name, weight in model.weights.items()}
    return backend


def show_origin(origin: OriginConfig) -> None:
    if origin.model:
        licence = origin.licence or "unknown, for no model card that states it was found"
        terms = ", which allows no commercial use of it" if "-nc" in licence.lower() else ""
        log.info("This model comes from %s, whose licence is %s%s.", origin.model, licence, terms)


def _only_one_step(name: str, step: int) -> UserError:
    return UserError(f"{name} holds only the model of step {step}. For another step, give the workdir.")


def _best_of(workdir: Workdir) -> epath.Path:
    folder = workdir.path
    if model_folder.is_model(workdir.model):
        return workdir.model
    if workdir.holds_run():
        raise UserError(f"{folder} has no model yet. Training saves one at its first validation.")
    if files.is_json_with(folder / "config.json", "model_type"):
        raise UserError(f"{folder} is a model of the `transformers` library. Give it as {pretrained.PREFIX}{folder}.")
    remedy = f"Give the workdir of a run, a folder that `nmt-jax export` wrote, or {pretrained.PREFIX}NAME."
    if not folder.exists():
        if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(folder)) and not folder.parent.exists():
            remedy = f"If it is a model on the hub, give it as {pretrained.PREFIX}{folder}."
        neighbours = [other.name for other in folder.parent.iterdir()] if folder.parent.is_dir() else []
        raise UserError(f"{folder}: no such folder.{suggest(folder.name, neighbours)} {remedy}")
    raise UserError(f"{folder} is no model: it is not a folder that holds {model_folder.MANIFEST}. {remedy}")
