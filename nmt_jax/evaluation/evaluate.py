"""`evaluate`: scores models or given hypotheses on test sets, and compares them."""

import dataclasses
import functools
import inspect
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from nmt_jax import pages, problems, tasks
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.keys import Settings
from nmt_jax.config.layers import Layers, PartialConfig, file_layer
from nmt_jax.config.loading import load_settings, settings_from_values, validate_settings
from nmt_jax.config.schema import Config, DataConfig
from nmt_jax.corpora import CorpusSpec, corpus_names, wmt
from nmt_jax.errors import UserError, argument
from nmt_jax.evaluation import run_corpora
from nmt_jax.evaluation.comparison import Comparison, SystemScores
from nmt_jax.evaluation.default_tests import choose_tests
from nmt_jax.evaluation.evaluator import Evaluator
from nmt_jax.evaluation.overwriting import refuse_overwriting
from nmt_jax.evaluation.perturbations import Pair
from nmt_jax.evaluation.robustness import RobustnessRow, RobustnessTest
from nmt_jax.evaluation.run_corpora import ResolvedCorpus
from nmt_jax.evaluation.runs import Run, runs_of
from nmt_jax.inference import notices
from nmt_jax.inference.load import model_names
from nmt_jax.inference.request import requests_from
from nmt_jax.inference.translator import Translator
from nmt_jax.io import downloads, paths, url_secrets, writing
from nmt_jax.io.paths import PathLike
from nmt_jax.metrics import COMMAND, METRICS, Metric, Value, mean_score
from nmt_jax.parallel import hosts
from nmt_jax.preparation import READING_KEYS, config_for_corpus
from nmt_jax.records import Direction, is_text

log = logging.getLogger(__name__)

Hypotheses = PathLike | Sequence[str]  # A file, or its lines.

# The config keys that have an effect on an evaluation. A config file may also state the languages.
CONFIG_KEYS = (*READING_KEYS, "problem.path", "train.metrics", "train.validation_command")


@dataclasses.dataclass(frozen=True)
class EvaluationResult:
    """What `evaluate` returns."""

    systems: list[SystemScores]  # One for each system and test set.
    comparisons: list[Comparison]  # One for each test set, if systems were compared or a report was written.

    @property
    def scores(self) -> Mapping[str, float]:
        """The scores of the only system on the only test set, by the metric's name."""
        if len(self.systems) != 1:
            raise UserError(f"There are {len(self.systems)} sets of scores. Read each from `systems`.")
        return self.systems[0].scores


