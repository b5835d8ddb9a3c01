"""Finds the cast shadow or the reflection of a selected object.

A shadow is a region at the object's base that is darker than the ground all along its contour, and has the ground's
hue. A reflection is a region below the object that correlates with its mirror image.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import cv2
import numpy as np
import torch

from ..errors import InputError
from ..image_io import fit_mask, load_image
from ..image_io.decode import ImageInput
from ..utils.boxes import Box, expand_box, get_bounding_box, get_box_shape
from ..utils.image_ops import (
    compute_distance_transform,
    dilate_mask,
    gaussian_blur,
    resize,
    resize_mask_conservatively,
)
from . import sam
from .masks import compute_margin, upsample_mask
from .subjects import InstanceMap, encode_photo

# Darkness and contrast are differences of log(sRGB value + BLACK_LEVEL), so they do not depend on the surface's albedo.
BLACK_LEVEL = 16
DARKNESS_THRESHOLDS = 0.12, 0.2, 0.35, 0.6
MIN_CONTRAST = 0.25
STRONG_CONTRAST = 0.65  # needed if a shadow does not touch the object, or if little of its contour is visible
MIN_VISIBLE_FRACTION = 0.6  # of a shadow's contour. Less is typical of the background between two legs
HUE_TOLERANCE, PIXEL_HUE_TOLERANCE = 0.07, 0.15
MIN_DARKER_FRACTION = 0.85  # of a shadow's contour, where the outside is brighter
MAX_GROWTH = 2  # of a shadow's area, at the next lower threshold
MIN_AREA_RATIO, MAX_AREA_RATIO = 0.015, 2.5  # of a shadow's area to the object's
BASE_FRACTION, MAX_GAP_FRACTION = 0.25, 0.2  # of the object's height
MAX_OBJECT_COUNT = 40  # the largest components of a mask are searched
REFLECTION_HEIGHT = 48  # the object's height in pixels while its reflection is searched
MIN_REFLECTION_CORRELATION, MIN_REFLECTANCE = 0.55, 0.15


@dataclass(frozen=True)
class _Surroundings:
    """A window of the photo around one object."""

    rgb: np.ndarray
    mask: np.ndarray
    is_free: np.ndarray  # false for the selection and for all subjects
    margin: int

    @cached_property
    def box(self) -> Box:
        return get_bounding_box(self.mask)

    @property
    def rows(self) -> slice:
        return self.box[0]

    @property
    def height(self) -> int:
        return int(self.rows.stop - self.rows.start)

    @cached_property
    def log_rgb(self) -> np.ndarray:
        return np.log(cv2.medianBlur(self.rgb, 3).astype(np.float32) + BLACK_LEVEL)


def select_shadow(image: ImageInput, mask: np.ndarray, *, device: str | torch.device | None = None) -> np.ndarray:
    """Return a boolean H,W mask of the shadows and reflections of the objects in `mask`, without `mask` itself.

    It is empty if they have none.

    Args:
        image: A path, a Pillow image or an H,W,C array. The encodings of the last four images are cached.
        mask: Boolean, with the aspect ratio of `image`. Each connected component is one object.
        device: By default CUDA or MPS if available, and otherwise the CPU.
    """
    photo = load_image(image)
    if not (isinstance(mask, np.ndarray) and mask.dtype == bool and mask.ndim == 2):
        raise InputError("mask must be a boolean H,W array, as select_object returns")
    mask = fit_mask(mask, *photo.pixels.shape[:2])
    if not mask.any():
        return np.zeros_like(mask)
    encoding, instances = encode_photo(photo, device)
    reduced_mask = resize_mask_conservatively(mask, *encoding.shape)
    shadows = find_shadows(encoding, instances, reduced_mask, compute_margin(mask.shape, encoding.shape))
    return upsample_mask(shadows, mask.shape) & ~mask


def find_shadows(encoding: sam.Encoding, instances: InstanceMap, mask: np.ndarray, margin: int) -> np.ndarray:
    """`select_shadow` at the shape of `encoding`. The result is dilated by `margin`, and can overlap `mask`."""
    is_free, shadows = ~mask & ~dilate_mask(instances.indices >= 0, margin // 2), np.zeros_like(mask)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    for label in 1 + np.argsort(-statistics[1:, cv2.CC_STAT_AREA])[:MAX_OBJECT_COUNT]:
        component = labels == label
        if component[-1].any():  # the base is outside the photo
            continue
        box = get_bounding_box(component)
        window = expand_box(box, 2 * max(get_box_shape(box)), mask.shape)
        scene = _Surroundings(encoding.rgb[window], component[window], is_free[window], margin)
        shadows[window] |= _find_cast_shadow(scene, partial(_segment_at_point, encoding, window))
        shadows[window] |= _find_reflection(scene)
    return dilate_mask(shadows, margin) & (instances.indices < 0)


def _segment_at_point(encoding: sam.Encoding, window: Box, y: int, x: int) -> list[np.ndarray]:
    candidates = sam.predict_masks(encoding, [(x + window[1].start, y + window[0].start)], window=window)
    return [encoding.resize_logits(candidate.logits)[window] > 0 for candidate in candidates]


def _find_cast_shadow(scene: _Surroundings, segment: Callable[[int, int], list[np.ndarray]]) -> np.ndarray:
    is_low = np.arange(len(scene.mask))[:, None] >= scene.rows.stop - scene.margin - BASE_FRACTION * scene.height
    gaps, shadow = compute_distance_transform(~(scene.mask & is_low)), np.zeros_like(scene.mask)
    is_ground = scene.is_free & is_low & (gaps <= max(scene.margin, MAX_GAP_FRACTION * scene.height))
    if not is_ground.any():
        return shadow
    luminance = scene.log_rgb.mean(2)
    is_lit = is_ground & (luminance >= np.median(luminance[is_ground]))
    steps = np.percentile(scene.log_rgb[is_lit], 25, 0) - scene.log_rgb
    darkness = steps.mean(2) * (scene.is_free & _has_shadow_hue(gaussian_blur(steps, 1), PIXEL_HUE_TOLERANCE))
    for region in _find_dark_regions(darkness, is_ground):
        if not shadow[region].any() and _is_shadow(scene, region, gaps):
            shadow |= region
    is_dark = is_ground & (darkness > MIN_CONTRAST) & (gaps <= 3 * scene.margin)
    if is_dark.any() and not shadow.any():  # a threshold cannot separate a shadow from a dark region that it touches
        y, x = map(int, np.unravel_index((compute_distance_transform(is_dark) * darkness).argmax(), is_dark.shape))
        for candidate in segment(y, x):
            _, labels = cv2.connectedComponents((candidate & scene.is_free).view(np.uint8))
            if labels[y, x] and _is_shadow(scene, region := labels == labels[y, x], gaps):
                shadow |= region
    return shadow


def _find_dark_regions(darkness: np.ndarray, seeds: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the components at `seeds` that are stable between two of `DARKNESS_THRESHOLDS`, the faintest first."""
    parent_areas = np.zeros(darkness.shape, np.int32)
    for threshold in DARKNESS_THRESHOLDS:
        _, labels, statistics, _ = cv2.connectedComponentsWithStats((darkness > threshold).view(np.uint8))
        areas = statistics[:, cv2.CC_STAT_AREA][np.asarray(labels, np.int32)]
        is_stable = seeds & (labels > 0) & (parent_areas <= MAX_GROWTH * areas) & (areas >= 0.01 * seeds.sum())
        yield from (labels == label for label in np.unique(labels[is_stable]))
        parent_areas = areas


