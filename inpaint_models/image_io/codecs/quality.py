"""Selects the default quality of a WebP, AVIF or HEIC file by measuring the error of each candidate encoding."""

from collections.abc import Callable, Iterable

import cv2
import numpy as np

from ..bitmap import Bitmap, orient_pixels

MIN_PSNR = 45.0  # dB


def select_encoding(photo: Bitmap, candidates: Iterable[bytes], decode: Callable[[bytes], np.ndarray]) -> bytes:
    """Return the first of the `candidates` that reproduces `photo` with `MIN_PSNR`. The last must be lossless.

    The limit applies to color and to alpha, both in the whole image and in the pixels that the edit left unchanged.
    `decode` returns the stored H,W,C pixels of a candidate.
    """
    changed = photo.lossy_source.get_changed_mask(photo.pixels) if photo.lossy_source else None
    masks = [None] if changed is None else [None, (~changed).view(np.uint8)]
    color_count = 1 if photo.mode.startswith("L") else 3
    for data in candidates:
        decoded = orient_pixels(decode(data), photo.orientation)
        # An encoder omits an alpha channel that is fully opaque.
        pairs = zip(np.split(photo.pixels, [color_count], 2), np.split(decoded, [color_count], 2))
        if all(_is_within_limit(*pair, mask) for pair in pairs if pair[1].size for mask in masks):
            break
    return data


def _is_within_limit(expected: np.ndarray, actual: np.ndarray, mask: np.ndarray | None) -> bool:
    sample_count = expected.size if mask is None else cv2.countNonZero(mask) * expected.shape[2]
    max_squared_error = np.iinfo(expected.dtype).max ** 2 / 10 ** (MIN_PSNR / 10)
    return cv2.norm(expected, actual, cv2.NORM_L2SQR, mask) <= sample_count * max_squared_error