def evaluate(
    model: PathLike | Sequence[PathLike] | None = None,
    test: Any = None,
    *,
    hypotheses: Hypotheses | Sequence[os.PathLike[str]] | Mapping[str, Hypotheses] | None = None,
    metrics: str | Sequence[str] | None = None,
    command: str | None = None,
    compare: bool = False,
    robustness: bool = False,
    report: PathLike | None = None,
    step: int | Sequence[int] | Literal["all"] | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    columns: str | Sequence[str] | None = None,
    encoding: str | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    beam: int | None = None,
    length_penalty: float | None = None,
    batch_size: int | None = None,
    as_is: bool = False,
    unknown: str | None = None,
    no_repeat_ngram: int | None = None,
    mbr: int | None = None,
    on_scores: Callable[[list[SystemScores]], None] | None = None,
    **translator_options: Any,
) -> EvaluationResult:
    """Scores a model, or hypotheses that exist already, as `nmt-jax evaluate` does.

    `test` is a CORPUS, a list of those, or a list of (source, reference) pairs. By default it is the test set of the
    model's run, or of the problem that the config names. `metrics` are computed beside the task's usual ones, and so
    is the score that the program `command` prints.

    A list of models is an ensemble, or with `compare`, a list of systems whose first is the baseline. `step="all"`
    scores every checkpoint. `hypotheses` is a file, a list of translations, a list of `Path`s to compare, or a dict of
    files or lists by the systems' names. `report` is an HTML file to write. With `robustness`, each model also
    translates the test set as people really write: in capitals, with typos, new names, emoji and so on.

    `config` is a config file, which may register problems, metrics and architectures, or its settings. `overrides` has
    config keys that override it. `on_scores` is called as each system is done, with its scores on every test set.
    Further keyword arguments, such as `glossary` or `dtype`, go to `Translator`.
    """
    inspect.signature(Translator).bind(model, **translator_options)  # A misspelt keyword must not go unnoticed.
    if bool(model) == (hypotheses is not None):
        raise UserError(
            f"Give either {argument('model')}, to translate the test set, or {argument('hypotheses')}, a file of "
            "translations."
        )
    layers = _user_layers(config, overrides or {}, metrics, command, columns, encoding)
    report_file = os.fspath(report) if report else ""
    if report_file and paths.plain_name(report_file).suffix not in (".html", ".htm"):
        raise UserError(f"{argument('report', report_file)} is a page. Give a name that ends in .html.")
    if compare and translator_options.get("weights"):
        raise UserError(
            f"{argument('weights')} is for an ensemble, and {argument('compare')} scores each model by itself. "
            "Give only one."
        )
    if not model and translator_options.get("glossary"):
        raise UserError(
            f"{argument('glossary')} steers a model's search, and {argument('hypotheses')} are translated already. "
            "Leave it out."
        )
    if robustness and not model:
        raise UserError(
            f"{argument('robustness')} rewrites the test set for a model to translate, and {argument('hypotheses')} "
            f"are translated already. Give {argument('model')}."
        )
    models = model_names(model) if model else []
    named_hypotheses = [] if model else _name_hypotheses(hypotheses)
    direction = Direction(source_lang or "", target_lang or "")

    with downloads.same_versions():
        stated_tests = corpus_names(test, "test")
        if test is not None and not stated_tests:
            raise UserError(f"{argument('test')} is empty. Give a corpus, or leave it out to take the run's own.")
        tests = hosts.from_primary(lambda: choose_tests(stated_tests, models, direction, layers))
        if report_file:
            inputs = [*tests, *(source for _, source in named_hypotheses if isinstance(source, str))]
            hosts.from_primary(lambda: refuse_overwriting(report_file, *inputs, models=models, name="report"))
        evaluation = _Evaluation(tests, direction, layers, needs_report=bool(report_file), robustness=robustness)
        if models:
            open_model = functools.partial(
                Translator, source_lang=source_lang, target_lang=target_lang, **translator_options
            )
            search = _Search(beam, length_penalty, batch_size, as_is, unknown, no_repeat_ngram, mbr)
            scored = evaluation.score_models(models, step, compare, open_model, search)
        else:
            scored = evaluation.score_hypotheses(named_hypotheses)
        systems = []
        for scores in scored:
            systems += scores
            if on_scores:
                on_scores(scores)

    comparisons = evaluation.compare(systems) if compare or report_file or len(named_hypotheses) > 1 else []
    if report_file:
        page = pages.render("comparison", title="Evaluation", tests=[section.page_section() for section in comparisons])
        hosts.from_primary(lambda: writing.write_packed(report_file, page))
        log.info("Wrote %s.", report_file)
    return EvaluationResult(systems, comparisons)


def _user_layers(
    config: PathLike | Mapping[str, Any] | None,
    overrides: Mapping[str, Any],
    metrics: Any,
    command: Any,
    columns: Any,
    encoding: Any,
) -> Layers:
    """Runs a config file, and returns what it and the arguments state of the keys that matter here."""
    if isinstance(config, str | os.PathLike):
        file = load_settings(os.fspath(config))
    else:
        file = settings_from_values(config or {})
    arguments = {"train.metrics": metrics, "data.columns": columns, "data.encoding": encoding or None}
    arguments["train.validation_command"] = command
    flags = {**validate_settings(overrides), **validate_settings(arguments)}
    if idle := flags.keys() - set(CONFIG_KEYS):
        raise UserError(f"{argument(f'config.{min(idle)}')} has no effect on this command. Leave it out.")
    return Layers(file=file_layer(file, CONFIG_KEYS), flags=flags)


