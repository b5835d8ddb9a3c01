"""Padding of an image, with its palette and metadata."""

from typing import NamedTuple, Self

import numpy as np
from PIL import ImageOps

from ..messages import Message
from .bitmap import ORIENTATION_STEPS
from .codecs import jpeg
from .formats import MAX_PIXELS, check_size
from .photo import Photo


class Margins(NamedTuple):
    """The number of pixels to add on each side of the upright image."""

    left: int = 0
    top: int = 0
    right: int = 0
    bottom: int = 0

    @classmethod
    def from_target_size(cls, photo: Photo, height: int, width: int) -> Self:
        """Return the margins that center `photo` in `height` × `width`, to the nearest block if it is a JPEG."""
        block_size, pad_width = jpeg.get_block_size(photo), []
        flips = ORIENTATION_STEPS[photo.orientation][1:]
        for new_length, length, is_flipped in zip((height, width), photo.pixels.shape, flips):
            leading = round((new_length - length) / 2 / block_size) * block_size  # in the stored orientation
            pad_width.append((leading, new_length - length - leading)[:: -1 if is_flipped else 1])
        (top, bottom), (left, right) = pad_width
        return cls(left, top, right, bottom)

    def snap_to_blocks(self, photo: Photo) -> Self:
        """Return the nearest margins with which a JPEG `photo` keeps its DCT blocks. A nonzero margin stays nonzero.

        Only the sides that can precede the first block are rounded, whether the result is stored upright or not.
        """
        block_size = jpeg.get_block_size(photo)
        _, flip_vertical, flip_horizontal = ORIENTATION_STEPS[photo.orientation]
        snapped = (
            max(1, round(margin / block_size)) * block_size if margin > 0 and is_leading else margin
            for margin, is_leading in zip(self, (True, True, flip_horizontal, flip_vertical))
        )
        return type(self)(*snapped)

    @property
    def pad_width(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The `pad_width` argument of `np.pad`."""
        return (self.top, self.bottom), (self.left, self.right)

    def rescale(self, shape: tuple[int, ...], new_shape: tuple[int, ...]) -> Self:
        """Return the equivalent margins for an image that is resized from `shape` to `new_shape`."""
        (top, bottom), (left, right) = (
            (round(before * new / old), round((before + after) * new / old) - round(before * new / old))
            for (before, after), old, new in zip(self.pad_width, shape, new_shape)
        )
        return type(self)(left, top, right, bottom)


def pad_image(photo: Photo, margins: Margins) -> Photo:
    """Return `photo` with zeros in `margins`, and its tagged regions moved. Its gain map is not padded."""
    height, width = (length + sum(pair) for length, pair in zip(photo.pixels.shape, margins.pad_width))
    check_size(width, height, MAX_PIXELS)
    metadata = photo.metadata.without_positions()
    if metadata != photo.metadata:
        template = "Positions in the metadata, such as the subject area, are not kept, because the frame has changed."
        photo = photo.with_notes(Message("positions_dropped", template))
    return photo.replace(
        pixels=np.pad(photo.pixels, (*margins.pad_width, (0, 0))),
        indexed=photo.indexed and ImageOps.expand(photo.indexed, margins),
        lossy_source=photo.lossy_source and photo.lossy_source.pad(margins.pad_width),
        metadata=metadata.transform_regions(photo.size, (width, height), lambda points: points + margins[:2]),
    )
