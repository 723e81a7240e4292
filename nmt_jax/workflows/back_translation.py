"""Back-translation: trains the reverse model, has it translate text of the target language, and trains on both."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath

from nmt_jax import tasks
from nmt_jax.checkpoints.load import describe_model
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.layers import Layers, PartialConfig
from nmt_jax.config.schema import DataConfig
from nmt_jax.corpora import CorpusSpec
from nmt_jax.data.near_copies import near_copy_keys
from nmt_jax.errors import UserError, argument
from nmt_jax.inference.translator import Translator
from nmt_jax.inference.windows import in_windows
from nmt_jax.io import writing
from nmt_jax.metrics import format_scores
from nmt_jax.parallel import hosts
from nmt_jax.preparation import open_corpus
from nmt_jax.preparation.corpora import parse_corpora
from nmt_jax.records import SOURCE, TARGET, Direction
from nmt_jax.text import languages
from nmt_jax.training import run_setup
from nmt_jax.training.callback import Callback
from nmt_jax.training.config_layers import add_prepared_layer
from nmt_jax.training.finetune import ParentModel
from nmt_jax.training.progress import Progress
from nmt_jax.workflows import monolingual
from nmt_jax.workflows.stages import Stages, check_plain_pairs, check_rereadable, fingerprints
from nmt_jax.workflows.translating import TranslationJob

_READING, _REVERSE, _TRANSLATING = "Reading the text", "Training the reverse model", "Back-translating"
_REVERSE_SHARE, _TRANSLATING_SHARE = 0.3, 0.15  # Of `train.minutes`, at most.
_FLAWS = frozenset({"length_limit", "repetition"})  # Such a source would teach the model to leave text out.
_ROLES = ("train", "dev", "exclude")  # The keys of `data` that name corpora.
# The keys that belong to the run's own direction, corpora or user, and that the reverse model does not take.
_NOT_REVERSED = (
    *("problem.", "data.columns", "data.encoding", "data.synthetic", "data.prefix", "data.memory", "data.guide_rate"),
    *(
        "vocab.file",
        "vocab.target_file",
        "vocab.target_size",
        "init.vectors",
        "init.target_vectors",
        "init.fixed_vectors",
    ),
    *("train.metrics", "train.validation_command", "train.callbacks", "decode."),
)


def train_with_back_translation(
    layers: Layers,
    workdir: Workdir,
    mono: Sequence[str],
    reverse_model: str = "",
    *,
    overwrite: bool,
    started: float,
    callbacks: Sequence[Callback] = (),
) -> Progress:
    """Does or resumes all stages, and then the run of `layers`. A given `reverse_model` is not trained."""
    data = layers.partial().data

    def inputs() -> dict[str, Any]:
        _check(layers.partial())
        corpora = fingerprints(data.train, mono, workdir, overwrite=overwrite)
        return {"kind of job": "back-translation", **corpora, "reverse model": reverse_model}

    with Stages.open(workdir, hosts.from_primary(inputs), layers, overwrite=overwrite, started=started) as stages:
        reverse_share = 0 if reverse_model else _REVERSE_SHARE
        if stages.needs(_TRANSLATING):
            _back_translate(stages, layers, mono, reverse_model, reverse_share)
        synthetic = (*data.synthetic, os.fspath(stages.corpus))
        final = layers.replace(flags={**layers.flags, "data.synthetic": synthetic})
        return stages.train_last(final, 1 - reverse_share - _TRANSLATING_SHARE, callbacks)


def _check(config: PartialConfig) -> None:
    data = config.data
    if not tasks.get(data.task).has_language_pair:
        raise UserError(f"{argument('mono')} is for translation, and not for data.task={data.task}. Leave it out.")
    if data.directions:
        raise UserError(
            f"{argument('mono')} is for one direction. For a multilingual model, back-translate each with `translate`, "
            "and give the pairs as data.synthetic."
        )
    if not data.train:
        raise UserError(f"Back-translation needs real pairs too. Give {argument('train')}.")
    check_plain_pairs(data.train)
    check_rereadable([*data.train, *data.dev, *data.exclude])


def _back_translate(
    stages: Stages, layers: Layers, mono: Sequence[str], given_model: str, reverse_share: float
) -> None:
    # The run's own settings are checked now, and not after hours of other work.
    with_parent, parent = run_setup.add_model_layers(add_prepared_layer(layers))
    config, text = with_parent.partial(), stages.folder / "text.jsonl"
    data = config.data
    direction = Direction(data.target_lang, data.source_lang)
    if given_model:
        _check_direction(given_model, direction)

    if not stages.is_done(_READING):
        with stages.running(_READING) as stage:
            copied = monolingual.Copied(*hosts.from_primary(lambda: _read(data, mono, text)))
            stage.facts = copied._asdict()
            stage.summary = (
                f"{copied.lines:,} lines are to be translated. Left out {copied.empty:,} that are empty, and "
                f"{copied.known:,} that are targets of the training, validation or test pairs."
            )
    reverse = Workdir(stages.folder / Workdir.REVERSE)
    if not (given_model or stages.is_done(_REVERSE)):
        with stages.running(_REVERSE) as stage:
            reverse_layers = _reverse_layers(layers, data, stages.folder, parent)
            progress = stages.train_first(stage, reverse_layers, reverse, reverse_share)
            stage.summary = f"{reverse.path} has validation {format_scores(progress.best_scores)}."

    job = TranslationJob(text, stages.facts(_READING)["lines"], stages.corpus, SOURCE, _FLAWS)
    with stages.running(_TRANSLATING) as stage:
        translator = Translator(
            given_model or reverse.path,
            source_lang=direction.source_lang,
            target_lang=direction.target_lang,
            devices=config.mesh.devices,
        )
        deadline = stages.deadline(reverse_share + _TRANSLATING_SHARE)
        # Against the clock, more pairs are worth more than a wider beam. Placeholders need the text stages.
        options = translator.options(beam=1 if deadline else None, as_is=not data.placeholders, may_sample=False)
        stage.summary = job.run(translator, options, deadline).summary()
    job.clean_up()


def _check_direction(model: str, wanted: Direction) -> None:
    """Refuses a model of the run's own direction, which would give pairs of one language."""
    described = describe_model(model)
    data = described.config.data
    if languages.differ(data.target_lang, wanted.target_lang) and not _serves_any_direction(described):
        raise UserError(
            f"{model} translates into {data.target_lang}, and back-translation needs {wanted.source_lang} to "
            f"{wanted.target_lang}. Give another {argument('reverse_model')}, or none."
        )


