"""Axis-aligned boxes, as the row and column slices that index an array."""

import numpy as np

Box = tuple[slice, slice]


def get_box_shape(box: Box) -> tuple[int, int]:
    return box[0].stop - box[0].start, box[1].stop - box[1].start


def get_bounding_box(mask: np.ndarray) -> Box:
    """Return the smallest box that contains every true pixel of `mask`. It is empty if there is none."""
    rows = np.flatnonzero(mask.any(1))  # several times faster than `cv2.boundingRect`
    if not len(rows):
        return slice(0, 0), slice(0, 0)
    row_slice = slice(int(rows[0]), int(rows[-1]) + 1)
    columns = np.flatnonzero(mask[row_slice].any(0))
    return row_slice, slice(int(columns[0]), int(columns[-1]) + 1)


def expand_box(box: Box, margin: int, shape: tuple[int, ...]) -> Box:
    """Return `box` with `margin` pixels added on each side, clipped to an array of `shape`."""
    rows, columns = (slice(max(0, s.start - margin), min(length, s.stop + margin)) for s, length in zip(box, shape))
    return rows, columns


def scale_box(box: Box, factor: int) -> Box:
    rows, columns = (slice(span.start * factor, span.stop * factor) for span in box)
    return rows, columns


def to_absolute_box(box: Box, parent: Box) -> Box:
    """Convert `box` from coordinates relative to the corner of `parent`. The inverse of `to_relative_box`."""
    rows, columns = (slice(b.start + a.start, b.start + a.stop) for a, b in zip(box, parent))
    return rows, columns


def to_relative_box(box: Box, parent: Box) -> Box:
    """Convert `box` to coordinates relative to the corner of `parent`."""
    rows, columns = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, parent))
    return rows, columns
