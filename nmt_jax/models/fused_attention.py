"""Attention over packed rows in one kernel, which never stores its scores: our own on a GPU, and splash on a TPU."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float, Int

from nmt_jax.models.attention import attention_mask
from nmt_jax.parallel import mesh as meshes

Heads = Float[Array, "rows heads length head"]
Segments = Int[Array, "rows length"]


def attend(query: Heads, key: Heads, value: Heads, segments: tuple[Segments, Segments], causal: bool) -> Heads:
    """Softmax attention in bfloat16, masked by the segments of the queries and of the keys."""
    kernel: Callable[..., Heads] = functools.partial(_on_tpu if meshes.platform() == "tpu" else _on_gpu, causal=causal)
    if meshes.is_partitioning():  # The compiler cannot partition a custom kernel.
        rows, heads = PartitionSpec(meshes.BATCH_AXES), PartitionSpec(meshes.BATCH_AXES, "tensor")
        kernel = jax.shard_map(kernel, in_specs=(heads, rows), out_specs=heads, check_vma=False)
    return kernel(tuple(x.astype(jnp.bfloat16) for x in (query, key, value)), segments).astype(jnp.float32)


def _on_gpu(arrays: tuple[Heads, ...], segments: tuple[Segments, Segments], *, causal: bool) -> Heads:
    from nmt_jax.models import gpu_attention  # Pallas is slow to import.

    mask = attention_mask(*segments, causal) & (segments[0] > 0)[..., None]
    query, key, value = (x.swapaxes(1, 2) for x in arrays)
    return gpu_attention.attend(query, key, value, mask, interpret=_is_simulated()).swapaxes(1, 2)


def _on_tpu(arrays: tuple[Heads, ...], segments: tuple[Segments, Segments], *, causal: bool) -> Heads:
    """Pads the lengths to the kernel's block size, with segment 0 as a row's own padding has."""

    def pad(x: Array, axis: int) -> Array:
        return jnp.pad(x, [(0, -size % 128 if dim == axis else 0) for dim, size in enumerate(x.shape)])

    query, key, value = (pad(x, 2) for x in arrays)
    q_segments, kv_segments = (pad(x.astype(jnp.int32), 1) for x in segments)
    return _splash(query, key, value, q_segments, kv_segments, causal)[:, :, : arrays[0].shape[2]]


def _splash(query: Heads, key: Heads, value: Heads, q_segments: Segments, kv_segments: Segments, causal: bool) -> Heads:
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    shape = query.shape[2], key.shape[2]
    mask = splash.MultiHeadMask([(splash.CausalMask if causal else splash.FullMask)(shape)] * query.shape[1])
    rows, columns = (next(block for block in (512, 256, 128) if length % block == 0) for length in shape)
    blocks = splash.BlockSizes(rows, columns, block_q_dkv=rows, block_kv_dkv=columns, use_fused_bwd_kernel=True)
    kernel = splash.make_splash_mha_single_device(mask, block_sizes=blocks, interpret=_is_simulated())
    return jax.vmap(kernel)(query, key, value, splash.SegmentIds(q_segments, kv_segments))


def _is_simulated() -> bool:
    """Whether a CPU stands in for the device, as it does in tests."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return (device.device_kind if device else jax.default_backend()) == "cpu"
