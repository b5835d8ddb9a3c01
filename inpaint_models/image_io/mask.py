"""Converts any form of mask to a boolean array that is true in the hole."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..errors import InputError
from .decode import ImageInput, convert_tensor, load_image
from .encode import save_image
from .mask_threshold import INVERTED_FRACTION, binarize_mask, find_flat_pixels, threshold_at_half

Binarizer = Callable[[np.ndarray], np.ndarray]  # from H,W integers to H,W booleans


def read_mask(mask: ImageInput) -> np.ndarray:
    """Return True on the strokes of a black or transparent `mask`, on a white background, or on an erased part."""
    mask, is_probability = convert_tensor(mask), False
    if isinstance(mask, Image.Image) and mask.mode in ("I", "F"):
        mask = np.asarray(mask)
    if isinstance(mask, np.ndarray):
        if mask.dtype == bool and mask.ndim == 2 and mask.size:
            return np.ascontiguousarray(mask).view(np.uint8) != 0  # Pillow stores True as 255, not 1
        if mask.dtype not in (np.uint8, np.uint16) and mask.dtype.kind in "biuf" and mask.size:
            if not np.isfinite(mask).all() or mask.min() < 0:
                raise InputError("the mask has negative or non-finite values")
            if is_probability := mask.dtype.kind == "f" and mask.max() < 2:  # resampling can overshoot 1
                mask = np.floor(mask.clip(0, 255 / 256) * 256).astype(np.uint8)
            else:
                mask = np.rint(np.minimum(mask, np.float32(65535))).astype(np.uint16)
    photo = load_image(mask)
    is_lossy = photo.lossy_source is not None
    binarize: Binarizer = partial(np.less, 127) if is_probability else partial(binarize_mask, is_lossy=is_lossy)
    channels = list(cv2.split((photo.convert("RGB") if photo.mode == "CMYK" else photo).pixels))
    alpha = channels.pop() if photo.mode.endswith("A") else None
    brightness = channels[0] if len(channels) == 1 else cv2.max(cv2.max(channels[0], channels[1]), channels[2])
    if alpha is not None and not (opaque := threshold_at_half(alpha)).all():
        return _read_transparent_mask(brightness, alpha, opaque, binarize)

    max_value = float(brightness.max())
    midtones = cv2.inRange(brightness, 0.15 * max_value + 1, 0.85 * max_value)
    midtone_fraction = cv2.countNonZero(midtones) / midtones.size
    # A label map has mid-tones too, but is flat and has a black background.
    if midtone_fraction > 0.5 and not (brightness.min() == 0 and find_flat_pixels(brightness, 3).mean() > 0.9):
        raise InputError(
            f"the mask is not white on black: {midtone_fraction:.0%} of its pixels are mid-tones, as in a photo. "
            "Check that the image and the mask are not swapped"
        )
    if len(channels) == 3 and max_value > 127 and cv2.countNonZero(brightness) > brightness.size / 2:
        # On a white background, a stroke of any color is dark in some channel.
        whiteness = cv2.min(cv2.min(channels[0], channels[1]), channels[2])
        white = whiteness > max_value // 2
        has_no_black = brightness.min() > max_value / 2
        if np.count_nonzero(white) > INVERTED_FRACTION * white.size or (has_no_black and white.any()):
            return white
    return binarize(brightness)


def write_mask(mask: np.ndarray, path: Path) -> None:
    """Write the boolean `mask` as white on black."""
    save_image(load_image(mask * np.uint8(255)), path)


def _read_transparent_mask(
    brightness: np.ndarray, alpha: np.ndarray, opaque: np.ndarray, binarize: Binarizer
) -> np.ndarray:
    """Decide from the opaque pixels whether the hole is the opaque part, the transparent part or the white part."""
    max_value = np.iinfo(alpha.dtype).max
    if alpha.max() < 0.98 * max_value:  # a photo would be fully opaque, so these are strokes
        return binarize(alpha)
    levels = np.sort(brightness[opaque][:: 1 + alpha.size // 2**20])
    darkest, brightest = float(levels[0]), float(levels[-1])
    opaque_fraction = np.count_nonzero(opaque) / opaque.size
    border_fraction = np.concatenate([opaque[0], opaque[-1], opaque[:, 0], opaque[:, -1]]).mean()

    black_fraction, white_fraction = (levels <= 0.02 * brightest).mean(), (levels >= 0.85 * brightest).mean()
    is_white_on_black = brightest > 127 and black_fraction > 0.5 and black_fraction + white_fraction > 0.9
    if opaque_fraction > 0.5 and is_white_on_black and _is_connected_to_border(~opaque):
        return binarize(brightness * opaque)  # the transparent part is only a margin
    is_uniform = brightest - darkest <= max_value / 32
    has_few_colors = np.sort(np.bincount(levels))[-8:].sum() > 0.9 * len(levels)
    if is_uniform or np.count_nonzero([opaque_fraction <= 0.5, has_few_colors, border_fraction <= 0.25]) >= 2:
        return binarize(alpha)  # strokes, or a cutout of the object
    if border_fraction > 0.5 or (opaque_fraction > 0.5 and border_fraction > 0.25):
        return binarize(max_value - alpha)  # a photo with the object erased
    raise InputError(
        f"the mask is {1 - opaque_fraction:.0%} transparent, and either part could be the one to remove. "
        "Make the mask white on black"
    )


def _is_connected_to_border(mask: np.ndarray) -> bool:
    """Return whether every connected component of `mask` touches the image border."""
    return cv2.connectedComponents(np.pad(mask, 1, constant_values=True).view(np.uint8))[0] == 2


def fit_mask(mask: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize `mask` to `height` × `width`. Raises `InputError` if the aspect ratios differ by more than rounding."""
    mask_height, mask_width = mask.shape
    if mask.shape == (height, width):
        return mask
    if abs(mask_width * height - mask_height * width) > max(height, width, *mask.shape):
        raise InputError(
            f"the mask is {mask_width}×{mask_height} and the photo, as displayed, is {width}×{height}: "
            "their aspect ratios differ"
        )
    if mask_height > height:  # area interpolation preserves thin lines
        return cv2.resize(mask * np.uint8(255), (width, height), interpolation=cv2.INTER_AREA) > 0
    return resize_mask(mask, height, width)


def resize_mask(mask: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize `mask` by nearest neighbor, sampling at pixel centers."""
    return cv2.resize(mask.view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST_EXACT).view(bool)
