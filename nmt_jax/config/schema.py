"""The sections of a config, and the table of all keys. Those of the model are in `model.py`."""

import collections
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

from nmt_jax.config.keys import Key, KeyOptions, Section, Settings, flatten, key, keys_of, nest
from nmt_jax.config.model import MODEL_CONFIGS, MODEL_KEYS, ModelConfig, TransformerConfig, make_model_config
from nmt_jax.errors import NotRegistered, UserError, argument, suggest

MAX_SOURCE_TOKENS = 1024  # The most tokens that go to a model in one piece.
AUTOMATIC = "auto"
LANGUAGE_KEYS = ("data.source_lang", "data.target_lang")
TaskName = Literal["translation", "language_model", "classification", "tagging"]


def _corpus_key(default: Any, doc: str, comma_separated: bool = False) -> Any:
    """Declares a key that says where text is, or how to read it. A run compares the text itself, so it may change."""
    return key(default, doc, comma_separated=comma_separated, on_resume="free", from_prepared="no")


@dataclasses.dataclass(frozen=True)
class ProblemConfig(Section):
    """The named data set to train on."""

    name: str = key("", "A task of `nmt-jax problems`. Add `_rev` to swap its sides, or `_copy` to copy its source.")
    path: str = key("", "A folder that holds the problem's files, in place of its own address.", on_resume="free")


