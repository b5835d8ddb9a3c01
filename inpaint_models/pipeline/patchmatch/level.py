"""One level of the PatchMatch pyramid."""

import cv2
import numpy as np

from ...utils.boxes import expand_box, get_bounding_box, scale_box, to_relative_box
from ...utils.image_ops import compute_distance_transform, copy_where
from .config import PatchMatchConfig
from .kernels import HOLE_WEIGHT, PATCH_SIDE


def _compute_patch_max(values: np.ndarray) -> np.ndarray:
    return cv2.dilate(values, np.ones((PATCH_SIDE, PATCH_SIDE), np.uint8), anchor=(0, 0))


def _compute_patch_mean(values: np.ndarray) -> np.ndarray:
    return cv2.blur(values, (PATCH_SIDE, PATCH_SIDE), anchor=(0, 0))


class Level:
    """The current `image` (H,W,4 bytes), and the grid of patches that covers its hole.

    `hole`, `guide`, `uncertainty` and `depth` cover only `box`, the extent of the grid. `missing` is the fraction of
    each pixel that is hole or padding. A pixel with any is `invalid`, and is never copied.
    """

    def __init__(
        self,
        image: np.ndarray,
        hole: np.ndarray,
        missing: np.ndarray,
        uncertainty: np.ndarray,
        config: PatchMatchConfig,
    ) -> None:
        self.image, self.invalid = image, missing > 0
        self.hole_pixel_count = int(np.count_nonzero(hole))
        self.is_dense = self.hole_pixel_count <= config.max_dense_pixels
        self.stride = 2 if self.is_dense else 4
        self.ys, self.xs = (
            np.append(np.arange(span.start, span.stop - PATCH_SIDE, self.stride), max(0, span.stop - PATCH_SIDE))
            for span in expand_box(get_bounding_box(hole), PATCH_SIDE - 2, hole.shape)
        )
        self.box = slice(self.ys[0], self.ys[-1] + PATCH_SIDE), slice(self.xs[0], self.xs[-1] + PATCH_SIDE)
        self.hole = np.ascontiguousarray(hole[self.box])
        self.guide = image[self.box].astype(np.float32)
        self.depth = compute_distance_transform(self.hole)
        self.max_depth = float(self.depth.max())
        self.is_structural = self.max_depth <= config.structure_depth

        self.pixel_weights = np.full_like(image, config.known_weight)
        self.uncertainty = uncertainty[self.box].copy()
        confidence = 1 / (1 + np.square(self.uncertainty[..., 0] / config.confidence_scale))
        weights = (HOLE_WEIGHT + (config.known_weight - HOLE_WEIGHT) * confidence).astype(np.uint8)
        copy_where(self.pixel_weights[self.box], cv2.merge([weights] * 4), self.hole)
        patch_missing = _compute_patch_mean(missing)[: 1 - PATCH_SIDE, : 1 - PATCH_SIDE]
        excluded = patch_missing > config.max_missing_fraction
        self.sources = np.flatnonzero(~excluded)
        self.penalty = np.where(excluded, np.float32(np.inf), 1 + np.float32(config.missing_penalty) * patch_missing)
        self.incomplete = _compute_patch_max(self.invalid.view(np.uint8)).view(bool)

        self._corners = np.ix_(self.ys - self.ys[0], self.xs - self.xs[0])  # relative to `box`
        patch_depth = _compute_patch_max(self.depth)[self._corners]
        self.active = patch_depth > 0
        self.vote_weights = np.float32(config.depth_decay) ** -np.minimum(patch_depth, 16)
        self.field = np.zeros((*self.active.shape, 2), np.int32)
        self.costs = np.ones(self.active.shape, np.float32)
        self.color_offsets = np.zeros((*self.active.shape, 4), np.float32)  # added to each source patch
        self._means = _compute_patch_mean(image)[: 1 - PATCH_SIDE, : 1 - PATCH_SIDE].reshape(-1, 4)

    def compute_target_means(self, image: np.ndarray) -> np.ndarray:
        """Return each patch's mean color in `image`, which covers `box`."""
        return _compute_patch_mean(image)[self._corners]

    def get_source_means(self) -> np.ndarray:
        return self._means.take(self.get_source_indices(), 0)

    def get_source_indices(self) -> np.ndarray:
        """Return each patch's source as a flat index into `penalty`, or -1 if it is not allowed."""
        ys, xs = self.ys[:, None] + self.field[..., 0], self.xs + self.field[..., 1]
        height, width = self.penalty.shape
        inside = self.active & (ys >= 0) & (ys < height) & (xs >= 0) & (xs < width)
        indices = (ys * width + xs) * inside
        return np.where(inside & np.isfinite(self.penalty.take(indices)), indices, -1)

    def upsample_field(self, coarser: "Level") -> np.ndarray:
        """Take each offset from the nearest patch of `coarser`. Return `guide` with the coarser image in its hole."""

        def find_parents(fine: np.ndarray, coarse: np.ndarray) -> np.ndarray:
            indices = np.rint((fine / 2 - PATCH_SIDE / 4 - coarse[0]) / coarser.stride)
            return indices.astype(int).clip(0, len(coarse) - 1)

        parents = np.ix_(find_parents(self.ys, coarser.ys), find_parents(self.xs, coarser.xs))
        self.field, self.costs = 2 * coarser.field[parents], coarser.costs[parents]
        upsampled = cv2.resize(coarser.image[coarser.box], None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        image = self.guide.copy()
        copy_where(image, upsampled[to_relative_box(self.box, scale_box(coarser.box, 2))].astype(np.float32), self.hole)
        return image
