"""Matrix products, attention, the softmax's denominator and dropout, each in the form that XLA runs fastest."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float, Int, UInt32

from nmt_jax.parallel import mesh as meshes

BRANCH_GAIN = 0.3  # A residual branch starts small, so that early steps train a shallow network.
MASK_VALUE = -1e9  # The attention logit of a masked key.
_FEW_TOKENS = 64  # Up to this many, as in decoding, a CPU multiplies faster with the operands swapped.
_MAX_LOGITS, _MAX_GPU_LOGITS = 2**27, 2**29  # How many a device holds at once in training.


def dot(x: Array, y: Array, y_axis: int, result: Any = jnp.float32) -> Array:
    """Contracts the last axis of `x` with axis `y_axis` (0 or 1) of the last two of `y`. Other axes are batch axes.

    Every floating-point product goes through here. At XLA's default precision, float32 inputs would be rounded to TF32
    on a recent GPU, and to bfloat16 on a TPU. A float32 result is more exact than bfloat16, and faster on a CPU.
    """
    batch = tuple(range(x.ndim - 2))
    axes = ((x.ndim - 1,), (len(batch) + y_axis,)), (batch, batch)
    precision = lax.Precision.HIGHEST if jnp.float32 in (x.dtype, y.dtype) else None
    return lax.dot_general(x, y, axes, precision, preferred_element_type=result)


def _activation_dot(x: Array, y: Array, y_axis: int) -> Array:
    """A `dot` whose result is stored in the inputs' dtype on an accelerator, which is bound by memory bandwidth."""
    return dot(x, y, y_axis, jnp.float32 if meshes.platform() == "cpu" else x.dtype).astype(jnp.float32)


def materialize(x: Array) -> Array:
    """Pins `x` to row-major layout on a CPU, whose fast kernels take no product with a transpose folded into it."""
    if meshes.platform() != "cpu" or meshes.is_partitioning():  # The partitioner would gather all of `x` to pin it.
        return x
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))


def store_as(x: Array, dtype: Any) -> Array:
    """Casts `x`, and has it stored so. XLA would otherwise keep float32 in memory wherever that spares it a cast."""
    return x if x.dtype == dtype else lax.optimization_barrier(x.astype(dtype))


@jax.custom_vjp
def gradient_barrier(tree: Any) -> Any:
    """Returns `tree`. The backward pass finishes the gradients of all its arrays before it uses any."""
    return tree


gradient_barrier.defvjp(lambda tree: (tree, None), lambda _, gradients: (lax.optimization_barrier(gradients),))


def as_bits(x: Array) -> Array:
    """Views bfloat16 as uint16 on a CPU, which would otherwise convert a whole array to read or write a slice."""
    return x.view(jnp.uint16) if x.dtype == jnp.bfloat16 and meshes.platform() == "cpu" else x


def from_bits(x: Array) -> Array:
    """Undoes `as_bits`."""
    return x.view(jnp.bfloat16) if x.dtype == jnp.uint16 else x


def _weight_gradient(grad: Float[Array, "tokens out"], x: Float[Array, "tokens in"]) -> Float[Array, "out in"]:
    if grad.shape[-1] < x.shape[-1]:
        return materialize(dot(materialize(grad.mT), x, 0))
    return materialize(dot(materialize(x.mT), grad, 0)).mT


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul(x: Float[Array, "tokens in"], weight: Float[Array, "out in"], dtype: str) -> Float[Array, "tokens out"]:
    """Returns `x @ weight.T`. The inputs of the forward and of both backward products are cast to `dtype`."""
    few = isinstance(x.shape[0], int) and x.shape[0] <= _FEW_TOKENS
    if few and meshes.platform() == "cpu":
        # A CPU's kernel first copies its second operand into blocks. Here, transposing the result costs less than that.
        return materialize(dot(weight.astype(dtype), x.astype(dtype), 1)).T
    return _matmul_forward(x, weight, dtype)[0]


def _matmul_forward(x: Array, weight: Array, dtype: str) -> tuple[Array, tuple[Array, ...]]:
    # A gradient must have its argument's dtype, and only arrays can be saved.
    like_x, like_weight = jnp.zeros(0, x.dtype), jnp.zeros(0, weight.dtype)
    x, weight = x.astype(dtype), weight.astype(dtype)
    return _activation_dot(x, weight, 1), (x, weight, like_x, like_weight)


def _matmul_backward(dtype: str, saved: tuple[Array, ...], grad: Array) -> tuple[Array, Array]:
    x, weight, like_x, like_weight = saved
    grad = grad.astype(dtype)
    return _activation_dot(grad, weight, 0).astype(like_x.dtype), _weight_gradient(grad, x).astype(like_weight.dtype)


matmul.defvjp(_matmul_forward, _matmul_backward)


