"""A fast, rough mask of the lettering around a hole, from PP-OCR's detector alone."""

from functools import cache
from importlib import metadata
from typing import Any

import cv2
import numpy as np

from ..models.onnx_runtime import import_onnxruntime
from ..utils.image_ops import compute_distance_transform
from .preprocessing import View

MIN_PROBABILITY = 0.2
MAX_HALF_HEIGHT = 0.045  # of the view's longer side. A taller line is more likely a row of windows


@cache
def _load_detector() -> Any:
    """The file is opened directly, because importing `rapidocr` takes longer than a fill."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    path = metadata.distribution("rapidocr").locate_file("rapidocr/models/PP-OCRv6_det_small.onnx")
    return runtime.InferenceSession(str(path), options, ["CPUExecutionProvider"])


def detect_lettering(view: View) -> np.ndarray:
    """Return a mask at the size of `view`."""
    bgr = view.rgb[..., ::-1].transpose(2, 0, 1)[None] / np.float32(127.5) - 1
    is_text = _load_detector().run(None, {"x": np.ascontiguousarray(bgr)})[0][0, 0] > MIN_PROBABILITY
    depth, mask = compute_distance_transform(is_text), np.zeros(is_text.shape, np.uint8)
    for contour in cv2.findContours(is_text.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = cv2.boundingRect(contour)
        if (half_height := depth[y : y + height, x : x + width].max()) <= MAX_HALF_HEIGHT * max(mask.shape):
            # The detector marks only the middle of a line.
            cv2.drawContours(mask, [contour], 0, 1, cv2.FILLED)
            cv2.drawContours(mask, [contour], 0, 1, round(3 * half_height) + 4)
    return mask.view(bool)
