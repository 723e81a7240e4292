"""Models in the layout of `transformers`, mapped onto our Transformer: one module a family. None imports JAX."""

from collections.abc import Callable, Mapping
from typing import Any

from nmt_jax.checkpoints.inventory import HF_MANIFEST
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.checkpoints.pretrained import language_models, m2m100, marian, nllb, t5
from nmt_jax.checkpoints.pretrained.mapping import Converted
from nmt_jax.checkpoints.pretrained.repository import PREFIX, Repository
from nmt_jax.config.layers import Layers, resolve
from nmt_jax.config.schema import Config
from nmt_jax.errors import UserError
from nmt_jax.records import Direction

__all__ = ["PREFIX", "config_alone", "load"]


def _m2m100_or_nllb(repository: Repository) -> Converted:
    """Reads either of the two families that share a `model_type`. Only M2M-100 has a vocab.json."""
    return (m2m100 if repository.find("vocab.json") else nllb).read(repository)


# By the `model_type` in config.json.
READERS: dict[str, Callable[[Repository], Converted]] = {
    "t5": t5.read,
    "mt5": t5.read,
    "marian": marian.read,
    "m2m_100": _m2m100_or_nllb,
    **dict.fromkeys(language_models.MODEL_TYPES, language_models.read),
}


def load(name: str) -> StoredModel:
    """Opens `hf:NAME[@REVISION]` or `hf:FOLDER`. A weight is read from its file only when it is used."""
    repository = Repository(name)
    settings, vocab, weights = READERS[_model_type(repository)](repository)
    if exported := repository.json(HF_MANIFEST, optional=True).child("direction"):
        source, target, prefix = (exported.typed(field, str, None) for field in Direction._fields)
        vocab = vocab.for_direction(Direction(source or "", target or "", prefix))
        settings |= {"data.source_lang": source or "", "data.target_lang": target or ""}
    return StoredModel(_resolve(repository, settings), vocab, weights, step=0)


def config_alone(name: str) -> Config | None:
    """Returns the config of a decoder-only model, with `vocab.size`, and fetches no weights. Others give None."""
    repository = Repository(name)
    if _model_type(repository) not in language_models.MODEL_TYPES:
        return None
    return _resolve(repository, language_models.read_settings(repository))


def _model_type(repository: Repository) -> str:
    model_type: str = repository.config.typed("model_type", str)
    if model_type not in READERS:
        raise UserError(
            f"{repository.name} is a model of type {model_type!r}. Give a T5, mT5, MADLAD-400, Marian, M2M-100, "
            "SMaLL-100 or NLLB-200 model, or a dense Llama, Mistral, Qwen 2 or 3, Gemma 2 or 3, or Hunyuan."
        )
    return model_type


def _resolve(repository: Repository, settings: Mapping[str, Any]) -> Config:
    is_language_model = _model_type(repository) in language_models.MODEL_TYPES
    search = {
        "decode.beam": repository.generation.size("num_beams", 1 if is_language_model else 4),
        "decode.length_penalty": repository.generation.typed("length_penalty", float, 1.0),
    }
    origin = repository.origin()
    try:
        return resolve(Layers(saved={**search, **settings, **origin}))
    except UserError as error:
        raise UserError(f"{repository.name} has a setting that nmt-jax cannot express: {error}") from None
