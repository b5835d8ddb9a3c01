"""Binarizes a gray mask, so that faint strokes and labels are included but soft edges and compression noise are not."""

import cv2
import numpy as np

_MAX_LABEL = 32  # a lossless mask with no higher value is a label map
_NOISE_FRACTION = 1 / 16  # of the maximum: the compression noise that can occur anywhere
_RINGING_FRACTION, _RINGING_RADIUS = 0.35, 16  # of a stroke's value: the ringing within this many pixels of it
INVERTED_FRACTION = 0.75  # a mask with more white is black on white, so its dark values are not strokes


def threshold_at_half(values: np.ndarray) -> np.ndarray:
    return values >= max(1, (int(values.max()) + 1) // 2)


def binarize_mask(values: np.ndarray, is_lossy: bool = False) -> np.ndarray:
    """Return True on each distinct stroke in the H,W integer `values`, thresholded at half of the stroke's own value.

    If `is_lossy`, flat areas are not evidence of a stroke, because compression produces them too.
    """
    mask, min_value, max_value = threshold_at_half(values), int(values.min()), int(values.max())
    pixel_count = np.count_nonzero(mask)
    if pixel_count == cv2.countNonZero(values):
        return mask
    if max_value <= _MAX_LABEL and not is_lossy:
        return values > min_value
    if pixel_count > INVERTED_FRACTION * values.size:
        return mask
    # The background is the most frequent dark value. It need not be 0, and noise can be darker.
    sample = values.ravel()[:: 1 + values.size // 2**20]
    background = max(min_value, int(np.bincount(sample[sample <= max_value // 4], minlength=1).argmax()))
    x, y, width, height = cv2.boundingRect((values > background).view(np.uint8))
    box = slice(max(0, y - 1), y + height + 1), slice(max(0, x - 1), x + width + 1)
    if not is_lossy and _is_label_map(values[box] - min_value, mask[box]):
        return values > background
    mask[box] |= _find_faint_strokes(np.maximum(values[box], background) - background, is_lossy)
    return mask


def find_flat_pixels(values: np.ndarray, window_size: int) -> np.ndarray:
    """Return True where `values` are constant in a square of `window_size` pixels."""
    return cv2.morphologyEx(values, cv2.MORPH_GRADIENT, _create_kernel(window_size)) == 0


def _create_kernel(size: int) -> np.ndarray:
    return np.ones((size, size), np.uint8)


def _is_label_map(values: np.ndarray, bright: np.ndarray) -> bool:
    """Return whether `values` are flat areas with step edges. Noise is not flat; soft edges and ringing have slopes."""
    low, high = cv2.erode(values, _create_kernel(3)), cv2.dilate(values, _create_kernel(3))
    faint, edges = (values > 0) & ~bright, low < high
    is_flat = np.count_nonzero(faint & ~edges) > np.count_nonzero(faint) / 4
    steep = high - low > _NOISE_FRACTION * values.max()
    return bool(is_flat and np.count_nonzero(steep & (low < values) & (values < high)) < np.count_nonzero(steep) / 20)


def _find_faint_strokes(values: np.ndarray, is_lossy: bool) -> np.ndarray:
    """Threshold each connected component at half of its maximum, or of its lowest flat area if it has one."""
    visible = values > _NOISE_FRACTION * values.max()
    component_count, labels = cv2.connectedComponents(visible.view(np.uint8))
    flat = find_flat_pixels(values, 5)[visible] & (not is_lossy)
    local_max = cv2.dilate(values, _create_kernel(2 * _RINGING_RADIUS + 1))[visible]
    labels, intensities = labels[visible], values[visible]

    level, is_stroke = np.zeros(component_count, values.dtype), np.zeros(component_count, bool)
    np.maximum.at(level, labels, intensities)
    np.minimum.at(level, labels[flat], intensities[flat])
    is_stroke[labels[flat | (intensities > np.float32(_RINGING_FRACTION) * local_max)]] = True
    visible[visible] = is_stroke[labels] & (intensities >= (level - level // 2)[labels])
    return visible
