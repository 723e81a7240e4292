import collections

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax.data.batches import Batches
from nmt_jax.data.tokens import Sequences


def numbered(lengths):
    """Pair n is made of the token n + 1."""
    sides = zip(("source", "target"), zip(*lengths, strict=True), strict=True)
    return {side: Sequences.of([[n + 1] * size for n, size in enumerate(sizes)]) for side, sizes in sides}


def unpack(batch):
    for row in range(len(batch["source"].tokens)):
        for segment in range(1, batch["source"].segments[row].max() + 1):
            pair = []
            for stream in batch.values():
                chosen = stream.segments[row] == segment
                assert stream.positions[row, chosen].tolist() == list(range(chosen.sum()))
                pair.append(tuple(stream.tokens[row, chosen].tolist()))
            yield tuple(pair)


@given(st.lists(st.tuples(*[st.integers(1, 70)] * 2), min_size=1, max_size=60), st.integers(1, 600), st.integers(1, 4))
def test_an_epoch_holds_each_pair_once_and_whole(lengths, batch_tokens, shards):
    batches = list(Batches(numbered(lengths), batch_tokens, 0, shards).once())
    expected = [((n,) * source, (n,) * target) for n, (source, target) in enumerate(lengths, 1)]
    assert sorted(pair for batch in batches for pair in unpack(batch)) == expected
    (shape,) = {batch["target"].tokens.shape for batch in batches}
    assert shape[0] % shards == 0


def realistic(count):
    rng = np.random.default_rng(0)
    source = np.clip(rng.lognormal(2.7, 0.45, count), 2, 60)
    return np.stack([source, np.clip(source * rng.lognormal(0.1, 0.15, count), 2, 64)], 1).astype(int).tolist()


def test_batches_are_at_least_95_percent_real_tokens():
    batches = Batches(numbered(realistic(5000)), 1024, 0)
    for side in ("source", "target"):
        assert np.mean([batches.at(step)[side].segments > 0 for step in range(40)]) >= 0.95


def test_a_batch_depends_on_the_step_and_not_on_the_past_or_the_devices():
    pairs = numbered(realistic(300))
    from_the_start = [list(unpack(batch)) for batch in Batches(pairs, 512, 7).prefetched(0, 40)]
    assert [list(unpack(batch)) for batch in Batches(pairs, 512, 7, shards=3).prefetched(25, 40)] == from_the_start[25:]
    assert list(unpack(Batches(pairs, 512, 8).at(0))) != from_the_start[0]
    seen = collections.Counter(pair for batch in from_the_start for pair in batch).values()
    assert len(seen) == 300
    assert max(seen) - min(seen) <= 1