def int8_matmul(
    x: Float[Array, "tokens in"], weight: Int[Array, "out in"], scale: Float[Array, " out"]
) -> Float[Array, "tokens out"]:
    """Returns `x @ (weight * scale).T`, multiplied in int8. Each token has a scale that no other affects."""
    x_scale = jnp.maximum(jnp.abs(x).max(axis=-1, keepdims=True), 1e-12) / 127
    rounded = jnp.round(x / x_scale).astype(jnp.int8)
    return jnp.einsum("ti,oi->to", rounded, weight, preferred_element_type=jnp.int32) * x_scale * scale


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def log_partition(x: Array, table: Array, mask: Array, dtype: str) -> Array:
    """Returns the sum of `logsumexp(x @ table.T)` over the rows of `x` where `mask` is true.

    It takes the rows in chunks, and each chunk's gradients with it, so no logit is kept or computed twice.
    """
    return _log_partition_forward(x, table, mask, dtype)[0]


def _log_partition_forward(x: Array, table: Array, mask: Array, dtype: str) -> tuple[Array, tuple[Array, Array]]:
    x, table = x.astype(dtype), table.astype(dtype)
    # Columns of ones make one product give both the sum and the gradient's weighted mean, which spares a CPU a pass
    # over the logits. That pays only if they are not much fewer than the table's values, which must be copied.
    sums_by_product = meshes.platform() == "cpu" and 2 * len(x) > table.shape[1]
    with_ones = jnp.concatenate([table, jnp.ones((len(table), 16), dtype)], 1)

    def chunk(x: Array, mask: Array) -> tuple[tuple[Array, Array], Array]:
        logits = meshes.constrain(_activation_dot(x, table, 1), "rows", "vocab")
        max_logit = logits.max(-1, keepdims=True)
        exponentials = jnp.exp(logits - max_logit)
        weights = exponentials.astype(dtype)
        if sums_by_product:
            sums = dot(weights, with_ones, 0)
            weighted, total = sums[:, :-16], sums[:, -1:]
        else:
            weighted, total = dot(weights, table, 0), exponentials.sum(-1, keepdims=True)
        scale = mask[:, None] / total
        value = ((jnp.log(total) + max_logit)[:, 0] * mask).sum()
        return (value, _weight_gradient(weights, (x * scale).astype(dtype))), weighted * scale

    def accumulate(totals: Any, rows: tuple[Array, Array]) -> tuple[Any, Array]:
        terms, x_grad = chunk(*rows)
        return jax.tree.map(jnp.add, totals, terms), x_grad

    count = logit_chunk_count(len(x), len(table))
    if count == 1:
        (value, table_grad), x_grad = chunk(x, mask)
        return value, (x_grad, table_grad)
    chunks = in_chunks(x, count), in_chunks(mask, count)
    (value, table_grad), x_grad = lax.scan(accumulate, (jnp.float32(0), jnp.zeros(table.shape)), chunks)
    return value, (x_grad.swapaxes(0, 1).reshape(x.shape), table_grad)


def logit_chunk_count(tokens: int, vocab_size: int) -> int:
    """Returns the number of equal chunks in which a device has room for the logits of that many tokens."""
    most = _MAX_GPU_LOGITS if meshes.platform() == "gpu" else _MAX_LOGITS
    needed = math.ceil(tokens * vocab_size / (most * meshes.partition_count()))
    return next((count for count in range(needed, tokens) if tokens % count == 0), tokens)


def in_chunks(x: Array, count: int) -> Array:
    """Splits the first axis into `count` chunks, each of which spans all devices."""
    return x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1)


def _log_partition_backward(dtype: str, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array, None]:
    return saved[0] * grad, saved[1] * grad, None


log_partition.defvjp(_log_partition_forward, _log_partition_backward)


