"""Looks for evidence of damage in the files of a checkpoint that did not load.

Orbax cannot be asked: it reports a file that it may not read as missing, and wraps every failure in the same types.
So the files are read here directly, with no mesh, device or other host involved.
"""

import json
import os
import re
from typing import Any

from etils import epath

from nmt_jax.checkpoints import failures
from nmt_jax.io import paths

RECORD = "_CHECKPOINT_METADATA"
# How TensorStore says that a file is missing or cut short, or that its bytes do not decode.
_SIGNS_OF_DAMAGE = re.compile(r"^(NOT_FOUND|OUT_OF_RANGE|DATA_LOSS)|Error decoding|; at (uncompressed )?byte \d")


class DamagedCheckpoint(Exception):
    """A checkpoint's files are missing, cut short or altered. The message names the folder and the evidence."""

    def __init__(self, folder: epath.Path, evidence: str) -> None:
        super().__init__(f"{folder} is damaged ({evidence}).")


def check_files(folder: epath.Path) -> None:
    """Raises DamagedCheckpoint for damage. Any other error, such as of permissions or the network, passes through."""
    record = read_record(folder)
    for part in record["item_handlers"]:
        _check_part(folder, part)


def read_record(folder: epath.Path) -> dict[str, Any]:
    """Returns Orbax's record of a checkpoint, with ours under `custom_metadata`."""
    return _read_json(folder, RECORD, "item_handlers", "custom_metadata")


def _check_part(folder: epath.Path, part: str) -> None:
    """Checks one of the pytrees of which a checkpoint consists, such as the weights."""
    tree = _read_json(folder, f"{part}/_METADATA", "tree_metadata")["tree_metadata"]
    # Orbax can do without these files, but not with one that is cut short.
    optional = [folder / part / "_sharding", *(folder / part).glob("array_metadatas/process_*")]
    for file in optional:
        if file.exists():
            _read_json(folder, os.fspath(file.relative_to(folder)))
    try:
        leaves = [leaf for leaf in tree.values() if not leaf["value_metadata"]["skip_deserialize"]]
        names = [".".join(key["key"] for key in leaf["key_metadata"]) for leaf in leaves]
    except KeyError as error:
        raise DamagedCheckpoint(folder, f"{part}/_METADATA lacks {error}") from None
    for name in names:
        _check_array(folder, part, name)


def _check_array(folder: epath.Path, part: str, name: str) -> None:
    import tensorstore

    location = f"{folder / part}/"
    base = location if paths.in_bucket(folder) else {"driver": "file", "path": location}
    spec = {"driver": "zarr3", "kvstore": {"driver": "ocdbt", "base": base, "path": name}}
    try:
        tensorstore.open({**spec, "fill_missing_data_reads": False}, read=True).result().read().result()
    except ValueError as error:
        if _SIGNS_OF_DAMAGE.search(str(error)) and not failures.is_out_of_memory(error):
            raise DamagedCheckpoint(folder, f"the array {name} of {part} is missing or does not decode") from None
        raise


def _read_json(folder: epath.Path, name: str, *required_keys: str) -> dict[str, Any]:
    try:
        content = (folder / name).read_bytes()
    except FileNotFoundError:
        raise DamagedCheckpoint(folder, f"{name} is missing") from None
    try:
        values = json.loads(content)
    except ValueError:
        raise DamagedCheckpoint(folder, f"{name} is not JSON") from None
    for key in required_keys:
        if not isinstance(values, dict) or not values.get(key):
            raise DamagedCheckpoint(folder, f"{name} lacks {key!r}")
    return values
