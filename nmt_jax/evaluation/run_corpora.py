"""Decides how to read a corpus for a model.

Every command that does so goes through `resolve`, so that the sides, the encoding and the direction are those with
which the model's run read the same corpus.
"""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nmt_jax.config.schema import DataConfig
from nmt_jax.corpora import Corpus, CorpusSpec, ReadOptions
from nmt_jax.data.store import is_prepared_data
from nmt_jax.errors import UserError, argument
from nmt_jax.evaluation.runs import (
    Run,
    current_directory,
    is_held_out_test,
    read_held_out_test,
    runs_of,
    with_direction_of,
)
from nmt_jax.parallel import hosts
from nmt_jax.preparation import open_corpus
from nmt_jax.preparation.corpus_records import CorpusRecord, files_of
from nmt_jax.records import Direction, Example
from nmt_jax.text import languages

log = logging.getLogger(__name__)


class ResolvedCorpus(NamedTuple):
    """A corpus, and how to read it. It is made of plain values, since the primary host sends it to the others."""

    name: str  # A CORPUS, with the direction that the run gave it.
    overrides: dict[str, Any]  # Fields of `ReadOptions`: the user's, over what the run had.
    is_held_out_test: bool = False

    def options(self, data: DataConfig) -> ReadOptions:
        """Returns how to read it for a model with the config `data`, which has the defaults for an unknown corpus."""
        # Tuples become lists on the way between hosts.
        overrides: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in self.overrides.items()
        }
        return dataclasses.replace(ReadOptions.of(data), multilingual=False, **overrides)

    def spec(self, data: DataConfig) -> CorpusSpec:
        return CorpusSpec.parse(self.name, self.options(data))

    def open(self, data: DataConfig) -> Corpus:
        spec = self.spec(data)
        return read_held_out_test(spec.location) if self.is_held_out_test else open_corpus(spec)


def resolve(
    name: str,
    models: Sequence[str],
    direction: Direction,
    overrides: Mapping[str, Any],
    defaults: Mapping[str, Any] | None = None,
) -> ResolvedCorpus:
    """Returns how to read the CORPUS `name` for `models`: as it was read by the first of their runs that knows it.

    `direction` has the user's languages. `overrides` and `defaults` have any of `columns`, `encoding` and `fields`. The
    former override what the run had, and the latter serve a corpus that no run knows. Every host calls it.
    """
    spec = CorpusSpec.parse(name)
    return ResolvedCorpus(
        *hosts.from_primary(lambda: _resolve(spec, runs_of(models), direction, overrides, defaults or {}))
    )


def _resolve(
    spec: CorpusSpec,
    runs: Sequence[Run],
    direction: Direction,
    overrides: Mapping[str, Any],
    defaults: Mapping[str, Any],
) -> ResolvedCorpus:
    if is_held_out_test(spec):
        return ResolvedCorpus(str(spec), dict(overrides), is_held_out_test=True)
    requested = direction.with_defaults(Direction(*spec.direction))
    for run in runs:
        if not (records := run.records_of(spec)):
            continue
        matching = [record for record in records if agrees(requested, _direction_of(record, run.data))]
        if not matching:  # The run's columns would override the languages that the user asks for.
            defaults = {**defaults, "encoding": records[0].encoding}
            break
        if len(directions := {_direction_of(record, run.data) for record in matching}) > 1:
            source, target, _ = min(directions)
            raise UserError(
                f"{run.workdir.path} read {spec} in several directions. Name one, as in {source}:{target}:{spec}."
            )
        _log_inherited_options(spec, run, matching[0], overrides)
        return ResolvedCorpus(with_direction_of(matching[0], spec), {**matching[0].read_options(), **overrides})
    options = {**defaults, **overrides}
    run_with_columns = next((run for run in runs if run.columns), None)
    if run_with_columns and "columns" not in options and _may_have_columns(spec):
        log.warning(
            "%s read its own corpora with %s, and %s is read without. If it has their layout, give that too.",
            run_with_columns.workdir.path,
            argument("columns", ",".join(run_with_columns.columns)),
            spec,
        )
    return ResolvedCorpus(str(spec), options)


def agrees(first: Direction, second: Direction) -> bool:
    """Returns whether no language of one contradicts the other's. A language that is not stated agrees with any."""
    return not (
        languages.differ(first.source_lang, second.source_lang)
        or languages.differ(first.target_lang, second.target_lang)
    )


def is_for(example: Example, data: DataConfig) -> bool:
    """Returns whether `example` is in the direction of `data`. Only an example of a multilingual corpus states one."""
    if not example.direction:
        return True
    return agrees(Direction.parse(example.direction), Direction(data.source_lang, data.target_lang))


def _log_inherited_options(spec: CorpusSpec, run: Run, record: CorpusRecord, overrides: Mapping[str, Any]) -> None:
    inherited = []
    if record.columns and "columns" not in overrides:
        inherited.append(argument("columns", ",".join(record.columns)))
    if record.encoding != ReadOptions.encoding and "encoding" not in overrides:
        inherited.append(argument("encoding", record.encoding))
    if inherited:
        log.info("Reading %s as %s did, with %s.", spec, run.workdir.path, " ".join(inherited))


def _direction_of(record: CorpusRecord, data: DataConfig) -> Direction:
    return Direction(*record.spec.direction).with_defaults(Direction(data.source_lang, data.target_lang))


def _may_have_columns(spec: CorpusSpec) -> bool:
    if spec.is_problem or spec.is_translation_memory or is_prepared_data(spec):
        return False
    return len(files_of(spec, current_directory())) == 1
