"""Opens any CORPUS as a task's examples, whether it is files, a problem's split or a prepared folder."""

from collections.abc import Iterable

from nmt_jax import problems, tasks
from nmt_jax.config.layers import Layers, resolve
from nmt_jax.config.schema import Config, DataConfig
from nmt_jax.corpora import Corpus, CorpusSpec, ReadOptions
from nmt_jax.data.store import PreparedData, is_prepared_data
from nmt_jax.errors import UserError
from nmt_jax.io import paths

# The config keys that say how to read a corpus.
READING_KEYS = ("problem.name", "data.task", "data.fields", "data.tokenizer", "data.columns", "data.encoding")


def config_for_corpus(spec: CorpusSpec, layers: Layers) -> Config:
    """Returns the config by which to read and score a corpus where there is no model.

    It has the user's `layers`, over those of the problem that the corpus or the user names, and of its task.
    """
    if name := spec.dataset if spec.is_problem else layers.partial().problem.name:
        stated = problems.require(name).problem.stated_settings()
        layers = layers.replace(problem={key: stated[key] for key in (*READING_KEYS, "train.metrics") if key in stated})
    task = tasks.get(layers.partial().data.task)
    layers = layers.replace(task=task.defaults)
    task.check(layers.partial())
    return resolve(layers)


def parse_corpora(names: Iterable[str], config: DataConfig) -> list[CorpusSpec]:
    """Parses some of the corpora of `config`, to be read as it says."""
    options = ReadOptions.of(config)
    return [CorpusSpec.parse(name, options) for name in names]


def open_corpus(spec: CorpusSpec) -> Corpus:
    """Returns the examples of a CORPUS.

    If its options state no task, a problem or a prepared folder is read for its own, and files for the default task.
    """
    options = spec.options
    corpus: Corpus
    if spec.is_problem:
        corpus = problems.Split.from_spec(spec)
    elif is_prepared_data(spec):
        corpus = prepared = PreparedData.open(paths.path(spec.location))
        prepared_for = prepared.manifest.task
        if options.task and options.task != prepared_for:
            raise UserError(f"{spec.location} was prepared for {prepared_for}, and not {options.task}. Give another.")
    else:
        task = tasks.get(options.task) if options.task else tasks.DEFAULT
        corpus = task.read_examples(spec)
    if options.multilingual:
        return problems.with_direction(corpus, spec.location, (options.source_lang, options.target_lang))
    return corpus
