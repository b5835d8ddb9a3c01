"""Antialiased views of an image with holes, at any scale and rotation."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ..utils.boxes import expand_box
from ..utils.image_ops import get_max_value, resize
from .alignment import SimilarityTransform, create_grid, sample_image

MIN_KNOWN_FRACTION = 0.75  # a resampled pixel with a smaller fraction of known pixels is a hole


@dataclass(frozen=True)
class View:
    pixels: np.ndarray  # floats in [0, 1], reflected at the image's edges
    hole: np.ndarray
    outside: np.ndarray  # true beyond the image's edges


class ImagePyramid:
    """`pixels`, which must be zero in `holes`, at halving resolutions. Each level is computed on first use."""

    def __init__(self, pixels: np.ndarray, holes: np.ndarray, has_alpha: bool = False) -> None:
        self.shape, self.has_alpha = holes.shape, has_alpha
        self._levels = [(pixels, holes.view(np.uint8) * np.uint8(255))]

    def get_level(self, zoom: float) -> tuple[np.ndarray, np.ndarray, int]:
        """Return the pixels, hole coverage (0 to 255) and factor of the coarsest level with factor <= `zoom`."""
        index = max(0, math.floor(math.log2(zoom)))
        while len(self._levels) <= index:
            height, width = (max(1, side // 2) for side in self._levels[-1][1].shape)
            pixels, coverage = (resize(a[: 2 * height, : 2 * width], height, width) for a in self._levels[-1])
            self._levels.append((pixels, coverage))
        return *self._levels[index], 2**index

    def sample_view(self, transform: SimilarityTransform, width: int, height: int | None = None) -> View:
        """Resample the square of `transform` to `width` pixels. `height` adds or removes rows around its center."""
        height, zoom = height or width, transform.side / width
        offsets = create_grid((slice(0, height), slice(0, width))) - complex(width, height) / 2
        points = transform.to_image(offsets / width)
        outside = (np.minimum(points.real, points.imag) < 0) | (points.real > self.shape[1])
        outside |= points.imag > self.shape[0]
        pixels, coverage, factor = self.get_level(zoom)
        points /= factor
        rows, columns = (
            slice(*np.clip([axis.min(), axis.max()], 0, length).astype(int))
            for axis, length in zip((points.imag, points.real), coverage.shape)
        )
        box = expand_box((rows, columns), 3, coverage.shape)  # only this box is converted to floats
        points -= complex(box[1].start, box[0].start)
        known: np.ndarray = 1 - coverage[box].astype(np.float32) / 255
        values: np.ndarray = pixels[box].astype(np.float32) / get_max_value(pixels.dtype)
        if (sigma := 0.4 * math.sqrt(max(0, (zoom / factor) ** 2 - 1))) > 0.3:
            values, known = (cv2.GaussianBlur(a, (3, 3), sigma).reshape(a.shape) for a in (values, known))
        values, known = (sample_image(a, points, cv2.BORDER_REFLECT) for a in (values, known))
        # Normalized convolution: a pixel that is partly a hole has the color of its known part.
        return View((values / np.maximum(known, 0.1)[..., None]).clip(0, 1), known < MIN_KNOWN_FRACTION, outside)

    def to_rgb(self, pixels: np.ndarray) -> np.ndarray:
        """Convert a view's `pixels` to RGB. Alpha is composited onto white, and inverted CMY is multiplied by K."""
        if self.has_alpha:
            pixels = 1 - (1 - pixels[..., :-1]) * pixels[..., -1:]
        elif pixels.shape[2] == 4:
            pixels = pixels[..., :3] * pixels[..., 3:]
        return np.broadcast_to(pixels, (*pixels.shape[:2], 3))
