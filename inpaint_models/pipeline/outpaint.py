"""Enlarges the canvas. Objects that do not reach an edge are protected while its margin is filled."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from ..errors import InputError
from ..image_io import Photo, to_rgb8
from ..image_io.bitmap import get_oriented_view
from ..image_io.margins import Margins
from ..utils.image_ops import resize, resize_mask_conservatively, to_float255
from .protection import Protection

Aspect = str | float
FillFunction = Callable[[Photo, np.ndarray, Protection], np.ndarray]  # from an image and a mask to the filled pixels
ORIENTATIONS = 1, 5, 2, 6  # for each side of `Margins`, the EXIF orientation that moves it to the left
CONTEXT_FACTOR = 2  # a margin is filled from this many times its width of the image...
MIN_CONTEXT_FRACTION = 0.15  # ...and from at least this fraction of the image
MAX_BORDER_FRACTION = 0.01  # of the image's side

# Objects are detected in a downsampled copy, in whose pixels these lengths are given.
DETECTION_SIDE = 96
EDGE_WIDTH = 4  # of the band along the edge that defines the background
MIN_COLOR_DISTANCE = 7  # of an object from the background, in CIELAB...
LIGHTNESS_WEIGHT, ROW_WEIGHT = 0.6, 0.5  # ...with these weights for lightness, and for distance along the edge
FINE_FACTOR = 4  # thin objects are detected in a copy this many times larger...
MIN_THIN_CONTRAST = 16  # ...where their contrast, out of 255, exceeds twice that at the edge by this much


def parse_aspect(aspect: Aspect) -> float:
    """Return width over height."""
    try:
        width, height = map(float, str(aspect).split(":") if ":" in str(aspect) else (aspect, 1))
        if width > 0 and height > 0 and 1e-6 < width / height < 1e6:
            return width / height
    except (TypeError, ValueError):
        pass
    raise InputError(f'an aspect is width to height, such as "16:9" or 1.5, not {aspect!r}')


def resolve_margins(photo: Photo, aspect: Aspect | None, margins: Margins) -> Margins:
    """Return the smallest margins that give `photo` that `aspect`, or without one the validated `margins`."""
    for name, pixels in margins._asdict().items():
        if not (isinstance(pixels, int | np.integer) and pixels >= 0):
            raise InputError(f"{name} is a whole number of pixels from 0, not {pixels!r}")
    if (aspect is None) != any(margins):
        raise InputError("give either an aspect, or pixels for left, top, right or bottom")
    if aspect is None:
        return Margins(*map(int, margins))
    (height, width, _), ratio = photo.pixels.shape, parse_aspect(aspect)
    new_width, new_height = round(height * ratio), round(width / ratio)
    if new_width == width or new_height == height:
        return Margins()
    return Margins.from_target_size(photo, max(height, new_height), max(width, new_width))


def outpaint_image(result: Photo, margins: Margins, protection: Protection, fill: FillFunction) -> Photo:
    """Fill, in place, the `margins` that `pad_image` gave `result`, and return it."""
    shape = result.pixels.shape
    height, width = (side - sum(pair) for side, pair in zip(shape, margins.pad_width))
    filled_edges = [margins.left, margins.top, margins.left + width, margins.top + height]
    for side in (side for side in (0, 2, 1, 3) if margins[side]):  # the top and the bottom include the corners
        opposite, direction, length = (side + 2) % 4, -1 if side < 2 else 1, (width, height)[side % 2]
        context = min(length, max(CONTEXT_FACTOR * margins[side], math.ceil(MIN_CONTEXT_FRACTION * length)))
        edges = filled_edges.copy()
        edges[opposite] = filled_edges[side] - direction * context
        edges[side] = filled_edges[side] = shape[1 - side % 2] if side > 1 else 0
        box = slice(edges[1], edges[3]), slice(edges[0], edges[2])
        strip = result.replace(pixels=result.pixels[box])
        _fill_margin(strip, protection.crop(box), ORIENTATIONS[side], margins[side], math.sqrt(height * width), fill)
    return result


def _fill_margin(
    strip: Photo, protection: Protection, orientation: int, width: int, image_side: float, fill: FillFunction
) -> None:
    """Fill, in place, the first `width` columns that `strip` has under `orientation`."""
    mask, foreground = np.zeros((2, *strip.pixels.shape[:2]), bool)
    pixels = get_oriented_view(strip.pixels, orientation)
    start = width + _measure_border(pixels[:, width:], image_side)
    get_oriented_view(mask, orientation)[:, :start] = True
    get_oriented_view(foreground, orientation)[:, start:] = _detect_foreground(strip, pixels[:, start:], image_side)
    subjects = foreground if protection.subjects is None else foreground | protection.subjects & ~mask
    pixels[:, :width] = get_oriented_view(fill(strip, mask, Protection(subjects, protection.excluded)), orientation)[
        :, :width
    ]


def _measure_border(pixels: np.ndarray, image_side: float) -> int:
    """Return the width of a thin line along the left edge, as scans have. It must not be continued."""
    max_width = min(max(3, round(MAX_BORDER_FRACTION * image_side)), (pixels.shape[1] - 1) // 3)
    if max_width < 1:
        return 0
    columns = to_float255(pixels[:: len(pixels) // 256 + 1, : 3 * max_width + 1])
    gradients = np.median(np.abs(np.diff(columns, axis=1)).max(2), axis=0)
    edges = np.flatnonzero(gradients[:max_width] > 1.5 * gradients[max_width:].max() + 2)
    return int(edges[-1]) + 2 if len(edges) else 0


def _detect_foreground(strip: Photo, known: np.ndarray, image_side: float) -> np.ndarray:
    """Return a mask of the objects in `known`, a view of `strip` whose left edge is continued."""
    rows, columns = (math.ceil(side * min(1, DETECTION_SIDE / image_side)) for side in known.shape[:2])
    fine = to_rgb8(strip, resize(np.ascontiguousarray(known), FINE_FACTOR * rows, FINE_FACTOR * columns))
    objects = _detect_objects(resize(fine, rows, columns)) | _detect_thin_objects(fine)
    return resize_mask_conservatively(objects, *known.shape[:2])


def _detect_objects(rgb: np.ndarray) -> np.ndarray:
    """Return a mask of the colors that the left edge does not have at about the same height."""
    lab = cv2.cvtColor(cv2.medianBlur(rgb, 3) / np.float32(255), cv2.COLOR_RGB2Lab)
    features = np.dstack([lab * (LIGHTNESS_WEIGHT, 1, 1), ROW_WEIGHT * np.indices(rgb.shape[:2])[0]]).astype(np.float32)
    background = features[:, :EDGE_WIDTH].reshape(-1, 4)
    distances, _ = cv2.batchDistance(features.reshape(-1, 4), background, cv2.CV_32F, K=EDGE_WIDTH)
    mask: np.ndarray = (distances[:, -1] > MIN_COLOR_DISTANCE).reshape(rgb.shape[:2]).view(np.uint8)
    for operation, size in ((cv2.MORPH_OPEN, 2), (cv2.MORPH_CLOSE, 7), (cv2.MORPH_DILATE, 5)):
        mask = cv2.morphologyEx(mask, operation, np.ones((size, size), np.uint8))
    mask[:, : EDGE_WIDTH - 1] = 0
    return mask.view(bool)


def _detect_thin_objects(rgb: np.ndarray) -> np.ndarray:
    """Return a mask, `FINE_FACTOR` times smaller, of poles or birds on a background that is uniform at the edge."""
    contrast = cv2.absdiff(rgb, cv2.medianBlur(rgb, 2 * FINE_FACTOR + 1)).max(2)
    contrast = contrast.reshape(len(rgb) // FINE_FACTOR, FINE_FACTOR, -1, FINE_FACTOR).max((1, 3)).astype(np.float32)
    baseline = cv2.dilate(contrast[:, :EDGE_WIDTH].max(1, keepdims=True), np.ones((2 * EDGE_WIDTH + 1, 1), np.uint8))
    mask = contrast > 2 * baseline + MIN_THIN_CONTRAST
    return cv2.dilate(mask.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
