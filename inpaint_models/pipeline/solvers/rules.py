"""Continues tables, panels and dividers: rows and columns that have the same color on both sides of the hole."""

import numpy as np

from ...utils.boxes import get_bounding_box
from .context import COLOR_TOLERANCE, MAX_GLYPH_FRACTION, HoleContext, compute_color_distance


def _interpolate_rows(image: np.ndarray, hole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of the nearest known pixels to the left and right, and where they match or only one exists."""
    width, columns = hole.shape[1], np.arange(hole.shape[1], dtype=np.int32)
    left = np.maximum.accumulate(np.where(hole, -1, columns), 1)
    right = np.minimum.accumulate(np.where(hole, width, columns)[:, ::-1], 1)[:, ::-1]
    ends = np.where(left < 0, right, left), np.where(right == width, left, right)
    first, second = (image[np.arange(len(hole))[:, None], end.clip(0, width - 1)] for end in ends)
    return (first + second) / 2, (compute_color_distance(first, second) <= 2 * COLOR_TOLERANCE) & (ends[0] < width)


def _has_seam(image: np.ndarray, target_mask: np.ndarray, hole: np.ndarray) -> bool:
    """Return whether the fill's boundary has an edge between two rows whose known pixels have none."""
    edges = compute_color_distance(image[1:], image[:-1]) > 2 * COLOR_TOLERANCE
    boundary = (target_mask[1:] & ~hole[:-1]) | (target_mask[:-1] & ~hole[1:])
    has_known_edge = (edges & ~hole[1:] & ~hole[:-1]).any(1, keepdims=True)
    return bool((edges & boundary & ~has_known_edge).any())


def continue_rules(context: HoleContext) -> np.ndarray | None:
    if not context.has_flat_colors:
        return None
    image, ring = context.image.copy(), context.compute_ring(1)
    background = np.median(image[ring], 0)
    glyphs = context.find_glyphs(compute_color_distance(image, background) > COLOR_TOLERANCE)
    if glyphs[ring].mean() > MAX_GLYPH_FRACTION:
        return None
    image[glyphs] = background
    box = get_bounding_box(ring | context.target_mask)
    crop, hole, target_mask = image[box], context.hole[box], context.target_mask[box]

    row_fill, rows_match = _interpolate_rows(crop, hole)
    column_fill, columns_match = (x.swapaxes(0, 1) for x in _interpolate_rows(crop.swapaxes(0, 1), hole.T))
    if not (rows_match | columns_match)[target_mask].all():
        return None
    # Where both match, the color farther from the background is a line on top of it.
    is_row_on_top = compute_color_distance(row_fill, background) >= compute_color_distance(column_fill, background)
    use_row = rows_match & (~columns_match | is_row_on_top)
    crop[target_mask] = np.where(use_row[..., None], row_fill, column_fill)[target_mask]
    # A diagonal line or a curve leaves a seam.
    if _has_seam(crop, target_mask, hole) or _has_seam(crop.swapaxes(0, 1), target_mask.T, hole.T):
        return None
    return image
