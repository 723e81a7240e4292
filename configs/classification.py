"""A classifier of TREC's questions (Li and Roth, 2002), by what they ask for.

nmt-jax train --config=classification
echo "Who wrote Hamlet?" | nmt-jax translate --model=runs/classification
"""

import ml_collections

from nmt_jax import default_config


def get_config() -> ml_collections.ConfigDict:
    config = default_config()
    config.problem.name = "trec"
    config.data.tokenizer = "lower_words"
    config.vocab.update(kind="word", min_count=2)  # The rarest words teach the model what an unknown one means.
    return config
