"""Decides what a fill keeps, ignores and does not copy: the people and animals who stay, and lettering."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np

from ..errors import InputError
from ..image_io import Photo, fit_mask, read_mask
from ..selection.lettering import detect_lettering
from ..selection.preprocessing import create_view
from ..selection.subject_detector import SubjectDetector
from ..utils.boxes import Box, expand_box, get_bounding_box, get_box_shape
from ..utils.image_ops import compute_distance_transform, dilate_mask, resize, resize_mask_conservatively
from .regions import CONTEXT

VIEW_SIDE, FINE_VIEW_SIDE = 320, 768  # of the view around the holes: in every fill, and beside a subject
WORKING_SIDE = 512  # at which instance masks are analyzed
# Fractions of the image's longer side.
MIN_MARGIN = 0.1  # around the holes, of what the segmenter sees
MIN_LAYERED_DEPTH = 0.012  # a thinner hole is bridged from both sides, whatever they show
MAX_INSIDE_DEPTH = 0.07  # a deeper hole that subjects surround may be between several

EDGE_WIDTH = 3  # pixels at `WORKING_SIDE`, of the soft edge of a subject
SPECKLE_SIGMA = 3  # pixels at `WORKING_SIDE`
MAX_BOUNDARY_FRACTION = 0.9  # a hole with more of its boundary on a subject lies inside that subject
MAX_HIDDEN_FRACTION = 0.6  # a subject with more of its area in the hole is being removed
CLOSING_FRACTION = 0.12  # of the square root of a subject's area: the radius of the gaps that are part of it


@dataclass(frozen=True)
class Protection:
    """Boolean masks at the image's size, or None where they are empty."""

    # Neither context nor a patch source for the background. Their part of the hole is filled from them.
    subjects: np.ndarray | None = None
    excluded: np.ndarray | None = None  # never a patch source
    kept: np.ndarray | None = None  # removed from the hole

    def crop(self, box: Box) -> Self:
        return type(self)(*(None if mask is None else mask[box] for mask in vars(self).values()))


def unite_masks(*masks: np.ndarray | None) -> np.ndarray | None:
    present = [mask for mask in masks if mask is not None]
    return np.logical_or.reduce(present) if len(present) > 1 else next(iter(present), None)


def read_protection(protect: Any, photo: Photo) -> Protection | None:
    """Return the protection that the mask `protect` gives `photo`, an empty one for None, and None for "auto"."""
    if protect is None:
        return Protection()
    if isinstance(protect, str) and protect == "auto":
        return None
    try:
        mask = fit_mask(read_mask(protect), *photo.pixels.shape[:2])
    except InputError as error:
        raise InputError(f"cannot use the protect mask: {error}") from error
    return Protection(subjects=mask, kept=mask)


def detect_protection(photo: Photo, mask: np.ndarray, detector: SubjectDetector, use_layers: bool = True) -> Protection:
    """The small networks always run. Instances are segmented only if the hole crosses the outline of a subject."""
    box, depth = _measure_context(mask)
    view = create_view(photo, mask, box, VIEW_SIDE)
    with ThreadPoolExecutor(1) as pool:  # each network is single-threaded
        pending = pool.submit(detect_lettering, view)
        subjects, lettering = detector.segment_view(view), pending.result()
    hole = resize_mask_conservatively(view.hole, *subjects.shape)
    boundary = dilate_mask(hole, 3) & ~hole
    boundary_fraction = float(subjects[boundary].mean()) if boundary.any() else 0
    subjects = _upsample_mask(dilate_mask(subjects, 1), view.hole.shape)
    if not boundary_fraction:
        return Protection(excluded=_to_image_mask(subjects | lettering, box, mask.shape))
    is_inside = boundary_fraction > MAX_BOUNDARY_FRACTION and depth < MAX_INSIDE_DEPTH * max(mask.shape)
    if not use_layers or is_inside or depth < MIN_LAYERED_DEPTH * max(mask.shape):
        return Protection(excluded=_to_image_mask(lettering, box, mask.shape))

    height, width = (max(1, round(side * min(1, WORKING_SIDE / max(mask.shape)))) for side in mask.shape)
    hole = resize_mask_conservatively(mask, height, width)
    instances = list[np.ndarray]()
    if (segments := detector.segment_instances(photo)) is not None:
        instances = [resize(logits, height, width) > 0 for logits in segments]
    elif (coarse := _to_image_mask(subjects, box, mask.shape)) is not None:
        instances = [resize_mask_conservatively(coarse, height, width) & ~hole]
    layer, kept = _assign_layers(instances, hole)
    if not layer.any():
        return Protection(excluded=_to_image_mask(lettering, box, mask.shape))
    excluded = _to_image_mask(detect_lettering(create_view(photo, mask, box, FINE_VIEW_SIDE)), box, mask.shape)
    return Protection(_upsample_mask(layer, mask.shape), excluded, _upsample_mask(kept, mask.shape))


