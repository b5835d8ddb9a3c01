"""Measures the time and memory of a function."""

import ctypes
import statistics
import sys
import threading
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import psutil


class Row(NamedTuple):
    task: str
    method: str
    time: str
    memory: str = ""
    ratio: str = ""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # the peak RSS, minus the RSS before the call

    def to_row(self, task: str, method: str, ratio: str = "") -> Row:
        return Row(task, method, f"{self.seconds:.3f} s", f"{self.megabytes:.0f} MB", ratio)


def measure_cost(function: Callable[[], object], repeat_count: int = 5) -> Cost:
    """Return the median time. Memory is sampled in an additional first call, which is also the warm-up."""
    if sys.platform == "linux":  # freed memory that the allocator retains would hide the peak
        ctypes.CDLL(None).malloc_trim(0)
    process, stop_event = psutil.Process(), threading.Event()
    rss_samples = [process.memory_info().rss]

    def sample_rss() -> None:
        while not stop_event.wait(0.002):
            rss_samples.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample_rss, daemon=True)
    sampler.start()
    function()
    stop_event.set()
    sampler.join()
    times = timeit.repeat(function, "import gc; gc.enable()", number=1, repeat=repeat_count)
    return Cost(statistics.median(times), (max(rss_samples) - rss_samples[0]) / 2**20)
