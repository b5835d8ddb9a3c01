"""GPU requests on a ZeroGPU Space. Each waits in a queue, forks a worker, and uses the user's daily quota."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

IS_ENABLED = os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")  # as `spaces` parses it
if IS_ENABLED:
    import spaces  # installed by the Space's build

logger = logging.getLogger(__name__)
DURATION_SECONDS = 5  # reserved by each request. Only the time used is charged, but the user needs this much quota

_may_request = ContextVar("may_request", default=False)


@contextmanager
def allow_one_request() -> Iterator[None]:
    token = _may_request.set(True)
    try:
        yield
    finally:
        _may_request.reset(token)


def wrap_gpu_function[**P, T](function: Callable[P, T]) -> Callable[P, T | None]:
    """Return a function that runs `function` in a GPU worker, or returns None so that the caller uses the CPU.

    It returns None if the request fails, and without a request unless it is the first within `allow_one_request`.
    """
    run_in_worker = spaces.GPU(function, duration=DURATION_SECONDS)

    def try_on_gpu(*args: P.args, **kwargs: P.kwargs) -> T | None:
        if not _may_request.get():
            return None
        _may_request.set(False)
        try:
            return run_in_worker(*args, **kwargs)
        except Exception as error:  # an exhausted quota, a queue timeout, an unreachable scheduler or a failed worker
            logger.warning("Falling back to the CPU: %s: %s", type(error).__name__, error)
            return None

    return try_on_gpu
