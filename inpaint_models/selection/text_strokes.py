"""Segments the strokes of a text line with their outline and shadow. On a textured background, it selects the line.

Margins and widths are fractions of the line's height.
"""

import math

import cv2
import numpy as np

from ..utils.boxes import Box, expand_box
from ..utils.image_ops import dilate_mask, resize, resize_mask_conservatively
from .text_lines import TextLine

MAX_LINE_HEIGHT = 48  # pixels; a taller line is downscaled to this
END_MARGIN, SIDE_MARGIN = 0.5, 0.06  # the search region extends this far past the detected rectangle
BACKGROUND_WIDTH = 0.35  # of the band around the search region in which the background's gradient is measured
MAX_BACKGROUND_RATIO = 0.35  # background gradient over text gradient, above which strokes cannot be segmented
MIN_GRADIENT_RATIO = 0.1  # relative to the text gradient; a weaker gradient is noise
DILATION_RADIUS = 0.07  # covers a soft shadow and JPEG ringing


def segment_strokes(rgb: np.ndarray, line: TextLine, other_lines: list[TextLine]) -> tuple[Box, np.ndarray]:
    """Return a box of `rgb`, and the mask of `line` in it. `other_lines` are excluded from the background."""
    outer_margins = END_MARGIN + BACKGROUND_WIDTH, SIDE_MARGIN + BACKGROUND_WIDTH
    x, y, width, height = cv2.boundingRect(line.get_corners(*outer_margins))
    box = expand_box((slice(y, y + height), slice(x, x + width)), 0, rgb.shape)
    origin, scale = np.array([box[1].start, box[0].start]), min(1, MAX_LINE_HEIGHT / line.height)
    crop = resize(rgb[box], *(math.ceil(size * scale) for size in rgb[box].shape[:2]))
    line_height = line.height * scale

    def rasterize_line(text_line: TextLine, end_margin: float, side_margin: float) -> np.ndarray:
        corners = np.rint((text_line.get_corners(end_margin, side_margin) - origin) * scale).astype(np.int32)
        return cv2.fillConvexPoly(np.zeros(crop.shape[:2], np.uint8), corners, 1).view(bool)

    search_mask = rasterize_line(line, END_MARGIN, SIDE_MARGIN)
    background_mask = rasterize_line(line, *outer_margins) & ~search_mask
    for other in other_lines:
        background_mask &= ~rasterize_line(other, 0, SIDE_MARGIN / 2)
    gradient = cv2.morphologyEx(crop, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)).max(2)
    text_gradient = np.percentile(gradient[rasterize_line(line, 0, 0)], 90)

    # A line can cross sky and then foliage, so each segment of it has its own threshold.
    rows, columns = np.indices(gradient.shape)
    segment_indices = np.floor((columns * line.direction[0] + rows * line.direction[1]) / line_height)
    mask, line_mask = np.zeros_like(search_mask), rasterize_line(line, END_MARGIN / 2, 0)
    for index in np.unique(segment_indices[search_mask]):
        samples = gradient[background_mask & (np.abs(segment_indices - index) <= 1)]
        background_gradient = np.percentile(samples, 90) if samples.size else np.inf
        threshold = max(MIN_GRADIENT_RATIO * text_gradient, 1.3 * background_gradient)
        is_separable = background_gradient < MAX_BACKGROUND_RATIO * text_gradient
        mask |= (segment_indices == index) & (search_mask & (gradient > threshold) if is_separable else line_mask)

    # Keep the components that intersect the line. Fill their contours, since a thick stroke has no inner gradient.
    _, labels = cv2.connectedComponents(mask.view(np.uint8))
    mask &= np.isin(labels, np.unique(labels[line_mask]))
    mask = dilate_mask(mask, math.ceil(DILATION_RADIUS * line_height))
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled_mask = cv2.drawContours(np.zeros_like(gradient), contours, -1, 1, cv2.FILLED).view(bool)
    return box, resize_mask_conservatively(filled_mask, *rgb[box].shape[:2])
