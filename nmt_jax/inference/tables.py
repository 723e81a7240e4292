"""Makes the lexical table of a model, from its own training data or from other text."""

import itertools
from collections.abc import Sequence

import numpy as np

from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.corpora import ReadOptions
from nmt_jax.corpora.tally import Tally
from nmt_jax.data import lexicon
from nmt_jax.data.store import Store, open_any
from nmt_jax.data.tokens import Sequences
from nmt_jax.errors import UserError
from nmt_jax.inference import opening
from nmt_jax.inference.windows import in_windows
from nmt_jax.io import paths
from nmt_jax.records import SIDES, Direction

_LONGEST = 256  # A pair costs the product of its lengths.


def write_table(name: str, corpora: Sequence[str], output: str, direction: Direction, encoding: str) -> int:
    """Returns the number of entries."""
    if opening.needs_jax(name):
        model = opening.open_model(name)
    else:
        model = StoredModel(*model_folder.load_description(paths.path(name)), {}, 0)
    opening.check_shortlist(model.config)
    if corpora:
        model = opening.directed(model, direction)
        sides = _encoded(model, corpora, encoding)
    elif Workdir(name).holds_run():
        store = Store.open(Workdir(name).prepared)
        sides = [store.sequences()[side] for side in SIDES]
    else:
        raise UserError(f"{name} is no workdir, so it has no data of its own. Give --train=CORPUS.")
    if not (short := np.maximum(*(side.lengths for side in sides)) <= _LONGEST).any():
        raise UserError(f"There is no pair of at most {_LONGEST} tokens a side to learn from. Give another --train.")
    sources, targets = (side.select(short) for side in sides)
    return lexicon.write(output, lexicon.learn(sources, targets, model.vocab.size), model.vocab)


def _encoded(model: StoredModel, corpora: Sequence[str], encoding: str) -> list[Sequences]:
    data, tally = model.config.data, Tally()
    pairs = (
        open_any(corpus, ReadOptions(data.source_lang, data.target_lang, encoding, data.task)) for corpus in corpora
    )
    parts = [
        [Sequences.of(model.vocab.encode([pair.streams[side] for pair in window], side)) for side in SIDES]
        for window in in_windows(tally.usable(itertools.chain.from_iterable(pairs)))
    ]
    tally.report("Training data")
    return [
        Sequences.end_to_end([part.shards[0] for part in side], np.concatenate([part.lengths for part in side]))
        for side in zip(*parts or [[Sequences.of([])] * 2], strict=True)
    ]
