"""Flash attention for packed rows on a GPU, as Pallas kernels that skip the keys of other examples.

The rows are taken end to end, as one sequence. An example's tokens are adjacent, so the keys of a query are one span of
it. A kernel takes a block of tokens of one head, and visits only the blocks that their spans cover. Its time therefore
follows the lengths of the examples, and not that of the rows.

The kernels use Pallas's Triton backend, which JAX has deprecated. Where it is missing,
`attention_trial` chooses plain attention.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as pltriton
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.models.ops import MASK_VALUE

_BLOCK = 64  # The tokens that a kernel takes.
_STEP = 32  # The tokens of the other side that it visits at a time.
_WARPS, _STAGES = 4, 2
_MIN_HEAD_WIDTH = 16  # Triton multiplies no narrower matrices, and its sizes are powers of two.

Tokens = Float[Array, "tokens heads head"]


class Spans(NamedTuple):
    """For each token, the tokens of the other side that it meets: from `start` up to `stop`."""

    start: Int[Array, " tokens"]
    stop: Int[Array, " tokens"]


def attend(query: Array, key: Array, value: Array, mask: Bool[Array, "rows queries keys"], interpret: bool) -> Array:
    """Softmax attention over [rows, length, heads, head] arrays. A query that `mask` gives no key gets zeros."""
    width = query.shape[-1]
    padding = (0, 0), (0, 0), (0, max(_MIN_HEAD_WIDTH, pl.next_power_of_2(width)) - width)
    flat = (jnp.pad(x.reshape(-1, *x.shape[2:]), padding) for x in (query, key, value))
    return _attend(*flat, _spans(mask), _spans(mask.mT), interpret)[..., :width].reshape(query.shape)


def _spans(mask: Bool[Array, "rows own other"]) -> Spans:
    """An empty span starts after all tokens and stops before them, so that it widens no block's range."""
    rows, _, length = mask.shape
    index = jnp.arange(rows * length, dtype=jnp.int32).reshape(rows, 1, length)
    return Spans(jnp.where(mask, index, rows * length).min(-1).ravel(), jnp.where(mask, index + 1, 0).max(-1).ravel())


@functools.partial(jax.custom_vjp, nondiff_argnums=(5,))
def _attend(query: Tokens, key: Tokens, value: Tokens, keys_of: Spans, queries_of: Spans, interpret: bool) -> Tokens:
    return _forward(query, key, value, keys_of, queries_of, interpret)[0]


def _forward(
    query: Tokens, key: Tokens, value: Tokens, keys_of: Spans, queries_of: Spans, interpret: bool
) -> tuple[Tokens, Any]:
    out, log_total = _launch(_output_kernel, (query, _per_token(query)), interpret)(keys_of, query, key, value)
    return out, (query, key, value, keys_of, queries_of, out, log_total)


def _backward(interpret: bool, saved: Any, out_grad: Tokens) -> tuple[Tokens, Tokens, Tokens, None, None]:
    query, key, value, keys_of, queries_of, out, log_total = saved
    inputs = query, key, value, out_grad, log_total
    query_grad, mean_grad = _launch(_query_grad_kernel, (query, log_total), interpret)(keys_of, *inputs, out)
    key_grad, value_grad = _launch(_key_value_grad_kernel, (key, value), interpret)(queries_of, *inputs, mean_grad)
    return query_grad, key_grad, value_grad, None, None


_attend.defvjp(_forward, _backward)


def _per_token(x: Tokens) -> jax.ShapeDtypeStruct:
    """Returns the type of an array with one number for each head and token."""
    return jax.ShapeDtypeStruct((x.shape[1], x.shape[0]), jnp.float32)


def _launch(kernel: Callable[..., None], like: tuple[Any, Any], interpret: bool) -> Callable[..., Any]:
    """Returns a function that runs `kernel` for each head and block of tokens, and has outputs of the types `like`."""
    tokens, heads, _ = like[0].shape
    return pl.pallas_call(
        kernel,
        out_shape=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in like],
        grid=(heads * pl.cdiv(tokens, _BLOCK),),
        compiler_params=pltriton.CompilerParams(num_warps=_WARPS, num_stages=_STAGES),
        interpret=interpret,
        name=kernel.__name__.strip("_"),
    )


