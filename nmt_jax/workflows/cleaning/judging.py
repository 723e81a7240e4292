"""Judges a spooled corpus chunk by chunk, on all cores. The verdicts wait in the cache until the job is done."""

import collections
import concurrent.futures
import contextlib
import functools
import hashlib
import importlib.metadata
import io
import logging
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from etils import epath

from nmt_jax.data.noise.detector import MIN_PAIRS, ModelScores, NoiseDetector, Verdicts
from nmt_jax.io import cache, writing
from nmt_jax.parallel.cpu import cores
from nmt_jax.records import SIDES, Direction
from nmt_jax.workflows.cleaning.spool import Chunk, PairSpool

log = logging.getLogger(__name__)

_MAX_THREADS = 8
_REPORT_SECONDS = 30
_PROBED_PAIRS = 8  # A model's scores of these tell it from another model.


def judged_chunks(
    spool: PairSpool, direction: Direction, model: ModelScores | None
) -> Iterator[tuple[Chunk, Verdicts]]:
    """Yields each chunk with its verdicts. Those that an interrupted job had reached are not judged again."""
    sources, targets, keys = spool.sample()
    probe = np.round(model(sources[:_PROBED_PAIRS], targets[:_PROBED_PAIRS]), 2).tolist() if model else None
    job = repr((importlib.metadata.version("nmt-jax"), spool.fingerprint, direction, probe))
    folder = cache.cache_folder() / "cleaning" / hashlib.sha256(job.encode()).hexdigest()[:32]
    if done := len(list(folder.glob("*.npy"))):
        log.info("Going on from an earlier job, which had judged %d of %d parts.", done, spool.chunk_count)

    @functools.cache
    def detector() -> NoiseDetector:
        log.info("Learning what good pairs are like, from %s of them.", f"{len(sources):,}")
        learnt = NoiseDetector(sources, targets, keys, direction, model)
        if not learnt.has_learnt:
            log.warning("There are fewer than %d distinct pairs to learn from, so only rules apply.", MIN_PAIRS)
        for side, name in enumerate(SIDES):
            if other := learnt.other_language(side):
                log.warning("The %ss seem to be in %s, not %s. Check the files.", name, other, direction[side])
        return learnt

    def judge(chunk: Chunk, model_scores: np.ndarray | None, file: Path) -> Verdicts:
        verdicts = detector().judge(chunk.sources, chunk.targets, chunk.keys, spool.recurs(chunk.keys), model_scores)
        np.save(content := io.BytesIO(), np.stack(verdicts))
        with contextlib.suppress(OSError):  # A read-only cache costs only the chance to resume.
            writing.write_bytes(epath.Path(file), content.getvalue())
        return verdicts

    threads, rows, reported = min(cores(), _MAX_THREADS), 0, time.monotonic()
    in_flight: collections.deque[tuple[Chunk, concurrent.futures.Future[Verdicts]]] = collections.deque()
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        for number, chunk in enumerate(spool.chunks()):
            file = folder / f"{number}.npy"
            if file.exists() or not chunk.sources:
                in_flight.append((chunk, pool.submit(_read, file if chunk.sources else None)))
            else:
                detector()  # Here, since all hosts must call a model in the same order.
                model_scores = model(chunk.sources, chunk.targets) if model else None
                in_flight.append((chunk, pool.submit(judge, chunk, model_scores, file)))
            while in_flight and (len(in_flight) > threads or number == spool.chunk_count - 1):
                oldest, verdicts = in_flight.popleft()
                yield oldest, verdicts.result()
                rows += len(oldest.rows)
            if time.monotonic() > reported + _REPORT_SECONDS:
                log.info("Judged %s of %s pairs.", f"{rows:,}", f"{spool.rows:,}")
                reported = time.monotonic()
    shutil.rmtree(folder, ignore_errors=True)


def _read(file: Path | None) -> Verdicts:
    probabilities, reasons = np.load(file) if file else np.empty((2, 0))
    return Verdicts(probabilities, reasons.astype(np.intp))
