"""Every config key: its type, its default, its range and what it means."""

import contextlib
import dataclasses
import math
import numbers
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from nmt_jax import streams
from nmt_jax.errors import UserError, suggest
from nmt_jax.records import SIDES, SOURCE

Settings = Mapping[str, Any]  # Values by dotted key: {"model.width": 256}.

LIMITS = ("train.steps", "train.epochs", "train.minutes")
MAX_SOURCE_TOKENS = 1024  # The most tokens that go to a model in one piece.
AUTOMATIC = "auto"
_WITHOUT_COMMAS = (
    "data.fields",
    "data.columns",
    "data.directions",
    "mesh.devices",
    "train.callbacks",
    *(f"model.{side}_factor_combine" for side in SIDES),
)
# Each with its title. The first kind compares outputs with references, and the second needs the model's probabilities.
OUTPUT_METRICS = {"bleu": "BLEU", "chrf": "chrF", "ter": "TER", "rouge2": "ROUGE-2", "rougel": "ROUGE-L"}
OUTPUT_METRICS |= {"accuracy": "accuracy", "f1": "F1"}
MODEL_METRICS = {"cross_entropy": "cross-entropy", "perplexity": "perplexity", "word_perplexity": "word perplexity"}
MODEL_METRICS |= {"token_accuracy": "token accuracy", "top5_accuracy": "top-5 accuracy"}
COMMAND = "command"
METRICS = {**OUTPUT_METRICS, **MODEL_METRICS, COMMAND: "own score"}
LOWER_IS_BETTER = ("ter", "cross_entropy", "perplexity", "word_perplexity")
_NUMBER_LISTS = {tuple[int, ...]: int, tuple[float, ...]: float}
_COMBINATIONS = ("sum", "average", "concat")
Task = Literal["translation", "language_model", "classification", "tagging"]


def listed(texts: Sequence[str]) -> tuple[str, ...]:
    """The items of a list that may have been typed as one text, with commas."""
    return tuple(filter(None, (part.strip() for text in texts for part in text.split(","))))


def key(default: Any, doc: str, *, recipe: bool = False, least: float = 0, below: float = math.inf) -> Any:
    """Declares a key. With `recipe`, the automatic recipe chooses its value unless the user does."""
    return dataclasses.field(default=default, metadata={"doc": doc, "recipe": recipe, "least": least, "below": below})


@dataclasses.dataclass(frozen=True)
class ProblemConfig:
    name: str = key("", "A task of `nmt-jax problems`. Add `_rev` to swap its sides, or `_copy` to copy its source.")
    path: str = key("", "A folder that holds the problem's files, in place of its own address.")


