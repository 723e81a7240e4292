"""The `model` section of a config: the keys of all architectures, and a config class for each."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

from nmt_jax import streams
from nmt_jax.config.keys import Key, KeyOptions, Section, key, keys_of
from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE
from nmt_jax.registry import Registry

_COMBINATIONS = ("sum", "average", "concat")


class Factor(NamedTuple):
    """The embedding of one factor, and how it is combined with the word's."""

    size: int  # 0 if it shares the words' table.
    combine: str
    width: int


@dataclasses.dataclass(frozen=True)
class ModelConfig(Section):
    """The keys that every architecture has. A subclass adds those of one architecture."""

    LIFE_CYCLE: ClassVar[KeyOptions] = {"stored": True, "from_parent": "fixed"}
    supports_decoder_only: ClassVar[bool] = False  # Whether it can be a language model, or have `prepend_input`.
    supports_tagging: ClassVar[bool] = True  # Whether it can write a tag for each word of its source.
    reads_prompt: ClassVar[bool] = False  # Whether its decoder reads the source as a prompt, with no encoder.

    name: str = key(
        "transformer",
        "The architecture: `transformer`, `prompted`, `rnn`, or one that you have [registered](extending.md).",
    )
    encoder_layers: int = key(6, "Layers in the encoder. 0 is a decoder-only model.", recipe=True)
    decoder_layers: int = key(3, "Layers in the decoder.", recipe=True, least=1)
    width: int = key(512, "Size of the embeddings and of each layer's input.", recipe=True, least=2)
    ffn_width: int = key(2048, "Inner size of the feed-forward blocks.", recipe=True, least=1)
    heads: int = key(8, "Attention heads. They must divide the width into parts of even size.", recipe=True, least=1)
    head_size: int = key(0, "The size of a head, if it is not the width over the heads.")
    dropout: float = key(
        0.1, "Dropout on the embeddings and on each block's output.", recipe=True, below=1, from_parent="no"
    )
    dtype: Literal["float32", "bfloat16"] = key(
        "float32",
        "The inputs of matrix products in training. Weights and sums stay in float32.",
        recipe=True,
        from_parent="no",
    )
    norm: Literal["rms", "layer"] = key("rms", "The kind of normalisation.")
    norm_epsilon: float = key(1e-6, "What normalisation adds to the variance.", below=1)
    tied_output: bool = key(True, "Use the embedding table as the output projection.")
    source_vocab: int = key(0, "Rows in the source's own embedding table. The vocabulary sets it; 0 is a shared one.")
    prepend_input: bool = key(False, "The decoder reads the source, and learns to predict it, before the target.")
    writes: Literal["text", "label", "tags"] = key("text", "What the model writes. `data.task` sets it.")
    output_bias: bool = key(False, "Add a bias to the logits.")
    remat: bool = key(
        False,
        "Compute each layer again in the backward pass, to save memory in training.",
        from_parent="no",
        on_resume="free",
    )
    source_word_dropout: float = key(
        0.0, "The share of source tokens whose whole embedding is dropped.", below=1, from_parent="no"
    )
    target_word_dropout: float = key(
        0.0, "The same for the target tokens that the decoder reads.", below=1, from_parent="no"
    )
    sources: int = key(1, "How many sources there are, each with an encoder. The data sets it.", least=1, below=100)
    source_factors: tuple[int, ...] = key((), "Rows in each source factor's table. The data sets it; 0 is the words'.")
    source_factor_combine: tuple[str, ...] = key(
        ("sum",),
        "How a factor joins its word: `sum`, `average` or `concat`. Give one for all factors, or one each.",
        comma_separated=True,
    )
    source_factor_widths: tuple[int, ...] = key(
        (),
        "Their embeddings' sizes, likewise. Only `concat` can differ from the width: its default is an eighth.",
        least=1,
    )
    target_factors: tuple[int, ...] = key((), "As for the source.")
    target_factor_combine: tuple[str, ...] = key(("sum",), "As for the source.", comma_separated=True)
    target_factor_widths: tuple[int, ...] = key((), "As for the source.", least=1)
    alignment_weight: float = key(
        0.0,
        "The weight of the loss that makes attention follow an alignment. The default is 0.3 with "
        "`train.guided_attention`, or else 0.1 if the data has an alignment. Above 0, a guided head gives alignments.",
        from_parent="default",
    )

    @classmethod
    def recipe_depths(cls, encoder_layers: int, decoder_layers: int) -> tuple[int, int]:
        """Returns the default depths of the encoder and decoder, from those that the recipe gives a Transformer."""
        return encoder_layers, decoder_layers

    def describe(self) -> str:
        """Returns the model's size in a few words, for the log."""
        return f"{self.encoder_layers}+{self.decoder_layers} layers of width {self.width}"

    @property
    def can_fuse(self) -> bool:
        """Whether training can use a fused attention kernel."""
        return False

    @property
    def fsdp_sizes(self) -> dict[str, int]:
        """The sizes that `mesh.fsdp` must divide, by the name of their key."""
        return {}

    @property
    def tensor_sizes(self) -> dict[str, int]:
        """The sizes that `mesh.tensor` must divide, by the name of their key."""
        return {"model.heads": self.heads}

    @property
    def source_streams(self) -> list[str]:
        """The names of the sources in a batch."""
        return streams.stream_names(SOURCE, self.sources)

    @property
    def other_inputs(self) -> list[str]:
        """The streams that the model reads beside the first source."""
        return self.source_streams[1:] + self.factor_streams(SOURCE)

    def factor_streams(self, side: str) -> list[str]:
        """Returns the names of one side's factors in a batch."""
        return streams.stream_names(f"{side}_factor", len(getattr(self, f"{side}_factors")))

    def factors(self, side: str) -> list[Factor]:
        """Returns one side's factors. Raises UserError if their keys do not fit each other."""
        sizes, name = getattr(self, f"{side}_factors"), f"model.{side}_factor"

        def per_factor(ending: str, unset: tuple[Any, ...]) -> tuple[Any, ...]:
            values = getattr(self, f"{side}_factor_{ending}") or unset
            if len(values) != len(sizes) and not (len(values) == 1 and (sizes or values == unset)):
                raise UserError(
                    f"{name}_{ending} has {len(values)} value(s), but the data has {len(sizes)} {side} factor(s). "
                    f"Give one for all or one for each, and each factor's file as in a.en,a.de,{side}_factor=a.pos."
                )
            return values * len(sizes) if len(values) == 1 else values

        factors: list[Factor] = []
        for size, combine, width in zip(
            sizes, per_factor("combine", ("sum",)), per_factor("widths", (0,)), strict=True
        ):
            if combine not in _COMBINATIONS:
                raise UserError(f"{name}_combine has {combine!r}, but it takes {' or '.join(_COMBINATIONS)}.")
            has_own_width = combine == "concat" and size
            if width not in (0, self.width) and not has_own_width:
                cause = f"is combined by {combine}" if size else "shares the words' embeddings"
                raise UserError(
                    f"{name}_widths has {width} for {side}_factor{len(factors) + 1}, which {cause}, and so must "
                    f"have model.width={self.width}. Give that, or leave the widths out."
                )
            factors.append(Factor(size, combine, width or (max(4, self.width // 8) if has_own_width else self.width)))
        return factors

    @property
    def head_width(self) -> int:
        """The size of one attention head."""
        return self.head_size or self.width // self.heads

    def __post_init__(self) -> None:
        if self.prepend_input and not self.supports_decoder_only:
            raise UserError(
                f"model.prepend_input is for model.name=transformer, and this is {self.name}. Change one of them."
            )
        if self.head_size % 2 or (self.head_size and self.width % 2):
            raise UserError(f"model.head_size={self.head_size} and model.width={self.width} must both be even.")
        if not self.head_size and self.width % (2 * self.heads):
            working = [heads for heads in range(1, 65) if self.width % (2 * heads) == 0]
            raise UserError(
                f"model.heads={self.heads} does not divide model.width={self.width} into parts of even size. "
                + (f"Set model.heads to one of {working}." if working else "Set model.width to an even number.")
            )


@dataclasses.dataclass(frozen=True)
class TransformerConfig(ModelConfig):
    """The keys of the Transformer."""

    supports_decoder_only: ClassVar[bool] = True

    norm_first: bool = key(True, "Normalise each block's input (pre-norm), not the sum after it (post-norm).")
    positions: Literal["rotary", "sinusoidal", "fairseq", "relative"] = key(
        "rotary", "How the model learns of word order. `fairseq` is the sinusoids of NLLB, and `relative` is T5's bias."
    )
    relative_buckets: int = key(32, "The classes of distance that a `relative` bias tells apart.", least=4)
    relative_distance: int = key(128, "The distance from which all are in the last class.", least=3)
    activation: Literal["relu", "gelu", "gelu_tanh", "swish"] = key("swish", "The feed-forward activation.")
    gated: bool = key(True, "Multiply the activation by a second projection, as SwiGLU does.")
    biases: bool = key(False, "Add a bias after each projection.")
    attention_biases: Literal["none", "qkv", "all"] = key(
        "none", "Add one only in attention: to queries, keys and values, or to its output too.", since=2
    )
    kv_heads: int = key(0, "Key and value heads, for grouped-query attention. 0 is one for each head.", since=2)
    qk_norm: Literal["none", "before_rope", "after_rope"] = key(
        "none", "Normalise each head's queries and keys.", since=2
    )
    branch_norms: bool = key(False, "Normalise each block's output too, before it joins the residual sum.", since=2)
    attention: Literal["auto", "plain", "fused"] = key(
        "auto",
        "The kernel for training on a GPU or TPU. `auto` tries both there, and the run records its choice.",
        from_parent="no",
        on_resume="free",
    )

    @property
    def can_fuse(self) -> bool:
        return self.dtype == "bfloat16" and self.positions != "relative" and self.num_kv_heads == self.heads

    @property
    def num_kv_heads(self) -> int:
        """The number of key and value heads."""
        return self.kv_heads or self.heads

    @property
    def fsdp_sizes(self) -> dict[str, int]:
        return {"model.width": self.width}

    @property
    def tensor_sizes(self) -> dict[str, int]:
        return {
            "model.kv_heads" if self.kv_heads else "model.heads": self.num_kv_heads,
            "model.ffn_width": self.ffn_width,
        }

    def __post_init__(self) -> None:
        super().__post_init__()
        if 2 * self.relative_distance <= self.relative_buckets:
            raise UserError("model.relative_distance must be more than half of model.relative_buckets.")
        if self.heads % self.num_kv_heads:
            raise UserError(f"model.kv_heads={self.kv_heads} does not divide model.heads={self.heads}. Change one.")
        if self.kv_heads and self.positions == "relative":
            raise UserError("model.kv_heads does not work with model.positions=relative. Leave out one of them.")


@dataclasses.dataclass(frozen=True)
class PromptedConfig(TransformerConfig):
    """The keys of the Transformer with no encoder, whose decoder continues a prompt, as a language model does."""

    supports_decoder_only: ClassVar[bool] = False
    supports_tagging: ClassVar[bool] = False
    reads_prompt: ClassVar[bool] = True

    name: str = "prompted"
    encoder_layers: int = 0
    scaled_embeddings: bool = key(
        True, "In a `prompted` model, multiply embeddings by the square root of the width.", since=2
    )
    query_gain: float = key(1.0, "What it multiplies attention logits by, beside the usual scale.", since=2)
    attention_cap: float = key(0.0, "Its soft cap on attention logits. 0 is none.", since=2)
    logit_cap: float = key(0.0, "Its soft cap on output logits. 0 is none.", since=2)
    window: int = key(0, "The tokens that its sliding-window attention sees.", since=2)
    window_layers: tuple[int, ...] = key((), "The layers that have that window, counted from 0.", since=2)
    window_rope_base: float = key(0.0, "Their own RoPE base, with no scaling. 0 is as in the other layers.", since=2)
    rope_base: float = key(10_000.0, "The base of its RoPE frequencies.", least=2, since=2)
    rope_scaling: Literal["none", "linear", "llama3", "yarn"] = key(
        "none", "How those frequencies were lowered, to lengthen its context.", since=2
    )
    rope_factor: float = key(1.0, "By how much, at most.", least=1, since=2)
    rope_length: int = key(0, "For `llama3` and `yarn`, the context before that.", since=2)
    rope_turns: tuple[float, ...] = key(
        (), "For those, the turns in that context below which a frequency is lowered fully, and not at all.", since=2
    )
    context_length: int = key(0, "The context that its publisher states. Only an `hf` export uses it.", since=2)

    @classmethod
    def recipe_depths(cls, encoder_layers: int, decoder_layers: int) -> tuple[int, int]:
        return 0, encoder_layers + decoder_layers

    def describe(self) -> str:
        return f"{self.decoder_layers} decoder-only layers of width {self.width}"

    @property
    def can_fuse(self) -> bool:
        return False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoder_layers or self.positions != "rotary":
            raise UserError("model.name=prompted has RoPE and no encoder. Leave out model.positions and its layers.")
        if self.window_layers and not (self.window and max(self.window_layers) < self.decoder_layers):
            raise UserError("model.window_layers needs model.window, and takes numbers below model.decoder_layers.")
        has_ramp = self.rope_length and len(self.rope_turns) == 2 and 0 < self.rope_turns[0] < self.rope_turns[1]
        if self.rope_scaling in ("llama3", "yarn") and not has_ramp:
            raise UserError(f"model.rope_scaling={self.rope_scaling} needs rope_length, and two rising rope_turns.")


@dataclasses.dataclass(frozen=True)
class RnnConfig(ModelConfig):
    """The keys of the recurrent encoder-decoder with attention."""

    supports_tagging: ClassVar[bool] = False

    name: str = "rnn"
    cell: Literal["gru", "lstm"] = key("gru", "An RNN's cell.")
    bidirectional: bool = key(True, "Each layer of an RNN's encoder reads both ways, with half of the width for each.")
    skip: bool = key(True, "Add an RNN layer's input to its output, but in the decoder's first.")
    cell_norm: bool = key(True, "Layer normalisation inside an RNN's cells.")
    recurrent_dropout: float = key(
        0.0, "Dropout on an RNN's state, with one mask for a whole sentence.", below=1, from_parent="no"
    )

    @classmethod
    def recipe_depths(cls, encoder_layers: int, decoder_layers: int) -> tuple[int, int]:
        return math.ceil(encoder_layers / 3), math.ceil(decoder_layers / 2)

    def describe(self) -> str:
        return f"{self.encoder_layers}+{self.decoder_layers} {self.cell.upper()} layers of width {self.width}"


MODEL_CONFIGS: Registry[type[ModelConfig]] = Registry("architecture")
MODEL_KEYS: dict[str, Key] = keys_of(ModelConfig, "model.")  # With those of every registered architecture.


def register_config(name: str, config_class: type[ModelConfig], *, built_in: bool = False) -> None:
    """Makes `model.name=NAME` select `config_class`, and makes the fields of that class config keys."""
    keys = keys_of(config_class, "model.")
    other_classes = [MODEL_CONFIGS[other] for other in MODEL_CONFIGS if other != name]
    taken = {f"model.{field.name}" for other in other_classes for field in dataclasses.fields(other)}
    for key_name in keys.keys() & taken:
        if keys[key_name].type != MODEL_KEYS[key_name].type:
            raise UserError(f"Another architecture has the key {key_name}, with another type. Rename yours.")
    MODEL_CONFIGS.add(name, config_class, built_in=built_in)
    MODEL_KEYS.update({key_name: keys[key_name] for key_name in keys if key_name not in taken})


def make_model_config(values: Mapping[str, Any], base: ModelConfig) -> ModelConfig:
    """Returns `base` with `values` applied, as the config class of the architecture that they name.

    A key of another architecture is ignored at its default, which is how format version 1 records all of them.
    """
    name = values.get("name", base.name)
    config_class = MODEL_CONFIGS[name]
    fields = {field.name for field in dataclasses.fields(config_class)}
    for field, value in values.items():
        if field not in fields and value != MODEL_KEYS[f"model.{field}"].default:
            owners = " or ".join(other for other in MODEL_CONFIGS if hasattr(MODEL_CONFIGS[other], field))
            raise UserError(f"model.{field} is for model.name={owners}, and this is {name}. Change one of them.")
    # What `base` has at its default gives way to the default of the new class.
    kept = {field: value for field, value in vars(base).items() if value != getattr(type(base), field)}
    return config_class(
        **{field: value for field, value in {**kept, **values, "name": name}.items() if field in fields}
    )


register_config("transformer", TransformerConfig, built_in=True)
register_config("prompted", PromptedConfig, built_in=True)
register_config("rnn", RnnConfig, built_in=True)
