"""Reads and writes `checkpoint.pt`, from which a run resumes, and the model directories `model` and `best`."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..messages import Message
from ..models import InpaintModel, migrate_config
from ..utils.atomic_write import write_atomically

FORMAT_VERSION = 2
FILE_NAME = "checkpoint.pt"
REQUIRED_KEYS = {"settings", "config", "counters", "learner"}


@dataclass
class Counters:
    step: int = 0
    images: int = 0
    seconds: float = 0.0
    stage: int = 0
    skipped_steps: int = 0
    best_score: float = float("inf")
    earlier_runs: list[dict[str, Any]] = field(default_factory=list)  # the `_training` records of `init_from`
    local_paths: list[str] = field(default_factory=list)  # setting values that existed as paths at any start


def _iterate_float_tensors(state: Any) -> Iterator[Tensor]:
    if isinstance(state, dict):
        for value in state.values():
            yield from _iterate_float_tensors(value)
    elif isinstance(state, Tensor) and state.is_floating_point():
        yield state


def _is_finite(state: dict[str, Any]) -> bool:
    return bool(torch.nn.utils.get_total_norm(_iterate_float_tensors(state)).isfinite())


@contextmanager
def write_if_finite(target: Path, state: dict[str, Any]) -> Iterator[Path]:
    """Yield a temporary path that then replaces `target`. Raise if a tensor of `state` is not finite."""
    if not _is_finite(state):
        raise InputError(f"the weights are not finite, so {target} is unchanged")
    try:
        with write_atomically(target) as path:
            yield path
    except (OSError, RuntimeError) as error:  # torch raises RuntimeError while handling the OSError of a write
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise OSError(f"cannot write {target}, so it is unchanged: {cause}") from error


def write_checkpoint(directory: Path, state: dict[str, Any]) -> None:
    with write_if_finite(directory / FILE_NAME, state) as path, path.open("wb") as file:
        torch.save({"format_version": FORMAT_VERSION, **state}, file)


def read_checkpoint(directory: Path) -> dict[str, Any]:
    """Return the verified checkpoint of the run in `directory`, migrated to `FORMAT_VERSION`."""
    path = directory / FILE_NAME
    if not path.is_file():
        raise InputError(f"there is no {FILE_NAME} in {directory} to resume from")
    template = "{path} is corrupt or is not a checkpoint. Start a new run with init_from={model}"
    corrupt_error = InputError(Message("checkpoint_is_corrupt", template, path=path, model=directory / "model"))
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, but does not verify them
            if entry := archive.testzip():
                raise zipfile.BadZipFile(f"{entry} fails its checksum")
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # corruption can raise almost any type
        raise corrupt_error from error
    version = state.get("format_version") if isinstance(state, dict) else None
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}")
    if not (state.keys() >= REQUIRED_KEYS and _is_finite(state)):
        raise corrupt_error
    if version == 1:  # it has a version 1 model config, and no `local_paths`
        state["config"], state["counters"] = migrate_config(state["config"]), {"local_paths": [], **state["counters"]}
    return state


def write_model(directory: Path, model: InpaintModel, training_records: list[dict[str, Any]]) -> None:
    """Save `model` with `training_records`, one for each run that trained it."""
    model.register_to_config(_training=training_records)
    with write_if_finite(directory, model.state_dict()) as path:
        model.save_pretrained(path)
