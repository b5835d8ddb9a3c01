"""The similarity transform between an image and an aligned portrait.

Points are complex numbers, x + iy. Image coordinates are in pixels from the top left corner, so the center of the
first pixel is 0.5 + 0.5i. Portrait coordinates run from -0.5 to 0.5 across the portrait's square.
"""

import cmath
import math
from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np
import torch

from ..models.landmark_conditioning import get_landmark_indices
from ..utils.boxes import Box

_HALF = 0.5 + 0.5j


@dataclass(frozen=True)
class SimilarityTransform:
    """Maps portrait coordinates to image coordinates."""

    center: complex
    scale: complex  # the top edge of the square, as a vector: its side and its rotation
    is_mirrored: bool = False

    @classmethod
    def from_square(cls, x: float, y: float, side: float, rotation: float = 0) -> Self:
        return cls(complex(x, y), cmath.rect(side, rotation))

    @classmethod
    def from_keypoints(cls, keypoints: np.ndarray) -> Self:
        """Align two eyes and a mouth as CelebA-HQ does (Karras et al. 2018, appendix C)."""
        left, right, mouth = keypoints.tolist()
        midpoint = (left + right) / 2
        eye_to_eye, eye_to_mouth = right - left, mouth - midpoint
        axis = cmath.rect(1, cmath.phase(eye_to_eye - 1j * eye_to_mouth))
        return cls(midpoint + 0.09 * eye_to_mouth, axis * max(4.06 * abs(eye_to_eye), 3.66 * abs(eye_to_mouth)))

    @property
    def side(self) -> float:
        return abs(self.scale)

    def to_image(self, points: Any) -> Any:
        return self.center + self.scale * (-points.conjugate() if self.is_mirrored else points)

    def from_image(self, points: Any) -> Any:
        points = (points - self.center) / self.scale
        return -points.conjugate() if self.is_mirrored else points

    def to_view(self, points: Any, size: int) -> Any:
        """Convert image coordinates to the pixel coordinates of a view of the square that is `size` pixels wide."""
        return size * (self.from_image(points) + _HALF)

    def compose(self, center: complex, scale: complex) -> Self:
        """Return the transform of a square whose `center` and `scale` are in portrait coordinates."""
        scale = scale.conjugate() if self.is_mirrored else scale
        return replace(self, center=self.to_image(center), scale=self.scale * scale)

    def mirror(self) -> Self:
        return replace(self, is_mirrored=not self.is_mirrored)

    def compute_distance(self, other: Self) -> float:
        """Return the translation to `other`, relative to `side`, plus the relative change in scale and rotation."""
        return abs(self.from_image(other.center)) + abs(other.scale / self.scale - 1)

    def get_bounding_box(self, shape: tuple[int, ...]) -> Box:
        """Return the bounding box of the square, clipped to an image of `shape`."""
        radius = (abs(self.scale.real) + abs(self.scale.imag)) / 2
        rows, columns = (
            slice(min(max(0, math.floor(center - radius)), length), min(max(0, math.ceil(center + radius)), length))
            for center, length in zip((self.center.imag, self.center.real), shape)
        )
        return rows, columns


def get_alignment_keypoints(landmarks: np.ndarray) -> np.ndarray:
    """Return the centers of the left eye, the right eye and the mouth."""
    lips = get_landmark_indices("lips top")
    parts = get_landmark_indices("left eye"), get_landmark_indices("right eye"), [lips[0], lips[-1]]
    return np.array([landmarks[part].mean() for part in parts])


def normalize_landmarks(landmarks: np.ndarray, size: int) -> torch.Tensor:
    """Convert the pixel coordinates of a square view to the 1,K,2 fractions of `size` that a model takes."""
    return torch.from_numpy(np.stack([landmarks.real, landmarks.imag], 1) / size)[None].float()


def create_grid(box: Box, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Return the center of each pixel of `box`, or of an image of `shape` that covers it."""
    counts = shape or [span.stop - span.start for span in box]
    y, x = (span.start + (np.arange(n) + 0.5) * (span.stop - span.start) / n for span, n in zip(box, counts))
    return x.astype(np.complex64) + 1j * y.astype(np.float32)[:, None]


def create_portrait_grid(size: int) -> np.ndarray:
    """Return the portrait coordinates of each pixel of a square view."""
    return create_grid((slice(0, 1), slice(0, 1)), (size, size)) - _HALF


def is_in_ellipse(points: np.ndarray, center: complex, radius_x: float, radius_y: float) -> np.ndarray:
    return ((points.real - center.real) / radius_x) ** 2 + ((points.imag - center.imag) / radius_y) ** 2 < 1


def is_on_face(points: np.ndarray) -> np.ndarray:
    """Return whether portrait coordinates lie between the forehead, the chin and the cheeks."""
    return is_in_ellipse(points, 0.09j, 0.23, 0.31)


def sample_image(
    image: np.ndarray, points: np.ndarray, border: int = cv2.BORDER_REPLICATE, method: int = cv2.INTER_CUBIC
) -> np.ndarray:
    """Interpolate an H,W or H,W,C `image` at a 2D array of `points`."""
    pairs = np.ascontiguousarray(points - _HALF, np.complex64).view(np.float32).reshape(*points.shape, 2)
    return cv2.remap(image, pairs, None, method, borderMode=border).reshape(*points.shape, *image.shape[2:])