@dataclasses.dataclass(frozen=True)
class DataConfig(Section):
    """The corpora, and how they are read, filtered, mixed and batched."""

    LIFE_CYCLE: ClassVar[KeyOptions] = {"from_prepared": "default"}

    train: tuple[str, ...] = _corpus_key((), "The training corpora. `--train` sets it.")
    dev: tuple[str, ...] = _corpus_key(
        (), "The validation corpora. `--dev` sets it. If empty, training pairs are held out."
    )
    synthetic: tuple[str, ...] = _corpus_key(
        (),
        "Training corpora whose sources are machine translations. They are tagged, and used only in the "
        "[first phase](training.md#a-first-phase). `--mono` makes one.",
    )
    task: TaskName = key(
        "translation",
        "What the model learns. It sets how corpora are read, and other keys' defaults.",
        stored=True,
        from_parent="fixed",
        from_prepared="fixed",
    )
    fields: tuple[str, ...] = key(
        (),
        "A table's text columns, then its label or tags, by name or number: `premise,hypothesis,label` or `1,-1`.",
        comma_separated=True,
        stored=True,
        from_parent="default",
    )
    columns: tuple[str, ...] = _corpus_key(
        (),
        "The source's and the target's column, by title or number: `English,German` or `2,1`. `--columns` sets it.",
        comma_separated=True,
    )
    tokenizer: str = key(
        "",
        "Splits text into words, in a task other than translation: `words`, `lower_words` or a problem's name.",
        stored=True,
        from_parent="fixed",
        from_prepared="fixed",
    )
    source_lang: str = key(
        "",
        "The source language, as a tag such as `en`. It picks columns that are named by language.",
        stored=True,
        from_parent="default",
        from_prepared="fixed",
    )
    target_lang: str = key(
        "",
        "The target language. It also picks BLEU's tokeniser.",
        stored=True,
        from_parent="default",
        from_prepared="fixed",
    )
    directions: tuple[str, ...] = key(
        (),
        "The pairs of a multilingual model, such as `en:de`. The corpora set it.",
        comma_separated=True,
        stored=True,
        from_prepared="fixed",
    )
    prefix: str = key(
        AUTOMATIC,
        "What an imported model reads before each source, or a language model's [prompt](llms.md#prompts). `auto` is "
        "the parent's, or follows the languages.",
        needs_parent=True,
    )
    encoding: str = _corpus_key("utf-8", "The encoding of files that have no byte-order mark.")
    held_out: int = key(1000, "The most pairs to hold out when there is no `data.dev`; at most 5% are.", least=1)
    memory: bool = key(
        False,
        "Hold out sources together if they differ only in numbers, tags and case, and keep half of the held-out pairs "
        "as a test set. It is on for TMX, XLIFF and PO.",
    )
    placeholders: bool = key(
        False,
        "Train on `{0}`, `{1}` and so on in place of placeholders and tags. It is on for TMX, XLIFF and PO.",
        stored=True,
    )
    batch_tokens: int = key(
        4096,
        "Target tokens in a step, over all devices. A classifier counts the source's.",
        recipe=True,
        least=1,
        below=2**24,
        from_prepared="no",
    )
    batch_sentences: int = key(
        0, "Above 0, a step has this many pairs, unpacked, in place of `data.batch_tokens`.", below=2**20
    )
    fit_memory: float = key(
        0.0,
        "Above 0, `data.batch_tokens` becomes the largest whose step fits in this share of a device's memory.",
        below=1.0001,
    )
    max_length: int = key(
        256,
        "Training pairs with more tokens on a side are dropped and counted. A language model's text is split.",
        recipe=True,
        least=2,
        below=MAX_SOURCE_TOKENS + 1,
        stored=True,
    )
    cut_long: bool = key(False, "Cut the training pairs that pass `data.max_length`, instead of dropping them.")
    join_lines: bool = key(
        False,
        "A language model reads its lines as one running text, and not each by itself.",
        stored=True,
        from_parent="default",
    )
    max_ratio: float = key(
        0.0, "Drop training pairs whose longer side has more than this many times the other's tokens. 0 keeps them."
    )
    drop_duplicates: bool = key(False, "Drop each training pair that repeats an earlier one.")
    drop_dev_overlap: bool = key(True, "Drop training pairs whose source is a source of `data.dev`.")
    exclude: tuple[str, ...] = _corpus_key(
        (), "Test corpora. Training pairs whose source is one of theirs are dropped."
    )
    shuffle: bool = key(True, "Shuffle all pairs anew for each epoch. If false, they come in the order of the files.")
    augment: bool = key(
        True,
        "Also train on [edited copies](training.md#augmentation) of the pairs. It is off for other tasks than "
        "translation, for symbols and for further streams, and by default for a decoder-only parent or without "
        "`data.shuffle`.",
        if_absent=False,
    )
    augment_rate: float = key(0.1, "How many such copies an epoch has for each pair.", least=0.001, below=1.0001)
    guide_rate: float = key(
        0.0,
        "With `data.augment`, how many copies an epoch has for each pair whose source is followed by the target of a "
        "[close match](memory.md#close-matches), as far as there are such.",
        below=1.0001,
        if_absent=0.0,
    )
    first_phase: float = key(
        0.8,
        "With `data.synthetic`, the share of the steps in the [first phase](training.md#a-first-phase). The recipe "
        "leaves about one epoch of real pairs.",
        least=0.1,
        below=1.0001,
    )
    real_share: float = key(
        0.25, "Beside `data.synthetic`, real pairs are repeated until they are this share of the first phase.", below=1
    )
    weights: tuple[float, ...] = key((), "Each training corpus's share of the pairs in an epoch, as in `3,1`.")
    temperature: float = key(
        1.0, "With no `data.weights`, a corpus's share follows its size to the power of 1 over this.", least=0.1
    )

    def __post_init__(self) -> None:
        if self.columns and (len(self.columns) != 2 or len(set(self.columns)) != 2):
            example = argument("columns", "English,German")
            raise UserError(f"{argument('columns')} is {','.join(self.columns)}, but it takes two, as in {example}.")
        for pair in self.directions:
            if pair.count(":") != 1:
                raise UserError(f"data.directions has {pair!r}. Write each as SOURCE:TARGET, as in en:de,en:fr.")
        if self.batch_sentences and self.fit_memory:
            raise UserError("data.batch_sentences and data.fit_memory both size the batch. Set only one.")


