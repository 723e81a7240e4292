"""`serve`: opens the models, compiles all that they need, and answers requests until it is told to stop."""

import contextlib
import importlib.util
import logging
import os
import socket
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from nmt_jax.errors import UserError, argument
from nmt_jax.inference import notices
from nmt_jax.inference.load import model_names
from nmt_jax.io import reading
from nmt_jax.io.paths import PathLike
from nmt_jax.server import limits
from nmt_jax.server.batching import Scheduler
from nmt_jax.server.engines import Engine, Engines, ModelOptions, open_translators

if TYPE_CHECKING:
    import uvicorn

log = logging.getLogger(__name__)

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8500  # The port is where OPUS-CAT's plugins look.
_STRONG_KEY_LENGTH = 16
_LIBRARIES = ("fastapi", "prometheus_client", "python_multipart", "uvicorn")


def serve(
    model: PathLike | Sequence[PathLike],
    *,
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    api_key_file: PathLike | None = None,
    glossary: PathLike | Sequence[PathLike] = (),
    memory: PathLike | Sequence[PathLike] = (),
    source_lang: str = "",
    target_lang: str = "",
    prefix: str | None = None,
    beam: int | None = None,
    length_penalty: float | None = None,
    batch_size: int | None = None,
    dtype: str | None = None,
    devices: Sequence[str] = (),
) -> None:
    """Serves models over HTTP until SIGTERM or Ctrl-C, after which it finishes the requests in flight.

    Args:
        model: A model as `Translator` takes it, or a list of them. Each serves all of its own directions.
        host: The address to listen on. Any but this machine's own needs `api_key_file`.
        port: 0 takes any that is free, and logs it.
        api_key_file: Has a key on each line, of which requests must give one.
        glossary: A corpus of terms. With several directions, give one for each, as in `en:de:terms.tsv`.
        memory: Corpora of approved translations, which name their direction in the same way.
        source_lang: For a model that states no languages, or to serve a part of a multilingual one.
        target_lang: Likewise.
        prefix: What an imported model reads before each source.
        beam: As in `Translator.translate`, and so are `length_penalty` and `batch_size`.
        dtype: As in `Translator`, and so is `devices`.
    """
    if not all(map(importlib.util.find_spec, _LIBRARIES)):
        raise UserError('The server needs more packages. Run pip install "nmt-jax[serve]".')
    glossaries, memories = (_names(corpora) for corpora in (glossary, memory))
    options = ModelOptions(
        source_lang, target_lang, glossaries, memories, beam, length_penalty, batch_size, dtype, prefix, devices
    )
    keys = [] if api_key_file is None else _read_keys(os.fspath(api_key_file))
    with (
        _bind(host, port, has_keys=bool(keys)) as listener,
        prepared_server(model_names(model), options, keys) as server,
    ):
        listener.listen(2 * limits.MAX_REQUESTS)
        log.info("Ready at http://%s:%d/", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        server.run([listener])


@contextlib.contextmanager
def prepared_server(models: Sequence[str], options: ModelOptions, keys: Sequence[str]) -> Iterator["uvicorn.Server"]:
    """Yields a server that has nothing left to load or to compile, and is yet to be run on a socket."""
    import uvicorn

    from nmt_jax.server.app import make_app
    from nmt_jax.server.metrics import Metrics
    from nmt_jax.server.service import Service

    translators, metrics = open_translators(models, options), Metrics()
    with contextlib.closing(Scheduler(metrics.batch_size.observe)) as scheduler:
        engines = []
        for name, translator in translators:
            data = translator.config.data
            log.info("Preparing %s for %s to %s.", name, data.source_lang, data.target_lang)
            engines.append(Engine(name, translator, options, scheduler))
            with notices.silenced():
                engines[-1].warm_up()
        with contextlib.closing(Service(Engines(engines), keys, metrics)) as service:
            service.engines.detect("It loads the language identifier.")
            config = uvicorn.Config(
                make_app(service),
                http="h11",  # The other parser has no limit on headers.
                h11_max_incomplete_event_size=limits.MAX_HEAD_BYTES,
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,  # An address may hold text and a key.
                server_header=False,
            )
            yield uvicorn.Server(config)


def _names(corpora: PathLike | Sequence[PathLike] | None) -> list[str]:
    return [os.fspath(name) for name in ([corpora] if isinstance(corpora, str | os.PathLike) else corpora or ())]


def _read_keys(file: str) -> list[str]:
    keys = [key for line in reading.read_lines(file) if (key := line.strip()) and not key.startswith("#")]
    how = "python -c 'import secrets; print(secrets.token_urlsafe())' makes one"
    if not keys:
        raise UserError(f"{file} has no key. Put one on each line: {how}.")
    if min(map(len, keys)) < _STRONG_KEY_LENGTH:
        log.warning("%s has a key that is short enough to be guessed: %s.", file, how)
    return keys


def _bind(host: str, port: int, *, has_keys: bool) -> socket.socket:
    """Takes the address before the models are loaded, so that a fault shows at once. It does not listen yet."""
    from nmt_jax.server.guard import is_loopback

    if not (has_keys or is_loopback(host)):
        raise UserError(
            f"{argument('host', host)} lets other machines call the server, so it needs {argument('api_key_file')}."
        )
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        if os.name != "nt":  # There, it would let two servers have one port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        cause = getattr(error, "strerror", None) or error
        raise UserError(
            f"{host}:{port} cannot be used ({cause}). Give another {argument('port')} or {argument('host')}."
        ) from None
    return listener
