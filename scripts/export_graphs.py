"""Exports the ONNX graphs of the detectors' networks. They hold no weights, so only new layers need this.

python -m scripts.export_graphs
"""

from typing import Any

import onnx_ir
import torch
from onnxscript import opset20 as op
from onnxscript import optimizer

from inpaint_models.hub import released
from inpaint_models.models.locator import FaceLocator
from inpaint_models.models.mesh import SIDE, FaceMesh
from inpaint_models.models.onnx_graph import GRAPH_FILE, export_program

from .subject_training.network import SubjectSegmenter


def _translate_prelu(x: Any, slopes: Any) -> Any:
    """ONNX Runtime's PRelu branches on every value, and takes longer than all the convolutions."""
    positive = op.Relu(x)
    return op.Add(positive, op.Mul(op.Sub(x, positive), op.Unsqueeze(slopes, [1, 2])))  # type: ignore[arg-type]


def export_graph(name: str, network: torch.nn.Module, height: int, width: int, dynamic_axes: Any = None) -> None:
    example = {"image": torch.zeros(1, 3, height, width), "mask": torch.zeros(1, 1, height, width)}
    program = export_program(
        network,
        tuple(example.values()),
        input_names=list(example),
        dynamic_shapes=[dynamic_axes] * len(example),
        opset_version=op.version,
        custom_translation_table={torch.ops.aten.prelu.default: _translate_prelu},
        optimize=False,  # it would merge weights, and rename them
    )
    model, weights = program.model, network.state_dict()
    optimizer.fold_constants(model, should_fold=lambda node: not any(x and x.name in weights for x in node.inputs))
    optimizer.remove_unused_nodes(model)
    for key, weight in model.graph.initializers.items():
        if key in weights:
            weight.const_value = onnx_ir.ExternalTensor(
                "given-at-load", 0, weights[key].nbytes, weight.dtype, shape=weight.shape, name=key
            )
    onnx_ir.save(model, released.DIRECTORY / name / GRAPH_FILE)


if __name__ == "__main__":
    export_graph(released.LOCATOR, FaceLocator(), 128, 160, dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC))
    export_graph(released.MESH, FaceMesh(), SIDE, SIDE)
    export_graph(released.SEGMENTER, SubjectSegmenter(), 128, 160, dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC))
