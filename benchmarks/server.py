"""The latency, throughput and memory of `nmt-jax serve` on both backends, beside a minimal CTranslate2 server.

    python -m benchmarks.server MODEL CORPUS [--requests 50000]

Each request is one source sentence of CORPUS. The callers share the machine with the server, and nothing else should.
"""

import argparse
import asyncio
import contextlib
import http.client
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import Any

import portpicker
import psutil

import nmt_jax
from benchmarks.systems.job import OURS
from nmt_jax.corpora import CorpusSpec, read_pairs
from nmt_jax.inference import notices

_CALLERS = 16
_SINGLE_REQUESTS, _CONCURRENT_REQUESTS = 300, 2000


@contextlib.contextmanager
def running(command: Sequence[str], port: int) -> Iterator[psutil.Process]:
    """Starts a server on loopback, and yields its process once it is ready."""
    with subprocess.Popen(command) as process:
        try:
            while not _is_ready(port):
                if process.poll() is not None:
                    sys.exit("The server has failed.")
                time.sleep(0.2)
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def _is_ready(port: int) -> bool:
    with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


async def send(port: int, bodies: Iterator[bytes], callers: int) -> list[float]:
    """Returns the seconds of each request. The client is bare, so that it leaves the cores to the server."""

    async def caller() -> list[float]:
        (reader, writer), seconds = await asyncio.open_connection("127.0.0.1", port), []
        for body in bodies:
            start = time.monotonic()
            head = b"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            writer.write(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body))
            answer = (await reader.readuntil(b"\r\n\r\n")).lower()
            if not answer.startswith(b"http/1.1 200"):
                sys.exit(f"The server answered {answer[:40]!r}.")
            await reader.readexactly(int(answer.partition(b"content-length:")[2].split()[0]))
            seconds.append(time.monotonic() - start)
        writer.close()
        return seconds

    return list(itertools.chain(*await asyncio.gather(*(caller() for _ in range(callers)))))


def measure(command: Sequence[str], port: int, bodies: Sequence[bytes], requests: int) -> dict[str, Any]:
    def run(count: int, callers: int) -> list[float]:
        return asyncio.run(send(port, itertools.islice(itertools.cycle(bodies), count), callers))

    start = time.monotonic()
    with running(command, port) as process:
        figures: dict[str, Any] = {"seconds_to_ready": round(time.monotonic() - start, 1)}
        figures["median_ms"] = round(1000 * statistics.median(run(_SINGLE_REQUESTS, 1)), 1)
        start = time.monotonic()
        run(_CONCURRENT_REQUESTS, _CALLERS)
        figures["concurrent_per_s"] = round(_CONCURRENT_REQUESTS / (time.monotonic() - start))
        figures["resident_mb"] = [process.memory_info().rss // 10**6]
        for _ in range(5 if requests else 0):
            run(requests // 5, _CALLERS)
            figures["resident_mb"].append(process.memory_info().rss // 10**6)
    return figures


def file_rate(model: str, lines: Sequence[str]) -> int:
    """Returns the sentences a second of a file, once the model is loaded and compiled."""
    translator, lines = nmt_jax.Translator(model), list(itertools.islice(itertools.cycle(lines), _CONCURRENT_REQUESTS))
    with notices.silenced():
        translator.translate(lines)
        start = time.monotonic()
        translator.translate(lines)
    return round(len(lines) / (time.monotonic() - start))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("corpus")
    parser.add_argument("--requests", type=int, default=50_000, help="over which the JAX server's memory is watched")
    flags = parser.parse_args()
    nmt_jax.configure_process()
    lines = [pair.source for pair in read_pairs(CorpusSpec.parse(flags.corpus)) if not pair.drop_reason]
    data = nmt_jax.Translator(flags.model).config.data
    bodies = [
        json.dumps({"q": line, "source": data.source_lang, "target": data.target_lang}).encode() for line in lines
    ]
    with tempfile.TemporaryDirectory() as folder:
        export = str(nmt_jax.export(flags.model, f"{folder}/export", format="ctranslate2", dtype="int8"))
        for name, model, requests in (("JAX", flags.model, flags.requests), ("CTranslate2 int8", export, 0)):
            port, rate = portpicker.pick_unused_port(), file_rate(model, lines)
            figures = measure([*OURS, "serve", f"--model={model}", f"--port={port}"], port, bodies, requests)
            print(json.dumps({"server": name, "file_per_s": rate, **figures}), flush=True)
        port = portpicker.pick_unused_port()
        command = [sys.executable, "-m", "benchmarks.systems.minimal_server", export, str(port)]
        print(json.dumps({"server": "minimal", **measure(command, port, bodies, 0)}), flush=True)


if __name__ == "__main__":
    main()
