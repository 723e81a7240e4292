"""The `jax` format: a model folder, and beside it the whole search as one `jax.export` function for each length."""

import contextlib
import importlib.resources
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from etils import epath

from nmt_jax.checkpoints import inventory, model_folder
from nmt_jax.checkpoints.load import network_of, with_dtype
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.errors import UserError, argument
from nmt_jax.exporters import tokenizer
from nmt_jax.inference.backends import jax_programs
from nmt_jax.inference.backends.base import SearchOptions
from nmt_jax.io import writing
from nmt_jax.models.params import Weights

FORMAT_VERSION = 1
_SCRIPT, _TOKENS = "translate.py", "tokens.json"
_FUNCTIONS = {length: f"search_{length}.jaxexport" for length in jax_programs.BUCKETS}
_PLATFORMS = ("cpu", "cuda", "tpu")


def save(folder: epath.Path, model: StoredModel, dtype: str | None) -> None:
    """Writes the export into the empty `folder`."""
    if further_streams := model.config.model.other_inputs:
        raise UserError(
            f"This model reads {further_streams[0]}, and {argument('format', 'jax')} takes one plain source. "
            f"Give {argument('format', 'model')}."
        )
    if model.vocab.tokenizer_spec().tokenizer_json:
        raise UserError(
            f"{argument('format', 'jax')}, the default, cannot hold a language model's tokenizer and prompt. "
            f"Give {argument('format', 'hf')}, ctranslate2 or model."
        )
    model = with_dtype(model, dtype)
    network, decode = network_of(model), model.config.decode
    options = SearchOptions(decode.beam, decode.length_penalty)

    @jax.jit
    def search(weights: Weights, tokens: jax.Array, lengths: jax.Array) -> tuple[jax.Array, jax.Array]:
        inputs = jax_programs.SearchInputs((tokens, lengths))
        hypotheses = jax_programs.search([network.bind(weights)], model.vocab.special, model.config, inputs, options)
        return hypotheses.tokens[:, 0], hypotheses.scores[:, 0]

    model_folder.save(folder, model)
    weights = {name: jax.ShapeDtypeStruct(weight.shape, weight.dtype) for name, weight in model.weights.items()}
    (batch,) = jax.export.symbolic_shape("batch")
    for length, name in _FUNCTIONS.items():
        tokens, lengths = (jax.ShapeDtypeStruct(shape, jnp.int32) for shape in ((batch, length), (batch,)))
        with _without_source_paths():
            exported = jax.export.export(search, platforms=_PLATFORMS)(weights, tokens, lengths)
        writing.write_bytes(folder / name, bytes(exported.serialize()))
    writing.write_bytes(folder / _SCRIPT, (importlib.resources.files(__package__) / "standalone.py").read_bytes())
    writing.write_json(folder / _TOKENS, model.vocab.tokenizer_spec().tokens_by_side)
    manifest = {
        "format_version": FORMAT_VERSION,
        "jax_version": jax.__version__,
        "platforms": _PLATFORMS,
        "functions": _FUNCTIONS,
        "weights": model_folder.WEIGHTS,
        "tokens": _TOKENS,
        "tokenizer": tokenizer.save(folder, model.vocab),
    }
    writing.write_json(folder / inventory.JAX_MANIFEST, manifest)


@contextlib.contextmanager
def _without_source_paths() -> Iterator[None]:
    """Keeps Python stacks, with this machine's absolute paths, out of the functions that are lowered meanwhile."""
    option = "jax_traceback_in_locations_limit"
    frames = jax.config.values[option]
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, frames)