@dataclasses.dataclass(frozen=True)
class VocabConfig(Section):
    """How the vocabulary is learnt, or the file that holds it."""

    LIFE_CYCLE: ClassVar[KeyOptions] = {"from_parent": "fixed"}

    kind: Literal["bpe", "unigram", "word", "character", "byte"] = key(
        "bpe", "What a token is. The first two are SentencePiece's subwords. Only `word` loses text.", stored=True
    )
    size: int = key(
        16000,
        "The most tokens in a vocabulary. A size that does not fit the corpus is corrected.",
        recipe=True,
        least=1,
        below=10**6,
    )
    min_count: int = key(1, "How often a `word` or a `character` must occur to get a token.", least=1)
    shared: bool = key(
        True, "One vocabulary and one embedding table for both sides, unless the target's is described.", stored=True
    )
    target_size: int = key(0, "Gives the target its own vocabulary, of at most this size. 0 is unset.", below=10**6)
    file: str = key("", "An existing vocabulary: a SentencePiece `.model`, a Sockeye `.json` or a Marian `.yml`.")
    target_file: str = key("", "Gives the target its own vocabulary, from such a file.")
    shared_factors: str = key(
        "",
        "The factors that take the words' tokens and embeddings, such as `source_factor1,target_factor2`.",
        stored=True,
    )

    @property
    def is_shared(self) -> bool:
        """Whether one vocabulary serves both sides."""
        return self.shared and not (self.target_size or self.target_file)

    @property
    def is_learnt(self) -> bool:
        """Whether every side's vocabulary is learnt from the corpus, and none is read from a file."""
        return not (self.file or self.target_file)

    def __post_init__(self) -> None:
        if self.min_count > 1 and self.kind not in ("word", "character"):
            raise UserError(f"vocab.min_count does not apply to vocab.kind={self.kind}. Use word or character.")


@dataclasses.dataclass(frozen=True)
class InitConfig(Section):
    """Where the initial weights come from, and which of them are trained."""

    model: str = key(
        "",
        "The parent: a MODEL to fine-tune. `--init` sets it. If empty, training starts from nothing.",
        from_prepared="default",
    )
    freeze: tuple[str, ...] = key(
        (), "Weights that stay as they are, by patterns such as `encoder,*.cross_attention`.", needs_parent=True
    )
    lora_rank: int = key(
        0,
        "Train only adapters of this rank, on each matrix that is not frozen. 0 trains the weights.",
        recipe=True,
        below=1025,
        needs_parent=True,
    )
    distill: float = key(
        0.0,
        "The weight of [distillation from the parent](pretrained.md#keeping-what-the-parent-knew), which guards "
        "against forgetting. 0 turns it off.",
        recipe=True,
        needs_parent=True,
        if_absent=0.0,
    )
    related_lang: str = key(
        "",
        "A language of the parent, from which the token of a new language starts.",
        needs_parent=True,
        from_prepared="default",
    )
    vectors: str = key("", "GloVe or fastText text vectors, from which the source's or the shared embeddings start.")
    target_vectors: str = key("", "The same for the target, which then has its own vocabulary.")
    fixed_vectors: bool = key(False, "Do not train the embedding tables that start from vectors.")

    def __post_init__(self) -> None:
        if self.model and (self.vectors or self.target_vectors):
            raise UserError("A parent model brings its own embeddings. Give either --init or word vectors.")
        if self.fixed_vectors and not (self.vectors or self.target_vectors):
            raise UserError("init.fixed_vectors has no vectors to fix. Set init.vectors or init.target_vectors.")


@dataclasses.dataclass(frozen=True)
class OriginConfig(Section):
    """The provenance of an imported model."""

    LIFE_CYCLE: ClassVar[KeyOptions] = {"stored": True, "from_parent": "fixed"}

    model: str = key("", "The imported model from which this one descends. An import fills in these three keys.")
    revision: str = key("", "Its commit on the hub.")
    licence: str = key("", "The licence that its model card states.")


