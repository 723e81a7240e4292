"""Parts a corpus into its good pairs and its noise. `data/noise/` tells which is which."""

from nmt_jax.workflows.cleaning.job import CleanResult, clean

__all__ = ["CleanResult", "clean"]
