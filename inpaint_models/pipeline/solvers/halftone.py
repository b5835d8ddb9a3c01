"""Continues fine periodic patterns in phase. At the generator's resolution they are a uniform gray."""

import cv2
import numpy as np
import scipy.fft

from ...utils.image_ops import to_float255
from .context import HoleContext

MAX_PERIOD = 40  # pixels
MIN_CONTRAST = 30  # out of 255
PROBE_COUNT = 80  # boundary points at which short shifts are tested
MAX_RELATIVE_ERROR = 0.3  # of a matching shift on the ring, relative to the typical error
MAX_SHIFT_COUNT = 1000
ATTEMPTS_PER_PIXEL = 60  # on average
COPY_COUNT = 3  # a pixel is the median of this many sources, which rejects marks on the pattern


def _is_periodic(context: HoleContext) -> bool:
    """Return whether short shifts match in several separate clusters. Those of a straight edge form one line."""
    samples, pixels, mask = context.samples, context.full_pixels, context.full_mask
    if np.mean(np.ptp(samples.rays, axis=1).max(1) > MIN_CONTRAST) < 0.1:
        return False
    radius = min(MAX_PERIOD, min(mask.shape) // 4)
    points = samples.origins + np.array([span.start for span in samples.box])
    points = points[((points >= radius + 2) & (points < np.subtract(mask.shape, radius + 2))).all(1)]
    side = 2 * radius + 1
    sums, counts, probe_values = np.zeros((side, side), np.float32), np.zeros((side, side), np.float32), []
    for y, x in points[:: len(points) // PROBE_COUNT + 1].tolist():
        window = slice(y - radius - 2, y + radius + 3), slice(x - radius - 2, x + radius + 3)
        gray, known = to_float255(pixels[window][..., (pixels.shape[2] - 1) // 2]), ~mask[window]
        for dy, dx in ((0, 2), (4, 2), (2, 0), (2, 4)):
            if known[radius + dy, radius + dx]:
                box = slice(dy, dy + side), slice(dx, dx + side)
                probe_values.append(gray[radius + dy, radius + dx])
                sums += np.abs(gray[box] - probe_values[-1]) * known[box]
                counts += known[box]
    if not probe_values:
        return False
    errors = sums / np.maximum(counts, 1)
    typical_error = min(np.median(errors), np.abs(probe_values - np.median(probe_values)).mean())
    matches = (errors < MAX_RELATIVE_ERROR * typical_error) & (counts > len(probe_values) / 8)
    return cv2.connectedComponents(matches.view(np.uint8))[0] > 5


def _find_matching_shifts(gray: np.ndarray, ring: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return the K,2 shifts that map `ring` to similar `known` pixels, by increasing masked mean squared error."""
    shape = [scipy.fft.next_fast_len(2 * side, real=True) for side in gray.shape]
    gray = gray - gray[ring].mean()
    (r0, r1, r2), (k0, k1, k2) = (
        scipy.fft.rfft2(np.array([gray**power * mask for power in range(3)]), shape) for mask in (ring, known)
    )
    overlap = scipy.fft.irfft2(r0.conj() * k0, shape)
    errors = scipy.fft.irfft2(r2.conj() * k0 - 2 * r1.conj() * k1 + r0.conj() * k2, shape) / np.maximum(overlap, 1)
    errors[overlap < ring.sum() / 5] = errors[0, 0] = np.inf
    shifts = np.argwhere(errors < 2 * MAX_RELATIVE_ERROR**2 * gray[ring].var())
    shifts = shifts[np.argsort(errors[tuple(shifts.T)], kind="stable")]
    return (shifts + gray.shape) % shape - gray.shape


def continue_pattern(context: HoleContext) -> np.ndarray | None:
    if not _is_periodic(context):
        return None
    image, known = context.image.copy(), ~context.hole
    gray, ring = image.mean(2), context.compute_ring(6)
    if gray[context.compute_ring(1)].std() < gray[ring].std() / 2:  # periodic lines of text that do not touch the hole
        return None
    shifts = _find_matching_shifts(gray, ring, known)[:MAX_SHIFT_COUNT]
    points, padded_known = np.argwhere(context.target_mask), np.pad(known, 1)
    y, x = (points[:: len(points) // 500 + 1, None] + shifts).clip(-1, known.shape).T
    has_source = padded_known[y + 1, x + 1]  # for each shift, at a sample of the points
    if not has_source.any(0).all():
        return None
    copies, counts = np.zeros((COPY_COUNT, len(points), image.shape[2]), np.float32), np.zeros(len(points), int)
    remaining_attempts = ATTEMPTS_PER_PIXEL * len(points)
    for shift in shifts[has_source.any(1)]:
        pending = np.flatnonzero(counts < COPY_COUNT)
        if not len(pending) or (remaining_attempts := remaining_attempts - len(pending)) < 0:
            break
        y, x = (points[pending] + shift).clip(-1, known.shape).T
        is_known = padded_known[y + 1, x + 1]
        copies[counts[pending[is_known]], pending[is_known]] = image[y[is_known], x[is_known]]
        counts[pending[is_known]] += 1
    first, second = copies[:2, counts > 1]
    if not counts.all() or np.abs(first - second).sum() > MAX_RELATIVE_ERROR * gray[ring].std() * first.size:
        return None
    image[context.target_mask] = np.where(counts[:, None] < COPY_COUNT, copies[0], np.median(copies, 0))
    return image