def _name_hypotheses(hypotheses: Any) -> list[tuple[str, str | list[str]]]:
    """Returns the name of each system, with its file or its lines."""
    systems: list[tuple[str, Any]]
    if isinstance(hypotheses, Mapping):
        systems = [(str(name), source) for name, source in hypotheses.items()]
    elif isinstance(hypotheses, list | tuple) and all(isinstance(file, os.PathLike) for file in hypotheses):
        systems = [("", file) for file in hypotheses]
    else:
        systems = [("", hypotheses)]
    if not systems:
        raise UserError(f"{argument('hypotheses')} is empty. Give a file, or a translation for each line.")
    named: list[tuple[str, str | list[str]]] = []
    for name, source in systems:
        if isinstance(source, str | os.PathLike):
            file = url_secrets.redact(os.fspath(source))
            named.append((name or file, file))
        elif isinstance(source, Iterable) and all(map(is_text, lines := list(source))):
            named.append((name or "hypotheses", [line.rstrip("\r\n") for line in lines]))
        else:
            raise UserError(f"{argument('hypotheses')} has {source!r:.80}. Give a file, or a list of strings.")
    return named


@dataclasses.dataclass(frozen=True)
class _Search:
    """The user's choices for `Translator.options`."""

    beam: int | None
    length_penalty: float | None
    batch_size: int | None
    as_is: bool
    unknown: str | None
    no_repeat_ngram: int | None
    mbr: int | None


