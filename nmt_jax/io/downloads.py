"""Fetches URLs into the cache."""

import hashlib
import http.client
import logging
import shutil
import urllib.parse
import urllib.request
from pathlib import Path

import filelock

from nmt_jax.errors import UserError
from nmt_jax.io.cache import cache_folder

log = logging.getLogger(__name__)


def download(url: str) -> Path:
    """Fetch `url` once. A transfer that breaks off leaves nothing that a later call would take for the file."""
    folder = cache_folder() / "downloads"
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / hashlib.sha256(url.encode()).hexdigest()[:32]
    with filelock.FileLock(file.with_suffix(".lock")):
        if file.exists():
            return file
        log.info("Downloading %s", url)
        partial = file.with_suffix(".partial")
        try:
            request = urllib.request.Request(url, headers={"User-Agent": "nmt-jax"})
            with urllib.request.urlopen(request, timeout=60) as response, partial.open("wb") as out:
                shutil.copyfileobj(response, out)
                if response.length:
                    raise http.client.IncompleteRead(b"", response.length)
        except (OSError, ValueError, http.client.HTTPException) as error:
            partial.unlink(missing_ok=True)
            raise UserError(
                f"Could not download {url}: {error}. Check the address and the connection, "
                "or fetch the file another way and give its path."
            ) from None
        partial.replace(file)
    return file
