"""The architectures, by the name that `model.name` gives. Their config classes are in `config.model.MODEL_CONFIGS`."""

import dataclasses
import inspect

from nmt_jax.config.model import ModelConfig, register_config
from nmt_jax.errors import UserError
from nmt_jax.models.base import Model
from nmt_jax.models.prompted import PromptedTransformer
from nmt_jax.models.rnn import Rnn
from nmt_jax.models.transformer import Transformer
from nmt_jax.registry import Registry

ARCHITECTURES: Registry[type[Model]] = Registry("architecture")
ARCHITECTURES.add(Transformer.name, Transformer, built_in=True)
ARCHITECTURES.add(PromptedTransformer.name, PromptedTransformer, built_in=True)
ARCHITECTURES.add(Rnn.name, Rnn, built_in=True)


def register_architecture(model_class: type[Model]) -> None:
    """Makes `model.name=NAME` select `model_class`, and makes the fields of its `config_class` config keys."""
    title, config_class = model_class.__name__, model_class.config_class
    if "name" not in vars(model_class):
        raise UserError(f'{title} has no name of its own. Give it one, as in name = "{title.lower()}".')
    if inspect.isabstract(model_class):
        raise UserError(f"{title} must implement {', '.join(sorted(model_class.__abstractmethods__))}.")
    if not (isinstance(config_class, type) and issubclass(config_class, ModelConfig)):
        raise UserError(f"{title}.config_class is {config_class!r}, but it must be a subclass of ModelConfig.")
    fields = {field.name for field in dataclasses.fields(config_class)}
    annotations = inspect.get_annotations(config_class)
    if any(name not in fields and "ClassVar" not in str(annotation) for name, annotation in annotations.items()):
        raise UserError(f"{config_class.__name__} is no dataclass. Put @dataclasses.dataclass(frozen=True) above it.")
    register_config(model_class.name, config_class)
    ARCHITECTURES.add(model_class.name, model_class)
