"""The public functions that train, distil and prepare, and the one that registers a user's own parts."""

import dataclasses
import os
import sys
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from nmt_jax import metrics, problems
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.layers import Layers
from nmt_jax.config.loading import load_settings, settings_from_values, validate_settings
from nmt_jax.corpora import corpus_names
from nmt_jax.errors import UserError, argument
from nmt_jax.io import downloads, logs, paths, url_secrets
from nmt_jax.io.paths import PathLike
from nmt_jax.parallel import hosts
from nmt_jax.training.callback import CALLBACKS, Callback
from nmt_jax.training.config_layers import default_workdir, user_layers
from nmt_jax.training.progress import Progress

if TYPE_CHECKING:
    import ml_collections

    from nmt_jax.training.prepare import PrepareResult

T = TypeVar("T")
ConfigLike: TypeAlias = "PathLike | Mapping[str, Any] | ml_collections.ConfigDict | None"
Files: TypeAlias = PathLike | Sequence[PathLike] | None
Corpora: TypeAlias = Any  # A CORPUS as on the command line, a list of those, or an iterable of pairs of texts.


@dataclasses.dataclass(frozen=True)
class TrainResult:
    """What a run has come to."""

    workdir: str  # `Translator(workdir)` opens the best model.
    steps: int
    best_step: int
    dev_scores: Mapping[str, float]  # Of the best model, by each of `train.metrics`.
    dev_loss: float
    # The records of metrics.jsonl, from the run's first step. With several hosts, only the primary one has them.
    history: Sequence[Mapping[str, Any]] = dataclasses.field(default=(), repr=False, compare=False)

    @property
    def dev_bleu(self) -> float | None:
        return self.dev_scores.get("bleu")


def train(
    config: ConfigLike = None,
    *,
    train: Corpora = None,
    dev: Corpora = None,
    test: Corpora = None,
    mono: Files = None,
    reverse_model: PathLike | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    columns: str | Sequence[str | int] | None = None,
    encoding: str | None = None,
    workdir: PathLike | None = None,
    overwrite: bool = False,
    init: PathLike | None = None,
    prefix: str | None = None,
    devices: str | int | Sequence[str | int] | None = None,
    callbacks: Callback | Sequence[Callback] = (),
) -> TrainResult:
    """Trains a model as `nmt-jax train` does, or resumes the run in `workdir`.

    `config` is a config's file or name, a ConfigDict, or a dict of dotted or nested keys. `train`, `dev` and `test` are
    each a corpus such as `"a.en,a.de"`, a list of corpora, or a list of pairs such as `[("Hello", "Hallo"), ...]`.
    `init` is a model to fine-tune. `callbacks` run after the built-in ones.

    `mono` is a file of text in the target language, or a list of them, to back-translate. Unless you give a
    `reverse_model` for that, one is trained first.
    """
    started, callbacks = time.monotonic(), _checked_callbacks(callbacks)
    with downloads.same_versions():
        arguments = argument_settings(
            train=train,
            dev=dev,
            test=test,
            source_lang=source_lang,
            target_lang=target_lang,
            columns=columns,
            encoding=encoding,
            init=init,
            prefix=prefix,
            devices=devices,
        )
        layers = _layers_of_call(config, arguments)
        config_name = os.fspath(config) if isinstance(config, str | os.PathLike) else None
        workdir = os.fspath(workdir or default_workdir(config_name, layers.partial()))
        _prepare_process()
        result = train_from_layers(
            layers,
            workdir,
            _file_names(mono),
            os.fspath(reverse_model or ""),
            overwrite=overwrite,
            started=started,
            callbacks=callbacks,
        )
    return _with_history(result)


