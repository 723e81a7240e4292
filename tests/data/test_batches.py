"""Packing, shuffling and mixing."""

import collections

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.data.batches import Batches
from nmt_jax.data.mixture import CorpusShare
from nmt_jax.data.tokens import Sequences


def numbered(lengths):
    """Pair n is made of the token n + 1."""
    sides = zip(("source", "target"), zip(*lengths, strict=True), strict=True)
    return {side: Sequences.of([[n + 1] * size for n, size in enumerate(sizes)]) for side, sizes in sides}


def unpack(batch):
    for row in range(len(batch.source.tokens)):
        for segment in range(1, batch.source.segments[row].max() + 1):
            pair = []
            for stream in batch.streams.values():
                in_segment = stream.segments[row] == segment
                assert stream.positions[row, in_segment].tolist() == list(range(in_segment.sum()))
                pair.append(tuple(stream.tokens[row, in_segment].tolist()))
            yield tuple(pair)


@given(st.lists(st.tuples(*[st.integers(1, 70)] * 2), min_size=1, max_size=60), st.integers(1, 600), st.integers(1, 4))
def test_an_epoch_holds_each_pair_once_and_whole(lengths, batch_tokens, shards):
    batches = list(Batches(numbered(lengths), batch_tokens, 0, shards).one_epoch())
    expected = [((n,) * source, (n,) * target) for n, (source, target) in enumerate(lengths, 1)]
    assert sorted(pair for batch in batches for pair in unpack(batch)) == expected
    (shape,) = {batch.target.tokens.shape for batch in batches}
    assert shape[0] % shards == 0


def realistic(count):
    rng = np.random.default_rng(0)
    source = np.clip(rng.lognormal(2.7, 0.45, count), 2, 60)
    return np.stack([source, np.clip(source * rng.lognormal(0.1, 0.15, count), 2, 64)], 1).astype(int).tolist()


def test_batches_are_at_least_95_percent_real_tokens():
    batches = Batches(numbered(realistic(5000)), 1024, 0)
    for side in ("source", "target"):
        assert np.mean([batches.for_step(step).streams[side].segments > 0 for step in range(40)]) >= 0.95


def test_a_batch_depends_on_the_step_and_not_on_the_past_or_the_devices():
    pairs = numbered(realistic(300))
    from_the_start = [list(unpack(batch)) for batch in Batches(pairs, 512, 7).prefetched(0, 40)]
    assert [list(unpack(batch)) for batch in Batches(pairs, 512, 7, shards=3).prefetched(25, 40)] == from_the_start[25:]
    assert list(unpack(Batches(pairs, 512, 8).for_step(0))) != from_the_start[0]
    seen = collections.Counter(pair for batch in from_the_start for pair in batch).values()
    assert len(seen) == 300
    assert max(seen) - min(seen) <= 1


def pair_numbers(batches, steps):
    return [source[0] for step in steps for source, _ in unpack(batches.for_step(step))]


@given(st.lists(st.tuples(*[st.integers(1, 70)] * 2), min_size=1, max_size=60), st.integers(1, 600))
def test_with_no_seed_pairs_keep_their_order_in_every_epoch(lengths, batch_tokens):
    batches = Batches(numbered(lengths), batch_tokens, None)
    order = pair_numbers(batches, range(int(2 * batches.steps_per_epoch) + 1))
    assert order == [index % len(lengths) + 1 for index in range(len(order))]
    assert len(order) >= 2 * len(lengths)


def test_shuffling_is_global():
    """A pair's place in the corpus says nothing of its place in an epoch, nor does one epoch of the next."""
    batches = Batches(numbered(realistic(4000)), 1024, 0)
    order = pair_numbers(batches, range(int(2 * batches.steps_per_epoch) + 1))
    first, second = np.argsort(order[:4000]), np.argsort(order[4000:8000])
    assert abs(np.corrcoef([np.arange(4000), first, second]) - np.eye(3)).max() < 0.06


def test_corpora_mix_by_their_shares_and_each_goes_through_all_its_pairs():
    lengths = [*realistic(900), *[(30, 34)] * 100, *realistic(50)]
    batches = Batches(
        numbered(lengths), 512, 0, shares=[CorpusShare(900, 0.25), CorpusShare(100, 0.75), CorpusShare(50, 0)]
    )
    seen = np.bincount(pair_numbers(batches, range(round(8 * batches.steps_per_epoch))), minlength=1051)[1:]
    large, small, left_out = np.split(seen, [900, 1000])
    np.testing.assert_allclose([large.sum(), small.sum(), left_out.sum()], [2 * 1050, 6 * 1050, 0], rtol=0.02)
    assert np.ptp(large) <= 1
    assert np.ptp(small) <= 1


def test_a_host_gets_just_its_rows_of_the_batch():
    batches = Batches(numbered(realistic(300)), 512, 7, shards=7)
    assert batches.rows < batches.padded_rows
    for host_rows in np.split(np.arange(batches.padded_rows), 7):
        for side, stream in batches.for_step(3, host_rows).streams.items():
            np.testing.assert_array_equal(np.stack(stream), np.stack(batches.for_step(3).streams[side])[:, host_rows])


def test_a_kept_plan_gives_the_same_batches_and_a_damaged_one_is_made_again(tmp_path, monkeypatch):
    pairs, plan_cache = numbered(realistic(300)), Workdir(tmp_path).cached_arrays
    expected = pair_numbers(Batches(pairs, 512, 7), range(20))
    Batches(pairs, 512, 7, plan_cache=plan_cache)
    (file,) = tmp_path.rglob("*.npz")
    file.write_bytes(file.read_bytes()[:300] + b"\xff" + file.read_bytes()[301:])
    assert pair_numbers(Batches(pairs, 512, 7, plan_cache=plan_cache), range(20)) == expected
    monkeypatch.setattr("nmt_jax.data.packing._Buckets.take_row", None)
    assert pair_numbers(Batches(pairs, 512, 7, plan_cache=plan_cache), range(20)) == expected