class _Evaluation:
    """Scores systems on the same test sets, each of which it reads only once if it can."""

    def __init__(
        self, tests: list[str], direction: Direction, layers: Layers, needs_report: bool, robustness: bool
    ) -> None:
        self._tests, self._direction, self._layers, self._needs_report = tests, direction, layers, needs_report
        self._measures_robustness = robustness
        self._stated, self._overridden = layers.partial(), PartialConfig(layers.flags)
        self._command = self._overridden.train.validation_command  # A config file's is for its own validation set.
        self._baselines: dict[str, Evaluator] = {}  # Each test set, as the first system read it.

    def score_hypotheses(self, systems: Sequence[tuple[str, str | list[str]]]) -> Iterator[list[SystemScores]]:
        test = self._tests[0]
        if len(self._tests) > 1:
            raise UserError(
                f"{argument('hypotheses')} is for one test set, and there are {len(self._tests)}. "
                f"Give one, as in {argument('test', test)}."
            )
        spec = CorpusSpec.parse(test)
        config = config_for_corpus(spec, self._layers)
        if not tasks.get(config.data.task).has_reference_outputs:
            raise UserError(
                f"A language model's perplexity needs the model itself. Give {argument('model')}, and not "
                f"{argument('hypotheses')}."
            )
        named, configured = Direction(*problems.languages_of(spec)), (config.data.source_lang, config.data.target_lang)
        direction = self._direction.with_defaults(named).with_defaults(Direction(*configured))
        data = dataclasses.replace(config.data, source_lang=direction.source_lang, target_lang=direction.target_lang)
        evaluator = Evaluator(self._resolve(test, ()), data, self._command)
        self._add_baseline(test, evaluator)
        metrics = self._output_metrics(config.train.metric_names)
        for name, source in systems:
            lines = list(wmt.lines(source, evaluator.options.encoding)) if isinstance(source, str) else source
            hypotheses = evaluator.align_hypotheses(name, lines)
            yield [_system_scores(name, test, evaluator, hypotheses, evaluator.scores(name, hypotheses, metrics))]

    def score_models(
        self, models: list[str], step: Any, compare: bool, open_model: Callable[..., Translator], search: _Search
    ) -> Iterator[list[SystemScores]]:
        """Yields the scores of the ensemble `models`, or with `compare` of each model, for each of its steps."""
        for members in [[model] for model in models] if compare else [models]:
            # A model with no data of its own, such as an export, reads a test set as the run that it is compared with.
            corpora = {test: self._resolve(test, [*members, *models]) for test in self._tests}
            steps = hosts.from_primary(Workdir(members[0]).steps) if step == "all" else [step]
            ensemble_name, evaluators, overlaps = "+".join(members), {}, {}
            for model_step in steps or [None]:
                systems = []
                for test, corpus in corpora.items():
                    named_languages = problems.languages_of(CorpusSpec.parse(corpus.name))
                    translator = open_model(members, step=model_step, fallback_languages=named_languages or ("", ""))
                    data, metrics = translator.config.data, self._metrics_of_model(translator.config)
                    if self._measures_robustness:
                        _check_is_translation(ensemble_name, translator.config)
                    if test not in evaluators:
                        evaluators[test] = self._read_for_model(test, corpus, translator, ensemble_name)
                        overlaps[test] = _training_overlap(evaluators[test], members)
                    name = f"{ensemble_name}@{translator.step}" if step == "all" else ensemble_name
                    hypotheses, scores = self._run_model(name, translator, evaluators[test], metrics, search)
                    system = dataclasses.replace(
                        _system_scores(name, test, evaluators[test], hypotheses, scores),
                        step=translator.step,
                        direction=f"{data.source_lang}-{data.target_lang}" if data.directions else "",
                        training_overlap=overlaps[test][0],
                        training_overlap_exact=overlaps[test][1],
                        settings=_settings_to_compare(members[0], translator.config) if compare else {},
                    )
                    if self._measures_robustness:
                        system = dataclasses.replace(
                            system, robustness=_robustness(translator, evaluators[test], search)
                        )
                    systems.append(system)
                yield systems

    def compare(self, systems: Sequence[SystemScores]) -> list[Comparison]:
        return [
            Comparison(evaluator, [system for system in systems if system.test == test])
            for test, evaluator in self._baselines.items()
        ]

    def _resolve(self, test: str, models: Sequence[str]) -> ResolvedCorpus:
        overrides = _stated_read_options(self._overridden, ("columns", "encoding", "fields"))
        defaults = _stated_read_options(self._stated, ("columns", "encoding"))  # A model stores neither.
        return run_corpora.resolve(test, models, self._direction, overrides, defaults)

    def _add_baseline(self, test: str, evaluator: Evaluator) -> None:
        if self._needs_report and not evaluator.task.is_scored_by_sacrebleu:
            raise UserError(f"{argument('report')} shows translations, and this is another task. Leave it out.")
        self._baselines[test] = evaluator

    def _read_for_model(self, test: str, corpus: ResolvedCorpus, translator: Translator, name: str) -> Evaluator:
        if baseline := self._baselines.get(test):
            evaluator = _read_like_baseline(corpus, translator.config.data, baseline, name)
        else:
            evaluator = Evaluator(corpus, translator.config.data, self._command)
            self._add_baseline(test, evaluator)
        if not evaluator.task.writes_free_text:
            evaluator.check_reference_labels(translator.tokenizer.tokenizer_spec().tokens)
        return evaluator

    def _metrics_of_model(self, config: Config) -> list[str]:
        """Returns the metrics that the model was trained with, and those that the user adds."""
        for key, value in (("data.task", config.data.task), ("data.tokenizer", config.data.tokenizer)):
            if self._overridden.stated(key, value) != value:
                raise UserError(f"The model has {key}={value}, and keeps it. Leave out {argument(f'config.{key}')}.")
        added = self._stated.train.metric_names if self._stated.stated("train.metrics") is not None else []
        if added:
            tasks.get(config.data.task).check_metrics(added)
        return [*config.train.metric_names, *added]

    def _output_metrics(self, names: Sequence[str]) -> list[str]:
        """Returns those of `names` that compare outputs with references. Only validation computes the others."""
        if self._overridden.stated("train.metrics") is not None:
            for name in self._overridden.train.metric_names:
                if name == COMMAND and not self._command:
                    raise UserError(f"The metric {COMMAND} runs a program. Give it as {argument('command')}.")
                if name != COMMAND and not _scores_outputs(name):
                    raise UserError(
                        f"`evaluate` scores outputs, and {name} is for validation. `score` gives probabilities."
                    )
        for name in names:
            if name not in METRICS:  # The model is whole without it.
                log.warning(
                    "The model's metric %s is left out. To compute it, give %s with the file that registers it.",
                    name,
                    argument("config", "FILE"),
                )
        return [name for name in names if name in METRICS and _scores_outputs(name)]

    def _run_model(
        self, name: str, translator: Translator, evaluator: Evaluator, metrics: Sequence[str], search: _Search
    ) -> tuple[list[str], Mapping[str, Value]]:
        """Returns the model's hypotheses for a test set, and their scores. A language model has only scores."""
        if not evaluator.task.has_reference_outputs:
            lines = [references[0] for references in evaluator.references]
            return [], translator.perplexities(lines, search.batch_size)
        metrics = self._output_metrics(metrics)
        # Where no text stages apply, `as_is` says that the test set has passed the word tokenizer already.
        search = dataclasses.replace(search, as_is=search.as_is or not evaluator.task.uses_text_stages)
        options = translator.options(**dataclasses.asdict(search), may_sample=False)
        results = translator.stream(requests_from(evaluator.sources), options)
        hypotheses = [translations[0].text for _, translations in results]
        return hypotheses, evaluator.scores(name, hypotheses, metrics)


