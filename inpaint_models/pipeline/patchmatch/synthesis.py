"""The iterations of search, vote and correction on each level."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from ...utils.image_ops import copy_where, resize
from . import kernels
from .config import PatchMatchConfig
from .kernels import PATCH_SIDE
from .level import Level


def _blur_truncated(values: np.ndarray, sigma: float) -> np.ndarray:
    """Blur with a kernel of two standard deviations, which is half as wide as that of `gaussian_blur`."""
    if sigma > 4:
        height, width = values.shape[:2]
        small = resize(values, -(-height // 2), -(-width // 2))
        return resize(_blur_truncated(small, sigma / 2), height, width)
    side = 2 * math.ceil(2 * sigma) + 1
    return cv2.GaussianBlur(values, (side, side), sigma)


def _repeat_channels(values: np.ndarray) -> np.ndarray:
    """Return H,W `values` as H,W,4, because NumPy broadcasts slowly along a short last axis."""
    return cv2.merge([values.astype(np.float32)] * 4)


def _compute_mean_square(difference: np.ndarray) -> np.ndarray:
    """Average over the three color channels."""
    return cv2.transform(difference * difference, np.array([[1 / 3, 1 / 3, 1 / 3, 0]], np.float32))


def _compute_gain(squared_error: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return the guide's weight, as a Kalman gain: high where its `variance` is low, or no patch matches it."""
    return _repeat_channels(squared_error / (squared_error + variance))