def train_from_layers(
    layers: Layers,
    workdir: str,
    mono: Sequence[str] = (),
    reverse_model: str = "",
    *,
    overwrite: bool,
    started: float,
    callbacks: Sequence[Callback] = (),
) -> TrainResult:
    """Trains for a caller that has built the config's layers, and has joined the hosts if there are several.

    `train.minutes` counts from `started`, on the monotonic clock. The result has no `history`.
    """
    if reverse_model and not mono:
        raise UserError(f"{argument('reverse_model')} has nothing to translate. Give {argument('mono')} too.")
    options: dict[str, Any] = {"overwrite": overwrite, "started": started, "callbacks": callbacks}
    with logs.preserve_root_logger():
        if mono:
            from nmt_jax.workflows.back_translation import train_with_back_translation

            return _result(
                workdir, train_with_back_translation(layers, Workdir(workdir), mono, reverse_model, **options)
            )
        from nmt_jax.training.run import run_training

        return _result(workdir, run_training(layers, Workdir(workdir), **options))


def distill(
    teacher: PathLike | Sequence[PathLike],
    config: ConfigLike = None,
    *,
    mono: Files = None,
    train: Corpora = None,
    dev: Corpora = None,
    test: Corpora = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    columns: str | Sequence[str | int] | None = None,
    encoding: str | None = None,
    workdir: PathLike | None = None,
    overwrite: bool = False,
    init: PathLike | None = None,
    prefix: str | None = None,
    devices: str | int | Sequence[str | int] | None = None,
    callbacks: Callback | Sequence[Callback] = (),
    **teacher_options: Any,
) -> TrainResult:
    """Trains a small, fast student on a teacher's translations as `nmt-jax distill` does, or resumes that job.

    `teacher` is any model, or a list of them for an ensemble. It translates `mono`, which is a file of text in the
    source language or a list of them, and the sources of `train`. `prefix` is the teacher's, and so are further keyword
    arguments: `beam`, and those of `Translator`. The other arguments are the student's, as in `train`.
    """
    started, callbacks = time.monotonic(), _checked_callbacks(callbacks)
    with downloads.same_versions():
        arguments = argument_settings(
            train=train,
            dev=dev,
            test=test,
            source_lang=source_lang,
            target_lang=target_lang,
            columns=columns,
            encoding=encoding,
            init=init,
            prefix=prefix,
            devices=devices,
        )
        layers = _layers_of_call(config, arguments)
        _prepare_process()
        result = distill_from_layers(
            layers,
            workdir,
            teacher,
            _file_names(mono),
            teacher_options,
            overwrite=overwrite,
            started=started,
            callbacks=callbacks,
        )
    return _with_history(result)


def distill_from_layers(
    layers: Layers,
    workdir: PathLike | None,
    teacher: PathLike | Sequence[PathLike],
    mono: Sequence[str],
    teacher_options: Mapping[str, Any],
    **options: Any,
) -> TrainResult:
    """Is to `distill` what `train_from_layers` is to `train`, whose keyword arguments it takes."""
    with logs.preserve_root_logger():
        from nmt_jax.inference.load import model_names
        from nmt_jax.workflows import distillation

        teachers = model_names(teacher)
        folder = os.fspath(workdir or distillation.default_workdir(teachers))
        return _result(
            folder, distillation.distill(layers, Workdir(folder), teachers, mono, teacher_options, **options)
        )


def prepare(
    config: ConfigLike = None,
    *,
    output: PathLike,
    train: Corpora = None,
    dev: Corpora = None,
    test: Corpora = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    columns: str | Sequence[str | int] | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    init: PathLike | None = None,
    prefix: str | None = None,
) -> "PrepareResult":
    """Writes the vocabulary and token shards of a corpus to the folder `output`, as `nmt-jax prepare` does.

    The arguments are those of `train`, which takes that folder as a corpus.
    """
    with downloads.same_versions(), logs.preserve_root_logger():
        arguments = argument_settings(
            train=train,
            dev=dev,
            test=test,
            source_lang=source_lang,
            target_lang=target_lang,
            columns=columns,
            encoding=encoding,
            init=init,
            prefix=prefix,
        )
        layers = _layers_of_call(config, arguments)

        from nmt_jax.training.prepare import write_prepared

        return write_prepared(layers, paths.path(output), overwrite)


