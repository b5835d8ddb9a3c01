"""Networks as ONNX graphs."""

import shutil
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from diffusers.utils.constants import SAFETENSORS_WEIGHTS_NAME
from safetensors.numpy import load_file

from .onnx_runtime import import_onnxruntime

GRAPH_FILE = "graph.onnx"


def export_program(network: torch.nn.Module, example: tuple[torch.Tensor, ...], **options: Any) -> Any:
    """Return the `ONNXProgram` of `network`. `options` are those of `torch.onnx.export`."""
    import_onnxruntime()  # before the exporter does
    program = torch.onnx.export(network.eval().requires_grad_(False), example, dynamo=True, verbose=False, **options)
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program


class OnnxGraph:
    """Runs a small network in ONNX Runtime, which takes a third of PyTorch's time over one small image.

    The directory's graph only names the weights, which stay in its safetensors file.
    """

    def __init__(self, directory: Path) -> None:
        runtime = import_onnxruntime()
        weights = self._weights = {  # the session may borrow their memory
            name: runtime.OrtValue.ortvalue_from_numpy(array.astype(np.float32))
            for name, array in load_file(directory / SAFETENSORS_WEIGHTS_NAME).items()
            if array.dtype.kind == "f"
        }
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # a forked child would have none of a pool's threads
        options.add_external_initializers(list(weights), list(weights.values()))
        self._session = runtime.InferenceSession(directory / GRAPH_FILE, options, ["CPUExecutionProvider"])

    def __call__(self, image: np.ndarray, mask: np.ndarray | None = None) -> list[np.ndarray]:
        """Return the network's outputs for one H,W,3 image and, if it takes one, its H,W mask."""
        inputs = {"image": image.transpose(2, 0, 1)} | ({} if mask is None else {"mask": mask[None]})
        batch = {name: np.ascontiguousarray(array[None], np.float32) for name, array in inputs.items()}
        return [output[0] for output in self._session.run(None, batch)]


class NetworkBundle:
    """A component whose networks are the subdirectories `network_names` of `directory`. They run on the CPU."""

    network_names: ClassVar[tuple[str, ...]]

    def __init__(self, directory: Path) -> None:
        self.directory, self._networks = directory, dict[str, OnnxGraph]()

    def get_network(self, name: str) -> OnnxGraph:
        """Return the network `name`, which is loaded on first use."""
        if name not in self._networks:
            self._networks[name] = OnnxGraph(self.directory / name)
        return self._networks[name]

    def write_files(self, directory: Path, **_: object) -> None:
        for name in self.network_names:
            if (directory / name).resolve() != (source := self.directory / name).resolve():
                (directory / name).mkdir(parents=True, exist_ok=True)
                for file in source.iterdir():
                    shutil.copyfile(file, directory / name / file.name)
