"""Fills holes in uniform regions with a quadratic surface fitted to the boundary pixels, plus synthesized noise."""

import cv2
import numpy as np
import torch

from ...utils.boxes import get_box_shape
from ...utils.image_ops import copy_where, fill_push_pull, resize, to_float255
from ..boundary import BoundarySamples
from ..generator import GeneratorPrediction
from ..patchmatch import refine_texture
from .context import COLOR_TOLERANCE, MAX_GLYPH_FRACTION, HoleContext, compute_color_distance, dilate_with_square

MIN_HOLE_SIDE = 20  # in strides. The generator fills smaller holes equally well, and batches them
MAX_NOISE = 5  # standard deviation, out of 255
RINGING_RADIUS = 5  # of JPEG artifacts around a glyph
SURFACE_SIDE = 96  # the resolution at which the surface is evaluated


def _build_design_matrix(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the N,6 terms of a quadratic in y and x."""
    y, x = (2 * points / shape[:2] - 1).T
    return np.stack([np.ones_like(y), y, x, y * y, y * x, x * x], 1)


def _fit_surface(terms: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return trimmed ridge regression coefficients. On a circle, the squared terms are collinear with the constant."""
    ridge = np.diag([0, 1e-6, 1e-6, 1e-3, 1e-3, 1e-3]) * len(terms)
    errors = compute_color_distance(values, np.median(values, 0))
    for _ in range(3):
        inliers = errors <= np.quantile(errors, 1 - MAX_GLYPH_FRACTION)
        coefficients = np.linalg.solve(terms[inliers].T @ terms[inliers] + ridge, terms[inliers].T @ values[inliers])
        errors = compute_color_distance(terms @ coefficients, values)
    return coefficients


def _is_smooth(samples: BoundarySamples) -> bool:
    if np.ptp(samples.origins, axis=0).min() < MIN_HOLE_SIDE * samples.stride:
        return False
    terms, values = _build_design_matrix(samples.origins, get_box_shape(samples.box)), samples.rays[:, :2].mean(1)
    surface, tolerance = terms @ _fit_surface(terms, values), 1.5 * COLOR_TOLERANCE
    outliers = compute_color_distance(surface, values) > tolerance
    # A ray returns to the surface after a glyph, but not inside an object that touches the hole.
    in_object = (compute_color_distance(samples.rays[outliers], surface[outliers, None]) > tolerance).all(1)
    return bool(outliers.mean() < 1.5 * MAX_GLYPH_FRACTION and in_object.sum() <= outliers.sum() / 3)


def continue_surface(context: HoleContext) -> np.ndarray | None:
    if not _is_smooth(context.samples):
        return None
    image, shape, ring = context.image, context.hole.shape, context.compute_ring(2)
    terms, values = _build_design_matrix(np.argwhere(ring), shape), image[ring]
    coefficients = _fit_surface(terms, values)
    noise = 1.5 * float(np.median(np.abs(values - terms @ coefficients)))
    if noise > MAX_NOISE:
        return None
    size = tuple(min(side, SURFACE_SIDE) for side in shape)
    grid = np.indices(size).reshape(2, -1).T + 0.5 - 0.5 * np.divide(size, shape)
    surface = (_build_design_matrix(grid, size) @ coefficients).astype(np.float32).reshape(*size, -1)
    residual = image - resize(surface, *shape)
    copy_where(residual, np.zeros_like(residual), context.hole)

    # Only glyphs may touch the hole. Any other structure, however faint or thin, must continue through it.
    error = compute_color_distance(residual)
    blurred_error = compute_color_distance(cv2.blur(residual, (3, 3)).reshape(residual.shape))
    outliers = (blurred_error > COLOR_TOLERANCE) | (error > 2 * COLOR_TOLERANCE + 5 * noise)
    if outliers[ring].any():
        glyphs = context.find_glyphs(ink := error > 8 * COLOR_TOLERANCE)
        other = outliers & ~glyphs & (ink | ~dilate_with_square(glyphs, RINGING_RADIUS))
        if (ink | other)[ring].mean() > MAX_GLYPH_FRACTION or (other & ~context.find_glyphs(other))[ring].any():
            return None
    excluded = context.hole | dilate_with_square(outliers, 1)
    if not (inliers := ring & ~excluded).any():
        return None
    limit, weights = COLOR_TOLERANCE + 3 * noise, resize(inliers.astype(np.float32), *size)
    correction = resize(residual.clip(-limit, limit) * inliers[..., None], *size) / np.maximum(weights, 1e-6)[..., None]
    surface += fill_push_pull(correction, weights == 0) * (noise > 0.01)
    if noise > 0.4:  # above quantization noise
        pixels, threads = context.full_pixels[context.box].copy(), torch.get_num_threads()
        guide = GeneratorPrediction(surface / 255, {}, np.full((*size, 2), (noise / 255, noise / 1000), np.float32))
        if refine_texture(pixels, excluded, context.target_mask, guide, seed=context.seed, threads=threads):
            return to_float255(pixels)
    return resize(surface, *shape)
