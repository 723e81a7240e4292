"""Patches tensorflow-datasets to build without TensorFlow, in little memory, and to retry or abandon downloads.

It has no public hooks for these, so this module alone replaces its private names. `patched` fails if one moves.
"""

import contextlib
import functools
import importlib
import logging
import os
import re
import shutil
import ssl
import sys
import threading
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from nmt_jax.errors import Outage, UserError, argument

log = logging.getLogger(__name__)

_SHUFFLE_BYTES = 64 << 20
_RETRY_SECONDS = (2, 8, 20, 30)  # The waits between attempts at a download.


def local_files_hint() -> str:
    """Says how to do without tensorflow-datasets, for a message."""
    train, dev = (argument(split, "SOURCE,TARGET") for split in ("train", "dev"))
    return f"To use local files, give {train} and {dev} (or {argument('test')}, to evaluate)"


def import_tfds(name: str) -> Any:
    """Imports a module of tensorflow-datasets, or says how to install it."""
    try:
        return importlib.import_module(f"tensorflow_datasets.{name}")
    except ImportError as error:
        raise UserError(
            f'A tfds: corpus needs tensorflow-datasets ({error}). Run pip install "nmt-jax[tfds]". '
            f"{local_files_hint()}."
        ) from None


def one_line(error: BaseException) -> str:
    """Returns the message of an error as one short line."""
    return " ".join(str(error).split()).rstrip(".")[:600] or type(error).__name__


@contextlib.contextmanager
def patched() -> Iterator[None]:
    """Applies the patches within the block."""
    from unittest import mock

    import_tfds("translate")  # Its own search for builders hides a failed import.
    downloader, ended = import_tfds("core.download.downloader"), threading.Event()
    changes: dict[str, dict[str, Any]] = {
        "core.download.downloader": {
            "tf": _TENSORFLOW_STUB,
            "MAX_RETRIES": 2,
            "_open_url": functools.partial(_open_url, downloader._open_url, ended),
        },
        "core.download.extractor": {"tf": _TENSORFLOW_STUB},
        "core.read_only_builder": {"tf": _TENSORFLOW_STUB},
        # It would hold 1 GB of records, then open 1,000 files, where 256 may be the limit. The order stays the same.
        "core.shuffle": {"tf": _TENSORFLOW_STUB, "MAX_MEM_BUFFER_SIZE": _SHUFFLE_BYTES, "BUCKETS_NUMBER": 100},
        "core.utils.gcs_utils": {"_is_gcs_disabled": True},  # Or it looks in Google's own bucket, with credentials.
        "core.utils.tqdm_utils": {"_active": sys.stderr.isatty()},
    }
    with contextlib.ExitStack() as stack:
        stack.callback(ended.set)
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        stack.enter_context(mock.patch.object(logging.getLogger("urllib3.connectionpool"), "disabled", True))
        download = functools.partialmethod(_download, downloader._Downloader._sync_download, ended)
        stack.enter_context(mock.patch.object(downloader._Downloader, "_sync_download", download))
        for name, values in changes.items():
            stack.enter_context(mock.patch.multiple(import_tfds(name), **values))
        yield


@contextlib.contextmanager
def _open_url(original: Callable[..., Any], ended: threading.Event, url: str, **options: Any) -> Iterator[Any]:
    """Opens a URL with timeouts, and stops reading it once `ended` is set."""

    def until_ended(blocks: Iterator[bytes]) -> Iterator[bytes]:
        for block in blocks:
            if ended.is_set():  # After Ctrl-C or a failure, Python would wait for the download's thread.
                raise InterruptedError
            yield block

    with original(url, timeout=(10, 60), **options) as (reply, blocks):
        reply.raw.enforce_content_length = True  # urllib3 1 would take a transfer that breaks off for the whole file.
        yield reply, until_ended(blocks)


def _download(downloader: Any, original: Callable[..., Any], ended: threading.Event, url: str, *arguments: Any) -> Any:
    """Downloads one file, and starts again if the server is busy or the transfer breaks off.

    Within each attempt, urllib3 repeats the request twice at once, or after the server's Retry-After.
    """
    waits = iter(_RETRY_SECONDS)
    while True:
        try:
            return original(downloader, url, *arguments)
        except Exception as error:
            failure = f"Could not download {url}: {one_line(_socket_error(error))}."
            transient, unreachable = _is_transient(error), _is_unreachable(error)
        if not transient or (seconds := next(waits, None)) is None:
            break
        log.warning("%s Trying again in %d s.", failure, seconds)
        if ended.wait(seconds):
            break
    error_type = Outage if transient or unreachable else UserError
    remedy = "Run the same command again later" if transient else "Check the connection"
    raise error_type(
        f"{failure} {remedy}. {local_files_hint()}. Or set TFDS_DATA_DIR to a folder that holds the built set, "
        "or its archives in downloads/manual."
    )


def _socket_error(error: BaseException) -> BaseException:
    """The innermost OSError behind the wrappers of requests and urllib3, or `error` itself if there is none."""
    earlier = error.__cause__ or error.__context__
    innermost = _socket_error(earlier) if earlier else error
    return innermost if isinstance(innermost, OSError) else error


def _is_transient(error: Exception) -> bool:
    """Whether the server was reached, but was busy or broke off."""
    from requests import exceptions

    if isinstance(error, exceptions.RetryError | exceptions.ChunkedEncodingError):
        return True
    if re.search(r"HTTP code: (408|429|5\d\d)", str(error)):  # tensorflow-datasets gives the status only as text.
        return True
    timed_out = isinstance(_socket_error(error), TimeoutError) and not isinstance(error, exceptions.ConnectTimeout)
    return timed_out or isinstance(
        _socket_error(error), ConnectionResetError | ConnectionAbortedError | ssl.SSLEOFError
    )


def _is_unreachable(error: Exception) -> bool:
    """Whether no connection could be made. That is not waited out, for this machine may well be offline."""
    from requests import exceptions

    return isinstance(error, exceptions.ConnectionError) and not isinstance(error, exceptions.SSLError)


# The little of TensorFlow that building calls, all of it for local files.
_TENSORFLOW_STUB = SimpleNamespace(
    compat=SimpleNamespace(as_text=os.fsdecode),
    errors=SimpleNamespace(UnimplementedError=(), ResourceExhaustedError=(), PermissionDeniedError=PermissionError),
    io=SimpleNamespace(
        gfile=SimpleNamespace(GFile=open, exists=os.path.exists, remove=os.remove, copy=shutil.copyfile)
    ),
)
