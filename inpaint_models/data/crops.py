"""Center crops, for evaluation and validation."""

import numpy as np

from ..utils.image_ops import resize


def crop_center_square(array: np.ndarray, size: int | None = None) -> np.ndarray:
    """Return the largest centered square of the H,W or H,W,C `array`, resized to `size` if that is given."""
    side = min(array.shape[:2])
    top, left = ((length - side) // 2 for length in array.shape[:2])
    square = np.ascontiguousarray(array[top : top + side, left : left + side])
    return resize(square, size, size, cubic=True) if size else square
