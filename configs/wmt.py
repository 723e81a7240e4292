"""WMT14 English to German: 4.5 million pairs, validated on newstest2013 and tested on newstest2014.

    pip install 'nmt-jax[tfds]'
    nmt-jax train --config=wmt:big
    nmt-jax evaluate --model=runs/wmt-big --test=tfds:wmt14_translate/de-en:test

The first run downloads 1.7 GB into `TFDS_DATA_DIR`. `--train=a.en,a.de --dev=b.en,b.de` uses your own files instead.

    base     61 million weights, our recipe. The default.
    big     212 million weights, our recipe.
    paper   214 million weights, the big model of Vaswani and others (2017) and their recipe.
    3b        3 billion weights, our recipe, sharded over 64 devices or a multiple of that.

They are meant for GPUs or TPUs. None has been trained in full, so we have no score of our own to give.

Vaswani and others report 28.4 BLEU on newstest2014 for their big model. Their scoring script tokenises the text and
splits compounds at hyphens. sacreBLEU, which `evaluate` uses, does not, and gives the same output about 0.7 less.

`paper` departs from the paper in these ways:
- SentencePiece learns the 37,000 pieces from raw text.
- Batches are packed at random, not grouped by length. Pairs over 256 tokens, or with a dev or test source, are dropped.
- A moving average of the weights replaces the mean of the last 20 checkpoints, and the best on dev is kept.
- A translation ends at 1.5 times the source's length plus 10, not at that length plus 50.
- Attention's projections have biases too, and weights start as in our other models; the paper does not say how.
- Matrix products take bfloat16 where the device is faster in it, unless `--config.model.dtype=float32`.
"""

import ml_collections

from nmt_jax import UserError, default_config

_DATA = "tfds:wmt14_translate/de-en"  # It exists in this direction only. The languages pick the sides.


def get_config(variant: str = "base") -> ml_collections.ConfigDict:
    if variant not in _VARIANTS:
        raise UserError(f"there is no variant {variant}. Write wmt:base or wmt:big, or else wmt:paper or wmt:3b.")
    config = default_config()
    config.data.update(train=[f"{_DATA}:train"], dev=f"{_DATA}:validation", exclude=[f"{_DATA}:test"])
    # The longest pair sets the length of every packed row, and attention costs its square.
    config.data.update(source_lang="en", target_lang="de", max_length=128)
    config.train.guided_attention = False  # It is for short runs on a CPU.
    config.train.patience = 0  # Dev BLEU is noisy while the rate is high, and the last gains come as it falls.
    config.decode.length_ratio = 1.5
    _VARIANTS[variant](config)
    return config


def _base(config: ml_collections.ConfigDict) -> None:
    config.data.update(batch_tokens=32768, max_ratio=2.5, drop_duplicates=True)  # The crawled part is noisy.
    config.vocab.size = 32000
    # A gated block has three matrices, so two thirds of the paper's inner size give the same number of weights.
    config.model.update(encoder_layers=6, decoder_layers=6, width=512, ffn_width=1408, heads=8, dropout=0.1)
    config.optimizer.update(learning_rate=0.002, weight_decay=0.1)
    config.train.steps = 60_000


def _big(config: ml_collections.ConfigDict) -> None:
    _base(config)
    config.model.update(width=1024, ffn_width=2816, heads=16, dropout=0.3)
    config.optimizer.learning_rate = 0.001
    config.train.steps = 120_000


def _three_billion(config: ml_collections.ConfigDict) -> None:
    _big(config)
    config.data.batch_tokens = 131072
    config.model.update(encoder_layers=24, decoder_layers=24, width=2048, ffn_width=5888, heads=32, remat=True)
    config.mesh.update(fsdp=16, tensor=4)
    config.optimizer.learning_rate = 0.0005
    config.train.steps = 20_000


def _paper(config: ml_collections.ConfigDict) -> None:
    width, warmup = 1024, 4000
    config.data.update(batch_tokens=25000, max_length=256, augment=False)
    config.vocab.size = 37000
    config.model.update(encoder_layers=6, decoder_layers=6, width=width, ffn_width=4096, heads=16, dropout=0.3)
    config.model.update(norm="layer", norm_first=False, positions="sinusoidal")
    config.model.update(activation="relu", gated=False, biases=True, tied_output=True)
    config.optimizer.update(name="adamw", weight_decay=0.0, clip_norm=0.0)
    config.optimizer.update(schedule="inverse_sqrt", warmup_steps=warmup, learning_rate=(width * warmup) ** -0.5)
    config.optimizer.average = 0.02  # The mean age of their 20 checkpoints: 6,000 steps of 300,000.
    config.train.update(steps=300_000, label_smoothing=0.1)
    config.decode.update(beam=4, length_penalty=0.6, length_offset=5.0)


_VARIANTS = {"base": _base, "big": _big, "paper": _paper, "3b": _three_billion}
