"""Writes the weights of MediaPipe's face mesh (Apache-2.0), from which ours is fine-tuned.

Run it in the environment of label_faces.py:

    python scripts/extract_mesh.py mesh.npz

They are in layer order and in PyTorch's layout. The face-presence branch is omitted.
"""

import sys
from pathlib import Path

import mediapipe
import numpy as np
from mediapipe.tasks.metadata import schema_py_generated as tflite


def main(output_path: str) -> None:
    path = Path(mediapipe.__file__).parent / "modules/face_landmark/face_landmark.tflite"
    model = tflite.ModelT.InitFromObj(tflite.Model.GetRootAsModel(path.read_bytes(), 0))
    (graph,) = model.subgraphs
    required_tensors, weights = {graph.outputs[0]}, []
    operator_inputs = {operator.outputs[0]: graph.tensors[operator.inputs[0]] for operator in graph.operators}
    for operator in reversed(graph.operators):
        if operator.outputs[0] in required_tensors:
            required_tensors.update(operator.inputs)
            for tensor in (operator_inputs[index] for index in reversed(operator.inputs) if index in operator_inputs):
                if tensor.type == tflite.TensorType.FLOAT16:
                    values = model.buffers[tensor.buffer].data.view(np.float16).reshape(tensor.shape)
                    order = (3, 0, 1, 2) if len(values) == 1 else (0, 3, 1, 2)  # depthwise, or dense
                    weights.append(values.transpose(order) if values.ndim == 4 else values.ravel())
    np.savez(output_path, *reversed(weights))


if __name__ == "__main__":
    main(*sys.argv[1:])