@dataclasses.dataclass(frozen=True)
class DataConfig:
    train: tuple[str, ...] = key((), "The training corpora. `--train` sets it.")
    dev: tuple[str, ...] = key((), "The validation corpora. `--dev` sets it. If empty, training pairs are held out.")
    task: Task = key("translation", "What the model learns. It sets how corpora are read, and other keys' defaults.")
    fields: tuple[str, ...] = key(
        (), "A table's text columns, then its label or tags, by name or number: `premise,hypothesis,label` or `1,-1`."
    )
    columns: tuple[str, ...] = key(
        (),
        "The source's and the target's column, by title or number: `English,German` or `2,1`. `--columns` sets it.",
    )
    tokenizer: str = key(
        "", "Splits text into words, in a task other than translation: `words`, `lower_words` or a problem's name."
    )
    source_lang: str = key(
        "", "The source language, as a tag such as `en`. It picks columns that are named by language."
    )
    target_lang: str = key("", "The target language. It also picks BLEU's tokeniser.")
    directions: tuple[str, ...] = key((), "The pairs of a multilingual model, such as `en:de`. The corpora set it.")
    prefix: str = key(
        AUTOMATIC, "What an imported model reads before each source. `auto` is the parent's, or follows the languages."
    )
    encoding: str = key("utf-8", "The encoding of files that have no byte-order mark.")
    held_out: int = key(1000, "The most pairs to hold out when there is no `data.dev`; at most 5% are.", least=1)
    memory: bool = key(
        False,
        "Hold out sources together if they differ only in numbers, tags and case, and keep half of the held-out pairs "
        "as a test set. It is on for TMX, XLIFF and PO.",
    )
    placeholders: bool = key(
        False, "Train on `{0}`, `{1}` and so on in place of placeholders and tags. It is on for TMX, XLIFF and PO."
    )
    batch_tokens: int = key(
        4096,
        "Target tokens in a step, over all devices. A classifier counts the source's.",
        recipe=True,
        least=1,
        below=2**24,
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
    )
    cut_long: bool = key(False, "Cut the training pairs that pass `data.max_length`, instead of dropping them.")
    join_lines: bool = key(False, "A language model reads its lines as one running text, and not each by itself.")
    max_ratio: float = key(
        0.0, "Drop training pairs whose longer side has more than this many times the other's tokens. 0 keeps them."
    )
    drop_duplicates: bool = key(False, "Drop each training pair that repeats an earlier one.")
    drop_dev_overlap: bool = key(True, "Drop training pairs whose source is a source of `data.dev`.")
    exclude: tuple[str, ...] = key((), "Test corpora. Training pairs whose source is one of theirs are dropped.")
    shuffle: bool = key(True, "Shuffle all pairs anew for each epoch. If false, they come in the order of the files.")
    weights: tuple[float, ...] = key((), "Each training corpus's share of the pairs in an epoch, as in `3,1`.")
    temperature: float = key(
        1.0, "With no `data.weights`, a corpus's share follows its size to the power of 1 over this.", least=0.1
    )

    @property
    def has_labels(self) -> bool:
        return self.task in ("classification", "tagging")

    def __post_init__(self) -> None:
        if self.columns and (len(self.columns) != 2 or len(set(self.columns)) != 2):
            raise UserError(f"--columns is {','.join(self.columns)}, but it takes two, as in --columns=English,German.")
        if self.batch_sentences and self.fit_memory:
            raise UserError("data.batch_sentences and data.fit_memory both size the batch. Set only one.")


@dataclasses.dataclass(frozen=True)
class VocabConfig:
    kind: Literal["bpe", "unigram", "word", "character", "byte"] = key(
        "bpe", "What a token is. The first two are SentencePiece's subwords. Only `word` loses text."
    )
    size: int = key(
        16000,
        "The most tokens in a vocabulary. A size that does not fit the corpus is corrected.",
        recipe=True,
        least=1,
        below=10**6,
    )
    min_count: int = key(1, "How often a `word` or a `character` must occur to get a token.", least=1)
    shared: bool = key(True, "One vocabulary and one embedding table for both sides, unless the target's is described.")
    target_size: int = key(0, "Gives the target its own vocabulary, of at most this size. 0 is unset.", below=10**6)
    file: str = key("", "An existing vocabulary: a SentencePiece `.model`, a Sockeye `.json` or a Marian `.yml`.")
    target_file: str = key("", "Gives the target its own vocabulary, from such a file.")
    shared_factors: str = key(
        "", "The factors that take the words' tokens and embeddings, such as `source_factor1,target_factor2`."
    )

    @property
    def is_shared(self) -> bool:
        return self.shared and not (self.target_size or self.target_file)

    @property
    def is_learnt(self) -> bool:
        return not (self.file or self.target_file)

    def __post_init__(self) -> None:
        if self.min_count > 1 and self.kind not in ("word", "character"):
            raise UserError(f"vocab.min_count does not apply to vocab.kind={self.kind}. Use word or character.")


