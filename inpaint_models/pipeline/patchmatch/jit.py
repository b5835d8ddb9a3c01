"""Numba's `njit`, with a disk cache whose read and write errors fall back to compilation."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache


class _BestEffortCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # a corrupt pickle can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # a full disk, or a corrupt index that could not be replaced
            super().save_overload(sig, data)


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return an `njit` decorator that releases the GIL."""

    def decorate(function: Callable[..., Any]) -> Any:
        kernel: Any = njit(nogil=True, **options)(function)
        with suppress(RuntimeError):  # no cache directory is writable
            kernel._cache = _BestEffortCache(function)
        return kernel

    return decorate
