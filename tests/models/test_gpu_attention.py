"""The GPU's attention kernels, interpreted on a CPU in float32, against attention written out in full."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nmt_jax.models import gpu_attention
from nmt_jax.models.attention import attention_mask


def segments(rows, length):
    """Each row has examples of those lengths, and then padding."""
    numbered = [np.repeat(np.arange(1, len(row) + 1), row).astype(int) for row in rows]
    return np.stack([np.pad(row, (0, length - len(row))) for row in numbered])


# Examples of one token and of several blocks, a full row, and an empty one. No size is a multiple of a block's.
TARGETS, SOURCES = segments([[1, 70, 3], [], [40, 35]], 75), segments([[9, 2, 30], [], [1, 49]], 50)


def written_out(query, key, value, mask):
    scores = jnp.where(mask[:, None], jnp.einsum("rqhd,rkhd->rhqk", query, key), -1e9)
    return jnp.einsum("rhqk,rkhd->rqhd", jax.nn.softmax(scores) * mask[:, None], value)


@pytest.mark.parametrize(("keys", "causal", "width"), [(TARGETS, True, 16), (SOURCES, False, 24)])
def test_the_kernels_give_the_values_and_gradients_of_softmax_attention(keys, causal, width):
    rng, mask = np.random.default_rng(0), attention_mask(TARGETS, keys, causal) & (TARGETS > 0)[..., None]
    *inputs, grad = (rng.normal(size=(*side.shape, 2, width)).astype("f4") for side in (TARGETS, keys, keys, TARGETS))

    def results(attend, *more):
        out, backward = jax.vjp(lambda *arrays: attend(*arrays, mask, *more), *inputs)
        return out, *backward(grad)

    expected = jax.jit(lambda: results(written_out))()
    for ours, theirs in zip(jax.jit(lambda: results(gpu_attention.attend, True))(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-4)
