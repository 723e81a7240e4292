"""Saves and opens a model: `model.json`, `vocab.model`, `weights.safetensors`, and any text profile and shortlist.

None of them holds code. The weights carry their own step and checksum, so a better model replaces a worse one by a
single atomic write.
"""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from etils import epath

from nmt_jax.checkpoints import safetensors_files
from nmt_jax.config.keys import nest
from nmt_jax.config.layers import Layers, resolve
from nmt_jax.config.loading import validate_settings
from nmt_jax.config.schema import KEYS, Config
from nmt_jax.errors import NewerFormat, NotRegistered, Outage, UserError, check_format
from nmt_jax.io import reading, writing
from nmt_jax.records import Direction
from nmt_jax.text import languages
from nmt_jax.text.profile import TextProfile
from nmt_jax.vocab import Vocabulary, load_vocabulary

FORMAT_VERSION = 2  # The newest. A model has the oldest version that can hold it, so older releases open what they can.
MANIFEST, VOCAB, WEIGHTS = "model.json", "vocab.model", "weights.safetensors"
TEXT_PROFILE, SHORTLIST = "text_profile.json", "shortlist.s2t"
_SIGNS_OF_DAMAGE = (
    FileNotFoundError,
    IsADirectoryError,
    ValueError,
    KeyError,
    TypeError,
    AttributeError,
    UserError,
)


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """All that a model folder holds."""

    config: Config
    vocab: Vocabulary
    weights: dict[str, Any]  # Arrays, or lazy tensors that are read when sliced or passed to `np.asarray`.
    step: int
    # By direction, such as `en:de`, or by "" for a model of one direction. Empty if its training text is unknown.
    profiles: Mapping[str, TextProfile] = dataclasses.field(default_factory=dict)
    shortlist: bytes = b""  # A lexical table in Marian's text format, if the model has one of its own.


def profile_for(profiles: Mapping[str, TextProfile], source_lang: str, target_lang: str) -> TextProfile | None:
    """Returns the one of a model's `profiles` for a direction, or None if it was not trained in that direction."""
    for name, profile in profiles.items():
        if not name or all(map(languages.same, Direction.parse(name)[:2], (source_lang, target_lang))):
            return profile
    return None


def is_model(folder: epath.Path) -> bool:
    return (folder / MANIFEST).exists()


def save(folder: epath.Path, model: StoredModel) -> None:
    """Writes a model folder, or replaces the model in one."""
    metadata = json.dumps({"step": model.step, "sha256": checksum(model.weights)})
    safetensors_files.write(folder / WEIGHTS, model.weights, {"nmt-jax": metadata})
    save_description(folder, model)


def save_description(folder: epath.Path, model: StoredModel) -> None:
    """Writes all but the weights. The manifest comes last, and marks the folder as a model."""
    content, settings = model.vocab.to_bytes(), model.config.stored_settings()
    manifest = {
        "format_version": 2 if model.config.model.reads_prompt else max(KEYS[name].since for name in settings),
        "config": nest(settings),
        "vocab": {"kind": model.vocab.kind, "sha256": hashlib.sha256(content).hexdigest()},
    }
    writing.write_bytes(folder / VOCAB, content)
    if model.profiles:
        manifest["text_profile"] = TEXT_PROFILE
        writing.write_bytes(folder / TEXT_PROFILE, profiles_to_bytes(model.profiles))
    if model.shortlist:
        manifest["shortlist"] = {"sha256": hashlib.sha256(model.shortlist).hexdigest()}
        writing.write_bytes(folder / SHORTLIST, model.shortlist)
    writing.write_json(folder / MANIFEST, manifest)


def load(folder: epath.Path) -> StoredModel:
    """Reads a model folder, and verifies its checksums."""
    described = load_description(folder)
    with reporting_damage(folder / WEIGHTS):
        weights, step = _read_weights(folder / WEIGHTS)
    return dataclasses.replace(described, weights=weights, step=step)


def load_description(folder: epath.Path) -> StoredModel:
    """Reads all of a model folder but its weights and their step."""
    manifest = reading.read_json(folder / MANIFEST)
    if "format_version" not in manifest:
        raise UserError(f"{folder} is no model: its {MANIFEST} is not from nmt-jax. Give a workdir or a model folder.")
    check_format(folder, manifest["format_version"], FORMAT_VERSION)
    with reporting_damage(folder / MANIFEST):
        config = resolve(Layers(saved=validate_settings(manifest["config"])))
        kind, expected = manifest["vocab"]["kind"], manifest["vocab"]["sha256"]
    profiles = {}
    if "text_profile" in manifest:
        with reporting_damage(folder / TEXT_PROFILE):
            profiles = profiles_from_bytes((folder / TEXT_PROFILE).read_bytes())
    shortlist = b""
    if "shortlist" in manifest:
        with reporting_damage(folder / SHORTLIST):
            shortlist = (folder / SHORTLIST).read_bytes()
            _verify(hashlib.sha256(shortlist).hexdigest(), manifest["shortlist"]["sha256"])
    with reporting_damage(folder / VOCAB):
        vocab = (folder / VOCAB).read_bytes()
        _verify(hashlib.sha256(vocab).hexdigest(), expected)
        return StoredModel(config, load_vocabulary(kind, vocab), {}, 0, profiles, shortlist)


def profiles_to_bytes(profiles: Mapping[str, TextProfile]) -> bytes:
    """Returns the content of `text_profile.json`. It carries its own checksum, as the weights do."""
    records = {direction: profile.to_record() for direction, profile in profiles.items()}
    return writing.json_bytes({"sha256": _json_checksum(records), "profiles": records}, indent=None)


def profiles_from_bytes(content: bytes) -> dict[str, TextProfile]:
    stored = json.loads(content)
    _verify(_json_checksum(stored["profiles"]), stored["sha256"])
    return {direction: TextProfile.from_record(record) for direction, record in stored["profiles"].items()}


def _json_checksum(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


@contextlib.contextmanager
def reporting_damage(file: epath.Path) -> Iterator[None]:
    """Reports a failure to parse `file` as damage. One of permissions or of the network is passed on as it is."""
    try:
        yield
    except (NewerFormat, NotRegistered, Outage):
        raise
    except _SIGNS_OF_DAMAGE as error:
        raise UserError(f"{file} is missing or damaged ({error}). Copy or export the model again.") from None


def _read_weights(file: epath.Path) -> tuple[dict[str, np.ndarray], int]:
    weights, all_metadata = safetensors_files.read(file)
    metadata = json.loads(all_metadata["nmt-jax"])
    _verify(checksum(weights), metadata["sha256"])
    return weights, metadata["step"]


def _verify(actual: str, expected: str) -> None:
    if actual != expected:
        raise ValueError("its checksum is wrong")


def checksum(weights: Mapping[str, np.ndarray]) -> str:
    """Returns the SHA-256 of the weights' names, dtypes, shapes and values."""
    digest = hashlib.sha256()
    for name, weight in sorted(weights.items()):
        digest.update(f"{name} {weight.dtype} {weight.shape}".encode())
        digest.update(np.ravel(weight).view(np.uint8).data)
    return digest.hexdigest()
