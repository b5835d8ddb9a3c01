"""Converts SAM's tight masks to masks for removal, which extend past the contour."""

import math

import cv2
import numpy as np

from ..utils.boxes import expand_box, get_bounding_box
from ..utils.image_ops import dilate_mask, resize

BOUNDARY_LOGIT = -1.5  # the threshold for pixels near the object, such as hair or a cap
MAX_HOLE_FRACTION = 0.1  # of the object's area: a smaller enclosed hole is filled, such as an item that a person holds
MARGIN_FRACTION = 0.008  # of the photo's longer side, which is two cells of SAM's logits
EXTRA_MARGIN = 2  # pixels of the photo, for soft edges


def compute_margin(photo_shape: tuple[int, ...], mask_shape: tuple[int, ...]) -> int:
    """Return the dilation radius in pixels of a mask of `mask_shape` that covers a photo of `photo_shape`."""
    return math.ceil(max(mask_shape) * (MARGIN_FRACTION + EXTRA_MARGIN / max(photo_shape[:2])))


def widen_mask(mask: np.ndarray, logits: np.ndarray, margin: int) -> np.ndarray:
    """Add the uncertain pixels of `logits` near `mask`, dilate by `margin`, and fill small enclosed holes."""
    result = np.zeros_like(mask)
    if mask.any():
        box = expand_box(get_bounding_box(mask), 3 * margin + 1, mask.shape)
        near = mask[box] | dilate_mask(mask[box], 2 * margin) & (logits[box] > BOUNDARY_LOGIT)
        result[box] = _fill_small_holes(dilate_mask(near, margin))
    return result


def upsample_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return resize(mask.view(np.uint8) * np.uint8(255), *shape[:2]) > 127


def _fill_small_holes(mask: np.ndarray) -> np.ndarray:
    _, labels, statistics, _ = cv2.connectedComponentsWithStats((~mask).view(np.uint8), connectivity=4)
    is_filled = statistics[:, cv2.CC_STAT_AREA] < MAX_HOLE_FRACTION * np.count_nonzero(mask)
    is_filled[np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = False
    return mask | is_filled[np.asarray(labels, np.int32)]
