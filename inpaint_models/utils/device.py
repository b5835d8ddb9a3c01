"""Device selection, and what differs between devices."""

import logging
import threading
from contextlib import AbstractContextManager, nullcontext

import torch

from ..errors import InputError

logger = logging.getLogger(__name__)
_MPS_LOCK = threading.RLock()
_DEVICE_ERRORS = RuntimeError, AssertionError, ImportError


def _probe_device(device: str | torch.device) -> torch.device:
    """Launch one kernel, which fails on a GPU that this build of torch does not support."""
    with lock_device(device):
        return torch.zeros(1, device=device).device


def resolve_device(device: str | torch.device | None) -> torch.device:
    """Return `device` if it works. For None, return the visible GPU if it works, and otherwise the CPU."""
    default = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return _probe_device(device or default)
    except _DEVICE_ERRORS as error:
        reason = f"cannot use the device {str(device or default)!r}: {str(error).splitlines()[0][:200]}"
        if device is not None:
            raise InputError(reason) from error
        logger.warning("Falling back to the CPU: %s", reason)
        return torch.device("cpu")


def lock_device(device: str | torch.device) -> AbstractContextManager[object]:
    """Return a context for work on `device`. MPS crashes if two threads issue operations at once."""
    return _MPS_LOCK if torch.device(device).type == "mps" else nullcontext()


def has_native_bf16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
