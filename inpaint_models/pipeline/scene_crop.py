"""Crops of the holes that are not on a face. Many small regions are packed into one crop, to save generator calls."""

import math
from collections.abc import Iterator

import numpy as np

from ..utils.boxes import Box, get_box_shape, to_absolute_box, to_relative_box
from ..utils.image_ops import quantize, resize, resize_mask_conservatively
from .crop import Crop
from .generator import Generator, GeneratorPrediction
from .patchmatch import PatchMatchConfig, prepare_guide
from .protection import Protection
from .regions import MAX_SIDE, Region, find_regions
from .state import InpaintState

MAX_TILE_SIDE = 180  # pixels of a region that may share a crop
MIN_TILE_COUNT = 6  # fewer regions are filled separately
MAX_ATLAS_AREA = 1_000_000  # pixels
MIN_KNOWN_FRACTION = 0.03  # of a crop. With less background than this, its subjects are not hidden


class SceneCrop(Crop):
    """An atlas of `regions` in rows. A single region is not copied: its arrays are views of the state's."""

    def __init__(
        self,
        state: InpaintState,
        generator: Generator,
        guided_config: PatchMatchConfig,
        regions: list[Region],
        protection: Protection,
    ) -> None:
        super().__init__(state, generator, guided_config)
        self.regions, self.protection = regions, protection
        self.cells = _pack_in_rows([get_box_shape(region.context) for region in regions])
        self.shape = tuple(max(cell[axis].stop for cell in self.cells) for axis in (0, 1))
        self.tiles = [
            (region.target, to_absolute_box(to_relative_box(region.target, region.context), cell))
            for region, cell in zip(regions, self.cells)
        ]
        self.pixel_count = math.prod(self.shape)
        max_scale = MAX_SIDE * generator.model.config["sample_size"] / math.sqrt(self.pixel_count)
        scale = min(max_scale, *(region.scale for region in regions))
        self.generator_shape = [max(1, round(side * scale)) for side in self.shape]
        self.generator_pixel_count = math.prod(self.generator_shape)

    def _gather(self, array: np.ndarray) -> np.ndarray:
        if len(self.regions) == 1:
            return array[self.regions[0].context]
        atlas = np.zeros((*self.shape, *array.shape[2:]), array.dtype)
        for region, (rows, columns) in zip(self.regions, self.cells):
            cell = atlas[rows, columns] = array[region.context]
            # Gaps replicate the edge of the adjacent cell. Later cells overwrite what is not a gap.
            atlas[rows.stop : rows.start + MAX_TILE_SIDE, columns] = cell[-1:]
            atlas[rows.start : rows.start + MAX_TILE_SIDE, columns.stop :] = cell[:1, -1:]
        return atlas

    def extract(self) -> None:
        self.pixels, self.hole = self._gather(self.state.pixels), self._gather(self.state.holes)
        hidden, excluded = (
            x if x is None else self._gather(x) for x in (self.protection.subjects, self.protection.excluded)
        )
        if hidden is not None and np.mean(hidden | self.hole) > 1 - MIN_KNOWN_FRACTION:
            hidden = None
        self.hidden_mask, self.excluded_mask = hidden, excluded
        self.target_mask = np.zeros(self.shape, bool)
        for _, box in self.tiles:
            self.target_mask[box] = self.hole[box]

    def predict(self) -> GeneratorPrediction:
        size, known_pixels, unknown = self.generator_shape, self.pixels, self.hole
        if self.hidden_mask is not None:
            known_pixels, unknown = self.pixels * ~self.hidden_mask[..., None], self.hole | self.hidden_mask
        pixels, hole = resize(known_pixels, size[0], size[1]), resize_mask_conservatively(unknown, *size)
        if np.mean(~hole) <= (1 - np.count_nonzero(unknown) / unknown.size) / 2:
            # Most known pixels are in fragments smaller than a generator pixel, so use their normalized averages.
            weights, sums = (resize(x.astype(np.float32), size[0], size[1]) for x in (~unknown, known_pixels))
            pixels, hole = quantize(sums / np.maximum(weights, 1e-9)[..., None], pixels.dtype), weights == 0
        prediction = self.generator.predict(pixels, hole)
        return prediction if self.keeps_detail else prepare_guide(prediction, hole, self.state.steps)


def _pack_in_rows(shapes: list[tuple[int, int]]) -> list[Box]:
    """Return a box for each of `shapes`, in a roughly square atlas."""
    width = max(math.isqrt(sum(map(math.prod, shapes))), *(columns for _, columns in shapes))
    cells, top, bottom, left = list[Box](), 0, 0, 0
    for rows, columns in shapes:
        if left + columns > width:
            top, left = bottom, 0
        cells.append((slice(top, top + rows), slice(left, left + columns)))
        bottom, left = max(bottom, top + rows), left + columns
    return cells


def _can_share_crop(region: Region) -> bool:
    """A hole at the image's edge cannot, since it would touch the next cell."""
    is_enclosed = all(a.start > b.start and a.stop < b.stop for a, b in zip(region.target, region.context))
    return is_enclosed and max(get_box_shape(region.context)) <= MAX_TILE_SIDE


def _group_regions(regions: list[Region]) -> Iterator[list[Region]]:
    small = sorted(filter(_can_share_crop, regions), key=lambda region: -get_box_shape(region.context)[0])
    if len(small) < MIN_TILE_COUNT:
        small = []
    count = math.ceil(sum(math.prod(get_box_shape(region.context)) for region in small) / MAX_ATLAS_AREA)
    yield from (small[len(small) * i // count : len(small) * (i + 1) // count] for i in range(count))
    yield from ([region] for region in regions if not (small and _can_share_crop(region)))


def plan_scene_crops(
    state: InpaintState, generator: Generator, guided_config: PatchMatchConfig, protection: Protection
) -> list[Crop]:
    """The crops and their scales follow the holes alone, so that hiding a subject does not lower the resolution."""
    regions = list(find_regions(state.holes, generator.model.config["sample_size"]))
    return [SceneCrop(state, generator, guided_config, group, protection) for group in _group_regions(regions)]
