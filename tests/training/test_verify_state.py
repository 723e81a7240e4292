"""The check that a state gets when it is saved and restored."""

import jax
import numpy as np

from nmt_jax.checkpoints.checksums import checksum
from nmt_jax.training.checkpoints import verify_state
from nmt_jax.training.step import TrainState


def test_a_state_of_many_sharded_arrays_has_the_checksum_of_the_host():
    arrays = list(np.random.default_rng(0).random((2000, 8, 8), np.float32))  # All in flight, these could deadlock.
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("fsdp",)), jax.P("fsdp"))
    sums, is_finite = verify_state(jax.device_put(TrainState(arrays, arrays[:1], arrays[:2]), sharding))
    assert sums == {"weights": checksum(arrays), "average": checksum(arrays[:1]), "optimizer": checksum(arrays[:2])}
    assert is_finite