@dataclasses.dataclass(frozen=True)
class OptimizerConfig(Section):
    """The optimizer, the learning rate schedule, and the EMA of the weights."""

    name: Literal["muon", "adamw", "adam", "adafactor", "adagrad", "sgd"] = key(
        "muon", "`muon` trains the layers' matrices by Muon, and the rest by AdamW at three times the rate."
    )
    learning_rate: float = key(
        0.003, "The peak rate. Muon's updates are scaled to AdamW's size, so it serves both.", recipe=True
    )
    relative: bool = key(
        False, "Multiply each weight's rate by its size in the parent, so that one rate suits any `init.model`."
    )
    momentum: float = key(0.9, "The decay of the mean gradient in SGD, Adam and Muon.", below=1)
    variance_decay: float = key(0.98, "The decay of the mean squared gradient in Adam.", below=1)
    schedule: Literal["linear", "cosine", "inverse_sqrt", "plateau"] = key(
        "linear", "How the rate [falls](training.md#schedules) after the warm-up."
    )
    plateau_patience: int = key(3, "A `plateau` rate falls after this many validations with no better model.", least=1)
    plateau_factor: float = key(0.5, "What it is then multiplied by.", below=1)
    warmup: float = key(0.05, "The share of the steps in which the rate rises from zero.", below=1)
    warmup_steps: int = key(
        0, "Replaces `optimizer.warmup`, unless it is 0. A timed run records its own here.", planned=True
    )
    decay: float = key(0.7, "The share of the steps, at the end, in which a `linear` rate falls to zero.", below=1.0001)
    weight_decay: float = key(0.1, "Decoupled weight decay on matrices. `adam` has none.", recipe=True)
    clip_norm: float = key(1.0, "The largest global norm of a gradient. 0 is no clipping.")
    average: float = key(
        0.05, "The span of the weights' exponential moving average (EMA), as a share of the steps. 0 is none.", below=1
    )
    sync_every: int = key(
        1, "For [slow links](scaling.md#slow-links): the steps that each device takes between exchanges.", least=1
    )
    drop_rate: float = key(0.0, "For slow links: the share of its changes that a device keeps back in each.", below=1)

    @property
    def takes_local_steps(self) -> bool:
        """Whether the devices' weights may differ from one another."""
        return self.sync_every > 1 or self.drop_rate > 0


