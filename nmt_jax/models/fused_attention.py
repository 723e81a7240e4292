"""Attention over packed rows in one kernel, which never stores its scores: cuDNN's on a GPU, and splash on a TPU."""

import functools

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.parallel import mesh as meshes

Heads = Float[Array, "rows heads length head"]
Segments = Int[Array, "rows length"]


def attention_mask(queries: Segments, keys: Segments, causal: bool) -> Bool[Array, "rows queries keys"]:
    """A token sees those of its own example."""
    same = jnp.equal(queries[:, :, None], keys[:, None, :])
    return same & jnp.tri(same.shape[1], dtype=bool) if causal else same


def attend(query: Heads, key: Heads, value: Heads, segments: tuple[Segments, Segments], causal: bool) -> Heads:
    """As `ops.attend` with that `visibility`, in bfloat16. The compiler cannot split a kernel, so this does."""
    kernel = functools.partial(_padded, on_tpu=meshes.platform() == "tpu", causal=causal)
    if meshes.is_partitioning():
        rows, heads = PartitionSpec(meshes.BATCH_AXES), PartitionSpec(meshes.BATCH_AXES, "tensor")
        return jax.shard_map(kernel, in_specs=(heads, rows), out_specs=heads, check_vma=False)(
            (query, key, value), segments
        )
    return kernel((query, key, value), segments)


def _padded(arrays: tuple[Heads, ...], segments: tuple[Segments, ...], *, on_tpu: bool, causal: bool) -> Heads:
    """What is added belongs to no example, as a row's own padding does."""
    block = 128 if on_tpu else 8

    def pad(x: Array, axis: int) -> Array:
        return jnp.pad(x, [(0, -size % block * (place == axis)) for place, size in enumerate(x.shape)])

    query, key, value = (pad(x.astype(jnp.bfloat16), 2) for x in arrays)
    of_queries, of_keys = (pad(x.astype(jnp.int32), 1) for x in segments)
    out = (_splash if on_tpu else _cudnn)(query, key, value, of_queries, of_keys, causal)
    return out[:, :, : arrays[0].shape[2]].astype(jnp.float32)


def _cudnn(query: Heads, key: Heads, value: Heads, of_queries: Segments, of_keys: Segments, causal: bool) -> Heads:
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    visible = attention_mask(of_queries, of_keys, causal)
    visible |= ~visible.any(-1, keepdims=True)  # Padding that sees nothing would have no finite gradient.
    return jax.nn.dot_product_attention(
        query, key, value, mask=visible[:, None], scale=1.0, implementation="xla" if _is_simulated() else "cudnn"
    ).swapaxes(1, 2)


def _splash(query: Heads, key: Heads, value: Heads, of_queries: Segments, of_keys: Segments, causal: bool) -> Heads:
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    shape = query.shape[2], key.shape[2]
    mask = splash.MultiHeadMask([(splash.CausalMask if causal else splash.FullMask)(shape)] * query.shape[1])
    rows, columns = (next(block for block in (512, 256, 128) if length % block == 0) for length in shape)
    blocks = splash.BlockSizes(rows, columns, block_q_dkv=rows, block_kv_dkv=columns, use_fused_bwd_kernel=True)
    kernel = splash.make_splash_mha_single_device(mask, block_sizes=blocks, interpret=_is_simulated())
    return jax.vmap(kernel)(query, key, value, splash.SegmentIds(of_queries, of_keys))


def _is_simulated() -> bool:
    """Whether a CPU stands in for the device, as it does in tests."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return (device.device_kind if device else jax.default_backend()) == "cpu"
