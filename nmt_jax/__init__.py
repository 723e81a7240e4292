"""Machine translation with JAX. The names here are the public API; every submodule is internal."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nmt_jax.api import TrainResult, train
    from nmt_jax.config.loading import default_config
    from nmt_jax.errors import UserError
    from nmt_jax.inference.results import Translation
    from nmt_jax.inference.translator import Translator
    from nmt_jax.problems import Problem, register

__all__ = ["Problem", "TrainResult", "Translation", "Translator", "UserError", "default_config", "register", "train"]

# Imported on first use, so that a command which needs no JAX starts at once.
_HOMES = {
    "Problem": "problems",
    "TrainResult": "api",
    "Translation": "inference.results",
    "Translator": "inference.translator",
    "UserError": "errors",
    "default_config": "config.loading",
    "register": "problems",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nmt_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nmt_jax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