def _measure_context(mask: np.ndarray) -> tuple[Box, float]:
    """Return a box that covers the context of every crop, and the largest distance from the hole to a known pixel."""
    box = expand_box(get_bounding_box(mask), 1, mask.shape)
    factor = math.ceil(max(get_box_shape(box)) / 256)
    depth = factor * float(compute_distance_transform(np.ascontiguousarray(mask[box][::factor, ::factor])).max())
    return expand_box(box, round(max(CONTEXT * depth, MIN_MARGIN * max(mask.shape))), mask.shape), depth


def _to_image_mask(view_mask: np.ndarray, box: Box, shape: tuple[int, ...]) -> np.ndarray | None:
    """Return `view_mask`, which covers `box`, as a mask of `shape`, or None if it is empty."""
    if not view_mask.any():
        return None
    mask = np.zeros(shape, bool)
    mask[box] = _upsample_mask(view_mask, get_box_shape(box))
    return mask


def _upsample_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return resize(mask.view(np.uint8) * np.uint8(255), shape[0], shape[1]) > 127


def _close_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    padded = np.pad(mask, radius + 1)
    return (~dilate_mask(~dilate_mask(padded, radius), radius))[
        radius + 1 : -radius - 1, radius + 1 : -radius - 1
    ] | mask


def _assign_layers(instances: list[np.ndarray], hole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the layer of the subjects `instances`, inside and outside `hole`, and the pixels of `hole` to keep."""
    layer, kept = np.zeros((2, *hole.shape), bool)
    for noisy_instance in instances:
        # SAM's mask is speckled where two people touch, and every speck in the hole would be kept.
        smoothed = cv2.GaussianBlur(noisy_instance.astype(np.float32), (0, 0), SPECKLE_SIGMA) > 0.5
        instance = np.where(hole, smoothed & dilate_mask(noisy_instance & hole, SPECKLE_SIGMA), noisy_instance)
        layer |= dilate_mask(instance, EDGE_WIDTH) & ~hole
        is_removed = np.count_nonzero(instance & hole) >= MAX_HIDDEN_FRACTION * np.count_nonzero(instance)
        if not is_removed and (instance & dilate_mask(hole, 1)).any():
            occluded, overlap = _split_hole(instance, hole)
            layer |= occluded | overlap
            kept |= overlap
    return layer, kept


def _split_hole(instance: np.ndarray, hole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the part of `hole` that hides the subject `instance`, and the part that overlaps it by accident."""
    radius = math.ceil(CLOSING_FRACTION * math.sqrt(instance.sum()))
    silhouette = _close_mask(instance, radius)
    # Where the largest disk that fits in the hole is centered off the subject, the object to remove is beside it.
    is_beside = _compute_thickness(hole, ~silhouette) > _compute_thickness(hole, silhouette)
    visible, overlap = instance & ~hole, instance & hole & is_beside
    _, labels = cv2.connectedComponents((visible | overlap).view(np.uint8))
    overlap &= np.isin(labels, np.unique(labels[visible]))

    # What is hidden lies in the gaps or the convex hull of what is visible, so a limb that is painted over is removed.
    visible |= overlap
    corners = cv2.convexHull(cv2.findNonZero(visible.view(np.uint8)))
    hull = cv2.fillConvexPoly(np.zeros(hole.shape, np.uint8), corners, 1).view(bool)
    return (_close_mask(visible, radius) | silhouette & hull) & hole & (instance | ~is_beside), overlap


def _compute_thickness(hole: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return for each pixel the radius of the largest disk in `hole` that covers it and has a center in `centers`."""
    depth, thickness = compute_distance_transform(hole) * centers, np.zeros(hole.shape, np.int32)
    radius = 1
    while (is_center := depth >= radius).any():
        next_radius = math.ceil(1.15 * radius)
        thickness[dilate_mask(is_center, next_radius)] = radius
        radius = next_radius
    return thickness
