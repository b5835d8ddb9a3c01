"""Selects the whole object at a point or in a box, with a mask that extends past its contour."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from ..errors import InputError
from ..image_io import load_image
from ..image_io.decode import ImageInput
from ..utils.boxes import Box, get_bounding_box
from ..utils.image_ops import compute_distance_transform, dilate_mask
from . import sam
from .coordinates import Coordinates, resize_box, resolve_box, resolve_point
from .masks import compute_margin, upsample_mask, widen_mask
from .shadows import find_shadows
from .subjects import InstanceMap, encode_photo

MIN_STABILITY = 0.5
MIN_COMPONENT_FRACTION = 0.03  # of the selected area: a smaller component is kept only within the margin
MAX_GAP_FRACTION = 0.5  # of the length of the shorter of two components of one object
MIN_ITEM_OWNER_AREA = 0.02  # of the photo: a click on the bag of a smaller person selects the person
MAX_ADDITION_FRACTION = 0.3  # of a subject's area: what the segment at a click may add to the subject
MAX_PART_FRACTION = 0.7  # of the selected area
MIN_SUBJECT_FRACTION = 0.15  # of a subject's area: a smaller segment, such as a badge, is an object of its own


def select_object(
    image: ImageInput,
    points: Sequence[Coordinates] = (),
    exclude: Sequence[Coordinates] = (),
    box: Coordinates | None = None,
    *,
    include_shadow: bool = False,
    device: str | torch.device | None = None,
) -> np.ndarray:
    """Return a boolean H,W mask of one object, dilated past its contour. It is empty if there is no object.

    Args:
        image: A path, a Pillow image or an H,W,C array. The encodings of the last four images are cached.
        points: (x, y) on the object, in pixels or as percentages like "25%" of the image as it is displayed.
        exclude: (x, y) on each part to leave out, such as a shoe.
        box: (left, top, right, bottom) around the object.
        include_shadow: Add the object's cast shadow or reflection, if it has one.
        device: By default CUDA or MPS if available, and otherwise the CPU.
    """
    photo = load_image(image)
    photo_shape = photo.pixels.shape[:2]
    shape = sam.get_output_shape(photo_shape)
    included, excluded = ([_resolve_point(p, photo_shape, shape) for p in group] for group in (points, exclude))
    object_box = None if box is None else resize_box(resolve_box(photo_shape, box), photo_shape, shape)
    if not included and object_box is None:
        raise InputError("specify a point on the object, or a box around it")

    encoding, instances = encode_photo(photo, device)
    margin = compute_margin(photo_shape, shape)
    logits = np.full(shape, sam.BACKGROUND_LOGIT, np.float32)
    if object_box is not None:
        logits = _predict_in_box(encoding, instances, object_box, included, margin)
    for x, y in included:
        if logits[y, x] <= 0:
            logits = np.maximum(logits, _predict_at_point(encoding, instances, (x, y), margin))

    is_protected = _get_protected_mask(instances, logits > 0, margin)
    for x, y in excluded:
        if widen_mask(logits > 0, logits, margin)[y, x]:
            part = _predict_part(encoding, instances, (x, y), included, logits > 0, margin)
            # The margin must not cover the part. Where the part is background, the object still needs its margin.
            is_protected |= part & ((logits > 0) | dilate_mask(_create_point_mask(shape, [(x, y)]), 2 * margin))
            logits = _subtract_part(logits, part, margin)
    mask = widen_mask(logits > 0, logits, margin) & ~is_protected
    if include_shadow:
        mask |= find_shadows(encoding, instances, mask, margin) & ~is_protected
    return upsample_mask(mask, photo_shape)


def _resolve_point(point: Coordinates, photo_shape: tuple[int, ...], shape: tuple[int, ...]) -> sam.Point:
    x, y = resolve_point(photo_shape, point)
    return int((x + 0.5) * shape[1] / photo_shape[1]), int((y + 0.5) * shape[0] / photo_shape[0])


def _create_point_mask(shape: tuple[int, ...], points: Sequence[sam.Point]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    for x, y in points:
        mask[y, x] = True
    return mask


def _predict_at_point(encoding: sam.Encoding, instances: InstanceMap, point: sam.Point, margin: int) -> np.ndarray:
    """Return the logits of the carried item, the subject or the object at `point`.

    Of SAM's candidates the largest stable one is used, because the predicted IoU prefers a shirt to a person.
    """

    def rank_candidate(candidate: sam.MaskCandidate) -> tuple[bool, bool, float]:
        mask = candidate.logits > 0
        is_background = np.mean([mask[1], mask[-2], mask[:, 1], mask[:, -2]]) > 1 / 3
        is_foreground = bool(candidate.stability > MIN_STABILITY and not is_background)
        contains_point = encoding.resize_logits(candidate.logits)[point[::-1]] > 0
        return contains_point, is_foreground, float(mask.sum()) if is_foreground else candidate.predicted_iou

    index = instances.indices[point[::-1]]
    subject_mask = (instances.indices == index) & (index >= 0)
    if subject_mask.mean() >= MIN_ITEM_OWNER_AREA and (item := _find_item(encoding, instances, point)) is not None:
        return item
    logits = encoding.resize_logits(max(sam.predict_at_point(encoding, point), key=rank_candidate).logits)
    logits = _remove_unrelated_components(logits, _create_point_mask(encoding.shape, [point]), margin)
    if index < 0 or np.mean(logits[subject_mask] > 0) < MIN_SUBJECT_FRACTION:
        return logits
    subject_logits = encoding.resize_logits(instances.logits[index])
    is_addition = (logits > 0) & (instances.indices < 0)
    if is_addition.sum() > MAX_ADDITION_FRACTION * subject_mask.sum():
        return subject_logits
    return np.where(is_addition, logits, subject_logits)


def _find_item(encoding: sam.Encoding, instances: InstanceMap, point: sam.Point) -> np.ndarray | None:
    """Return the logits of the carried item at `point`."""
    return next((item for item in map(encoding.resize_logits, instances.item_logits) if item[point[::-1]] > 0), None)


def _predict_in_box(
    encoding: sam.Encoding, instances: InstanceMap, box: Box, points: Sequence[sam.Point], margin: int
) -> np.ndarray:
    best = max(sam.predict_masks(encoding, points, box), key=lambda candidate: candidate.predicted_iou)
    logits, seeds = encoding.resize_logits(best.logits), _create_point_mask(encoding.shape, points)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats((logits > 0).view(np.uint8))
    is_large = statistics[:, cv2.CC_STAT_AREA] >= MIN_COMPONENT_FRACTION * np.count_nonzero(logits > 0)
    seeds[box] |= (is_large[np.asarray(labels, np.int32)] & (logits > 0))[box]
    return _remove_unrelated_components(logits, seeds, margin)


def _predict_part(
    encoding: sam.Encoding,
    instances: InstanceMap,
    point: sam.Point,
    included: Sequence[sam.Point],
    selection: np.ndarray,
    margin: int,
) -> np.ndarray:
    """Return the mask to exclude at `point`: a whole subject, an item or a segment, but not most of `selection`.

    As a negative prompt, the point would make SAM drop everything but the part at the included point.
    """
    seeds, index = _create_point_mask(encoding.shape, [point]), instances.indices[point[::-1]]
    segments = sorted(sam.predict_at_point(encoding, point), key=lambda candidate: -candidate.predicted_iou)
    candidates = [  # without a gap: the segment of a face can include a hand
        _remove_unrelated_components(encoding.resize_logits(segment.logits), seeds, margin, gap_fraction=0) > 0
        for segment in segments
    ]
    if (item := _find_item(encoding, instances, point)) is not None:
        candidates.insert(0, item > 0)
    if index >= 0:
        candidates.insert(0, instances.indices == index)
    is_included = _create_point_mask(encoding.shape, included)
    for part in candidates:
        if not part[is_included].any() and np.count_nonzero(part & selection) < MAX_PART_FRACTION * selection.sum():
            return part | dilate_mask(seeds, margin // 2)
    # SAM finds no boundary between the points, so the smallest segment is split halfway.
    depths = compute_distance_transform(selection)
    anchors = is_included if included else depths == depths.max()
    is_nearer = compute_distance_transform(~seeds) < compute_distance_transform(~anchors)
    return (min(candidates, key=np.count_nonzero) | dilate_mask(seeds, margin // 2)) & is_nearer


def _subtract_part(logits: np.ndarray, part: np.ndarray, margin: int) -> np.ndarray:
    """Also remove the slivers around `part`, where its contour and that of `logits` disagree."""
    remainder = (logits > 0) & ~part
    is_thick = dilate_mask(compute_distance_transform(remainder) > margin / 2 + 1, margin // 2 + 1)
    return np.where(part | dilate_mask(part, 2 * margin) & ~is_thick, np.float32(sam.BACKGROUND_LOGIT), logits)


def _get_protected_mask(instances: InstanceMap, mask: np.ndarray, margin: int) -> np.ndarray:
    """Return the pixels of unselected subjects that the dilated `mask` must not cover.

    An object that is not a subject may be in front of one, as a leash is, so it keeps half its margin there.
    """
    labels = instances.indices + 1
    areas = np.bincount(labels.ravel())
    is_selected = np.bincount(labels[mask], minlength=len(areas)) > areas / 2
    return (labels > 0) & ~is_selected[labels] & ~dilate_mask(mask, 0 if is_selected[1:].any() else margin // 2)


def _remove_unrelated_components(
    logits: np.ndarray, seeds: np.ndarray, margin: int, gap_fraction: float = MAX_GAP_FRACTION
) -> np.ndarray:
    """Keep the components at `seeds`, and those behind a gap that is short for their size, as an occluder leaves."""
    if not (logits > 0).any():
        return logits
    box = get_bounding_box(logits > 0)
    mask = logits[box] > 0
    count, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    labels = np.asarray(labels, np.int32)
    lengths = np.hypot(statistics[:, cv2.CC_STAT_WIDTH], statistics[:, cv2.CC_STAT_HEIGHT])
    areas = statistics[:, cv2.CC_STAT_AREA]
    is_kept = np.zeros(count, bool)
    is_kept[labels[mask & dilate_mask(seeds, margin)[box]]] = True
    while is_kept.any() and not is_kept[1:].all():
        is_outside, gaps = ~is_kept[labels], np.where(is_kept, 0, np.inf).astype(np.float32)
        np.minimum.at(gaps, labels[mask & is_outside], compute_distance_transform(is_outside)[mask & is_outside])
        is_large = areas >= MIN_COMPONENT_FRACTION * areas[is_kept].sum()
        is_near = gaps <= np.maximum(margin, is_large * gap_fraction * np.minimum(lengths, lengths[is_kept].max()))
        if np.array_equal(is_near, is_kept):
            break
        is_kept = is_near
    result = logits.copy()
    result[box][mask & ~is_kept[labels]] = sam.BACKGROUND_LOGIT
    return result
