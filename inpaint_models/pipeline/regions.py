"""Groups the holes and chooses, for each group, the context around it and the generator's scale."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..utils.boxes import Box, expand_box, get_bounding_box, scale_box, to_absolute_box
from ..utils.image_ops import compute_distance_transform, max_pool_mask

CONTEXT = 2.5  # margin around a hole, in units of its depth
MIN_CONTEXT = 24  # pixels
DEPTH = 1 / 4  # how deep a hole the generator fills well, as a fraction of its sample size
MAX_SIDE = 1.75  # the generator sees at most a square of this many sample sizes


@dataclass(frozen=True)
class Region:
    target: Box  # the region fills the hole pixels in this box
    context: Box
    scale: float  # at which the generator sees the context


def find_regions(mask: np.ndarray, sample_size: int) -> Iterator[Region]:
    """Yield regions whose `target` boxes are disjoint and cover the mask.

    The mask is bisected until each part is dense, and fits the generator at the scale that suits its depth, the
    largest distance to a known pixel. A wire or dust thus becomes small regions at full resolution, and an object
    one region at low resolution.
    """
    bounds = expand_box(get_bounding_box(mask), 1, mask.shape)
    cell = max(1, round(math.sqrt(mask[bounds].size) / 700))
    cells = max_pool_mask(mask[bounds], cell)
    depths = np.maximum(compute_distance_transform(cells) - 0.5, 0.01) * cell * cells

    pending: list[Box] = [(slice(0, len(cells)), slice(0, cells.shape[1]))]
    is_scattered = None
    while pending:
        part = pending.pop()
        part = to_absolute_box(get_bounding_box(cells[part]), part)
        target = expand_box(to_absolute_box(scale_box(part, cell), bounds), 0, mask.shape)
        depth = float(depths[part].max())
        margin = max(MIN_CONTEXT, round(CONTEXT * depth))
        context = expand_box(target, margin, mask.shape)
        side = math.sqrt(mask[context].size)
        scale = min(1.0, max(DEPTH * sample_size / depth, 0.75 * sample_size / side))

        size = scale * side / sample_size
        if is_scattered is None:  # holes that all fit in one crop stay together, and share their context
            is_scattered = size > MAX_SIDE
        halves = _split_box(depths[part], margin / cell, size, is_scattered)
        if halves:
            pending += [to_absolute_box(half, part) for half in halves]
        else:
            yield Region(target, context, min(scale, MAX_SIDE * sample_size / side))


def _split_box(depths: np.ndarray, margin: float, size: float, is_scattered: bool) -> list[Box]:
    """Return the two halves of `depths`, whose crop is `size` times the sample size, or none if it is filled whole."""

    def split_at(axis: int, index: int) -> list[Box]:
        full_span = slice(0, depths.shape[1 - axis])
        spans = slice(index, depths.shape[axis]), slice(0, index)
        return [(full_span, span) if axis else (span, full_span) for span in spans]

    if size < (0.6 if is_scattered else 1.2):  # a second call would cost more than the empty space does
        return []
    profiles = depths.max(1), depths.max(0)
    for axis, profile in enumerate(profiles):
        occupied = np.flatnonzero(profile)
        gaps = np.diff(occupied)
        if len(gaps) and gaps.max() > (margin / 2 + 1 if is_scattered else 2 * margin):
            return split_at(axis, occupied[gaps.argmax()] + 1)

    axis = int(depths.shape[1] > depths.shape[0])
    length = depths.shape[axis]
    is_sparse = is_scattered and np.count_nonzero(depths) < 0.3 * depths.size and min(depths.shape) > 3 * margin
    if (size <= MAX_SIDE and not is_sparse) or length < max(4, 3 * margin):
        return []
    middle = np.arange(length // 3, 2 * length // 3)  # split where the hole is thinnest
    return split_at(axis, middle[np.argmin(profiles[axis][middle] + np.abs(middle - length / 2) / length)])
