"""The few operations that decide the speed of a step, each in the form that XLA runs fastest."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float, Int, UInt32


def _dot(x: Array, y: Array, y_axis: int) -> Array:
    """Contracts the last axis of `x`. A float32 result is both more exact and, on a CPU, faster than bfloat16."""
    batch = tuple(range(x.ndim - 2))
    axes = ((x.ndim - 1,), (len(batch) + y_axis,)), (batch, batch)
    return lax.dot_general(x, y, axes, preferred_element_type=jnp.float32)


def _pinned(x: Array) -> Array:
    """XLA folds a transpose into the product beside it, but its fast CPU kernels do not take that form."""
    row_major = Layout(tuple(range(x.ndim)))
    return lax.platform_dependent(x, cpu=lambda x: with_layout_constraint(x, row_major), default=lambda x: x)


def _weight_gradient(grad: Float[Array, "tokens out"], x: Float[Array, "tokens in"]) -> Float[Array, "out in"]:
    if grad.shape[-1] < x.shape[-1]:
        return _pinned(_dot(_pinned(grad.mT), x, 0))
    return _pinned(_dot(_pinned(x.mT), grad, 0)).mT


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul(x: Float[Array, "tokens in"], weight: Float[Array, "out in"], dtype: str) -> Float[Array, "tokens out"]:
    """`x @ weight.T`, with the inputs of the forward and of both backward products rounded to `dtype`."""
    return _matmul_forward(x, weight, dtype)[0]


def _matmul_forward(x: Array, weight: Array, dtype: str) -> tuple[Array, tuple[Array, Array]]:
    x, weight = x.astype(dtype), weight.astype(dtype)
    return _dot(x, weight, 1), (x, weight)


def _matmul_backward(dtype: str, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, weight = saved
    grad = grad.astype(dtype)
    return _dot(grad, weight, 0), _weight_gradient(grad, x)


matmul.defvjp(_matmul_forward, _matmul_backward)


def int8_matmul(
    x: Float[Array, "tokens in"], weight: Int[Array, "out in"], scale: Float[Array, " out"]
) -> Float[Array, "tokens out"]:
    """`x @ (weight * scale).T` in integers. Each token has its own scale, so its batch does not affect it."""
    x_scale = jnp.maximum(jnp.abs(x).max(axis=-1, keepdims=True), 1e-12) / 127
    rounded = jnp.round(x / x_scale).astype(jnp.int8)
    return jnp.einsum("ti,oi->to", rounded, weight, preferred_element_type=jnp.int32) * x_scale * scale


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def log_partition(x, table, weights, dtype):
    return _lp_forward(x, table, weights, dtype)[0]


def _lp_forward(x, table, weights, dtype):
    x, table = x.astype(dtype), table.astype(dtype)
    logits = _dot(x, table, 1)
    top = logits.max(-1, keepdims=True)
    e = jnp.exp(logits - top).astype(dtype)
    ones = jnp.ones((table.shape[0], 16), dtype)
    both = _dot(e, jnp.concatenate([table, ones], 1), 0)
    total = both[:, -1:]
    return (jnp.log(total) + top)[:, 0], (x, e, both[:, :-16], total)


def _lp_backward(dtype, saved, grad):
    x, e, mean, total = saved
    scale = grad[:, None] / total
    return mean * scale, _weight_gradient(e, (x * scale).astype(dtype)), None


log_partition.defvjp(_lp_forward, _lp_backward)


def _mix(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """An integer hash: each bit of the input flips each bit of the output about half of the time."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * jnp.uint32(0x846CA68B)
    return x ^ (x >> 16)


class Noise:
    """Random bits as a hash of (seed, draw, index): cheaper than threefry to compile and run, and alike on any mesh."""

    def __init__(self, *seeds: int | Array) -> None:
        self._key = jnp.uint32(0)
        for seed in seeds:
            self._key = _mix(self._key + jnp.asarray(seed).astype(jnp.uint32) + jnp.uint32(0x9E3779B9))
        self._draws = 0

    def bits(self, shape: tuple[int, ...]) -> UInt32[Array, "..."]:
        self._draws += 1
        key = _mix(self._key + jnp.uint32(self._draws))
        return _mix(lax.iota(jnp.uint32, math.prod(shape)).reshape(shape) * jnp.uint32(0x9E3779B1) ^ key)

    def uniform(self, shape: tuple[int, ...], deviation: float) -> Array:
        """Values of mean 0 and the given standard deviation."""
        return ((self.bits(shape) >> 8).astype(jnp.float32) / 2**23 - 1) * (deviation * math.sqrt(3))


def dropout(x: Array, rate: float, noise: Noise | None) -> Array:
    """Zeroes a share `rate` of `x` and keeps its mean. Without noise, that is outside training, it does nothing."""
    if noise is None or not rate:
        return x
    return jnp.where(noise.bits(x.shape) >= jnp.uint32(int(rate * 2**32)), x / (1 - rate), 0)


X = {"og": 0.3, "qg": 1.0, "eg": 1.0}


def unit_rms(x):
    return x * lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6)



@jax.custom_vjp
def attend(q, k, v, visible):
    return _af(q,k,v,visible)[0]
def _af(q,k,v,visible):
    dt = 'bfloat16' if 'abf' in X['v'] else 'float32'
    q,k,v=(x.astype(dt) for x in (q,k,v))
    s = jnp.where(visible[:,None], _dot(q,k,1), -1e9)
    e = jnp.exp(s - s.max(-1,keepdims=True))
    t = e.sum(-1,keepdims=True)
    e = e.astype(dt)
    o = _dot(e,v,0)/t
    return o,(q,k,v,e,t,o)
def _ab(r,g):
    q,k,v,e,t,o=r
    g=g/t
    d=(g*o).sum(-1,keepdims=True)
    g=g.astype(q.dtype)
    ds=(e*(_dot(g,v,1)-d)).astype(q.dtype)
    return _dot(ds,k,0),_weight_gradient(ds,q),_weight_gradient(e,g),None
attend.defvjp(_af,_ab)
