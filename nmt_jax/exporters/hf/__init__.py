"""The `hf` format: a folder that `transformers` opens, for a model that was imported from it.

Each module undoes the import of `checkpoints.pretrained`, from our config and vocabulary alone.
"""

import hashlib
import json
from typing import Any

from etils import epath

from nmt_jax.checkpoints import inventory, quantization, safetensors_files
from nmt_jax.checkpoints.load import with_dtype
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.config.schema import MAX_SOURCE_TOKENS, Config
from nmt_jax.errors import UserError, argument
from nmt_jax.exporters.hf import encoder_decoders, language_models
from nmt_jax.io import writing
from nmt_jax.vocab.imported import ImportedVocabulary
from nmt_jax.vocab.prompted import PromptedVocabulary

FORMAT_VERSION = 1
_CARD = "README.md"


def save(folder: epath.Path, model: StoredModel, dtype: str | None) -> None:
    """Writes the export into the empty `folder`."""
    dtype = dtype or quantization.dtype_of(model.weights)
    if dtype == "int8":
        raise UserError(f"`transformers` cannot open our int8. Give {argument('dtype', 'bfloat16')} or float32.")
    model, vocab = with_dtype(model, dtype), model.vocab
    if isinstance(vocab, PromptedVocabulary):
        published = language_models.convert(model.config, vocab, model.weights)
    elif isinstance(vocab, ImportedVocabulary):
        published = encoder_decoders.convert(model.config, vocab, model.weights)
    else:
        raise UserError(
            f"{argument('format', 'hf')} is for a model that comes from hf:NAME, and `transformers` has no class for "
            f"this one. Give {argument('format', 'ctranslate2')}, jax or model."
        )
    decode = model.config.decode
    search = {"num_beams": decode.beam, **({"length_penalty": decode.length_penalty} if decode.beam > 1 else {})}
    direction = vocab.direction._asdict() if vocab.direction and any(vocab.direction) else {}
    card = _model_card(model.config, published.usage).encode()
    files: dict[str, Any] = {
        "config.json": {**published.config, **published.special_ids, "torch_dtype": dtype},
        "generation_config.json": {
            **published.special_ids,
            **published.generation,
            **search,
            "max_new_tokens": MAX_SOURCE_TOKENS // 2,
        },
        _CARD: card,
        **published.tokenizer_files,
        inventory.HF_MANIFEST: {
            "format_version": FORMAT_VERSION,
            "card_sha256": hashlib.sha256(card).hexdigest(),
            "direction": direction,
            **published.manifest,
        },
    }
    safetensors_files.write(folder / "model.safetensors", published.weights, {"format": "pt"})
    for name, content in files.items():
        writing.write_bytes(folder / name, content if isinstance(content, bytes) else writing.json_bytes(content))


def refuse_edited_card(folder: epath.Path, manifest: dict[str, Any]) -> None:
    """Raises UserError if someone has written in the model card of an earlier export, which is about to be replaced."""
    card = folder / _CARD
    if card.exists() and hashlib.sha256(card.read_bytes()).hexdigest() != manifest.get("card_sha256"):
        raise UserError(f"{card} has been edited, and would be lost. Move it, or give another {argument('output')}.")


def _model_card(config: Config, usage: str) -> str:
    """Returns a card that passes on the parent's licence, and says how to ask for a translation."""
    metadata = {"pipeline_tag": "translation", "license": config.origin.licence}
    header = "".join(f"{key}: {json.dumps(value)}\n" for key, value in metadata.items() if value)
    return f"---\n{header}---\n\nThis model comes from {config.origin.model}, and was exported by nmt-jax.\n\n{usage}\n"
