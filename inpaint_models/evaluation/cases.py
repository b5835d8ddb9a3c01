"""The images and masks that are scored. The same arguments always give the same cases."""

import itertools
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..data import masks
from ..data.crops import crop_center_square
from ..data.sources import iterate_files, open_stream
from ..errors import InputError
from ..image_io import fit_mask, load_rgb, read_mask, resize_mask
from ..image_io.listing import find_images, list_directory, pair_masks
from ..utils.boxes import get_bounding_box, get_box_shape

DEFAULT_KINDS = "thin,medium,thick"
MIN_SIZE = 32  # VGG halves the resolution four times


@dataclass(frozen=True)
class Case:
    name: str
    image: np.ndarray  # H,W,3 uint8
    mask: np.ndarray

    def crop_around_hole(self, image: np.ndarray) -> np.ndarray:
        """Return the bounding square of the hole in `image`, shifted and reduced to fit inside it."""
        box = get_bounding_box(self.mask)
        side = min(max(MIN_SIZE, *get_box_shape(box)), *self.mask.shape)
        centers = ((span.start + span.stop) // 2 for span in box)
        top, left = (min(max(0, center - side // 2), length - side) for center, length in zip(centers, image.shape))
        return image[top : top + side, left : left + side]


def crop_to_size(image: np.ndarray, size: int) -> np.ndarray:
    """Return the center square at `size`, or the whole `image` if `size` is 0."""
    return crop_center_square(image, size) if size else image


def has_paired_masks(data: str) -> bool:
    return Path(data).is_dir() and any("_mask" in path.stem for path in find_images(Path(data)))


def load_cases(data: str, split: str, mask_source: str | None, size: int, seed: int) -> Generator[Case, None, None]:
    """Yield the cases. `mask_source` is a mask set, which is cycled, or a comma-separated list of mask kinds.

    If it is None, masks in `data` are paired by name, and without those `DEFAULT_KINDS` are generated.
    """
    if mask_source is None and has_paired_masks(data):
        listing = list_directory(Path(data))
        for pair in pair_masks(listing, listing)[0]:
            assert pair.mask
            image = load_rgb(pair.image)
            mask = fit_mask(read_mask(pair.mask), *image.shape[:2])
            mask = resize_mask(crop_center_square(mask), size, size) if size else mask
            yield Case(pair.name.with_suffix("").as_posix(), crop_to_size(image, size), mask)
        return

    kinds = (mask_source or DEFAULT_KINDS).split(",")
    is_generated = all(kind in masks.KINDS for kind in kinds)
    if not is_generated and "/" not in kinds[0] and not Path(kinds[0]).exists():
        raise InputError(f"the masks are a mask set, or kinds among {', '.join(masks.KINDS)}; not {mask_source!r}")
    with (
        closing(iterate_files(open_stream(data, split))) as image_files,
        closing(iterate_files(open_stream(data if is_generated else str(mask_source), split))) as mask_files,
    ):
        cycled_mask_files = itertools.cycle(mask_files)
        for index, file in enumerate(image_files):
            image = crop_to_size(load_rgb(file), size)
            if is_generated:
                mask = masks.KINDS[kinds[index % len(kinds)]](np.random.default_rng([seed, index]), *image.shape[:2])
            else:
                mask = resize_mask(read_mask(next(cycled_mask_files)), *image.shape[:2])
            name = file.relative_to(data).with_suffix("").as_posix() if isinstance(file, Path) else f"{index:05d}"
            yield Case(name, image, mask)
