"""Tatoeba English to Spanish: everyday sentences by the contributors of tatoeba.org (CC BY 2.0 FR).

    nmt-jax train --config=tatoeba

`make quickstart` runs it on a fixed copy of the corpus, and docs/benchmarks.md has its score.
The corpus at the address below grows with time.
"""

import ml_collections

from nmt_jax import default_config


def get_config() -> ml_collections.ConfigDict:
    config = default_config()
    config.data.train = ["https://www.manythings.org/anki/spa-eng.zip#spa.txt"]
    config.data.source_lang, config.data.target_lang = "en", "es"

    # Four minutes of a CPU see the text once or twice: too little for a larger model, or for dropout.
    config.data.batch_tokens, config.data.max_length = 1024, 48
    config.vocab.size = 3000
    config.model.update(encoder_layers=2, decoder_layers=2, width=96, ffn_width=256, heads=3, dropout=0.0)
    config.optimizer.update(learning_rate=0.01, weight_decay=0.1)
    config.train.minutes = 4.5
    config.decode.length_ratio = 1.5
    return config
