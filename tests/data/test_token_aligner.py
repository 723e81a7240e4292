"""The aligner finds the links of a made-up language, whose true ones are known."""

import numpy as np
import pytest

from nmt_jax.data import token_aligner
from nmt_jax.data.batches import Batches
from nmt_jax.data.token_aligner import TokenAligner
from nmt_jax.data.tokens import Sequences, alignment_in_rows

WORDS, PARTICLE, VOCAB = 200, 450, 500


def corpus(count, seed):
    """Words follow Zipf's law. The target swaps some neighbours, and has a particle that translates nothing."""
    rng, chances = np.random.default_rng(seed), 1 / np.arange(3, WORDS + 3)
    sources, targets, links = [], [], []
    for _ in range(count):
        source = 1 + rng.choice(WORDS, rng.integers(3, 20), p=chances / chances.sum())
        order = list(np.argsort(np.arange(len(source)) + rng.uniform(0, 2, len(source))))
        order.insert(rng.integers(len(order)), None)
        sources.append(source)
        targets.append([PARTICLE if place is None else source[place] + WORDS for place in order])
        links.append([end for index, place in enumerate(order) if place is not None for end in (place, index)])
    return Sequences.of(sources), Sequences.of(targets), Sequences.of(links)


def in_rows(sequences, per_row):
    return sequences.in_rows(np.arange(len(sequences)), np.full(len(sequences) // per_row, per_row), 20 * per_row)


@pytest.fixture(scope="module")
def aligner():
    return TokenAligner(*corpus(1000, 0)[:2], VOCAB, shares_ids=True)


def share_right(aligner, per_row):
    sources, targets, links = corpus(120, 1)
    source, target = in_rows(sources, per_row), in_rows(targets, per_row)
    found, true = aligner.align(source, target), alignment_in_rows(list(links), source, target).tokens
    assert not found[target.segments[..., None] != source.segments[:, None]].any()
    assert not found[target.segments == 0].any()
    assert found[target.tokens == PARTICLE].sum(-1).mean() < 0.3
    is_linked = true.any(-1)
    return (found.argmax(-1) == true.argmax(-1))[is_linked].mean()


@pytest.mark.parametrize("per_row", [1, 4])
def test_unseen_pairs_get_their_true_links_however_they_are_packed(aligner, per_row):
    assert share_right(aligner, per_row) > 0.95


def test_a_sample_of_a_large_corpus_is_enough(monkeypatch):
    monkeypatch.setattr(token_aligner, "_MAX_CELLS", 100_000)
    assert share_right(TokenAligner(*corpus(2000, 0)[:2], VOCAB, shares_ids=False), 1) > 0.95


def test_an_unseen_name_is_linked_to_its_copy(aligner):
    source, target = Sequences.of([[490, 1, 2, 491]]), Sequences.of([[491, 201, 202, 490]])
    assert aligner.align(in_rows(source, 1), in_rows(target, 1))[0, :4].argmax(-1).tolist() == [3, 1, 2, 0]


def test_a_host_gets_the_same_links_for_its_own_rows_even_if_they_are_empty(aligner):
    sources, targets, _ = corpus(100, 2)
    batches = Batches({"source": sources, "target": targets}, 256, 0, shards=6, aligner=aligner)
    whole = batches.for_step(1).streams["alignment"].tokens
    assert whole[:4].any(axis=(1, 2)).all()
    for rows in ([1, 2], [5]):
        np.testing.assert_array_equal(batches.for_step(1, np.array(rows)).streams["alignment"].tokens, whole[rows])


def test_pairs_that_are_all_too_long_to_learn_from_are_aligned_along_the_diagonal():
    source, target = (Sequences.of([range(start, start + 300)]) for start in (1, 101))
    rows = (side.in_rows(np.array([0]), np.array([1]), 300) for side in (source, target))
    links = TokenAligner(source, target, VOCAB, shares_ids=False).align(*rows)
    assert np.abs(links[0].argmax(-1) - np.arange(300))[100:200].max() < 10
