"""Models in the layout of `transformers`, mapped onto our Transformer: one module a family. None imports JAX."""

from collections.abc import Callable

from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.checkpoints.pretrained import m2m100, marian, nllb, t5
from nmt_jax.checkpoints.pretrained.mapping import Converted
from nmt_jax.checkpoints.pretrained.repository import PREFIX, Repository
from nmt_jax.config.layers import Layers, resolve
from nmt_jax.errors import UserError

__all__ = ["PREFIX", "load"]


def _m2m100_or_nllb(repository: Repository) -> Converted:
    """Reads either of the two families that share a `model_type`. Only M2M-100 has a vocab.json."""
    return (m2m100 if repository.find("vocab.json") else nllb).read(repository)


# By the `model_type` in config.json.
READERS: dict[str, Callable[[Repository], Converted]] = {
    "t5": t5.read,
    "mt5": t5.read,
    "marian": marian.read,
    "m2m_100": _m2m100_or_nllb,
}


def load(name: str) -> StoredModel:
    """Opens `hf:NAME[@REVISION]` or `hf:FOLDER`. A weight is read from its file only when it is used."""
    repository = Repository(name)
    model_type = repository.config.typed("model_type", str)
    if model_type not in READERS:
        raise UserError(
            f"{name} is a model of type {model_type!r}. "
            "Give a T5, mT5, MADLAD-400, Marian, M2M-100, SMaLL-100 or NLLB-200 model."
        )
    search = {
        "decode.beam": repository.generation.size("num_beams", 4),
        "decode.length_penalty": repository.generation.typed("length_penalty", float, 1.0),
    }
    origin = repository.origin()
    settings, vocab, weights = READERS[model_type](repository)
    try:
        config = resolve(Layers(saved={**search, **settings, **origin}))
    except UserError as error:
        raise UserError(f"{name} has a setting that nmt-jax cannot express: {error}") from None
    return StoredModel(config, vocab, weights, step=0)