def _is_shadow(scene: _Surroundings, region: np.ndarray, gaps: np.ndarray) -> bool:
    """`gaps` is each pixel's distance to the object's base."""
    box, margin = get_bounding_box(region), scene.margin
    area_ratio = np.count_nonzero(region) / np.count_nonzero(scene.mask)
    rows, columns, reach = scene.rows, scene.box[1], scene.height / 2
    is_on_ground = box[0].start >= rows.stop - reach and box[0].stop >= rows.stop - reach / 2
    left, right = max(0, columns.start - reach), min(region.shape[1], columns.stop + reach)
    passes_by = box[1].start <= left and box[1].stop >= right  # as a curb does
    if not (MIN_AREA_RATIO <= area_ratio <= MAX_AREA_RATIO and is_on_ground) or passes_by:
        return False
    is_detached = gaps[region].min() > margin + scene.height / 50
    if is_detached and not (scene.is_free | scene.mask)[dilate_mask(region, margin)].all():  # another subject casts it
        return False
    box = expand_box(box, 2 * margin, region.shape)
    log_rgb, region = scene.log_rgb[box], region[box]
    padded = np.pad(region, margin)
    ring = dilate_mask(padded, margin) & ~dilate_mask(padded, margin // 2)
    outside = ring[margin:-margin, margin:-margin] & scene.is_free[box]
    visible_fraction = np.count_nonzero(outside) / np.count_nonzero(ring)
    if visible_fraction < MIN_VISIBLE_FRACTION / 2:
        return False
    weights = gaussian_blur(region.astype(np.float32), margin)[outside, None]
    inside = gaussian_blur(log_rgb * region[..., None], margin)[outside] / np.maximum(weights, 1e-6)
    steps = log_rgb[outside] - inside
    contrast = np.median(steps.mean(1))
    # The opening removes thin bright lines, between which a road or a court is darker than its surroundings too.
    opened = cv2.morphologyEx(log_rgb, cv2.MORPH_OPEN, np.ones((2 * margin + 1, 2 * margin + 1), np.uint8))
    min_contrast = STRONG_CONTRAST if is_detached or visible_fraction < MIN_VISIBLE_FRACTION else MIN_CONTRAST
    return bool(
        np.median((opened[outside] - inside).mean(1)) >= max(min_contrast, 2 / 3 * contrast)
        and np.mean(steps.mean(1) > 0.4 * contrast) >= MIN_DARKER_FRACTION
        and _has_shadow_hue(np.median(steps, 0), HUE_TOLERANCE)
    )


def _has_shadow_hue(steps: np.ndarray, tolerance: float) -> np.ndarray:
    """`steps` is lit minus shaded `log_rgb`. The sky lights a shadow, which therefore loses less blue than red."""
    red, green, blue = np.moveaxis(steps, -1, 0)
    contrast = (red + green + blue) / 3
    is_neutral_or_blue = (red - blue >= -2 * tolerance) & (red - blue <= 2 * tolerance + 0.6 * contrast)
    return np.asarray(is_neutral_or_blue & (abs(green - (red + blue) / 2) <= tolerance + 0.1 * contrast))


def _find_reflection(scene: _Surroundings) -> np.ndarray:
    """Fit `ground + reflectance * (mirrored object - ground)` below the object, for each row of the mirror axis."""
    scale = min(1, REFLECTION_HEIGHT / scene.height)
    shape = [math.ceil(size * scale) for size in scene.mask.shape]
    tight_mask = compute_distance_transform(scene.mask) > scene.margin * 0.75
    rgb, coverage, free = (resize(a.astype(np.float32), *shape) for a in (scene.rgb, tight_mask, scene.is_free))
    box = get_bounding_box(coverage > 0)
    rows, (height, width), reflection = box[0], get_box_shape(box), np.zeros(shape, bool)
    columns = expand_box(box, width // 2 + 2, reflection.shape)[1]
    rgb, coverage, free = rgb[:, columns], coverage[:, columns, None], free[:, columns, None]
    is_beside = ~coverage.any((0, 2))
    if height < REFLECTION_HEIGHT / 4 or not is_beside.any():
        return np.zeros_like(scene.mask)
    ground = np.median(rgb[:, is_beside], 1, keepdims=True)
    best_correlation = MIN_REFLECTION_CORRELATION
    for start in range(rows.stop - height // 8, min(rows.stop + height // 4, len(rgb) - height // 3)):
        target = slice(start, min(len(rgb), start + height))
        mirrored_rgb, mirrored_coverage = (a[rows][::-1][: target.stop - start] for a in (rgb, coverage))
        # A reflection is blurred, and fades with the distance from the axis.
        weights = free[target] * np.linspace(1, 0.3, height)[: target.stop - start, None, None]
        expected = gaussian_blur(mirrored_coverage * (mirrored_rgb - ground[target]), 1) * weights
        observed = gaussian_blur(rgb[target] - ground[target], 1) * weights
        product, expected_energy = float(np.vdot(expected, observed)), float(np.vdot(expected, expected)) + 1
        correlation = product / math.sqrt(expected_energy * (np.vdot(observed, observed) + 1))
        if correlation > best_correlation and MIN_REFLECTANCE <= product / expected_energy <= 1.2:
            best_correlation, reflection[:] = correlation, False
            reflection[target, columns] = mirrored_coverage[..., 0] > 0
    return resize_mask_conservatively(reflection, *scene.mask.shape)