class _Block(NamedTuple):
    """Adjacent tokens of one head. Past the end of an array they read as zeros, and are not written."""

    head: Array
    start: Array
    size: int

    @classmethod
    def of_this_program(cls, heads: int) -> "_Block":
        program = pl.program_id(0)  # Heads vary fastest, so programs that run together read whole tokens.
        return cls(lax.rem(program, heads), lax.div(program, heads) * _BLOCK, _BLOCK)

    @property
    def tokens(self) -> Array:
        return self.start + jnp.arange(self.size)

    def read(self, ref: Any, other: int = 0) -> Array:
        view, mask = self._view(ref)
        return pltriton.load(view, mask=mask, other=other)

    def write(self, ref: Any, values: Array) -> None:
        view, mask = self._view(ref)
        pltriton.store(view, values.astype(ref.dtype), mask=mask)

    def _view(self, ref: Any) -> tuple[Any, Array]:
        """`ref` is [tokens, heads, head], [heads, tokens] or [tokens]."""
        tokens = pl.ds(self.start, self.size)
        if ref.ndim == 3:
            return ref.at[tokens, self.head, :], (self.tokens < ref.shape[0])[:, None]
        return ref.at[(self.head, tokens)[-ref.ndim :]], self.tokens < ref.shape[-1]

    def fold(self, spans: Spans, add: Callable[["_Block", Array, Any], Any], initial: Any) -> Any:
        """Passes a carry through `add(other, mask, carry)` for each block that this one's spans cover."""
        start, stop = self.read(spans.start, other=2**30), self.read(spans.stop)
        first = start.min()

        def visit(index: Array, carry: Any) -> Any:
            other = _Block(self.head, first + index * _STEP, _STEP)
            return add(other, (other.tokens[None] >= start[:, None]) & (other.tokens[None] < stop[:, None]), carry)

        return lax.fori_loop(0, lax.div(stop.max() - first + _STEP - 1, _STEP), visit, initial)


def _dot(x: Array, y: Array) -> Array:
    return jnp.dot(x.astype(y.dtype), y, preferred_element_type=jnp.float32)


def _output_kernel(keys_of: Spans, query: Any, key: Any, value: Any, out: Any, log_total: Any) -> None:
    queries = _Block.of_this_program(query.shape[1])
    q = queries.read(query)

    def add(keys: _Block, mask: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """One step of an online softmax."""
        old_max, total, output = carry
        scores = jnp.where(mask, _dot(q, keys.read(key).T), -jnp.inf)
        new_max = jnp.maximum(old_max, scores.max(1))
        weights, rescale = jnp.exp(scores - new_max[:, None]), jnp.exp(old_max - new_max)
        return new_max, total * rescale + weights.sum(1), output * rescale[:, None] + _dot(weights, keys.read(value))

    zeros = jnp.zeros(_BLOCK, jnp.float32)
    maximum, total, output = queries.fold(keys_of, add, (zeros + MASK_VALUE, zeros, jnp.zeros(q.shape, jnp.float32)))
    total = jnp.maximum(total, 1)  # It is less only for a query with no key.
    queries.write(out, output * (1 / total)[:, None])
    queries.write(log_total, maximum + jnp.log(total))


def _query_grad_kernel(
    keys_of: Spans,
    query: Any,
    key: Any,
    value: Any,
    out_grad: Any,
    log_total: Any,
    out: Any,
    query_grad: Any,
    mean_grad: Any,
) -> None:
    """Also writes `mean_grad`: the gradient of each query's weights, averaged by those weights."""
    queries = _Block.of_this_program(query.shape[1])
    q, grad, normaliser = queries.read(query), queries.read(out_grad), queries.read(log_total)
    mean = (grad.astype(jnp.float32) * queries.read(out).astype(jnp.float32)).sum(1)

    def add(keys: _Block, mask: Array, total: Array) -> Array:
        k = keys.read(key)
        weights = jnp.where(mask, jnp.exp(_dot(q, k.T) - normaliser[:, None]), 0)
        return total + _dot(weights * (_dot(grad, keys.read(value).T) - mean[:, None]), k)

    queries.write(query_grad, queries.fold(keys_of, add, jnp.zeros(q.shape, jnp.float32)))
    queries.write(mean_grad, mean)


def _key_value_grad_kernel(
    queries_of: Spans,
    query: Any,
    key: Any,
    value: Any,
    out_grad: Any,
    log_total: Any,
    mean_grad: Any,
    key_grad: Any,
    value_grad: Any,
) -> None:
    keys = _Block.of_this_program(key.shape[1])
    k, v = keys.read(key), keys.read(value)

    def add(queries: _Block, mask: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        q, grad = queries.read(query), queries.read(out_grad)
        weights = jnp.where(mask, jnp.exp(_dot(k, q.T) - queries.read(log_total)[None]), 0)  # [keys, queries]
        scores_grad = weights * (_dot(v, grad.T) - queries.read(mean_grad)[None])
        return totals[0] + _dot(scores_grad, q), totals[1] + _dot(weights, grad)

    zeros = jnp.zeros(k.shape, jnp.float32)
    key_total, value_total = keys.fold(queries_of, add, (zeros, zeros))
    keys.write(key_grad, key_total)
    keys.write(value_grad, value_total)
