"""Samples the pixels around each group of holes, at a cost proportional to the perimeter and not to the area."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from ..utils.boxes import Box, expand_box, get_bounding_box, scale_box, to_absolute_box, to_relative_box
from ..utils.image_ops import max_pool_mask, to_float255

SAMPLES_PER_RAY = 11
CELL_SIDE = 12  # in strides. Holes in adjacent cells form one group
MAX_RAY_COUNT = 2000  # in each of the four directions
MAX_GROUP_COUNT = 256


@dataclass(frozen=True)
class BoundarySamples:
    """Horizontal and vertical rays that lead away from one group of holes, such as the letters of a word."""

    box: Box
    rays: np.ndarray  # N,SAMPLES_PER_RAY,C in [0, 255], from the first known pixel outward. No sample is in a hole
    origin_colors: np.ndarray  # N,C: the last masked pixel before each ray
    origins: np.ndarray  # N,2: the coordinates of that pixel in `box`
    stride: int  # pixels between two samples
    _cell_mask: np.ndarray  # the cells of `box` that belong to the group

    def extract_group_mask(self, mask: np.ndarray, box: Box) -> np.ndarray:
        """Return the part of `mask[box]` that belongs to this group. `box` must contain `self.box`."""
        group_mask, (height, width) = np.zeros(mask[box].shape, bool), mask[self.box].shape
        cell_side = CELL_SIDE * self.stride
        in_group = self._cell_mask.repeat(cell_side, 0).repeat(cell_side, 1)[:height, :width]
        group_mask[to_relative_box(self.box, box)] = mask[self.box] & in_group
        return group_mask


def sample_mask_boundaries(pixels: np.ndarray, mask: np.ndarray) -> Iterator[BoundarySamples]:
    """Yield each group, largest first. Skip one in which 90% of the rays hit a hole or leave the image."""
    stride = max(1, round(math.sqrt(mask.size) / 1500))
    bounds, cell_side = expand_box(get_bounding_box(mask), 1, mask.shape), CELL_SIDE * stride
    cropped, distances = mask[bounds], 1 + stride * np.arange(SAMPLES_PER_RAY)
    label_count, labels, stats, _ = cv2.connectedComponentsWithStats(max_pool_mask(cropped, cell_side).view(np.uint8))

    ray_batches, origin_batches, cast_counts = [], [], np.zeros(label_count, int)
    for dy, dx in ((0, 1), (0, -1), (1, 0), (-1, 0)):
        first, second = cropped[: len(cropped) - abs(dy), : cropped.shape[1] - abs(dx)], cropped[abs(dy) :, abs(dx) :]
        edges = np.flatnonzero(first > second if dy + dx > 0 else first < second)
        y, x = np.divmod(edges[:: len(edges) // MAX_RAY_COUNT + 1], max(1, first.shape[1]))
        y, x = y + (dy < 0), x + (dx < 0)
        ys, xs = (y + bounds[0].start)[:, None] + dy * distances, (x + bounds[1].start)[:, None] + dx * distances
        is_valid = (ys[:, -1] >= 0) & (ys[:, -1] < len(mask)) & (xs[:, -1] >= 0) & (xs[:, -1] < mask.shape[1])
        is_valid[is_valid] = ~mask[ys[is_valid], xs[is_valid]].any(1)
        ray_batches.append(to_float255(pixels[ys[is_valid], xs[is_valid]]))
        origin_batches.append(np.stack([y, x], 1)[is_valid])
        cast_counts += np.bincount(labels[y // cell_side, x // cell_side], minlength=label_count)
    rays, origins = np.concatenate(ray_batches), np.concatenate(origin_batches)
    ray_labels, colors = labels[tuple(origins.T // cell_side)], to_float255(pixels[bounds][tuple(origins.T)])

    for label in 1 + np.argsort(-stats[1:label_count, cv2.CC_STAT_AREA], kind="stable")[:MAX_GROUP_COUNT]:
        if len(indices := np.flatnonzero(ray_labels == label)) > cast_counts[label] / 10:
            left, top, width, height = stats[label, :4].tolist()
            cells = slice(top, top + height), slice(left, left + width)
            box = expand_box(to_absolute_box(scale_box(cells, cell_side), bounds), 0, mask.shape)
            group_origins = origins[indices] - (top * cell_side, left * cell_side)
            yield BoundarySamples(box, rays[indices], colors[indices], group_origins, stride, labels[cells] == label)