def _mix(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """An integer hash: each bit of the input flips each bit of the output about half of the time."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * jnp.uint32(0x846CA68B)
    return x ^ (x >> 16)


class DropoutRng:
    """Random bits as a hash of (seed, draw, index): cheaper than threefry to compile and run, and alike on any mesh."""

    def __init__(self, *seeds: int | Array, shard: int | Array = 0) -> None:
        """With `shard`, each draw is that shard of a larger draw which is split along its first axis."""
        self._shard = jnp.asarray(shard).astype(jnp.uint32)
        self._key = jnp.uint32(0)
        for seed in seeds:
            self._key = _mix(self._key + jnp.asarray(seed).astype(jnp.uint32) + jnp.uint32(0x9E3779B9))
        self._draws = 0

    def branch(self, number: int | Array) -> "DropoutRng":
        """Returns an independent generator for each `number`, which may be traced."""
        return DropoutRng(self._key, number, shard=self._shard)

    def bits(self, shape: tuple[int, ...]) -> UInt32[Array, "..."]:
        """Returns new random bits on each call."""
        self._draws += 1
        key = _mix(self._key + jnp.uint32(self._draws))
        size = math.prod(shape)
        index = lax.iota(jnp.uint32, size).reshape(shape) + self._shard * jnp.uint32(size)
        return _mix(index * jnp.uint32(0x9E3779B1) ^ key)

    def with_shared_columns(self, columns: int) -> "DropoutRng":
        """Returns a generator for [rows, length, width] whose first `columns` hold one sequence that all shards have.

        That sequence gets the same bits on every shard, however many rows it is dealt out over.
        """
        return _WithSharedColumns(self, DropoutRng(self._key), columns) if columns else self

    def uniform(self, shape: tuple[int, ...], std: float) -> Array:
        """Returns uniform values of mean 0 and standard deviation `std`."""
        return ((self.bits(shape) >> 8).astype(jnp.float32) / 2**23 - 1) * (std * math.sqrt(3))


class _WithSharedColumns(DropoutRng):
    def __init__(self, of_shard: DropoutRng, shared: DropoutRng, columns: int) -> None:
        self._of_shard, self._shared, self._columns = of_shard, shared, columns

    def bits(self, shape: tuple[int, ...]) -> UInt32[Array, "rows length width"]:
        rows, length, width = shape
        shared = self._shared.bits((rows, self._columns, width))
        return jnp.hstack([shared, self._of_shard.bits((rows, length - self._columns, width))])


def dropout(x: Array, rate: float, rng: DropoutRng | None) -> Array:
    """Zeroes a share `rate` of `x` and keeps its mean. With no `rng`, as outside training, it returns `x`."""
    if rng is None or not rate:
        return x
    return jnp.where(rng.bits(x.shape) >= jnp.uint32(int(rate * 2**32)), x / (1 - rate), 0)


def soft_cap(x: Array, cap: float) -> Array:
    """Squashes logits into the range from `-cap` to `cap`. A cap of 0 leaves them as they are."""
    return cap * jnp.tanh(x / cap) if cap else x


def unit_rms(x: Array, epsilon: float) -> Array:
    """Scales the last axis to a root mean square of one."""
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + epsilon)


@functools.partial(jax.custom_vjp, nondiff_argnums=(5,))
def attend(query: Array, key: Array, value: Array, mask: Array, bias: Array | None, dtype: str) -> Array:
    """Softmax attention over [rows, heads, length, depth] arrays.

    `mask` is [rows, queries, keys], and `bias` is [heads, queries, keys].
    """
    return _attend_forward(query, key, value, mask, bias, dtype)[0]


def attention_dtype(dtype: str) -> str:
    """Returns the dtype of attention's products. A CPU loses more time in casting such small matrices than it saves."""
    return "bfloat16" if dtype != "float32" and meshes.platform() != "cpu" else "float32"


def _attend_forward(
    query: Array, key: Array, value: Array, mask: Array, bias: Array | None, dtype: str
) -> tuple[Array, Any]:
    query, key, value = (x.astype(attention_dtype(dtype)) for x in (query, key, value))
    scores = dot(query, key, 1)
    scores = jnp.where(mask[:, None], scores if bias is None else scores + bias, MASK_VALUE)
    weights = jnp.exp(scores - scores.max(-1, keepdims=True))
    total, weights = weights.sum(-1, keepdims=True), weights.astype(value.dtype)
    out = _activation_dot(weights, value, 0) / total
    return out, (query, key, value, bias, weights, total, out)


def _attend_backward(dtype: str, saved: Any, grad: Array) -> tuple[Array, Array, Array, None, Array | None]:
    query, key, value, bias, weights, total, out = saved
    grad = (grad / total).astype(value.dtype)
    scores_grad = weights * (dot(grad, value, 1) - (grad * out).sum(-1, keepdims=True))
    bias_grad = None if bias is None else scores_grad.sum(0)
    scores_grad = scores_grad.astype(value.dtype)
    query_grad, key_grad = _activation_dot(scores_grad, key, 0), _weight_gradient(scores_grad, query)
    return query_grad, key_grad, _weight_gradient(weights, grad), None, bias_grad


attend.defvjp(_attend_forward, _attend_backward)


def attend_with_cap(query: Array, key: Array, value: Array, mask: Array, cap: float, dtype: str) -> Array:
    """As `attend`, with a soft cap on the logits and no bias."""
    query, key, value = (x.astype(attention_dtype(dtype)) for x in (query, key, value))
    scores = jnp.where(mask[:, None], soft_cap(dot(query, key, 1), cap), MASK_VALUE)
    return dot(jax.nn.softmax(scores).astype(value.dtype), value, 0)
