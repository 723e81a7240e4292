"""The first phase of a run: tagged synthetic pairs, and its end."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax import tasks
from nmt_jax.data.tokens import Chained, Sequences
from nmt_jax.errors import UserError
from nmt_jax.parallel import mesh as meshes
from nmt_jax.training import run_setup
from nmt_jax.training.config_layers import user_layers
from nmt_jax.training.loader import BatchLoader
from tests import helpers


def set_up(task, **settings):
    settings = {**helpers.TINY, "data.train": (helpers.corpus(task, "train"),), "data.augment": False, **settings}
    setup = run_setup.begin(user_layers(None, settings))
    return setup, tasks.get("translation").training_batches(setup.dataset, setup.config)


def pairs_of(batch):
    sides = [
        [
            tokens[row == n].tolist()
            for tokens, row in zip(side.tokens, side.segments, strict=True)
            for n in range(1, row.max() + 1)
        ]
        for side in (batch.source, batch.target)
    ]
    return list(zip(*sides, strict=True))


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory):
    rows = (
        f"A {source.lower()} {number}\tUn {target.lower()}"
        for number, (source, target) in enumerate(helpers.pairs(9000, 7))
    )
    return str(helpers.write_lines(tmp_path_factory.mktemp("synthetic") / "made.tsv", rows))


@given(
    parts=st.lists(st.lists(st.lists(st.integers(0, 9), max_size=3), min_size=1, max_size=3), min_size=1, max_size=3)
)
def test_chained_sequences_are_those_of_their_parts(parts):
    flat, chained = [ids for part in parts for ids in part], Chained.from_parts(list(map(Sequences.of, parts)))
    assert [ids.tolist() for ids in chained.take(np.arange(len(flat))[::-1])] == flat[::-1]


def test_synthetic_pairs_are_tagged_mixed_in_and_then_gone(task, synthetic):
    setup, batches = set_up(task, **{"data.synthetic": (synthetic,)})
    vocab, eos = setup.dataset.vocab, setup.dataset.vocab.special.eos
    assert not any(example.target.startswith("Un ") for example in setup.dataset.dev_examples)
    assert setup.dataset.record["synthetic"] == 9000

    loader, total = BatchLoader(batches, meshes.make_mesh(), first_phase=0.8), [100]
    stream = loader.from_step(0, lambda: total[0])
    steps = [pairs_of(next(stream)) for _ in range(30)]
    total[0] = 50  # As when a timed run finds the machine slower.
    steps += [pairs_of(next(stream)) for _ in range(20)]
    for source, target in (pair for step in steps for pair in step):
        assert (source[0] == eos) == vocab.decode(target).startswith("Un ")
    tagged = [[source[0] == eos for source, _ in step] for step in steps]
    assert [any(step) for step in tagged] == [True] * 40 + [False] * 10
    assert np.mean(np.concatenate(tagged[:40])) == pytest.approx(0.75, abs=0.03)
    resumed = loader.from_step(38, lambda: 50)
    assert [pairs_of(next(resumed)) for _ in range(12)] == steps[38:]


def test_a_task_that_does_not_translate_refuses_synthetic_pairs(task, synthetic):
    with pytest.raises(UserError, match="does not work"):
        set_up(task, **{"data.synthetic": (synthetic,), "data.task": "language_model"})
