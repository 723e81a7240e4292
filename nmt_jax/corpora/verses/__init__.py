"""Readers of scripture, whose texts are paired by verse reference. These modules need sil-machine."""

import importlib.util

from nmt_jax.errors import UserError

if not importlib.util.find_spec("machine"):
    raise UserError('Paratext projects and `build` need sil-machine. Run pip install "nmt-jax[scripture]".')
