"""Reads the tensors of a PyTorch archive without running any of its code.

`torch.load(weights_only=True)` refuses the configuration objects in a Lightning checkpoint, and
`torch.jit.load` runs the archive's program. Here every name that the pickle asks for becomes an inert record.
"""

import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError

_STORAGES = {
    "FloatStorage": torch.float32, "HalfStorage": torch.float16, "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64, "LongStorage": torch.int64,
}  # fmt: skip


class _Record(dict[Any, Any]):
    """A placeholder for any class or call, which stores its arguments, items and state."""

    name = ""
    arguments: tuple[Any, ...] = ()
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.update(state)

    def append(self, _: Any) -> None:
        pass

    extend = append


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("Record", (_Record,), {"name": name})

    def persistent_load(self, storage: Any) -> Any:
        return storage


def _iterate_tensor_records(node: Any, path: str, seen: set[int]) -> Iterator[tuple[str, tuple[Any, ...]]]:
    if isinstance(node, _Record) and node.name == "_rebuild_parameter":
        node = node.arguments[0]
    if isinstance(node, _Record) and node.name == "_rebuild_tensor_v2":
        yield path[1:], node.arguments
    elif isinstance(node, dict) and id(node) not in seen:
        seen.add(id(node))
        for key, child in node.items():
            if key != "optimizer_states":
                yield from _iterate_tensor_records(child, f"{path}.{key}", seen)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Return every float and int64 tensor, by its dotted path through dictionaries and modules."""
    tensors = {}
    try:
        with zipfile.ZipFile(path) as archive:
            (index,) = (name for name in archive.namelist() if name.endswith("/data.pkl") and name.count("/") == 1)
            with archive.open(index) as file:
                root = _Unpickler(file).load()
            for name, (storage, offset, shape, strides, *_) in _iterate_tensor_records(root, "", set()):
                data = bytearray(archive.read(f"{index.removesuffix('.pkl')}/{storage[2]}"))
                if data and storage[1].name in _STORAGES:
                    flat = torch.frombuffer(data, dtype=_STORAGES[storage[1].name])
                    tensors[name] = flat.as_strided(shape, strides, offset)
    except (
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
        RuntimeError,
    ) as error:
        raise InputError(f"{path} is not a checkpoint or TorchScript file of PyTorch 1.6 or later: {error}") from error
    return tensors
