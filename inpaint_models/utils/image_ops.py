"""Operations on H,W,C arrays of any depth, and on boolean H,W masks."""

import math

import cv2
import numpy as np

from .boxes import expand_box, get_bounding_box


def get_max_value(dtype: np.dtype) -> float:
    """Return the value of full brightness: 1 for floats, and otherwise the largest integer."""
    return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max)


def to_float255(values: np.ndarray) -> np.ndarray:
    """Convert pixels of any depth to float32 in [0, 255]."""
    return values.astype(np.float32) * np.float32(255 / get_max_value(values.dtype))


def quantize(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Round and clip floats that are on the scale of `dtype`, and convert them to it."""
    return values.astype(dtype) if dtype.kind == "f" else np.rint(values).clip(0, get_max_value(dtype)).astype(dtype)


def resize(image: np.ndarray, height: int, width: int, *, cubic: bool = False) -> np.ndarray:
    """Downsample by area averaging, or upsample bilinearly or, with `cubic`, bicubically."""
    if image.shape[:2] == (height, width):
        return image
    is_downsampling = height * width < image.shape[0] * image.shape[1]
    method = cv2.INTER_AREA if is_downsampling else cv2.INTER_CUBIC if cubic else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=method).reshape(height, width, *image.shape[2:])


def gaussian_blur(values: np.ndarray, sigma: float) -> np.ndarray:
    """Blur `values`. From a `sigma` of 6 a downsampled copy is blurred, so that the time does not grow."""
    if sigma < 6:
        return cv2.GaussianBlur(values, (0, 0), sigma).reshape(values.shape) if sigma else values
    small = resize(values, *(math.ceil(side * 3 / sigma) for side in values.shape[:2]))
    # Downsampling and upsampling add a variance of 0.25.
    sigma_y, sigma_x = (math.sqrt((sigma * new / old) ** 2 - 0.25) for new, old in zip(small.shape[:2], values.shape))
    small = cv2.GaussianBlur(small, (0, 0), sigma_x, sigmaY=sigma_y, borderType=cv2.BORDER_REFLECT)
    return resize(small, *values.shape[:2]).reshape(values.shape)


def resize_mask_conservatively(mask: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return true for each pixel to which `resize` would give a masked pixel a weight of at least 1/510."""
    return resize(mask.view(np.uint8) * np.uint8(255), height, width) > 0


def copy_where(target: np.ndarray, values: np.ndarray, mask: np.ndarray) -> None:
    """`target[mask] = values[mask]`, many times faster. `target` may be a box of a larger array."""
    cv2.copyTo(values, mask.view(np.uint8), target)


def max_pool_mask(mask: np.ndarray, factor: int) -> np.ndarray:
    """Return true for each `factor`-sided cell that contains a true pixel. Cells at the far edges may be partial."""
    for _ in range(2):
        pooled = mask[::factor].copy()
        for start in range(1, factor):
            rows = mask[start::factor]
            pooled[: len(rows)] |= rows
        mask = np.ascontiguousarray(pooled.T)
    return mask


def compute_distance_transform(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the nearest pixel outside `mask`."""
    return np.minimum(cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3), max(mask.shape))


def dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    """Dilate `mask` with a disk of `radius` pixels."""
    if not radius or not mask.any():
        return mask
    box, result = expand_box(get_bounding_box(mask), radius, mask.shape), np.zeros_like(mask)
    result[box] = cv2.distanceTransform((~mask[box]).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) < radius + 0.5
    return result


def fill_push_pull(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the float H,W or H,W,C `values` with `mask` interpolated smoothly from the other pixels."""
    if values.ndim == 3:
        return np.dstack([fill_push_pull(channel, mask) for channel in cv2.split(values)])
    known = (~mask).astype(np.float32)
    pyramid = [np.dstack([values * known, known])]
    while max(pyramid[-1].shape[:2]) > 1:
        pyramid.append(cv2.pyrDown(pyramid[-1]))
    top = pyramid.pop()
    fill = top[..., 0] / np.maximum(top[..., 1], 1e-12)
    for level in reversed(pyramid):
        fill = level[..., 0] + (1 - level[..., 1]) * resize(fill, *level.shape[:2])
    return fill
