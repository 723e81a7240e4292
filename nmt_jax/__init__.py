"""Machine translation with JAX. The names here are the public API; every submodule is internal."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nmt_jax.api import TrainResult, distill, prepare, register, train
    from nmt_jax.config.keys import key
    from nmt_jax.config.loading import default_config
    from nmt_jax.config.model import ModelConfig, TransformerConfig
    from nmt_jax.documents import DocumentResult, translate_document
    from nmt_jax.errors import UserError
    from nmt_jax.evaluation.comparison import SystemScores
    from nmt_jax.evaluation.evaluate import EvaluationResult, evaluate
    from nmt_jax.evaluation.robustness import RobustnessRow
    from nmt_jax.exporters import export
    from nmt_jax.inference.request import MemoryMatch, Request, Translation
    from nmt_jax.inference.translator import Translator
    from nmt_jax.metrics.base import EvalSet, Metric
    from nmt_jax.models.attention import Attention
    from nmt_jax.models.base import DecoderOutput, Model, ModelSpec
    from nmt_jax.models.ops import DropoutRng, dropout
    from nmt_jax.models.transformer import Transformer
    from nmt_jax.problems import Problem
    from nmt_jax.records import Batch, Issue
    from nmt_jax.runtime import configure_process
    from nmt_jax.server import serve
    from nmt_jax.training.callback import Callback
    from nmt_jax.training.loss import Loss, LossSums
    from nmt_jax.training.prepare import PrepareResult
    from nmt_jax.training.trainer import Trainer
    from nmt_jax.workflows.cleaning import CleanResult, clean

__all__ = [
    "Attention",
    "Batch",
    "Callback",
    "CleanResult",
    "DecoderOutput",
    "DocumentResult",
    "DropoutRng",
    "EvalSet",
    "EvaluationResult",
    "Issue",
    "Loss",
    "LossSums",
    "MemoryMatch",
    "Metric",
    "Model",
    "ModelConfig",
    "ModelSpec",
    "PrepareResult",
    "Problem",
    "Request",
    "RobustnessRow",
    "SystemScores",
    "TrainResult",
    "Trainer",
    "Transformer",
    "TransformerConfig",
    "Translation",
    "Translator",
    "UserError",
    "clean",
    "configure_process",
    "default_config",
    "distill",
    "dropout",
    "evaluate",
    "export",
    "key",
    "prepare",
    "register",
    "serve",
    "train",
    "translate_document",
]

# Each name is imported on first use, so that a command which needs no JAX starts at once.
_MODULES = {
    "Attention": "models.attention",
    "Batch": "records",
    "Callback": "training.callback",
    "CleanResult": "workflows.cleaning",
    "DecoderOutput": "models.base",
    "DocumentResult": "documents",
    "DropoutRng": "models.ops",
    "EvalSet": "metrics.base",
    "EvaluationResult": "evaluation.evaluate",
    "Issue": "records",
    "Loss": "training.loss",
    "LossSums": "training.loss",
    "MemoryMatch": "inference.request",
    "Metric": "metrics.base",
    "Model": "models.base",
    "ModelConfig": "config.model",
    "ModelSpec": "models.base",
    "PrepareResult": "training.prepare",
    "Problem": "problems",
    "Request": "inference.request",
    "RobustnessRow": "evaluation.robustness",
    "SystemScores": "evaluation.comparison",
    "TrainResult": "api",
    "Trainer": "training.trainer",
    "Transformer": "models.transformer",
    "TransformerConfig": "config.model",
    "Translation": "inference.request",
    "Translator": "inference.translator",
    "UserError": "errors",
    "clean": "workflows.cleaning",
    "configure_process": "runtime",
    "default_config": "config.loading",
    "distill": "api",
    "dropout": "models.ops",
    "evaluate": "evaluation.evaluate",
    "export": "exporters",
    "key": "config.keys",
    "prepare": "api",
    "register": "api",
    "serve": "server",
    "train": "api",
    "translate_document": "documents",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'nmt_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nmt_jax.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
