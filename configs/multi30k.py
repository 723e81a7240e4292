"""Multi30k English to German: 29,000 image captions (Elliott and others, 2016), offered for non-commercial use.

    nmt-jax train --config=multi30k

It takes 5 epochs. `multi30k:long` trains a larger model for 75 minutes. docs/benchmarks.md has the scores of both.
"""

import ml_collections

from nmt_jax import UserError, default_config

_DATA = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw"


def get_config(variant: str = "short") -> ml_collections.ConfigDict:
    if variant not in ("short", "long"):
        raise UserError(f"there is no variant {variant}. Write multi30k or multi30k:long.")
    config = default_config()
    config.data.train = [f"{_DATA}/train.en.gz,{_DATA}/train.de.gz"]
    config.data.dev = f"{_DATA}/val.en.gz,{_DATA}/val.de.gz"
    config.data.source_lang, config.data.target_lang = "en", "de"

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
        config.train.update(minutes=75, patience=0)
    return config
