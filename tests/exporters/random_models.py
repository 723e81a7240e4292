"""Small models with random weights, and their results in JAX."""

import functools

import jax
import numpy as np

from nmt_jax.checkpoints.load import network_of
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.config.schema import Config
from nmt_jax.inference.backends import jax_programs
from nmt_jax.inference.backends.base import encoded_requests
from nmt_jax.vocab.imported import ImportedVocabulary
from nmt_jax.vocab.language_tokens import LanguageTokens
from nmt_jax.vocab.subwords import train_subwords
from tests import helpers
from tests.checkpoints.pretrained.published import train_sentencepiece

PAIRS = list(helpers.pairs(100, seed=2))
_SIZES = {"width": 16, "ffn_width": 24, "heads": 2, "encoder_layers": 1, "decoder_layers": 1}


@functools.cache
def subword_vocab():
    return train_subwords([text for pair in PAIRS for text in pair], 320)


@functools.cache
def multilingual_vocab():
    """Returns a vocabulary with a SentencePiece model for each side, its own ids, and language tokens."""
    models, pieces = zip(*(train_sentencepiece(side, "unigram", 40) for side in zip(*PAIRS, strict=True)), strict=True)
    control = ("<s>", "<pad>", "</s>", "<unk>", "__en__", "__es__", "__pt__")
    tokens = (*control, *sorted({*pieces[0][3:], *pieces[1][3:]}))
    language_tokens = LanguageTokens("both", "__{}__", ("en", "es", "pt"))
    return ImportedVocabulary(
        models,
        tokens,
        tuple(range(len(control))),
        bos=0,
        eos=2,
        unknown=3,
        suppressed=(1,),
        language_tokens=language_tokens,
    )


def model(vocab=None, **options):
    settings = {f"model.{name}": value for name, value in (_SIZES | options).items()}
    stored, rng = (
        StoredModel(Config().updated(settings), vocab or subword_vocab(), {}, step=7),
        np.random.default_rng(0),
    )
    for name, shape in network_of(stored).shapes.items():
        std = shape[-1] ** -0.5 * (1 if "embedding" in name else 2)
        stored.weights[name] = (rng.normal(size=shape) * std + name.endswith(".scale")).astype(np.float32)
    return stored


def sequences(vocab, lengths):
    """Returns random token ids of each length, which includes EOS."""
    rng = np.random.default_rng(lengths)
    return [[*rng.integers(3, vocab.size, length - 1).tolist(), vocab.special.eos] for length in lengths]


def pairs(vocab, count):
    """Returns random requests and targets, as `Backend.score` takes them."""
    return encoded_requests(sequences(vocab, [6] * count)), sequences(vocab, [5] * count)


def scores(stored, sources, targets):
    def padded(rows):
        longest = max(map(len, rows))
        return np.array([[*row, *[0] * (longest - len(row))] for row in rows]), np.array(list(map(len, rows)))

    network = network_of(stored)

    @jax.jit
    def score(weights, source, target):
        return jax_programs.token_scores(
            [network.bind(weights)], stored.vocab.special, stored.config, source, target
        ).sum(-1)

    return np.asarray(score(stored.weights, padded(sources), padded(targets)))
