"""Architectures as a user writes them, registered only for as long as a test needs them."""

import contextlib
import dataclasses
from unittest import mock

import jax
from flax import nnx

import nmt_jax
from nmt_jax.config import loading
from nmt_jax.config.model import MODEL_CONFIGS, MODEL_KEYS
from nmt_jax.models.registry import ARCHITECTURES


@dataclasses.dataclass(frozen=True)
class BagConfig(nmt_jax.ModelConfig):
    max_positions: int = 64


class BagOfWords(nmt_jax.Model):
    """Predicts a token from the one before it and from the mean of the source. It has only stock layers."""

    name = "bag"
    config_class = BagConfig

    def __init__(self, config, spec, rngs):
        super().__init__(config, spec, rngs)
        width = config.width
        self.positions = nnx.Embed(config.max_positions, width, rngs=rngs)
        self.layers = nnx.List([nnx.Linear(width, width, rngs=rngs) for _ in range(config.decoder_layers)])
        self.norm = nnx.LayerNorm(width, rngs=rngs)

    def add_positions(self, x, positions, max_length):
        return x + self.positions(positions % self.config.max_positions)

    def encode(self, batch, rng):
        return [self.embed_source(batch, "source", rng)]

    def decode(self, x, encoded, batch, rng, align):
        same_example = batch.target.segments[:, :, None] == batch.source.segments[:, None, :]
        return nmt_jax.DecoderOutput(self._mix(x + _mean(encoded[0], same_example), rng))

    def init_cache(self, encoded, batch, beams, length):
        return _mean(encoded[0], batch.source.segments[:, None, :] > 0)

    def decode_step(self, cache, x, position):
        return self._mix(x + cache, None), cache

    def reorder_beams(self, cache, parents):
        return cache  # All beams share it.

    def _mix(self, x, rng):
        for layer in self.layers:
            x += nmt_jax.dropout(jax.nn.relu(layer(x)), self.config.dropout, rng)
        return self.norm(x)


def _mean(encoded, mask):
    return mask @ encoded / mask.sum(-1, keepdims=True).clip(1)


@contextlib.contextmanager
def scratch_registry():
    """Forgets afterwards the architectures and keys that are registered meanwhile."""
    with mock.patch.dict(ARCHITECTURES._entries), mock.patch.dict(MODEL_CONFIGS._entries), mock.patch.dict(MODEL_KEYS):
        yield


@contextlib.contextmanager
def all_architectures():
    """Gives the registry, with `BagOfWords` and the architectures of the shipped `*_model` configs in it."""
    with scratch_registry():
        nmt_jax.register(BagOfWords)
        for name in loading.shipped_configs():
            if name.endswith("_model"):
                loading.load_settings(name)
        yield ARCHITECTURES
