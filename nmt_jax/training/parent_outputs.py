"""Makes up sentences from the words of a parent model, and records what the parent makes of them, for distillation.

A model folder has none of its training text. Words drawn at random by their frequency there are no grammar, but they
use the weights that such text uses, which is enough to hold those in place.
"""

import functools
import logging
import string
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.load import network_of
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.data.batches import Batches, BatchShape
from nmt_jax.data.tokens import Sequences
from nmt_jax.inference.backends.base import SearchOptions, encoded_requests
from nmt_jax.inference.backends.jax_backend import JaxBackend
from nmt_jax.models.params import Weights
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import SOURCE, TARGET, Batch, Direction
from nmt_jax.text import scripts
from nmt_jax.text.profile import SideProfile
from nmt_jax.training.distillation import TOP_K, ParentOutputs
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.base import SPACE
from nmt_jax.vocab.multilingual import DirectedVocabulary

log = logging.getLogger(__name__)

_FEWEST_SENTENCES, _MOST_SENTENCES = 3_000, 30_000
_SCORED_ROWS = 16  # At a time. All of their logits are in memory.
_TOKENS_IN_A_SENTENCE = 14  # On average, where no profile says.
_ZIPF_OFFSET = 100  # A token's frequency is taken to fall as 1 / (its rank + this).


def sentences_for(training_pairs: int) -> int:
    """Returns how many sentences to make up. With too few for the run's length, the model would learn them by heart."""
    return int(np.clip(training_pairs, _FEWEST_SENTENCES, _MOST_SENTENCES))


def record_outputs(
    parent: StoredModel, directions: Sequence[str], count: int, lengths: tuple[int, int], mesh: Mesh
) -> ParentOutputs:
    """Returns the parent's outputs for `count` sentences, shared among `directions`, and cut to `lengths` tokens.

    A direction is a pair such as `en:de`, or "" for that of the vocabulary. `mesh` must be of this host alone.
    """
    log.info("The parent translates %d made-up sentences, so that training keeps to it (see init.distill).", count)
    network, vocabs = network_of(parent), DirectedVocabulary(parent.vocab)
    weights = {name: meshes.put_sharded(weight, meshes.replicated(mesh)) for name, weight in parent.weights.items()}
    backend_for = functools.cache(lambda special: JaxBackend(network, special, parent.config, mesh, [lengths[0]]))
    rng = np.random.default_rng(parent.config.seed)
    sources: list[list[int]] = []
    targets: list[list[int]] = []
    for direction in directions:
        vocab = vocabs[direction]
        profile = model_folder.profile_for(parent.profiles, *Direction.parse(direction)[:2])
        texts = make_up_sentences(profile.source if profile else None, vocab, -(-count // len(directions)), rng)
        encoded = [[*ids[:-1][: lengths[0] - 1], vocab.special.eos] for ids in vocab.encode(texts)]
        backend = backend_for(vocab.special)
        backend.weights = weights
        for source, n_best in zip(encoded, backend.search(encoded_requests(encoded), SearchOptions(1, 0)), strict=True):
            sources.append(source)
            targets.append([*(n_best[0].ids if n_best else ()), vocab.special.eos][: lengths[1]])

    @jax.jit
    def likeliest(weights: Weights, batch: Batch) -> tuple[Array, Array]:
        logits = network.bind(weights).logits(batch)
        return jax.lax.top_k(jax.nn.softmax(logits), min(TOP_K, logits.shape[-1]))

    pairs = {SOURCE: Sequences.of(sources), TARGET: Sequences.of(targets)}
    top_probs, top_ids = [], []
    for batch in Batches(pairs, 0, None, choose_shape=lambda *_: BatchShape(_SCORED_ROWS, lengths)).one_epoch():
        probs, ids = jax.device_get(likeliest(weights, batch))
        top_probs.append(probs[batch.loss_mask])
        top_ids.append(ids[batch.loss_mask])
    source_tokens, target_tokens = (pairs[side].shards[0].astype(np.int32) for side in (SOURCE, TARGET))
    return ParentOutputs(
        source_tokens,
        pairs[SOURCE].lengths,
        target_tokens,
        pairs[TARGET].lengths,
        np.concatenate(top_ids),
        np.concatenate(top_probs),
    )


def make_up_sentences(
    profile: SideProfile | None, vocab: Vocabulary, count: int, rng: np.random.Generator
) -> list[str]:
    """Returns sources of random words, which are as frequent as in the text of `profile`, and as many in a line.

    A profile has no words of a script without spaces. For such text, or with no profile, the vocabulary's tokens serve.
    """
    if profile is None or not _is_mostly_words(profile):
        return _from_tokens(vocab, count, rng)
    lengths = rng.poisson(sum(profile.words.values()) / profile.lines, count)
    words = np.split(_draw(profile.words, lengths.sum(), rng), np.cumsum(lengths)[:-1])
    firsts, marks = _draw(profile.first_words, count, rng), _draw(profile.end_marks, count, rng)
    return [" ".join([first, *rest]) + mark for first, rest, mark in zip(firsts, words, marks, strict=True)]


def _is_mostly_words(profile: SideProfile) -> bool:
    in_words = sum(len(word) * count for word, count in profile.words.items())
    return bool(profile.first_words) and 3 * in_words > sum(profile.characters.values())


def _from_tokens(vocab: Vocabulary, count: int, rng: np.random.Generator) -> list[str]:
    """A vocabulary lists its tokens roughly by falling frequency. Of those for spaced text, whole words are taken."""
    spec = vocab.tokenizer_spec()
    tokens = [token for token in spec.tokens_by_side[SOURCE] if token.removeprefix(SPACE).isalpha()]
    if spec.source_model is None:
        tokens = [SPACE + token for token in tokens]
    words = [token for token in tokens if token.startswith(SPACE) or scripts.UNSPACED_CHARACTER.match(token)]
    if not words:  # The tokens are single characters, or bytes.
        words = [SPACE, *(tokens or string.ascii_lowercase)]
    frequencies = {word: 1 / (rank + _ZIPF_OFFSET) for rank, word in enumerate(words)}
    lengths = 1 + rng.poisson(_TOKENS_IN_A_SENTENCE - 1, count)
    lines = np.split(_draw(frequencies, lengths.sum(), rng), np.cumsum(lengths)[:-1])
    return ["".join(line).replace(SPACE, " ").strip() + "." for line in lines]


def _draw(frequencies: Mapping[str, float], count: int, rng: np.random.Generator) -> np.ndarray:
    weights = np.array(list(frequencies.values()), float)
    return rng.choice(np.array(list(frequencies), object), count, p=weights / weights.sum())
