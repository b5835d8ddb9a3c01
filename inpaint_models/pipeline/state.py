"""The working copy of an image while its holes are filled."""

from collections import defaultdict

import cv2
import numpy as np

from ..errors import InputError
from ..image_io import Photo
from ..utils.boxes import Box, get_bounding_box
from ..utils.image_ops import copy_where, get_max_value


class InpaintState:
    """`pixels` starts with zeros in `mask`, so that nothing under it can reach the result.

    CMYK is stored inverted, so that every mode has white at the maximum value.
    `holes` is the part of `mask` that is not filled yet, and `steps` names the solvers and refiners that are enabled.
    """

    def __init__(
        self, photo: Photo, mask: np.ndarray, *, steps: frozenset[str], seed: int, keep_stages: bool = False
    ) -> None:
        self._is_inverted, self.has_alpha = photo.mode == "CMYK", photo.mode in ("LA", "RGBA")
        self.pixels, self.holes = self._convert(photo.pixels.copy()), mask.copy()
        self.steps, self.seed, self.keep_stages = steps, seed, keep_stages
        self._input_pixels, self._mask = photo.pixels, mask
        self._stage_tiles: dict[str, list[tuple[Box, np.ndarray, np.ndarray]]] = defaultdict(list)
        box = get_bounding_box(mask)
        copy_where(self.pixels[box], np.zeros(self.pixels[box].shape, self.pixels.dtype), mask[box])
        if self.pixels.dtype.kind == "f" and not np.isfinite(self.pixels).all():
            raise InputError("the photo has values that are not finite outside the mask")
        self.transparent_mask = None
        if self.has_alpha and (transparent := (self.pixels[..., -1] == 0) & ~mask).any():
            # Color stored under zero alpha is invisible, so the mean visible color replaces it during the fill.
            mean = np.zeros_like(self.pixels)
            mean[..., :-1] = cv2.mean(self.pixels, (~transparent & ~mask).view(np.uint8))[: mean.shape[2] - 1]
            copy_where(self.pixels, mean, transparent)
            self.transparent_mask = transparent

    def _convert(self, pixels: np.ndarray) -> np.ndarray:
        """Convert `pixels` in place between the input's form and the working form, in either direction."""
        if self._is_inverted:
            np.subtract(pixels.dtype.type(get_max_value(pixels.dtype)), pixels, out=pixels)
        return pixels

    def paste(self, box: Box, target_mask: np.ndarray, pixels: np.ndarray, stages: dict[str, np.ndarray]) -> None:
        """Write `pixels` into `box` where `target_mask` is true. Every array has the shape of `box`."""
        copy_where(self.pixels[box], pixels.copy(), target_mask)
        self.holes[box] &= ~target_mask
        for name, stage in stages.items():
            self._stage_tiles[name].append((box, target_mask, self._convert(stage.copy())))

    def finish(self) -> np.ndarray:
        """Return the filled pixels, in the form of the input."""
        self._convert(self.pixels)
        if self._is_inverted or self.transparent_mask is not None:  # inverting floats twice is not exact
            copy_where(self.pixels, self._input_pixels, ~self._mask)
        return self.pixels

    def get_stages(self) -> dict[str, np.ndarray]:
        """After `finish`, return the whole image with the output of each generator stage, if `keep_stages`."""
        images = {name: self.pixels.copy() for name in self._stage_tiles}
        for name, tiles in self._stage_tiles.items():
            for box, target_mask, pixels in tiles:
                copy_where(images[name][box], pixels, target_mask)
        return images | ({"textured": self.pixels} if self.keep_stages and "patchmatch" in self.steps else {})