def _swapped_file(folder: epath.Path, role: str, number: int) -> epath.Path:
    return folder / f"swapped-{role}-{number}.jsonl"


def _read(data: DataConfig, mono: Sequence[str], text: epath.Path) -> monolingual.Copied:
    """Copies each corpus with its sides swapped, and the text to translate without any of their targets."""
    keys = [np.empty(0, np.uint64)]

    def swapped_rows(spec: CorpusSpec) -> Iterator[bytes]:
        for window in in_windows(example for example in open_corpus(spec) if not example.drop_reason):
            keys.append(near_copy_keys([reference for example in window for reference in example.references]))
            yield b"".join(
                writing.json_bytes({SOURCE: pair.target, TARGET: pair.source}, indent=None) for pair in window
            )

    for role in _ROLES:
        for number, spec in enumerate(parse_corpora(getattr(data, role), data)):
            with writing.replacing(_swapped_file(text.parent, role, number)) as stream:
                stream.writelines(swapped_rows(spec))
    lines = monolingual.read_lines(mono, data.encoding, data.target_lang, data.source_lang)
    copied = monolingual.copy(lines, text, np.concatenate(keys))
    if not copied.lines:
        raise UserError(
            f"{' and '.join(mono)} has no line that is not a target already. Give other text as {argument('mono')}."
        )
    return copied


def _reverse_layers(layers: Layers, data: DataConfig, folder: epath.Path, parent: ParentModel | None) -> Layers:
    """Returns the user's settings for the swapped corpora. A parent stays only if it can be told its direction."""
    dropped = _NOT_REVERSED if parent and _serves_any_direction(parent.model) else (*_NOT_REVERSED, "init.")
    settings = {name: value for name, value in layers.merged().items() if not name.startswith(dropped)}
    for role in _ROLES:
        files = (_swapped_file(folder, role, number) for number in range(len(getattr(data, role))))
        settings[f"data.{role}"] = tuple(map(os.fspath, files))
    return Layers(flags={**settings, "data.source_lang": data.target_lang, "data.target_lang": data.source_lang})


def _serves_any_direction(model: StoredModel) -> bool:
    return model.vocab.tokenizer_spec().language_marks != "none"
