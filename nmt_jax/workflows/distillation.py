"""Sequence-level distillation (Kim and Rush, 2016): a small student learns from a teacher's translations."""

import dataclasses
import heapq
import itertools
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from etils import epath

from nmt_jax import tasks
from nmt_jax.checkpoints import pretrained
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.layers import Layers, PartialConfig
from nmt_jax.config.schema import AUTOMATIC, DataConfig
from nmt_jax.data.store import Manifest
from nmt_jax.errors import UserError, argument
from nmt_jax.evaluation.run_corpora import is_for
from nmt_jax.evaluation.runs import Run, runs_of
from nmt_jax.inference.translator import Translator
from nmt_jax.io import writing
from nmt_jax.parallel import hosts
from nmt_jax.preparation import open_corpus
from nmt_jax.preparation.corpora import parse_corpora
from nmt_jax.records import SOURCE, TARGET, Example
from nmt_jax.text import placeholders
from nmt_jax.training import recipe, run_setup
from nmt_jax.training.callback import Callback
from nmt_jax.training.config_layers import add_prepared_layer
from nmt_jax.training.progress import Progress
from nmt_jax.workflows import monolingual
from nmt_jax.workflows.stages import Stages, check_plain_pairs, check_rereadable, fingerprints
from nmt_jax.workflows.translating import TranslationJob

_READING, _TRANSLATING = "Reading the text", "Translating with the teacher"
_TRANSLATING_SHARE = 0.4  # Of `train.minutes`, at most.
_FEWEST_DEV_PAIRS = 10
# A student is not to learn these from its teacher.
_FLAWS = frozenset({"gap", "length_limit", "placeholder", "repetition", "truncated", "already_translated"})


def distill(
    layers: Layers,
    workdir: Workdir,
    teacher: Sequence[str],
    mono: Sequence[str],
    teacher_options: Mapping[str, Any],
    *,
    overwrite: bool,
    started: float,
    callbacks: Sequence[Callback] = (),
) -> Progress:
    """Does or resumes all stages, and then the student's run. Several teachers are an ensemble.

    `teacher_options` has `beam`, and any keyword arguments of `Translator`.
    """
    config = layers.partial()

    def inputs() -> dict[str, Any]:
        _check(config, mono)
        if writing.destination(workdir.path) in (writing.destination(run.workdir.path) for run in runs_of(teacher)):
            raise UserError(
                f"The student would replace its teacher in {workdir.path}. Give another {argument('workdir')}."
            )
        corpora = fingerprints(config.data.train, mono, workdir, overwrite=overwrite)
        options = [f"{name}={value}" for name, value in sorted(teacher_options.items())]
        direction = [config.data.source_lang, config.data.target_lang, config.data.prefix]
        return {
            "kind of job": "distillation",
            **corpora,
            "languages": direction,
            "teacher": " ".join([*teacher, *options]),
        }

    with Stages.open(workdir, hosts.from_primary(inputs), layers, overwrite=overwrite, started=started) as stages:
        # The prefix is the teacher's, and the student has none.
        student = layers.replace(flags={**layers.flags, "data.prefix": AUTOMATIC})
        if stages.needs(_TRANSLATING):
            # The student's settings are checked now, and not after hours of other work.
            run_setup.add_model_layers(add_prepared_layer(student))
            _translate(stages, config, teacher, mono, teacher_options)
        corpora = (*config.data.train, os.fspath(stages.corpus))
        student = student.replace(flags={**student.flags, "data.train": corpora})
        if not stages.has_run_begun:
            student = student.replace(workflow=_student_settings(stages, config))
        return stages.train_last(student, 1 - _TRANSLATING_SHARE, callbacks)


def default_workdir(teacher: Sequence[str]) -> str:
    """Returns `runs/NAME-student`, named after the first teacher."""
    return str(PurePath("runs", f"{PurePath(teacher[0].removeprefix(pretrained.PREFIX)).name[:40]}-student"))


def _check(config: PartialConfig, mono: Sequence[str]) -> None:
    data = config.data
    if not (data.train or mono):
        raise UserError(
            f"The teacher has nothing to translate. Give text in the source language as {argument('mono')}, "
            f"pairs as {argument('train')}, or both."
        )
    if not tasks.get(data.task).has_language_pair or data.directions:
        raise UserError("A student translates in one direction. Give the corpora of one, with no other data.task.")
    check_plain_pairs(data.train)
    check_rereadable(data.train)