def register(part: T) -> T:
    """Makes a part of your own known by its name, in place of any earlier one of yours, and returns it.

    It takes a `Problem` or a `Metric`, or a subclass of `Model`, `Loss` or `Callback`, for which it is a decorator.
    """
    if isinstance(part, problems.Problem):
        caller_file = sys._getframe(1).f_code.co_filename  # `inspect.stack` would look up the source of every frame.
        return cast(T, problems.register(part, caller_file))
    if isinstance(part, metrics.Metric):
        metrics.register(part)
    elif not (isinstance(part, type) and _register_class(part)):
        raise UserError(
            f"register takes a Problem, a Metric, or a subclass of Model, Loss or Callback, and not {part!r:.80}."
        )
    return part


def _register_class(part: type) -> bool:
    """Registers a callback, a loss or an architecture. Returns False if `part` is none of them."""
    name: Any = getattr(part, "name", None)
    if issubclass(part, Callback):  # First, because the other two import JAX.
        CALLBACKS.add(name, part)
        return True

    from nmt_jax.models.base import Model
    from nmt_jax.models.registry import register_architecture
    from nmt_jax.training.loss import LOSSES, Loss

    if issubclass(part, Loss):
        LOSSES.add(name, part)
    elif issubclass(part, Model):
        register_architecture(part)
    return issubclass(part, Loss | Model)


def argument_settings(
    *,
    train: Corpora = None,
    dev: Corpora = None,
    test: Corpora = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    columns: str | Sequence[str | int] | None = None,
    encoding: str | None = None,
    init: PathLike | None = None,
    prefix: str | None = None,
    devices: str | int | Sequence[str | int] | None = None,
) -> dict[str, Any]:
    """Returns the config keys that these arguments of `train`, and the flags of the same names, stand for."""
    data = {
        "train": corpus_names(train, "train") or None,
        "dev": corpus_names(dev, "dev") or None,
        "exclude": corpus_names(test, "test") or None,
        "source_lang": source_lang,
        "target_lang": target_lang,
        "columns": columns,
        "encoding": encoding or None,
        "prefix": prefix,
    }
    parent = os.fspath(init) if isinstance(init, os.PathLike) else init
    return validate_settings({"data": data, "init.model": parent, "mesh.devices": None if devices == () else devices})


def _checked_callbacks(callbacks: Callback | Sequence[Callback]) -> list[Callback]:
    checked = list(callbacks) if isinstance(callbacks, list | tuple) else [cast(Callback, callbacks)]
    for callback in checked:
        if not isinstance(callback, Callback):
            raise UserError(f"callbacks has {callback!r:.80}. Give instances of subclasses of nmt_jax.Callback.")
    return checked


def _file_names(mono: Files) -> list[str]:
    files: Sequence[Any] = mono if isinstance(mono, list | tuple) else [mono] if mono else []
    if not all(isinstance(file, str | os.PathLike) for file in files):
        raise UserError(f"mono is {mono!r:.80}. Give a file of text, or a list of files.")
    return [url_secrets.redact(os.fspath(file)) for file in files]


def _prepare_process() -> None:
    """Does for a call from Python what the command line does as it joins the hosts."""
    from nmt_jax import runtime

    runtime.warn_if_not_configured()
    hosts.prepare_joined_hosts()


def _result(workdir: str, progress: Progress) -> TrainResult:
    return TrainResult(workdir, progress.step, progress.best_step, progress.best_scores, progress.best_loss)


def _with_history(result: TrainResult) -> TrainResult:
    from nmt_jax.training.loggers import read_records

    history = read_records(Workdir(result.workdir).metrics) if hosts.is_primary() else []
    return dataclasses.replace(result, history=history)


def _layers_of_call(config: ConfigLike, arguments: Mapping[str, Any]) -> Layers:
    """Returns the layers of a Python call. A `config` that is no file ranks with the other arguments."""
    if isinstance(config, str | os.PathLike):
        return user_layers(load_settings(os.fspath(config)), arguments)
    values: Any = {} if config is None else config
    values = values.to_dict() if hasattr(values, "to_dict") else values
    if not isinstance(values, Mapping):
        raise UserError(f"config is {config!r:.80}. Give a file, a shipped name, a dict or a ConfigDict.")
    return user_layers(None, {**settings_from_values(values), **arguments})
