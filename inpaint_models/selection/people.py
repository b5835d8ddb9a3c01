"""Selects people, and separates the main subjects from the people in the background."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from ..image_io import load_image
from ..image_io.decode import ImageInput
from ..utils.boxes import Box, get_bounding_box, get_box_shape
from ..utils.image_ops import compute_distance_transform, dilate_mask
from .masks import compute_margin, upsample_mask, widen_mask
from .subjects import InstanceMap, encode_photo

MIN_MAIN_SIZE = 0.15  # of the square root of the photo's area. Smaller people are never its subject
MARGINAL_WEIGHT = 0.6  # of the size of a subject that the frame cuts off
# Relative to the most prominent subject:
MIN_RELATIVE_SIZE = 0.5
MIN_GROUP_MEMBER_SIZE, MIN_GROUP_MEMBER_HEAD_SIZE = 0.33, 0.5  # of a person who touches a main subject
MAX_DISTANT_SIZE = 0.7  # of a person who stands farther back
MAX_HEADLESS_SIZE = 0.85  # of a person whose head the frame cuts off


@dataclass(frozen=True, eq=False)
class Person:
    is_main: bool
    score: float
    box: Box  # of the photo, as detected. The mask can extend past it
    reduced_mask: np.ndarray  # `mask` at up to 1024 pixels a side
    photo_shape: tuple[int, ...]

    @property
    def mask(self) -> np.ndarray:
        """Boolean H,W, with what the person carries. It is dilated, but not into another person or an animal."""
        return upsample_mask(self.reduced_mask, self.photo_shape)


def select_people(
    image: ImageInput, background_only: bool = True, *, device: str | torch.device | None = None
) -> np.ndarray:
    """Return a boolean H,W mask of people, dilated past their contours. It is empty if there are none.

    Args:
        image: A path, a Pillow image or an H,W,C array. The encodings of the last four images are cached.
        background_only: Leave out the main subjects. The mask does not extend into them.
        device: By default CUDA or MPS if available, and otherwise the CPU.
    """
    photo = load_image(image)
    people = find_people(photo, device=device)
    masks = [person.reduced_mask for person in people if not (background_only and person.is_main)]
    return upsample_mask(np.any(masks, 0), photo.pixels.shape) if masks else np.zeros(photo.pixels.shape[:2], bool)


def find_people(image: ImageInput, *, device: str | torch.device | None = None) -> list[Person]:
    """Return every person in `image`, by descending detection score."""
    photo = load_image(image)
    encoding, instances = encode_photo(photo, device)
    margin = compute_margin(photo.pixels.shape, encoding.shape)
    is_main = _classify_main_subjects(instances, margin)
    people, is_background = [], instances.indices < 0
    for index, subject in enumerate(instances.subjects):
        mask = instances.indices == index
        if subject.is_person and mask.any():
            mask |= widen_mask(mask, encoding.resize_logits(instances.logits[index]), margin) & is_background
            people.append(Person(is_main[index], subject.score, subject.box, mask, photo.pixels.shape[:2]))
    return people


def _classify_main_subjects(instances: InstanceMap, margin: int) -> list[bool]:
    """The most prominent subject is main, as are those of a similar size, and those who stand in a group with them."""
    masks = [instances.indices == index for index in range(len(instances.subjects))]
    sizes = np.array([math.sqrt(mask.mean()) for mask in masks])
    is_headless, is_at_side = (np.array(list(map(test, masks)), bool) for test in (_is_cut_at_top, _is_cut_at_side))
    prominences = sizes * np.where(is_headless | is_at_side, MARGINAL_WEIGHT, 1)
    if not masks or prominences.max() < MIN_MAIN_SIZE:
        return [False] * len(masks)
    reference = int(prominences.argmax())
    sizes /= sizes[reference]
    head_radii = np.array(list(map(_estimate_head_radius, masks)))
    is_behind = np.array([_stands_behind(mask, masks[reference], instances, margin) for mask in masks])
    is_eligible = ~(is_behind & (sizes < MAX_DISTANT_SIZE)) & ~(is_headless & (sizes < MAX_HEADLESS_SIZE))
    is_main = is_eligible & ~is_at_side & (sizes >= MIN_RELATIVE_SIZE)
    is_main[reference] = True
    is_eligible &= (sizes >= MIN_GROUP_MEMBER_SIZE) & (head_radii >= MIN_GROUP_MEMBER_HEAD_SIZE * head_radii[reference])
    pending = np.flatnonzero(is_main).tolist()
    while pending:
        neighbors = np.unique(instances.indices[dilate_mask(masks[pending.pop()], margin)])
        for index in neighbors[neighbors >= 0]:
            if is_eligible[index] and not is_main[index]:
                is_main[index] = True
                pending.append(index)
    return list(map(bool, is_main))


def _is_cut_at_top(mask: np.ndarray) -> bool:
    return bool(mask[: len(mask) // 100 + 1].any(0).sum() > mask.any(0).sum() / 4)


def _is_cut_at_side(mask: np.ndarray) -> bool:
    height, width = get_box_shape(get_bounding_box(mask))
    edge = mask.shape[1] // 100 + 1
    contact_length = max(mask[:, :edge].any(1).sum(), mask[:, -edge:].any(1).sum())
    return bool(contact_length > height / 2 and width < mask.shape[1] / 4)


def _stands_behind(mask: np.ndarray, reference: np.ndarray, instances: InstanceMap, margin: int) -> bool:
    """Return whether `mask` is an upright figure whose feet are visible, and well above those of `reference`."""
    (rows, columns), (reference_rows, _) = get_bounding_box(mask), get_bounding_box(reference)
    height, width = get_box_shape((rows, columns))
    is_occluded = (instances.indices[rows.stop : rows.stop + 2 * margin, columns] >= 0).sum() > margin * width / 3
    offset = (reference_rows.stop - rows.stop) / (reference_rows.stop - reference_rows.start)
    return bool(height > 1.7 * width and not is_occluded and offset > 0.2)


def _estimate_head_radius(mask: np.ndarray) -> float:
    """Return the radius of the largest inscribed circle at the top of `mask`. Unlike area, it survives occlusion."""
    depths = compute_distance_transform(np.pad(mask[get_bounding_box(mask)], 1)).max(1)
    return max(1.0, float(depths[np.arange(len(depths)) <= 1.6 * depths].max()))
