"""How much of the devices' peak rate of arithmetic goes into real tokens."""

import math

import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array

from nmt_jax.config.schema import ModelConfig
from nmt_jax.models.fused_attention import attention_mask
from nmt_jax.records import SOURCE, TARGET, Batch
from nmt_jax.training.trainable import TrainableParams

# The makers' dense bfloat16 TFLOP/s. The first name that a device's kind holds is taken.
_PEAKS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "B200": 2250, "A100": 312}
_PEAKS |= {"L40S": 362, "L40": 181, "L4": 121, "TPU v4": 275, "TPU v5 lite": 197, "TPU v5e": 197, "TPU v5": 459}
_PEAKS |= {"TPU v6": 918}


def peak_flops(mesh: Mesh) -> float | None:
    kind = mesh.devices.flat[0].device_kind
    return next((mesh.size * peak * 1e12 for name, peak in _PEAKS.items() if name in kind), None)


def real_flops(config: ModelConfig, tuning: TrainableParams, batch: Batch) -> Array:
    """Of a step's matrix products, without padding, masked scores, recomputation or the optimizer."""
    a_token = dict.fromkeys((SOURCE, TARGET), 0.0)
    for name, shape in tuning.network.shapes.items():
        looked_up = name.endswith(("relative_bias", "source_embedding.matrix", ".own.matrix")) or (
            name.startswith("embedding") and not config.tied_output
        )
        if len(shape) == 2 and not looked_up:
            of_source = (
                name.startswith(("encoder", SOURCE))
                or ".cross_attention.key" in name
                or ".cross_attention.value" in name
            )
            a_token[SOURCE if of_source else TARGET] += (6 if name in tuning.shapes else 4) * math.prod(shape)
    target = jnp.asarray(batch.target.segments)

    def pairs(queries: Array, keys: Array, causal: bool = False) -> Array:
        return (attention_mask(queries, keys, causal) & (queries > 0)[..., None]).sum(dtype=jnp.float32)

    is_rnn = config.name == "rnn"
    seen = 0 if is_rnn else config.decoder_layers * pairs(target, target, causal=True)
    for source in (
        jnp.asarray(batch.streams[name].segments) for name in config.source_streams if config.encoder_layers
    ):
        seen += pairs(target, source) * (1 if is_rnn else config.decoder_layers)
        seen += 0 if is_rnn else config.encoder_layers * pairs(source, source)
    products = sum(
        own * (batch.streams[side].segments > 0).sum(dtype=jnp.float32) for side, own in a_token.items() if own
    )
    return jnp.asarray(products + 12.0 * config.heads * config.head_width * seen)
