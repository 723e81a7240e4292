"""Each hand-written gradient equals what JAX derives from the plain formula."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nmt_jax.models import ops

MASK = np.tri(5, 7, dtype=bool)[None].repeat(2, 0)
ROW_MASK = np.arange(6) % 3 > 0


def plain_attention(query, key, value, bias=0):
    return jax.nn.softmax(jnp.where(MASK[:, None], query @ key.mT + bias, -jnp.inf)) @ value


CASES = {
    "matmul": (lambda x, w, dtype: ops.matmul(x, w, dtype), lambda x, w: x @ w.T, [(6, 8), (12, 8)]),
    "narrowing": (lambda x, w, dtype: ops.matmul(x, w, dtype), lambda x, w: x @ w.T, [(1, 8), (4, 8)]),
    "log_partition": (
        lambda x, w, dtype: ops.log_partition(x, w, ROW_MASK, dtype) / 4,
        lambda x, w: jax.nn.logsumexp(x @ w.T, -1)[ROW_MASK].mean(),
        [(6, 8), (30, 8)],
    ),
    "attend": (
        lambda q, k, v, dtype: ops.attend(q, k, v, MASK, None, dtype),
        plain_attention,
        [(2, 3, 5, 4), *[(2, 3, 7, 4)] * 2],
    ),
    "biased": (
        lambda q, k, v, bias, dtype: ops.attend(q, k, v, MASK, bias, dtype),
        plain_attention,
        [(2, 3, 5, 4), *[(2, 3, 7, 4)] * 2, (3, 5, 7)],
    ),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.05)])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, dtype, tolerance):
    fast, plain, shapes = CASES[name]
    rng = np.random.default_rng(0)
    inputs = [rng.normal(0, 0.5, shape).astype("f4") for shape in shapes]

    def results(function):
        return jax.jit(lambda x: (function(*x), jax.grad(lambda x: jnp.sin(function(*x)).sum())(x)))(inputs)

    for actual, expected in zip(
        *map(jax.tree.leaves, (results(lambda *x: fast(*x, dtype)), results(plain))), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=tolerance)


def test_dropout_keeps_its_share_and_draws_anew():
    rng = ops.DropoutRng(0, 1)
    first, second = (np.asarray(ops.dropout(jnp.ones((200, 500)), 0.25, rng)) for _ in range(2))
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(0.25**2, abs=0.01)
