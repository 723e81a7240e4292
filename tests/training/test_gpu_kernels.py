"""The roofline, on a program whose costs can be worked out by hand."""

import dataclasses

import pytest

from nmt_jax.parallel.gpus import GPUS
from nmt_jax.training import gpu_kernels

HLO = """HloModule step

%fused (p: f32[1000,1000]) -> f32[1000,1000] {
  %p = f32[1000,1000]{1,0} parameter(0)
  ROOT %n = f32[1000,1000]{1,0} negate(%p)
}

%body (s: f32[1000,1000]) -> f32[1000,1000] {
  %s = f32[1000,1000]{1,0} parameter(0)
  %token = token[] outfeed(%s)
  ROOT %f = f32[1000,1000]{1,0} fusion(%s), kind=kLoop, calls=%fused
}

ENTRY %main (x: bf16[1000,4000], w: bf16[1000,4000]) -> f32[1000,1000] {
  %x = bf16[1000,4000]{1,0} parameter(0)
  %w = bf16[1000,4000]{1,0} parameter(1)
  %mm = (f32[1000,1000]{1,0}, s8[4096]{0}) custom-call(%x, %w), custom_call_target="__cublas$gemm", \
backend_config={"gemm_backend_config":{"dot_dimension_numbers":{"lhs_contracting_dimensions":["1"]}}}
  %y = f32[1000,1000]{1,0} get-tuple-element(%mm), index=0
  %sum = f32[1000,1000]{1,0} all-reduce-start(%y), to_apply=%add
  %all = (bf16[1000,4000]{1,0}, bf16[4000,4000]{1,0}) all-gather-start(%x), dimensions={0}
  ROOT %loop = f32[1000,1000]{1,0} while(%y), body=%body, backend_config={"known_trip_count":{"n":"5"}}
}
"""


def test_kernels_are_read_with_their_work_and_their_loops():
    matmul, all_reduce, all_gather, outfeed, fusion = gpu_kernels.read_kernels(HLO)
    assert (matmul.flops, [array.nbytes for array in matmul.outputs]) == (8 * 10**9, [4 * 10**6])
    assert (all_reduce.link_bytes(4), all_gather.link_bytes(4), matmul.link_bytes(4)) == (6e6, 24e6, 0)
    assert (fusion.launches, fusion.is_in_loop, matmul.is_in_loop) == (5, True, False)
    assert (outfeed.is_host_transfer, fusion.is_host_transfer) == (True, False)


def test_a_kernel_takes_a_launch_and_the_longest_of_its_bounds():
    gpu = dataclasses.replace(GPUS["h100"], memory_bytes_per_s=1e12 / 0.8, nvlink_bytes_per_s=1e9 / 0.8)
    matmul, all_reduce, _, _, fusion = gpu_kernels.read_kernels(HLO)
    seconds = [gpu_kernels.estimate_seconds([kernel], gpu, 1e12 / 0.7, 4) for kernel in (matmul, all_reduce, fusion)]
    assert seconds == pytest.approx([8e-3 + 2e-6, 6e-3 + 2e-6, 5 * (8e-6 + 2e-6)])