def _check_is_translation(name: str, config: Config) -> None:
    """Refuses a model whose robustness cannot be measured."""
    if not tasks.get(config.data.task).uses_text_stages:
        raise UserError(
            f"{argument('robustness')} is for translation, and {name} is for {config.data.task}. Leave it out."
        )
    if streams := list(config.model.other_inputs):
        raise UserError(
            f"{argument('robustness')} rewrites the source, and {name} also reads {streams[0]}, which would no longer "
            "match it. Leave it out."
        )


def _robustness(translator: Translator, evaluator: Evaluator, search: _Search) -> list[RobustnessRow]:
    pairs = [
        Pair(example.source.strip(), references)
        for example in evaluator.examples
        if not example.drop_reason and (references := [text.strip() for text in example.references if text.strip()])
    ]
    data, options = translator.config.data, translator.options(**dataclasses.asdict(search), may_sample=False)
    test = RobustnessTest(pairs, data.source_lang, data.target_lang)

    def translate(lines: list[str]) -> list[str]:
        log.info("%s: translating %s rewritten lines, to measure robustness.", evaluator.name, f"{len(lines):,}")
        with notices.silenced():
            return [translations[0].text for _, translations in translator.stream(requests_from(lines), options)]

    return test.rows(test.outcomes(translate))


def _scores_outputs(metric: str) -> bool:
    return isinstance(METRICS[metric], Metric) and metric != COMMAND


def _stated_read_options(config: PartialConfig, fields: Sequence[str]) -> dict[str, Any]:
    return {field: getattr(config.data, field) for field in fields if config.stated(f"data.{field}") is not None}


def _system_scores(
    name: str, test: str, evaluator: Evaluator, hypotheses: list[str], values: Mapping[str, Value]
) -> SystemScores:
    return SystemScores(
        name=name,
        test=test,
        scores={metric: mean_score(value) for metric, value in values.items()},
        sentence_scores={metric: value for metric, value in values.items() if isinstance(value, list)},
        sentences=evaluator.sentences,
        signatures=evaluator.signatures(),
        hypotheses=hypotheses,
    )


def _read_like_baseline(corpus: ResolvedCorpus, data: DataConfig, baseline: Evaluator, model: str) -> Evaluator:
    """Returns a test set as `model` reads it, which must be comparable to the `baseline` of an earlier model."""
    options = corpus.options(data)
    if tasks.get(data.task) is not baseline.task:
        raise UserError(f"{model} is for {data.task}, and the first model for {baseline.task.name}. Give one task.")
    if corpus.spec(data).is_several_files:  # Languages choose no side here, and a pipe can be read only once.
        options = dataclasses.replace(
            options, source_lang=baseline.options.source_lang, target_lang=baseline.options.target_lang
        )
    if options == baseline.options:
        return baseline
    evaluator = Evaluator(corpus, data, baseline.command)
    if evaluator.task.reads_fields:  # Each model has its own tokenizer and fields.
        return evaluator
    if (evaluator.sources, evaluator.references) != (baseline.sources, baseline.references):
        raise UserError(
            f"{model} and the first model read {corpus.name} differently, so their scores cannot be compared. Say how "
            f"to read it, with {argument('columns')}, or with {argument('source_lang')} and {argument('target_lang')}."
        )
    return baseline


def _training_overlap(evaluator: Evaluator, models: Sequence[str]) -> tuple[float, float]:
    return hosts.from_primary(lambda: evaluator.training_overlap(runs_of(models)))


def _settings_to_compare(model: str, config: Config) -> Settings:
    """Returns all the settings of a run, and of any other model those that translating needs."""
    if run := Run.of(model):
        return run.recorded_settings
    return {key: value for key, value in config.settings().items() if key.startswith(("origin.", "model.", "decode."))}
