"""A loss of your own: focal loss (Lin and others, 2017), which weighs the tokens that the model finds hard.

nmt-jax train --config=configs/custom_loss.py --train=a.en,a.de

A model folder does not record the loss, so only `train` needs this file.
"""

import jax
import jax.numpy as jnp
import ml_collections
import optax

import nmt_jax

GAMMA = 1.0  # At 0, this is plain cross-entropy.


@nmt_jax.register
class FocalLoss(nmt_jax.Loss):
    name = "focal"

    def token_losses(self, logits: jax.Array, batch: nmt_jax.Batch) -> jax.Array:
        cross_entropy = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.asarray(batch.target.tokens))
        probability = jnp.exp(-cross_entropy)
        return (1 - probability) ** GAMMA * cross_entropy


def get_config() -> ml_collections.ConfigDict:
    config = nmt_jax.default_config()
    config.train.loss = "focal"
    return config
