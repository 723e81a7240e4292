"""The `Task` interface. Its methods follow the data: config, examples, vocabulary, batches, search and metrics."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from nmt_jax import metrics, streams
from nmt_jax.config.keys import Settings
from nmt_jax.config.layers import PartialConfig
from nmt_jax.config.model import MODEL_CONFIGS
from nmt_jax.config.schema import KEYS, Config, DataConfig, VocabConfig
from nmt_jax.corpora import Corpus, CorpusSpec, Record, RecordLayout, read_records
from nmt_jax.data import synthetic
from nmt_jax.data.batches import Batches, BatchShape, batch_shape
from nmt_jax.data.mixture import CorpusShare
from nmt_jax.data.token_aligner import TokenAligner
from nmt_jax.data.tokens import Chained, Sequences, common_prefix_length
from nmt_jax.errors import NotRegistered, UserError, argument
from nmt_jax.metrics import EvalSet, Metric, MetricSet
from nmt_jax.metrics.command import command_metric
from nmt_jax.records import SIDES, SOURCE, TARGET, Example, SpecialIds, Stream
from nmt_jax.tasks import word_tokenizers
from nmt_jax.tasks.codecs import Codec
from nmt_jax.vocab.multilingual import DirectedVocabulary

if TYPE_CHECKING:
    from jax import Array

    from nmt_jax.data.dataset import Dataset
    from nmt_jax.data.packing import PlanCache
    from nmt_jax.data.store import PreparedData
    from nmt_jax.search.scorer import Scorer
    from nmt_jax.vocab import Vocabulary
    from nmt_jax.vocab.learning import TrainingText

Cell = str | list[str]  # A field of a record: a text, or a text that is split into words already.


def unset(*keys: str) -> dict[str, Any]:
    """Returns the default of each of `keys`, for a task that works with no other value."""
    return {name: KEYS[name].default for name in keys}


NO_TRANSLATION_OPTIONS = {"data.augment": False} | unset(
    *("data.directions", "model.prepend_input", "data.max_ratio", "decode.shortlist"),
    *("data.synthetic", "train.guided_attention"),
)
NO_TARGET_VOCABULARY = unset("vocab.target_size", "vocab.target_file", "init.target_vectors")
SHARED_VOCABULARY = unset("vocab.shared") | NO_TARGET_VOCABULARY


class Task(abc.ABC):
    """All that differs between the things that a model can learn. Every task has the same trainer and search.

    A task has no state. The defaults here suit one that reads declared fields and writes free text.
    """

    name: ClassVar[str]

    # The config layer.

    default_settings: ClassVar[Settings] = {}  # The user may override these.
    required_settings: ClassVar[Settings] = {}  # No other value works.
    default_epochs: ClassVar[int]  # The recipe's length of a run that has no limit.
    has_language_pair: ClassVar[bool] = False  # Whether to look for languages in the corpora's names and content.
    fits_length_ratio: ClassVar[bool] = False  # Whether the corpus's lengths decide `decode.length_ratio`.

    @property
    def defaults(self) -> dict[str, Any]:
        """The task's layer of a config."""
        required = {name: value for name, value in self.required_settings.items() if value != KEYS[name].default}
        return {**self.default_settings, **required}

    def check(self, config: PartialConfig) -> None:
        """Raises UserError if `config` states a value that cannot work with this task.

        `config` may hold the task's own layer, but not the recipe's.
        """
        for name, required in self.required_settings.items():
            if (stated := config.stated(name, required)) != required:
                raise UserError(f"{name}={_as_typed(stated)} does not work with data.task={self.name}. Leave it out.")
        if config.stated("train.metrics") is not None:
            self.check_metrics(config.train.metric_names)
        field_counts = self.record_layout.field_counts if self.reads_fields else ()
        if (fields := config.stated("data.fields")) and len(fields) not in field_counts:
            counts = " or ".join(map(str, field_counts)) or "none"
            raise UserError(f"data.fields names {len(fields)} field(s), but data.task={self.name} takes {counts}.")
        self._check_model(config)

    def _check_model(self, config: PartialConfig) -> None:
        if config.stated("model.encoder_layers") == 0 and not config.reads_prompt:
            raise UserError(
                f"With model.encoder_layers=0, nothing reads the source. data.task={self.name} needs an encoder."
            )

    def _require_of_architecture(self, config: PartialConfig, capability: str) -> None:
        name = config.stated("model.name", KEYS["model.name"].default)
        if not getattr(MODEL_CONFIGS[name], capability):
            raise UserError(f"model.name={name} does not work with data.task={self.name}. Leave it out.")

    def has_source_table(self, config: Config | PartialConfig) -> bool:
        """Returns whether the source has a vocabulary and embeddings of its own."""
        return not config.vocab.is_shared or bool(config.init.target_vectors)

    def is_symbolic(self, sources: Sequence[str]) -> bool:
        """Returns whether a model of such sources must get its lines as they are, which `decode.as_is` records."""
        return False

    def check_sizable_without_data(self) -> None:  # noqa: B027
        """Raises UserError if the config alone does not give the shapes of the model."""

    # Examples.

    sides: ClassVar[tuple[str, ...]] = SIDES
    reads_fields: ClassVar[bool] = True  # Whether `data.fields` picks the columns of a table.
    record_layout: ClassVar[RecordLayout]

    def read_examples(self, spec: CorpusSpec) -> Corpus:
        """Opens a CORPUS of files."""
        if spec.stream_files:
            raise UserError(f"{spec}: {min(spec.stream_files)} is for translation, and not for data.task={self.name}.")
        records = self._check_records(read_records(spec, self.record_layout))
        return self.examples_from_records(records, spec.options.tokenizer)

    def _check_records(self, records: Iterable[Record]) -> Iterable[Record]:
        """Passes on the records of a file, and reports those that seem to have been misread."""
        return records

    def examples_from_records(self, records: Iterable[Record], tokenizer: str) -> Iterator[Example]:
        """Yields the example of each record. `tokenizer` is a value of `data.tokenizer`."""
        cell_tokenizer = CellTokenizer(tokenizer)
        return (self._example(record, cell_tokenizer) for record in records)

    @abc.abstractmethod
    def _example(self, record: Record, tokenizer: CellTokenizer) -> Example: ...

    def training_example(self, example: Example, config: DataConfig) -> Example:
        """Returns `example` as a model with that config is trained on it."""
        return example

    # Vocabulary and prepared data.

    @abc.abstractmethod
    def learn_vocabulary(self, config: VocabConfig, text: TrainingText, data: DataConfig) -> Vocabulary:
        """Returns a new vocabulary for the training text."""

    sizing_side: ClassVar[str] = TARGET  # The side whose bytes tell the recipe how much there is to learn from.
    splits_long_text: ClassVar[bool] = False  # If so, no example is too long: `model_streams` splits it.

    def check_targets(self, prepared: PreparedData, dev_targets: Sequences, dev: Sequence[Example]) -> None:  # noqa: B027
        """Reports the encoded training and validation targets that the model cannot learn or write."""

    def cut_inputs(self, encoded: Mapping[str, Sequences], max_length: int, eos: int) -> dict[str, Sequences]:
        """Returns encoded validation examples, cut as the model's inputs are when it is in use."""
        return dict(encoded)

    # Batches.

    batch_side: ClassVar[str] = TARGET  # The side whose tokens `data.batch_tokens` counts.

    def model_streams(self, encoded: Mapping[str, Sequences], config: Config) -> dict[str, Sequences]:
        """Returns the sequences that the model reads of encoded examples."""
        is_guided = bool(config.model.alignment_weight)
        return {name: sequences for name, sequences in encoded.items() if is_guided or name != streams.ALIGNMENT}

    def longest_lengths(self, config: Config) -> tuple[int, int]:
        """Returns the most source and target tokens that `model_streams` can give for one example."""
        return config.data.max_length, config.data.max_length

    def batch_shape(self, lengths: np.ndarray, batch_tokens: int) -> BatchShape:
        """Returns the shape of a packed batch, given the [source, target] lengths of all examples."""
        return batch_shape(lengths, batch_tokens)

    def loss_mask(self, target: Stream, config: Config, eos: int, *, validation: bool) -> np.ndarray:
        """Returns which tokens of a batch's packed targets count in the loss."""
        return np.asarray(target.segments) > 0

    def training_batches(
        self, dataset: Dataset, config: Config, shards: int = 1, plan_cache: PlanCache | None = None
    ) -> Batches:
        """Returns a run's batches, whose rows `shards` devices share. `plan_cache` keeps the plans of packing."""
        pairs, originals = dataset.train, len(dataset.train[TARGET])
        shares = real_shares = dataset.shares or [CorpusShare(originals, 1)]
        if dataset.text and (variants := dataset.variants):
            joined = {side: dataset.text.pairs[side].followed_by(variants.pairs[side]) for side in SIDES}
            pairs, shares = self.model_streams(joined, config), variants.shares_after(shares)
        shared_prefix = _shared_prefix(dataset.vocab, config)
        pairs = _without_shared_prefix(pairs, shared_prefix)
        sets_shape, first_shares, synthetic_pairs = np.arange(len(pairs[TARGET])) < originals, [], 0
        if dataset.synthetic:
            added, synthetic_pairs = self.model_streams(dataset.synthetic, config), len(dataset.synthetic[TARGET])
            added = _without_shared_prefix(added, shared_prefix)
            real, augmented = shares[: len(real_shares)], shares[len(real_shares) :]
            first_shares = synthetic.shares_of_first_phase(real, augmented, synthetic_pairs, config.data.real_share)
            pairs = {name: Chained.from_parts([pairs[name], added[name]]) for name in pairs}
            sets_shape = np.append(sets_shape, np.ones(synthetic_pairs, bool))
        aligner, vocab = None, dataset.vocab
        if config.train.guided_attention and config.model.alignment_weight and streams.ALIGNMENT not in pairs:
            size = max(vocab.size, vocab.source_size)
            aligner = TokenAligner(pairs[SOURCE], pairs[TARGET], size, shares_ids=not vocab.source_size)
        batches = Batches(
            pairs,
            config.data.batch_tokens,
            config.seed if config.data.shuffle else None,
            shards,
            shares,
            plan_cache,
            sentences=config.data.batch_sentences,
            first_phase=first_shares,
            aligner=aligner,
            shared_prefix=shared_prefix,
            choose_shape=lambda lengths, tokens: self.batch_shape(lengths[sets_shape], tokens),
            loss_mask=lambda target: self.loss_mask(target, config, vocab.special.eos, validation=False),
        )
        batches.steps_per_epoch *= 1 + synthetic_pairs / originals
        return batches

    def validation_batches(self, dataset: Dataset, config: Config, shards: int = 1) -> Batches:
        """Returns the batches of the validation set, each as large as one micro-batch of training."""
        shared_prefix = _shared_prefix(dataset.vocab, config)
        return Batches(
            _without_shared_prefix(dataset.dev, shared_prefix),
            max(1, config.data.batch_tokens // config.train.accumulate),
            0,
            shards,
            shared_prefix=shared_prefix,
            choose_shape=self.batch_shape,
            loss_mask=lambda target: self.loss_mask(target, config, dataset.vocab.special.eos, validation=True),
        )

    # The model and its search.

    codec_class: ClassVar[type[Codec]] = Codec
    min_output_tokens: ClassVar[int] = 1  # Before EOS.
    writes_free_text: ClassVar[bool] = True  # If not, the input fixes the output's length, and tokens are labels.
    # Whether sentence splitting, placeholders, glossaries, target prefixes and the checks of a translation apply.
    uses_text_stages: ClassVar[bool] = False

    def codec(self, config: Config, vocab: Vocabulary) -> Codec:
        """Returns what turns a trained model's input into ids, and its output into text."""
        return self.codec_class(config, vocab)

    @property
    def decoder_input(self) -> Callable[[Array, Stream, Stream], Array] | None:
        """A function of (encoder output, source, target), whose result is added to the decoder's input."""
        return None

    def prompt_lengths(self, config: Config, source_lengths: Array) -> Array | None:
        """Returns how many tokens of each source the decoder reads before it writes, or None if it reads none."""
        return None

    def wrap_scorer(self, scorer: Scorer, special: SpecialIds, source: Stream) -> Scorer:
        """Returns `scorer` with the constraints that every output of this task obeys."""
        return scorer

    def can_align(self, config: Config) -> bool:
        """Returns whether the model's attention aligns its output with its source."""
        return False

    def check_glossary(self) -> None:
        """Raises UserError if the task takes no glossary."""
        raise UserError(f"A glossary is for translation, and this model has data.task={self.name}. Leave it out.")

    def check_shortlist(self, config: Config) -> None:
        """Raises UserError if the model cannot search within a lexical shortlist."""
        raise UserError(f"A shortlist does not work with data.task={self.name}, which this model has.")

    def check_export(self, export_format: str) -> None:
        """Raises UserError if the task cannot run from an export, which has its own search and no `Task`."""
        raise UserError(
            f"{argument('format', export_format)} is for translation, and this model has data.task={self.name}. "
            f"Give {argument('format', 'model')}."
        )

    # Metrics.

    metric_names: ClassVar[tuple[str, ...]]  # The built-in metrics that suit the task.
    test_metrics: ClassVar[tuple[str, ...]]  # Those that `evaluate` always gives.
    metric_overrides: ClassVar[tuple[Metric, ...]] = ()  # Metrics whose names mean something else for this task.
    has_reference_outputs: ClassVar[bool] = True  # If not, the only scores are of likelihood.
    # Whether a test counts every line as sacreBLEU does, and has signatures, significance tests and a report.
    is_scored_by_sacrebleu: ClassVar[bool] = False

    def labels_of(self, output: str) -> list[str]:
        """Returns the labels in a target or a hypothesis. Free text has none."""
        return []

    def check_metrics(self, names: Sequence[str]) -> None:
        """Raises UserError unless `names` are registered metrics that suit the task."""
        offered = list(self.metric_names)
        if self.has_reference_outputs:
            offered += [name for name in metrics.METRICS if not metrics.METRICS.is_built_in(name)]
        for name in names or [""]:
            if name in offered:
                continue
            message = f"train.metrics has {name!r}, but data.task={self.name} takes some of {', '.join(offered)}."
            if name and name not in metrics.METRICS:
                raise NotRegistered(
                    f"{message} If it is your own, give {argument('config', 'FILE')} with the file that registers it."
                )
            raise UserError(message)

    def metric_set(self, examples: Sequence[Example], language: str = "", command: str = "") -> MetricSet:
        """Returns the scorer of outputs for `examples`. `command` is the program of the metric `command`."""
        references, sources = [example.references for example in examples], [example.source for example in examples]
        eval_set = EvalSet(references, language, sources)
        return MetricSet(eval_set, [*self.metric_overrides, command_metric(command)])


class CellTokenizer:
    """Applies the word tokenizer of that name to the fields of records."""

    def __init__(self, name: str) -> None:
        self._name, self._tokenize = name, word_tokenizers.find(name)

    def words(self, cell: Cell) -> list[str]:
        if isinstance(cell, str):
            return self._tokenize(cell)
        words = word_tokenizers.whole_words(cell)
        if not self._name:
            return words
        # The tokenizer may still respell each word, as it will when the model is in use.
        return ["".join(self._tokenize(word)) or word for word in words]

    def text(self, cell: Cell) -> str:
        if isinstance(cell, str) and not self._name:
            return cell.replace("\n", " ")
        return " ".join(self.words(cell))


def _shared_prefix(vocab: Vocabulary, config: Config) -> tuple[int, ...]:
    """Returns the ids with which the sources of all directions of a run begin, if they are prompts."""
    if not config.model.reads_prompt:
        return ()
    vocabs = DirectedVocabulary(vocab)
    prefixes = [vocabs[direction].special.shared_prefix for direction in config.data.directions or [""]]
    return prefixes[0][: common_prefix_length(*prefixes)]


def _without_shared_prefix(pairs: dict[str, Sequences], shared_prefix: Sequence[int]) -> dict[str, Sequences]:
    return pairs | {SOURCE: pairs[SOURCE].without_first(len(shared_prefix))} if shared_prefix else pairs


def _as_typed(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
