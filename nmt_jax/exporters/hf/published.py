"""`Published`, a model in the terms of `transformers`."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Published(NamedTuple):
    config: Mapping[str, Any]
    weights: Mapping[str, Any]
    tokenizer_files: Mapping[str, Any]  # By name: bytes, or a value to write as JSON.
    special_ids: Mapping[str, Any]  # For both config.json and generation_config.json.
    generation: Mapping[str, Any] = {}  # For the latter alone.
    usage: str = ""  # For the model card.
    manifest: Mapping[str, Any] = {}  # What importing it again needs, and `transformers` has no place for.
