"""Model loading that is safe in a program with threads or forks."""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from safetensors import SafetensorError

from ..errors import InputError

# diffusers and transformers patch torch while they construct a model. Two concurrent loads never undo the patches.
MODEL_LOAD_LOCK = threading.RLock()


@cache
def register_fork_hook() -> None:
    """Limit torch to one thread in a forked child, which has none of OpenMP's threads and would deadlock on them."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def load_transformer(name: str, load: Callable[[], Any]) -> Any:
    """Call `load`, a `from_pretrained` of `transformers` on local files, without its progress bar."""
    from transformers.utils.logging import set_tqdm_hook

    register_fork_hook()
    with MODEL_LOAD_LOCK:
        previous_hook = set_tqdm_hook(lambda bar, args, options: bar(*args, **{**options, "disable": True}))
        try:
            return load()
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            raise InputError(f"cannot load {name}: {error}") from error
        finally:
            set_tqdm_hook(previous_hook)
