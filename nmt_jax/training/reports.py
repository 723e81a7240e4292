"""What a run tells of itself: metrics.jsonl, report.html, TensorBoard, the log and the progress bar."""

import json
import logging
import math
import os
import time
from collections.abc import Mapping
from typing import Any

import tqdm
from etils import epath
from tensorboardX import event_file_writer, summary
from tensorboardX.proto import event_pb2

from nmt_jax.io import writing
from nmt_jax.metrics import format_scores
from nmt_jax.training.mirror import Mirror
from nmt_jax.training.report_page import Page

log = logging.getLogger(__name__)

_QUIET_SECONDS = 30  # The longest silence of the log when there is no progress bar.


class Reports:
    def __init__(self, mirror: Mirror, page: Page, done: int, steps: int) -> None:
        """Records of steps after `done` are dropped, for those steps will be taken again."""
        self._mirror, workdir = mirror, mirror.local
        _truncate(workdir.metrics, done)
        _truncate(workdir.samples, done)
        self._page = page
        self._steps, self._last_line = steps, time.monotonic()
        self._metrics = workdir.metrics.open("a")
        workdir.tensorboard.mkdir(exist_ok=True)
        # `SummaryWriter` writes on a thread, and blocks for ever once a full disk has ended that thread.
        self._board = event_file_writer.EventsWriter(os.fspath(workdir.tensorboard / "events"), f".{done}")
        self._event(done + 1, session_log={"status": "START"})  # TensorBoard then hides later steps of older files.
        self._bar = tqdm.tqdm(
            total=steps, initial=done, unit="step", disable=None, dynamic_ncols=True, leave=False, smoothing=0.05
        )

    def advance(self, steps: int) -> None:
        """One more step is done, of `steps` in all."""
        self._steps = self._bar.total = steps
        self._bar.update()

    def record(self, step: int, values: Mapping[str, float]) -> None:
        finite = {name: value for name, value in values.items() if math.isfinite(value)}
        self._metrics.write(json.dumps({"step": step, **dict.fromkeys(values), **finite}) + "\n")
        self._metrics.flush()
        for name, value in finite.items():
            self._event(step, summary=summary.scalar(name, value))
        self._board.flush()
        line = f"loss {values['train/loss']:.2f}, {values['train/target_tokens_per_s']:,.0f} tokens/s"
        if "train/utilisation" in values:
            line += f", {values['train/utilisation']:.0%} of peak FLOP/s"
        self._bar.set_postfix_str(line, refresh=False)
        if "dev/loss" in values:
            line += f"; validation loss {values['dev/loss']:.2f}, {format_scores(values, 'dev/')}"
            self._page.write(self._mirror.local, step, self._steps)
        if "dev/loss" in values or (self._bar.disable and time.monotonic() > self._last_line + _QUIET_SECONDS):
            log.info("Step %d of %d, epoch %.1f: %s", step, self._steps, values["epoch"], line)
            self._last_line = time.monotonic()

    def flush(self) -> None:
        self._mirror.upload()

    def close(self) -> None:
        self._bar.close()
        self._board.close()
        self._metrics.close()

    def _event(self, step: int, **content: Any) -> None:
        self._board.write_event(event_pb2.Event(wall_time=time.time(), step=step, **content))


class Silence:
    """The reports of every host but the lead."""

    def advance(self, steps: int) -> None: ...

    def record(self, step: int, values: Mapping[str, float]) -> None: ...

    def flush(self) -> None: ...


def _truncate(file: epath.Path, done: int) -> None:
    kept = []
    for line in file.read_bytes().splitlines(keepends=True) if file.exists() else ():
        try:
            if json.loads(line)["step"] <= done:
                kept.append(line)
        except (ValueError, KeyError, TypeError):  # The process died while writing it.
            continue
    writing.write_bytes(file, b"".join(kept))