class Factor(NamedTuple):
    size: int  # 0 if it shares the words' table.
    combine: str
    width: int


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    name: Literal["transformer", "rnn"] = key("transformer", "The architecture.")
    encoder_layers: int = key(6, "Layers in the encoder. 0 is a decoder-only model.", recipe=True)
    decoder_layers: int = key(3, "Layers in the decoder.", recipe=True, least=1)
    width: int = key(512, "Size of the embeddings and of each layer's input.", recipe=True, least=2)
    ffn_width: int = key(2048, "Inner size of the feed-forward blocks.", recipe=True, least=1)
    heads: int = key(8, "Attention heads. They must divide the width into parts of even size.", recipe=True, least=1)
    head_size: int = key(0, "The size of a head, if it is not the width over the heads.")
    dropout: float = key(0.1, "Dropout on the embeddings and on each block's output.", recipe=True, below=1)
    dtype: Literal["float32", "bfloat16"] = key(
        "float32", "The inputs of matrix products in training. Weights and sums stay in float32.", recipe=True
    )
    norm: Literal["rms", "layer"] = key("rms", "The kind of normalisation.")
    norm_epsilon: float = key(1e-6, "What normalisation adds to the variance.", below=1)
    norm_first: bool = key(True, "Normalise each block's input (pre-norm), not the sum after it (post-norm).")
    positions: Literal["rotary", "sinusoidal", "fairseq", "relative"] = key(
        "rotary", "How the model learns of word order. `fairseq` is the sinusoids of NLLB, and `relative` is T5's bias."
    )
    relative_buckets: int = key(32, "The classes of distance that a `relative` bias tells apart.", least=4)
    relative_distance: int = key(128, "The distance from which all are in the last class.", least=3)
    activation: Literal["relu", "gelu", "gelu_tanh", "swish"] = key("swish", "The feed-forward activation.")
    gated: bool = key(True, "Multiply the activation by a second projection, as SwiGLU does.")
    biases: bool = key(False, "Add a bias after each projection.")
    tied_output: bool = key(True, "Use the embedding table as the output projection.")
    source_vocab: int = key(0, "Rows in the source's own embedding table. The vocabulary sets it; 0 is a shared one.")
    prepend_input: bool = key(False, "The decoder reads the source, and learns to predict it, before the target.")
    writes: Literal["text", "label", "tags"] = key("text", "What the model writes. `data.task` sets it.")
    output_bias: bool = key(False, "Add a bias to the logits.")
    remat: bool = key(False, "Compute each layer again in the backward pass, to save memory in training.")
    attention: Literal["auto", "plain", "fused"] = key(
        "auto", "The kernel for training on a GPU or TPU. `auto` tries both there, and the run records its choice."
    )
    source_word_dropout: float = key(0.0, "The share of source tokens whose whole embedding is dropped.", below=1)
    target_word_dropout: float = key(0.0, "The same for the target tokens that the decoder reads.", below=1)
    cell: Literal["gru", "lstm"] = key("gru", "An RNN's cell.")
    bidirectional: bool = key(True, "Each layer of an RNN's encoder reads both ways, with half of the width for each.")
    skip: bool = key(True, "Add an RNN layer's input to its output, but in the decoder's first.")
    cell_norm: bool = key(True, "Layer normalisation inside an RNN's cells.")
    recurrent_dropout: float = key(0.0, "Dropout on an RNN's state, with one mask for a whole sentence.", below=1)
    sources: int = key(1, "How many sources there are, each with an encoder. The data sets it.", least=1, below=100)
    source_factors: tuple[int, ...] = key((), "Rows in each source factor's table. The data sets it; 0 is the words'.")
    source_factor_combine: tuple[str, ...] = key(
        ("sum",), "How a factor joins its word: `sum`, `average` or `concat`. Give one for all factors, or one each."
    )
    source_factor_widths: tuple[int, ...] = key(
        (),
        "Their embeddings' sizes, likewise. Only `concat` can differ from the width: its default is an eighth.",
        least=1,
    )
    target_factors: tuple[int, ...] = key((), "As for the source.")
    target_factor_combine: tuple[str, ...] = key(("sum",), "As for the source.")
    target_factor_widths: tuple[int, ...] = key((), "As for the source.", least=1)
    alignment_weight: float = key(
        0.0, "The weight of the loss that makes one head follow the data's alignment. With one, the default is 0.1."
    )

    @property
    def can_fuse(self) -> bool:
        return self.name == "transformer" and self.dtype == "bfloat16" and self.positions != "relative"

    @property
    def source_streams(self) -> list[str]:
        return streams.stream_names(SOURCE, self.sources)

    @property
    def other_inputs(self) -> list[str]:
        """The streams that the model reads beside the first source."""
        return self.source_streams[1:] + self.factor_streams(SOURCE)

    def factor_streams(self, side: str) -> list[str]:
        return streams.stream_names(f"{side}_factor", len(getattr(self, f"{side}_factors")))

    def factors(self, side: str) -> list[Factor]:
        """Raises UserError if the keys of that side's factors do not fit each other."""
        sizes, name = getattr(self, f"{side}_factors"), f"model.{side}_factor"

        def each(ending: str, unset: tuple[Any, ...]) -> tuple[Any, ...]:
            values = getattr(self, f"{side}_factor_{ending}") or unset
            if len(values) != len(sizes) and not (len(values) == 1 and (sizes or values == unset)):
                raise UserError(
                    f"{name}_{ending} has {len(values)} value(s), but the data has {len(sizes)} {side} factor(s). "
                    f"Give one for all or one for each, and each factor's file as in a.en,a.de,{side}_factor=a.pos."
                )
            return values * len(sizes) if len(values) == 1 else values

        found: list[Factor] = []
        for size, way, width in zip(sizes, each("combine", ("sum",)), each("widths", (0,)), strict=True):
            if way not in _COMBINATIONS:
                raise UserError(f"{name}_combine has {way!r}, but it takes {' or '.join(_COMBINATIONS)}.")
            is_free = way == "concat" and size
            if width not in (0, self.width) and not is_free:
                cause = f"is combined by {way}" if size else "shares the words' embeddings"
                raise UserError(
                    f"{name}_widths has {width} for {side}_factor{len(found) + 1}, which {cause}, and so must have "
                    f"model.width={self.width}. Give that, or leave the widths out."
                )
            found.append(Factor(size, way, width or (max(4, self.width // 8) if is_free else self.width)))
        return found

    @property
    def head_width(self) -> int:
        return self.head_size or self.width // self.heads

    def __post_init__(self) -> None:
        if self.head_size % 2 or (self.head_size and self.width % 2):
            raise UserError(f"model.head_size={self.head_size} and model.width={self.width} must both be even.")
        if 2 * self.relative_distance <= self.relative_buckets:
            raise UserError("model.relative_distance must be more than half of model.relative_buckets.")
        if not self.head_size and self.width % (2 * self.heads):
            working = [heads for heads in range(1, 65) if self.width % (2 * heads) == 0]
            raise UserError(
                f"model.heads={self.heads} does not divide model.width={self.width} into parts of even size. "
                + (f"Set model.heads to one of {working}." if working else "Set model.width to an even number.")
            )


@dataclasses.dataclass(frozen=True)
class InitConfig:
    model: str = key("", "The parent: a MODEL to fine-tune. `--init` sets it. If empty, training starts from nothing.")
    freeze: tuple[str, ...] = key((), "Weights that stay as they are, by patterns such as `encoder,*.cross_attention`.")
    lora_rank: int = key(
        0,
        "Train only adapters of this rank, on each matrix that is not frozen. 0 trains the weights.",
        recipe=True,
        below=1025,
    )
    related_lang: str = key("", "A language of the parent, from which the token of a new language starts.")
    vectors: str = key("", "GloVe or fastText text vectors, from which the source's or the shared embeddings start.")
    target_vectors: str = key("", "The same for the target, which then has its own vocabulary.")
    fixed_vectors: bool = key(False, "Do not train the embedding tables that start from vectors.")

    def __post_init__(self) -> None:
        if self.model and (self.vectors or self.target_vectors):
            raise UserError("A parent model brings its own embeddings. Give either --init or word vectors.")
        if self.fixed_vectors and not (self.vectors or self.target_vectors):
            raise UserError("init.fixed_vectors has no vectors to fix. Set init.vectors or init.target_vectors.")


@dataclasses.dataclass(frozen=True)
class OriginConfig:
    model: str = key("", "The imported model from which this one descends. An import fills in these three keys.")
    revision: str = key("", "Its commit on the hub.")
    licence: str = key("", "The licence that its model card states.")


@dataclasses.dataclass(frozen=True)
class OptimizerConfig:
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
    warmup_steps: int = key(0, "Replaces `optimizer.warmup`, unless it is 0. A timed run records its own here.")
    decay: float = key(0.7, "The share of the steps, at the end, in which a `linear` rate falls to zero.", below=1.0001)
    weight_decay: float = key(0.1, "Decoupled weight decay on matrices. `adam` has none.", recipe=True)
    clip_norm: float = key(1.0, "The largest global norm of a gradient. 0 is no clipping.")
    average: float = key(0.05, "The span of the weights' moving average, as a share of the steps. 0 is none.", below=1)


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    steps: int = key(
        0, "Stop after this many steps. 0 is no limit. With no limit at all, the recipe sets one.", below=2**31
    )
    epochs: float = key(0.0, "Stop after this many passes over the data. 0 is no limit.")
    minutes: float = key(0.0, "Wall time for the whole command. 0 is no limit.")
    metrics: tuple[str, ...] = key(
        ("bleu",), "The [validation scores](training.md#validation). Early stopping and `model/` follow the first."
    )
    validation_command: str = key("", "A program that scores a file of translations, for the metric `command`.")
    validation_beam: int = key(1, "The beam in validation.", least=1, below=257)
    validation_length_penalty: float = key(
        -1.0, "The length penalty in validation. Below 0, it is `decode.length_penalty`.", least=-1, below=10
    )
    patience: int = key(10, "Stop after this many validations with no better model. 0 is no early stopping.")
    loss: str = key("cross_entropy", "What training minimises: the built-in loss, or one that you have registered.")
    callbacks: tuple[str, ...] = key((), "Registered callbacks to run beside logging, validation and checkpoints.")
    label_smoothing: float = key(0.1, "The share of each label that is spread over the vocabulary.", below=1)
    r_drop: float = key(0.0, "R-Drop's alpha: the weight of the divergence between two passes with different dropout.")
    factor_weight: float = key(1.0, "The weight of each target factor's loss.")
    accumulate: int = key(
        1,
        "Take each batch in this many parts, to save memory. The batch and the update stay the same.",
        least=1,
        below=4097,
    )
    deterministic: bool = key(
        False,
        "On a GPU, use only kernels that [repeat their results](scaling.md#repeatable-runs) exactly. It is slower.",
    )
    log_every: int = key(50, "Steps between records in `metrics.jsonl`.", least=1)
    eval_every: int = key(0, "Steps between validations. 0 fits them to the run's length. The last step is validated.")
    checkpoint_every: int = key(
        0,
        "Steps between checkpoints. 0 saves one at each validation, and by the clock: "
        "every 30 seconds at first, and every 10 minutes in a long run.",
    )
    checkpoint_minutes: float = key(0.0, "Also save at the first logged step after this many minutes. 0 is unset.")
    keep_checkpoints: int = key(3, "How many of the newest checkpoints to keep, besides the best.", least=1)

    @property
    def metric_names(self) -> list[str]:
        return list(dict.fromkeys(",".join(self.metrics).lower().replace(",", " ").split()))

    def __post_init__(self) -> None:
        for name in self.metric_names or [""]:
            if name not in METRICS:
                raise UserError(f"train.metrics has {name!r}, but it takes some of {', '.join(METRICS)}.")


@dataclasses.dataclass(frozen=True)
class DecodeConfig:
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
    as_is: bool = key(False, "Always translate as with `--as_is`. It is on if most validation sources have no letter.")


@dataclasses.dataclass(frozen=True)
class MeshConfig:
    data: int = key(0, "Devices that share each batch. 0 is all that are left.")
    fsdp: int = key(0, "Devices that share each batch and each weight. 0 is as few as let the weights fit.")
    tensor: int = key(1, "Devices that share each layer's heads and feed-forward units.", least=1)
    devices: tuple[str, ...] = key((), "The devices to use, by number as in `0,2`, or `cpu`. `--devices` sets it.")


@dataclasses.dataclass(frozen=True)
class Config:
    seed: int = key(0, "Fixes the initial weights, the order of the data and dropout.", below=2**31)
    problem: ProblemConfig = ProblemConfig()
    data: DataConfig = DataConfig()
    vocab: VocabConfig = VocabConfig()
    model: ModelConfig = ModelConfig()
    init: InitConfig = InitConfig()
    origin: OriginConfig = OriginConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()
    mesh: MeshConfig = MeshConfig()

    @property
    def has_source_table(self) -> bool:
        """Whether the source has its own vocabulary and embeddings."""
        return bool(not self.vocab.is_shared or self.init.target_vectors or self.data.has_labels)

    def settings(self) -> dict[str, Any]:
        return flatten(dataclasses.asdict(self))

    def updated(self, settings: Settings) -> "Config":
        """A copy with `settings` checked and applied."""
        changes = nest({name: find_key(name).check(value) for name, value in settings.items()})
        for section, values in changes.items():
            if isinstance(values, dict):
                changes[section] = dataclasses.replace(getattr(self, section), **values)
        return dataclasses.replace(self, **changes)


@dataclasses.dataclass(frozen=True)
class Key:
    """One key of the schema."""

    name: str
    type: Any
    default: Any
    doc: str
    recipe: bool
    least: float
    below: float

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.type) if typing.get_origin(self.type) is Literal else ()

    @property
    def expects(self) -> str:
        """The values that the key takes, in words."""
        if self.choices:
            return " or ".join(self.choices)
        if self.type in (int, float):
            kind = "a whole number" if self.type is int else "a number"
            if self.below == math.inf:
                return f"{kind}, at least {self.least}"
            if self.type is int:
                return f"{kind} from {self.least} to {self.below - 1}"
            return f"{kind} from {self.least} to {'below ' * (self.below % 1 == 0)}{int(self.below)}"
        if self.type in _NUMBER_LISTS:
            return f"a list of {'whole ' * (_NUMBER_LISTS[self.type] is int)}numbers, each at least {self.least}"
        return {bool: "true or false", str: "text"}.get(self.type, "a list of texts")

    def check(self, value: Any) -> Any:
        """Returns `value` as the key's type, or raises UserError."""
        if self.choices:
            fits = value in self.choices
        elif self.type in (int, float):
            number = isinstance(value, numbers.Real) and not isinstance(value, bool)
            fits = number and self.least <= value < self.below and self.type(value) == value
            value = self.type(value) if fits else value
        elif self.type in (bool, str):
            fits = isinstance(value, self.type)
        elif self.type in _NUMBER_LISTS:
            value = (value,) if isinstance(value, numbers.Real) else value
            fits, one = isinstance(value, list | tuple), dataclasses.replace(self, type=_NUMBER_LISTS[self.type])
            value = tuple(map(one.check, value)) if fits else value
        else:
            if self.name == "mesh.devices":  # Their numbers are names.
                value = list(map(str, value if isinstance(value, list | tuple) else [value]))
            value = (value,) if isinstance(value, str) else tuple(value) if isinstance(value, list) else value
            fits = isinstance(value, tuple) and all(isinstance(item, str) for item in value)
            value = tuple(filter(None, value)) if fits else value
            value = listed(value) if fits and self.name in _WITHOUT_COMMAS else value
        if not fits:
            raise UserError(f"{self.name} is {value!r}, but it takes {self.expects}.")
        return value

    def parse(self, text: str) -> Any:
        """Reads a value typed on the command line."""
        if self.type is bool:
            return self.check({"true": True, "false": False}.get(text.lower(), text))
        with contextlib.suppress(ValueError):
            if self.type in (int, float):
                return self.check(int(text) if text.isdecimal() else float(text))
            if self.type in _NUMBER_LISTS:
                return self.check([float(item) for item in text.strip("[]() ").replace(",", " ").split()])
        return self.check(text)


def _keys(section: Any, prefix: str = "") -> Iterator[Key]:
    for field in dataclasses.fields(section):
        if dataclasses.is_dataclass(field.type):
            yield from _keys(field.type, f"{prefix}{field.name}.")
        else:
            yield Key(prefix + field.name, field.type, field.default, **field.metadata)


KEYS = {found.name: found for found in _keys(Config)}


def find_key(name: str) -> Key:
    if name not in KEYS:
        same_ending = [known for known in KEYS if known.endswith("." + name.rpartition(".")[2])]
        hint = f" Did you mean {same_ending[0]}?" if same_ending else suggest(name, KEYS)
        raise UserError(f"There is no config key {name}.{hint} `nmt-jax config` prints them all.")
    return KEYS[name]


def check_argument(name: str, value: Any, like: str, **bounds: Any) -> Any:
    """Checks the argument `name` of a function by the type and the range of the config key `like`."""
    return dataclasses.replace(KEYS[like], name=name, **bounds).check(value)


def flatten(nested: Mapping[str, Any]) -> dict[str, Any]:
    """{"a": {"b": 1}} becomes {"a.b": 1}."""
    flat = {}
    for name, value in nested.items():
        if isinstance(value, Mapping):
            flat.update({f"{name}.{inner}": item for inner, item in flatten(value).items()})
        else:
            flat[str(name)] = value
    return flat


def nest(settings: Settings) -> dict[str, Any]:
    """{"a.b": 1} becomes {"a": {"b": 1}}."""
    nested: dict[str, Any] = {}
    for name, value in settings.items():
        section, _, leaf = name.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[leaf] = value
    return nested
