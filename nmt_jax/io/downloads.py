"""Fetches URLs into the cache, and asks the server whether a cached copy is still current."""

import base64
import contextlib
import email.utils
import hashlib
import http.client
import logging
import socket
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from etils import epath

from nmt_jax.errors import Outage, UserError
from nmt_jax.io import cache, url_secrets, writing

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 60
_TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504)


class _Copy(NamedTuple):
    file: Path
    sha256: str


_copies_in_use: list[dict[str, _Copy]] = []  # The copies that each open `same_versions` block has used, by URL.


@contextlib.contextmanager
def same_versions() -> Iterator[None]:
    """Within the block each URL is checked once, so a job that opens it several times reads one version."""
    _copies_in_use.append(_copies_in_use[-1] if _copies_in_use else {})
    try:
        with cache.pinning():
            yield
    finally:
        _copies_in_use.pop()


def download(name: str) -> Path:
    """Returns a current local copy of the URL `name`, or an earlier one if the server cannot be reached."""
    return _current_copy(name).file


def content_hash(name: str) -> str:
    """The SHA-256 of what `download` gives."""
    return _current_copy(name).sha256


def _current_copy(name: str) -> _Copy:
    name = url_secrets.redact(name)
    url, copies = url_secrets.revealed(name), _copies_in_use[-1] if _copies_in_use else {}
    if url in copies and copies[url].file.exists():
        return copies[url]
    entry = cache.cache_folder() / "downloads" / hashlib.sha256(url.encode(errors="surrogatepass")).hexdigest()[:32]
    cache.pin(entry)
    with cache.lock_of(entry):
        if entry.is_file():  # A copy with no record of its version cannot be checked.
            entry.unlink()
        copies[url] = copy = _refresh(name, url, entry)
        cache.mark_used(entry)
    cache.prune(in_use=[entry])
    return copy


def _refresh(name: str, url: str, entry: Path) -> _Copy:
    """Downloads `url` into the folder `entry`, unless the copy there is current.

    The folder has one file, named `VERSION-SHA256`, so a single rename replaces the content and its record.
    """
    earlier = sorted(entry.glob("[!.]*-*"), key=lambda file: file.stat().st_mtime)
    cached = _Copy(earlier[-1], earlier[-1].name.partition("-")[2]) if earlier else None
    try:
        with urllib.request.urlopen(_request(url), timeout=_TIMEOUT_SECONDS) as response:
            version = _version(response.headers)
            if cached and version and cached.file.name.startswith(f"{version}-"):
                return cached
            log.info("Downloading %s to the cache, %s.", name, entry.parent)
            copy = _save(response, entry, version or "unknown")
    except (OSError, ValueError, http.client.HTTPException) as error:
        if isinstance(error, OSError) and not isinstance(error, urllib.error.URLError) and error.filename:
            raise  # The disk has failed, and not the server.
        # The errors of a malformed address quote it.
        cause = "the address is not valid" if isinstance(error, ValueError | http.client.InvalidURL) else str(error)
        if cached and (_is_transient(error) or isinstance(getattr(error, "reason", None), socket.gaierror)):
            day = time.strftime("%Y-%m-%d", time.localtime(cached.file.stat().st_mtime))
            log.warning("%s cannot be reached (%s), so the copy that was downloaded on %s is used.", name, cause, day)
            return cached
        raise (Outage if _is_transient(error) else UserError)(
            f"Could not download {name}: {cause}. Check the address and the connection, "
            "or fetch the file another way and give its path."
        ) from None
    for file in set(earlier) - {copy.file}:
        file.unlink()
    return copy


def _request(url: str) -> urllib.request.Request:
    parts = urllib.parse.urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl(), headers={"User-Agent": "nmt-jax"})
    if credentials:
        basic = base64.b64encode(
            urllib.parse.unquote_to_bytes(credentials if ":" in credentials else f"{credentials}:")
        )
        request.add_unredirected_header("Authorization", f"Basic {basic.decode()}")
    return request


def _version(headers: Any) -> str:
    """A hash of the response's validators, or "" if they would not show a change."""
    etag, modified = headers.get("ETag"), headers.get("Last-Modified")
    modified_at, sent_at = (email.utils.parsedate_tz(text or "") for text in (modified, headers.get("Date")))
    # A date counts whole seconds, so it misses a second change within the same one.
    is_date_reliable = (
        modified_at and sent_at and email.utils.mktime_tz(modified_at) < email.utils.mktime_tz(sent_at) - 1
    )
    if not (etag or is_date_reliable):
        return ""
    return hashlib.sha256(repr((etag, modified, headers.get("Content-Length"))).encode()).hexdigest()[:16]


def _save(response: http.client.HTTPResponse, entry: Path, version: str) -> _Copy:
    digest, unnamed = hashlib.sha256(), entry / ".downloaded"
    with writing.replacing(epath.Path(unnamed)) as stream:
        while chunk := _receive(response):
            digest.update(chunk)
            stream.write(chunk)
    return _Copy(unnamed.replace(entry / f"{version}-{digest.hexdigest()}"), digest.hexdigest())


def _receive(response: http.client.HTTPResponse) -> bytes:
    try:
        chunk = response.read(1 << 20)
    except OSError as error:
        raise urllib.error.URLError(error) from None
    if not chunk and response.length:
        raise http.client.IncompleteRead(b"", response.length)
    return chunk


def _is_transient(error: Exception) -> bool:
    """Whether the same request may work later."""
    if isinstance(error, urllib.error.HTTPError):
        return error.code in _TRANSIENT_STATUSES
    cause = getattr(error, "reason", error)
    if isinstance(cause, socket.gaierror):
        return cause.errno == socket.EAI_AGAIN
    return isinstance(cause, OSError | http.client.IncompleteRead) and not isinstance(cause, ValueError)
