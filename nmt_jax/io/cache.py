"""The per-user cache of downloads, prepared data and compiled programs."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Where downloads and compiled programs are kept: `NMT_JAX_CACHE`, or the platform's cache folder."""
    return Path(os.environ.get("NMT_JAX_CACHE") or platformdirs.user_cache_dir("nmt-jax"))
