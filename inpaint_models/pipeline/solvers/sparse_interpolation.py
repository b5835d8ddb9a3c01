"""Fills isolated missing pixels. Neither the generator nor PatchMatch uses the known pixels between them."""

import math

import cv2
import numpy as np

from ...utils.boxes import expand_box, get_bounding_box
from ...utils.image_ops import (
    compute_distance_transform,
    copy_where,
    dilate_mask,
    fill_push_pull,
    get_max_value,
    quantize,
)

TENSION = 0.15


def interpolate_scattered_pixels(pixels: np.ndarray, holes: np.ndarray) -> None:
    """If `holes` resembles noise, fill it in place and clear it. Holes too large to occur by chance remain."""
    box = expand_box(get_bounding_box(holes), 2, holes.shape)
    hole = np.ascontiguousarray(holes[box])
    known_fraction = 1 - np.count_nonzero(hole) / hole.size
    if known_fraction > 0.99:  # a few small holes are faster to fill separately
        return
    perimeter = np.count_nonzero(hole[1:] != hole[:-1]) + np.count_nonzero(hole[:, 1:] != hole[:, :-1])
    # Independently masked cells of this side would have the same perimeter.
    cell_side = 4 * hole.size * known_fraction * (1 - known_fraction) / perimeter
    if cell_side > (2.2 if known_fraction > 0.35 else 4.5) or perimeter < 4 * sum(hole.shape):
        return
    spacing = cell_side / math.sqrt(known_fraction)
    radius = math.ceil(2 * spacing)
    target_mask = hole & ~dilate_mask(compute_distance_transform(hole) > radius, radius)
    copy_where(pixels[box], _interpolate_spline(pixels[box], hole, spacing), target_mask)
    holes[box] &= ~target_mask


def _interpolate_spline(pixels: np.ndarray, hole: np.ndarray, spacing: float) -> np.ndarray:
    """Return a normalized convolution, relaxed toward a spline under tension. `pixels` must be zero in `hole`."""
    step_size, sigma, channels = hole * np.float32(1 / 40), 0.35 * spacing, []
    weights = cv2.GaussianBlur((~hole).astype(np.float32), (0, 0), sigma) + 1e-4
    for channel in cv2.split(pixels.astype(np.float32)):
        values = (cv2.GaussianBlur(channel, (0, 0), sigma) + 1e-4 * fill_push_pull(channel, hole)) / weights
        copy_where(values, channel, ~hole)
        velocity = np.zeros_like(values)
        for _ in range(6):  # gradient descent with momentum
            laplacian = cv2.Laplacian(values, -1)
            velocity = 0.6 * velocity - step_size * cv2.scaleAdd(laplacian, -TENSION, cv2.Laplacian(laplacian, -1))
            values += velocity
        channels.append(values.clip(0, get_max_value(pixels.dtype)))
    return quantize(np.dstack(channels), pixels.dtype)
