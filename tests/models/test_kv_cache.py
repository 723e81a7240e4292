"""Attention over the pages of the KV cache, against a softmax in NumPy."""

import jax
import numpy as np
import pytest
import scipy.special

from nmt_jax.models.kv_cache import KVCache


@pytest.mark.parametrize("positions", [[40], [0, 15, 16, 47, 3, 31], [47, 0, 0, 0, 0, 0, 17]])
def test_each_row_attends_to_all_its_slots_wherever_the_other_rows_are(positions):
    rows, pages, heads, width, beams = max(2, len(positions)), 3, 4, 64, 2
    rng, last_slot, slots = np.random.default_rng(0), np.array(positions) * beams, pages * 16 * beams
    keys, values = rng.normal(size=(2, rows, heads, slots, width)).astype(np.float32)
    query, bias = rng.normal(0, 0.2, (rows, heads, beams, width)), rng.normal(size=(len(positions), heads, 1, slots))
    mask = (rng.random((rows, beams, slots)) < 0.5) & (np.arange(slots) < last_slot[:, None, None])
    mask |= np.arange(slots) == last_slot[:, None, None] + np.arange(beams)[:, None]
    paged_keys, paged_values = (x.reshape(rows, heads, pages, -1, width).swapaxes(1, 2) for x in (keys, values))

    result = jax.jit(KVCache.attend)(KVCache(paged_keys.mT, paged_values), query, mask, bias, last_slot)
    weights = scipy.special.softmax(np.where(mask[:, None], query @ keys.mT + bias, -np.inf), axis=-1)
    np.testing.assert_allclose(result, weights @ values, atol=1e-5)
