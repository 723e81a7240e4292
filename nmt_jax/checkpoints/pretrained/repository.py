"""The files of a published model, in a folder or on the hub."""

import contextlib
import functools
import logging
import re
from pathlib import Path
from typing import Any

from etils import epath

from nmt_jax.checkpoints.pretrained.json_objects import JsonObject
from nmt_jax.errors import UserError
from nmt_jax.io import reading

log = logging.getLogger(__name__)

PREFIX = "hf:"
_CONFIG = "config.json"
_TIMEOUT_SECONDS = 10


class Repository:
    """Finds and reads a published model's files. What was downloaded before serves when the hub cannot be reached."""

    def __init__(self, name: str) -> None:
        self.name, location = name, name.removeprefix(PREFIX)
        folder = Path(location).expanduser()
        self._folder = folder if location and folder.is_dir() else None
        self._hub_name, _, self._revision = location.partition("@")
        if not self._folder:
            if "://" in location:
                raise UserError(
                    f"{name}: {PREFIX} takes a local folder or a name on the hub, and no address. Copy the files here."
                )
            if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", self._hub_name):
                raise UserError(f"{name}: no such folder. Give hf:FOLDER, or a name such as hf:google-t5/t5-small.")
            snapshot = self._download(_CONFIG).parent
            self._revision = snapshot.name  # All files come from this one commit.
            self._hub_files = self._list_hub_files() or [file.name for file in snapshot.iterdir()]
        self.config = self.json(_CONFIG)

    def find(self, file: str) -> Path | None:
        """Returns the local path of a file, downloaded if need be, or None if the model has no such file."""
        if Path(file).name != file:
            raise UserError(f"{self.name} names the file {file!r}, which is not beside its others. Use another copy.")
        if self._folder:
            return self._folder / file if (self._folder / file).is_file() else None
        return self._download(file) if file in self._hub_files else None

    def file(self, file: str) -> Path:
        """Returns the local path of a file that the model must have."""
        if path := self.find(file):
            return path
        raise UserError(
            f"{self.name} has no {file}. Give a whole model with its tokenizer, as `save_pretrained` writes."
        )

    def json(self, file: str, *, optional: bool = False) -> JsonObject:
        """Returns the content of a JSON file. An optional file that is absent gives an empty object."""
        path = self.find(file) if optional else self.file(file)
        return JsonObject(f"{self.name}: its {file}", reading.read_json(epath.Path(path)) if path else {})

    def tokenizer_class(self) -> str:
        """Returns the name of the class with which `transformers` would tokenise, or "" if no file states it."""
        in_config = self.config.typed("tokenizer_class", str, "")
        return self.json("tokenizer_config.json", optional=True).typed("tokenizer_class", str, in_config)

    @functools.cached_property
    def generation(self) -> JsonObject:
        """The settings of search and the special token ids. Older models keep them in config.json."""
        generation = self.json("generation_config.json", optional=True)
        values = self.config | {name: value for name, value in generation.items() if value is not None}
        return JsonObject(f"{generation.place} or {_CONFIG}" if generation else self.config.place, values)

    def origin(self) -> dict[str, str]:
        """Returns the config layer that records the model's name, revision and licence."""
        from huggingface_hub.repocard import metadata_load
        from yaml import YAMLError

        card: dict[str, Any] = {}
        if readme := self.find("README.md"):
            with contextlib.suppress(ValueError, YAMLError):  # A card that cannot be read states no licence.
                card = metadata_load(readme) or {}
        licence = card.get("license_name") or card.get("license") or ""
        return {
            "origin.model": _name_of_folder(self._folder.resolve()) if self._folder else self._hub_name,
            "origin.revision": "" if self._folder else self._revision,
            "origin.licence": ", ".join(map(str, licence)) if isinstance(licence, list) else str(licence),
        }

    def _list_hub_files(self) -> list[str]:
        """Returns the names of the model's files on the hub, or none if the hub cannot be reached."""
        import huggingface_hub

        with contextlib.suppress(Exception):
            info = huggingface_hub.model_info(self._hub_name, revision=self._revision, timeout=_TIMEOUT_SECONDS)
            return [file.rfilename for file in info.siblings or ()]
        log.info("The hub did not list the files of %s, so only those downloaded before are used.", self._hub_name)
        return []

    def _download(self, file: str) -> Path:
        import huggingface_hub

        try:
            return Path(huggingface_hub.hf_hub_download(self._hub_name, file, revision=self._revision or None))
        except Exception as error:  # The client and its HTTP library have no common type for a failure.
            cause = " ".join(str(error.__cause__ or error).split())[:200]
            raise UserError(
                f"{self.name} is no folder, and its {file} could not be downloaded ({cause}). "
                "Check the name and the connection. A private or gated model needs HF_TOKEN."
            ) from None


def _name_of_folder(folder: Path) -> str:
    """Returns a model's name. A snapshot in the hub's cache is named by its commit, and has the name further up."""
    cached = re.fullmatch(r"models--(.+)", folder.parent.parent.name) if folder.parent.name == "snapshots" else None
    return cached[1].replace("--", "/") if cached else folder.name