def _create_corrector(
    level: Level, base: np.ndarray, guide_scale: float, config: PatchMatchConfig
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from a voted image to its smooth correction toward `level.guide` and `base`."""
    # Patches extend past the hole, and their error on the known pixels there determines the seam correction.
    near_hole = cv2.dilate(level.hole.view(np.uint8), np.ones((5, 5), np.uint8))
    weights = np.where(level.hole, np.float32(1), np.float32(config.seam_known_weight) * near_hole)
    normalizer = _repeat_channels(1 / np.maximum(_blur_truncated(weights, config.seam_sigma), 1e-6))
    weights = _repeat_channels(weights)
    upper_bound = _repeat_channels(np.where(level.hole & level.is_structural, 0, config.max_seam_correction))
    lower_bound, override_weights, override_sigma = -upper_bound, None, config.override_sigma * guide_scale
    if config.override_depth:
        override_weights = _repeat_channels(1 - np.exp(-np.square(level.depth / (config.override_depth * guide_scale))))
    # The guide is less reliable on a level of much higher resolution than its own.
    mid_uncertainty, low_uncertainty = cv2.split(level.uncertainty * np.float32(max(1, guide_scale / 1.5)))
    mid_variance = (config.mid_band_tolerance * mid_uncertainty) ** 2
    low_variance, low_sigma = (config.low_band_tolerance * low_uncertainty) ** 2, config.low_band_sigma * guide_scale

    def compute_correction(voted: np.ndarray) -> np.ndarray:
        difference = level.guide - voted
        low_band = _blur_truncated(difference, low_sigma)
        mid_band = _blur_truncated(difference, config.mid_band_sigma * guide_scale) - low_band
        low_gain = _compute_gain(_compute_mean_square(low_band), low_variance)
        mid_gain = _compute_gain(_blur_truncated(_compute_mean_square(mid_band), low_sigma), mid_variance)
        base_error = np.minimum(np.maximum(base - voted, lower_bound), upper_bound)
        seam = normalizer * _blur_truncated(weights * base_error, config.seam_sigma)
        correction = seam + low_gain * (low_band - seam) + mid_gain * mid_band
        if override_weights is not None:
            correction += override_weights * (_blur_truncated(difference, override_sigma) - correction)
        return correction

    return compute_correction


class Synthesizer:
    def __init__(self, config: PatchMatchConfig, seed: int, pool: ThreadPoolExecutor, thread_count: int) -> None:
        self.config, self.pool, self.thread_count = config, pool, thread_count
        self.seed = 1000 * (seed % 1_000_003)

    def _run_in_bands(self, kernel: Callable[..., None], row_count: int, band_count: int, *arguments: object) -> None:
        edges = [row_count * i // band_count for i in range(band_count + 1)]

        def run_bands(thread_index: int) -> None:
            for i in range(thread_index, band_count, self.thread_count):
                kernel(edges[i], edges[i + 1], *arguments)

        futures = [self.pool.submit(run_bands, index) for index in range(1, min(band_count, self.thread_count))]
        run_bands(0)
        for future in futures:
            future.result()

    def _search_patches(self, level: Level, radius: int, pass_count: int) -> None:
        config, penalty, patch_count = self.config, level.penalty, np.count_nonzero(level.active)
        if level.is_dense:  # a source that is reused often makes a visible pattern
            indices = level.get_source_indices()
            uses = np.bincount(indices[indices >= 0], minlength=penalty.size).astype(np.float32).reshape(penalty.shape)
            penalty = penalty + config.reuse_penalty * level.stride**2 * cv2.blur(uses, (PATCH_SIDE - 1,) * 2)
        for _ in range(pass_count):
            self.seed += 1
            self._run_in_bands(
                kernels.search_patches, len(level.ys), 1 if patch_count < 600 else 4 if patch_count < 8000 else 8,
                level.image, level.pixel_weights, penalty, level.sources, level.ys, level.xs, level.active,
                level.field.copy(), level.field, level.costs, radius, config.distance_penalty / max(penalty.shape),
                config.incoherence_factor, 0 if level.is_structural else config.mean_discount, self.seed,
            )  # fmt: skip

    def vote_patches(
        self, level: Level, image: np.ndarray, color_offsets: np.ndarray, window_exponent: float, out: np.ndarray
    ) -> np.ndarray:
        """Reconstruct `level.box` from patches of `image`, at its resolution, in `out`."""
        side = PATCH_SIDE * len(out) // len(level.hole)
        window = np.sin(np.pi * (np.arange(side, dtype=np.float32) + 0.5) / side) ** window_exponent + 1e-3
        weights = (level.get_source_indices() >= 0) * level.vote_weights * (1 / level.costs)
        self._run_in_bands(
            kernels.vote_patches, len(out), 1 if out.size < 20_000 else 2 * self.thread_count, image, level.invalid,
            level.incomplete, level.ys, level.xs, level.field, weights, color_offsets, window, out,
        )  # fmt: skip
        return out

    def refine_level(self, level: Level, coarser: Level | None, guide_scale: float, is_finest: bool) -> np.ndarray:
        """Optimize `level.image` in place, and return its difference from the last vote.

        `guide_scale` is the width of a generator pixel on this level.
        """
        config, max_side = self.config, max(level.penalty.shape)
        base = level.upsample_field(coarser) if coarser else level.guide
        compute_correction = _create_corrector(level, base, guide_scale, config)
        target_means = None if level.is_structural else level.compute_target_means(base)

        def update_image(window_exponent: float) -> np.ndarray:
            if target_means is not None:  # a smooth correction cannot remove color steps between adjacent patches
                level.color_offsets = target_means - level.get_source_means()
            voted = self.vote_patches(level, level.image, level.color_offsets, window_exponent, base.copy())
            correction = compute_correction(voted)
            copy_where(level.image[level.box], cv2.convertScaleAbs(np.maximum(voted + correction, 0)), level.hole)
            return correction

        if coarser:
            update_image(1)
        else:
            self._search_patches(level, max_side, 3)
        iterations = config.dense_iterations if level.is_dense else 1
        for remaining in reversed(range(config.coarse_iterations if level.hole_pixel_count < 4000 else iterations)):
            self._search_patches(level, max(PATCH_SIDE, max_side // 4) if level.is_dense else PATCH_SIDE // 2, 2)
            correction = update_image(config.window_exponent if is_finest and not remaining else 1)
        return correction
