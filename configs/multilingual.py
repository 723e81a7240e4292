"""One model for English to German, French and Czech, on Multi30k's captions (for non-commercial use).

nmt-jax train --config=multilingual
nmt-jax translate --model=runs/multilingual --target_lang=fr
"""

import ml_collections

from nmt_jax import default_config


def get_config() -> ml_collections.ConfigDict:
    config = default_config()
    config.problem.name = "multi30k_en_many"
    config.train.minutes = 9
    return config
