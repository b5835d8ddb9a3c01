"""Labels training photos with MediaPipe, for the face locator and the landmarks.

MediaPipe 0.10.21 holds its own models, and needs NumPy 1, so run this in an environment of its own:

    pip install mediapipe==0.10.21 pyarrow
    python scripts/label_faces.py faces faces.json SCENES/train-*.parquet
    python scripts/label_faces.py meshes meshes.json FACES/train-*.parquet

With `faces`, each photo gets a list of [x, y, side, rotation, class], where the class is 1 for a face, 0.5 if
uncertain, and 0 for a hard negative. With `meshes`, each photo gets a list of faces, each as the [x, y] of the mesh's
478 points. Lengths are fractions of the photo's center square.

This environment cannot import `inpaint_models`, so the center crop and the alignment are repeated here.
"""

import cmath
import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import mediapipe
import numpy as np
import pyarrow.parquet
from mediapipe.framework.calculator_pb2 import CalculatorGraphConfig
from mediapipe.python import ValidatedGraphConfig
from mediapipe.python.solution_base import SolutionBase

IMAGE_SIZE, CROP_SIZE = 256, 288
LEFT_EYE, RIGHT_EYE, MOUTH, NOSE = [33, 133, 159, 145], [362, 263, 386, 374], [61, 291], 1


def create_detector() -> Any:
    """Return BlazeFace. Its threshold option has no effect, so the threshold is lowered in the serialized graph."""
    graph, directory = ValidatedGraphConfig(), Path(mediapipe.__file__).parent / "modules/face_detection"
    graph.initialize(binary_graph_path=str(directory / "face_detection_full_range_cpu.binarypb"))
    config = graph.binary_config.replace(*(b"\x9d\x01" + struct.pack("f", score) for score in (0.6, 0.2)))
    return SolutionBase(graph_config=CalculatorGraphConfig.FromString(config), outputs=["detections"])


def compute_alignment(left_eye: complex, right_eye: complex, mouth: complex) -> tuple[complex, complex]:
    """Return the center and the top edge of CelebA-HQ's square (Karras et al. 2018, appendix C)."""
    eyes = (left_eye + right_eye) / 2
    axis = right_eye - left_eye - 1j * (mouth - eyes)
    side = max(4.06 * abs(right_eye - left_eye), 3.66 * abs(mouth - eyes))
    return eyes + 0.09 * (mouth - eyes), axis / abs(axis) * side


def detect_faces(image: np.ndarray, detector: Any, mesh: Any) -> Iterator[tuple[complex, complex, float, Any]]:
    """Yield each detection's center, top edge and score, and its mesh points if they match it, or else None."""
    for detection in detector.process(image).detections or []:
        left_eye, right_eye, _, mouth, *_ = (complex(p.x, p.y) for p in detection.location_data.relative_keypoints)
        (center, edge), matching_points = compute_alignment(left_eye, right_eye, mouth), None
        step, corner = 1.1 * edge * IMAGE_SIZE / CROP_SIZE, (center - 0.55 * edge * (1 + 1j)) * IMAGE_SIZE
        corner += (step - 1) * (0.5 + 0.5j)
        transform = np.array([[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]])
        crop = cv2.warpAffine(image, transform, (CROP_SIZE, CROP_SIZE), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
        if abs(edge) > 0.11 and (meshes := mesh.process(crop).multi_face_landmarks):
            points = center + 1.1 * edge * np.array([complex(p.x - 0.5, p.y - 0.5) for p in meshes[0].landmark])
            mesh_center, mesh_edge = compute_alignment(*(points[part].mean() for part in (LEFT_EYE, RIGHT_EYE, MOUTH)))
            if abs(mesh_center - center) < 0.08 * abs(edge) and abs(mesh_edge / edge - 1) < 0.3:
                center, edge, matching_points = mesh_center, mesh_edge, points
        yield center, edge, detection.score[0], matching_points


def label_faces(image: np.ndarray, detector: Any, mesh: Any) -> Iterator[list[float]]:
    for center, edge, score, points in detect_faces(image, detector, mesh):
        label = 0.5 if score > (0.6 if abs(edge) > 0.25 else 0.45 if abs(edge) > 0.18 else 0.3) else 0
        if points is not None:
            is_frontal = abs(((points[NOSE] - center) / edge).real) < 0.15
            label = 1 if score > 0.6 and is_frontal else 0.5 if score > 0.4 else label
        yield [round(float(value), 4) for value in (center.real, center.imag, abs(edge), cmath.phase(edge), label)]


def label_meshes(image: np.ndarray, detector: Any, mesh: Any) -> Iterator[list[list[float]]]:
    for _, _, score, points in detect_faces(image, detector, mesh):
        if score > 0.6 and points is not None:
            yield np.stack([points.real, points.imag], 1).round(4).tolist()


def main(subject: str, output_path: str, *parquet_paths: str) -> None:
    mesh = mediapipe.solutions.face_mesh.FaceMesh(True, refine_landmarks=True, min_detection_confidence=0.4)
    label_image = {"faces": label_faces, "meshes": label_meshes}[subject]
    detector, labels = create_detector(), []
    for path in parquet_paths:
        for row in pyarrow.parquet.read_table(path).column("image").to_pylist():
            image: Any = cv2.imdecode(np.frombuffer(row["bytes"], np.uint8), cv2.IMREAD_COLOR)
            side = min(image.shape[:2])
            top, left = ((length - side) // 2 for length in image.shape[:2])
            square = image[top : top + side, left : left + side]
            square = cv2.resize(square, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_AREA)
            labels.append(list(label_image(cv2.cvtColor(square, cv2.COLOR_BGR2RGB), detector, mesh)))
    Path(output_path).write_text(json.dumps(labels), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
