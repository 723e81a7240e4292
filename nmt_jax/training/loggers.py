"""The callbacks that log a run's records: to metrics.jsonl, to TensorBoard, and to the console."""

import json
import logging
import math
import os
import sys
import time
import warnings
from typing import Any

from etils import epath
from tensorboardX import event_file_writer, summary
from tensorboardX.proto import event_pb2

from nmt_jax.io import writing
from nmt_jax.metrics import format_scores
from nmt_jax.training.callback import Callback, Record
from nmt_jax.training.trainer import Trainer

log = logging.getLogger(__name__)

_QUIET_SECONDS = 30  # The longest silence of the log when there is no progress bar.


def read_records(file: epath.Path) -> list[dict[str, Any]]:
    """Returns the records of a JSON Lines log, without one that a dying process left unfinished."""
    records = []
    for line in file.read_bytes().splitlines() if file.exists() else ():
        try:
            record = json.loads(line)
        except ValueError:
            continue
        if isinstance(record, dict) and isinstance(record.get("step"), int):
            records.append(record)
    return records


def drop_records_after(file: epath.Path, step: int) -> None:
    """Removes the records of the steps that a resumed run will take again."""
    kept = (json.dumps(record) + "\n" for record in read_records(file) if record["step"] <= step)
    writing.write_bytes(file, "".join(kept).encode())


class JsonlLogger(Callback):
    """Appends each record to a JSON Lines file. A value that is not finite is written as null."""

    def __init__(self, file: epath.Path) -> None:
        self._file = file

    def on_train_begin(self, trainer: Trainer) -> None:
        drop_records_after(self._file, trainer.step)

    def on_log(self, trainer: Trainer, record: Record) -> None:
        values = {name: value if math.isfinite(value) else None for name, value in record.items()}
        with self._file.open("a") as stream:
            stream.write(json.dumps(values) + "\n")


class TensorBoardLogger(Callback):
    """Writes each record as TensorBoard scalars."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder

    def on_train_begin(self, trainer: Trainer) -> None:
        self._folder.mkdir(exist_ok=True)
        # `SummaryWriter` writes on a thread, and blocks for ever once a full disk has ended that thread.
        self._writer = event_file_writer.EventsWriter(os.fspath(self._folder / "events"), f".{trainer.step}")
        # After this event, TensorBoard hides the later steps of older files.
        self._write_event(trainer.step + 1, session_log={"status": "START"})

    def on_log(self, trainer: Trainer, record: Record) -> None:
        for name, value in record.items():
            if name != "step" and math.isfinite(value):
                self._write_event(trainer.step, summary=summary.scalar(name, value))
        self._writer.flush()

    def on_train_end(self, trainer: Trainer) -> None:
        self._writer.close()

    def _write_event(self, step: int, **content: Any) -> None:
        self._writer.write_event(event_pb2.Event(wall_time=time.time(), step=step, **content))


class ConsoleLogger(Callback):
    """Shows a progress bar in a terminal or a notebook. It logs each validation, and with no bar, more steps too."""

    def on_train_begin(self, trainer: Trainer) -> None:
        with warnings.catch_warnings(action="ignore"):  # In a notebook without widgets, it warns and draws in text.
            from tqdm.auto import tqdm

        in_notebook = "ipykernel" in sys.modules
        self._bar = tqdm(
            total=trainer.control.total_steps,
            initial=trainer.step,
            unit="step",
            disable=False if in_notebook else None,  # None draws only on a terminal.
            dynamic_ncols=True,
            leave=in_notebook,
            smoothing=0.05,
        )
        self._last_line_time = time.monotonic()

    def on_step_end(self, trainer: Trainer) -> None:
        self._bar.total = trainer.control.total_steps
        self._bar.update()

    def on_log(self, trainer: Trainer, record: Record) -> None:
        if trainer.step == 0:
            log.info("Step 0, before training: %s", _validation_summary(record))
            return
        line = f"loss {record['train/loss']:.2f}, {record['train/target_tokens_per_s']:,.0f} tokens/s"
        if "train/utilisation" in record:
            line += f", {record['train/utilisation']:.0%} of peak FLOP/s"
        self._bar.set_postfix_str(line, refresh=False)
        has_validation = "dev/loss" in record
        if has_validation:
            line += f"; {_validation_summary(record)}"
        if has_validation or (self._bar.disable and time.monotonic() > self._last_line_time + _QUIET_SECONDS):
            log.info("Step %d of %d, epoch %.1f: %s", trainer.step, trainer.control.total_steps, record["epoch"], line)
            self._last_line_time = time.monotonic()

    def on_train_end(self, trainer: Trainer) -> None:
        self._bar.close()


def _validation_summary(record: Record) -> str:
    return f"validation loss {record['dev/loss']:.2f}, {format_scores(record, 'dev/')}"
