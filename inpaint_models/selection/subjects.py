"""Detection and instance segmentation of people and animals."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch

from ..image_io import Photo
from ..utils.boxes import Box, expand_box, get_bounding_box, get_box_shape, to_absolute_box
from ..utils.device import resolve_device
from ..utils.image_ops import dilate_mask
from . import detr, sam
from .coordinates import resize_box

ANIMALS = {"bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe"}
SPORTS_EQUIPMENT = {"tennis racket", "baseball bat", "baseball glove", "skis", "snowboard", "skateboard", "surfboard"}
CARRIED_ITEMS = SPORTS_EQUIPMENT | {"backpack", "handbag", "suitcase", "umbrella", "cell phone", "tie"}
MIN_SCORE = 0.7
MAX_BOX_IOU = 0.75  # a detection that overlaps one with a higher score by more is a duplicate
MAX_MASK_OVERLAP = 0.7  # and so is one with more of its mask inside the masks of those
MAX_UNRESOLVED_CELL_COUNT = 40  # of SAM's logits, in a box so small that an empty mask means nothing


@dataclass(frozen=True)
class Subject:
    is_person: bool  # otherwise an animal
    score: float
    box: Box


@dataclass(frozen=True)
class InstanceMap:
    """The subjects of a photo with what they carry, at the shape of its `sam.Encoding`."""

    subjects: list[Subject]
    logits: list[np.ndarray]  # of each subject with their items, at the size of SAM's logits
    indices: np.ndarray  # the index of the subject at each pixel, or -1
    item_logits: list[np.ndarray]  # of each carried item, at the size of SAM's logits


_INSTANCE_MAPS = WeakKeyDictionary[sam.Encoding, InstanceMap]()


def load_networks(device: str | torch.device | None = None) -> None:
    """Download and load SAM and DETR. Raises `InputError` if they are not cached and the Hub is unreachable."""
    for network in (sam, detr):
        network.load_model(resolve_device(device))


def encode_photo(photo: Photo, device: str | torch.device | None = None) -> tuple[sam.Encoding, InstanceMap]:
    """Do all the work that does not depend on a prompt. It is cached, so later selections in `photo` do not wait."""
    encoding = sam.encode_photo(photo, resolve_device(device))
    if encoding not in _INSTANCE_MAPS:
        _INSTANCE_MAPS[encoding] = _create_instance_map(photo, encoding, resolve_device(device))
    return encoding, _INSTANCE_MAPS[encoding]


def detect_subjects(photo: Photo, device: str | torch.device | None = None) -> list[Subject]:
    """Return the people and animals, by descending score. The detections of the last four photos are cached."""
    return _filter_detections(detr.detect_objects(photo, resolve_device(device)), ANIMALS | {"person"}, photo)


def segment_subjects(
    photo: Photo, subjects: Sequence[Subject], device: str | torch.device | None = None
) -> list[np.ndarray]:
    """Return float32 logits for each of `subjects`: positive inside it, and at no pixel positive for two subjects.

    Each array covers the whole photo, at `sam.get_output_shape`: its aspect ratio, and at most 1024 pixels a side.
    """
    if not subjects:
        return []
    encoding = sam.encode_photo(photo, resolve_device(device))
    logits = [_segment_box(encoding, subject.box, photo) for subject in subjects]
    return list(map(encoding.resize_logits, _resolve_overlaps(logits)))


def _filter_detections(detections: Sequence[detr.Detection], labels: Collection[str], photo: Photo) -> list[Subject]:
    subjects: list[Subject] = []
    for detection in detections:
        if detection.score >= MIN_SCORE and detection.label in labels:
            box = _to_box(detection.bounds, photo.pixels.shape)
            if all(_compute_box_iou(box, other.box) <= MAX_BOX_IOU for other in subjects):
                subjects.append(Subject(detection.label == "person", detection.score, box))
    return subjects


def _create_instance_map(photo: Photo, encoding: sam.Encoding, device: torch.device) -> InstanceMap:
    detections = detr.detect_objects(photo, device)
    subjects, logits, is_taken = [], list[np.ndarray](), np.zeros((sam.LOGITS_SIZE, sam.LOGITS_SIZE), bool)
    for subject in _filter_detections(detections, ANIMALS | {"person"}, photo):
        mask = (instance := _segment_box(encoding, subject.box, photo)) > 0
        if np.count_nonzero(mask & is_taken) < MAX_MASK_OVERLAP * np.count_nonzero(mask):
            subjects.append(subject)
            logits.append(instance)
            is_taken |= mask
    people = {index: logits[index] > 0 for index, subject in enumerate(subjects) if subject.is_person}
    carried = []
    for item in _filter_detections(detections, CARRIED_ITEMS, photo) if people else ():
        item_logits = _segment_box(encoding, item.box, photo)
        surroundings = dilate_mask(item_logits > 0, 3)
        owner = max(people, key=lambda index: np.count_nonzero(people[index] & surroundings))
        if (people[owner] & surroundings).any() and np.count_nonzero(item_logits > 0) < 2 * people[owner].sum():
            logits[owner] = np.maximum(logits[owner], item_logits)
            carried.append(item_logits)
    logits, indices = _resolve_overlaps(logits), np.full(encoding.shape, -1, np.int16)
    for index, instance in enumerate(logits):
        indices[encoding.resize_logits(instance) > 0] = index
    return InstanceMap(subjects, logits, indices, carried)


def _segment_box(encoding: sam.Encoding, box: Box, photo: Photo) -> np.ndarray:
    box = resize_box(box, photo.pixels.shape, encoding.shape)
    cells = resize_box(box, encoding.shape, (sam.LOGITS_SIZE, sam.LOGITS_SIZE))
    window = expand_box(cells, 3, (sam.LOGITS_SIZE, sam.LOGITS_SIZE))

    def score_candidate(candidate: sam.MaskCandidate) -> float:
        bounds = to_absolute_box(get_bounding_box(candidate.logits[window] > 0), window)
        return candidate.predicted_iou + candidate.stability + _compute_box_iou(bounds, cells)

    logits = max(sam.predict_masks(encoding, box=box, window=box), key=score_candidate).logits
    result = np.full_like(logits, sam.BACKGROUND_LOGIT)
    result[window] = logits[window]
    if result[cells].size <= MAX_UNRESOLVED_CELL_COUNT and np.mean(result[cells] > 0) < 0.25:
        result[cells] = 1
    return result


def _resolve_overlaps(instances: list[np.ndarray]) -> list[np.ndarray]:
    """Keep each pixel positive only in the instance that has the highest logit there."""
    if not instances:
        return []
    logits = np.stack(instances)
    is_highest = logits.argmax(0) == np.arange(len(logits))[:, None, None]
    return list(np.where(is_highest, logits, np.minimum(logits, -logits.max(0))))


def _to_box(bounds: Sequence[float], shape: tuple[int, ...]) -> Box:
    left, top, right, bottom = bounds
    rows, columns = (
        slice(min(size - 1, math.floor(start * size)), max(1, math.ceil(stop * size)))
        for start, stop, size in zip((top, left), (bottom, right), shape)
    )
    return rows, columns


def _compute_box_iou(first: Box, second: Box) -> float:
    intersection = math.prod(max(0, min(a.stop, b.stop) - max(a.start, b.start)) for a, b in zip(first, second))
    return intersection / (math.prod(get_box_shape(first)) + math.prod(get_box_shape(second)) - intersection)
