"""A decoder-only language model of Multi30k's English captions (for non-commercial use).

nmt-jax train --config=language_model
echo "Two dogs" | nmt-jax translate --model=runs/language_model --n_best=3
"""

import ml_collections

from nmt_jax import default_config


def get_config() -> ml_collections.ConfigDict:
    config = default_config()
    config.problem.name = "multi30k_lm"
    config.train.minutes = 3
    return config
