"""The input of a graphics solver: one group of holes, with a margin of known pixels."""

from functools import cached_property

import cv2
import numpy as np

from ...utils.boxes import expand_box
from ...utils.image_ops import to_float255
from ..boundary import BoundarySamples

MARGIN = 48  # in strides; larger than a glyph or a halftone period
MAX_GLYPH_FRACTION = 0.2  # of the ring. Above it, glyphs are the texture of the surface
COLOR_TOLERANCE = 6  # out of 255: the error of JPEG compression
MAX_COLOR_COUNT = 12  # around a hole in flat artwork


def compute_color_distance(first: np.ndarray, second: np.ndarray | None = None) -> np.ndarray:
    """Return the Chebyshev distance over the last axis, from `second` or else from zero."""
    second = np.zeros(first.shape[-1], first.dtype) if second is None else second
    return np.maximum.reduce([np.abs(first[..., i] - second[..., i]) for i in range(first.shape[-1])])


def dilate_with_square(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)).view(bool)


class HoleContext:
    """The arrays that cover `box` are computed on first use: most holes in photos are rejected from `samples` alone."""

    def __init__(self, pixels: np.ndarray, holes: np.ndarray, samples: BoundarySamples, seed: int) -> None:
        self.full_pixels, self.full_mask, self.samples, self.seed = pixels, holes, samples, seed
        self.box = expand_box(samples.box, MARGIN * samples.stride, holes.shape)

    @cached_property
    def image(self) -> np.ndarray:
        """H,W,C floats in [0, 255]."""
        return to_float255(self.full_pixels[self.box])

    @cached_property
    def hole(self) -> np.ndarray:
        return np.ascontiguousarray(self.full_mask[self.box])

    @cached_property
    def target_mask(self) -> np.ndarray:
        """The part of `hole` that belongs to this group."""
        return self.samples.extract_group_mask(self.full_mask, self.box)

    @cached_property
    def has_flat_colors(self) -> bool:
        """Whether most rays start in one of a few exact colors."""
        rays = self.samples.rays
        colors = rays[np.ptp(rays[:, :3], axis=1).max(1) <= 1, 0]
        counts = np.unique(np.rint(colors) @ 256.0 ** np.arange(colors.shape[1]), return_counts=True)[1]
        return bool(np.sort(counts)[-MAX_COLOR_COUNT // 2 :].sum() > len(rays) / 2)

    def compute_ring(self, width: int) -> np.ndarray:
        """Return a mask of the known pixels within `width` of `target_mask`."""
        return dilate_with_square(self.target_mask, width) & ~self.hole

    def find_glyphs(self, foreground: np.ndarray) -> np.ndarray:
        """Return the letter-sized components of `foreground`, with their antialiased edges. None is continued."""
        _, labels, stats, _ = cv2.connectedComponentsWithStats((foreground & ~self.hole).view(np.uint8))
        left, top, width, height = stats[:, :4].T
        is_enclosed = (left > 0) & (top > 0) & (left + width < labels.shape[1]) & (top + height < len(labels))
        is_glyph = is_enclosed & (height < 32 * self.samples.stride) & (width < 96 * self.samples.stride)
        is_glyph[0] = False
        return dilate_with_square(is_glyph[labels], 1) & ~self.hole & (is_glyph[labels] | ~foreground)
