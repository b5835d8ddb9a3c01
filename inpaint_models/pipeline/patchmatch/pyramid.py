"""Reconstructs the generator's low-resolution fill at full resolution, from patches of the image.

Multi-scale PatchMatch with voting (Wexler et al. 2007, Barnes et al. 2009). A roughness channel makes patches match
in texture as well as in color (Newson et al. 2017).
"""

import math
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from ...utils.boxes import scale_box
from ...utils.image_ops import (
    compute_distance_transform,
    copy_where,
    fill_push_pull,
    get_max_value,
    max_pool_mask,
    quantize,
    resize,
)
from ..generator import GeneratorPrediction
from .config import GUIDED, PatchMatchConfig
from .guide import estimate_uncertainty
from .kernels import PATCH_SIDE
from .level import Level
from .synthesis import Synthesizer


def _pad_to_size(array: np.ndarray, height: int, width: int) -> np.ndarray:
    padded = cv2.copyMakeBorder(array, 0, height - len(array), 0, width - array.shape[1], cv2.BORDER_REPLICATE)
    return padded.reshape(height, width, *array.shape[2:])


def _to_four_channels(pixels: np.ndarray) -> np.ndarray:
    """Return H,W,4 bytes: three color channels, and the last channel of `pixels`."""
    channels = cv2.split(cv2.convertScaleAbs(pixels, alpha=255 / get_max_value(pixels.dtype)))
    return cv2.merge([*(channels[:3] if len(channels) > 2 else [channels[0]] * 3), channels[-1]])


def _compute_roughness(image: np.ndarray, hole: np.ndarray, weight: float) -> np.ndarray:
    """Return the square root of the local mean absolute Laplacian, interpolated into `hole`."""
    laplacian = cv2.convertScaleAbs(cv2.Laplacian(cv2.cvtColor(image, cv2.COLOR_RGBA2GRAY), cv2.CV_16S))
    small_hole = cv2.dilate(max_pool_mask(hole, 2).view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    roughness = cv2.sqrt(cv2.blur(resize(laplacian, *small_hole.shape).astype(np.float32), (3, 3)))
    return resize(cv2.convertScaleAbs(fill_push_pull(roughness, small_hole), alpha=4 * weight), *hole.shape)


def _build_pyramid(
    image: np.ndarray,
    hole: np.ndarray,
    missing: np.ndarray,
    uncertainty: np.ndarray,
    level_count: int,
    config: PatchMatchConfig,
) -> list[Level]:
    """Return up to `level_count` levels, finest first. Stop at the first that has too few source patches."""
    levels: list[Level] = []
    for _ in range(level_count):
        level = Level(image, hole, missing, uncertainty, config)
        min_source_count = max(30, level.hole_pixel_count // 8) if levels else max(1, level.hole_pixel_count // 50)
        if len(level.sources) < min_source_count:
            break
        levels.append(level)
        hole = max_pool_mask(hole, 2)
        image, missing, uncertainty = (resize(array, *hole.shape) for array in (image, missing, uncertainty))
    return levels


def refine_texture(
    pixels: np.ndarray,
    hole: np.ndarray,
    target_mask: np.ndarray,
    prediction: GeneratorPrediction,
    *,
    seed: int = 0,
    threads: int = 1,
    config: PatchMatchConfig = GUIDED,
    hidden_mask: np.ndarray | None = None,
    excluded_mask: np.ndarray | None = None,
) -> bool:
    """Fill `pixels` (H,W,C of any depth) in place under `target_mask`, which is a subset of `hole`.

    `prediction` covers the same region at any resolution. No patch is copied from `excluded_mask` or `hidden_mask`,
    and in the latter `prediction` replaces `pixels`. Return False, and change nothing, if too few source patches exist.
    """
    (height, width, channel_count), max_value = pixels.shape, get_max_value(pixels.dtype)
    scale = 1 << max(0, math.ceil(math.log(np.count_nonzero(hole) / config.max_search_pixels, 4)))
    small_hole = max_pool_mask(hole, scale)
    guide_scale = width / scale / prediction.image.shape[1]
    level_count = 1 + max(0, math.ceil(math.log2(compute_distance_transform(small_hole).max() / config.coarsest_depth)))
    level_count = min(level_count, (min(small_hole.shape) // (2 * PATCH_SIDE)).bit_length())
    if not level_count:
        return False

    # Each level is exactly half of the next, so the bottom and the right are padded. Padding is never a source.
    guide = resize(prediction.image, *small_hole.shape)
    uncertainty = resize(255 * estimate_uncertainty(prediction, small_hole) + 0.5, *small_hole.shape)
    rows, columns = (side + -side % (1 << (level_count - 1)) for side in small_hole.shape)
    source, guide = _pad_to_size(pixels, rows * scale, columns * scale), _pad_to_size(guide, rows, columns)
    small_hole = unknown = _pad_to_size(small_hole.view(np.uint8), rows, columns).view(bool)

    def downsample_mask(mask: np.ndarray) -> np.ndarray:
        return _pad_to_size(max_pool_mask(mask, scale).view(np.uint8), rows, columns).view(bool)

    if hidden_mask is not None:
        unknown = small_hole | downsample_mask(hidden_mask)
    missing = (unknown if excluded_mask is None else unknown | downsample_mask(excluded_mask)).astype(np.float32)
    missing[height // scale :] = missing[:, width // scale :] = 1

    # The fourth channel is alpha or black ink if that varies, and otherwise roughness.
    image = _to_four_channels(resize(source, rows, columns))
    copy_where(image, _to_four_channels(guide), unknown)
    has_extra_channel = channel_count in (2, 4) and np.ptp(image[..., 3]) > 0
    if not has_extra_channel:
        image[..., 3] = _compute_roughness(image, unknown, config.roughness_weight)
    levels = _build_pyramid(image, small_hole, missing, _pad_to_size(uncertainty, rows, columns), level_count, config)
    if not levels:
        return False

    def to_pixel_format(offsets: np.ndarray) -> np.ndarray:
        """Convert four-channel `offsets` to the channels and the range of `pixels`."""
        offsets[..., 3] *= has_extra_channel
        offsets = np.ascontiguousarray(offsets[..., [0, 3] if channel_count == 2 else range(channel_count)])
        return offsets * np.float32(max_value / 255)

    with ThreadPoolExecutor(max(1, threads - 1)) as pool:
        synthesizer, coarser = Synthesizer(config, seed, pool, threads), None
        for index, level in reversed(list(enumerate(levels))):
            correction = synthesizer.refine_level(level, coarser, guide_scale / 2**index, is_finest=index == 0)
            coarser = level
        box = scale_box(level.box, scale)
        filled = resize(guide[level.box] * np.float32(max_value), *source[box].shape[:2])
        synthesizer.vote_patches(level, source, to_pixel_format(level.color_offsets), config.window_exponent, filled)

    filled += resize(to_pixel_format(correction), *filled.shape[:2])
    target = pixels[box]
    copy_where(target, quantize(filled[: len(target), : target.shape[1]], pixels.dtype), target_mask[box])
    return True
