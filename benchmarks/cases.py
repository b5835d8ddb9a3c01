"""The images and masks that the benchmarks share."""

import math
from pathlib import Path

import cv2
import numpy as np

from inpaint_models.data.crops import crop_center_square
from inpaint_models.data.masks import sample_mask_with_fraction
from inpaint_models.image_io import load_rgb


def load_resized(path: Path, megapixels: float) -> np.ndarray:
    image = load_rgb(path)
    scale = math.sqrt(megapixels * 1e6 / (image.size / 3))
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def load_small_case(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return a 512×512 image, and a mask of strokes that covers 15% of it."""
    return crop_center_square(load_rgb(path), 512), sample_mask_with_fraction("strokes", 512, 512, 0.15, seed=0)


def create_object_mask(image: np.ndarray) -> np.ndarray:
    """Return an upright ellipse that covers 5% of `image`, to the left of and below its center."""
    height, width, _ = image.shape
    radius = math.sqrt(0.05 * height * width / (1.5 * math.pi))
    center, axes = (round(0.4 * width), round(0.6 * height)), (round(radius), round(1.5 * radius))
    return cv2.ellipse(np.zeros((height, width), np.uint8), center, axes, 0, 0, 360, 1, -1).view(bool)


def create_speck_mask(image: np.ndarray) -> np.ndarray:
    mask, rng = np.zeros(image.shape[:2], np.uint8), np.random.default_rng(0)
    for center in rng.integers(0, mask.shape[::-1], (50, 2)).tolist():
        cv2.circle(mask, center, int(rng.integers(5, 21)), 1, -1)
    return mask.view(bool)


def create_wire_mask(image: np.ndarray) -> np.ndarray:
    height, width, _ = image.shape
    return cv2.line(np.zeros((height, width), np.uint8), (0, 0), (width, height), 1, 12).view(bool)