@dataclasses.dataclass(frozen=True)
class TrainConfig(Section):
    """The length of a run, its loss, and when it validates and saves."""

    steps: int = key(
        0,
        "Stop after this many steps. 0 is no limit. With no limit at all, the recipe sets one.",
        below=2**31,
        on_resume="limit",
    )
    epochs: float = key(0.0, "Stop after this many passes over the data. 0 is no limit.", on_resume="limit")
    minutes: float = key(0.0, "Wall time for the whole command. 0 is no limit.", on_resume="limit")
    metrics: tuple[str, ...] = key(
        ("bleu",),
        "The [validation scores](training.md#validation). Early stopping and `model/` follow the first.",
        stored=True,
    )
    validation_command: str = key(
        "",
        "A program that scores a file of translations, for the metric `command`. `evaluate --command` sets it.",
        on_resume="free",
    )
    validation_beam: int = key(1, "The beam in validation.", least=1, below=257)
    validation_length_penalty: float = key(
        -1.0, "The length penalty in validation. Below 0, it is `decode.length_penalty`.", least=-1, below=10
    )
    patience: int = key(
        10, "Stop after this many validations with no better model. 0 is no early stopping.", on_resume="free"
    )
    loss: str = key(
        "cross_entropy", "What training minimises: the built-in loss, or [one of your own](extending.md#a-loss)."
    )
    callbacks: tuple[str, ...] = key(
        (),
        "[Registered callbacks](extending.md#a-callback) to run beside logging, validation and checkpoints.",
        comma_separated=True,
        on_resume="free",
    )
    label_smoothing: float = key(0.1, "The share of each label that is spread over the vocabulary.", below=1)
    r_drop: float = key(0.0, "R-Drop's alpha: the weight of the divergence between two passes with different dropout.")
    guided_attention: bool = key(
        False,
        "[Guide several heads](training.md#guided-attention) by the data's alignment, or else by one that is learnt.",
        recipe=True,
        if_absent=False,
    )
    factor_weight: float = key(1.0, "The weight of each target factor's loss.")
    accumulate: int = key(
        1,
        "Take each batch in this many parts, to save memory. The batch and the update stay the same.",
        least=1,
        below=4097,
        on_resume="free",
    )
    deterministic: bool = key(
        False,
        "On a GPU, use only kernels that [repeat their results](scaling.md#repeatable-runs) exactly. It is slower.",
        on_resume="free",
    )
    log_every: int = key(50, "Steps between records in `metrics.jsonl`.", least=1, on_resume="free")
    eval_every: int = key(
        0,
        "Steps between validations. 0 fits them to the run's length. The last step is validated.",
        planned=True,
        on_resume="free",
    )
    checkpoint_every: int = key(
        0,
        "Steps between checkpoints. 0 saves one at each validation, and by the clock: "
        "every 30 seconds at first, and every 10 minutes in a long run.",
        on_resume="free",
    )
    checkpoint_minutes: float = key(
        0.0, "Also save at the first logged step after this many minutes. 0 is unset.", on_resume="free"
    )
    keep_checkpoints: int = key(
        3, "How many of the newest checkpoints to keep, besides the best.", least=1, on_resume="free"
    )

    @property
    def metric_names(self) -> list[str]:
        """The names in `metrics`, each once and in lower case. The task checks that they are registered."""
        return list(dict.fromkeys(",".join(self.metrics).lower().replace(",", " ").split()))


@dataclasses.dataclass(frozen=True)
class DecodeConfig(Section):
    """A model's default settings for search."""

    LIFE_CYCLE: ClassVar[KeyOptions] = {"stored": True, "from_parent": "default", "on_resume": "free"}

    beam: int = key(4, "The model's default beam size. 1 is greedy search.", least=1, below=257)
    length_penalty: float = key(
        1.0, "A translation's log-probability is divided by its length to this power.", below=10
    )
    length_offset: float = key(0.0, "That length is (offset + tokens) / (offset + 1). Wu and others (2016) use 5.")
    length_ratio: float = key(
        2.0, "A translation ends after this many tokens for each source token, plus the margin.", recipe=True, below=100
    )
    length_margin: int = key(
        10, "That margin. It is the most that a language model adds to a prompt.", least=2, below=4097
    )
    temperature: float = key(
        0.0, "Above 0, the model samples at this temperature, unless a beam is asked for.", below=100
    )
    shortlist: bool = key(
        False,
        "Learn a [shortlist](decoding.md#shortlists) from the training pairs, and keep it in the model's folder.",
        stored=False,
        from_parent="no",
        on_resume="fixed",
    )
    as_is: bool = key(False, "Always translate as with `--as_is`. It is on if most validation sources have no letter.")


@dataclasses.dataclass(frozen=True)
class MeshConfig(Section):
    """The devices, and their division among data, FSDP and tensor parallelism."""

    LIFE_CYCLE: ClassVar[KeyOptions] = {"on_resume": "free"}

    data: int = key(0, "Devices that share each batch. 0 is all that are left.")
    fsdp: int = key(0, "Devices that share each batch and each weight. 0 is as few as let the weights fit.")
    tensor: int = key(1, "Devices that share each layer's heads and feed-forward units.", least=1)
    devices: tuple[str, ...] = key(
        (), "The devices to use, by number as in `0,2`, or `cpu`. `--devices` sets it.", comma_separated=True
    )


