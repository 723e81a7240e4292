"""WMT14 English to German: 4.5 million pairs, with the sizes of Vaswani and others (2017).

    nmt-jax train --config=wmt:base
    nmt-jax train --config=wmt:big

It is meant for GPUs or TPUs. It has never been trained in full, and its addresses have not been fetched.
"""

import ml_collections

from nmt_jax import UserError, default_config

_SITE = "https://www.statmt.org"
_TRAIN = {
    "wmt13/training-parallel-europarl-v7.tgz": "training/europarl-v7.de-en",
    "wmt13/training-parallel-commoncrawl.tgz": "commoncrawl.de-en",
    "wmt14/training-parallel-nc-v9.tgz": "training/news-commentary-v9.de-en",
}
# A gated block has three matrices, so two thirds of the paper's inner size give the same number of weights.
_VARIANTS = {
    "base": {"width": 512, "ffn_width": 1408, "heads": 8, "dropout": 0.1},
    "big": {"width": 1024, "ffn_width": 2816, "heads": 16, "dropout": 0.3},
}


def _pair(archive: str, stem: str) -> str:
    return f"{_SITE}/{archive}#{stem}.en,{_SITE}/{archive}#{stem}.de"


def get_config(variant: str = "base") -> ml_collections.ConfigDict:
    if variant not in _VARIANTS:
        raise UserError(f"there is no variant {variant}. Write wmt:base or wmt:big.")
    config = default_config()
    config.data.train = [_pair(archive, stem) for archive, stem in _TRAIN.items()]
    config.data.dev = _pair("wmt14/dev.tgz", "dev/newstest2013")
    config.data.source_lang, config.data.target_lang = "en", "de"

    config.data.batch_tokens, config.data.max_length = 32768, 256
    config.vocab.size = 32000
    config.model.update(encoder_layers=6, decoder_layers=6, **_VARIANTS[variant])
    config.optimizer.update(learning_rate=0.002 if variant == "base" else 0.001, weight_decay=0.1)
    config.train.steps = 60_000 if variant == "base" else 120_000
    config.decode.length_ratio = 1.5
    return config
