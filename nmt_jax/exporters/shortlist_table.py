"""Makes the lexical table of a model, from its own training data or from other text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.load import needs_jax, open_model, with_direction
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.data.store import PreparedData
from nmt_jax.data.tokens import Sequences
from nmt_jax.data.trained_on import as_trained
from nmt_jax.errors import UserError
from nmt_jax.evaluation import run_corpora
from nmt_jax.evaluation.run_corpora import ResolvedCorpus, Run
from nmt_jax.inference import lexical_table, load
from nmt_jax.inference.windows import in_windows
from nmt_jax.io import paths
from nmt_jax.records import SIDES, Direction

_LONGEST = 256  # A pair costs the product of its lengths.


def write_table(
    name: str, corpora: Sequence[str], output: str, direction: Direction, reading_flags: Mapping[str, Any]
) -> int:
    """Returns the number of entries. `reading_flags` has the columns and the encoding that the user stated."""
    if needs_jax(name):
        model = open_model(name)
    else:
        model = StoredModel(*model_folder.load_description(paths.path(name)), {}, 0)
    load.check_shortlist(model.config)
    if corpora:
        resolved = [run_corpora.resolve(corpus, [name], direction, reading_flags) for corpus in corpora]
        sides = _encoded(with_direction(model, direction), resolved)
    elif run := Run.of(name):
        store = PreparedData.open(run.workdir.prepared)
        sides = [store.sequences()[side] for side in SIDES]
    else:
        raise UserError(f"{name} is no workdir, so it has no data of its own. Give --train=CORPUS.")
    if not (short := np.maximum(*(side.lengths for side in sides)) <= _LONGEST).any():
        raise UserError(f"There is no pair of at most {_LONGEST} tokens a side to learn from. Give another --train.")
    sources, targets = (side.select(short) for side in sides)
    return lexical_table.write(output, lexical_table.learn(sources, targets, model.vocab.size), model.vocab)


def _encoded(model: StoredModel, corpora: Sequence[ResolvedCorpus]) -> list[Sequences]:
    """The sources and the targets of the corpora, with placeholders replaced if they were in training."""
    data, tally = model.config.data, DropCounts()
    pairs = (as_trained(pair, data) for corpus in corpora for pair in corpus.open(data))
    parts = [
        [Sequences.of(model.vocab.encode([pair.streams[side] for pair in window], side)) for side in SIDES]
        for window in in_windows(tally.usable(pairs))
    ]
    tally.report("Training data")
    return [
        Sequences.end_to_end([part.shards[0] for part in side], np.concatenate([part.lengths for part in side]))
        for side in zip(*parts or [[Sequences.of([])] * 2], strict=True)
    ]
