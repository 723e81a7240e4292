"""Opens a MODEL: a workdir, a model folder, an exported folder or an imported model. JAX is imported only if needed."""

import concurrent.futures
import dataclasses
import functools
import importlib
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from etils import epath

from nmt_jax import hosts, languages, pretrained
from nmt_jax.checkpoints import model_folder, restore
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.schema import Config, ModelConfig, OriginConfig
from nmt_jax.data import lexicon
from nmt_jax.errors import UserError, suggest
from nmt_jax.inference import ctranslate2_backend, precision, shortlist, teams, terming
from nmt_jax.inference.backend import MIXINGS, Backend, checked_like
from nmt_jax.io import paths, reading
from nmt_jax.models import deltas
from nmt_jax.records import TARGET, Direction, SpecialIds
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.annotating import Annotator

if TYPE_CHECKING:
    from nmt_jax.models.network import Network

log = logging.getLogger(__name__)


class Running(NamedTuple):
    """A model that is ready to translate."""

    config: Config
    vocab: Vocabulary
    step: int
    backend: Backend


Step = int | Sequence[int] | None  # Of several checkpoints, the mean of the weights is taken.


class Options(NamedTuple):
    """A user's further choices in opening a model."""

    average: int | None = None  # The mean of this many checkpoints: the newest, or those up to the step.
    weights: Sequence[float] | None = None  # Of an ensemble's models.
    ensemble: str = MIXINGS[0]
    shortlist: str | None = None
    shortlist_size: int | None = None
    devices: Sequence[str] = ()


def needs_jax(name: str) -> bool:
    return name.startswith(pretrained.PREFIX) or not ctranslate2_backend.is_export(paths.path(name))


def start(
    model: str | Sequence[str],
    step: Step,
    dtype: str | None,
    direction: Direction,
    guess: Direction | None = None,
    max_tokens: int | None = None,
    options: Options = Options(),  # noqa: B008
) -> Running:
    """Every host calls it. `guess` has the languages to take if neither `direction` nor the model has any.

    Several models make an ensemble, which has the settings of the first.
    """
    names = [model] if isinstance(model, str) else model
    shares = teams.shares(options.weights, len(names))
    if options.ensemble not in MIXINGS:
        raise UserError(f"ensemble is {options.ensemble!r}, but it takes {' or '.join(MIXINGS)}.")
    if options.shortlist_size is not None and not options.shortlist:
        raise UserError("shortlist_size has no shortlist to size. Give its table too.")
    if exports := [name for name in names if not needs_jax(name)]:
        if names[1:] or options.shortlist or options.average:
            asked = "an ensemble" if names[1:] else "a shortlist" if options.shortlist else "an average"
            raise UserError(f"{exports[0]} is a CTranslate2 export, and {asked} needs the model that it was made from.")
        folder = paths.path(exports[0])
        only = StoredModel(*model_folder.load_description(folder), {}, ctranslate2_backend.step_of(folder))
        if step not in (None, only.step):
            raise _only_one_step(exports[0], only.step)
        show_origin(only.config.origin)
        only = _limited(directed(only, direction, guess), max_tokens)
        return Running(
            only.config, only.vocab, only.step, ctranslate2_backend.start(folder, only, dtype, options.devices)
        )
    models = [
        _limited(directed(_on_all_hosts(name, step, dtype, options), direction, guess), max_tokens) for name in names
    ]
    teams.check_alike(names, models)
    return Running(models[0].config, models[0].vocab, models[0].step, _jax_backend(models, shares, options))


def _on_all_hosts(name: str, step: Step, dtype: str | None, options: Options) -> StoredModel:
    model = hosts.on_each(lambda: open_model(name, step, dtype, options.average))
    if hosts.count() > 1 and len(set(hosts.gathered(model_folder.checksum(model.weights)))) > 1:
        raise UserError(f"{name} is not the same model on every host. Copy it to each again, or put it in a bucket.")
    return model


