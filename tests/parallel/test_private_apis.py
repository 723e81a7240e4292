"""These fail when JAX or NumPy moves one of the private names that have no public equivalent."""

import sys
from pathlib import Path

import portpicker
import pytest

from nmt_jax.parallel import cpu
from tests import helpers

COORDINATOR = """
import os, sys, jax
from nmt_jax.parallel import coordinator

assert coordinator.client() is None
address = sys.argv[1]
jax.distributed.initialize(address, 1, 0, cluster_detection_method="deactivate", coordinator_bind_address=address)
client = coordinator.client()
client.key_value_set("folder/key", "value")
client.wait_at_barrier("barrier", 10_000)
print(coordinator.process_id(), client.blocking_key_value_get("folder/key", 10_000), client.key_value_dir_get("folder"))
client.key_value_delete("folder/")
print(client.key_value_dir_get("folder"))
"""


def test_the_coordinators_store_has_the_methods_that_hosts_use():
    address = f"127.0.0.1:{portpicker.pick_unused_port()}"
    printed = helpers.process("-c", COORDINATOR, address, command=[sys.executable]).out
    assert printed.splitlines() == ["0 value [('folder/key', 'value')]", "[]"]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lists the processor's features in a file.")
def test_numpy_knows_of_bfloat16_what_the_kernel_does():
    assert cpu.has_bfloat16() == ("avx512_bf16" in Path("/proc/cpuinfo").read_text())
