"""Multi30k English to German: 29,000 image captions (Elliott and others, 2016), offered for non-commercial use.

    nmt-jax train --config=multi30k

It takes 5 epochs. `multi30k:long` trains a larger model for 75 minutes. docs/benchmarks.md has the scores of both.
"""

import ml_collections

from nmt_jax import UserError, default_config


def get_config(variant: str = "short") -> ml_collections.ConfigDict:
    if variant not in ("short", "long"):
        raise UserError(f"there is no variant {variant}. Write multi30k or multi30k:long.")
    config = default_config()
    config.problem.name = "multi30k_en_de"

    # The captions are short and plain, so a small model with short rows learns them soonest.
    config.data.batch_tokens, config.data.max_length = 1024, 64
    config.vocab.size = 4000
    config.model.update(encoder_layers=3, decoder_layers=2, width=128, ffn_width=384, heads=4, dropout=0.05)
    config.optimizer.update(learning_rate=0.007, weight_decay=0.1)
    config.decode.length_ratio = 1.5
    if variant == "short":
        config.train.epochs = 5
    else:
        config.data.batch_tokens, config.vocab.size = 2048, 6000
        config.model.update(encoder_layers=4, decoder_layers=4, width=160, ffn_width=384, heads=5, dropout=0.3)
        config.optimizer.learning_rate = 0.005
        config.train.update(minutes=75, patience=0, guided_attention=False)  # It is not known to help a long run.
    return config
