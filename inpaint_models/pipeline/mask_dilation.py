"""Dilates a mask over the residue of its object: an antialiased edge, an unmasked outline or JPEG chroma bleeding."""

import numpy as np

from ..utils.boxes import expand_box
from ..utils.image_ops import dilate_mask
from .boundary import SAMPLES_PER_RAY, BoundarySamples, sample_mask_boundaries

MIDDLE_INDEX = SAMPLES_PER_RAY // 2  # the outer half of a ray is the reference for its inner half
MIN_SIGN_STATISTIC = 0.2  # a residue must exceed this fraction of the rays...
MIN_Z_SCORE = 2  # ...by this many standard deviations, which matters on a short boundary


def _compute_sign_statistic(inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """Return, for each step, the fraction of rays where `inner` is larger minus the fraction where `outer` is.

    Both are N,steps,C differences. The result is the maximum over brightness and chroma.
    """

    def compute_magnitudes(difference: np.ndarray) -> np.ndarray:
        brightness = difference.mean(2)
        return np.stack([np.abs(brightness), np.abs(difference - brightness[..., None]).max(2)])

    inner, outer = compute_magnitudes(inner), compute_magnitudes(outer)
    return ((inner > 1.3 * outer + 1).mean(1) - (outer > 1.3 * inner + 1).mean(1)).max(0)


def _estimate_radius(samples: BoundarySamples) -> int:
    rays, middle = samples.rays, samples.rays[:, MIDDLE_INDEX, None]
    inside, outside = (np.abs(colors - middle[:, 0]).max(1) for colors in (samples.origin_colors, rays[:, 0]))
    if np.mean((inside > 8) & (outside > 1)) < MIN_SIGN_STATISTIC:  # no object crosses the boundary
        return 0
    inner, outer = rays[:, :MIDDLE_INDEX], rays[:, :MIDDLE_INDEX:-1]
    # Ringing is a difference between adjacent samples, and an unmasked outline a difference from the middle sample.
    ringing = _compute_sign_statistic(np.diff(inner, axis=1), np.diff(outer, axis=1))
    outline = _compute_sign_statistic(inner[:, :-1] - middle, outer[:, :-1] - middle)
    significant = np.flatnonzero(np.maximum(ringing, outline) > MIN_SIGN_STATISTIC + MIN_Z_SCORE / np.sqrt(len(rays)))
    # The outer end of a residue is below the threshold, so add one step.
    return samples.stride * (int(significant[-1]) + 2) if len(significant) else 0


def dilate_mask_adaptively(pixels: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, int]:
    """Return `mask` with each group of holes dilated by its estimated radius, and the largest radius."""
    result, max_radius = mask, 0
    for samples in sample_mask_boundaries(pixels, mask):
        if radius := _estimate_radius(samples):
            result, max_radius = mask.copy() if result is mask else result, max(max_radius, radius)
            box = expand_box(samples.box, radius, mask.shape)
            result[box] |= dilate_mask(samples.extract_group_mask(mask, box), radius)
    return (mask, 0) if result.all() else (result, max_radius)