def _translate(
    stages: Stages,
    config: PartialConfig,
    models: Sequence[str],
    mono: Sequence[str],
    teacher_options: Mapping[str, Any],
) -> None:
    data, options = config.data, dict(teacher_options)
    beam = options.pop("beam", None)
    teacher = Translator(
        models,
        source_lang=data.source_lang,
        target_lang=data.target_lang,
        prefix=None if data.prefix == AUTOMATIC else data.prefix,
        devices=config.mesh.devices,
        **options,
    )
    if not tasks.get(teacher.config.data.task).has_language_pair or teacher.config.model.other_inputs:
        raise UserError(f"{models[0]} does not translate plain text. Give another {argument('teacher')}.")
    search = teacher.options(beam=beam, may_sample=False)
    text = stages.folder / "text.jsonl"
    teacher_data = teacher.config.data

    if not stages.is_done(_READING):
        with stages.running(_READING) as stage:
            stage.facts = hosts.from_primary(lambda: _read(data, teacher_data, mono, text))
            stage.facts["has_dev"] = hosts.from_primary(
                lambda: _write_dev(models[0], data, teacher_data, _dev_file(stages))
            )
            lines, empty = stage.facts["lines"], stage.facts["empty"]
            stage.summary = f"{lines:,} lines are to be translated. Left out {empty:,} that are empty."
    job = TranslationJob(text, stages.facts(_READING)["lines"], stages.corpus, TARGET, _FLAWS)
    with stages.running(_TRANSLATING) as stage:
        translated = job.run(teacher, search, stages.deadline(_TRANSLATING_SHARE))
        inherited = {
            f"data.{name}": getattr(teacher_data, name) for name in ("source_lang", "target_lang", "placeholders")
        }
        stage.facts = {
            "target_bytes": translated.target_bytes,
            "width": teacher.config.model.width,
            "inherited": inherited,
        }
        stage.summary = f"{'+'.join(models)}, with a beam of {search.search.beam}: {translated.summary()}"
    job.clean_up()


def _real_pairs(data: DataConfig, teacher_data: DataConfig) -> Iterator[Example]:
    read_as = dataclasses.replace(data, source_lang=teacher_data.source_lang, target_lang=teacher_data.target_lang)
    for spec in parse_corpora(data.train, read_as):
        yield from (example for example in open_corpus(spec) if not example.drop_reason)


def _read(data: DataConfig, teacher_data: DataConfig, mono: Sequence[str], text: epath.Path) -> dict[str, Any]:
    """Copies the sources of the real pairs, and then the monolingual text."""
    real_bytes = 0

    def sources() -> Iterator[str]:
        nonlocal real_bytes
        for example in _real_pairs(data, teacher_data):
            real_bytes += len(example.target.encode())
            yield example.source

    lines = monolingual.read_lines(mono, data.encoding, teacher_data.source_lang, teacher_data.target_lang)
    copied = monolingual.copy(itertools.chain(sources(), lines), text, np.empty(0, np.uint64))
    if not copied.lines:
        raise UserError(f"{' and '.join([*data.train, *mono])} has no text. Give the teacher something to translate.")
    return {**copied._asdict(), "real_bytes": real_bytes}


def _dev_file(stages: Stages) -> epath.Path:
    return stages.folder / "dev.jsonl"


def _write_dev(model: str, data: DataConfig, teacher_data: DataConfig, file: epath.Path) -> bool:
    """Writes validation pairs that the teacher did not make, and returns whether there are any.

    Those of the teacher's run come first, since the two scores can then be compared.
    """
    run = Run.of(model)
    examples = Manifest.read(run.workdir.prepared).dev_examples() if run and run.has_prepared_data else []
    examples = [example for example in examples if is_for(example, teacher_data)]
    if not (examples or data.dev):
        examples = _held_out(_real_pairs(data, teacher_data), data.held_out)
    rows = [
        {side: placeholders.unmask(example.streams[side], example.placeholders) for side in (SOURCE, TARGET)}
        for example in examples
    ]
    if rows:
        writing.write_bytes(file, b"".join(writing.json_bytes(row, indent=None) for row in rows))
    return bool(rows)


def _held_out(pairs: Iterator[Example], most: int) -> list[Example]:
    """Picks a twentieth of the pairs, or none if those are too few to validate on. Training drops their sources."""
    counter = itertools.count()
    counted = (pair for pair, _ in zip(pairs, counter, strict=False))
    chosen = heapq.nsmallest(most, counted, key=lambda pair: zlib.crc32(pair.source.encode()))[: next(counter) // 20]
    return chosen if len(chosen) >= _FEWEST_DEV_PAIRS else []


def _student_settings(stages: Stages, config: PartialConfig) -> dict[str, Any]:
    """Returns the student's config layer, which the user's settings override."""
    read, translated = stages.facts(_READING), stages.facts(_TRANSLATING)
    settings = {
        **translated["inherited"],
        "decode.beam": 1,
        "decode.shortlist": not config.stated("model.prepend_input"),
    }
    if read["has_dev"] and not config.data.dev:
        settings["data.dev"] = (os.fspath(_dev_file(stages)),)
    if not config.init.model:
        inputs = run_setup.recipe_inputs(read["real_bytes"] + translated["target_bytes"])
        minutes = (1 - _TRANSLATING_SHARE) * config.train.minutes
        settings |= hosts.from_primary(lambda: recipe.choose_student(config, inputs, minutes, translated["width"]))
    return settings