def check_shortlist(config: Config) -> None:
    if config.data.task != "translation" or config.model.prepend_input:
        cause = "model.prepend_input" if config.model.prepend_input else f"data.task={config.data.task}"
        raise UserError(f"A shortlist does not work with {cause}, which this model has.")


def _limited(model: StoredModel, max_tokens: int | None) -> StoredModel:
    if max_tokens is None:
        return model
    if model.config.data.has_labels:
        raise UserError("max_tokens does not apply to a model that writes labels. Leave it out.")
    margin = checked_like("max_tokens", max_tokens, "decode.length_margin", least=1, below=4096) + 1  # For the end.
    limit = {"decode.length_ratio": 0, "decode.length_margin": margin + len(model.vocab.special.forced)}
    return dataclasses.replace(model, config=model.config.updated(limit))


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
            raise _only_one_step(name, model.step)
        steps = _steps(workdir, step, average)
        model = dataclasses.replace(model, weights=_mean(weights_at(workdir, one) for one in steps), step=steps[-1])
    shapes = {key: weight.shape for key, weight in model.weights.items()}
    if wrong := sorted(shapes.items() ^ network_of(model).shapes.items()):
        raise UserError(f"{name}: its weights do not fit its config, at {wrong[0][0]}. Copy or export the model again.")
    show_origin(model.config.origin)
    return model if dtype is None else dataclasses.replace(model, weights=precision.convert(model.weights, dtype))


def _steps(workdir: Workdir, step: Step, average: int | None) -> list[int]:
    steps = [step] if isinstance(step, int) else sorted(set(step or ()))
    if average is not None:
        count, kept = checked_like("average", average, "train.keep_checkpoints"), workdir.steps()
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
    trained = restore.weights_at(workdir, step)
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
    return vocab.kind == "imported" and not vocab.spelling().source_lead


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


def _jax_backend(models: Sequence[StoredModel], shares: tuple[float, ...], options: Options) -> Backend:
    from nmt_jax import mesh as meshes
    from nmt_jax import runtime
    from nmt_jax.inference.jax_backend import Extras, JaxBackend
    from nmt_jax.search.ensemble import Mixing

    runtime.prepare(options.devices)
    mesh, first, chosen = meshes.make_mesh(devices=meshes.chosen_devices(options.devices)), models[0], None
    if table := options.shortlist:
        check_shortlist(first.config)
        size = shortlist.SIZE if options.shortlist_size is None else options.shortlist_size
        size = checked_like("shortlist_size", size, "vocab.size")
        chosen = shortlist.Shortlist(hosts.on_each(lambda: lexicon.read(table, first.vocab)), first.vocab, size)
    (network, weights), *partners = (
        (network_of(model), {name: meshes.placed(own, meshes.replicated(mesh)) for name, own in model.weights.items()})
        for model in models
    )
    mixing = Mixing(shares, geometric=options.ensemble == "log_linear")
    extras = Extras(
        partners, mixing, chosen, lambda: Annotator(first.vocab).openers[TARGET], lambda: terming.in_word(first.vocab)
    )
    backend = JaxBackend(network, first.vocab.special, first.config.decode, mesh, extras=extras)
    backend.weights = weights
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
    if reading.is_json_with(folder / "config.json", "model_type"):
        raise UserError(f"{folder} is a model of the `transformers` library. Give it as {pretrained.PREFIX}{folder}.")
    remedy = f"Give the workdir of a run, a folder that `nmt-jax export` wrote, or {pretrained.PREFIX}NAME."
    if not folder.exists():
        if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(folder)) and not folder.parent.exists():
            remedy = f"If it is a model on the hub, give it as {pretrained.PREFIX}{folder}."
        neighbours = [other.name for other in folder.parent.iterdir()] if folder.parent.is_dir() else []
        raise UserError(f"{folder}: no such folder.{suggest(folder.name, neighbours)} {remedy}")
    raise UserError(f"{folder} is no model: it is not a folder that holds {model_folder.MANIFEST}. {remedy}")
