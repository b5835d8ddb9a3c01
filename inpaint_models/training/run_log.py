"""The logs of a run: `log.jsonl`, and TensorBoard events in `logs`."""

import io
import itertools
import json
import math
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor
from torch.utils.tensorboard import summary


def _append_bytes(path: Path, content: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(content)
    except OSError as error:  # the error of a write does not name the file
        raise OSError(error.errno, error.strerror, str(path)) from error


def _get_step(line: bytes) -> float:
    """Return the step of a line of `log.jsonl`, or infinity if the line is truncated or corrupt."""
    try:
        return json.loads(line)["step"] if line.endswith(b"\n") else math.inf
    except ValueError:
        return math.inf


class RunLog:
    """Discards the records after `start_step`, which a killed run may have logged but not saved.

    Writes are synchronous, because `SummaryWriter` reports a full disk as a traceback of its background thread.
    """

    def __init__(self, run_directory: Path, start_step: int) -> None:
        self.json_path = run_directory / "log.jsonl"
        self.events_path = run_directory / "logs" / f"events.out.tfevents.{time.time_ns()}"
        self.events_path.parent.mkdir(parents=True, exist_ok=True)
        self._write_event(file_version="brain.Event:2")
        self._write_event(step=start_step + 1, session_log=SessionLog(status=SessionLog.START))
        with self.json_path.open("a+b") as file:
            file.seek(0)
            saved_lines = itertools.takewhile(lambda line: _get_step(line) <= start_step, file)
            file.truncate(sum(map(len, saved_lines)))

    def _write_event(self, **fields: Any) -> None:
        record = io.BytesIO()
        RecordWriter(record).write(Event(wall_time=time.time(), **fields).SerializeToString())
        _append_bytes(self.events_path, record.getvalue())

    def write_scalars(self, values: dict[str, float], step: int, stage: int) -> None:
        for name, value in values.items():
            self._write_event(step=step, summary=summary.scalar(name, value))
        _append_bytes(self.json_path, json.dumps({"step": step, "stage": stage, **values}).encode() + b"\n")

    def write_samples(self, grid: Tensor, step: int) -> None:
        """Log `grid`, a 3,H,W image in [0, 1]."""
        self._write_event(step=step, summary=summary.image("samples", grid, dataformats="CHW"))
