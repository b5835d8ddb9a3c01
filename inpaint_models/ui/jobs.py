"""The limits on the work of one request, and cooperative cancellation."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import torch

from ..errors import InputError
from ..pipeline.crop import Crop

MAX_ESTIMATED_SECONDS = 10
MAX_THREAD_SECONDS = 30  # of CPU time, for a model or a machine that is much slower than the estimate
_LIMIT_ADVICE = "Remove part of it at a time, or use the command `inpaint run`, which has no limit"


class JobCanceledError(Exception):
    """The client has disconnected, a prefetch was preempted, or the server is shutting down."""


def _estimate_seconds(crop: Crop) -> float:
    """Return the time for the generator and PatchMatch, by coefficients that were fitted on two CPU cores."""
    return 0.7 * crop.generator_pixel_count / 1e6 + 0.22 * math.sqrt(crop.pixel_count / 1e6)


@dataclass
class _Job:
    is_canceled: Callable[[], bool]
    start_time: float = field(default_factory=time.thread_time)
    estimated_seconds: float = 0  # of the crops that have been started


_current_job = ContextVar[_Job]("current_job")


def raise_if_stopped() -> None:
    """Raise if the current job, if there is one, was canceled or has exceeded `MAX_THREAD_SECONDS`."""
    if job := _current_job.get(None):
        if job.is_canceled():
            raise JobCanceledError
        if time.thread_time() - job.start_time > MAX_THREAD_SECONDS:
            raise InputError(f"this took more than the limit of {MAX_THREAD_SECONDS} seconds. {_LIMIT_ADVICE}")


def add_stop_checks(network: torch.nn.Module) -> None:
    """Call `raise_if_stopped` before each layer of `network`, whose forward pass takes seconds."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            layer.register_forward_pre_hook(lambda *_: raise_if_stopped())


def check_work_limit(remaining_crops: Sequence[Crop]) -> None:
    """The pipeline's `progress_callback`. Raise if the current job would exceed `MAX_ESTIMATED_SECONDS`."""
    raise_if_stopped()
    job = _current_job.get()
    if (seconds := job.estimated_seconds + sum(map(_estimate_seconds, remaining_crops))) > MAX_ESTIMATED_SECONDS:
        raise InputError(
            f"this is about {math.ceil(seconds)} seconds of work, "
            f"and the limit is {MAX_ESTIMATED_SECONDS} seconds. {_LIMIT_ADVICE}"
        )
    job.estimated_seconds += _estimate_seconds(remaining_crops[0])


class JobTracker:
    """Counts the running jobs. Python aborts if it exits while a thread is inside torch, so `shut_down` waits."""

    def __init__(self) -> None:
        self._running_count, self._is_shutting_down, self._condition = 0, False, threading.Condition()

    @contextmanager
    def run_job(self, is_canceled: Callable[[], bool] = lambda: False) -> Iterator[None]:
        """Make the block the current job of this thread, for `raise_if_stopped` and `check_work_limit`."""
        job = _Job(lambda: self._is_shutting_down or is_canceled())
        with self._condition:
            if job.is_canceled():
                raise JobCanceledError
            self._running_count += 1
        token = _current_job.set(job)
        try:
            yield
        finally:
            _current_job.reset(token)
            with self._condition:
                self._running_count -= 1
                self._condition.notify_all()

    def shut_down(self) -> None:
        """Cancel all jobs, and wait until they have ended."""
        with self._condition:
            self._is_shutting_down = True
            self._condition.wait_for(lambda: not self._running_count)