@dataclasses.dataclass(frozen=True)
class Config(Section):
    """The complete, checked config of a run or of a stored model. `layers.resolve` makes one."""

    seed: int = key(0, "Fixes the initial weights, the order of the data and dropout.", below=2**31)
    problem: ProblemConfig = ProblemConfig()
    data: DataConfig = DataConfig()
    vocab: VocabConfig = VocabConfig()
    model: ModelConfig = TransformerConfig()
    init: InitConfig = InitConfig()
    origin: OriginConfig = OriginConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()
    mesh: MeshConfig = MeshConfig()

    def settings(self) -> dict[str, Any]:
        """Returns the value of every key, by dotted name."""
        return flatten(dataclasses.asdict(self))

    def stored_settings(self) -> dict[str, Any]:
        """Returns the values that a model folder records. A key of a later format is left out at its default."""
        stored = select(self.settings(), lambda key: key.stored)
        return {name: value for name, value in stored.items() if KEYS[name].since == 1 or value != KEYS[name].default}

    def updated(self, settings: Settings) -> "Config":
        """Returns a copy with `settings` checked and applied."""
        changes = nest(check_settings(settings))
        for section, values in changes.items():
            if section == "model":
                changes[section] = make_model_config(values, self.model)
            elif isinstance(values, dict):
                changes[section] = dataclasses.replace(getattr(self, section), **values)
        return dataclasses.replace(self, **changes)


def _all_keys() -> Mapping[str, Key]:
    tables = [keys_of(Config, "")]
    for field in dataclasses.fields(Config):
        if isinstance(field.default, Section):
            tables.append(MODEL_KEYS if field.name == "model" else keys_of(type(field.default), f"{field.name}."))
    return collections.ChainMap(*reversed(tables))  # A view, so it has the keys of an architecture registered later.


KEYS = _all_keys()
LIMITS = tuple(name for name, declared in KEYS.items() if declared.on_resume == "limit")


def find_key(name: str) -> Key:
    """Returns the key of that dotted name, or raises UserError with the nearest name."""
    if name not in KEYS:
        same_ending = [known for known in KEYS if known.endswith("." + name.rpartition(".")[2])]
        hint = f" Did you mean {same_ending[0]}?" if same_ending else suggest(name, KEYS)
        raise UserError(f"There is no config key {name}.{hint} `nmt-jax config` prints them all.")
    return KEYS[name]


def check_settings(settings: Settings) -> dict[str, Any]:
    """Returns `settings` with each value as its key's type. Raises UserError for an unknown key or a wrong value."""
    if isinstance(architecture := settings.get("model.name"), str):
        MODEL_CONFIGS.require(architecture)  # First, because the keys of an unknown architecture are unknown too.
        if not MODEL_CONFIGS.is_built_in(architecture):
            _require_keys_of_architecture(settings, architecture)
    return {name: find_key(name).check(value) for name, value in settings.items()}


def _require_keys_of_architecture(settings: Settings, architecture: str) -> None:
    """Raises NotRegistered for a `model` key that no architecture has, as when a user has renamed one of theirs."""
    known = {f"model.{field.name}" for config in MODEL_CONFIGS.values() for field in dataclasses.fields(config)}
    for name in settings:
        if name.startswith("model.") and name not in known:
            raise NotRegistered(
                f"The architecture {architecture} has no key {name}.{suggest(name, known)} "
                "For a trained model, register the architecture as it was in training."
            )


def select(settings: Settings, condition: Callable[[Key], object]) -> dict[str, Any]:
    """Returns the settings whose key meets `condition`, as in `select(settings, lambda key: key.stored)`."""
    return {name: value for name, value in settings.items() if condition(KEYS[name])}


def check_argument(name: str, value: Any, like: str, **bounds: Any) -> Any:
    """Checks the argument `name` of a function by the type and the range of the config key `like`."""
    return dataclasses.replace(KEYS[like], name=name, **bounds).check(value)
