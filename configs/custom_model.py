"""An architecture of one's own: a Transformer in which a sigmoid gate scales the output of each attention head.

    nmt-jax train --config=custom_model --train=train.en,train.de --workdir=runs/gated --config.model.gate_bias=1
    nmt-jax translate --config=custom_model --model=runs/gated

A model folder records only the name `gated`, so every command that opens it needs this file as its `--config`.
"""

import dataclasses
from typing import Any

import jax
import ml_collections
from flax import nnx

from nmt_jax import Attention, Transformer, TransformerConfig, default_config, key, register


@dataclasses.dataclass(frozen=True)
class GatedConfig(TransformerConfig):
    gate_bias: float = key(2.0, "The gates' initial bias. At 2, they start nearly open.", least=-10, below=10)


class GatedAttention(Attention):
    def __init__(self, config: GatedConfig, dtype: str, rngs: nnx.Rngs) -> None:
        super().__init__(config, dtype, rngs)
        bias_init = nnx.initializers.constant(config.gate_bias)
        self.gate = nnx.Linear(config.width, config.heads * config.head_width, bias_init=bias_init, rngs=rngs)

    def __call__(self, x: jax.Array, *context: Any) -> jax.Array:
        # `context` has the keys, values, mask and positions, so this serves both training and cached decoding.
        return self.out(self.attend(x, *context) * jax.nn.sigmoid(self.gate(x)))


class GatedTransformer(Transformer):
    name = "gated"
    config_class = GatedConfig
    attention_class = GatedAttention


register(GatedTransformer)


def get_config() -> ml_collections.ConfigDict:
    config = default_config()
    config.model.name = "gated"
    return config
