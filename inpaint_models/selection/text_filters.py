"""Filters that make text visible to the detector in a cluttered scene, and a check of the lines that it detects."""

import cv2
import numpy as np

MAX_STROKE_WIDTH = 15  # pixels; the diameter of the top-hat filter's kernel
MIN_EDGE_COUNT = 13  # in a row of pixels, as about four glyphs have. A boat or a person has fewer
MIN_CONTRAST = 90  # of 255. The stripes of a herd of zebras are finer than strokes, so they have less
MAX_PERIODICITY = 0.6  # a row of windows or ornaments has a higher autocorrelation


def enhance_light_strokes(bgr: np.ndarray) -> np.ndarray:
    """Return a gray image of the thin structures that are whiter than their surroundings, as a watermark is."""
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (MAX_STROKE_WIDTH, MAX_STROKE_WIDTH))
    return cv2.convertScaleAbs(cv2.medianBlur(cv2.morphologyEx(bgr.min(2), cv2.MORPH_TOPHAT, kernel), 3), alpha=3)


def enhance_highlights(bgr: np.ndarray) -> np.ndarray:
    """Return a gray image of the pixels with a channel near 255, as in opaque lettering in white or a pure color."""
    return cv2.convertScaleAbs((bgr.max(2) / 255) ** 8, alpha=255)


def has_glyph_pattern(crop: np.ndarray) -> bool:
    """Return whether `crop`, a horizontal line in color, has many strokes of high contrast that do not repeat."""
    edge_count = max(map(_count_edges, cv2.split(crop)))  # in one channel, a glyph can merge with its outline
    return (
        edge_count >= MIN_EDGE_COUNT
        and _measure_contrast(crop) >= MIN_CONTRAST
        and _measure_periodicity(crop) <= MAX_PERIODICITY
    )


def _count_edges(channel: np.ndarray) -> float:
    """Return the mean number of transitions between light and dark in a row of the middle third."""
    _, binary = cv2.threshold(channel, 0, 1, cv2.THRESH_OTSU)
    return float(np.count_nonzero(np.diff(np.array_split(binary, 3)[1]), axis=1).mean())


def _measure_contrast(crop: np.ndarray) -> float:
    """Return the upper quartile of the gradient in the middle half of the rows, in the channel where it is highest."""
    gradient = cv2.morphologyEx(crop, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return float(np.percentile(gradient[len(crop) // 4 : -len(crop) // 4], 75, axis=(0, 1)).max())


def _measure_periodicity(crop: np.ndarray) -> float:
    """Return the highest horizontal autocorrelation after the first minimum, at lags up to half the width."""
    detail = crop - cv2.blur(crop.astype(np.float32), (2 * len(crop), 1))
    correlations = cv2.matchTemplate(detail, detail[:, : detail.shape[1] // 2], cv2.TM_CCOEFF_NORMED)[0]
    return float(correlations[correlations > np.minimum.accumulate(correlations)].max(initial=0))
